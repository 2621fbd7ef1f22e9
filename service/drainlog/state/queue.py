"""Which nodes and policies the rules need to look at, and when.

It is never stored: looking at everything gives the same decisions, only slower.
"""

from enum import IntEnum, StrEnum, auto
from heapq import heapify, heappop, heappush
from typing import TypeAlias

from drainlog.model.units import Instant

_LAST = 2**63
_SPARE_TIMERS = 1024  # outdated heap entries that are tolerated, besides one for each live timer


class Topic(StrEnum):
    """A kind of change that a rule can depend on. Those marked "by" come with a name or a UID."""

    ROOM = auto()  # anything that bears on where pods fit
    NODES = auto()  # any change to a node or its claim, or to the phase of its drain
    MACHINE = auto()  # the same of one node, by its name, and by its key if it is a replacement
    STATUSES = auto()  # what consolidation may do with any node
    VOLUMES = auto()
    LOCAL_VOLUMES = auto()  # by what `LocalVolumes` files them under
    UNSCHEDULABLE = auto()  # the kinds of node for which pods wait
    POOL = auto()  # by policy UID: what its budgets count
    PDB = auto()  # by UID
    PDBS = auto()  # by namespace: which pods its PDBs select
    MOVED = auto()  # by workload: consolidation moved one of its pods
    IN_FLIGHT = auto()  # which steered moves have begun and not ended
    WORKLOAD = auto()  # by workload: which of its pods are Ready or on their way out or missing, and its controller
    NAMESPACE = auto()  # by name
    WINDOW = auto()  # by namespace and text: when a window of its pods is open
    KUBE_EVENT = auto()  # by the name of what it is about


Subscription: TypeAlias = tuple[Topic, str]


class Level(IntEnum):
    """The order of reconciles: nodes first, so that a policy sees their drains and reasons up to date."""

    NODE = 0
    WORKLOAD = 1  # only while one of its pods is missing
    POOL = 2
    PLANNER = 3


ReconcileKey: TypeAlias = tuple[Level, str, str]  # with a name and a UID


PLANNER: ReconcileKey = (Level.PLANNER, "", "")


class Context:
    """The time of one reconcile. It notes what the answer depends on, so that nothing is polled."""

    __slots__ = ("deadline", "faults", "now", "topics", "wake")

    def __init__(self, now: Instant) -> None:
        self.now = now
        self.wake: Instant | None = None
        self.deadline: Instant | None = None  # the next time at which a pod is to be forced
        self.topics: set[Subscription] = set()
        self.faults: list[Exception] = []  # what rules raised, for the nodes that were set aside

    def reached(self, instant: Instant) -> bool:
        """Says whether that time has come. If not, the rule runs again when it has."""
        if self.now >= instant:
            return True
        if self.wake is None or instant < self.wake:
            self.wake = instant
        return False

    def deadline_reached(self, instant: Instant) -> bool:
        """Works like `reached`, for a time that other work must not run past."""
        if self.now < instant and (self.deadline is None or instant < self.deadline):
            self.deadline = instant
        return self.reached(instant)

    def depend_on(self, topic: Topic, about: str = "") -> None:
        """Makes the rule run again at the next such change."""
        self.topics.add((topic, about))


class WorkQueue:
    def __init__(self) -> None:
        self._queue: list[tuple[Instant, ReconcileKey]] = []
        self._queued: dict[ReconcileKey, Instant] = {}  # with the rank of its live entry in the heap
        self._ranks: dict[ReconcileKey, Instant] = {}
        self._deadlines: dict[ReconcileKey, Instant] = {}
        self._wakes: dict[ReconcileKey, Instant] = {}
        self._timers: list[tuple[Instant, ReconcileKey]] = []
        self._subscribers: dict[Subscription, set[ReconcileKey]] = {}
        self._subscriptions: dict[ReconcileKey, set[Subscription]] = {}  # the same, the other way round

    def add(self, key: ReconcileKey) -> None:
        if self._queued.get(key) != (rank := self._ranks.get(key, _LAST)):
            self._queued[key] = rank
            heappush(self._queue, (rank, key))

    def add_by_deadline(self, key: ReconcileKey, deadline: Instant | None) -> None:
        """Queues the key, which from now on goes before those with a later deadline or none."""
        if deadline is None:
            self._ranks.pop(key, None)
        else:
            self._ranks[key] = deadline
        self.add(key)

    def notify(self, topic: Topic, about: str = "") -> None:
        for key in self._subscribers.pop((topic, about), ()):
            self._subscriptions[key].remove((topic, about))
            self.add(key)

    def first(self) -> ReconcileKey | None:
        """Gives the least key, so that the order of decisions does not depend on what else was queued."""
        while self._queue and self._queued.get(self._queue[0][1]) != self._queue[0][0]:
            heappop(self._queue)
        return self._queue[0][1] if self._queue else None

    def take(self, key: ReconcileKey) -> None:
        del self._queued[key]

    def remember(self, key: ReconcileKey, ctx: Context) -> None:
        """Notes what the last reconcile depended on, in place of what earlier ones did."""
        if ctx.topics or key in self._subscriptions:
            self._subscribe(key, ctx.topics)
        if ctx.deadline is None:
            self._deadlines.pop(key, None)
        else:
            self._deadlines[key] = ctx.deadline
        if ctx.wake is None:
            self._wakes.pop(key, None)
        elif self._wakes.get(key) != ctx.wake:
            self._wakes[key] = ctx.wake
            heappush(self._timers, (ctx.wake, key))
            if len(self._timers) > 2 * len(self._wakes) + _SPARE_TIMERS:
                self._timers = [(wake, sleeper) for sleeper, wake in self._wakes.items()]
                heapify(self._timers)

    def _subscribe(self, key: ReconcileKey, topics: set[Subscription]) -> None:
        before = self._subscriptions.pop(key, set())
        for topic in before - topics:
            self._subscribers[topic].remove(key)
            if not self._subscribers[topic]:
                del self._subscribers[topic]
        for topic in topics - before:
            self._subscribers.setdefault(topic, set()).add(key)
        if topics:
            self._subscriptions[key] = topics

    def next_wake(self) -> Instant | None:
        while self._timers and self._wakes.get(self._timers[0][1]) != self._timers[0][0]:
            heappop(self._timers)
        return self._timers[0][0] if self._timers else None

    def next_deadline(self, after: Instant) -> Instant | None:
        """When a pod is next to be forced."""
        return min((at for at in self._deadlines.values() if at > after), default=None)

    def add_due(self, now: Instant) -> None:
        while (wake := self.next_wake()) is not None and wake <= now:
            _, key = heappop(self._timers)
            del self._wakes[key]
            self.add(key)
