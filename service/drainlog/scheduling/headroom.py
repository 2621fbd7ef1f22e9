"""What each node adds to its pool's CPU and memory, and so how much of that is free."""

from collections.abc import Collection, Iterable, Iterator, Sequence
from operator import sub
from typing import NamedTuple, TypeAlias

from drainlog.model.facts import NodeFact, PodFact
from drainlog.model.units import WHOLE
from drainlog.scheduling.labels import Spend
from drainlog.scheduling.shapes import Shape, shape_key

RESOURCES = ("cpu", "memory")

Machine: TypeAlias = tuple[NodeFact, Sequence[PodFact]]  # with the pods on it


class Usage(NamedTuple):
    """Amounts of `RESOURCES`. A pool's usage is the sum of its nodes' and of the pods that are on their way."""

    capacity: tuple[int, ...] = (0, 0)
    requests: tuple[int, ...] = (0, 0)

    def spare(self, headroom: int) -> tuple[int, ...]:
        """What is free beyond the headroom. It is negative where too little is."""
        return tuple(room - room * headroom // WHOLE - used for room, used in zip(*self, strict=True))


def _total(usages: Iterable[Usage]) -> Usage:
    return Usage(*(tuple(map(sum, zip(*column, strict=True))) for column in zip(Usage(), *usages, strict=True)))


def _requests(pods: Iterable[PodFact]) -> tuple[int, ...]:
    requests = [pod.needs.requests for pod in pods]
    return tuple(sum([each.get(name, 0) for each in requests]) for name in RESOURCES)


class PoolUsage:
    """The usage of a pool's nodes, each of which is given with its active pods."""

    def __init__(self, nodes: Collection[Machine], spend: Spend) -> None:
        def in_turn() -> Iterator[Machine]:
            for node in nodes:
                spend(1)  # which may pause for a forced delete
                yield node

        # The different things that its pods ask of a node. Those that belong to their node are left out.
        distinct = {id(pod.needs): pod.needs for _, pods in in_turn() for pod in pods if pod.reschedulable}
        self._shapes = [Shape(key) for key in dict.fromkeys(map(shape_key, distinct.values()))]
        usages = ((node.name, self._of(node, pods)) for node, pods in in_turn())
        self._nodes = {name: usage for name, usage in usages if usage != Usage()}
        self.total = _total(self._nodes.values())

    def _of(self, node: NodeFact, pods: Iterable[PodFact]) -> Usage:
        """Says what a node that stays adds to the pool: nothing, if none of the pool's pods may be put there."""
        if not node.ready or all(shape.refusal(node) for shape in self._shapes):
            return Usage()
        return Usage(tuple(node.allocatable.get(name, 0) for name in RESOURCES), _requests(pods))

    def adds(self, name: str) -> bool:
        return name in self._nodes

    def after(self, usage: Usage, gone: Iterable[str], arrivals: Iterable[PodFact], new: Iterable[Machine]) -> Usage:
        """Gives what `usage` becomes when these nodes go, these pods come to the others, and machines are added."""
        machines = (self._of(node, (pod for pod in pods if pod.daemon)) for node, pods in new)
        more = _total((usage, Usage(requests=_requests(arrivals)), *machines))
        less = _total(self._nodes[name] for name in gone if name in self._nodes)
        return Usage(*(tuple(map(sub, *pair)) for pair in zip(more, less, strict=True)))
