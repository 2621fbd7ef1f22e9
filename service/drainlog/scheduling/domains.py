"""Counts of pods by topology domain, for affinity, anti-affinity and spread.

A count is made when it is first asked for, and is then kept in step. It is filed under one label
that its selector demands, so a pod's arrival touches only the counts that it may belong to.
"""

from collections.abc import Iterable, Mapping
from typing import Generic, NamedTuple, TypeAlias, TypeVar

from drainlog.model.facts import NodeFact, PodFact
from drainlog.model.scheduling import PodTerm, Requirement, Selector, selects
from drainlog.scheduling.shapes import Shape, ShapeKey

# Past one of these, all counts are dropped, and those still in use are made again.
MAX_COUNTERS = 50_000
MAX_SCOPES = 512
MAX_INDEXED_LABELS = 256

T = TypeVar("T")
Counts: TypeAlias = dict[str, int]  # by domain, with no zeroes


def bump(counts: dict[T, int], key: T, by: int) -> None:
    if total := counts.get(key, 0) + by:
        counts[key] = total
    else:
        counts.pop(key, None)


class Match(NamedTuple):
    namespaces: frozenset[str] | None  # None: all of them
    selector: Selector | None

    def takes(self, pod: PodFact) -> bool:
        return (self.namespaces is None or pod.namespace in self.namespaces) and selects(self.selector, pod.labels)


class Eligible(NamedTuple):
    """Which nodes make up the domains of a topology."""

    topology: str
    labelled: tuple[str, ...] = ()  # other labels that they must have
    shape: ShapeKey = ((), (), None)
    honor_taints: bool = False


class Scope:
    def __init__(self, eligible: Eligible) -> None:
        self._eligible = eligible
        self._shape = Shape(eligible.shape)
        self.domain_of: dict[str, str] = {}  # by node name
        self.domains: Counts = {}  # of nodes

    def enter(self, node: NodeFact) -> None:
        topology, labelled, _, honor_taints = self._eligible
        domain = node.labels.get(topology)
        if domain is None or any(key not in node.labels for key in labelled) or self._shape.label_refusal(node):
            return
        if not (honor_taints and self._shape.taint_refusal(node)):
            self.domain_of[node.name] = domain
            bump(self.domains, domain, 1)

    def leave(self, node: NodeFact) -> None:
        if (domain := self.domain_of.pop(node.name, None)) is not None:
            bump(self.domains, domain, -1)


class PodCounter:
    """Counts, by domain, the pods that meet all of some matches."""

    __slots__ = ("_matches", "_terminating", "counts", "scope")

    def __init__(self, matches: tuple[Match, ...], scope: Scope, terminating: bool) -> None:
        self._matches, self.scope, self._terminating = matches, scope, terminating
        self.counts: Counts = {}

    def count(self, pod: PodFact, by: int) -> None:
        domain = self.scope.domain_of.get(pod.node)
        if domain is None or not (self._terminating or pod.deleted is None):
            return
        for match in self._matches:
            if not match.takes(pod):
                return
        bump(self.counts, domain, by)

    def least(self, min_domains: int) -> int:
        domains = len(self.scope.domains)
        return 0 if domains < min_domains or len(self.counts) < domains else min(self.counts.values(), default=0)


class AntiAffinity:
    """Counts, by domain, the pods of one namespace that have one term of anti-affinity."""

    __slots__ = ("anchor", "counts", "namespace", "term")

    def __init__(self, namespace: str, term: PodTerm, anchor: Requirement | None) -> None:
        self.namespace, self.term, self.anchor = namespace, term, anchor
        self.counts: Counts = {}


class _ByLabel(Generic[T]):
    """Things with selectors, filed under one `In` requirement of each, or under none."""

    def __init__(self) -> None:
        self._filed: dict[tuple[str, str] | None, dict[T, None]] = {}

    def size(self, anchor: Requirement) -> int:
        return sum(len(self._filed.get(slot, ())) for slot in _slots(anchor))

    def add(self, anchor: Requirement | None, thing: T) -> None:
        for slot in _slots(anchor):
            self._filed.setdefault(slot, {})[thing] = None

    def remove(self, anchor: Requirement | None, thing: T) -> None:
        for slot in _slots(anchor):
            del self._filed[slot][thing]
            if not self._filed[slot]:
                del self._filed[slot]

    def near(self, labels: Mapping[str, str]) -> list[T]:
        """The things whose selectors may select these labels, each once."""
        filed = self._filed
        found = list(filed[None]) if None in filed else []
        for slot in labels.items():
            if slot in filed:
                found += filed[slot]
        return found


