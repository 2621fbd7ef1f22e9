"""How each kind of pod leaves a node when no rule names it."""

import pytest
from msgspec.structs import replace

from drainlog import engine
from drainlog.model import names
from drainlog.model.actions import AnnounceOutage, Evict
from drainlog.model.decisions import DrainStarted
from drainlog.model.inputs import Outcome, Result
from drainlog.model.rows import ShortfallRow
from drainlog.model.units import format_instant
from drainlog.sim.api import Api
from tests import scenario as s
from tests.rules.incidents import TOLERATE_ALL, blockers, deferrals, drifting, endings, kept

NODES = [s.node("a"), s.node("b", None)]
LATE_SPARE = s.apply("30s", s.node("b", None))  # once the pods have been placed
DRAIN = s.drain("1m", "a")
MAINTAIN = s.annotate("1m", "a", {names.MAINTENANCE: "4h"})
CONSOLIDATING = s.policy(consolidateAfter="30s")
SAFE = {names.SAFE_TO_EVICT: "true"}
CRITICAL = {"priorityClassName": "system-cluster-critical"}


def outages(run):
    return [row.name for row in run.rows(ShortfallRow) if row.kind == "zero-ready"]


def evicted(run, **filters):
    """In seconds."""
    return [at // 1000 for at in run.times("evict", outcome="ok", **filters)]


def kinds(run):
    return [kind for kind, *_ in blockers(run)]


def waiting(init_state, reason="PodInitializing"):
    containers = [{"name": "main", "state": {"waiting": {"reason": reason}}}]
    inits = [{"name": "fetch", "state": init_state}] if init_state else []
    return {"phase": "Pending", "containerStatuses": containers, "initContainerStatuses": inits}


AWAITED = [
    ({"owner": "Job"}, "runs-to-completion"),
    ({"owner": "Workflow", "restartPolicy": "Never"}, "runs-to-completion"),
    ({"owner": "TaskRun", "restartPolicy": "OnFailure"}, "runs-to-completion"),
    ({"owner": None}, "no-owner"),
]


@pytest.mark.parametrize(("options", "kind"), AWAITED)
def test_work_that_an_eviction_would_lose_is_awaited_and_not_consolidated(simulate, options, kind):
    for policy in ([], s.policy(podRules=[{"name": "apps", "action": "Surge"}])):
        run = simulate(
            policy, NODES, s.pod("p", "a", run_for="90m", **options), s.drain("1m", "a", "4h"), duration="2h"
        )
        assert (run.actions(pod="p"), kinds(run), run.state.nodes["a"].drain.phase) == ([], [kind], "Drained")
    assert not simulate(CONSOLIDATING, NODES, s.pod("p", "a", **options), duration="1h").events(DrainStarted)


@pytest.mark.parametrize("options", [options for options, _ in AWAITED])
def test_safe_to_evict_lifts_that(simulate, options):
    pod = s.pod("p", "a", annotations=SAFE, **options)
    assert evicted(simulate(NODES, pod, DRAIN, duration="5m")) == [60]
    assert "a" not in simulate(CONSOLIDATING, NODES, pod, duration="1h").nodes


@pytest.mark.parametrize("rules", [[], [{"name": "batch", "action": "WaitCompleted"}]])
@pytest.mark.parametrize(
    ("status", "goes"),
    [
        (waiting(None, "ImagePullBackOff"), True),
        (waiting({"waiting": {"reason": "CrashLoopBackOff"}}), True),
        (waiting({"running": {}}), False),
    ],
)
def test_a_pod_that_has_not_started_goes_at_once(simulate, rules, status, goes):
    run = simulate(s.policy(podRules=rules), NODES, s.pod("p", "a", owner="Job", status=status), DRAIN, duration="5m")
    assert evicted(run) == [60] * goes


def test_a_pod_with_no_owner_needs_no_room(simulate):
    helper = s.pod("mount", "a", owner=None, nodeSelector={names.HOSTNAME: "a"})
    run = simulate(drifting(terminationGracePeriod="4h"), NODES, helper, s.delete("5m", "Pod", "mount"), duration="10m")
    assert list(run.nodes) == ["b"] and not run.actions("launch")


@pytest.mark.parametrize(
    ("workload", "options", "at_once"),
    [
        (s.deployment, {}, 2),
        (s.deployment, {"strategy": {"maxUnavailable": 0}}, 1),
        (s.deployment, {"strategy": {"maxUnavailable": 4}}, 4),
        (s.deployment, {"strategy": "Recreate"}, 1),
        (s.stateful_set, {"spec": {"podManagementPolicy": "Parallel"}}, 1),
    ],
)
def test_replicas_go_no_faster_than_their_own_rollout(simulate, workload, options, at_once):
    parts = s.node("a"), workload("web", 8, start_after="20s", stop_after="0s", **options), LATE_SPARE, DRAIN
    run = simulate(*parts, duration="10m")
    assert evicted(run) == [60 + 25 * (n // at_once) for n in range(8)]


def test_a_pdb_sets_the_pace_but_never_takes_the_last_ready_pod(simulate):
    parts = s.node("a"), s.deployment("web", 4, start_after="20s"), s.pdb("web", minAvailable=0), LATE_SPARE, DRAIN
    run = simulate(*parts, duration="10m")
    assert (evicted(run), outages(run)) == ([60, 60, 60, 85], [])


def test_no_time_out_ends_the_wait_for_a_sibling(simulate):
    members = [
        s.pod(f"db-{n}", "a", app="db", owner="StatefulSet", start_after="3h", stop_after="0s") for n in range(2)
    ]
    assert evicted(simulate(NODES, members, DRAIN, duration="4h")) == [60, 65 + 3 * 3600]


def test_a_surge_waits_for_min_ready_seconds_though_a_rollout_overtakes_it(simulate):
    web = s.deployment("web", cpu="1", start_after="50s", spec={"minReadySeconds": 60})
    rolled = s.apply("301s", s.deployment("web", cpu="1", start_after="20s", spec={"minReadySeconds": 60}))
    run = simulate(s.node("a"), web, s.apply("3m", s.node("b", None)), rolled, s.drain("5m", "a"), duration="10m")
    assert (evicted(run), outages(run)) == ([381], [])


def test_a_pod_that_a_deployment_owns_itself_is_no_replica(simulate):
    child = s.pod("worker", "a", owner="ReplicaSet")
    child["metadata"]["ownerReferences"][0] |= {"kind": "Deployment", "name": "manager"}
    manager = s.deployment("manager", nodeSelector={names.HOSTNAME: "b"})
    run = simulate(NODES, manager, child, DRAIN, duration="5m")
    assert (evicted(run), run.actions("surge"), run.actions(workload="deployment/default/manager")) == ([60], [], [])


def test_a_surge_that_found_no_node_is_tried_again_when_one_comes(simulate):
    run = simulate(s.node("a"), s.deployment("web"), DRAIN, s.apply("13m", s.node("b")), duration="20m")
    assert (run.times("surge"), outages(run)) == ([s.minutes(1), s.minutes(13)], [])


def test_a_surge_that_a_quota_refused_is_tried_again_later(simulate):
    lifted = s.delete("15m", "ResourceQuota", "quota")
    run = simulate(s.node("a"), s.deployment("web"), LATE_SPARE, s.quota(1), DRAIN, lifted, duration="30m")
    assert (evicted(run), outages(run)) == ([21 * 60 + 5], [])


@pytest.mark.parametrize(("max_unavailable", "goes"), [(1, True), ("100%", True), ("25%", False)])
def test_a_pod_that_is_ready_only_as_leader_moves_if_its_deployment_allows_an_outage(simulate, max_unavailable, goes):
    web = s.deployment("web", strategy={"maxUnavailable": max_unavailable}, start_after="20m")
    run = simulate(s.node("a"), web, s.apply("25m", s.node("b")), s.drain("30m", "a"), duration="45m")
    assert evicted(run) == [40 * 60] * goes
    assert run.times("announce") == [s.minutes(40)] * goes


def test_an_only_pod_is_evicted_once_its_successor_has_room_and_that_is_announced_first(simulate):
    full = s.node("b", None, cpu=1)
    run = simulate(s.node("a"), full, s.stateful_set("db", cpu="2"), DRAIN, s.apply("1h", s.node("c")), duration="2h")
    assert [(r.at, r.action) for r in run.actions() if r.pod] == [(s.hours(1), "announce"), (s.hours(1), "evict")]
    assert kinds(run) == ["successor-room"]
    [(_, announced)] = run.events(AnnounceOutage)
    assert announced.workload == "statefulset/default/db"


@pytest.mark.parametrize("other", ["a", "c"])
def test_two_only_pods_do_not_count_on_the_same_room(simulate, other):
    pods = [s.pod(name, on, owner="StatefulSet", cpu="2") for name, on in (("p", "a"), ("q", other))]
    nodes = s.node("a"), s.node("b", None, cpu=3), s.node("c")
    run = simulate(*nodes, pods, DRAIN, s.drain("1m", "c"), duration="1h")
    assert len(evicted(run)) == 1 and kinds(run) == ["successor-room"]


@pytest.mark.parametrize("replicas", [1, 3])
def test_maintenance_of_the_only_node_does_not_wait_for_another(simulate, replicas):
    tainted = s.node("cp", None, taints=[{"key": names.CONTROL_PLANE[0], "effect": "NoSchedule"}])
    run = simulate(s.node("a"), tainted, s.deployment("web", replicas), MAINTAIN, duration="10m")
    assert (evicted(run), len(run.actions("announce"))) == ([60] * replicas, 1)


def test_a_member_on_a_local_volume_goes_for_maintenance_but_not_while_another_is_down(simulate):
    volumes = [s.local_volume(on, name=f"data-{on}") for on in "ab"]
    members = [s.pod(f"db-{on}", on, app="db", owner="StatefulSet", claim=f"data-{on}") for on in "ab"]
    requests = [s.annotate(at, on, {names.MAINTENANCE: "true"}) for at, on in (("1m", "a"), ("2m", "b"))]
    policy, back = s.policy(budgets=[], maxDisrupted=2), s.annotate("30m", "a", {names.MAINTENANCE: None})
    run = simulate(policy, s.node("a"), s.node("b"), *volumes, members, requests, back, duration="1h")
    assert (evicted(run), outages(run)) == ([60, 30 * 60 + 5], [])


@pytest.mark.parametrize(
    ("pods", "kind"),
    [
        ([s.pod("db", "a", owner="StatefulSet")], "only-pod"),
        ([s.deployment("hub", strategy="Recreate", nodeName="a")], "only-pod"),
        ([s.pod(name, "a", app="ray", owner="RayCluster") for name in ("head", "worker")], "foreign-controller"),
    ],
)
def test_consolidation_leaves_what_it_cannot_move_unharmed(simulate, pods, kind):
    run = simulate(CONSOLIDATING, NODES, pods, duration="1h")
    assert run.actions() == []
    assert run.state.assessments.statuses[run.nodes["a"].uid].blocker.kind == kind


def test_consolidation_moves_such_a_pod_once_it_has_a_sibling(simulate):
    sibling = s.apply("20m", s.pod("db-1", "b", app="db", owner="StatefulSet"))
    run = simulate(CONSOLIDATING, NODES, s.pod("db-0", "a", app="db", owner="StatefulSet"), sibling, duration="1h")
    assert (list(run.nodes), outages(run)) == (["b"], [])


def test_pods_of_a_foreign_controller_go_one_at_a_time(simulate):
    pods = [s.pod(f"p{n}", "a", app="ray", owner="RayCluster", start_after="20s") for n in range(3)]
    assert evicted(simulate(NODES, pods, DRAIN, duration="10m")) == [60, 85, 110]


def test_pods_that_tolerate_the_taint_are_moved_within_their_pdb(simulate):
    tolerant = {"owner": "Deployment", "tolerations": TOLERATE_ALL, "start_after": "20s", "cpu": "1"}
    dns = [s.pod(f"dns-{n}", "a", app="dns", **tolerant) for n in range(2)]
    parts = s.node("a", cpu=2), s.node("b", None, cpu=64), dns, s.pdb("dns", maxUnavailable=1)
    run = simulate(*parts, s.pod("batch", "a", owner="Job", run_for="5m", cpu="1"), DRAIN, duration="10m")
    assert (evicted(run), outages(run), run.state.nodes["a"].drain.phase) == ([60, 85], [], "Drained")


def test_one_that_comes_back_holds_the_drain_and_ends_a_consolidation(simulate):
    dns = [s.pod(f"dns-{on}", on, app="dns", owner="Deployment", tolerations=TOLERATE_ALL, cpu="1") for on in "ab"]
    parts = s.node("a", cpu=64), s.node("b", None), dns
    run = simulate(*parts, DRAIN, duration="1h")
    assert (evicted(run), kinds(run), run.state.nodes["a"].drain.phase) == ([60], ["returning"], "Draining")
    assert endings(simulate(CONSOLIDATING, *parts, duration="3m"))[0][1] == "returning"


@pytest.mark.parametrize(
    "first",
    [
        [s.pod("p", "a", owner="Job")],
        [s.pod("p", "a", annotations=s.DO_NOT_DISRUPT)],
        [s.pod("p", "a"), s.pdb("p", minAvailable=1)],
        [s.pod("p", "a", grace=3600)],
    ],
)
def test_a_pod_that_is_held_awaited_or_slow_keeps_only_daemons_waiting(simulate, first):
    dns = [s.pod(f"dns-{n}", "a", app="dns", owner="Deployment", start_after="20s", **CRITICAL) for n in range(2)]
    run = simulate(NODES, first, dns, s.daemon_set("cni"), DRAIN, duration="30m")
    assert len(evicted(run, workload="dns")) == 2 and max(evicted(run, workload="dns")) <= 145
    assert (run.actions(workload="cni"), outages(run)) == ([], [])


def test_keep_elsewhere_is_a_do_not_disrupt(simulate):
    policy = s.policy(expireAfter="1m", terminationGracePeriod="10m")
    run = simulate(policy, NODES, kept("p", namespace="tenant"), duration="1h")
    assert (kinds(run), [r.decision.overrode for r in run.actions("delete")]) == (
        ["do-not-disrupt"],
        [("do-not-disrupt",)],
    )
    assert deferrals(simulate(policy, NODES, kept("p"), duration="1h"))[0][0] == "keep"


@pytest.mark.parametrize("namespace", [names.DRAINLOG, "tenant"])
def test_keep_never_stops_an_interruption(simulate, namespace):
    notice = s.patch("1m", "Node", "a", spec={"taints": [{"key": names.SPOT_TAINT, "effect": "NoSchedule"}]})
    assert evicted(
        simulate(s.policy(interruption={}), NODES, kept("p", namespace=namespace), notice, duration="5m")
    ) == [60]


def revisions(canary_on, start_after):
    return [
        s.pod(
            f"shop-{revision}", on, owner="ReplicaSet", labels={names.ROLLOUT_HASH: revision}, start_after=start_after
        )
        for revision, on in (("aaa", "a"), ("bbb", canary_on))
    ]


@pytest.mark.parametrize("canary_on", ["a", "c"])
@pytest.mark.parametrize("lenient", [[], [s.pdb("shop", selector={}, minAvailable=0)]])
def test_the_replica_sets_of_an_argo_rollout_go_one_after_the_other(simulate, canary_on, lenient):
    parts = NODES, s.node("c"), revisions(canary_on, "1m"), lenient
    assert evicted(simulate(*parts, DRAIN, s.drain("1m", "c"), duration="10m")) == [60, 125]


def test_a_deadline_does_not_force_one_of_them_while_the_other_is_missing(simulate):
    run = simulate(NODES, revisions("a", "Never"), MAINTAIN, duration="5h")
    assert (evicted(run), run.actions("delete")) == ([60], [])


def test_maintenance_of_the_only_node_that_is_large_enough_does_not_wait_for_another(simulate):
    parts = s.node("a", cpu=16), s.node("b"), s.deployment("web", cpu="8"), s.stateful_set("db", cpu="6")
    assert evicted(simulate(*parts, MAINTAIN, duration="10m")) == [60, 60]


@pytest.mark.parametrize("parts", [[], [s.apply("30s", s.node("b")), s.quota(1)]], ids=["no node", "never made"])
def test_max_unavailable_excuses_no_outage_if_the_second_pod_never_ran(simulate, parts):
    run = simulate(s.node("a"), s.deployment("web", strategy={"maxUnavailable": 1}), parts, DRAIN, duration="1h")
    assert (evicted(run), outages(run)) == ([], [])


def test_a_sibling_that_keeps_crashing_does_not_put_off_the_surge(simulate):
    def ready(at, status):
        since = format_instant(s.START + s.seconds(at))
        condition = {"type": "Ready", "status": status, "lastTransitionTime": since}
        return s.patch(f"{at}s", "Pod", "web-b", status={"conditions": [condition]})

    pods = [s.pod(f"web-{on}", on, app="web", owner="Deployment") for on in "ab"]
    crashes = [ready(at + delay, status) for at in range(0, 1800, 300) for delay, status in ((0, "True"), (2, "False"))]
    run = simulate(NODES, pods, crashes, DRAIN, duration="30m")
    assert (run.times("surge"), len(evicted(run)), outages(run)) == ([s.minutes(11)], 1, [])


def test_no_outage_is_announced_for_a_pod_that_its_pdb_will_hold(simulate):
    run = simulate(s.node("a"), s.deployment("web", 2), s.pdb("web", minAvailable=1), MAINTAIN, duration="10m")
    assert (evicted(run), run.actions("announce")) == ([60], [])


def test_the_eviction_waits_for_notifications_to_go_out(simulate, monkeypatch):
    started = engine.started
    monkeypatch.setattr(engine, "started", lambda *a, **k: replace(started(*a, **k), outage_notice=s.seconds(10)))
    run = simulate(NODES, s.pod("db", "a", owner="StatefulSet"), DRAIN, duration="5m")
    assert (run.times("announce"), evicted(run)) == ([s.seconds(60)], [70])


def test_a_sibling_that_restarted_unseen_must_settle_again(simulate):
    since = format_instant(s.START + s.seconds(58))
    again = {"conditions": [{"type": "Ready", "status": "True", "lastTransitionTime": since}]}
    pods = [s.pod(f"db-{on}", on, app="db", owner="StatefulSet") for on in "ab"]
    steps = s.stop_controller("30s", "30s"), s.patch("58s", "Pod", "db-b", status=again), s.drain("59s", "a")
    assert evicted(simulate(NODES, pods, *steps, duration="5m")) == [63]


def test_a_node_whose_own_drain_has_just_begun_is_no_room(simulate):
    nodes = s.node("a", None), s.node("b", labels={"image": "v1"}), s.node("c", None, cpu=3)
    pods = s.pod("db", "a", owner="StatefulSet", cpu="3500m"), s.pod("web", "b", cpu="1")
    run = simulate(*nodes, *pods, DRAIN, s.apply("5m", drifting(offerings=[])), duration="10m")
    assert (run.actions(pod="db"), evicted(run, pod="web") != []) == ([], True)


def test_an_eviction_that_was_lost_in_a_cancelled_drain_does_not_hold_a_sibling_for_ever(simulate, monkeypatch):
    real, lost = Api._answer, Outcome(Result.ERROR, message="no answer in time")

    def answer(api, action, pod):
        return lost if isinstance(action, Evict) and action.node == "a" else real(api, action, pod)

    monkeypatch.setattr(Api, "_answer", answer)
    db = [s.pod(f"db-{on}", on, app="db", owner="StatefulSet") for on in "ac"]
    steps = DRAIN, s.drain("2m", "a", None), s.drain("3m", "c")
    run = simulate(*NODES, s.node("c"), db, *steps, duration="1h")
    [at] = evicted(run, pod="db-c")
    assert 6 * 60 <= at <= 7 * 60


def test_a_pod_that_an_earlier_drain_gave_back_holds_up_no_consolidation(simulate):
    dns = s.pod("dns", "a", owner="Deployment", start_after="3m", **CRITICAL)
    steps = DRAIN, s.drain("2m", "a", None), s.delete("3m", "Pod", "hold"), s.apply("5m", CONSOLIDATING)
    later = s.apply("3m", s.pod("web", "a"))
    run = simulate(*NODES, dns, s.pod("hold", "b", owner=None), *steps, later, duration="2h")
    assert (len(run.actions("unsurge")), "a" in run.nodes) == (1, False)
