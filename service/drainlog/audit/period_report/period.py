"""The time that a report covers, and what the record lacks of it."""

from datetime import datetime
from decimal import Decimal
from typing import Literal, NamedTuple

from msgspec import field

from drainlog.audit.reports import Shown, present
from drainlog.model.facts import Kind
from drainlog.model.units import DAY, SECOND, Duration, Instant, format_second, to_datetime, to_instant
from drainlog.model.wording import count, roughly
from drainlog.store.database import Connection, query
from drainlog.store.log import first_instant, first_position

DEFAULT_LENGTH: Duration = 7 * DAY

_APPROXIMATE = "Amounts of money are approximate."
_WATCHES = [Kind.NODE, Kind.POD, Kind.PDB]
# The first sync is no gap once it is over. A short gap that was caught up afterwards changes no figure by much.
_GAPS = """
SELECT lower(span), upper(span), blind FROM (
    SELECT blind OR until IS NULL AS blind, unnest(range_agg(tstzrange(greatest(since, $2), least(until, $3)))) AS span
    FROM drainlog.watch_gaps
    WHERE cluster = $1 AND kind = ANY ($4) AND greatest(since, $2) < least(until, $3)
      AND (until IS NULL OR blind OR (position > 1 AND until - since >= interval '5 seconds'))
    GROUP BY 1
) merged ORDER BY 1
"""


class Note(Shown):
    """Something that a reader must know before trusting the figures."""

    kind: Literal["unrecorded", "starts", "ends", "pruned", "imported", "blind", "late", "unpriced", "namespace"]
    text: str


class Unwatched(Shown):
    since: datetime = field(name="from")
    until: datetime = field(name="to")
    blind: bool


class Period(NamedTuple):
    """The part of the time asked for that is on record. It includes `since`, and not `until`."""

    cluster: str
    since: datetime
    until: datetime
    record_end: datetime

    @property
    def recorded(self) -> bool:
        return self.since < self.until

    @property
    def intervals(self) -> tuple[str, datetime, datetime]:
        """The first three arguments of a query that clips intervals."""
        return self.cluster, self.since, self.until

    @property
    def moments(self) -> tuple[str, datetime, datetime]:
        """Likewise for one that counts moments. The record's last moment counts, since no later period can have it."""
        closed = self.until == self.record_end
        return self.cluster, self.since, to_datetime(to_instant(self.until) + 1) if closed else self.until


def seconds(exact: Decimal | int) -> Decimal:
    """Drops trailing zeros, and keeps the number out of exponent form."""
    return Decimal(f"{Decimal(exact).normalize():f}")


def stamp(moment: datetime) -> str:
    return format_second(to_instant(moment))


async def find_period(
    conn: Connection, cluster: str, now: Instant, since: Instant | None, until: Instant | None
) -> tuple[Period, list[Note]]:
    head, end, live = await present(conn, cluster, now)
    first = await first_position(conn, cluster)
    kept_from = await first_instant(conn, cluster) or end
    [(watched,)] = await query(conn, "SELECT min(since) FROM drainlog.watch_gaps WHERE cluster = $1", cluster)
    start = min(kept_from, to_instant(watched)) if watched else kept_from
    to = end if until is None else min(until, end)
    since = to - DEFAULT_LENGTH if since is None else since
    began, ended, kept = map(format_second, (start, end, kept_from))
    if max(since, start) >= to:
        nothing = to_datetime(max(since, to))
        note = Note("unrecorded", f"Nothing of this period is on record. The record runs from {began} to {ended}.")
        return Period(cluster, nothing, nothing, to_datetime(end)), [note]

    notes = []
    if since < start:
        notes.append(Note("starts", f"The record starts at {began}, so the period does too."))
    if not live and (until is None or until > end):
        notes.append(Note("ends", f"drainlog is not recording. The record ends at {ended}, so the period does too."))
    if first > 1 and since < kept_from and head.uid.startswith("imported:"):
        text = f"This log was imported, and its events start at {kept}. Figures before that may be incomplete."
        notes.append(Note("imported", text))
    elif first > 1 and since < kept_from:
        text = f"Events before {kept} have been pruned. Their figures still count, but replay cannot check them."
        notes.append(Note("pruned", text))
    return Period(cluster, to_datetime(max(since, start)), to_datetime(to), to_datetime(end)), notes


async def read_gaps(conn: Connection, period: Period) -> list[Unwatched]:
    return [Unwatched(*row) for row in await query(conn, _GAPS, *period.intervals, _WATCHES)]


def gap_notes(gaps: list[Unwatched]) -> list[Note]:
    notes = []
    if blind := [gap for gap in gaps if gap.blind]:
        text = f"drainlog was blind for up to {_extent(blind)}. Disruptions and outages in that time may be missing."
        notes.append(Note("blind", f"{text} {_APPROXIMATE}"))
    if late := [gap for gap in gaps if not gap.blind]:
        text = f"drainlog was not watching for up to {_extent(late)}. Changes in that time are dated late."
        notes.append(Note("late", f"{text} {_APPROXIMATE}"))
    return notes


def _extent(gaps: list[Unwatched]) -> str:
    total = roughly(max(SECOND, sum(to_instant(gap.until) - to_instant(gap.since) for gap in gaps)))
    longest = stamp(max(gaps, key=lambda gap: gap.until - gap.since).since)
    if len(gaps) == 1:
        return f"{total} from {longest}"
    return f"{total} in {count(len(gaps), 'interval')}, the longest from {longest}"
