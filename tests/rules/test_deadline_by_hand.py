"""A period that a person gives counts from when it is given."""

import pytest

from drainlog.model import names
from tests import scenario as s
from tests.scenario import hours, minutes, seconds

HELD = [s.node("a"), s.pod("db", "a", annotations=s.DO_NOT_DISRUPT)]


def forced(run):
    return [(delete.at, delete.grace_seconds) for delete in run.actions("delete")]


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