def _slots(anchor: Requirement | None) -> Iterable[tuple[str, str] | None]:
    return (None,) if anchor is None else dict.fromkeys((anchor.key, value) for value in anchor.values)


class Domains:
    """Keeps all the counts in step. Tell it of a pod only while the pod's node is in it."""

    def __init__(self, nodes: Mapping[str, NodeFact], pods: Mapping[str, PodFact]) -> None:
        self._nodes, self._pods = nodes, pods
        self._anti: dict[tuple[str, PodTerm], AntiAffinity] = {}
        self._anti_by_label: _ByLabel[AntiAffinity] = _ByLabel()
        self._forget()

    def _forget(self) -> None:
        self._scopes: dict[Eligible, Scope] = {}
        self._counters: dict[tuple[tuple[Match, ...], Eligible, bool], PodCounter] = {}
        self._counters_by_label: _ByLabel[PodCounter] = _ByLabel()
        self._labelled: dict[str, dict[str, set[str]]] = {}  # pod UIDs by label, then value

    def trim(self) -> None:
        crowded = len(self._scopes) > MAX_SCOPES or len(self._labelled) > MAX_INDEXED_LABELS
        if crowded or len(self._counters) > MAX_COUNTERS:
            self._forget()

    def enter(self, node: NodeFact) -> None:
        for scope in self._scopes.values():
            scope.enter(node)

    def leave(self, node: NodeFact) -> None:
        for scope in self._scopes.values():
            scope.leave(node)

    def count(self, pod: PodFact, node: NodeFact, by: int) -> None:
        for term in pod.needs.anti_affinity:
            if term.selector is not None and (domain := node.labels.get(term.topology)) is not None:
                self._count_anti_affinity(pod.namespace, term, domain, by)
        if not self._counters:
            return
        for key, value in pod.labels.items():
            if (values := self._labelled.get(key)) is None:
                continue
            if by > 0:
                values.setdefault(value, set()).add(pod.uid)
            else:
                values[value].remove(pod.uid)
                if not values[value]:
                    del values[value]
        for counter in self._counters_by_label.near(pod.labels):
            counter.count(pod, by)

    def _count_anti_affinity(self, namespace: str, term: PodTerm, domain: str, by: int) -> None:
        anti = self._anti.get((namespace, term))
        if anti is None:
            anchors = (requirement for requirement in term.selector or () if requirement.op == "In")
            anchor = min(anchors, key=self._anti_by_label.size, default=None)
            anti = self._anti[namespace, term] = AntiAffinity(namespace, term, anchor)
            self._anti_by_label.add(anchor, anti)
        bump(anti.counts, domain, by)
        if not anti.counts:
            del self._anti[namespace, term]
            self._anti_by_label.remove(anti.anchor, anti)

    def anti_affinities(self, labels: Mapping[str, str]) -> list[AntiAffinity]:
        """The running pods' terms that select these labels, whatever their namespaces, in no particular order."""
        return [found for found in self._anti_by_label.near(labels) if selects(found.term.selector, labels)]

    def counter(self, matches: tuple[Match, ...], eligible: Eligible, terminating: bool = True) -> PodCounter:
        key = (matches, eligible, terminating)
        if (counter := self._counters.get(key)) is None:
            counter = self._counters[key] = PodCounter(matches, self._scope(eligible), terminating)
            if all(match.selector is not None for match in matches):
                anchors = (r for match in matches for r in match.selector or () if r.op == "In")
                anchor = min(anchors, key=lambda r: sum(map(len, self._having(r))), default=None)
                self._counters_by_label.add(anchor, counter)
                for uids in [self._pods] if anchor is None else self._having(anchor):
                    for uid in uids:
                        counter.count(self._pods[uid], 1)
        return counter

    def _scope(self, eligible: Eligible) -> Scope:
        if (scope := self._scopes.get(eligible)) is None:
            scope = self._scopes[eligible] = Scope(eligible)
            for node in self._nodes.values():
                scope.enter(node)
        return scope

    def _having(self, anchor: Requirement) -> list[set[str]]:
        if (values := self._labelled.get(anchor.key)) is None:
            values = self._labelled[anchor.key] = {}
            for pod in self._pods.values():
                if anchor.key in pod.labels and pod.node in self._nodes:
                    values.setdefault(pod.labels[anchor.key], set()).add(pod.uid)
        return [values[value] for value in dict.fromkeys(anchor.values) if value in values]
