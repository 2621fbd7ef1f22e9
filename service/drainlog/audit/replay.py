"""Decides again at every batch of a log, and compares with what was recorded.

Only what was decided under the running version of the rules can be decided again. The rest is folded and told.
"""

from collections import Counter, deque
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import NamedTuple

from drainlog import engine
from drainlog.model.base import Event
from drainlog.model.decisions import Decision
from drainlog.model.inputs import ControllerStarted, TurnCut
from drainlog.model.log import Entry, Record, UnreadableEvent, link, unseal
from drainlog.model.plans import PlanMade, PlanRequested
from drainlog.model.units import Instant
from drainlog.model.versions import RULES_VERSION
from drainlog.planner.inputs import PlanInput, plan_input
from drainlog.planner.plan_state import check_plan
from drainlog.state import checkpoint
from drainlog.state.cluster import State
from drainlog.state.fold import apply
from drainlog.state.projection import drop_rows
from drainlog.state.turn import Turn
from drainlog.store.database import Connection
from drainlog.store.log import checkpoints_before_upgrades, positions_between, read_head, reading_ahead
from drainlog.store.states import nearest_state, read_batches

MAX_LISTED = 100  # mismatches and breaks beyond this many are only counted
# Each released version of the rules, and the first release that had it.
RELEASED_RULES = {1: "0.1.0", 2: "0.2.0", 3: "0.3.0"}


class Mismatch(NamedTuple):
    """A decision that the rules make and the log lacks (`extra`), the reverse (`missing`), or one that differs."""

    kind: str  # missing, extra or different
    position: int
    at: Instant
    recorded: Event | None
    replayed: Event | None


class Release(NamedTuple):
    rules: int
    version: str | None  # unknown if it is a later release, and the replay began after its leader had started


@dataclass
class Report:
    events: int = 0
    decisions: int = 0
    mismatches: int = 0
    unchecked_by: Counter[Release] = field(default_factory=Counter)  # decisions made under other rules
    listed: list[Mismatch] = field(default_factory=list)
    breaks: list[str] = field(default_factory=list)

    @property
    def unchecked(self) -> int:
        return self.unchecked_by.total()

    @property
    def chain_intact(self) -> bool:
        return not self.breaks


