"""Places pods where kube-scheduler would: on the least allocated node that takes them, unless they prefer another.

Nobody can tell the scheduler where an evicted pod is to go, so a tighter packing than its own
would only end in Pending pods.
"""

from bisect import bisect_left, insort
from collections import Counter
from collections.abc import Container, Hashable, Iterable, Iterator
from contextlib import contextmanager
from itertools import islice

from msgspec.structs import replace

from drainlog.model import names
from drainlog.model.decisions import Blocker
from drainlog.model.facts import NodeFact, PodFact
from drainlog.model.scheduling import NAME_FIELD, Taint
from drainlog.scheduling.filters import Filter
from drainlog.scheduling.packing import largest_first, no_room
from drainlog.scheduling.placing import NodeKind, Rank, place
from drainlog.scheduling.preferences import SOFT_ANTI_AFFINITY, SOFT_SPREAD
from drainlog.scheduling.snapshot import ClusterSnapshot, Trial

_COMPARISONS_PER_EFFORT = 32  # comparing two numbers is that much cheaper than filtering a node
_PLACEMENT_EFFORT = 8
_NODES_AT_A_TIME = 32  # that are ranked between two chances to pause
_SCORED_PER_CLASS = 16  # of the least allocated nodes that take a pod with preferences
_SOFT = (SOFT_SPREAD, SOFT_ANTI_AFFINITY)
_PER_NODE_LABELS = (names.HOSTNAME, NAME_FIELD)


class _NodeClass:
    """Nodes with the same taints, and the same values of the labels that pods ask about."""

    __slots__ = ("leaving", "ranked", "soft_taints", "too_big")

    def __init__(self, soft_taints: tuple[Taint, ...], leaving: bool) -> None:
        self.soft_taints, self.leaving = soft_taints, leaving
        self.ranked: list[Rank] = []  # sorted
        self.too_big: list[tuple[int, int]] = []  # the least requests for which no node has room

    def aversion(self, pod: PodFact) -> int:
        """The `PreferNoSchedule` taints that put the pod off. They weigh more with the scheduler than any score."""
        return self.leaving + sum(not pod.needs.tolerates(taint) for taint in self.soft_taints)

    def lacks_room(self, cpu: int, memory: int) -> bool:
        for least_cpu, least_memory in self.too_big:  # noqa: SIM110 (any() is twice as slow, for every pod and class)
            if cpu >= least_cpu and memory >= least_memory:
                return True
        return False


def labels_asked(snapshot: ClusterSnapshot, pods: Iterable[PodFact]) -> tuple[str, ...]:
    """The node labels that decide where these pods may go."""
    keys = {names.ZONE}
    for pod in pods:
        needs = pod.needs
        if needs.node_selector or needs.node_affinity or needs.claims:
            keys.update(snapshot.labels_needed(pod))
    return tuple(sorted(keys.difference(_PER_NODE_LABELS)))


