"""Emptying a node: the taint, the tiers, PDBs, minDrainTime and volumes."""

from itertools import pairwise

import pytest

from drainlog.model import names
from drainlog.model.rows import BlockerRow, DrainStateRow, PodDisruptionRow
from tests.rules.incidents import SPARE, TOLERATE_ALL, UNLIMITED, blockers, deletes, expiring, guarded, phases
from tests.scenario import (
    DO_NOT_DISRUPT,
    EVICT,
    ago,
    annotate,
    apply,
    daemon_set,
    delete,
    deployment,
    drain,
    minutes,
    node,
    patch,
    pdb,
    pod,
    policy,
    seconds,
    volume,
)

T = minutes(10)  # when the drain starts
UNREADY = {"phase": "Running", "conditions": [{"type": "Ready", "status": "False"}]}


def test_the_taint_lands_before_the_first_eviction_and_the_load_balancer_label_after_the_last(simulate):
    run = simulate(expiring(), pod("web", "a"), duration="10m10s")
    assert [r.action for r in run.actions() if r.action != "progress"] == ["taint", "evict", "mark"]
    a = run.nodes["a"]
    assert ("drainlog.dev/disrupted", "NoSchedule") in [(taint.key, taint.effect) for taint in a.taints]
    assert names.EXCLUDE_FROM_BALANCERS in a.labels
    assert a.unschedulable


def test_each_tier_waits_until_the_one_before_has_gone(simulate):
    run = simulate(
        expiring(),
        daemon_set("cni", priorityClassName="system-node-critical"),
        pod("dns", "a", priorityClassName="system-cluster-critical"),
        daemon_set("logs"),
        pod("web", "a", stop_after="5s"),
        pod("important", "a", priority=2_000_000_000),
    )
    order = [(r.at - T, r.workload.split("/")[-1]) for r in run.actions("evict")]
    assert order == [(0, "important"), (0, "web"), (seconds(30), "dns"), (seconds(60), "logs"), (seconds(90), "cni")]
    assert run.times("terminate") == [T + seconds(120)]


@pytest.mark.parametrize(
    "options",
    [
        {"owner": "DaemonSet", "tolerations": TOLERATE_ALL},
        {"owner": "DaemonSet", "tolerations": [{"key": names.DISRUPTED_TAINT, "operator": "Exists"}]},
        {"owner": "DaemonSet", "tolerations": [{"key": names.KARPENTER_TAINT, "operator": "Exists"}]},
        {"owner": "Node"},
    ],
)
def test_tolerating_daemons_and_mirror_pods_are_recorded_as_dying_with_the_node(simulate, options):  # karpenter#655
    run = simulate(expiring("1s"), guarded("stays", **options))
    assert run.actions(pod="stays") == []
    assert run.times("terminate") == [T + seconds(5)]
    assert [(row.pod, row.method) for row in run.rows(PodDisruptionRow)] == [("stays", "abandoned")]


def test_finished_and_long_stuck_pods_are_not_waited_for(simulate):
    stuck = pod("stuck", "a", metadata={"deletionTimestamp": ago("1h"), "deletionGracePeriodSeconds": 30})
    run = simulate(expiring(), stuck, pod("done", "a", owner=None, status={"phase": "Succeeded"}))
    assert run.actions("evict") == []
    assert run.times("terminate") == [T + seconds(5)]


def test_pod_that_never_stops_holds_the_next_tier_for_a_minute_past_its_grace(simulate):
    run = simulate(expiring(), pod("hung", "a", stop_after="Never"), daemon_set("logs"))
    assert run.times("evict") == [T, T + seconds(90)]


def test_refused_eviction_backs_off_to_five_minutes_and_is_one_interval(simulate):  # karpenter#2219
    run = simulate(expiring(), guarded(), duration="24h")
    waits = [later - earlier for earlier, later in pairwise(run.times("evict"))]
    assert waits == sorted(waits)
    assert (waits[0], waits[-1]) == (seconds(1), minutes(5))
    assert blockers(run) == [("pdb", "api", T, None)]
    assert run.actions("delete") == run.actions("terminate") == []
    assert [(row.deadline, row.deadline_source) for row in run.rows(DrainStateRow)] == [(None, None)]


