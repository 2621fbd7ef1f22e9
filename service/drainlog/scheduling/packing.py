"""Puts pods on the first of some nodes that takes them."""

from collections import Counter
from collections.abc import Hashable, Iterable, Mapping, Sequence
from itertools import chain
from typing import NamedTuple

from drainlog.model.decisions import Blocker, Evidence
from drainlog.model.facts import NodeFact, PodFact
from drainlog.model.scheduling import SCHEDULER_NAME
from drainlog.scheduling.filters import Filter
from drainlog.scheduling.placing import Packing, place
from drainlog.scheduling.snapshot import ClusterSnapshot

MAX_REMEMBERED_FAILURES = 256


class _Failure(NamedTuple):
    """What a search that found nothing has learnt about pods with the same needs."""

    refused: dict[str, tuple[str, str]]  # a kind and a name by node
    counts: Counter[tuple[str, str]]  # of `refused`
    others: list[NodeFact]


def largest_first(pods: Iterable[PodFact]) -> list[PodFact]:
    def size(pod: PodFact) -> tuple[int, int, str, str, str]:
        requests = pod.needs.requests
        return -requests.get("cpu", 0), -requests.get("memory", 0), pod.namespace, pod.name, pod.uid

    return sorted(pods, key=size)


def no_room(pod: PodFact, counts: Counter[tuple[str, str]]) -> Blocker:
    """Makes a `no-room` blocker from the number of nodes that each constraint, by kind and name, refuses."""
    kinds: Counter[str] = Counter()
    for (kind, _), count in sorted(counts.items()):
        kinds[kind] += count
    commonest = max(kinds, key=kinds.__getitem__, default="no-destination")
    figures: Evidence = dict(kinds)
    details = [(-count, name) for (kind, name), count in counts.items() if kind == commonest and name]
    if details:
        figures["detail"] = min(details)[1]
    if pod.needs.scheduler and ("unmodelled", SCHEDULER_NAME) in counts:
        figures["scheduler"] = pod.needs.scheduler
    return Blocker("no-room", commonest, pod.namespace, pod.name, figures)


class Packer:
    """Places pods first-fit, inside a trial. Meanwhile no pod may leave a destination, except the avoided one."""

    def __init__(self, snapshot: ClusterSnapshot, destinations: Sequence[NodeFact]) -> None:
        self.snapshot = snapshot
        self._destinations = {node.name: node for node in destinations}
        self._failures: dict[Hashable, _Failure] = {}
        self._touched: set[str] = set()  # nodes that may hold more than they will after a rollback
        self._avoided = ""

    def settle(self) -> None:
        """Takes what has been placed so far as final, and forgets earlier failures."""
        self._failures, self._touched = {}, set()

    def drop(self, name: str) -> None:
        """Takes a node off the destinations, and settles."""
        self._destinations.pop(name, None)
        self.settle()

    def begin(self, avoid: str) -> None:
        """Starts on the pods of the node `avoid`. First roll back what has been placed since `settle`."""
        self._touched, self._avoided = set(), avoid

    def pack(
        self,
        pods: Sequence[PodFact],
        machines: Sequence[NodeFact] = (),
        hints: Mapping[str, str] | None = None,
        *,
        only_machines: bool = False,
        all_or_none: bool = False,
    ) -> Packing:
        """Places pods that are on no node. Each tries its hint, then `machines`, then the destinations."""
        placed: dict[str, str] = {}
        by_uid, own = {pod.uid: pod for pod in pods}, {node.name: node for node in machines}
        for uid, name in (hints or {}).items():
            node = own.get(name) or (self._destinations.get(name) if name != self._avoided else None)
            if node and uid in by_uid and not self.snapshot.filter_for(by_uid[uid]).refusal(node):
                self._put(by_uid[uid], node)
                placed[uid] = node.name

        def first_fit(pod: PodFact) -> NodeFact | None:
            return self._first_fit(self.snapshot.filter_for(pod), machines, only_machines)

        rest = place((pod for pod in pods if pod.uid not in placed), first_fit, self._put, all_or_none)
        return Packing(placed | rest.placed, rest.left)

    def hopeless(self, pod: PodFact) -> bool:
        """Whether every destination refuses it, wherever other pods go. It may still be on the avoided node."""
        filters = self.snapshot.filter_for(pod)
        if filters.obstacle:
            return True
        if filters.local_key not in self._failures and self._first_fit(filters, (), only_machines=False):
            return False
        known = self._failures.get(filters.local_key)
        nodes = known.others if known else self._destinations.values()
        return all(node.name == self._avoided or filters.local_refusal(node) for node in nodes)

    def why_not(self, pod: PodFact, machines: Sequence[NodeFact] = ()) -> Blocker:
        """Names the constraint that refuses the most nodes, and says how many each refuses."""
        filters = self.snapshot.filter_for(pod)
        counts: Counter[tuple[str, str]] = Counter()
        if obstacle := filters.obstacle:
            counts[obstacle.kind, obstacle.name] = sum(name != self._avoided for name in self._destinations)
        else:
            nodes: Iterable[NodeFact] = self._destinations.values()
            if known := self._failures.get(filters.local_key):
                changed = [name for name in self._touched | {self._avoided} if name in known.refused]
                counts = known.counts - Counter(known.refused[name] for name in changed)
                nodes = chain(known.others, (self._destinations[name] for name in changed))
            for node in chain(machines, (node for node in nodes if node.name != self._avoided)):
                if blocker := filters.refusal(node):
                    counts[blocker.kind, blocker.name] += 1
        return no_room(pod, counts)

    def _put(self, pod: PodFact, node: NodeFact) -> None:
        self.snapshot.move(pod, node.name)
        self._touched.add(node.name)

    def _first_fit(self, filters: Filter, machines: Sequence[NodeFact], only_machines: bool) -> NodeFact | None:
        found = next((node for node in machines if not filters.refusal(node)), None)
        if found or only_machines or filters.obstacle:
            return found
        if known := self._failures.get(filters.local_key):
            return next((n for n in known.others if n.name != self._avoided and not filters.refusal(n)), None)
        refused, others = {}, []
        for name, node in self._destinations.items():
            self.snapshot.spend(1)
            if name == self._avoided:
                others.append(node)
            elif blocker := filters.local_refusal(node):
                if name in self._touched:
                    others.append(node)
                else:
                    refused[name] = blocker.kind, blocker.name
            elif filters.neighbour_refusal(node):
                others.append(node)
            else:
                return node
        if len(self._failures) < MAX_REMEMBERED_FAILURES:
            self._failures[filters.local_key] = _Failure(refused, Counter(refused.values()), others)
        return None
