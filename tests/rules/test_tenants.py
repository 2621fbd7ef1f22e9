"""What someone who may only create pods can do to drains: delay the pod's own node, until its deadline."""

import pytest

from drainlog.model import names
from drainlog.model.rows import ShortfallRow
from tests import scenario as s
from tests.rules.incidents import SPARE, TOLERATE_ALL, drifting, starts

FOR_EVER = 10**8
TRICKS = {
    "keep": {"labels": {names.KEEP: "true"}},
    "do-not-disrupt": {"annotations": s.DO_NOT_DISRUPT},
    "cooperate": {"annotations": {names.ON_DRAIN: "Cooperate"}, "grace": FOR_EVER, "stop_after": "1000h"},
    "wait-completed": {"annotations": {names.ON_DRAIN: "WaitCompleted"}},
    "finalizer": {"annotations": s.EVICT, "finalizers": ["example.com/never"]},
    "tolerates": {"tolerations": TOLERATE_ALL},
    "fits nowhere": {"nodeSelector": {names.HOSTNAME: "a"}},
    "critical": {"priorityClassName": "system-node-critical", "grace": FOR_EVER, "stop_after": "1000h"},
}


@pytest.fixture(params=TRICKS)
def tenant(request):
    return s.pod("mine", "a", owner=None, metadata={"namespace": "shop"}, **TRICKS[request.param])


def test_an_expired_node_goes_at_its_deadline_and_the_next_one_follows(simulate, tenant):
    policy = s.policy(expireAfter="1h", terminationGracePeriod="30m", budgets=[{"nodes": "1"}], forceCooldown="0s")
    pending = s.pod("pending", owner=None, cpu=1000, metadata={"namespace": "shop"})
    run = simulate(policy, s.node("a", age="3h"), s.node("b", age="2h"), SPARE, tenant, pending, duration="32m")
    assert ([name for _, name in starts(run)], list(run.nodes)) == (["a", "b"], ["spare"])


def test_a_spot_node_is_drained_in_time(simulate, tenant):
    notice = s.patch("1m", "Node", "a", spec={"taints": [{"key": names.SPOT_TAINT, "effect": "NoSchedule"}]})
    run = simulate(s.policy(interruption={}), s.node("a"), SPARE, tenant, s.pod("web", "a"), notice, duration="3m")
    assert ([request.action for request in run.actions(pod="web")], "a" in run.nodes) == (["evict"], False)


def test_another_teams_replicas_still_leave_one_by_one(simulate, tenant):
    replicas = [s.pod(f"db-{n}", "a", app="db", owner="StatefulSet", start_after="1m") for n in range(3)]
    parts = s.node("a"), SPARE, tenant, replicas, s.pdb("db", maxUnavailable=1), s.drain("1m", "a", "20m")
    run = simulate(*parts, duration="30m")
    assert {request.action for request in run.actions(workload="db")} == {"evict"}
    assert (len(run.actions(workload="db", outcome="ok")), run.rows(ShortfallRow)) == (3, [])


def test_a_pod_that_merely_says_that_it_is_detached_is_left_alone(simulate):
    copy = s.pod("copy", "a", owner=None, annotations={names.DETACHED_FROM: "web-5d9c7/uid"})
    assert simulate(s.policy(), s.node("a"), copy, duration="1h").actions() == []


def owned_by(version, kind, name="mine", node="a", **options):
    owner = {"apiVersion": version, "kind": kind, "name": "made-up", "uid": "made-up", "controller": True}
    return s.pod(name, node, metadata={"namespace": "shop", "ownerReferences": [owner]}, **options)


def roll(simulate, *pods):
    policy = drifting(terminationGracePeriod="30m", budgets=[{"nodes": "1"}], forceCooldown="0s")
    return [name for _, name in starts(simulate(policy, s.node("a"), s.node("b"), *pods, duration="1h"))]


ONLY_HERE = {"nodeSelector": {names.HOSTNAME: "a"}}
NEVER_READY_AGAIN = {"start_after": "1000h"}
MADE_UP = [("v1", "ConfigMap"), ("v1", "Pod"), ("v1", "ReplicaSet"), ("apps/v9", "StatefulSet"), ("mine/v1", "Set")]


@pytest.mark.parametrize("trick", [ONLY_HERE, NEVER_READY_AGAIN], ids=["fits nowhere", "is never Ready again"])
@pytest.mark.parametrize("owner", MADE_UP, ids=" ".join)
def test_an_owner_that_makes_no_pods_stops_no_roll(simulate, owner, trick):
    assert sorted(roll(simulate, owned_by(*owner, **trick), owned_by(*owner, "other", "b", **trick))) == ["a", "b"]


@pytest.mark.parametrize("owner", [("example.com/v1", "Set"), ("v1", "Service"), ("apps/v1", "StatefulSet")])
def test_the_pod_of_an_owner_that_may_be_real_is_protected(simulate, owner):
    assert roll(simulate, owned_by(*owner, **ONLY_HERE)) == ["b"]
    assert len(roll(simulate, *(owned_by(*owner, on, on, **NEVER_READY_AGAIN) for on in "ab"))) == 1


@pytest.mark.parametrize(("mirrored", "deleted"), [(False, False), (True, False), (True, True)])
def test_only_a_static_pod_that_a_kubelet_has_mirrored_counts_for_the_quorum(simulate, mirrored, deleted):
    nodes = [s.node(name, labels={names.CONTROL_PLANE[0]: ""}) for name in "ab"]
    down = {"phase": "Running", "conditions": [{"type": "Ready", "status": "False"}]}
    notes = {"kubernetes.io/config.mirror": "hash"} if mirrored else {}
    asked = s.patch("1m", "Node", "b", metadata={"annotations": {names.MAINTENANCE: "true"}})
    pod = owned_by("v1", "Node", status=down, annotations=notes, finalizers=["example.com/never"], **NEVER_READY_AGAIN)
    pod["metadata"]["deletionTimestamp"] = s.ago("1m") if deleted else None
    assert bool(starts(simulate(s.policy(), nodes, pod, asked, duration="5m"))) is (deleted or not mirrored)


def test_a_rule_for_a_kind_of_owner_still_names_its_pods(simulate):
    policy = s.policy(podRules=[{"name": "executors", "ownerKinds": ["Pod"], "action": "Evict"}])
    run = simulate(policy, s.node("a"), owned_by("v1", "Pod"), s.drain("1m", "a"), duration="2m")
    assert [request.action for request in run.actions(pod="mine")] == ["evict"]
