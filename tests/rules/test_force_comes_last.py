"""A deadline forces no pod while there is still time for it to leave safely."""

import pytest

from drainlog.model import names
from drainlog.model.actions import Delete
from tests import scenario as s
from tests.scenario import hours, minutes, seconds

WEEK = 7 * 24 * 3600
SURGE = [{"name": "apps", "action": "Surge"}]
HELD = [s.node("a"), s.pod("db", "a", annotations=s.DO_NOT_DISRUPT)]


def forced(run):
    return [(delete.at, delete.grace_seconds) for delete in run.actions("delete")]


def test_brokers_that_ask_for_a_week_of_grace_leave_one_at_a_time(simulate):
    brokers = (
        s.stateful_set("broker", 2, grace=WEEK, stop_after="20s", start_after="1m"),
        s.pdb("broker", maxUnavailable=1),
    )
    run = simulate(s.node("a"), *brokers, s.apply("2m", s.node("b")), s.drain("3m", "a", "4h"), duration="1h")
    assert [each.at for each in run.actions("evict", outcome="ok")] == [minutes(3), minutes(4) + seconds(20)]
    assert {delete.overrode for _, delete in run.events(Delete)} <= {("grace",)}


def test_a_pod_that_its_pdb_never_lets_go_is_forced_half_way_with_the_other_half_as_grace(simulate):
    primary = s.pod("db", "a", grace=1800), s.pdb("db", minAvailable=1)
    run = simulate(s.node("a"), *primary, s.drain("1m", "a", "30m", terminate=True))
    assert forced(run) == [(minutes(16), 900)]
    assert minutes(31) <= run.times("terminate")[0] <= minutes(31) + seconds(5)


def test_a_pod_that_is_slow_to_stop_is_surged_first(simulate):
    api = s.deployment("api", grace=3600, stop_after="5s", start_after="30s")
    steps = s.apply("2m", s.node("b")), s.drain("3m", "a", "30m")
    run = simulate(s.policy(podRules=SURGE), s.node("a"), api, *steps, duration="1h")
    assert run.times("evict") == [minutes(3) + seconds(35)]
    assert min(run.times("delete")) >= run.times("evict")[0]


def test_a_pod_that_is_evicted_late_with_a_long_grace_period_does_not_put_off_the_termination(simulate):
    db = s.pod("db", "a", grace=WEEK), s.pdb("db", minAvailable=1), s.delete("1h", "PodDisruptionBudget", "db")
    run = simulate(s.node("a"), *db, s.drain("1m", "a", "4h", terminate=True), duration="9h")
    assert hours(4) + minutes(1) <= run.times("terminate")[0] <= hours(4) + minutes(1) + seconds(5)


def test_a_do_not_disrupt_pod_keeps_all_the_grace_that_there_is_time_for(simulate):
    db = s.pod("db", "a", grace=1800, annotations=s.DO_NOT_DISRUPT), s.pdb("db", minAvailable=1)
    assert forced(simulate(s.node("a"), *db, s.drain("1m", "a", "30m"), duration="1h")) == [(minutes(1), 1800)]


@pytest.mark.parametrize("annotation", [names.DRAIN, names.MAINTENANCE])
@pytest.mark.parametrize("first", ["true", "8h"])
def test_a_deadline_that_is_given_to_an_open_drain_counts_from_then(simulate, annotation, first):
    steps = s.annotate("1m", "a", {annotation: first}), s.annotate("3h", "a", {annotation: "30m"})
    run = simulate(s.policy(), HELD, *steps, duration="5h")
    assert forced(run) == [(hours(3) + minutes(30) - seconds(30), 30)]


def test_a_deadline_that_is_given_to_an_expiry_counts_from_then_even_if_a_drain_was_asked_for_earlier(simulate):
    run = simulate(s.policy(expireAfter="1m"), HELD, s.drain("1h", "a"), s.drain("3h", "a", "30m"), duration="5h")
    assert forced(run) == [(hours(3) + minutes(30) - seconds(30), 30)]


@pytest.mark.parametrize(
    ("paused", "resumed", "deadline"), [("1h", "2h", 210), ("170m", "200m", 230), ("190m", "200m", 220)]
)
def test_only_a_pause_after_it_was_given_puts_that_deadline_off(simulate, paused, resumed, deadline):
    pause = [
        s.patch(at, "DisruptionPolicy", "web", spec={"paused": on}) for at, on in ((paused, True), (resumed, False))
    ]
    run = simulate(s.policy(), HELD, s.drain("1m", "a"), s.drain("3h", "a", "30m"), pause, duration="5h")
    assert forced(run) == [(minutes(deadline) - seconds(30), 30)]
