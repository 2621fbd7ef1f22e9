"""Room is judged by what a successor will ask for, and by where the scheduler will put it."""

import pytest

from drainlog.model import names
from drainlog.model.decisions import Deferred, DrainStarted
from tests.planner.pools import ANY_NUMBER, consolidating, launched, plans, removed
from tests.rules.incidents import drifting
from tests.scenario import (
    DO_NOT_DISRUPT,
    EVICT,
    daemon_set,
    deployment,
    drain,
    local_volume,
    minutes,
    node,
    offering,
    patch,
    pdb,
    pod,
    policy,
    template,
)

NEW = {"image": "new"}


def rolling(**spec):
    return policy(desiredNode={"matchLabels": NEW}, **spec)


def spare(name, cpu, labels=None, **spec):
    return node(name, pool=None, cpu=cpu, labels=labels, **spec)


def shrunk(*nodes, strategy=None):
    """A Deployment that asks for 3 CPUs, with a pod on each of these nodes that has been resized to a tenth."""
    pods = [
        pod(f"api-{n}", name, app="api", owner="Deployment", cpu="300m", metadata={"generation": 2})
        for n, name in enumerate(nodes)
    ]
    return [deployment("api", len(nodes), cpu=3, strategy=strategy), *pods]


def planned(run, name):
    return {move.pod.removeprefix("default/"): move.to for move in run.events(DrainStarted, name)[0][1].moves}


@pytest.mark.parametrize("replicas", [("a",), ("a", "b")], ids=["one replica", "two"])
@pytest.mark.parametrize("governing", [rolling(), consolidating()], ids=["drift", "consolidation"])
@pytest.mark.parametrize(("cpu", "gone"), [(2, []), (4, ["a"])], ids=["too small", "large enough"])
def test_a_resized_pod_needs_the_room_of_its_template(simulate, governing, replicas, cpu, gone):
    run = simulate(governing, node("a"), spare("b", cpu), shrunk(*replicas), duration="10m")
    assert (removed(run), run.summary.pending_pod_seconds) == (gone, 0)
    assert any(plan.added for plan in plans(run)) == (bool(gone) and "consolidateAfter" in governing["spec"])


def test_a_pod_that_was_enlarged_needs_its_own_room(simulate):
    grown = pod("api-0", "a", app="api", owner="Deployment", cpu=3, metadata={"generation": 2})
    run = simulate(rolling(), node("a"), spare("b", 2), deployment("api", cpu=1), grown, duration="5m")
    assert run.events(Deferred, "a")[0][1].blocker.kind == "no-room"


def test_the_machine_for_a_resized_pod_takes_its_successor(simulate):
    sizes = [offering("small", 0.1, cpu=1), offering("large", 0.4, cpu=4)]
    run = simulate(rolling(offerings=sizes), node("a"), shrunk("a"), duration="10m")
    assert (launched(run), removed(run)) == (["large"], ["a"])
    assert run.actions("launch")[0].decision.requests["cpu"] == 3000


def test_two_drains_are_not_promised_the_room_of_one_successor(simulate):
    run = simulate(rolling(**ANY_NUMBER), node("a", cpu=1), node("b", cpu=1), spare("c", 4), shrunk("a", "b"))
    assert (removed(run), run.events(DrainStarted, "b")) == (["a"], [])


def test_an_edit_of_the_template_changes_what_a_resized_pod_needs(simulate):
    api = shrunk("a")
    api[0]["kind"], api[1]["metadata"]["ownerReferences"][0]["name"] = "ReplicaSet", "api"
    smaller = patch("5m", "ReplicaSet", "api", spec={"template": {"spec": template("api", cpu=1)["spec"]}})
    run = simulate(rolling(), node("a"), spare("b", 2), api, smaller, duration="10m")
    assert [at for at, _ in run.events(DrainStarted)] == [minutes(5)]


def test_an_only_pod_that_was_resized_is_not_evicted_before_its_successor_has_room(simulate):
    api, larger = shrunk("a", strategy="Recreate"), patch("5m", "Node", "b", status={"allocatable": {"cpu": 3}})
    run = simulate(policy(), node("a"), spare("b", 2), api, drain("0s", "a"), larger, duration="10m")
    assert run.times("evict") == [minutes(5)]


