"""Counts of pods by topology domain, for affinity, anti-affinity and spread.

A count is made when it is first asked for, and is then kept in step. It is filed under what its selector
demands, so a pod's arrival touches only the counts that it may belong to.
"""

from collections.abc import Callable, Mapping
from typing import NamedTuple, TypeAlias, TypeVar

from drainlog.model.facts import NodeFact, PodFact
from drainlog.model.scheduling import PodTerm, Selector, selects
from drainlog.scheduling.labels import Demands, PodIndex, SelectorIndex, Spend, demands_of
from drainlog.scheduling.shapes import Shape, ShapeKey

# Past one of these, all counts are dropped, and those still in use are made again.
MAX_COUNTERS = 50_000
MAX_SCOPES = 512

K = TypeVar("K")
T = TypeVar("T")
Counts: TypeAlias = dict[str, int]  # by domain, with no zeroes
Counted: TypeAlias = Callable[[PodFact], bool] | None  # which pods a count has. None: all


def bump(counts: dict[T, int], key: T, by: int) -> None:
    if total := counts.get(key, 0) + by:
        counts[key] = total
    else:
        counts.pop(key, None)


def bump_under(counts: dict[K, dict[T, int]], group: K, key: T, by: int) -> None:
    bump(counts.setdefault(group, {}), key, by)
    if not counts[group]:
        del counts[group]


def not_terminating(pod: PodFact) -> bool:
    return pod.deleted is None


def lasts(pod: PodFact) -> bool:
    """Whether it is neither terminating, nor kept only until a surge has replaced it."""
    return pod.deleted is None and not pod.detached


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

    __slots__ = ("_counted", "_matches", "counts", "scope")

    def __init__(self, matches: tuple[Match, ...], scope: Scope, counted: Counted) -> None:
        self._matches, self.scope, self._counted = matches, scope, counted
        self.counts: Counts = {}

    def count(self, pod: PodFact, by: int) -> None:
        domain = self.scope.domain_of.get(pod.node)
        if domain is None or (self._counted and not self._counted(pod)):
            return
        for match in self._matches:
            if not match.takes(pod):
                return
        bump(self.counts, domain, by)

    def least(self, min_domains: int) -> int:
        domains = len(self.scope.domains)
        return 0 if domains < min_domains or len(self.counts) < domains else min(self.counts.values(), default=0)


class AntiAffinity:
    """Counts, by domain, the pods that have one term of anti-affinity. `namespace` is theirs, if the term means it."""

    __slots__ = ("counts", "demands", "namespace", "term")

    def __init__(self, namespace: str, term: PodTerm) -> None:
        self.namespace, self.term = namespace, term
        namespaces = (term.namespaces or (namespace,)) if term.namespace_selector is None else None
        self.demands = demands_of(term.selector or (), namespaces)
        self.counts: Counts = {}

    def preferred_by(self, pod: PodFact) -> bool:
        return self.term in pod.needs.soft_anti_affinity and self.namespace in ("", pod.namespace)


class Domains:
    """Keeps all the counts in step. Tell it of a pod only while the pod's node is in it."""

    def __init__(self, nodes: Mapping[str, NodeFact], pods: Mapping[str, PodFact], spend: Spend) -> None:
        self._nodes, self._pods, self._spend = nodes, pods, spend
        self._anti: dict[tuple[str, PodTerm], AntiAffinity] = {}
        self._anti_by_label: SelectorIndex[AntiAffinity] = SelectorIndex()
        self._pod_index: PodIndex | None = None  # made for the first counter
        self._forget()

    def _forget(self) -> None:
        self._scopes: dict[Eligible, Scope] = {}
        self._counters: dict[tuple[tuple[Match, ...], Eligible, Counted], PodCounter] = {}
        self._counters_by_label: SelectorIndex[PodCounter] = SelectorIndex()

    def catch_up(self) -> None:
        if self._pod_index:
            self._pod_index.catch_up()

    def trim(self) -> None:
        if len(self._scopes) > MAX_SCOPES or len(self._counters) > MAX_COUNTERS:
            self._forget()

    def enter(self, node: NodeFact) -> None:
        for scope in self._scopes.values():
            scope.enter(node)

    def leave(self, node: NodeFact) -> None:
        for scope in self._scopes.values():
            scope.leave(node)

    def count(self, pod: PodFact, node: NodeFact, by: int) -> None:
        terms, soft = pod.needs.anti_affinity, pod.needs.soft_anti_affinity
        for term in (*terms, *dict.fromkeys(soft)) if soft and lasts(pod) else terms:
            if term.selector is not None and (domain := node.labels.get(term.topology)) is not None:
                self._count_anti_affinity(pod.namespace, term, domain, by)
        if self._pod_index is None:
            return
        if by > 0:
            self._pod_index.add(pod)
        else:
            self._pod_index.remove(pod)
        for counter in self._counters_by_label.near(pod):
            counter.count(pod, by)

    def _count_anti_affinity(self, namespace: str, term: PodTerm, domain: str, by: int) -> None:
        if term.namespaces or term.namespace_selector is not None:
            namespace = ""  # it means the same in every namespace, so one count serves them all
        anti = self._anti.get((namespace, term))
        if anti is None:
            anti = self._anti[namespace, term] = AntiAffinity(namespace, term)
            self._anti_by_label.add(anti.demands, anti)
        bump(anti.counts, domain, by)
        if not anti.counts:
            del self._anti[namespace, term]
            self._anti_by_label.remove(anti.demands, anti)

    def anti_affinities(self, pod: PodFact) -> list[AntiAffinity]:
        """The running pods' terms that select the pod's labels and may cover its namespace, in no particular order."""
        return [found for found in self._anti_by_label.near(pod) if selects(found.term.selector, pod.labels)]

    def counter(self, matches: tuple[Match, ...], eligible: Eligible, counted: Counted = None) -> PodCounter:
        key = (matches, eligible, counted)
        if (counter := self._counters.get(key)) is None:
            counter = PodCounter(matches, self._scope(eligible), counted)
            if all(match.selector is not None for match in matches):
                requirements = (requirement for match in matches for requirement in match.selector or ())
                namespaces = (match.namespaces for match in matches if match.namespaces is not None)
                demands = demands_of(requirements, min(namespaces, key=len, default=None))
                for pod in self._indexed_pods(demands).near(demands):
                    self._spend(1)
                    counter.count(pod, 1)
                self._counters_by_label.add(demands, counter)
            self._counters[key] = counter  # last, since `spend` may raise
        return counter

    def _scope(self, eligible: Eligible) -> Scope:
        if (scope := self._scopes.get(eligible)) is None:
            scope = Scope(eligible)
            for node in self._nodes.values():
                self._spend(1)
                scope.enter(node)
            self._scopes[eligible] = scope
        return scope

    def _indexed_pods(self, first: Demands) -> PodIndex:
        if self._pod_index is None:
            present = {uid: None for uid, pod in self._pods.items() if pod.node in self._nodes}
            self._pod_index = PodIndex(self._pods, present, first, self._spend)
        return self._pod_index
