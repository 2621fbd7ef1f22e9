"""Guard ends drains that others began, on time. Karpenter only enforces deadlines here, and evicts nothing."""

import pytest

from drainlog.model import names
from drainlog.model.facts import NodeClaimFact
from drainlog.model.rows import DrainRow, PodDisruptionRow
from drainlog.model.units import format_instant
from tests import scenario as s
from tests.rules.incidents import SPARE, blockers, change_policy, deletes, guarded, node_pool, pooled, since_start
from tests.scenario import START, hours, minutes, seconds

KARPENTERS_TAINT = [{"key": names.KARPENTER_TAINT, "effect": "NoSchedule"}]


def deleting(name="a", since="0s", deadline=None, node=None, **spec):
    claim = s.node_claim(f"claim-{name}", name, age="200h", annotations={names.CLAIM_DEADLINE: deadline}, **spec)
    claim["metadata"]["deletionTimestamp"] = s.ago(since)
    return [node or s.node(name, age="200h", taints=KARPENTERS_TAINT), claim]


def guard(*parts, period="1h", duration="5h", **spec):
    return s.simulate(s.policy(terminationGracePeriod=period, **spec), SPARE, *parts, mode="Guard", duration=duration)


def at(offset):
    return format_instant(START + offset)


def writes(run):
    return [(request.at, since_start(run, request.decision.deadline)) for request in run.actions("deadline")]


def annotations(run):
    [claim] = run.cluster.of(NodeClaimFact).values()
    return claim.annotations


def test_example_ends_the_stuck_drain():
    run = s.simulate("guard-ends-a-stuck-drain.yaml", mode="Guard")
    assert (deletes(run), writes(run)) == ([(0, 30)], [(0, seconds(30))])
    [drain], [pod] = run.rows(DrainRow), run.rows(PodDisruptionRow)
    assert (drain.actor, drain.reason, drain.inferred) == ("karpenter", "Expired", True)
    assert (drain.deadline - START, drain.deadline_source) == (-hours(43), "NodePool/mixed terminationGracePeriod")
    assert (pod.disruption_id, pod.method, pod.overrode) == (drain.id, "forced", "pdb")


def test_example_is_only_recorded_in_observe():
    run = s.simulate("guard-ends-a-stuck-drain.yaml", mode="Observe")
    assert (run.actions(), run.rows(DrainRow)[0].deadline) == ([], None)
    assert blockers(run) == [("pdb", "api-7d9f", 0, None)]


@pytest.mark.parametrize("held", [guarded(grace=600), [s.pod("api", "a", grace=600, annotations=s.DO_NOT_DISRUPT)]])
@pytest.mark.parametrize(
    ("since", "deleted", "written"),
    [
        ("0s", [(minutes(230), 600), (hours(4) - seconds(30), 30)], (hours(4), hours(4))),
        ("235m", [(0, 600), (minutes(5) - seconds(30), 30)], (minutes(5), minutes(10))),
        ("47h", [(0, 600), (0, 30)], (0, minutes(10))),
    ],
)
def test_claim_that_predates_the_pools_grace_period_ends_by_it(held, since, deleted, written):
    machine = deleting(since=since, node=pooled("a", taints=KARPENTERS_TAINT))
    parts = [node_pool(terminationGracePeriod="4h"), *machine, s.pod("web", "a")]
    run = s.simulate(parts, held, SPARE, mode="Guard", duration="5h")
    assert (deletes(run), writes(run)) == (deleted, [written])
    assert {request.action for request in run.actions()} == {"delete", "deadline"}


def test_nothing_is_forced_without_a_deadline_or_without_a_deletion():
    assert guard(deleting(since="47h"), guarded(), period=None).actions() == []
    assert guard(s.node("a", taints=KARPENTERS_TAINT), guarded()).actions() == []


def test_deleting_node_with_no_claim_is_guarded_and_pods_that_come_back_are_not_deleted_in_a_loop():
    run = guard(s.node("a", finalizers=["example.com/drain"]), guarded(), s.delete("10m", "Node", "a"))
    assert (deletes(run, pod="api"), writes(run)) == ([(minutes(70) - seconds(30), 30)], [])
    assert len(deletes(run)) <= 2


