"""Who has asked for a drain, a hold or a pause, and when the last two lift themselves."""

import pytest

from drainlog.model import names
from drainlog.model.inputs import Lapsed
from drainlog.model.rows import DrainRow, StopRow
from tests import scenario as s
from tests.recorded import stamp

DUE = [s.policy(expireAfter="1h"), s.node("a", age="50m"), s.node("spare", None), s.pod("web", "a")]
KUBE_SYSTEM = s.manifest("v1", "Namespace", names.PAUSE_NAMESPACE)
KUBECTL = "kubectl-annotate"


def pause(at, entries, lines=None, manager="drainlog"):
    return s.signed(at, names.PAUSE_NAMESPACE, names.PAUSED, entries, lines, None, manager, "Namespace")


def stops(run):
    return [
        (row.name, row.since - run.start, row.until and row.until - run.start, row.requested_by, row.request_signed)
        for row in run.rows(StopRow)
    ]


def requesters(run):
    return [(row.reason, row.requested_by, row.request_reason, row.request_signed) for row in run.rows(DrainRow)]


@pytest.mark.parametrize(("request_", "reason"), [(names.DRAIN, "Manual"), (names.MAINTENANCE, "Maintenance")])
def test_a_signature_that_was_left_behind_is_not_credited_with_the_next_request(simulate, request_, reason):
    first = s.signed("1m", "a", request_, by="alice", reason="kernel"), s.annotate("5m", "a", {request_: None})
    bare = s.signed("10m", "a", request_, manager=KUBECTL)
    bare["patch"]["merge"]["metadata"]["annotations"] |= {request_ + names.BY: "alice", request_ + names.WHY: "kernel"}
    run = simulate(s.policy(), s.node("a"), *first, bare, duration="20m")
    assert requesters(run) == [(reason, "alice", "kernel", True), (reason, KUBECTL, None, False)]


def test_a_drain_that_was_open_already_names_the_first_who_asked_for_it(simulate):
    stays = s.pod("db", "a", annotations=s.DO_NOT_DISRUPT)
    asked = s.signed("20m", "a", names.DRAIN, by="alice"), s.signed("30m", "a", names.DRAIN, "5m", by="bob")
    assert requesters(simulate(DUE, stays, *asked, duration="1h")) == [("Expired", "alice", None, True)]


@pytest.mark.parametrize(
    "stop",
    [
        s.signed("1m", "a", names.HOLD, stamp("30m"), by="al"),
        pause("1m", f"web={stamp('30m')}", f"web={stamp('30m')}\tal\t"),
    ],
    ids=["hold", "pause"],
)
@pytest.mark.parametrize(("outage", "begins"), [([], 30), ([s.stop_controller("20m", "25m")], 45)], ids=["up", "down"])
def test_a_hold_or_a_pause_lifts_itself(simulate, stop, outage, begins):
    run = simulate(DUE, KUBE_SYSTEM, stop, outage, duration="1h")
    assert run.times("evict") == [s.minutes(begins)]
    assert [row[1:] for row in stops(run)] == [(s.minutes(1), s.minutes(30), "al", True)]
    assert len(run.events(Lapsed)) == 1


@pytest.mark.parametrize("at", ["5m", "9m"], ids=["before its end", "after it"])
def test_a_later_bare_hold_inherits_no_end(simulate, at):
    holds = s.signed("1m", "a", names.HOLD, stamp("8m"), by="al"), s.signed(at, "a", names.HOLD, manager=KUBECTL)
    run = simulate(DUE, *holds, duration="1h")
    assert run.actions("evict") == []
    assert [row[2:] for row in stops(run)][1:] == [(None, KUBECTL, False)]


def test_a_clock_that_is_ahead_cuts_no_hold_short(simulate):
    run = simulate(DUE, s.signed("1m", "a", names.HOLD, stamp("20m"), by="al"), apiClockSkew="-10m", duration="1h")
    assert [at for at, _ in run.events(Lapsed)] == [s.minutes(30)]


def test_a_hold_ends_with_its_node(simulate):
    run = simulate(s.node("a"), s.signed("1m", "a", names.HOLD, by="al"), s.delete("5m", "Node", "a"), duration="1h")
    assert stops(run) == [("a", s.minutes(1), s.minutes(5), "al", True)]


def test_a_pause_keeps_its_signature_when_someone_adds_another_by_hand(simulate):
    run = simulate(DUE, KUBE_SYSTEM, pause("1m", "web", "web\tal\twhy"), pause("2m", "web,db", manager=KUBECTL))
    assert stops(run) == [("web", s.minutes(1), None, "al", True), ("db", s.minutes(2), None, KUBECTL, False)]


@pytest.mark.parametrize("entries", ["web=soon", f"web,web={stamp('5m')}"])
def test_a_pause_with_no_sound_end_has_none(simulate, entries):
    assert simulate(DUE, KUBE_SYSTEM, pause("1m", entries), duration="1h").actions("evict") == []
