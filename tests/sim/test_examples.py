"""Each example gives the result that its comment promises."""

from drainlog.model.rows import BlockerRow, DrainRow, DrainStateRow
from tests.scenario import hours, minutes, seconds


def test_blocked_pod_gets_its_whole_grace_period_before_the_deadline(simulate):
    run = simulate("pdb-blocks-termination.yaml")
    evictions = run.actions("evict", workload="default/api")
    assert evictions[0].at == hours(168)
    assert {eviction.outcome for eviction in evictions} == {"refused"}
    for workload in ("default/api", "default/logs"):
        [delete] = run.actions("delete", workload=workload)
        assert (delete.at, delete.grace_seconds) == (hours(172) - seconds(30), 30)
    [terminate] = run.actions("terminate", node="node-a")
    assert hours(172) <= terminate.at <= hours(172) + seconds(5)
    assert "pdb" in [row.kind for row in run.rows(BlockerRow)]


def test_do_not_disrupt_outlives_expiry_only_without_a_deadline(simulate):
    run = simulate("do-not-disrupt-outlives-expiry.yaml")
    assert [(a.action, a.at) for a in run.actions(pod="on-enforced")] == [("announce", hours(23)), ("evict", hours(23))]
    [delete] = run.actions(pod="on-bounded")
    assert (delete.action, delete.at, delete.grace_seconds) == ("delete", hours(23) + minutes(55), 300)
    assert run.actions(pod="on-unbounded") == []
    assert [(row.node, row.deadline) for row in run.rows(DrainStateRow)] == [("unbounded", None)]


def test_min_drain_time_catches_a_late_pod_whatever_the_skew(simulate):
    run = simulate("min-drain-time.yaml")
    assert run.times("terminate", node="quiet") == [seconds(65)]
    assert run.times("evict", pod="late") == [seconds(62)]
    assert run.times("terminate", node="raced") == [seconds(92)]


def test_deadline_overrides_do_not_disrupt_for_drift_only(simulate):
    run = simulate("what-the-deadline-overrides.yaml")
    assert {action.node for action in run.actions() if action.action != "mark"} == {"drifted-bounded"}
    assert [taint.effect for taint in run.nodes["drifted-unbounded"].taints] == ["PreferNoSchedule"]
    assert not run.actions(node="underused-bounded")
    [drain] = run.rows(DrainRow)
    assert drain.deadline - run.start == seconds(3605)
    assert run.times("delete", pod="on-drifted-bounded") == [seconds(3575)]


def test_surge_moves_the_only_pod_with_no_outage(simulate):
    run = simulate("surge.yaml")
    on_pod = [(action.action, action.at, action.outcome) for action in run.actions(workload="api")]
    assert on_pod == [("surge", seconds(60), "ok"), ("evict", seconds(95), "ok")]
    assert (run.summary.zero_ready_seconds, run.summary.forced_deletions, run.summary.nodes_terminated) == (0, 0, 1)
