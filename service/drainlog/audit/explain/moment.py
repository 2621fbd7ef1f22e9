"""One cluster's record as it stood at one time."""

from typing import Self, TypeVar

from drainlog.audit.explain.answer import Explanation, Gap, stamp
from drainlog.audit.reports import moment, present
from drainlog.errors import BadInput
from drainlog.model.facts import Kind, PodFact
from drainlog.model.log import unseal
from drainlog.model.rows import BlockerRow, DeferralRow, PolicyHistoryRow, Row, ShortfallRow, WatchGapRow
from drainlog.model.units import SECOND, Duration, Instant, to_datetime
from drainlog.model.wording import roughly
from drainlog.state.cluster import State
from drainlog.store.database import Connection
from drainlog.store.log import first_position, last_record_about, position_at
from drainlog.store.states import load_state
from drainlog.store.tables import read_rows

R = TypeVar("R", bound=Row)
Interval = TypeVar("Interval", BlockerRow, DeferralRow, PolicyHistoryRow, ShortfallRow, WatchGapRow)

_WORTH_TELLING: Duration = 5 * SECOND  # a shorter gap that was caught up afterwards lost nothing
_TOLD_GAPS = 3


class Moment:
    def __init__(self, conn: Connection, cluster: str, at: Instant, position: int, is_present: bool, note: str) -> None:
        self.conn, self.cluster, self.at, self.position = conn, cluster, at, position
        self.is_present, self.note = is_present, note
        self._state: State | None = None

    @classmethod
    async def open(cls, conn: Connection, cluster: str, now: Instant, at: Instant | None) -> Self:
        head, latest, live = await present(conn, cluster, now)
        if at is not None and at < latest:
            position = await position_at(conn, cluster, at)
            if position == 0 and await first_position(conn, cluster) == 1:
                raise BadInput(f"nothing had been recorded by {stamp(at)}. Give a later time.")
            return cls(conn, cluster, at, position, False, "")
        note = "" if live else f"{stamp(latest)}, where the record ends"
        return cls(conn, cluster, latest, head.position, True, note)

    async def rows(self, row_class: type[R], **equal: str | int | None) -> list[R]:
        return await read_rows(self.conn, self.cluster, row_class, **equal)

    def current(self, rows: list[Interval], at: Instant | None = None) -> list[Interval]:
        at = self.at if at is None else at
        return [row for row in rows if row.since <= at and (row.until is None or at < row.until)]

    def lasted(self, row: Interval) -> Duration:
        return min(self.at if row.until is None else row.until, self.at) - row.since

    async def has_state(self) -> bool:
        """Whether the log still reaches back this far."""
        return self.is_present or self.position >= max(1, await first_position(self.conn, self.cluster) - 1)

    async def state(self) -> State:
        if self._state is None:
            self._state = await load_state(self.conn, self.cluster, self.position)
        return self._state

    async def last_seen(self, pod: str, at: Instant | None = None) -> tuple[PodFact | None, bool]:
        """The pod of this name as last recorded by then, and whether it still existed."""
        upto = self.position if at is None else await position_at(self.conn, self.cluster, at)
        seen = await last_record_about(self.conn, self.cluster, pod, f"{Kind.POD}.observed", upto)
        if seen is None or not isinstance(fact := unseal(seen).event, PodFact):
            return None, False
        gone = await last_record_about(self.conn, self.cluster, pod, f"{Kind.POD}.removed", upto)
        return fact, gone is None or getattr(unseal(gone).event, "uid", None) != fact.uid

    async def tell_policy(self, answer: Explanation, uid: str | None, at: Instant) -> PolicyHistoryRow | None:
        rows = await self.rows(PolicyHistoryRow, policy_uid=uid) if uid else []
        # Another's drain may be older than the record.
        policy = next(iter(self.current(rows, at)), None) or next(
            (row for row in rows if at < row.since <= self.at), None
        )
        if policy:
            fields = (
                f"{field} {', '.join(value) if isinstance(value, tuple) else value}".removesuffix(" True")
                for field, value in sorted(policy.settings.items())
            )
            answer.policy, answer.settings = f"{policy.kind}/{policy.policy}", policy.settings
            changed = f", changed at {stamp(policy.since)}" if policy is not rows[0] else ""
            answer.add("Policy", f"{answer.policy} in mode {policy.mode}{changed}: {'; '.join(fields)}")
        return policy

    async def tell_gaps(self, answer: Explanation, since: Instant, until: Instant) -> None:
        rows = [row for kind in (Kind.NODE, Kind.POD) for row in await self.rows(WatchGapRow, kind=kind)]
        gaps: list[WatchGapRow] = []
        for row in sorted(rows, key=lambda row: row.since):
            if row.position == 1:
                if since < row.since and row.kind == Kind.NODE:
                    answer.add("Record", f"begins at {stamp(row.since)}; what happened before that is not known")
            elif row.since <= until and (row.until is None or row.until >= since):
                if gaps and (gaps[-1].until is None or row.since <= gaps[-1].until):
                    gaps[-1].blind |= row.blind
                elif row.blind or self.lasted(row) >= _WORTH_TELLING:
                    gaps.append(row)
        answer.gaps = [Gap(to_datetime(gap.since), moment(gap.until), gap.blind, gap.cause) for gap in gaps]
        for gap in gaps[-_TOLD_GAPS:]:
            cause = "drainlog was down or quiet, and restarted" if gap.cause == "start" else gap.cause
            effect = "changes in that time are known only in sum" if gap.blind else "no change was lost"
            effect = "it has not caught up" if gap.until is None or gap.until > self.at else effect
            answer.add(
                "Blind" if gap.blind else "Gap",
                f"{roughly(self.lasted(gap))} from {stamp(gap.since)} ({cause}); {effect}",
            )
