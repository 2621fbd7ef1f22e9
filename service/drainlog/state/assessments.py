"""What the rules last found about each node, for its pool and the planner to go by.

It is never stored: looking at every node finds the same again.
"""

from typing import NamedTuple
from zlib import crc32

from drainlog.model.decisions import Blocker
from drainlog.model.policy import Reason
from drainlog.model.units import Instant
from drainlog.state.pools import Pool
from drainlog.state.queue import PLANNER, Topic, WorkQueue
from drainlog.state.records import Node


class Due(NamedTuple):
    """A reason that applies to a node, and what on the node itself stops it."""

    reason: Reason
    row: int  # of `rules/table.py`
    order: tuple[int, ...]
    blocker: Blocker | None
    back_since: Instant | None = None  # if it is going back: see `rules/start/going_back.py`


class ConsolidationStatus(NamedTuple):
    """What consolidation may do with a node."""

    blocker: Blocker | None  # why it may not be emptied now
    stays: bool  # it is in the plan, and may remain so
    destination: bool
    visible: bool


class Assessment(NamedTuple):
    dues: tuple[Due, ...] = ()
    status: ConsolidationStatus | None = None  # None if the node has a drain, or no policy consolidates


class Assessments:
    def __init__(self, queue: WorkQueue) -> None:
        self._queue = queue
        self.due: dict[str, dict[str, tuple[Due, ...]]] = {}  # by policy UID, then node name
        self.statuses: dict[str, ConsolidationStatus] = {}  # by node UID
        self.checksum = 0  # of `statuses`
        self.candidates = 0  # nodes that consolidation may empty

    def file(self, node: Node, pool: Pool | None, found: Assessment) -> None:
        """Stores a node's assessment, and queues what depends on it if it changed. A removed node has no pool."""
        if pool and found.dues != (due := self.due.setdefault(pool.policy.uid, {})).get(node.name, ()):
            due[node.name] = found.dues
            if not found.dues:
                del due[node.name]
            self._queue.add(pool.key)
        if found.status != self.statuses.get(node.uid):
            self._set_status(node.uid, found.status)

    def _set_status(self, uid: str, new: ConsolidationStatus | None) -> None:
        before = self.checksum
        for status, sign in ((self.statuses.pop(uid, None), -1), (new, 1)):
            if status is not None:
                self.candidates += sign * (candidate := status.blocker is None)
                text = f"{uid} {candidate} {(status.stays, status.destination, status.visible)}"
                self.checksum += sign * crc32(text.encode())  # it is logged, so the text is part of the format
        if new is not None:
            self.statuses[uid] = new
        if self.checksum != before:
            self._queue.add(PLANNER)
            self._queue.notify(Topic.STATUSES)
