"""Keeps the recorded moves of open drains carried out in the snapshot, so that no search has to repeat them."""

from collections.abc import Mapping
from typing import NamedTuple

from drainlog.model.decisions import Move
from drainlog.model.facts import PodFact
from drainlog.scheduling.snapshot import ClusterSnapshot
from drainlog.state.node_pods import NodePods


class _Reserved(NamedTuple):
    basis: tuple[object, ...]  # what it was worked out from
    moved: list[tuple[PodFact, str]]
    unplaced: list[PodFact]


class Reservations:
    """It follows from the state alone, whatever the order in which that changed."""

    def __init__(self) -> None:
        self.expected: dict[str, dict[str, PodFact]] = {}  # by destination, then UID; as they are on their own node
        self._drains: dict[str, _Reserved] = {}  # by node name

    def unplaced(self, node: str) -> list[PodFact]:
        """Lists the pods of a draining node that need room, and have no recorded move."""
        return self._drains[node].unplaced

    @property
    def all_placed(self) -> bool:
        return not any(reserved.unplaced for reserved in self._drains.values())

    def update(
        self,
        snapshot: ClusterSnapshot,
        drains: Mapping[str, tuple[NodePods, tuple[Move, ...], dict[str, str]]],
        pods: Mapping[str, PodFact],
    ) -> None:
        """Takes each draining node's pods, moves and replacements' names. Call it outside a trial."""
        for name in [name for name, known in self._drains.items() if known.basis != drains.get(name)]:
            for pod, to in self._drains.pop(name).moved:
                del self.expected[to][pod.uid]
                if not self.expected[to]:
                    del self.expected[to]
                if current := pods.get(pod.uid):
                    snapshot.add(current)
        for name in drains.keys() - self._drains.keys():
            on_node, moves, machines = basis = drains[name]
            planned = {move.uid: machines.get(move.to, move.to) for move in moves}
            reserved = self._drains[name] = _Reserved(basis, [], [])
            for pod in on_node.movers:
                if to := planned.get(pod.uid, ""):
                    snapshot.move(pod, to)
                    reserved.moved.append((pod, to))
                    self.expected.setdefault(to, {})[pod.uid] = pod
                else:
                    reserved.unplaced.append(pod)
