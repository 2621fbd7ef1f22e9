"""Forced deletion, the live deadline, restarts and clock skew."""

import pytest

from drainlog.model.rows import DrainRow, DrainStateRow, PodDisruptionRow
from tests.rules.incidents import (
    REPAIR,
    SPARE,
    change_policy,
    deferrals,
    deletes,
    drifting,
    expiring,
    guarded,
    readiness,
    starts,
)
from tests.scenario import (
    DO_NOT_DISRUPT,
    apply,
    daemon_set,
    delete,
    drain,
    hours,
    minutes,
    node,
    offering,
    pod,
    policy,
    seconds,
    stop_controller,
    stop_kubelet,
    volume,
)


def test_one_held_pod_and_eleven_daemons_behind_it_go_at_the_deadline(simulate):  # karpenter#1776
    parts = [expiring("4h"), guarded(), [daemon_set(f"agent-{n}") for n in range(11)]]
    [row] = simulate(*parts, duration="1h").rows(DrainStateRow)
    assert (row.pods_waiting, row.pods_blocking) == (12, 1)
    assert row.deadline_source == "DisruptionPolicy/web terminationGracePeriod"
    run = simulate(*parts, duration="5h")
    assert deletes(run) == [(minutes(250) - seconds(30), 30)] * 12
    assert run.times("terminate") == [minutes(250)]


def test_each_pod_is_deleted_its_own_allowance_before_the_deadline_whatever_its_tier(simulate):
    job = pod("job", "a", grace=120, annotations=DO_NOT_DISRUPT)
    run = simulate(expiring("20m"), guarded(), job, guarded("dns", grace=300, priorityClassName="system-node-critical"))
    assert deletes(run) == [(minutes(25), 300), (minutes(28), 120), (minutes(29.5), 30)]
    rows = {row.pod: (row.method, row.overrode, row.grace_seconds) for row in run.rows(PodDisruptionRow)}
    assert rows == {
        "dns": ("forced", "pdb", 300),
        "job": ("forced", "do-not-disrupt", 120),
        "api": ("forced", "pdb", 30),
    }


def test_long_grace_is_whole_with_no_deadline_and_cut_to_a_short_one(simulate):  # autoscaler#147
    run = simulate(expiring(), pod("slow", "a", grace=1200))
    assert (deletes(run), run.times("terminate")) == ([], [minutes(30)])
    run = simulate(expiring("10m"), guarded("slow", grace=1200))
    assert (deletes(run), run.times("terminate")) == ([(minutes(15), 300)], [minutes(20)])


@pytest.mark.parametrize(("period", "grace", "at"), [("5m", 0, 15), ("0s", 30, 10), ("600ms", 30, 10.005)])
def test_grace_is_never_zero(simulate, period, grace, at):
    assert deletes(simulate(expiring(period), guarded(grace=grace))) == [(minutes(at), 1)]


@pytest.mark.parametrize("back", [28, 45])
def test_pod_gets_all_of_its_allowance_when_drainlog_was_down(simulate, back):
    run = simulate(expiring("20m"), guarded(grace=300), stop_controller("20m", f"{back - 20}m"))
    assert deletes(run) == [(minutes(back), 300)]
    assert run.times("terminate") == [minutes(back + 5)]


def test_pod_gets_all_of_its_allowance_when_the_deadline_appears_in_the_past(simulate):  # karpenter#1789
    run = simulate(expiring(), guarded(grace=300), change_policy("40m", terminationGracePeriod="10m"))
    assert deletes(run) == [(minutes(40), 300)]
    assert run.times("terminate") == [minutes(45)]
    assert [row.deadline - run.start for row in run.rows(DrainRow)] == [minutes(20)]


