"""The simulated groups, and what `plan` says under a provider that has them."""

from drainlog.audit.plan import look_again, plan_cluster
from drainlog.manifests.files import Document
from drainlog.model import names
from drainlog.model.policy import Mode
from drainlog.sim.dump import read_dump
from drainlog.state.cluster import State
from tests.scenario import START, delete, delete_machine, deployment, drain, node, pdb, pod, policy

AWS, CAPI = {"type": "AWSAutoScaling"}, {"type": "ClusterAPI"}


def sizes(run):
    return {name: group.size for name, group in run.simulation.world.groups.by_name.items()}


def test_a_policys_nodes_of_one_type_and_zone_are_a_group(simulate):
    zones = {"a": "z1", "b": "z1", "c": "z2", "d": "z2"}
    nodes = [node(name, labels={names.INSTANCE_TYPE: "m", names.ZONE: zone}) for name, zone in zones.items()]
    run = simulate(policy(provider=AWS), nodes, node("other", pool=None), delete("1m", "Node", "d"))
    assert sizes(run) == {"web/m/z1": 2, "web/m/z2": 1}


def test_a_group_replaces_a_machine_from_its_template(simulate):
    old = node("a", labels={"disk": "ssd", "image": "v1"}, cpu=8)
    groups = [{"name": "g", "templateLabels": {"image": "v2"}}]
    run = simulate(policy(provider=AWS), old, drain("1m", "a", terminate=True), groups=groups)
    [new] = run.nodes.values()
    assert (new.labels["disk"], new.labels["image"], new.allocatable["cpu"]) == ("ssd", "v2", 8000)
    assert new.provider_id and not new.taints and not run.actions("launch")


def test_cluster_api_drains_a_machine_that_is_deleted_and_replaces_it_only_then(simulate):
    parts = [policy(provider=CAPI), node("a"), pod("db", "a"), pdb("db", minAvailable=1), delete_machine("1m", "a")]
    assert [fact.unschedulable for fact in simulate(*parts).nodes.values()] == [True]
    assert list(simulate(*parts, delete("10m", "PodDisruptionBudget", "db")).nodes) == ["web-1"]


def test_a_webhook_that_denies_evictions_denies_those_of_cluster_api_too(simulate):
    db = pod("db", "a", owner="Cluster", moved_on="Eviction429", move_after="10m")
    parts = [policy(provider=CAPI), node("a"), db, delete_machine("1m", "a")]
    assert simulate(*parts, duration="10m").pods["db"].active
    assert list(simulate(*parts, duration="20m").nodes) == ["web-1"]


def test_the_autoscaler_grows_a_group_up_to_its_maximum(simulate):
    parts = [policy(provider=AWS), node("a"), deployment("web", 5, cpu=4)]
    assert sizes(simulate(*parts, autoscale=True, groups=[{"name": "g", "maxSize": 3}])) == {"g": 3}


def test_a_group_that_selects_no_node_is_pointed_out(simulate):
    run = simulate(policy(provider=AWS), node("a"), groups=[{"name": "g", "matchLabels": {"pool": "wbe"}}])
    assert run.notices == ["warning: group 'g' selects no node."]


def test_plan_launches_first_and_says_that_it_cannot_see_the_bounds():
    parts = [policy(provider=CAPI, expireAfter="1h", terminationGracePeriod="5m"), node("a", age="2h"), pod("p", "a")]
    state = State()
    look_again(state, Mode.MANAGE, START, read_dump([Document("test", None, part) for part in parts], START, print))
    [plan] = plan_cluster(state, START).nodes
    assert plan.verdict == "drain" and plan.replacements
    assert plan.why.endswith("plan cannot see the group's bounds")


def test_plan_keeps_what_the_log_knows_of_a_group(simulate):
    rolling = policy(provider=CAPI, expireAfter="1h", rollout={"replace": "OneForOne"})
    state = simulate(rolling, node("a", age="2h"), groups=[{"name": "g", "maxSize": 1}], duration="2m").state
    look_again(state, Mode.MANAGE, state.stored.now + 1)
    assert "g has a size of 1 and a maximum of 1" in plan_cluster(state, state.stored.now).nodes[0].why
