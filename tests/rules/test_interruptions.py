"""Notices from a cloud: which start a drain, with what deadline, and what they pass."""

import pytest

from drainlog.errors import BadInput
from drainlog.model import names
from drainlog.model.rows import DeferralRow, DrainRow
from drainlog.model.units import format_instant
from tests.rules.incidents import NEW_IMAGE
from tests.scenario import (
    DO_NOT_DISRUPT,
    START,
    annotate,
    delete,
    drain,
    hours,
    minutes,
    node,
    offering,
    patch,
    pdb,
    pod,
    policy,
    seconds,
    stop_controller,
    stop_kubelet,
)

ON = {"interruption": {}}


def taint(*keys, at="1m", name="a"):
    return patch(at, "Node", name, spec={"taints": [{"key": key, "effect": "NoSchedule"} for key in keys]})


def condition(kind, message="", reason="VMEventScheduled"):
    conditions = [
        {"type": "Ready", "status": "True"},
        {"type": kind, "status": "True", "reason": reason, "message": message},
    ]
    return patch("1m", "Node", "a", status={"conditions": conditions})


def interrupt_at(value, at="1m"):
    return annotate(
        at, "a", {names.INTERRUPT_AT: value if isinstance(value, str | None) else format_instant(START + value)}
    )


def stuck(**spec):
    return [policy(**ON | spec), node("a"), node("spare", pool=None), pod("db", "a"), pdb("db", minAvailable=1)]


def drains(run):
    return [(row.reason, row.actor, row.end_cause) for row in run.rows(DrainRow) if row.node == "a"]


def forced_by(run):
    [forced] = run.actions("delete", node="a")
    return forced.at + seconds(forced.grace_seconds)


@pytest.mark.parametrize(
    ("sign", "deadline"),
    [
        (taint(names.SPOT_TAINT), seconds(160)),
        (taint(names.LIFECYCLE_TAINT), seconds(160)),
        (taint(names.GKE_TAINT), seconds(160)),
        (condition("PreemptionScheduled"), seconds(160)),
        (condition("TerminateScheduled"), seconds(160)),
        (condition(names.VM_EVENT, "Preempt Scheduled: Mon, 05 Jan 2026 00:01:40 GMT. More"), seconds(100)),
        (condition(names.VM_EVENT, "Terminate Scheduled: Mon, 99 Jan 2026 00:01:40 GMT."), seconds(160)),
        (condition(names.VM_EVENT, reason="Preempt"), seconds(160)),
        (interrupt_at(minutes(9)), minutes(9)),
        (interrupt_at(" 2026-01-05T01:09:00+01:00 "), minutes(9)),
        (interrupt_at("2025-01-05T00:09:00Z"), seconds(160)),  # the wrong year must not cut every grace period
    ],
)
def test_a_notice_drains_at_once_and_by_its_time(simulate, sign, deadline):
    run = simulate(stuck(budgets=[{"nodes": "0"}], maxDisrupted=0), pod("web", "a", annotations=DO_NOT_DISRUPT), sign)
    assert drains(run) == [("Interrupted", "drainlog", "node-gone")]
    assert run.times("evict", pod="web") == [minutes(1)]
    assert forced_by(run) == deadline


@pytest.mark.parametrize(
    "sign",
    [
        taint(names.REBALANCE_TAINT),
        taint(names.SCHEDULED_TAINT),
        patch("1m", "Node", "a", metadata={"labels": {names.GKE_MAINTENANCE: "1767600000"}}),
        condition(names.VM_EVENT, "Redeploy Scheduled: Mon, 05 Jan 2026 00:11:00 GMT."),
        condition("RebootScheduled"),
    ],
)
def test_advice_and_maintenance_keep_to_budgets(simulate, sign):
    opens = patch("20m", "DisruptionPolicy", "web", spec={"budgets": [{"nodes": "1"}]})
    run = simulate(policy(**ON, budgets=[{"nodes": "0"}]), node("a"), node("b"), pod("web", "a"), sign, opens)
    assert drains(run) == [("AtRisk", "drainlog", "node-gone")]
    assert [(row.reason, row.kind) for row in run.rows(DeferralRow)] == [("AtRisk", "budget")]
    assert run.times("evict")[0] >= minutes(20)


@pytest.mark.parametrize("sign", [condition(names.VM_EVENT, "Freeze Scheduled: soon"), condition("BackupScheduled")])
def test_other_events_are_no_notice(simulate, sign):
    assert drains(simulate(stuck(), sign)) == []


