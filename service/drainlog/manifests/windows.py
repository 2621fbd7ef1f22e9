"""When a budget's schedule is in force, and when a pod's window is open."""

import re
from collections.abc import Iterator
from contextlib import suppress
from functools import cache, lru_cache
from itertools import islice
from zoneinfo import ZoneInfo, available_timezones

from cronsim import CronSim, CronSimError

from drainlog.manifests.builtin import MAX_ANNOTATION_CHARS
from drainlog.manifests.reshape import shown, suggest
from drainlog.model.inputs import PodWindow
from drainlog.model.policy import Window
from drainlog.model.units import DAY, MINUTE, Duration, Instant, parse_duration, to_datetime, to_instant

MAX_CHAINED_FIRINGS = 1500  # more than a day of a schedule that fires every minute

_FIRINGS_AHEAD = 60  # of a pod's window. It is renewed halfway, so at most every half hour
_FAR_ENOUGH: Duration = 7 * DAY
_LONGEST: Duration = 366 * DAY
_MAX_SCHEDULE_CHARS = 512
_MACROS = {
    "@yearly": "0 0 1 1 *",
    "@annually": "0 0 1 1 *",
    "@monthly": "0 0 1 * *",
    "@weekly": "0 0 * * 0",
    "@daily": "0 0 * * *",
    "@midnight": "0 0 * * *",
    "@hourly": "0 * * * *",
}
_TERM = re.compile(r"(?:\*|(?:[0-9]+|[a-z]{3})(?:-(?:[0-9]+|[a-z]{3}))?)(?:/[0-9]+)?")
_zone_names = cache(lambda: sorted(available_timezones() - {"localtime"}))


def check_time_zone(name: str) -> str:
    if name != "UTC" and name not in _zone_names():
        guess = suggest(name, _zone_names())
        advice = guess if guess.endswith("?") else "Write an IANA name, like Europe/Oslo"
        raise ValueError(f"{shown(name)} is not a time zone. {advice}")
    return name


def check_schedule(schedule: str) -> str:
    _expression(schedule)
    return " ".join(schedule.split())


def fires(schedule: str) -> bool:
    return _expression(schedule) is not None


def window_state(window: Window, now: Instant) -> tuple[bool, Instant | None]:
    """Whether the schedule fired in (now - duration, now], and when to ask again; None if the answer is final.

    That is the moment of the next change, unless more than MAX_CHAINED_FIRINGS overlap: then it is an earlier one.
    """
    firings = _firings(window, after=now - window.duration)
    first = next(firings, None)
    if first is None:
        return True, None  # as in Karpenter, where a schedule that never fires is always active
    if first > now:
        return False, first if window.duration else None
    end = first + window.duration
    for _, firing in zip(range(MAX_CHAINED_FIRINGS), firings, strict=False):
        if firing > end:
            break
        end = firing + window.duration
    return True, end


def read_window(text: str) -> Window:
    """Reads the annotation `drainlog.dev/disrupt-window`, or raises ValueError."""
    words = text.split()
    length = 1 if text.lstrip().startswith("@") else 5
    if len(words) - length not in (1, 2) or len(text) >= MAX_ANNOTATION_CHARS:  # a fact keeps no more
        raise ValueError("write a cron schedule, a duration and perhaps a time zone, like 0 2 * * * 4h Europe/Oslo")
    schedule, (lasts, zone, *_) = " ".join(words[:length]), (*words[length:], "UTC")
    if not fires(schedule):
        raise ValueError(f"{shown(schedule)} names a date that does not exist")
    duration = None
    with suppress(ValueError):
        duration = parse_duration(lasts)
    if duration is None or not MINUTE <= duration <= _LONGEST:
        raise ValueError(f"{shown(lasts)} is not a duration from a minute to a year. Write it like 4h")
    return Window(schedule, duration, check_time_zone(zone))


def pod_window(namespace: str, text: str, now: Instant) -> PodWindow:
    """Works out the openings from the present one on. Its effort is bounded, whatever the text."""
    try:
        window = read_window(text)
    except ValueError as error:
        return PodWindow(namespace, text, problem=str(error))
    fired = _last_firing(window, now)
    coming: list[Instant] = []
    for at in islice(_firings(window, after=now), _FIRINGS_AHEAD):
        coming.append(at)
        if len(coming) > 2 and at > now + _FAR_ENOUGH:
            break
    openings: list[tuple[Instant, Instant]] = []
    for at in fired + coming:
        start = openings.pop()[0] if openings and at <= openings[-1][1] else at
        openings.append((start, at + window.duration))
    return PodWindow(namespace, text, tuple(openings), coming[len(coming) // 2] if coming else None)


def _last_firing(window: Window, now: Instant) -> list[Instant]:
    """The latest one, if it is still in force. Past the first two it bisects, since there may be thousands."""
    found: list[Instant] = []
    low, high = now - window.duration, now
    while low < high:  # any later one is in (low, high]
        middle = (low + high) // 2 if len(found) > 1 and high - low > MINUTE else low
        if (at := next(_firings(window, after=middle), now + 1)) <= now:
            found.append(low := at)
        else:
            high = middle
    return found[-1:]


def _firings(window: Window, after: Instant) -> Iterator[Instant]:
    expression = _expression(window.schedule)
    if expression is None:
        return
    for moment in CronSim(expression, to_datetime(after).astimezone(ZoneInfo(window.time_zone))):
        # In the hour that repeats when clocks go back, the next time on the wall may already have passed.
        if (instant := to_instant(moment)) > after:
            yield instant


@lru_cache(maxsize=256)
def _expression(schedule: str) -> str | None:
    """Rewrites a schedule so that cronsim reads it as Karpenter does. None if it never fires."""
    text = schedule.strip().lower()
    fields = _MACROS.get(text, text).replace("?", "*").split()
    problem = f"{shown(schedule)} is not a cron schedule"
    advice = "Write minute, hour, day, month and weekday, like 0 8 * * mon-fri, or a form like @daily"
    terms = (term for field in fields for term in field.split(","))
    if len(text) > _MAX_SCHEDULE_CHARS or len(fields) != 5 or not all(map(_TERM.fullmatch, terms)):
        raise ValueError(f"{problem}. {advice}")
    minute, hour, day, month, weekday = fields
    day, weekday = _day_field(day, 1, 31), _day_field(weekday, 0, 6)
    start = to_datetime(0)
    try:
        CronSim(f"{minute} {hour} {day} * {weekday}", start)
        CronSim(f"0 0 * {month} *", start)
    except CronSimError as error:
        raise ValueError(f"{problem}: {str(error).lower()}. {advice}") from None
    expression = f"{minute} {hour} {day} {month} {weekday}"
    try:
        CronSim(expression, start)
    except CronSimError:
        return None  # each field is sound, so it is a date like 30 February
    return expression


def _day_field(field: str, first: int, last: int) -> str:
    """Rewrites a day field for cronsim. Karpenter takes `*/2` as a restriction, and ends a week on Saturday."""
    terms = field.split(",")
    if "*" in terms or "*/1" in terms:
        return "*"
    ranges = []
    for term in terms:
        span, slash, step = term.partition("/")
        if slash and "-" not in span:
            span = f"{first if span == '*' else span}-{last}"
        ranges.append(span + slash + step)
    return ",".join(ranges)
