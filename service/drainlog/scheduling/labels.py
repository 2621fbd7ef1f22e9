"""Two indexes: the selectors that may select a pod, and the pods that a selector may select.

Both go by all the labels that a selector demands, and by the namespace. Any one of them may be shared by thousands of
workloads, as Helm's are.
"""

from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Mapping
from itertools import product
from typing import Generic, TypeAlias, TypeVar

from drainlog.model.facts import PodFact
from drainlog.model.scheduling import Requirement

MAX_PATHS = 64  # under which one selector is filed
MAX_LEAVING = 256

K = TypeVar("K")
T = TypeVar("T")
Demands: TypeAlias = tuple[tuple[str, tuple[str | None, ...]], ...]  # keys, each with its allowed values. None: any
Spend: TypeAlias = Callable[..., None]  # takes steps of work, and whether that work lasts if it is interrupted
_Step: TypeAlias = tuple[str, str | None]
_NAMESPACE = ""  # stands for the namespace among the keys of labels, none of which is empty


def demands_of(requirements: Iterable[Requirement], namespaces: Collection[str] | None) -> Demands:
    """Part of what a pod must have to meet the requirements. Demands that allow very many values are left out."""
    wanted: list[tuple[str, tuple[str | None, ...]]] = []
    if namespaces is not None and len(namespaces) <= MAX_PATHS:
        wanted.append((_NAMESPACE, tuple(set(namespaces))))
    for requirement in requirements:
        if requirement.key and requirement.op in ("In", "Exists"):
            wanted.append((requirement.key, tuple(set(requirement.values)) if requirement.op == "In" else (None,)))
    kept: dict[str, tuple[str | None, ...]] = {}
    paths = 1
    for key, values in sorted(wanted, key=lambda demand: len(demand[1])):
        if key not in kept and (not kept or paths * len(values) <= MAX_PATHS):
            kept[key] = values
            paths *= len(values)
    return tuple(sorted(kept.items()))


class SelectorIndex(Generic[T]):
    """A trie of things with selectors. Each step of a path is one demand, so a pod walks only the paths it meets."""

    __slots__ = ("_next", "_things")

    def __init__(self) -> None:
        self._things: dict[T, None] = {}
        self._next: dict[str, dict[str | None, SelectorIndex[T]]] = {}  # by key, then value

    def add(self, demands: Demands, thing: T) -> None:
        for path in _paths(demands):
            at = self
            for key, value in path:
                if value not in (by_value := at._next.setdefault(key, {})):
                    by_value[value] = SelectorIndex()
                at = by_value[value]
            at._things[thing] = None

    def remove(self, demands: Demands, thing: T) -> None:
        for path in _paths(demands):
            trail = [self]
            for key, value in path:
                trail.append(trail[-1]._next[key][value])
            del trail[-1]._things[thing]
            for key, value in reversed(path):
                last = trail.pop()
                if last._things or last._next:
                    break
                del trail[-1]._next[key][value]
                if not trail[-1]._next[key]:
                    del trail[-1]._next[key]

    def near(self, pod: PodFact) -> list[T]:
        """The things whose demands the pod meets, each once."""
        found: list[T] = []
        labels, reached = pod.labels, [self]
        for at in reached:
            if at._things:
                found += at._things
            for key in at._next if len(at._next) <= len(labels) + 1 else (_NAMESPACE, *labels):
                value = labels.get(key) if key else pod.namespace
                if value is not None and (by_value := at._next.get(key)):
                    if below := by_value.get(value):
                        reached.append(below)
                    if below := by_value.get(None):
                        reached.append(below)
        return found


def _paths(demands: Demands) -> Iterable[tuple[_Step, ...]]:
    return product(*([(key, value) for value in values] for key, values in demands))


