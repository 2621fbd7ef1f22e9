"""A team's own hours. Scenarios start on Monday 5 January 2026, at midnight UTC."""

import pytest

from drainlog.manifests.windows import pod_window, read_window, window_state
from drainlog.model import names
from drainlog.model.actions import Delete
from drainlog.model.blockers import blocker_of, blocker_text
from drainlog.model.inputs import MOST_WINDOWS, PodWindow
from drainlog.model.rows import BlockerRow, DeferralRow, DrainRow
from drainlog.model.units import DAY, parse_instant
from drainlog.rules.pods.filters import unhonoured
from tests import scenario as s
from tests.recorded import stamp

SPARE = s.node("spare", None)
DRIFTED = [s.policy(desiredNode={"matchLabels": {"image": "2"}}), s.node("a"), SPARE]


def windowed(name, window, node="a", **options):
    return s.pod(name, node, annotations={names.DISRUPT_WINDOW: window}, **options)


def by_hand(simulate, *parts, deadline="true", duration="6h"):
    return simulate(s.node("a"), SPARE, *parts, s.drain("1m", "a", deadline), duration=duration)


def texts(run, table=BlockerRow):
    return [blocker_text(blocker_of(row)) for row in run.rows(table)]


@pytest.mark.parametrize(("window", "opens"), [("0 2 * * * 4h", "2h"), ("0 2 * * * 4h Europe/Oslo", "1h")])
def test_a_pod_leaves_when_its_window_opens_and_the_others_at_once(simulate, window, opens):
    run = by_hand(simulate, windowed("db", window), s.pod("web", "a"))
    assert [(each.pod, each.at) for each in run.actions("evict")] == [
        ("default/web", s.minutes(1)),
        ("default/db", parse_instant(stamp(opens)) - s.START),
    ]
    assert texts(run) == [
        f"default/db: its {names.DISRUPT_WINDOW} '{window}' is closed, and next opens at {stamp(opens)}"
    ]


def test_a_deadline_overrides_it_and_the_team_is_warned(simulate):
    pod = windowed("db", "0 2 * * * 4h")
    [(at, delete)] = by_hand(simulate, pod, deadline="1h").events(Delete)
    assert (at, delete.overrode) == (s.minutes(60.5), ("do-not-disrupt",))
    run = by_hand(simulate, pod, duration="5m")
    warned = [unhonoured(run.state, run.pods["db"], s.START, s.START + s.hours(n)) for n in (1, 7)]
    assert warned == [(names.DISRUPT_WINDOW,), ()]


def test_a_window_that_passed_while_drainlog_was_down_is_closed_again(simulate):
    run = by_hand(simulate, windowed("db", "0 2 * * * 1h"), s.stop_controller("1h", "3h"), duration="30h")
    assert run.times("evict") == [s.hours(26)]
    assert [text.rpartition(" ")[2] for text in texts(run)] == [stamp("2h"), stamp("26h")]


@pytest.mark.parametrize(
    ("first", "second", "starts", "leaves"),
    [
        ("0 2 * * * 1h", "0 14 * * * 1h", 2, [2, 14]),
        ("0 1 * * * 4h", "0 3 * * * 4h", 3, [3, 3]),
        ("0 2 * * * 1h", "0 14 * * wed 1h", 50, [50, 62]),
        ("* * * * * 1h", "0 14 * * wed 1h", 62, [62, 62]),
    ],
    ids=["never together", "overlapping", "daily and weekly", "always and weekly"],
)
def test_a_drift_with_no_deadline_starts_as_late_as_it_can_and_ends(simulate, first, second, starts, leaves):
    run = simulate(DRIFTED, windowed("one", first), windowed("two", second), duration="4d")
    [drain] = run.rows(DrainRow)
    assert (drain.phase, drain.started_at - run.start) == ("Done", s.hours(starts))
    assert [at // s.hours(1) for at in run.times("evict")] == leaves
    assert "next opens at" in texts(run, DeferralRow)[0]


@pytest.mark.parametrize(
    ("window", "cause"),
    [
        ("", "write a cron schedule, a duration"),
        ("0 2 * * *", "write a cron schedule, a duration"),
        ("0 2 * * * 4h" + " " * 300 + "Europe/Oslo", "write a cron schedule, a duration"),
        ("0 25 * * * 4h", "is not a cron schedule"),
        ("0 0 30 2 * 4h", "a date that does not exist"),
        ("0 2 * * * Never", "'Never' is not a duration"),
        ("* * * * * 1s", "'1s' is not a duration from a minute to a year"),
        ("@daily 4h Europe/Olso", "Did you mean Europe/Oslo?"),
    ],
)
def test_a_bad_window_protects_its_pod_and_is_told_once(simulate, window, cause):
    run = by_hand(simulate, windowed("db", window), duration="2d")
    [text] = texts(run)
    assert (run.actions("evict"), len(run.events(PodWindow))) == ([], 1)
    assert "protected at all hours" in text and cause in text


def test_a_tenant_with_many_busy_windows_floods_no_log_and_delays_no_other(simulate):
    noisy = [
        windowed(f"p{n}", f"*/2 * * * * {60 + n}s", f"n{n % 3}", metadata={"namespace": "noisy"})
        for n in range(MOST_WINDOWS + 20)
    ]
    run = by_hand(simulate, [s.node(f"n{n}") for n in range(3)], noisy, windowed("db", "0 1 * * * 1h"), duration="90m")
    assert run.times("evict") == [s.hours(1)]
    assert sum(event.namespace == "noisy" for _, event in run.events(PodWindow)) == 2 * MOST_WINDOWS


def test_a_window_past_the_limit_counts_once_another_has_gone(simulate):
    others = [windowed(f"p{n:03}", f"0 2 * * * {1 + n}m", "spare", owner=None) for n in range(MOST_WINDOWS)]
    late = s.apply("30s", windowed("db", "* * * * * 1h"))
    run = by_hand(simulate, others, late, s.delete("10m", "Pod", "p000"), duration="20m")
    assert run.times("evict") == [s.minutes(10)]
    assert f"its namespace has {MOST_WINDOWS} other windows" in texts(run)[0]


@pytest.mark.parametrize(
    "text",
    [
        "30 2 * * * 1h Europe/Oslo",
        "* 2-5 * * * 90m",
        "*/7 * * * * 3m",
        "0 0 * * mon-fri 30h Asia/Tokyo",
        "* * * * * 300d",
    ],
)
@pytest.mark.parametrize("start", ["2026-03-28T05:59:30Z", "2026-10-24T07:10:00Z"], ids=["spring", "autumn"])
def test_openings_agree_with_a_budgets_window_until_they_are_renewed(text, start):
    now = parse_instant(start)
    known = pod_window("default", text, now)
    assert known.renew_at >= now + s.minutes(30)
    for at in range(now, min(known.renew_at, now + 2 * DAY), max(s.minutes(7), (known.renew_at - now) // 150)):
        assert any(since <= at < until for since, until in known.openings) == window_state(read_window(text), at)[0]
