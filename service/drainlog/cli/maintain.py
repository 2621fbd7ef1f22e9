"""`drainlog maintain`: its arguments, and what it refuses before any node is annotated."""

import shutil
from typing import TYPE_CHECKING, Annotated, Any

import typer
from typer import Argument, Option
from typer.core import TyperCommand

from drainlog.cli.options import Kube, Log, parse_deadline, parse_pickup, setting
from drainlog.errors import BadInput
from drainlog.model import names

if TYPE_CHECKING:
    from drainlog.kube.client import Api
    from drainlog.kube.maintenance import Seen

_COMMAND = "drainlog.command"


class WithCommand(TyperCommand):
    """Sets aside what follows `--`, which the parser would take for more nodes."""

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        if "--" in args:
            at = args.index("--")
            args, ctx.meta[_COMMAND] = args[:at], args[at + 1 :]
        return super().parse_args(ctx, args)


async def maintain(
    kube: Kube,
    log: Log,
    ctx: typer.Context,
    nodes: Annotated[list[str] | None, Argument(metavar="[NODE]... [-- COMMAND...]", help="The nodes' names.")] = None,
    selector: Annotated[str | None, Option("--selector", "-l", help="A label selector, as for kubectl.")] = None,
    deadline: Annotated[
        str | None,
        Option(metavar="DURATION", help="Delete the pods that remain this long into a drain. Default: the policy's."),
    ] = None,
    pickup: Annotated[str, setting("--pickup", "Withdraw requests that are not taken up by then.", "DURATION")] = "15s",
) -> bool:
    """Queue nodes for maintenance in place, within their policy's budgets, windows and domains.

    A command is run for each node once it is drained, with the name in `$NODE`. The node is returned if it succeeds.
    If it fails, or on Ctrl-C, what has not begun is withdrawn and what is drained stays so. It exits with 0 only once
    the pods are back, and with 1 if the rollout stops. In a pod, it does its own node last.

    Example: `drainlog maintain -l pool=web --deadline 30m -- ./patch-and-reboot.sh`
    """
    from drainlog.cli.follow import read_obstacles
    from drainlog.cli.maintenance import Maintenance
    from drainlog.kube.identity import own_pod
    from drainlog.kube.maintenance import run_of

    command: list[str] | None = ctx.meta.get(_COMMAND)
    if selector is not None and not selector.strip():
        raise BadInput("--selector is empty. For every node, write -l kubernetes.io/hostname.")
    if bool(nodes) == bool(selector):
        raise BadInput("give either the names of nodes or --selector. A command goes after `--`.")
    if command == []:
        raise BadInput("no command follows `--`.")
    if command and not shutil.which(command[0]):
        raise BadInput(f"there is no command {command[0]!r} that can be run. For a shell's syntax, use sh -c '...'.")
    value, patience = parse_deadline(deadline), parse_pickup(pickup)
    async with kube.connect() as api:
        chosen = await _choose(api, [name.removeprefix("node/") for name in nodes or ()], selector)
        pod = await own_pod(api) if command else None
        run = await run_of(api, pod, command, needed=pod.node in chosen) if pod and command else ""
        _check(chosen, run)
        async with read_obstacles(api, log) as obstacles:
            maintenance = Maintenance(api, chosen, selector, obstacles, value, patience, pod, run)
            return await maintenance.carry_out(command)


async def _choose(api: "Api", named: list[str], selector: str | None) -> dict[str, "Seen"]:
    from drainlog.kube.maintenance import read_nodes

    for name in named:
        await api.get_node(name)  # it names one that does not exist, and suggests others
    chosen = await read_nodes(api, selector, named)
    if not chosen:
        raise BadInput(f"no node matches {selector!r}. `kubectl get nodes --show-labels` lists their labels.")
    return chosen


def _check(chosen: dict[str, "Seen"], run: str) -> None:
    from drainlog.model.marks import others_report_progress

    for name, seen in chosen.items():
        node = seen.node
        if seen.worked_on_in(run):
            continue
        if node.held:
            raise BadInput(f"{name} is on hold. Leave it out, or lift that with `drainlog hold {name} --off`.")
        if others_report_progress(node):
            raise BadInput(f"another drainer sets the condition Drained on {name}, so its drain cannot be followed.")
        # Its condition may still say Drained when its taint is about to come off.
        if seen.progress and node.ready and names.MAINTENANCE not in node.annotations:
            raise BadInput(f"{name} is being returned from earlier maintenance. Try again once its taint is off.")
