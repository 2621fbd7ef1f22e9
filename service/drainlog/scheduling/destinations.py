"""A ranking that is shared by the searches for many nodes, and remembers which pods found no room."""

from collections import Counter
from collections.abc import Container, Hashable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import NamedTuple

from drainlog.model import names
from drainlog.model.decisions import Blocker
from drainlog.model.facts import NodeFact, PodFact
from drainlog.scheduling.filters import Filter
from drainlog.scheduling.packing import no_room
from drainlog.scheduling.placing import Packing, place
from drainlog.scheduling.ranking import Ranking, orders_to_try
from drainlog.scheduling.snapshot import ClusterSnapshot

MAX_REMEMBERED_FAILURES = 256


class _Failure(NamedTuple):
    """What a search that found nothing has learnt about pods with the same needs."""

    refused: dict[str, tuple[str, str]]  # a kind and a name by node
    counts: Counter[tuple[str, str]]  # of `refused`
    others: set[str]


class Destinations(Ranking):
    """In a full cluster, each node would otherwise cost a look at every other. Call `settle` after a lasting change."""

    follows_preferences = False  # these drains must go, so a preference may not make their pods seem not to fit

    def __init__(self, snapshot: ClusterSnapshot, nodes: Sequence[NodeFact], leaving: Container[str] = ()) -> None:
        self._changed: set[str] = set()  # nodes that may differ from what they will be after a rollback
        super().__init__(snapshot, nodes, (names.ZONE,), leaving)
        self.settle()

    def settle(self) -> None:
        """Takes what has been placed so far as final, and forgets earlier failures."""
        self._failures: dict[Hashable, _Failure] = {}
        self._changed = set()

    def close(self, name: str) -> None:
        self._changed.add(name)
        super().close(name)

    @contextmanager
    def without(self, name: str) -> Iterator[None]:
        """Opens the outermost trial, for the pods of this node."""
        self._changed = set()
        with self.trial():
            self.close(name)
            yield

    def take_back(self, pod: PodFact) -> None:
        """Undoes the placing of a pod."""
        home = self._open.get(self.snapshot.node_of(pod.uid))
        self.snapshot.remove(pod)
        if home:
            self.open(home[0])

    def pack(
        self, pods: Sequence[PodFact], hints: Mapping[str, str] | None = None, all_or_none: bool = False
    ) -> Packing:
        """Places pods that are on no node, given the largest first, in the order that leaves out the fewest."""
        placed: dict[str, str] = {}
        by_uid = {pod.uid: pod for pod in pods}
        for uid, name in (hints or {}).items():
            if uid in by_uid and name in self._open:
                pod, node = by_uid[uid], self._open[name][0]
                if not self.snapshot.filter_for(pod).refusal(node):
                    self.put(pod, node)
                    placed[uid] = name
        usual, *others = orders_to_try([pod for pod in pods if pod.uid not in placed])
        best = place(usual, self.choose, self.put, all_or_none)
        for order in others if best.left else ():
            with self.trial() as trial:
                for uid in best.placed:
                    self.take_back(by_uid[uid])
                if len((found := place(order, self.choose, self.put, all_or_none)).left) < len(best.left):
                    best = found
                    trial.keep()
        return Packing(placed | best.placed, best.left)

    def hopeless(self, pod: PodFact) -> bool:
        """Whether every node refuses it, wherever other pods go. It may still be on a closed one."""
        filters = self.snapshot.filter_for(pod)
        if filters.obstacle:
            return True
        return not self._choose(pod, filters) and all(map(filters.local_refusal, self._in_doubt(filters)))

    def why_not(self, pod: PodFact) -> Blocker:
        filters = self.snapshot.filter_for(pod)
        counts: Counter[tuple[str, str]] = Counter()
        if obstacle := filters.obstacle:
            counts[obstacle.kind, obstacle.name] = len(self._open)
            return no_room(pod, counts)
        if known := self._failures.get(filters.local_key):
            counts = known.counts - Counter(known.refused[name] for name in self._changed if name in known.refused)
        counts.update(
            (blocker.kind, blocker.name) for blocker in map(filters.refusal, self._in_doubt(filters)) if blocker
        )
        return no_room(pod, counts)

    def _in_doubt(self, filters: Filter) -> list[NodeFact]:
        """The open nodes that are not known to refuse such a pod."""
        known = self._failures.get(filters.local_key)
        doubtful = known.others | self._changed if known else self._open
        return [self._open[name][0] for name in doubtful if name in self._open]

    def _choose(self, pod: PodFact, filters: Filter) -> NodeFact | None:
        known = bool(self._failures) and filters.local_key in self._failures
        if known and all(map(filters.refusal, self._in_doubt(filters))):
            return None
        before = self.effort
        found = super()._choose(pod, filters)
        self.snapshot.spend(self.effort - before)
        if not (found or known) and len(self._failures) < MAX_REMEMBERED_FAILURES:
            refused, others = {}, set(self._changed)
            for name, (node, _, _) in self._open.items():
                self.snapshot.spend(1)
                if name not in others and (blocker := filters.local_refusal(node)):
                    refused[name] = blocker.kind, blocker.name
                else:
                    others.add(name)
            self._failures[filters.local_key] = _Failure(refused, Counter(refused.values()), others)
        return found
