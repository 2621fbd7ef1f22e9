"""A pod shows as Ready for a minute after its machine has gone. Nothing may rely on it meanwhile."""

import pytest

from drainlog.audit.plan import pod_plans
from drainlog.model import names
from drainlog.model.actions import Delete
from drainlog.model.decisions import DrainStarted, PodBack
from drainlog.model.rows import PodDisruptionRow, ShortfallRow
from drainlog.sim.machines import Machines
from tests import scenario as s
from tests.rules.incidents import TOLERATE_ALL, UNLIMITED

NODES = [s.node("a"), s.node("b"), s.node("spare", None)]
RETURNS = {"tolerations": TOLERATE_ALL, "nodeSelector": {"rack": "1"}, "stop_after": "2s"}
MEMBERS = [
    s.pod("db-0", "a", app="db", owner="StatefulSet", **RETURNS),
    s.pod("db-1", "b", app="db", owner="StatefulSet", annotations=s.DO_NOT_DISRUPT),
]


def replicas(on, **options):
    return [s.pod(f"web-{n}", name, app="web", owner="Deployment", **options) for n, name in enumerate(on)]


@pytest.fixture
def slow_provider(monkeypatch):
    terminate = Machines.terminate
    monkeypatch.setattr(
        Machines,
        "terminate",
        lambda self, node: self._cluster.clock.after(s.seconds(50), lambda: terminate(self, node)),
    )


@pytest.mark.parametrize(("on", "pdb"), [("ab", []), (["a", "b", "spare"], [s.pdb("web", maxUnavailable=1)])])
def test_no_eviction_relies_on_a_pod_whose_node_has_gone(simulate, on, pdb):
    run = simulate(NODES, replicas(on), pdb, s.delete("1m", "Node", "a"), s.drain("61s", "b"), duration="5m")
    [evicted_at] = run.times("evict", outcome="ok")
    assert evicted_at >= s.seconds(115)


def test_nor_on_one_that_goes_with_its_machine(simulate, slow_provider):
    skipping = s.policy(podRules=[{"name": "stays", "selector": {"matchLabels": {"stays": "true"}}, "action": "Skip"}])
    pods = replicas("a", labels={"stays": "true"}) + replicas("ab")[1:]
    run = simulate(skipping, NODES, pods, s.drain("1m", "a", terminate=True), s.drain("80s", "b"), duration="5m")
    [terminated_at], [evicted_at] = run.times("terminate"), run.times("evict", outcome="ok")
    assert terminated_at < s.seconds(80) and evicted_at >= terminated_at + s.seconds(55)


def test_a_delete_names_the_pdb_that_such_a_pod_has_spent(simulate, slow_provider):
    nodes = s.node("a", labels={"rack": "1"}), *NODES[1:]
    drains = s.drain("1m", "a", "2m", terminate=True), s.drain("1m", "b", "3m")
    run = simulate(*nodes, MEMBERS, s.pdb("db", maxUnavailable=1), *drains, duration="5m")
    [(deleted_at, delete)] = run.events(Delete, "b")
    assert run.times("terminate")[0] < deleted_at and delete.overrode == ("do-not-disrupt", "pdb")


def test_a_pod_that_went_with_its_machine_is_missing_and_spares_its_sibling(simulate, slow_provider):
    expiring = s.policy(expireAfter="1m", terminationGracePeriod="3m", **UNLIMITED)
    nodes = s.node("a", None, labels={"rack": "1"}), *NODES[1:]
    run = simulate(expiring, *nodes, MEMBERS, s.drain("1m", "a", "2m", terminate=True), duration="10m")
    assert run.times("terminate", node="a") and not run.actions("delete", node="b")
    assert "second-blow" in [row.kind for row in run.state.nodes["b"].drain.blockers.values()]


def test_a_pod_on_a_machine_that_will_not_go_keeps_no_other_missing(simulate, monkeypatch):
    monkeypatch.setattr(Machines, "terminate", lambda self, node: None)
    skipping = s.policy(podRules=[{"name": "stays", "selector": {"matchLabels": {"stays": "true"}}, "action": "Skip"}])
    pods = replicas("a", labels={"stays": "true"}) + replicas("ab", start_after="1m")[1:]
    run = simulate(skipping, NODES, pods, s.drain("1m", "b"), s.drain("70s", "a", terminate=True), duration="5m")
    assert run.times("evict") < run.times("terminate") and not run.state.stored.workloads.missing


def test_an_outage_begins_when_the_node_goes(simulate):
    run = simulate(NODES, replicas("a", start_after="10s"), s.delete("1m", "Node", "a"), duration="5m")
    [outage] = run.rows(ShortfallRow)
    assert (outage.since - s.START, outage.until - s.START) == (s.seconds(60), s.seconds(120))
    assert run.simulation.world.outages.by_workload == {"deployment/default/web": s.seconds(60)}


def test_and_ends_if_the_node_registers_again(simulate):
    steps = s.delete("1m", "Node", "a"), s.apply("80s", s.node("a"))
    [outage] = simulate(NODES, replicas("a"), *steps, duration="5m").rows(ShortfallRow)
    assert (outage.since - s.START, outage.until - s.START) == (s.seconds(60), s.seconds(80))


@pytest.mark.parametrize("mode", ["Manage", "Observe"])
@pytest.mark.parametrize(("back_at", "methods"), [("80s", []), ("3m", ["abandoned"])])
def test_a_pod_counts_as_disrupted_only_if_it_did_go_with_its_node(simulate, mode, back_at, methods):
    steps = s.delete("1m", "Node", "a"), s.apply(back_at, s.node("a"))
    run = simulate(s.policy(mode=mode), NODES, replicas("a"), *steps, duration="5m")
    assert [row.method for row in run.rows(PodDisruptionRow)] == methods


