"""Calling a drain off, and whose marks then go."""

import pytest

from drainlog.model import names
from drainlog.model.rows import DrainRow
from tests.rules.incidents import SPARE, change_policy, deferrals, endings, expiring, guarded, kept, phases, starts
from tests.scenario import (
    annotate,
    apply,
    delete,
    drain,
    minutes,
    node,
    patch,
    pod,
    policy,
    seconds,
    stop_controller,
    stop_kubelet,
)

THEIRS = {"key": "example.com/gpu", "effect": "NoSchedule"}
OURS = {"key": names.DISRUPTED_TAINT, "effect": "NoSchedule"}


def untaint(at):
    return patch(at, "Node", "a", spec={"taints": []})


@pytest.mark.parametrize(
    ("step", "cause"),
    [
        (annotate("15m", "a", {names.HOLD: "true"}), "hold"),
        (delete("15m", "DisruptionPolicy", "web"), "policy-gone"),
        (change_policy("15m", mode="Guard"), "mode"),
        (change_policy("15m", mode="Observe"), "mode"),
        (apply("15m", policy("twin", nodeSelector={"matchLabels": {"pool": "web"}})), "mode"),
        (change_policy("15m", expireAfter="Never"), "no-longer-due"),
        (apply("15m", kept("postgres")), "keep"),
    ],
)
def test_cancelled_drain_forces_nothing_and_takes_off_only_its_own_marks(simulate, step, cause):
    run = simulate(policy(expireAfter="10m", terminationGracePeriod="20m"), node("a", taints=[THEIRS]), guarded(), step)
    assert endings(run) == [(minutes(15), cause)]
    assert max(run.times()) == minutes(15)
    assert [taint.key for taint in run.nodes["a"].taints] == [THEIRS["key"]]
    assert names.EXCLUDE_FROM_BALANCERS not in run.nodes["a"].labels
    assert run.pods["api"].active


def test_database_pod_that_lands_just_after_the_taint_is_not_evicted(simulate):
    run = simulate(expiring(), apply("10m2s", kept("postgres")))
    assert run.actions("evict") == run.actions("terminate") == []
    assert deferrals(run)[-1][0] == "keep"


def test_someone_elses_load_balancer_label_is_kept(simulate):
    a = node("a", labels={names.EXCLUDE_FROM_BALANCERS: "ops"})
    run = simulate(a, drain("1m", "a"), drain("5m", "a", None))
    assert endings(run) == [(minutes(5), "returned")]
    assert run.nodes["a"].labels[names.EXCLUDE_FROM_BALANCERS] == "ops"


def test_node_whose_taint_was_removed_is_left_alone_for_longer_each_time(simulate):  # draino#17
    run = simulate(expiring(), guarded(), untaint("12m"), untaint("20m"))
    assert starts(run) == [(minutes(at), "a") for at in (10, 17, 30)]


def test_manual_request_does_not_put_back_a_taint_that_was_removed(simulate):
    steps = [drain("1m", "a", "10m"), untaint("5m"), stop_controller("6m", "1m"), drain("40m", "a", "1h")]
    assert starts(simulate(node("a"), guarded(), steps)) == [(minutes(1), "a"), (minutes(40), "a")]


def test_hold_set_while_drainlog_was_down_beats_an_overdue_deadline(simulate):
    run = simulate(
        expiring("10m"), guarded(), stop_controller("12m", "20m"), annotate("15m", "a", {names.HOLD: "true"})
    )
    assert run.actions("delete") == []
    assert endings(run) == [(minutes(32), "hold")]


def test_drain_after_a_hold_gets_a_new_deadline(simulate):
    steps = [annotate("15m", "a", {names.HOLD: "true"}), annotate("35m", "a", {names.HOLD: None})]
    run = simulate(expiring("20m"), guarded(), steps)
    assert deferrals(run) == [("hold", minutes(15), minutes(35))]
    assert run.times("delete") == [minutes(54.5)]


def test_hold_bars_a_manual_drain(simulate):
    assert simulate(node("a", annotations={names.HOLD: "true"}), drain("1m", "a")).actions() == []


def test_manual_drain_rests_at_drained_until_termination_is_asked_for(simulate):
    run = simulate(node("a", pool=None), drain("1m", "a"), drain("30m", "a", terminate=True))
    assert phases(run)[-2:] == [(seconds(65), "Drained"), (minutes(30), "Terminating")]


@pytest.mark.parametrize("value", ["soon", "0", "-5m"])
def test_unreadable_request_starts_nothing_and_says_so(simulate, value):
    run = simulate(node("a"), pod("web", "a"), drain("1m", "a", value))
    assert run.actions() == []
    assert deferrals(run) == [("bad-annotation", minutes(1), None)]


def test_marks_that_no_drain_accounts_for_are_removed(simulate):
    run = simulate(node("a", taints=[THEIRS, OURS], labels={names.EXCLUDE_FROM_BALANCERS: "drainlog"}))
    assert [taint.key for taint in run.nodes["a"].taints] == [THEIRS["key"]]
    assert names.EXCLUDE_FROM_BALANCERS not in run.nodes["a"].labels


def test_observe_writes_nothing_at_all(simulate):
    run = simulate(policy(expireAfter="10m"), node("a", taints=[OURS]), SPARE, drain("20m", "a"), mode="observe")
    assert run.actions() == []
    assert deferrals(run)[0][:2] == ("mode", minutes(10))


def outcomes(run):
    return [(row.phase, row.end_cause) for row in run.rows(DrainRow)]


@pytest.mark.parametrize(
    "step", [drain("9m", "a", None), untaint("9m"), patch("9m", "Node", "a", spec={"unschedulable": False})]
)
def test_a_drain_by_hand_is_done_if_it_had_emptied_the_node_that_is_given_back(simulate, step):
    run = simulate(node("a"), SPARE, pod("web", "a"), drain("1m", "a"), step)
    assert (outcomes(run), run.nodes["a"].taints) == ([("Done", "returned")], ())
    [(phase, _)] = outcomes(simulate(node("a"), SPARE, guarded(), drain("1m", "a"), step))
    assert phase == "Cancelled"


def test_a_drain_by_hand_is_not_done_if_its_machine_was_to_go(simulate, no_provider):
    run = simulate(node("a"), drain("1m", "a", terminate=True), drain("9m", "a", None))
    assert outcomes(run) == [("Cancelled", "withdrawn")]


def test_a_drifted_node_is_done_once_it_has_its_new_image_and_is_ready(simulate, no_provider):
    def wants(image):
        return policy(desiredNode={"matchLabels": {"image": image}})

    parts = wants("v2"), node("a", labels={"image": "v1"}), SPARE, pod("web", "a")
    imaged = patch("9m", "Node", "a", metadata={"labels": {"image": "v2"}})
    run = simulate(*parts, imaged)
    assert (outcomes(run), run.nodes["a"].taints) == ([("Done", "returned")], ())
    assert outcomes(simulate(*parts, stop_kubelet("5m", "a"), imaged)) == [("Drained", None)]
    assert outcomes(simulate(*parts, apply("9m", wants("v1")))) == [("Cancelled", "no-longer-due")]
