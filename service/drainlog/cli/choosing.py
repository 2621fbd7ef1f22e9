"""The nodes that `drain` and `maintain` are given, by name or by a selector."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Option

from drainlog.cli.options import now, setting
from drainlog.errors import BadInput
from drainlog.model.facts import NodeFact

if TYPE_CHECKING:
    from drainlog.kube.client import Api
    from drainlog.kube.maintenance import Seen

SelectorOption = Annotated[str | None, Option("--selector", "-l", help="A label selector, as for kubectl.")]
Pickup = Annotated[str, setting("--pickup", "Withdraw a request that is not taken up by then.", "DURATION")]
OwnPolicies = Annotated[
    list[Path] | None, setting("--policy", "A file or folder of policies to follow, if no `serve` is acting.")
]


def check_choice(nodes: list[str] | None, selector: str | None, hint: str = "") -> None:
    if selector is not None and not selector.strip():
        raise BadInput("--selector is empty. For every node, write -l kubernetes.io/hostname.")
    if bool(nodes) == bool(selector):
        raise BadInput(f"give either the names of nodes or --selector.{hint}")


async def choose(api: "Api", nodes: list[str] | None, selector: str | None) -> dict[str, "Seen"]:
    from drainlog.kube.maintenance import read_nodes

    named = [name.removeprefix("node/") for name in nodes or ()]
    chosen = await read_nodes(api, selector, named)
    for name in named:
        if name not in chosen:
            await api.get_node(name)  # it says that there is none, and suggests others
    if not chosen:
        raise BadInput(f"no node matches {selector!r}. `kubectl get nodes --show-labels` lists their labels.")
    return chosen


def check_not_held(node: NodeFact) -> None:
    if node.held_at(now()):
        raise BadInput(f"{node.name} is on hold. Leave it out, or lift that with `drainlog hold {node.name} --off`.")