class Ranking:
    """Keeps the open nodes sorted by score. Change the snapshot only through it, or on nodes that are not open.

    `leaving` names the nodes that have drainlog's soft taint, or are about to. `lenient` is as for `filter_for`.
    """

    follows_preferences = True

    def __init__(
        self,
        snapshot: ClusterSnapshot,
        nodes: Iterable[NodeFact],
        labels: tuple[str, ...],
        leaving: Container[str] = (),
        lenient: bool = False,
    ) -> None:
        self.snapshot, self._labels, self._leaving, self._lenient = snapshot, labels, leaving, lenient
        self.effort = 0  # in nodes filtered: a measure of work that is the same on every machine
        self.free_cpu = self.free_memory = 0
        self._classes: dict[Hashable, _NodeClass] = {}
        self._shunned = False  # some pods may be averse to some class
        self._open: dict[str, tuple[NodeFact, _NodeClass, Rank]] = {}
        self._before: dict[str, NodeFact | None] | None = None  # in a trial: whether each changed node was open
        by_name = {node.name: node for node in nodes}  # a machine that is expected stands for its node
        for count, name in enumerate(sorted(by_name)):
            if not count % _NODES_AT_A_TIME:
                snapshot.spend(_NODES_AT_A_TIME)
            group, rank = self._enter(by_name[name])
            group.ranked.append(rank)
        for group in self._classes.values():
            group.ranked.sort()

    def class_of(self, node: NodeFact) -> Hashable:
        taints = tuple(taint for taint in node.taints if taint.effect != "PreferNoSchedule")
        return taints, tuple(map(node.labels.get, self._labels))

    def _enter(self, node: NodeFact) -> tuple[_NodeClass, Rank]:
        """Opens the node, but for its place in its class."""
        kind = (load := self.snapshot.load(node.name)).kind
        if kind is None or kind.node is not node or kind.labels != self._labels:
            soft = tuple(t for t in node.taints if t.effect == "PreferNoSchedule" and t.key != names.PLANNED_TAINT)
            kind = load.kind = NodeKind(node, self._labels, (self.class_of(node), soft), soft)
        rank, leaving = load.rank_on(node), node.name in self._leaving
        if (group := self._classes.get(key := (kind.key, leaving))) is None:
            group = self._classes[key] = _NodeClass(kind.soft_taints, leaving)
            self._shunned = self._shunned or leaving or bool(kind.soft_taints)
        self._open[node.name] = node, group, rank
        self.free_cpu += rank[2]
        self.free_memory += rank[3]
        return group, rank

    def is_open(self, name: str) -> bool:
        return name in self._open

    def open(self, node: NodeFact) -> None:
        self.close(node.name)
        group, rank = self._enter(node)
        insort(group.ranked, rank)
        if group.too_big:
            group.too_big = [size for size in group.too_big if size[0] > rank[2] or size[1] > rank[3]]

    def close(self, name: str) -> None:
        known = self._open.pop(name, None)
        if self._before is not None:
            self._before.setdefault(name, known[0] if known else None)
        if known:
            _, group, ranked = known
            del group.ranked[bisect_left(group.ranked, ranked)]
            self.free_cpu -= ranked[2]
            self.free_memory -= ranked[3]

    @contextmanager
    def trial(self) -> Iterator[Trial]:
        """Opens a trial of the snapshot that also undoes the opening and closing of nodes."""
        outer, before = self._before, dict[str, NodeFact | None]()
        self._before, kept = before, False
        try:
            with self.snapshot.trial() as trial:
                yield trial
                kept = trial.kept
        finally:
            self._before = None
            if not kept:
                for name, node in before.items():
                    self.open(node) if node else self.close(name)
            elif outer is not None:
                for name, node in before.items():
                    outer.setdefault(name, node)
            self._before = outer

    def choose(self, pod: PodFact) -> NodeFact | None:
        """Picks the open node that the pod, which must be on no node, would go to."""
        self.effort += _PLACEMENT_EFFORT
        filters = self.snapshot.filter_for(pod, self._lenient)
        return None if filters.obstacle else self._choose(pod, filters)

    def _favourite(self, pod: PodFact, filters: Filter) -> NodeFact | None:
        refusal = filters.refusal if self.snapshot.steered else filters.hard_refusal
        cpu, memory = pod.needs.requests.get("cpu", 0), pod.needs.requests.get("memory", 0)
        found: list[tuple[Rank, int]] = []
        for group in self._classes.values():
            enough, aversion = len(found) + _SCORED_PER_CLASS, group.aversion(pod)
            for ranked in (each for each in group.ranked if each[2] >= cpu and each[3] >= memory):
                self.effort += 1
                if (blocker := refusal(self._open[ranked[1]][0])) is None:
                    found.append((ranked, aversion))
                if self._holds_for_the_class(blocker, by_class=False) if blocker else len(found) == enough:
                    break
        if not found:
            return None
        best = filters.favourite((self._open[ranked[1]][0], aversion) for ranked, aversion in sorted(found))
        return None if filters.soft_refusal(best) else best

    def _choose(self, pod: PodFact, filters: Filter) -> NodeFact | None:
        if filters.has_preferences and self.follows_preferences and not self._lenient:
            return self._favourite(pod, filters)
        if not self._shunned:
            return self._best_of(self._classes.values(), pod, filters)
        tiers: dict[int, list[_NodeClass]] = {}
        for group in self._classes.values():
            tiers.setdefault(group.aversion(pod) if group.soft_taints else group.leaving, []).append(group)
        return next(filter(None, (self._best_of(tiers[tier], pod, filters) for tier in sorted(tiers))), None)

    def _best_of(self, groups: Iterable[_NodeClass], pod: PodFact, filters: Filter) -> NodeFact | None:
        needs = pod.needs
        size = needs.requests.get("cpu", 0), needs.requests.get("memory", 0)
        asks = needs.node_selector or needs.node_affinity or needs.claims
        by_class = not asks or all(key in self._labels for key in self.snapshot.labels_needed(pod))
        best: Rank | None = None
        # Entries are unique, so two classes are never compared.
        for head, group in sorted([(group.ranked[0], group) for group in groups if group.ranked]):
            if best and best < head:
                break
            if not (group.too_big and group.lacks_room(*size)):
                best = self._first_in(group, filters, size, best, by_class) or best
        return self._open[best[1]][0] if best else None

    def _first_in(
        self, group: _NodeClass, filters: Filter, size: tuple[int, int], best: Rank | None, by_class: bool
    ) -> Rank | None:
        (cpu, memory), found, roomy = size, None, False
        # A node behind the best one so far is of no use.
        end = bisect_left(group.ranked, best) if best else len(group.ranked)
        for ranked in islice(group.ranked, end):
            if ranked[2] < cpu or ranked[3] < memory:
                continue
            roomy = True
            self.effort += 1
            refusal = filters.refusal(self._open[ranked[1]][0])
            if refusal is None:
                found = ranked
                break
            if self._holds_for_the_class(refusal, by_class):
                break
        self.effort += (bisect_left(group.ranked, found) if found else end) // _COMPARISONS_PER_EFFORT
        if not roomy and end == len(group.ranked):
            group.too_big = [size, *(big for big in group.too_big if big[0] < cpu or big[1] < memory)]
        return found

    def _holds_for_the_class(self, refusal: Blocker, by_class: bool) -> bool:
        if refusal.kind in ("spread", "pod-affinity", "pod-anti-affinity", *_SOFT):
            return refusal.name in self._labels
        return refusal.kind == "taint" or (by_class and refusal.kind in ("node-affinity", "volume"))

    def surely_lacks_room(self, pods: list[PodFact]) -> bool:
        """Whether the sums or earlier searches already show that the pods cannot all fit."""
        sizes = [(pod.needs.requests.get("cpu", 0), pod.needs.requests.get("memory", 0)) for pod in pods]
        if sum(cpu for cpu, _ in sizes) > self.free_cpu or sum(memory for _, memory in sizes) > self.free_memory:
            return True
        return bool(sizes) and all(not g.ranked or g.lacks_room(*max(sizes)) for g in self._classes.values())

    def place(self, pods: Iterable[PodFact]) -> PodFact | None:
        """Places pods in order, and returns the first that finds no node."""
        left = place(pods, self.choose, self.put, all_or_none=True).left
        return left[0] if left else None

    def put(self, pod: PodFact, node: NodeFact) -> None:
        self.snapshot.move(pod, node.name)
        self.open(node)

    def reschedule(self, pods: list[PodFact], explain: bool = False) -> Blocker | None:
        """Moves pods off a closed node, inside a trial that the caller rolls back if they do not all find a place.

        Where room is tight, a drain sends its pods one at a time, so it is enough that they fit in one order.
        """
        pods = largest_first(pods)
        for pod in pods:
            self.snapshot.remove(pod)
        blocker = None
        for order in orders_to_try(pods):
            with self.trial() as trial:
                if (left := self.place(order)) is None:
                    trial.keep()
                    return None
                blocker = blocker or (
                    self.why_not(left) if explain else Blocker("no-room", "", left.namespace, left.name)
                )
        return blocker

    def place_with_ease(self, pods: list[PodFact]) -> bool:
        """Places pods, given the largest first, and says whether they would fit in any order."""
        if self.place(pods):
            return False
        if all(pod.needs == pods[0].needs for pod in pods):
            return True
        # Room for twice a pod is enough.
        crowded = not all(self._home_has_room_again(pod) for pod in pods if _is_constrained(pod) or _prefers(pod))
        most_memory = max(pods, key=lambda pod: pod.needs.requests.get("memory", 0))
        return not crowded and bool(self.choose(pods[0]) and self.choose(most_memory))

    def _home_has_room_again(self, pod: PodFact) -> bool:
        _, _, cpu, memory = self._open[self.snapshot.node_of(pod.uid)][2]
        return pod.needs.requests.get("cpu", 0) <= cpu and pod.needs.requests.get("memory", 0) <= memory

    def homes(self, pod: PodFact) -> int:
        """Counts the open nodes that would take the pod, which must be on no node."""
        filters = self.snapshot.filter_for(pod)
        return sum(filters.refusal(node) is None for node, _, _ in self._open.values())

    def why_not(self, pod: PodFact) -> Blocker:
        filters = self.snapshot.filter_for(pod)
        refusals = [refusal for node, _, _ in self._open.values() if (refusal := filters.refusal(node))]
        if soft := [refusal for refusal in refusals if refusal.kind in _SOFT]:  # such a node has room
            return replace(min(soft, key=lambda refusal: refusal.key), namespace=pod.namespace, pod=pod.name)
        return no_room(pod, Counter((refusal.kind, refusal.name) for refusal in refusals))


def orders_to_try(pods: list[PodFact]) -> Iterator[list[PodFact]]:
    """Gives the pods as they come, the largest first, then with the constrained ones first, and then those that
    prefer to be apart too."""
    yield pods
    if (constrained_first := sorted(pods, key=lambda pod: not _is_constrained(pod))) != pods:
        yield constrained_first
    if any(map(_prefers, pods)):
        yield sorted(constrained_first, key=lambda pod: not (_is_constrained(pod) or _prefers(pod)))


def _prefers(pod: PodFact) -> bool:
    return bool(pod.needs.soft_spread or pod.needs.soft_anti_affinity)


def _is_constrained(pod: PodFact) -> bool:
    needs = pod.needs
    by_node = needs.claims or needs.node_selector or needs.node_affinity or needs.ports
    return bool(by_node or needs.affinity or needs.anti_affinity or needs.spread)
