"""`drainlog maintain`: its arguments, and the order of its steps."""

import shutil
from typing import Annotated, Any

import typer
from typer import Argument, Option
from typer.core import TyperCommand

from drainlog.cli.choosing import OwnPolicies, Pickup, SelectorOption, check_choice, choose
from drainlog.cli.options import Kube, Log, ReasonOption, parse_deadline, parse_pickup
from drainlog.errors import BadInput
from drainlog.model import names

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
    selector: SelectorOption = None,
    deadline: Annotated[
        str | None,
        Option(metavar="DURATION", help="Delete the pods that remain this long into a drain. Default: the policy's."),
    ] = None,
    reason: ReasonOption = None,
    policy: OwnPolicies = None,
    pickup: Pickup = "15s",
) -> bool:
    """Queue nodes for maintenance in place, within their policy's budgets, windows and domains.

    A command is run for each node once it is drained, with the name in `$NODE`. The node is returned if it succeeds.
    If it fails, or on Ctrl-C, what has not begun is withdrawn and what is drained stays so. It exits with 0 only once
    the pods are back, and with 1 if the rollout stops. In a pod, it does its own node last. If no
    `drainlog serve` is acting, it does the work itself.

    Example: `drainlog maintain -l pool=web --deadline 30m -- ./patch-and-reboot.sh`
    """
    from drainlog.cli.acting import Actor, acting, await_turn
    from drainlog.cli.maintenance import Maintenance, check_maintainable
    from drainlog.kube.identity import own_pod
    from drainlog.kube.maintenance import run_of
    from drainlog.kube.signature import signature

    command: list[str] | None = ctx.meta.get(_COMMAND)
    check_choice(nodes, selector, " A command goes after `--`.")
    if command == []:
        raise BadInput("no command follows `--`.")
    if command and not shutil.which(command[0]):
        raise BadInput(f"there is no command {command[0]!r} that can be run. For a shell's syntax, use sh -c '...'.")
    value, patience = parse_deadline(deadline), parse_pickup(pickup)
    async with kube.connect() as api:
        chosen = await choose(api, nodes, selector)
        pod = await own_pod(api) if command else None
        run = await run_of(api, pod, command, needed=pod.node in chosen) if pod and command else ""
        check_maintainable(chosen, run)
        actor = await await_turn(api, chosen, patience, repeats=True)
        if actor is Actor.ITSELF and not command:
            raise BadInput("no `drainlog serve` acts, so this does the work itself, and needs a command after `--`.")
        if actor is Actor.ITSELF and pod and pod.node in chosen:
            raise BadInput(f"no `drainlog serve` acts, and this cannot drain {pod.node}, on which it runs, by itself.")
        request = {names.MAINTENANCE: value, **await signature(api, names.MAINTENANCE, reason)}
        for seen in chosen.values() if actor is Actor.ITSELF else ():  # or it would act on an old deadline first
            if seen.node.annotations.get(names.MAINTENANCE, value) != value:
                await api.annotate_node(seen.node.name, seen.node.uid, request)
        async with acting(actor, api, log, chosen, policy, patience) as at_work:
            fresh = await choose(api, nodes, selector)  # it may have waited long for its turn
            chosen = {name: fresh.get(name, seen) for name, seen in chosen.items()}
            check_maintainable(chosen, run)
            maintenance = Maintenance(api, chosen, selector, at_work, request, patience, pod, run)
            return await maintenance.carry_out(command)