APART = {"topologyKey": names.ZONE, "labelSelector": {"matchLabels": {"app": "api"}}}
BESIDE_THE_FIRST = {
    "anti-affinity": {"affinity": {"podAntiAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": [APART]}}},
    "spread": {"topologySpreadConstraints": [APART | {"maxSkew": 1, "whenUnsatisfiable": "DoNotSchedule"}]},
}


@pytest.mark.parametrize("needs", BESIDE_THE_FIRST.values(), ids=BESIDE_THE_FIRST)
@pytest.mark.parametrize(("annotations", "gone"), [(None, []), (EVICT, ["a"])], ids=["surged", "evicted"])
def test_no_plan_is_made_whose_second_pod_could_not_run_beside_the_first(simulate, needs, annotations, gone):
    east, west = {names.ZONE: "east"}, {names.ZONE: "west"}
    api = pod("api", "a", owner="Deployment", cpu=2, annotations=annotations, **needs)
    run = simulate(
        consolidating(), node("a", labels=east), spare("b", 4, east), spare("c", 1, west), api, duration="5m"
    )
    assert (removed(run), sum(len(plan.added) for plan in plans(run))) == (gone, len(gone))


def test_nor_one_for_a_pod_whose_pdb_needs_a_second(simulate):
    zones = [node("a", labels={names.ZONE: "east"}), spare("b", 4, {names.ZONE: "east"})]
    zones.append(spare("c", 4, {names.ZONE: "west"}))
    api = [pod(f"api-{on}", on, app="api", owner="Deployment", **BESIDE_THE_FIRST["anti-affinity"]) for on in "ac"]
    run = simulate(consolidating(), zones, api, pdb("api", minAvailable=2), duration="5m")
    assert plans(run) and not any(plan.added for plan in plans(run))


def test_drift_expects_each_pod_where_the_scheduler_puts_it(simulate):
    shunned = spare("e", 8, taints=[{"key": "batch", "effect": "PreferNoSchedule"}])
    pods = [pod(f"p{n}", "a", cpu=f"{900 - 100 * n}m") for n in range(5)]
    pods.append(pod("batch", "a", cpu="100m", tolerations=[{"key": "batch", "operator": "Exists"}]))
    run = simulate(rolling(), node("a"), spare("b", 4), spare("c", 2), spare("d", 8), shunned, pods, duration="5m")
    assert planned(run, "a") == {each.labels["app"]: each.node for each in run.pods.values()}
    assert set(planned(run, "a").values()) == set("bcde")


def test_drift_is_not_promised_room_that_only_a_tighter_packing_than_the_schedulers_would_find(simulate):
    # First fit has 3 + 3 on one node and 2 + 2 + 2 on the other. The scheduler puts a 3 on each.
    pods = [pod(f"p{n}", "a", cpu=cpu) for n, cpu in enumerate([3, 3, 2, 2, 2])]
    cluster = node("a", cpu=12), spare("b", 6), spare("c", 6), pods
    assert not simulate(rolling(), *cluster, duration="5m").actions("evict")
    run = simulate(rolling(offerings=[offering(cpu=2)]), *cluster, duration="5m")
    assert (removed(run), run.summary.pending_pod_seconds) == (["a"], 0)


def test_a_pod_that_fits_elsewhere_does_not_take_the_machine_of_one_that_does_not(simulate):
    pods = [pod("large", "a", cpu=3), pod("picky", "a", cpu=2, nodeSelector={"pool": "web"}), pod("x", "b", cpu=1)]
    run = simulate(rolling(offerings=[offering()]), node("a", cpu=8), spare("b", 4), pods, duration="5m")
    assert (launched(run), removed(run), run.summary.pending_pod_seconds) == (["m"], ["a"], 0)