@pytest.mark.parametrize("value", ["true", "5m", "2026-01-05T00:09:00", "", "9999-12-31T23:59:59Z"])
def test_an_annotation_that_is_no_time_drains_nothing_and_says_so(simulate, value):
    run = simulate(stuck(), interrupt_at(value))
    assert (drains(run), [row.kind for row in run.rows(DeferralRow)]) == ([], ["bad-notice"])


def test_such_an_annotation_does_not_hide_a_real_notice(simulate):
    assert forced_by(simulate(stuck(), interrupt_at("soon", at="0s"), taint(names.SPOT_TAINT))) == seconds(160)


@pytest.mark.parametrize(
    ("stated", "deadline"), [(hours(2000), minutes(10) + seconds(100)), (minutes(11), minutes(11))]
)
def test_of_an_annotation_and_the_clouds_notice_the_earlier_counts(simulate, stated, deadline):
    spot = taint(names.DISRUPTED_TAINT, names.SPOT_TAINT, at="10m")
    assert forced_by(simulate(stuck(), interrupt_at(stated), spot)) == deadline


def test_an_annotation_that_is_edited_to_a_time_long_past_still_leaves_the_deadline(simulate):
    run = simulate(stuck(), interrupt_at(hours(1)), interrupt_at("2025-01-05T00:09:00Z", at="10m"))
    assert forced_by(run) == minutes(10) + seconds(100)


def test_an_annotation_does_not_get_a_machine_replaced_that_its_group_is_removing(simulate):
    run = simulate(stuck(offerings=[offering()]), taint(names.LIFECYCLE_TAINT), interrupt_at(minutes(5)))
    assert run.actions("evict") and not run.actions("launch")


@pytest.mark.parametrize(("mode", "deadline"), [("Manage", minutes(10) + seconds(100)), ("Guard", minutes(31))])
def test_it_brings_forward_the_deadline_of_a_deletion_that_someone_else_began(simulate, mode, deadline):
    cluster = [policy(**ON, terminationGracePeriod="30m"), node("a", finalizers=["example.com/drain"])]
    steps = [delete("1m", "Node", "a"), taint(names.SPOT_TAINT, at="10m")]
    run = simulate(cluster, pod("db", "a"), pdb("db", minAvailable=1), steps, mode=mode)
    assert forced_by(run) == deadline


def test_a_node_that_cluster_autoscaler_is_removing_too_is_left_to_it(simulate):
    assert not simulate(stuck(), taint(names.SPOT_TAINT, names.AUTOSCALER_TAINT)).actions(node="a")


def test_a_node_that_is_not_ready_is_drained_too(simulate):
    run = simulate(stuck(), stop_kubelet("0s", "a"), interrupt_at(minutes(4), at="2m"))
    assert forced_by(run) == minutes(4) and "a" not in run.nodes


def test_a_replacement_is_launched_and_not_awaited_nor_given_up(simulate):
    run = simulate(policy(**ON), node("a"), pod("web", "a"), taint(names.SPOT_TAINT), launchTime="3m")
    assert run.times("launch") == run.times("evict") == [minutes(1)]
    assert run.times("terminate")[0] < minutes(3)
    [new] = run.nodes.values()
    assert (new.taints, [each.node for each in run.pods.values()]) == ((), [new.name])


def test_a_refused_launch_stops_nothing(simulate):
    run = simulate(stuck(), taint(names.SPOT_TAINT), launchTime="Never")
    assert run.actions("launch", outcome="refused") and forced_by(run) == seconds(160) and "a" not in run.nodes


def test_a_machine_that_its_group_is_removing_is_not_replaced(simulate):
    assert simulate(stuck(offerings=[offering()]), taint(names.LIFECYCLE_TAINT)).actions("launch") == []


def test_a_pause_and_a_closed_window_hold_no_interruption(simulate):
    windows = [{"schedule": "0 2 * * sat", "duration": "1h"}]
    run = simulate(stuck(paused=True, windows=windows, forceOutsideWindows=False), taint(names.SPOT_TAINT))
    assert forced_by(run) == seconds(160) and "a" not in run.nodes


@pytest.mark.parametrize("spec", [{"expireAfter": "10s"}, {"desiredNode": NEW_IMAGE, "terminationGracePeriod": "4h"}])
@pytest.mark.parametrize("paused", [False, True])
def test_it_brings_the_deadline_of_a_running_drain_forward(simulate, spec, paused):
    pause = patch("50s", "DisruptionPolicy", "web", spec={"paused": paused})
    notice = annotate("1m", "a", {names.INTERRUPT_AT: format_instant(START + minutes(3))})
    run = simulate(stuck(**spec), pod("web", "a", annotations=DO_NOT_DISRUPT), pause, notice)
    assert len(drains(run)) == 1 and forced_by(run) == minutes(3)
    assert run.times("evict", pod="web") == [minutes(1)]


