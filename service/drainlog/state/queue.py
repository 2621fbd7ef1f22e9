"""Which nodes and policies the rules need to look at, and when.

It is a cache, and is never stored: looking at everything gives the same decisions, only slower.
"""

from enum import IntEnum
from heapq import heapify, heappop, heappush
from typing import NamedTuple, TypeAlias
from zlib import crc32

from drainlog.model.decisions import Blocker
from drainlog.model.policy import Reason
from drainlog.model.units import Instant

Topic: TypeAlias = tuple[str, str]

ROOM: Topic = ("room", "")  # anything that bears on where pods fit
NODES: Topic = ("nodes", "")  # any change to a node or its claim, or to the phase of its drain
STANDINGS: Topic = ("standings", "")
_SPARE_TIMERS = 1024  # outdated heap entries that are tolerated, besides one for each live timer


class Level(IntEnum):
    """Nodes come first, so that a policy sees their drains ended and their reasons up to date."""

    NODE = 0
    POOL = 1
    PLANNER = 2


ReconcileKey: TypeAlias = tuple[Level, str, str]  # with a name and a UID


PLANNER: ReconcileKey = (Level.PLANNER, "", "")


class ConsolidationStatus(NamedTuple):
    """What consolidation may do with a node."""

    blocker: Blocker | None  # why it may not be emptied now
    stays: bool  # it is in the plan, and may remain so
    destination: bool
    visible: bool


class Due(NamedTuple):
    """A reason that applies to a node, and what on the node itself stops it."""

    reason: Reason
    order: tuple[int, ...]
    blocker: Blocker | None


class Context:
    """The time at which a subject is judged. It notes what the answer depends on, so that nothing is polled."""

    __slots__ = ("now", "topics", "wake")

    def __init__(self, now: Instant) -> None:
        self.now = now
        self.wake: Instant | None = None
        self.topics: set[Topic] = set()

    def reached(self, instant: Instant) -> bool:
        if self.now >= instant:
            return True
        if self.wake is None or instant < self.wake:
            self.wake = instant
        return False

    def follow(self, topic: Topic) -> None:
        self.topics.add(topic)


class WorkQueue:
    def __init__(self) -> None:
        self.due: dict[str, dict[str, tuple[Due, ...]]] = {}  # by policy UID, then node name
        self.standings: dict[str, ConsolidationStatus] = {}  # by node UID, of those with no drain
        self.standings_sum = 0
        self.sources = 0
        self._queue: list[ReconcileKey] = []
        self._queued: set[ReconcileKey] = set()
        self._wakes: dict[ReconcileKey, Instant] = {}
        self._timers: list[tuple[Instant, ReconcileKey]] = []
        self._followers: dict[Topic, set[ReconcileKey]] = {}
        self._followed: dict[ReconcileKey, set[Topic]] = {}  # the same, the other way round

    def add(self, key: ReconcileKey) -> None:
        if key not in self._queued:
            self._queued.add(key)
            heappush(self._queue, key)

    def notify(self, topic: Topic) -> None:
        for key in self._followers.pop(topic, ()):
            self._followed[key].remove(topic)
            self.add(key)

    def set_standing(self, uid: str, standing: ConsolidationStatus | None) -> None:
        before = self.standings_sum
        for version, sign in ((self.standings.pop(uid, None), -1), (standing, 1)):
            if version is not None:
                source = version.blocker is None
                self.sources += sign * source
                self.standings_sum += sign * crc32(f"{uid} {source} {version[1:]}".encode())
        if standing is not None:
            self.standings[uid] = standing
        if self.standings_sum != before:
            self.add(PLANNER)
            self.notify(STANDINGS)

    def pop(self) -> ReconcileKey | None:
        """Always the least subject, so the order of decisions does not depend on what else was queued."""
        if not self._queue:
            return None
        key = heappop(self._queue)
        self._queued.remove(key)
        return key

    def remember(self, key: ReconcileKey, ctx: Context) -> None:
        """What the last answer depends on takes the place of what earlier ones did."""
        if ctx.topics or key in self._followed:
            self._follow(key, ctx.topics)
        if ctx.wake is None:
            self._wakes.pop(key, None)
        elif self._wakes.get(key) != ctx.wake:
            self._wakes[key] = ctx.wake
            heappush(self._timers, (ctx.wake, key))
            if len(self._timers) > 2 * len(self._wakes) + _SPARE_TIMERS:
                self._timers = [(wake, sleeper) for sleeper, wake in self._wakes.items()]
                heapify(self._timers)

    def _follow(self, key: ReconcileKey, topics: set[Topic]) -> None:
        before = self._followed.pop(key, set())
        for topic in before - topics:
            self._followers[topic].remove(key)
            if not self._followers[topic]:
                del self._followers[topic]
        for topic in topics - before:
            self._followers.setdefault(topic, set()).add(key)
        if topics:
            self._followed[key] = topics

    def next_wake(self) -> Instant | None:
        while self._timers and self._wakes.get(self._timers[0][1]) != self._timers[0][0]:
            heappop(self._timers)
        return self._timers[0][0] if self._timers else None

    def ring(self, now: Instant) -> None:
        while (wake := self.next_wake()) is not None and wake <= now:
            _, key = heappop(self._timers)
            del self._wakes[key]
            self.add(key)