@pytest.mark.parametrize(
    "relief",
    [
        patch("47m", "PodDisruptionBudget", "api", spec={"minAvailable": 0}),
        delete("47m", "PodDisruptionBudget", "api"),
        apply("47m", pod("api-2", "spare", app="api")),
        patch("47m", "Pod", "api", metadata={"labels": {"app": "other"}}),
    ],
)
def test_refused_eviction_is_retried_as_soon_as_it_would_be_allowed(simulate, relief):
    run = simulate(expiring(), guarded(), relief)
    assert run.times("evict", outcome="ok") == [minutes(47)]
    assert blockers(run) == [("pdb", "api", T, minutes(47))]


def test_replicas_leave_one_by_one_as_their_replacements_turn_ready(simulate):
    replicas = [pod(f"api-{n}", "a", app="api", start_after="100s") for n in range(3)]
    run = simulate(expiring(), replicas, pdb("api", minAvailable=2))
    assert run.times("evict", outcome="ok") == [T, T + seconds(100), T + seconds(200)]


def test_overlapping_pdbs_delay_no_other_pod_or_node_and_yield_to_the_deadline(simulate):  # karpenter#2361
    both = [pod("api", "a"), pdb("one", "api", minAvailable=0), pdb("two", "api", minAvailable=0)]
    run = simulate(expiring("20m", **UNLIMITED), node("b"), both, pod("web", "a"), pod("other", "b"))
    assert run.times("evict", outcome="ok") == [T, T]
    assert {row.name for row in run.rows(BlockerRow)} == {"one", "two"}
    assert deletes(run) == [(minutes(29.5), 30)]
    assert [(r.node, r.at) for r in run.actions("terminate")] == [("b", minutes(10.5)), ("a", minutes(30))]


def test_crash_looping_pods_go_once_their_pdb_always_allows_unhealthy_ones(simulate):  # kubernetes#72320
    replicas = [pod(f"api-{n}", "a", app="api", status=UNREADY) for n in range(2)]
    allow = patch("30m", "PodDisruptionBudget", "api", spec={"unhealthyPodEvictionPolicy": "AlwaysAllow"})
    run = simulate(expiring(), replicas, pdb("api", minAvailable=1), allow)
    assert [row.figures["podReady"] for row in run.rows(BlockerRow)] == [False, False]
    assert run.times("evict", outcome="ok") == [minutes(30)] * 2


def test_retry_never_follows_a_name_to_its_successor(simulate):  # kubernetes#64923
    run = simulate(expiring("20m"), guarded("db-0", owner="StatefulSet"), delete("12m", "Pod", "db-0"))
    assert run.pods["db-0"].node == "spare"
    assert run.pods["db-0"].uid not in {request.decision.pod_uid for request in run.actions(pod="db-0")}
    assert max(run.times(pod="db-0")) < minutes(12)


def test_do_not_disrupt_pod_is_evicted_when_its_annotation_goes(simulate):
    lift = annotate("25m", "job", {names.DO_NOT_DISRUPT: None}, kind="Pod")
    run = simulate(expiring(), pod("job", "a", annotations=DO_NOT_DISRUPT), lift)
    assert run.times("evict") == [minutes(25)]
    assert blockers(run) == [("do-not-disrupt", "job", T, minutes(25))]


@pytest.mark.parametrize(
    ("value", "at"), [("30m", 30), ("0.5h", 30), *((odd, 10) for odd in ("1d", "True", "false", "0s", "-1h", ""))]
)
def test_timed_do_not_disrupt_counts_from_the_pods_start(simulate, value, at):
    run = simulate(expiring(), pod("job", "a", annotations={names.DO_NOT_DISRUPT: value}))
    assert run.times("evict") == [minutes(at)]