class Replay:
    """Checks a log batch by batch. The state follows the record, so one wrong decision does not spoil the rest."""

    def __init__(self, state: State, previous_hash: bytes, after: int = 0, node: str | None = None) -> None:
        """Starts from `state`. Events up to position `after` are folded, but not checked."""
        self.state, self.report = state, Report()
        self._hash, self._position = previous_hash, state.stored.position
        self._after, self._node = after, node
        self._recorded: deque[Entry] = deque()
        self._extras: dict[tuple[str, str, str], Decision] = {}
        self._plan_input: PlanInput | None = None
        self._release = Release(state.stored.leader.rules, RELEASED_RULES.get(state.stored.leader.rules))
        self._at = 0

    def check_batch(self, records: list[Record]) -> list[Entry]:
        entries = [entry for record in records if (entry := self._open(record))]
        self._at, in_range = records[0].at, records[0].position > self._after
        cut = entries[-1] if entries and isinstance(entries[-1].event, TurnCut) else None
        for entry in entries:
            if isinstance(entry.event, Decision):
                self._recorded.append(entry)
                continue
            if isinstance(entry.event, PlanMade):
                self._check_plan(entry, entry.event)
            elif isinstance(entry.event, ControllerStarted):
                self._release = Release(entry.event.rules, entry.event.version)
            if entry is not cut:
                apply(self.state, entry)
        checked = in_range and self.state.stored.leader.rules == RULES_VERSION
        if in_range:
            self.report.events += len(records)
            wanted = sum(self._wanted(entry.event) for entry in self._recorded)
            if checked:
                self.report.decisions += wanted
                self._decide_again(cut is not None)
                for entry in self._recorded:
                    self._mismatch("missing", entry, None)
            elif wanted:
                self.report.unchecked_by[self._release] += wanted
        while self._recorded:
            apply(self.state, self._recorded.popleft())
        if cut:
            apply(self.state, cut)
        if checked and any(isinstance(entry.event, PlanRequested) for entry in entries):
            self._plan_input = plan_input(self.state)
        drop_rows(self.state)
        return entries if in_range else []

    def _decide_again(self, cut: bool) -> None:
        """Runs the rules. A turn that was cut is followed only as far as it got."""
        turn = Turn()

        def compare(decision: Decision) -> None:
            self._compare(decision)
            turn.stopped = cut and not self._recorded

        if self._recorded or not cut:
            engine.step(self.state, (), self._at, compare, turn)

    def check_end(self, position: int, head_hash: bytes | None) -> None:
        if self._position < position:
            self.broken(f"events {self._position + 1} to {position} are missing from the end")
        elif head_hash not in (None, self._hash):
            self.broken("the last event is not the one that the head row names")

    def broken(self, text: str) -> None:
        if len(self.report.breaks) < MAX_LISTED:
            self.report.breaks.append(text)

    def _check_plan(self, entry: Entry, plan: PlanMade) -> None:
        given, self._plan_input = self._plan_input, None
        if given and given.request == plan.request and (again := check_plan(given, plan)) != plan:
            self._mismatch("different", entry, again)

    def _open(self, record: Record) -> Entry | None:
        if record.position != self._position + 1:
            self.broken(f"events {self._position + 1} to {record.position - 1} are missing")
            intact = True  # its own hash cannot be checked without them
        elif not (intact := link(self._hash, record) == record.hash):
            self.broken(f"event {record.position} ({record.type}) does not match its hash")
        self._hash, self._position = record.hash, record.position
        try:
            return unseal(record)
        except UnreadableEvent:
            if intact:  # a later release wrote it
                raise
            return None

    def _compare(self, decision: Decision) -> None:
        recorded = self._recorded
        if recorded and recorded[0].event == decision:
            return apply(self.state, recorded.popleft())
        same = next((entry for entry in recorded if entry.event == decision), None)
        like = same or next((entry for entry in recorded if _identity(entry.event) == _identity(decision)), None)
        if like:
            recorded.remove(like)
            apply(self.state, like)
        # Rules that did not get their way ask again at every later batch, which is still one mismatch.
        repeated = like is None and self._extras.get(_identity(decision)) == decision
        if not same and not repeated:
            self._extras[_identity(decision)] = decision
            self._mismatch("different" if like else "extra", like, decision)

    def _wanted(self, event: Event) -> bool:
        return self._node in (None, event.node_name())

    def _mismatch(self, kind: str, entry: Entry | None, replayed: Event | None) -> None:
        recorded = entry.event if entry else None
        if (event := recorded or replayed) and (self._wanted(event) or isinstance(event, PlanMade)):
            self.report.mismatches += 1
            if len(self.report.listed) < MAX_LISTED:
                position = entry.position if entry else self._position
                self.report.listed.append(Mismatch(kind, position, self._at, recorded, replayed))


def _identity(event: Event) -> tuple[str, str, str]:
    return event.type_name(), event.node_name(), event.subject()


async def replay_log(
    conn: Connection,
    cluster: str,
    *,
    since: Instant | None = None,
    until: Instant | None = None,
    node: str | None = None,
    on_batch: Callable[[list[Entry]], None] = lambda entries: None,
    on_progress: Callable[[int, int], None] = lambda done, total: None,
) -> Report:
    """Replays a stored log. With no `since` it starts at the first event, or at the checkpoint that pruning left."""
    head = await read_head(conn, cluster)
    after, upto = await positions_between(conn, cluster, head, since, until)
    state, previous = await nearest_state(conn, cluster, after)
    replay, begin = Replay(state, previous, after, node), state.stored.position
    # An older release's checkpoint can differ from today's fold of its events, and the next leader went by it.
    inherited = {old.position: old for old in await checkpoints_before_upgrades(conn, cluster, checkpoint.VERSION)}
    async with reading_ahead(read_batches(conn, cluster, begin, upto)) as pages:
        async for batches in pages:
            for records in batches:
                try:
                    entries = replay.check_batch(records)
                except (LookupError, ValueError, TypeError, AttributeError, RuntimeError):
                    if replay.report.chain_intact:
                        raise
                    replay.broken(f"the damage leaves no usable state at event {records[0].position}; stopped there")
                    return replay.report
                on_batch(entries)
                if old := inherited.get(records[-1].position):
                    replay.state = checkpoint.restore(old.version, old.state)
            on_progress(replay.state.stored.position - begin, upto - begin)
    replay.check_end(upto, head.hash if upto == head.position else None)
    return replay.report
