"""One cluster's record as it stood at one time."""

from operator import attrgetter
from typing import Self, TypeVar

from msgspec.structs import replace

from drainlog.audit.cordons import adoption_times
from drainlog.audit.explain.answer import Explanation, Gap
from drainlog.audit.reports import Obstacle, obstacle, present, shown, shown_stop
from drainlog.audit.schedules import schedules_of
from drainlog.errors import BadInput
from drainlog.model.facts import Fact, Kind, NodeFact, PodFact
from drainlog.model.inputs import ConditionChanged
from drainlog.model.log import unseal
from drainlog.model.names import EVERYTHING
from drainlog.model.rows import (
    HOLD,
    PAUSE,
    BlockerRow,
    DecisionRow,
    DeferralRow,
    DrainRow,
    DrainStateRow,
    NodeActivityRow,
    NodeHistoryRow,
    PodDisruptionRow,
    PolicyHistoryRow,
    Row,
    ShortfallRow,
    StopRow,
    WatchGapRow,
)
from drainlog.model.units import DAY, SECOND, Duration, Instant, format_second
from drainlog.model.wording import roughly, stop_text
from drainlog.state.cluster import State
from drainlog.state.objects import with_condition
from drainlog.state.projection import activity_row
from drainlog.state.records import Node
from drainlog.state.shortfalls import ZERO_READY
from drainlog.store.database import Connection
from drainlog.store.log import (
    first_position,
    last_record_about,
    position_at,
    read_head,
    read_records,
    records_since_observed,
)
from drainlog.store.missing import read_missing
from drainlog.store.states import load_state
from drainlog.store.tables import read_rows
from drainlog.store.waits import RECOUNTED, OpenRows, open_rows, recount, recounted

F = TypeVar("F", bound=Fact)
R = TypeVar("R", bound=Row)
Interval = TypeVar("Interval", BlockerRow, DeferralRow, PolicyHistoryRow, ShortfallRow, StopRow, WatchGapRow)

_WORTH_TELLING: Duration = 5 * SECOND  # a shorter gap that was caught up afterwards lost nothing
_TOLD_GAPS = 3