@pytest.mark.parametrize("theirs", [{"deadline": at(minutes(20))}, {"terminationGracePeriod": "20m"}])
def test_their_earlier_deadline_is_enforced_and_left_as_it_is(theirs):
    run = guard(deleting(**theirs), guarded())
    assert (deletes(run), writes(run)) == ([(minutes(20) - seconds(30), 30)], [])


def test_deadline_that_someone_brings_forward_is_not_written_over():
    run = guard(deleting(), guarded(), s.annotate("5m", "claim-a", {names.CLAIM_DEADLINE: at(minutes(9))}, "NodeClaim"))
    assert (deletes(run), writes(run)) == ([(minutes(9) - seconds(30), 30)], [])


@pytest.mark.parametrize(
    "value", ["soon", "", "2026-01-05", "2026-01-05T00:10:00", "2026-13-05T00:10:00Z", "9999-12-31T23:59:59-23:00"]
)
def test_deadline_of_no_use_is_removed_at_once_so_that_karpenter_evicts(value):
    run = guard(deleting(deadline=value), guarded())
    assert writes(run) == [(0, None), (hours(1), hours(1))]
    assert (deletes(run), annotations(run)[names.CLAIM_DEADLINE]) == ([(hours(1) - seconds(30), 30)], at(hours(1)))


@pytest.mark.parametrize("value", ["soon", "9999-12-31T23:59:59-23:00", "0001-01-01T00:00:00+23:00"])
def test_unreadable_deadline_is_a_blocker_when_there_is_none_to_put_in_its_place(value):
    run = guard(deleting(deadline=value), guarded(), period=None)
    assert (run.actions(), blockers(run)[0][0]) == ([], "bad-deadline")


def second_thoughts(moment):
    return [
        s.annotate(moment, "a", {names.HOLD: "true"}),
        change_policy(moment, mode="Observe"),
        change_policy(moment, terminationGracePeriod=None),
        change_policy(moment, terminationGracePeriod="20h"),
        s.delete(moment, "DisruptionPolicy", "web"),
    ]


def survivors(run):
    return [pod.name for pod in run.cluster.pods_on("a") if pod.deleted is None]


@pytest.mark.parametrize("step", [*second_thoughts("10m"), *second_thoughts("59m"), s.stop_controller("10m", "10h")])
def test_pod_is_spared_until_the_moment_of_its_own_delete(step):
    slow = s.pod("slow", "a", grace=600, annotations=s.DO_NOT_DISRUPT)
    run = guard(deleting(), guarded(), slow, step)
    assert "api" in survivors(run)
    assert (writes(run), annotations(run)) == ([], {})


@pytest.mark.parametrize("theirs", [None, at(hours(30))])
@pytest.mark.parametrize("step", second_thoughts("70m"))
def test_deadline_is_withdrawn_and_theirs_put_back(step, theirs):
    run = guard(deleting(deadline=theirs), guarded(), step)
    assert writes(run) == [(hours(1), hours(1)), (minutes(70), theirs and hours(30))]
    assert annotations(run) == ({names.CLAIM_DEADLINE: theirs} if theirs else {})


def test_karpenter_keeps_a_deadline_that_an_older_release_wrote_early():
    node, claim = deleting(deadline=at(hours(1)))
    claim["metadata"]["annotations"][names.OWNS_DEADLINE] = f"{at(hours(1))} for {at(hours(1))}"
    run = guard(node, claim, guarded(), s.annotate("10m", "a", {names.HOLD: "true"}))
    assert (deletes(run), writes(run), survivors(run)) == ([], [(minutes(10), None)], [])
    [pod] = run.rows(PodDisruptionRow)
    assert (pod.at - START, pod.grace_seconds) == (hours(1) - seconds(30) + 1, 29)


def test_hold_does_not_stop_karpenters_own_deadline():
    run = guard(deleting(terminationGracePeriod="20m"), guarded(), s.annotate("10m", "a", {names.HOLD: "true"}))
    assert (run.actions(), survivors(run)) == ([], [])


def test_deadline_follows_the_policy():
    run = guard(deleting(), guarded(), change_policy("10m", terminationGracePeriod="2h"))
    assert (deletes(run), writes(run)) == ([(hours(2) - seconds(30), 30)], [(hours(2), hours(2))])


