"""Places pods one at a time, in whichever order the caller tries nodes."""

from collections.abc import Callable, Hashable, Iterable
from typing import NamedTuple

from drainlog.model.facts import NodeFact, PodFact
from drainlog.model.scheduling import Taint
from drainlog.model.units import Resources

_WHOLE = 10**9

Rank = tuple[int, str, int, int]  # score, name, free CPU, free memory


class Packing(NamedTuple):
    placed: dict[str, str]  # node names by pod UID, in the order of placing
    left: list[PodFact]


class NodeKind(NamedTuple):
    node: NodeFact
    labels: tuple[str, ...]  # the keys that pods ask about
    key: Hashable  # shared by the nodes that such pods cannot tell apart
    soft_taints: tuple[Taint, ...]


def rank_of(node: NodeFact, used: Resources) -> Rank:
    room = node.allocatable
    cpu = max(0, room.get("cpu", 0) - used.get("cpu", 0))
    return allocation(used, room), node.name, cpu, max(0, room.get("memory", 0) - used.get("memory", 0))


def allocation(requested: Resources, allocatable: Resources) -> int:
    """Adds up the shares of a node's CPU and memory that are requested. kube-scheduler prefers the lowest sum."""
    cpu = requested.get("cpu", 0) * _WHOLE // (allocatable.get("cpu") or 1)
    return cpu + requested.get("memory", 0) * _WHOLE // (allocatable.get("memory") or 1)


def percent_free(requested: Resources, more: Resources, allocatable: Resources) -> int:
    """kube-scheduler's score for the room that a node would have left."""
    both = {name: requested.get(name, 0) + more.get(name, 0) for name in ("cpu", "memory")}
    return 100 - 50 * allocation(both, allocatable) // _WHOLE


def place(
    pods: Iterable[PodFact],
    choose: Callable[[PodFact], NodeFact | None],
    put: Callable[[PodFact, NodeFact], None],
    all_or_none: bool,
) -> Packing:
    """Puts each pod on the node that `choose` picks. One that needs a neighbour is retried while others find a place.

    With `all_or_none` it stops at the first pod that no retry can help, and only that one is reported as left.
    """
    placed: dict[str, str] = {}
    trying = left = list(pods)
    while trying:
        for pod in trying:
            if node := choose(pod):
                put(pod, node)
                placed[pod.uid] = node.name
            elif all_or_none and not _helped_by_others(pod):
                return Packing(placed, [pod])
        before, left = len(left), [pod for pod in left if pod.uid not in placed]
        trying = list(filter(_helped_by_others, left)) if len(left) < before else []
    return Packing(placed, left)


def _helped_by_others(pod: PodFact) -> bool:
    """Whether the pod may fit once more pods have been placed."""
    return bool(pod.needs.affinity or pod.needs.spread)