@pytest.mark.parametrize("skew", ["0s", "-20s"])
def test_pod_that_keeps_coming_back_is_not_evicted_in_a_loop(simulate, skew):  # cluster-api#11024
    storage = deployment("storage", nodeName="a", stop_after="2s", annotations=EVICT)
    run = simulate(expiring(), storage, daemon_set("logs"), apiClockSkew=skew)
    assert len(run.actions("evict", workload="storage")) <= 3
    assert not run.actions("evict", workload="logs")  # the pod that is there may need it
    assert [kind for kind, *_ in blockers(run)] == ["returning"]


def test_pod_that_keeps_coming_back_gets_one_graceful_stop_before_the_deadline(simulate):
    run = simulate(expiring("20m"), deployment("storage", nodeName="a", stop_after="2s"), duration="30m5s")
    assert deletes(run) == [(minutes(29.5), 30)]
    assert run.times("terminate") == [minutes(30) + seconds(4)]


def test_bindings_that_were_in_flight_are_all_evicted_even_if_they_share_an_owner(simulate):
    waiting = [pod(f"web-{n}", app="web", nodeSelector={"no": "node"}) for n in (1, 2)]
    bindings = [patch(f"10m{n}s", "Pod", f"web-{n}", spec={"nodeName": "a"}) for n in (1, 2)]
    run = simulate(expiring(), waiting, bindings)
    assert run.times("evict") == [T + seconds(1), T + seconds(2)]
    assert run.times("terminate") == [T + seconds(32)]


def test_empty_node_is_kept_for_min_drain_time(simulate):
    run = simulate(expiring(minDrainTime="45s"))
    ready = T + seconds(45)
    assert phases(run) == [(T, "Draining"), (ready, "Detaching"), (ready, "Drained"), (ready, "Terminating")]


def test_pod_that_arrives_at_a_drained_node_reopens_the_drain(simulate):
    run = simulate(node("a"), drain("1m", "a"), apply("20m", pod("late", "a", owner=None, annotations=EVICT)))
    assert run.times("evict") == [minutes(20)]
    assert phases(run)[-3:] == [(minutes(20), "Draining"), (minutes(20.5), "Detaching"), (minutes(20.5), "Drained")]


def test_attached_volume_is_waited_for(simulate):
    run = simulate(expiring(), volume("data", "a"), delete("40m", "VolumeAttachment", "va-data"))
    assert blockers(run) == [("volume", None, T + seconds(5), minutes(40))]
    assert run.times("terminate") == [minutes(40)]


def test_attached_volume_is_waited_for_until_the_deadline_at_most(simulate):
    assert simulate(expiring("7m"), volume("data", "a")).times("terminate") == [minutes(17)]


def test_volume_of_a_pod_that_stays_is_not_waited_for(simulate):
    run = simulate(
        expiring(), volume("data", "a"), pod("db", "a", claim="data", owner="DaemonSet", tolerations=TOLERATE_ALL)
    )
    assert run.times("terminate") == [T + seconds(5)]


def test_cordon_starts_no_clock_and_a_manual_drain_does(simulate):  # karpenter#2802
    cordoned = node("a", unschedulable=True)
    run = simulate(policy(terminationGracePeriod="5m"), cordoned, SPARE, guarded(owner=None), drain("30m", "a"))
    assert deletes(run) == [(minutes(34.5), 30)]
    assert phases(run)[-1] == (minutes(35), "Drained")


def test_pod_that_was_bound_just_before_the_drain_began_is_no_late_arrival(simulate):
    """Its successor is the first late pod, so that one is evicted too before the owner counts as putting pods back."""
    first, second = (pod(name, "a", app="storage") for name in ("first", "second"))
    for bound in ("59s", "1m"):
        run = simulate(node("a"), apply(bound, first), drain("1m", "a"), apply("2m", second))
        assert run.times("evict") == [minutes(1), minutes(2)]