@pytest.mark.parametrize(
    ("end", "recorded"),
    [(s.delete("73s", "Pod", "web-0"), []), (s.evict("73s", "web-0"), [("evicted", s.START + s.seconds(73), None)])],
)
def test_what_ends_a_survivor_is_not_put_down_to_the_loss_of_its_node(simulate, end, recorded):
    run = simulate(NODES, replicas("a"), s.delete("1m", "Node", "a"), s.apply("70s", s.node("a")), end, duration="5m")
    assert [(row.method, row.at, row.disruption_id) for row in run.rows(PodDisruptionRow)] == recorded


def test_a_daemon_sets_pod_survives_too(simulate):
    steps = s.delete("1m", "Node", "a"), s.apply("80s", s.node("a"))
    run = simulate(s.node("a"), s.daemon_set("logs"), *steps, duration="5m")
    assert (list(run.pods), run.rows(PodDisruptionRow)) == (["logs-1"], [])


def test_a_pod_that_outlived_its_nodes_deletion_is_followed_through_a_surge(simulate):
    steps = s.delete("1m", "Node", "a"), s.apply("80s", s.node("a"))
    [row] = simulate(NODES, replicas("a"), *steps, s.drain("2m", "a"), duration="5m").rows(PodDisruptionRow)
    assert (row.method, row.surged) == ("evicted", True) and row.at > s.START + s.seconds(120)
    assert row.replacement_pod and row.replacement_ready_at


def test_a_pod_whose_node_is_absent_from_the_start_is_down_until_it_is_collected(simulate):
    run = simulate(NODES, replicas(["absent"], start_after="10s"), duration="5m")
    [outage] = run.rows(ShortfallRow)
    assert outage.until == s.START + s.seconds(60) and "web-0" not in run.pods
    assert run.simulation.world.outages.by_workload == {"deployment/default/web": s.seconds(60)}
    assert run.notices == ["pods on nodes that the files lack count as down: 1, such as 'default/web-0' on 'absent'."]


def test_no_missing_pod_is_made_good_by_one_whose_node_has_gone(simulate):
    nodes, pods = (s.node("a", unschedulable=True), *NODES[1:]), replicas("ab", start_after="20s")
    run = simulate(*nodes, pods, s.drain("1m", "b"), s.delete("70s", "Node", "a"), duration="5m")
    [(back_at, _)] = run.events(PodBack)
    assert run.times("evict") == [s.seconds(60)] and back_at >= s.seconds(140)


def test_a_pod_whose_node_has_registered_again_is_missing_once_it_is_evicted(simulate):
    steps = s.delete("1m", "Node", "a"), s.apply("80s", s.node("a")), s.drain("2m", "a")
    run = simulate(NODES, replicas("ab", start_after="20s"), *steps, duration="5m")
    [(back_at, _)] = run.events(PodBack)
    assert run.times("evict") == [s.seconds(120)] and back_at == s.seconds(145)


def test_a_daemon_set_is_not_down_for_having_lost_its_only_node(simulate):
    run = simulate(NODES, s.pod("gpu-driver", "a", owner="DaemonSet"), s.delete("1m", "Node", "a"), duration="5m")
    assert not run.rows(ShortfallRow)


def test_a_missing_pod_does_not_wait_for_a_sibling_that_was_lost_before_it(simulate):
    tied = s.pod("web-0", "a", app="web", nodeSelector={names.HOSTNAME: "a"})
    others = [s.pod(f"web-{on}", on, app="web") for on in ("b", "spare")]
    steps = s.delete("1m", "Node", "a"), s.apply("61s", s.quota(3)), s.drain("70s", "b"), s.apply("100s", s.quota(2))
    run = simulate(NODES, tied, others, *steps, duration="10m")
    assert run.times("evict") == [s.seconds(70)]
    assert [back.evidence["before"] for _, back in run.events(PodBack)] == [2]


def test_consolidation_leaves_the_last_pod_whose_node_is_still_there(simulate):
    policy = s.policy(consolidateAfter="70s", provider={"type": "DeleteNode"})
    pods = [s.pod(f"db-{n}", on, app="db", owner="StatefulSet") for n, on in enumerate("ab")]
    run = simulate(policy, s.node("a", None), *NODES[1:], pods, s.delete("1m", "Node", "a"), duration="100s")
    assert not run.events(DrainStarted, "b")


def test_a_plan_warns_of_the_outage_that_a_lost_sibling_will_not_prevent(simulate):
    pods = [s.pod(f"web-{on}", on, app="web") for on in "ab"]
    state = simulate(NODES, pods, s.delete("1m", "Node", "a"), duration="70s").state
    [plan] = pod_plans(state, state.nodes["b"], state.stored.now, every=True)
    assert plan.outage == "replicaset/default/web"


def test_no_eviction_relies_on_a_pod_whose_node_went_before_the_first_list(simulate):
    steps = s.stop_controller("0s", "20s"), s.delete("10s", "Node", "a"), s.drain("15s", "b")
    run = simulate(NODES, replicas("ab"), *steps, duration="5m")
    assert not [e for e in run.entries if e.at < run.start + s.seconds(20)]
    [evicted_at] = run.times("evict", outcome="ok")
    assert evicted_at >= s.seconds(65)
