"""Under `externalTrafficPolicy: Local`, a node that leaves the load balancer takes its pods' traffic with it."""

import pytest

from drainlog.model.actions import SetMarks
from drainlog.model.decisions import Mark
from tests import scenario as s
from tests.scenario import minutes, seconds

T = minutes(1)
SURGE = [{"name": "apps", "action": "Surge"}]


def left_at(run):
    [at] = [at for at, marks in run.events(SetMarks, "a") if Mark.UNBALANCED in marks.add]
    return at


def test_a_node_stays_until_its_surged_pod_is_evicted(simulate):
    ingress = s.deployment("ingress", 1, start_after="90s")
    run = simulate(s.policy(podRules=SURGE), s.node("a"), ingress, s.apply("2m", s.node("b")), s.drain("3m", "a"))
    assert left_at(run) == run.times("evict")[0] > minutes(3) + seconds(90)


@pytest.mark.parametrize(
    "kept",
    [[s.pod("web", "a", annotations=s.DO_NOT_DISRUPT)], [s.pod("web", "a"), s.pdb("web", maxUnavailable=0)]],
    ids=["do-not-disrupt", "pdb"],
)
def test_a_node_stays_until_its_protected_pod_is_forced(simulate, kept):
    run = simulate(s.node("a"), kept, s.drain("1m", "a", "10m"))
    assert left_at(run) == run.times("delete")[0] == T + minutes(10) - seconds(30)


def test_a_node_leaves_in_time_for_its_deadline_though_a_pod_is_forced_later(simulate):
    held = s.pod("web", "a", grace=1, annotations=s.DO_NOT_DISRUPT)
    run = simulate(s.policy(minDrainTime="20s"), s.node("a"), held, s.drain("1m", "a", "10m", terminate=True))
    assert left_at(run) == T + minutes(10) - seconds(20)
    assert run.times("terminate")[0] <= T + minutes(10) + seconds(5)


def test_a_node_is_out_for_min_drain_time_before_it_is_terminated(simulate):
    held = s.pod("web", "a", annotations=s.DO_NOT_DISRUPT, stop_after="1s")
    released = s.annotate("5m", "web", dict.fromkeys(s.DO_NOT_DISRUPT), kind="Pod")
    run = simulate(s.policy(minDrainTime="20s"), s.node("a"), held, s.drain("1m", "a", terminate=True), released)
    assert (left_at(run), run.times("terminate")) == (minutes(5), [minutes(5) + seconds(20)])


def test_a_daemon_sets_pod_is_evicted_only_once_the_node_has_left(simulate):
    run = simulate(s.node("a"), s.daemon_set("ingress"), s.pod("web", "a"), s.drain("1m", "a"))
    assert left_at(run) == T < run.times("evict", workload="ingress")[0]


def test_that_comes_after_the_critical_pods_have_been_sent_away(simulate):
    dns = s.pod("dns", "a", priorityClassName="system-cluster-critical")
    run = simulate(s.node("a"), s.daemon_set("ingress"), s.pod("web", "a"), dns, s.drain("1m", "a"))
    assert run.times("evict", pod="dns")[0] <= left_at(run) < run.times("evict", workload="ingress")[0]