class Moment:
    def __init__(
        self, conn: Connection, cluster: str, at: Instant, position: int, start: int, is_present: bool, note: str
    ) -> None:
        """Views the log at `position`. It starts after `start`, which is 0 unless it has been pruned."""
        self.conn, self.cluster, self.at, self.position = conn, cluster, at, position
        self.is_present, self.note = is_present, note
        self.since: Instant = 0  # of the period that was asked about
        self._start = start
        self._state: State | None = None
        self._versions: dict[str, list[PolicyHistoryRow]] = {}
        self._starting: dict[tuple[Kind, str], Fact] = {}

    @classmethod
    async def open(cls, conn: Connection, cluster: str, now: Instant, at: Instant | None) -> Self:
        head, latest, live = await present(conn, cluster, now)
        start = await first_position(conn, cluster) - 1
        if at is not None and at < latest:
            # Times are shown to the second, so a whole one stands for all that happened in it.
            end = at if at % SECOND else at + SECOND - 1
            position = await position_at(conn, cluster, end)
            last = [page[-1].at async for page in read_records(conn, cluster, position - 1, position)]
            at = max([at, *last]) if position > start else min(end, latest)
            if position == 0 and start == 0:
                raise BadInput(f"nothing had been recorded by {format_second(at)}. Give a later time.")
            note = f"{format_second(at)}, before the log starts. Only what the history tables keep of it is known"
            return cls(conn, cluster, at, position, start, False, note if position < start else "")
        note = "" if live else f"{format_second(latest)}, where the record ends"
        return cls(conn, cluster, latest, head.position, start, True, note)

    async def as_of(self, at: Instant) -> "Moment":
        position = await position_at(self.conn, self.cluster, at)
        other = Moment(self.conn, self.cluster, at, position, self._start, False, "")
        other._starting = self._starting
        return other

    async def rows(self, row_class: type[R], **equal: str | int | None) -> list[R]:
        return await read_rows(self.conn, self.cluster, row_class, **equal)

    async def row(self, row_class: type[R], **equal: str | int | None) -> R | None:
        return next(iter(await self.rows(row_class, **equal)), None)

    async def life(self, node: str) -> NodeHistoryRow | None:
        """The latest node of this name that had been created by then."""
        lives = (life for life in await self.rows(NodeHistoryRow, node=node) if life.created_at <= self.at)
        return max(lives, key=attrgetter("created_at"), default=None)

    async def drain_of(self, pod: PodDisruptionRow) -> DrainRow | None:
        return await self.row(DrainRow, id=pod.disruption_id) if pod.disruption_id else None

    async def decisions(self, drain: DrainRow, *types: str) -> list[DecisionRow]:
        """Those of these types that had been made in the drain by then, in order."""
        rows = [row for kind in types for row in await self.rows(DecisionRow, node=drain.node, type=kind)]
        until = self.reached(drain.ended_at) or self.at
        return sorted((row for row in rows if row.position > drain.id and row.at <= until), key=attrgetter("position"))

    def reached(self, instant: Instant | None) -> Instant | None:
        """The instant, unless it was still to come."""
        return instant if instant is not None and instant <= self.at else None

    def current(self, rows: list[Interval], at: Instant | None = None) -> list[Interval]:
        at = self.at if at is None else at
        return [row for row in rows if row.since <= at and (row.until is None or at < row.until)]

    async def outages(self, workload: str, since: Instant = 0) -> list[ShortfallRow]:
        """Those that had begun by then, and were not over before `since`."""
        rows = await self.rows(ShortfallRow, kind=ZERO_READY, name=workload)
        return [row for row in rows if row.since <= self.at and (row.until is None or row.until > since)]

    def lasted(self, row: Interval) -> Duration:
        return min(self.at if row.until is None else row.until, self.at) - row.since

    @property
    def has_state(self) -> bool:
        """Whether the log still reaches back this far."""
        return self.position >= self._start

    async def state(self) -> State:
        if self._state is None:
            self._state = await load_state(self.conn, self.cluster, self.position)
        return self._state

    async def node(self, name: str) -> Node | None:
        """The node in the folded state, if it existed and the log reaches back that far."""
        return (await self.state()).nodes.get(name) if self.has_state else None

    async def activity(self, name: str) -> NodeActivityRow | None:
        if self.is_present:
            return await self.row(NodeActivityRow, node=name)
        return activity_row(await self.state(), node) if (node := await self.node(name)) else None

    async def last_seen(self, pod: str, at: Instant | None = None) -> tuple[PodFact | None, bool]:
        """The pod of this name as last recorded by then, and whether it still existed."""
        upto = self.position if at is None else await position_at(self.conn, self.cluster, at)
        return await self._last(PodFact, pod, upto)

    async def existing(self, kind: type[F], subject: str) -> F | None:
        fact, exists = await self._last(kind, subject, self.position)
        return fact if exists else None

    async def node_facts(self, names: list[str]) -> dict[str, NodeFact]:
        """Nodes that existed then, with their conditions up to date. It needs no fold."""
        records = await records_since_observed(self.conn, self.cluster, names, self.position)
        events = [unseal(record).event for record in records]
        facts = {event.name: event for event in events if isinstance(event, NodeFact)}
        for name in set(names) - facts.keys():
            if isinstance(fact := await self._at_start(NodeFact, name, self.position), NodeFact):
                facts[name] = fact
        for event in events:
            if isinstance(event, ConditionChanged) and (old := facts.get(event.name)):
                facts[event.name] = replace(old, conditions=with_condition(old.conditions, event.condition))
        return facts

    async def _last(self, kind: type[F], subject: str, upto: int) -> tuple[F | None, bool]:
        seen = await last_record_about(self.conn, self.cluster, subject, f"{kind.KIND}.observed", upto)
        fact = unseal(seen).event if seen else await self._at_start(kind, subject, upto)
        if not isinstance(fact, kind):
            return None, False
        gone = await last_record_about(self.conn, self.cluster, subject, f"{kind.KIND}.removed", upto)
        return fact, gone is None or getattr(unseal(gone).event, "uid", None) != fact.uid

    async def comes_later(self, pod: str) -> bool:
        head = await read_head(self.conn, self.cluster)
        return await last_record_about(self.conn, self.cluster, pod, f"{Kind.POD}.observed", head.position) is not None

    async def starting(self) -> dict[tuple[Kind, str], Fact]:
        """What the checkpoint that pruning left holds: the only record of an object that has not changed since."""
        if self._start and not self._starting:
            state = await load_state(self.conn, self.cluster, self._start)
            self._starting |= {(f.KIND, f.subject()): f for facts in state.facts.values() for f in facts.values()}
        return self._starting

    async def _at_start(self, kind: type[Fact], subject: str, upto: int) -> Fact | None:
        return (await self.starting()).get((kind.KIND, subject)) if self._start <= upto else None

    def obstacle(self, row: BlockerRow | DeferralRow) -> Obstacle:
        return obstacle(replace(row, until=self.reached(row.until)), self.at)

    async def up_to_date(self, wait: DeferralRow) -> DeferralRow:
        """Gives a wait the figures that it had by then."""
        if wait.kind not in RECOUNTED or not self.has_state:
            return wait
        if self.is_present:
            waits, missing = await self.rows(DeferralRow, until=None), await read_missing(self.conn, self.cluster)
            rows = OpenRows(await self.rows(DrainStateRow), waits, missing)
        else:
            rows = open_rows(await self.state())
        return recounted(wait, await recount(self.conn, self.cluster, self.at, rows))

    async def versions(self, policy_uid: str | None) -> list[PolicyHistoryRow]:
        if policy_uid and policy_uid not in self._versions:
            self._versions[policy_uid] = await self.rows(PolicyHistoryRow, policy_uid=policy_uid)
        return self._versions[policy_uid] if policy_uid else []

    async def policy(self, uid: str | None, at: Instant) -> PolicyHistoryRow | None:
        """The policy as it was at `at`, or else as it next was, since another's drain may be older than the record."""
        rows = await self.versions(uid)
        return next(iter(self.current(rows, at) or [row for row in rows if at < row.since <= self.at]), None)

    async def adoption(self, node: NodeActivityRow) -> Instant | None:
        """When `adoptCordonsAfter` runs out for the node, if it is cordoned and its policy adopts that."""
        policies = self.current(await self.versions(node.policy_uid))
        return (await adoption_times(self.conn, self.cluster, [node], policies, self.at)).get(node.node)

    async def tell_policy(self, answer: Explanation, uid: str | None, at: Instant) -> None:
        if (policy := await self.policy(uid, at)) is None:
            return
        fields = (
            f"{field} {', '.join(value) if isinstance(value, tuple) else value}".removesuffix(" True")
            for field, value in sorted(policy.settings.items())
        )
        answer.policy, answer.settings = f"{policy.kind}/{policy.policy}", policy.settings
        changed = "" if policy is (await self.versions(uid))[0] else f", changed at {format_second(policy.since)}"
        answer.add("Policy", f"{answer.policy} in mode {policy.mode}{changed}: {'; '.join(fields)}")
        for schedule in schedules_of(policy.policy, policy.settings, at) if at == self.at else ():
            answer.add("Schedule", schedule.text)

    async def tell_stops(self, answer: Explanation, node: str, policy: str | None) -> None:
        """Adds the hold and the pauses that were in force for the node."""
        for row in self.current(await self.rows(StopRow, kind=HOLD, name=node)):
            answer.hold = shown_stop(row)
            answer.add("On hold", f"since {format_second(row.since)}, {stop_text(row)}")
        for row in self.current(await self.rows(StopRow, kind=PAUSE)):
            if row.name in (policy, EVERYTHING):
                answer.pauses.append(shown_stop(row))
                answer.add("Paused", f"since {format_second(row.since)}, {stop_text(row)}")

    async def tell_gaps(self, answer: Explanation, since: Instant | None, until: Instant) -> None:
        """Adds the watch gaps since `since` to the answer, or else those of the last day."""
        began, since = since, until - DAY if since is None else since
        rows = [row for kind in (Kind.NODE, Kind.POD) for row in await self.rows(WatchGapRow, kind=kind)]
        gaps: list[WatchGapRow] = []
        for row in sorted(rows, key=lambda row: row.since):
            if row.position == 1:
                if began is not None and began < row.since and row.kind == Kind.NODE:
                    first = format_second(row.since)
                    answer.add("Record", f"begins at {first}; what happened before that is not known")
            elif row.since <= until and (row.until is None or row.until >= since):
                if gaps and ((end := gaps[-1].until) is None or row.since <= end):
                    gaps[-1].blind |= row.blind
                    gaps[-1].until = None if end is None or row.until is None else max(end, row.until)
                elif row.blind or row.until is None or self.lasted(row) >= _WORTH_TELLING:
                    gaps.append(row)
        answer.gaps = [shown(Gap, gap) for gap in gaps]
        for gap in gaps[-_TOLD_GAPS:]:
            cause = "drainlog restarted, and had recorded nothing since then" if gap.cause == "start" else gap.cause
            effect = "changes in that time are known only in sum" if gap.blind else "no change was lost"
            effect = "it has not caught up" if gap.until is None or gap.until > self.at else effect
            when = f"{roughly(self.lasted(gap))} from {format_second(gap.since)}"
            answer.add("Blind" if gap.blind else "Gap", f"{when} ({cause}); {effect}")
