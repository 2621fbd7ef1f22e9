"""Keeps the recorded moves of open drains carried out in the snapshot, so that no search has to repeat them."""

from collections.abc import Mapping
from typing import Any, NamedTuple

from drainlog.model.decisions import Move
from drainlog.model.facts import Kind, NodeFact, PodFact
from drainlog.scheduling.snapshot import ClusterSnapshot
from drainlog.state.node_pods import NodePods

_STEPS_PER_POD = 10


class Leaving(NamedTuple):
    """A draining node, with all on which its reservations depend."""

    drain: int
    fact: NodeFact
    pods: NodePods
    moves: tuple[Move, ...]
    machines: dict[str, str]  # the names of its replacements, by key


class _Reserved(NamedTuple):
    basis: Leaving
    moved: list[tuple[PodFact, str]]
    unplaced: list[PodFact]


class Reservations:
    """It follows from the state alone, whatever the order in which that changed."""

    def __init__(self, facts: dict[Kind, dict[str, Any]]) -> None:
        self._facts = facts
        self.expected: dict[str, dict[str, PodFact]] = {}  # by destination, then UID; as they are on their own node
        self._drains: dict[str, _Reserved] = {}  # by node name

    def unplaced(self, node: str) -> list[PodFact]:
        """Lists the pods of a draining node that may need room, and have no recorded move."""
        return self._drains[node].unplaced

    def unplaced_since(self, drain: int) -> list[PodFact]:
        """Lists those of all the drains that began after this one."""
        return [pod for reserved in self._drains.values() if reserved.basis.drain > drain for pod in reserved.unplaced]

    def update(self, snapshot: ClusterSnapshot, drains: Mapping[str, Leaving]) -> None:
        """Brings the snapshot up to date with these drains. Call it outside a trial."""
        for name in [name for name, known in self._drains.items() if not _same(known.basis, drains.get(name))]:
            snapshot.spend(_STEPS_PER_POD * len(self._drains[name].moved), True)
            self._release(snapshot, self._drains.pop(name))
        for name in drains.keys() - self._drains.keys():
            snapshot.spend(_STEPS_PER_POD * (1 + len(drains[name].pods.movers)), True)
            self._drains[name] = self._reserve(snapshot, drains[name])

    def _reserve(self, snapshot: ClusterSnapshot, node: Leaving) -> _Reserved:
        planned = {move.uid: node.machines.get(move.to, move.to) for move in node.moves}
        reserved = _Reserved(node, [], [])
        for pod in node.pods.movers:
            if to := planned.get(pod.uid, ""):
                snapshot.move(pod, to)
                reserved.moved.append((pod, to))
                self.expected.setdefault(to, {})[pod.uid] = pod
            else:
                reserved.unplaced.append(pod)
        snapshot.add(node.fact.tainted)
        return reserved

    def _release(self, snapshot: ClusterSnapshot, reserved: _Reserved) -> None:
        for pod, to in reserved.moved:
            del self.expected[to][pod.uid]
            if not self.expected[to]:
                del self.expected[to]
        for fact in (reserved.basis.fact, *(pod for pod, _ in reserved.moved)):
            if current := self._facts[fact.KIND].get(fact.uid):
                snapshot.add(current)


def _same(old: Leaving, new: Leaving | None) -> bool:
    """An equal fact is not enough: storing it has put it back in the snapshot, without the taint."""
    return new is not None and old.fact is new.fact and old == new