def test_deadline_that_passes_while_drainlog_is_down_is_enforced_on_its_return_with_whole_grace():
    run = guard(deleting(), guarded(), s.stop_controller("10m", "2h"))
    assert (deletes(run), writes(run)) == ([(minutes(130), 30)], [(minutes(130), minutes(130) + seconds(30))])


def test_late_allowance_is_written_once_though_the_pod_never_stops_and_drainlog_restarts():
    run = guard(deleting(since="47h"), guarded(grace=600, stop_after="Never"), s.stop_controller("2m", "1m"))
    assert (deletes(run), writes(run)) == ([(0, 600)], [(0, minutes(10))])


def test_overdue_drains_are_taken_on_a_few_at_a_time_oldest_first():
    stuck = [
        deleting(name, f"{age}h") + guarded(f"on-{name}", name) for name, age in zip("abcd", (5, 8, 6, 7), strict=True)
    ]
    run = guard(*stuck, maxDisrupted="50%")
    order = sorted((request.at, request.node) for request in run.actions("delete"))
    assert order == [(0, "b"), (0, "d"), (seconds(30), "a"), (seconds(30), "c")]
    assert blockers(run).count(("guard-queue", None, 0, seconds(30))) == 2


def test_nothing_is_forced_or_written_by_a_wrong_clock():
    parts = [s.policy(terminationGracePeriod="1h"), *deleting(since="47h"), *guarded()]
    run = s.simulate(parts, mode="Guard", apiClockSkew="5m")
    assert (run.actions(), "clock-skew" in [kind for kind, *_ in blockers(run)]) == ([], True)


def test_enforced_expiry_evicts_protected_pods_and_gives_pdbs_ten_minutes():
    batch = s.pod("batch", "a", annotations=s.DO_NOT_DISRUPT)
    run = guard(deleting(), guarded(), batch, period=None, expireAfter="168h", enforceExpireAfter=True)
    assert [(request.at, request.pod) for request in run.actions("evict")] == [(0, "default/batch")]
    assert deletes(run) == [(minutes(10) - seconds(30), 30)]


def test_expiry_in_the_middle_of_a_drain_counts_its_ten_minutes_from_then():
    run = guard(deleting(), guarded(), period=None, expireAfter="203h", enforceExpireAfter=True)
    assert deletes(run) == [(hours(3) + minutes(10) - seconds(30), 30)]


def test_enforced_expiry_never_puts_a_deadline_off():
    enforced = {"expireAfter": "168h", "enforceExpireAfter": True, "terminationGracePeriodByReason": {"Expired": "3h"}}
    assert deletes(guard(deleting(), guarded(), **enforced)) == [(hours(1) - seconds(30), 30)]


def test_no_pod_is_deleted_in_the_moment_before_the_reason_is_seen():
    cause = {"conditions": [{"type": "DisruptionReason", "status": "True", "reason": "Underutilized"}]}
    told = s.patch("1s", "NodeClaim", "claim-a", status=cause)
    spared = {"period": "5m", "terminationGracePeriodByReason": {"Underutilized": "Never"}}
    assert guard(deleting(), guarded(grace=600, annotations=s.DO_NOT_DISRUPT), told, **spared).actions() == []
    assert deletes(guard(deleting(), guarded(grace=600, annotations=s.DO_NOT_DISRUPT), **spared)) == [(seconds(5), 300)]


def strip(moment):
    return s.patch(moment, "NodeClaim", "claim-a", metadata={"finalizers": []})


@pytest.mark.parametrize("moment", ["10m", "59m"])
@pytest.mark.parametrize("taints", [[], KARPENTERS_TAINT])
def test_node_whose_claim_was_stripped_of_its_finalizer_keeps_its_pods(moment, taints):
    run = guard(deleting(node=s.node("a", taints=taints)), guarded(), strip(moment))
    assert (deletes(run), run.cluster.of(NodeClaimFact)) == ([], {})


def test_deadline_of_a_stripped_claim_does_not_apply_to_a_later_deletion():
    machine = deleting(node=s.node("a", finalizers=["example.com/drain"]), terminationGracePeriod="20m")
    run = guard(machine, guarded(), strip("1m"), s.delete("2h", "Node", "a"))
    assert deletes(run, pod="api") == [(hours(3) - seconds(30), 30)]