@pytest.mark.parametrize(("at", "expected"), [("28m", (minutes(28), 120)), ("30m2s", (seconds(1802), 1))])
def test_pod_that_arrives_during_the_drain_gets_only_the_time_left(simulate, at, expected):
    late = apply(at, pod("late", "a", owner=None, grace=600, stop_after="Never"))
    run = simulate(expiring("20m"), guarded(stop_after="Never"), late)
    assert deletes(run, pod="late") == [expected]
    assert minutes(30) <= run.times("terminate")[0] <= minutes(30) + seconds(5)


def test_terminating_pod_is_shortened_counting_from_the_first_request(simulate):
    run = simulate(expiring("20m"), pod("slow", "a", owner=None, grace=3600), delete("4m", "Pod", "slow"))
    assert deletes(run) == [(minutes(10), 26 * 60)]
    assert run.times("terminate") == [minutes(30) + seconds(4)]  # the kubelet keeps to the first grace period


def test_evicted_pod_is_shortened_when_the_deadline_comes_forward(simulate):
    run = simulate(expiring(), pod("slow", "a", grace=3600), change_policy("15m", terminationGracePeriod="20m"))
    assert deletes(run) == [(minutes(15), 1200)]
    assert [(r.method, r.overrode, r.grace_seconds) for r in run.rows(PodDisruptionRow)] == [("evicted", "grace", 1200)]
    assert run.times("terminate") == [minutes(30) + seconds(4)]


@pytest.mark.parametrize(("period", "ends"), [("10m", [20]), ("40m", [50]), ("Never", [])])
def test_deadline_follows_the_live_policy(simulate, period, ends):
    run = simulate(expiring("20m"), guarded(), change_policy("15m", terminationGracePeriod=period))
    assert deletes(run) == [(minutes(end - 0.5), 30) for end in ends]
    assert run.times("terminate") == [minutes(end) for end in ends]


@pytest.mark.parametrize(("by_reason", "expected"), [({"Expired": "5m"}, [14.5]), ({"Expired": "Never"}, [])])
def test_grace_period_by_reason_replaces_the_general_one(simulate, by_reason, expected):
    run = simulate(expiring("20m", terminationGracePeriodByReason=by_reason), guarded())
    assert run.times("delete") == [minutes(at) for at in expected]


@pytest.mark.parametrize(("value", "expected"), [("true", [20.5]), ("5m", [5.5]), ("40m", [40.5]), ("Never", [])])
def test_duration_in_a_manual_request_replaces_the_policys(simulate, value, expected):
    run = simulate(policy(terminationGracePeriod="20m"), node("a"), guarded(), drain("1m", "a", value))
    assert run.times("delete") == [minutes(at) for at in expected]


@pytest.mark.parametrize(
    "trouble",
    [
        [*guarded(), stop_kubelet("29m", "a")],
        [*guarded(grace=0), stop_kubelet("29m", "a")],
        guarded(finalizers=["example.com/never"], stop_after="Never"),
        [*guarded(claim="data", stop_after="Never"), *volume("data", "a")],
        [change_policy("1m", minDrainTime="1h")],
    ],
)
def test_termination_is_requested_at_most_five_seconds_after_the_deadline(simulate, trouble):
    [terminate] = simulate(expiring("20m"), trouble).actions("terminate")
    assert minutes(30) <= terminate.at <= minutes(30) + seconds(5)


def test_what_is_left_at_termination_is_recorded(simulate):
    [terminate] = simulate(expiring("20m"), guarded(stop_after="Never")).actions("terminate")
    assert terminate.decision.evidence == {"podsLeft": 1, "left": ("default/api",)}


def test_further_reason_brings_the_deadline_forward(simulate):
    run = simulate(expiring("40m"), guarded(), drain("15m", "a", "5m"))
    assert starts(run) == [(minutes(10), "a")]
    assert run.times("terminate") == [minutes(20)]


def test_further_reason_never_puts_the_deadline_back(simulate):
    assert simulate(expiring("20m"), guarded(), drain("15m", "a", "3h")).times("terminate") == [minutes(30)]