class PodIndex:
    """Pods by namespace and label. The values of a label are indexed once a selector has asked about it.

    Indexing goes through every pod, so it can be interrupted at each `spend`, and goes on when it is next asked.
    It takes them in the order in which they were stored, which in a large cluster is much kinder to the CPU's cache.
    """

    def __init__(self, pods: Mapping[str, PodFact], present: dict[str, None], first: Demands, spend: Spend) -> None:
        """The values that the `first` demands ask about are indexed in the same pass as the pods."""
        self._pods = pods  # by UID; it holds at least those that were added
        self._by_keys: dict[frozenset[str], set[str]] = {}  # UIDs by the keys of all their labels
        self._key_sets: dict[str, set[frozenset[str]]] = {}  # by each key in them
        # UIDs by key, then value
        self._by_value: dict[str, dict[str, set[str]]] = {key: defaultdict(set) for key, _ in first}
        self._spend, self._unindexed = spend, present
        self._values_unindexed: dict[str, set[str]] = {}  # UIDs by key
        self._leaving: dict[str, PodFact] = {}  # removed, but still indexed: a pod that is moved is back at once

    def add(self, pod: PodFact) -> None:
        if old := self._leaving.pop(pod.uid, None):
            if old.labels == pod.labels and old.namespace == pod.namespace:
                return
            self._remove(old)
        labels = _labels(pod)
        if (keys := frozenset(labels)) not in self._by_keys:
            self._by_keys[keys] = set()
            for key in keys:
                self._key_sets.setdefault(key, set()).add(keys)
        self._by_keys[keys].add(pod.uid)
        for key, value in labels.items():
            if (by_value := self._by_value.get(key)) is not None:
                by_value[value].add(pod.uid)

    def remove(self, pod: PodFact) -> None:
        if pod.uid in self._unindexed:
            return self._unindexed.pop(pod.uid)
        if len(self._leaving) >= MAX_LEAVING:
            self._remove_leaving()
        self._leaving[pod.uid] = pod

    def _remove_leaving(self) -> None:
        while self._leaving:
            self._remove(self._leaving.popitem()[1])

    def _remove(self, pod: PodFact) -> None:
        labels = _labels(pod)
        for key in self._by_value.keys() & labels.keys():
            if pod.uid in self._values_unindexed.get(key, ()):
                self._values_unindexed[key].remove(pod.uid)
            else:
                _discard(self._by_value[key], labels[key], pod.uid)
            if not (self._by_value[key] or self._values_unindexed.get(key)):
                del self._by_value[key]
        _discard(self._by_keys, keys := frozenset(labels), pod.uid)
        if keys not in self._by_keys:
            for key in keys:
                _discard(self._key_sets, key, keys)

    def catch_up(self) -> None:
        """Finishes any indexing that has been begun."""
        if self._unindexed or self._values_unindexed:
            self._remove_leaving()
        while self._unindexed:
            self._spend(2, True)
            self.add(self._pods[self._unindexed.popitem()[0]])
        for key, unindexed in self._values_unindexed.items():
            while unindexed:
                self._spend(1, True)
                pod = self._pods[unindexed.pop()]
                self._by_value[key][pod.labels[key] if key else pod.namespace].add(pod.uid)
        self._values_unindexed.clear()

    def near(self, demands: Demands) -> list[PodFact]:
        """The pods that may meet the demands, each once."""
        self._remove_leaving()
        self.catch_up()
        options = [self._having(key, values) for key, values in demands] or [list(self._by_keys.values())]
        fewest, *others = sorted(options, key=lambda sets: sum(map(len, sets)))
        for sets in others:
            if len(sets) == 1:
                fewest = [uids & sets[0] for uids in fewest]
        return [self._pods[uid] for uids in fewest for uid in uids]

    def _having(self, key: str, values: tuple[str | None, ...]) -> list[set[str]]:
        if key not in self._key_sets:
            return []
        if values == (None,):
            return [self._by_keys[keys] for keys in self._key_sets[key]]
        if key not in self._by_value:
            self._by_value[key] = defaultdict(set)
            self._values_unindexed[key] = set().union(*(self._by_keys[keys] for keys in self._key_sets[key]))
            self.catch_up()
        by_value = self._by_value[key]
        return [by_value[value] for value in values if value in by_value]


def _labels(pod: PodFact) -> dict[str, str]:
    return {**pod.labels, _NAMESPACE: pod.namespace}


def _discard(sets: dict[K, set[T]], key: K, item: T) -> None:
    sets[key].remove(item)
    if not sets[key]:
        del sets[key]