def test_a_notice_that_is_withdrawn_returns_the_node(simulate):
    run = simulate(stuck(), interrupt_at(minutes(30)), interrupt_at(None, at="5m"))
    assert drains(run) == [("Interrupted", "drainlog", "no-longer-due")]
    assert "db" in run.pods and not run.nodes["a"].taints and not run.nodes["a"].unschedulable


def test_the_cloud_may_take_the_machine_first(simulate):
    run = simulate(stuck(), taint(names.SPOT_TAINT), delete("90s", "Node", "a"))
    assert drains(run) == [("Interrupted", "drainlog", "node-gone")]


def test_a_restart_keeps_the_deadline(simulate):
    assert forced_by(simulate(stuck(), taint(names.SPOT_TAINT), stop_controller("70s", "20s"))) == seconds(160)


@pytest.mark.parametrize(("spec", "mode"), [({"interruption": None}, "Manage"), ({}, "Guard"), ({}, "Observe")])
def test_otherwise_the_handlers_drain_is_only_tracked(simulate, spec, mode):
    run = simulate(stuck(**spec), taint(names.SPOT_TAINT), mode=mode)
    assert drains(run) == [("Interrupted", "aws-node-termination-handler", None)]
    assert not run.actions(node="a")


def test_a_hold_keeps_drainlog_off(simulate):
    run = simulate(stuck(), annotate("0s", "a", {names.HOLD: "true"}), taint(names.SPOT_TAINT))
    assert not run.actions(node="a")


def test_a_person_can_drain_a_node_with_a_handlers_taint(simulate):
    run = simulate(stuck(interruption=None), taint(names.SCHEDULED_TAINT), drain("5m", "a", "2m"))
    assert drains(run) == [("Interrupted", "aws-node-termination-handler", "taken-over"), ("Manual", "drainlog", None)]
    assert forced_by(run) == minutes(7)


@pytest.mark.parametrize(
    ("spec", "message"),
    [
        ({"interruption": {"deadline": "0"}}, "spec.interruption.deadline is 0"),
        ({"interruption": {"deadline": "Never"}}, "spec.interruption.deadline"),
        ({"terminationGracePeriodByReason": {"Interrupted": "1m"}}, "Write spec.interruption.deadline"),
        ({"adoptCordonsAfter": "0s"}, "the moment it is cordoned"),
    ],
)
def test_a_value_that_would_do_harm_or_nothing_is_refused(simulate, spec, message):
    with pytest.raises(BadInput, match=message):
        simulate(policy(**spec), node("a"))


def test_lifting_an_earlier_drains_cordon_does_not_call_off_the_interruption(simulate):
    run = simulate(*stuck(expireAfter="1m"), taint(names.SPOT_TAINT, at="5m"))  # the patch takes off drainlog's taint
    own = [(reason, cause) for reason, actor, cause in drains(run) if actor == "drainlog"]
    assert own == [("Expired", "taint-removed"), ("Interrupted", "node-gone")]
    assert forced_by(run) == minutes(5) + seconds(100)


def test_advice_waits_for_a_window_that_names_no_reasons(simulate):
    nightly = policy(**ON, windows=[{"schedule": "0 2 * * *", "duration": "4h"}])
    run = simulate(nightly, node("a"), node("b"), pod("web", "a"), taint(names.REBALANCE_TAINT), duration="3h")
    assert [(row.reason, row.kind) for row in run.rows(DeferralRow)] == [("AtRisk", "window")]
    assert run.times("evict")[0] >= hours(2)


REDEPLOY = condition(names.VM_EVENT, "Redeploy Scheduled: Mon, 05 Jan 2026 00:11:00 GMT")


@pytest.mark.parametrize("period", [None, "4h"])
@pytest.mark.parametrize("earlier", [[], drain("30s", "a")], ids=["alone", "in a drain"])
def test_maintenance_that_states_its_time_sets_the_deadline(simulate, period, earlier):
    run = simulate(stuck(terminationGracePeriod=period), earlier, REDEPLOY, duration="15m")
    assert forced_by(run) == minutes(11)


def test_maintenance_that_states_its_time_does_not_wait_for_a_machine_until_then(simulate):
    parts = policy(**ON, offerings=[offering()]), node("a"), pod("db", "a"), pdb("db", minAvailable=1)
    assert forced_by(simulate(*parts, REDEPLOY, duration="15m", launchTime="14m")) == minutes(11)
