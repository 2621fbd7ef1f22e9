"""Words for what the log stores as codes and figures."""

import re
from collections.abc import Iterable, Sequence
from datetime import datetime
from string import Formatter
from typing import Protocol

from drainlog.model.decisions import Evidence, Phase
from drainlog.model.facts import Signature
from drainlog.model.policy import Window
from drainlog.model.rows import StopRow
from drainlog.model.units import (
    DAY,
    HOUR,
    MINUTE,
    SECOND,
    Duration,
    Instant,
    format_instant,
    format_second,
    parse_duration,
    to_instant,
)

UNTIMED_PHASES = (Phase.PROPOSED, Phase.PREPARING, Phase.DRAINED)  # in which no deadline is counted down to
CLOCKS_STOPPED_BY = {
    "paused": "its policy is paused",
    "window": "its windows are closed",
    "clock-skew": "the API server's clock differs from drainlog's",
}

_UNPRINTABLE = re.compile("[\x00-\x1f\x7f-\x9f\u2028\u2029\u202a-\u202e\u2066-\u2069]")
_WINDOW = re.compile(r"from '(.+)' (\S+) for (\S+)$")
TIME_HELP = "A date or a time, in UTC unless it has a zone, or how long ago: 2h, 3d."


def printable(text: str) -> str:
    return _UNPRINTABLE.sub(lambda found: found[0].encode("unicode_escape").decode(), text)


def count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def some(names: Sequence[str], most: int = 3, *, counted: bool = True) -> str:
    """Lists the first few names, and how many more there are or only that there are more."""
    rest = f" and {len(names) - most:,} more" if counted else ", ..."
    return ", ".join(names[:most]) + (rest if len(names) > most else "")


def roughly(duration: Duration) -> str:
    """Writes a duration in at most two units, for reading at a glance."""
    duration = abs(duration)
    for big, name, small, small_name in ((DAY, "d", HOUR, "h"), (HOUR, "h", MINUTE, "m"), (MINUTE, "m", SECOND, "s")):
        if duration >= (3 * DAY if big == DAY else big):
            rest = duration % big // small
            return f"{duration // big}{name}" + (f"{rest}{small_name}" if rest else "")
    return f"{duration // SECOND}s"


def between(start: datetime, end: datetime) -> str:
    return roughly(to_instant(end) - to_instant(start))


class Requested(Protocol):
    requested_by: str | None
    request_reason: str | None
    request_signed: bool | None


def request_text(row: Requested) -> str:
    return Signature(row.requested_by or "", row.request_reason or "", bool(row.request_signed)).text


def stop_text(row: StopRow) -> str:
    """Words a hold or a pause, to follow "on hold" or "paused"."""
    end = "it is lifted" if row.expires_at is None else format_second(row.expires_at)
    return f"by {request_text(row) or 'someone unknown'}, until {end}"


def other_leader_text(other: str) -> str:
    return (
        f"This drainlog does nothing, since one with another database acts on this cluster: {other}. "
        "Stop that one to have this one take over, or run this one with --mode observe. "
        "If that one has crashed, this one takes over after 15 minutes. "
        "If it had lost its database before that, restart this one."
    )


def rewound_text(since: Instant, until: Instant) -> str:
    return (
        f"The log went backwards, as after a failover or a restore of its database. It lacks what was done from "
        f"{format_instant(since)} to {format_instant(until)}, and drains that began then have started over."
    )


def time_left(deadline: datetime | None, phase: str, now: Instant) -> str:
    if phase in UNTIMED_PHASES:
        return "-"
    if deadline is None:
        return "none"
    return due_in(to_instant(deadline) - now)


def due_in(left: Duration) -> str:
    return f"in {roughly(left)}" if left >= 0 else f"{roughly(left)} overdue"


def evidence_text(clauses: Iterable[str], evidence: Evidence, *, past: bool) -> str:
    """Fills in each clause whose figures are all there and not all None, and lists the figures that none has used.

    A clause names figures as `str.format` does. Its `{was}` and `{had}` follow the tense.
    """
    verbs = {"was": "was", "had": "had"} if past else {"was": "is", "had": "has"}
    left, told = dict(evidence), []
    for clause in clauses:
        needed = {name for _, name, _, _ in Formatter().parse(clause) if name and name not in verbs}
        if needed <= left.keys() and {left[name] for name in needed} != {None}:
            values = {name: "unset" if (value := left.pop(name)) in (None, "") else value for name in needed}
            told.append(clause.format(**verbs, **values))
    return "; ".join(filter(None, [*told, figures_text(left)]))


def figures_text(figures: Evidence) -> str:
    shown = {key: " ".join(value) if isinstance(value, tuple) else value for key, value in figures.items()}
    return ", ".join(f"{key} {value}" for key, value in shown.items() if value is not None and value != "")


def window_in(words: str) -> Window | None:
    """Reads back the window with which the words for a budget or a window end, if there is one."""
    found = _WINDOW.search(words)
    return Window(found[1], parse_duration(found[3]) or 0, found[2]) if found else None