@pytest.mark.parametrize("owner", [None, "Job"])
@pytest.mark.parametrize("governing", [rolling(), consolidating()], ids=["drift", "consolidation"])
def test_no_room_is_set_aside_for_a_pod_that_is_awaited_to_its_end(simulate, governing, owner):
    awaited = [spare("by-hand", 4), pod("work", "by-hand", owner=owner, cpu=3), drain("0s", "by-hand")]
    later = patch("1m", "Node", "a", metadata={"labels": {"pool": "web"}})
    run = simulate(governing, awaited, spare("a", 4), pod("web", "a", cpu=3), spare("b", 4), later, duration="5m")
    assert removed(run) == ["a"]


def test_a_jobs_pod_that_is_to_be_evicted_does_need_room(simulate):
    work = pod("work", "a", owner="Job", cpu=3, annotations=EVICT)
    run = simulate(rolling(), node("a"), spare("b", 2), work, duration="5m")
    assert run.events(Deferred, "a")[0][1].blocker.kind == "no-room"


@pytest.mark.parametrize(("cpu", "gone"), [(4, ["a"]), (1, [])], ids=["room", "no room"])
def test_a_local_volume_that_may_be_discarded_ties_its_pod_to_no_node(simulate, cpu, gone):
    db = pod("db-0", "a", app="db", owner="StatefulSet", cpu=2, claim="data")
    run = simulate(rolling(discardLocalVolumes=True), node("a"), spare("b", cpu), local_volume(), db, duration="10m")
    assert removed(run) == gone


HOMELESS = {
    "selector": {"nodeSelector": {names.HOSTNAME: "a"}},
    "too large": {"cpu": 5},
}


@pytest.mark.parametrize("needs", HOMELESS.values(), ids=HOMELESS)
@pytest.mark.parametrize("more", [{}, {"enforceExpireAfter": True}, {"rollout": {"replace": "OneForOne"}}], ids=str)
def test_expiry_makes_room_for_the_pods_that_can_have_some_and_ends_by_its_deadline(simulate, needs, more):
    expiring = policy(expireAfter="1h", terminationGracePeriod="20m", offerings=[offering()], **more)
    apps = [pod("odd", "a", owner="Deployment", **needs), pod("web", "a", owner="Deployment", cpu=1)]
    run = simulate(expiring, node("a", age="59m", cpu=4 if "rollout" in more else 8), apps, duration="30m")
    assert (launched(run), removed(run), list(planned(run, "a"))) == (["m"], ["a"], ["web"])
    assert "deployment/default/web" not in run.simulation.world.outages.by_workload


def test_but_it_waits_for_a_machine_that_is_sold_out(simulate):
    expiring = policy(expireAfter="1h", terminationGracePeriod="1m", offerings=[offering()])
    apps = [pod("odd", "a", cpu=5), pod("web", "a", cpu=1)]
    run = simulate(expiring, node("a", age="59m", cpu=8), apps, soldOut=[{"instanceType": "m"}], duration="20m")
    assert run.actions("launch") and not run.actions("evict") + run.actions("delete")


def test_a_new_machines_daemons_are_as_large_as_those_that_run(simulate):
    """A LimitRange or VPA gives them more than their template says."""
    owner = {"ownerReferences": [{"kind": "DaemonSet", "name": "agent", "uid": "ds", "controller": True}]}
    daemons = daemon_set("agent")
    daemons["metadata"]["uid"] = "ds"
    offerings = [offering("small", 0.1, cpu=2), offering("large", 0.2, cpu=4)]
    pods = pod("agent-a", "a", app="agent", owner=None, metadata=owner, cpu=1), pod("web", "a", cpu="1500m")
    run = simulate(drifting(offerings=offerings), node("a"), daemons, *pods, duration="10m")
    assert [each.labels[names.INSTANCE_TYPE] for each in run.nodes.values()] == ["large"]


def test_a_node_that_someone_has_opened_again_has_room_although_its_request_is_still_there(simulate):
    held = pod("held", "b", annotations=DO_NOT_DISRUPT)
    steps = drain("1m", "b"), patch("2m", "Node", "b", spec={"unschedulable": False})
    steps += (patch("3m", "Node", "a", metadata={"labels": {"image": "old"}}),)
    run = simulate(rolling(), node("a", labels=NEW), node("b", None), held, pod("web", "a"), *steps, duration="10m")
    assert [event.node for _, event in run.events(DrainStarted)] == ["b", "a"]