def test_enforced_expiry_lifts_do_not_disrupt_in_a_running_drain(simulate):
    job = pod("job", "a", annotations=DO_NOT_DISRUPT)
    run = simulate(expiring(enforceExpireAfter=True), job, drain("1m", "a"))
    assert run.times("evict") == [minutes(10)]
    assert [row.overrode for row in run.rows(PodDisruptionRow)] == ["do-not-disrupt"]


def test_node_that_turns_unhealthy_while_draining_is_due_at_once(simulate):
    run = simulate(
        expiring(repair=REPAIR, budgets=[]),
        guarded(tolerations=[{"operator": "Exists", "effect": "NoExecute"}]),
        readiness("2m", "a", "Unknown"),
    )
    assert starts(run) == [(minutes(10), "a")]
    assert deletes(run) == [(minutes(12), 1)]
    assert minutes(12) <= run.times("terminate")[0] <= minutes(12) + seconds(5)


def milestones(run):
    done = (r for r in run.actions(outcome="ok") if r.action in ("taint", "launch", "evict", "delete", "terminate"))
    return [(r.at, r.action, r.node, r.pod, r.grace_seconds) for r in done]


@pytest.mark.parametrize("at", ["20s", "70s", "5m", "10m40s"], ids=["preparing", "stopping", "blocked", "forced"])
def test_restart_changes_nothing_that_is_done(simulate, at):  # autoscaler#3949
    parts = [drifting(terminationGracePeriod="10m"), node("a"), guarded(), pod("web", "a")]
    expected = milestones(simulate(*parts))
    assert [step[1] for step in expected] == ["taint", "launch", "evict", "delete", "terminate"]
    assert milestones(simulate(*parts, stop_controller(at, "5s"))) == expected


@pytest.mark.parametrize("at", ["35s", "47s", "5m"], ids=["proposed", "min-drain-time", "detaching"])
def test_restart_shortens_no_wait(simulate, at):
    parts = [policy(consolidateAfter="30s", terminationGracePeriod="10m"), node("a"), volume("data", "a")]
    run = simulate(*parts, stop_controller(at, "1s"))
    assert (run.times("taint"), run.times("terminate")) == ([seconds(45)], [seconds(650)])


@pytest.mark.parametrize("skew", ["61s", "-61s"])
def test_nothing_starts_while_the_clocks_differ(simulate, skew):
    run = simulate(expiring("1m"), guarded(), node("b"), drain("1m", "b"), apiClockSkew=skew)
    assert [request.action for request in run.actions()] == ["mark"]  # the soft taint, on the node that expired
    assert [kind for kind, *_ in deferrals(run) + deferrals(run, "b")] == ["clock-skew"] * 2


@pytest.mark.parametrize("skew", ["60s", "-60s"])
def test_waits_are_measured_by_drainlogs_own_clock(simulate, skew):
    asked = [drain("1m", "a", "1h", terminate=True), drain("1m", "b", terminate=True)]
    run = simulate(node("a"), node("b"), SPARE, guarded(), asked, apiClockSkew=skew, duration="2h")
    assert deletes(run) == [(hours(1) + seconds(30), 30)]
    assert run.times("terminate") == [seconds(65), minutes(61)]


def test_further_reason_whose_budget_is_closed_leaves_the_deadline_alone(simulate):
    closed = [{"nodes": 0, "reasons": ["Expired"]}]
    parts = policy(expireAfter="10m", terminationGracePeriod="5m", budgets=closed), node("a")
    run = simulate(*parts, guarded(), drain("1m", "a", "Never"))
    assert (starts(run), deletes(run)) == ([(minutes(1), "a")], [])


def test_request_by_hand_does_not_skip_the_replacement_of_a_drifted_node(simulate):
    drifting = policy(desiredNode={"matchLabels": {"image": "v2"}}, offerings=[offering()])
    run = simulate(drifting, node("a"), pod("web", "a"), drain("10s", "a"))
    assert run.times("evict") == [seconds(60)]
