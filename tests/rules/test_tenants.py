"""What someone who may only create pods can do to drains: delay the pod's own node, until its deadline."""

import pytest

from drainlog.model import names
from drainlog.model.rows import ShortfallRow
from tests import scenario as s
from tests.rules.incidents import SPARE, TOLERATE_ALL, starts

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
