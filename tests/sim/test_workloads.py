"""The simulated scheduler, kubelet and workload controllers."""

from collections import Counter

import pytest

from drainlog.model.facts import Kind, PodFact
from drainlog.model.inputs import Removed
from tests.scenario import (
    apply,
    daemon_set,
    delete,
    deployment,
    drain,
    job,
    manifest,
    minutes,
    node,
    offering,
    patch,
    pod,
    policy,
    seconds,
    stateful_set,
)

NEW_IMAGE = {"template": {"spec": {"containers": [{"name": "main", "image": "v2"}]}}}


def removals(run):
    return [(at, event.name.partition("/")[2]) for at, event in run.events(Removed) if event.kind is Kind.POD]


def test_pods_go_to_the_least_allocated_node_and_ties_by_name(simulate):
    run = simulate(node("c"), node("b"), node("a"), pod("big", "a", cpu=3), deployment("web", 3, cpu=1))
    assert [p.node for p in run.pods.values() if p.workload == "deployment/default/web"] == ["b", "c", "b"]


def test_prefer_no_schedule_is_a_last_resort(simulate):
    shy = node("a", taints=[{"key": "k", "effect": "PreferNoSchedule"}])
    run = simulate(shy, node("b"), deployment("web", 5, cpu=1))
    assert Counter(p.node for p in run.pods.values()) == {"b": 4, "a": 1}


@pytest.mark.parametrize(
    "relief",
    [
        apply("10m", node("b")),
        delete("570s", "Pod", "hog"),
        patch("10m", "Node", "a", status={"allocatable": {"cpu": 8}}),
    ],
)
def test_pending_pod_is_bound_as_soon_as_there_is_room(simulate, relief):
    run = simulate(node("a"), pod("hog", "a", cpu=4, owner=None), pod("waiting", cpu=1), relief)
    assert run.pods["waiting"].ready
    assert run.summary.pending_pod_seconds == 600


def test_cordoned_and_unready_nodes_get_no_pods(simulate):
    down = node("b", status={"conditions": [{"type": "Ready", "status": "False"}]})
    run = simulate(node("a", unschedulable=True), down, node("c"), deployment("web", 2))
    assert {p.node for p in run.pods.values()} == {"c"}


@pytest.mark.parametrize(("stop_after", "gone"), [(None, [90]), ("5s", [65]), ("1h", [90]), ("Never", [])])
def test_kubelet_stops_a_pod_within_its_grace_period(simulate, stop_after, gone):
    run = simulate(node("a"), pod("p", "a", owner=None, stop_after=stop_after), delete("60s", "Pod", "p"))
    assert removals(run) == [(seconds(at), "p") for at in gone]


@pytest.mark.parametrize(("asked", "gone"), [(20, 160), (5, 160), (500, 160), (0, 70)])
def test_kubelet_keeps_the_first_grace_period_unless_the_object_is_dropped(simulate, asked, gone):
    steps = [delete("60s", "Pod", "p"), delete("70s", "Pod", "p", gracePeriodSeconds=asked)]
    run = simulate(node("a"), pod("p", "a", owner=None, grace=100), steps, apiClockSkew="-40s")
    assert removals(run) == [(seconds(gone), "p")]


def test_finalizer_keeps_a_stopped_pod(simulate):
    release = patch("10m", "Pod", "p", metadata={"finalizers": None})
    run = simulate(node("a"), pod("p", "a", owner=None, finalizers=["x/y"]), delete("1m", "Pod", "p"), release)
    assert removals(run) == [(minutes(10), "p")]


def test_rollout_keeps_enough_pods_ready(simulate):
    strategy = {"strategy": {"rollingUpdate": {"maxSurge": 1, "maxUnavailable": 0}}}
    web = deployment("web", 3, start_after="1m", spec=strategy)
    run = simulate(node("a"), web, patch("10m", "Deployment", "web", spec=NEW_IMAGE))
    assert [at for at, _ in removals(run)] == [minutes(n) + seconds(30) for n in (11, 12, 13)]
    assert len(run.pods) == 3
    assert {p.workload for p in run.pods.values()} == {"deployment/default/web"}


def test_recreate_waits_until_the_old_pods_are_gone(simulate):
    web = deployment("web", 2, spec={"strategy": {"type": "Recreate"}})
    run = simulate(node("a"), web, patch("10m", "Deployment", "web", spec=NEW_IMAGE))
    assert [p.created - run.start for p in run.pods.values()] == [seconds(630)] * 2


def test_scaling_down_and_deleting_a_deployment(simulate):
    steps = [patch("1m", "Deployment", "web", spec={"replicas": 1}), delete("5m", "Deployment", "web")]
    run = simulate(node("a"), deployment("web", 3), steps)
    assert [at for at, _ in removals(run)] == [seconds(90), seconds(90), seconds(330)]


@pytest.mark.parametrize("with_replica_set", [True, False])
def test_pods_of_a_dump_are_adopted(simulate, with_replica_set):
    owned = {"ownerReferences": [{"kind": "Deployment", "name": "web", "uid": "d", "controller": True}]}
    replica_set = manifest("apps/v1", "ReplicaSet", "web-5f", owned, spec=deployment("web", 2)["spec"])
    pods = [pod(f"web-5f-{n}", "a", app="web-5f", labels={"pod-template-hash": "5f"}) for n in "xy"]
    run = simulate(
        pods, [replica_set] * with_replica_set, deployment("web", 2), node("a"), delete("1m", "Pod", "web-5f-x")
    )
    assert sorted(run.pods) == ["web-5f-1", "web-5f-y"]
    assert run.pods["web-5f-1"].owner == run.pods["web-5f-y"].owner


def test_stateful_set_starts_in_order_and_replaces_a_pod_once_it_has_gone(simulate):
    run = simulate(node("a"), stateful_set("db", 2, start_after="1m"), delete("10m", "Pod", "db-0"))
    assert {name: p.created - run.start for name, p in run.pods.items()} == {"db-0": seconds(630), "db-1": minutes(1)}


@pytest.mark.parametrize(
    ("kind", "build"), [("StatefulSet", lambda: stateful_set("w", 2)), ("DaemonSet", lambda: daemon_set("w"))]
)
def test_other_kinds_roll_one_pod_at_a_time(simulate, kind, build):
    run = simulate(node("a"), node("b"), build(), patch("1m", kind, "w", spec=NEW_IMAGE))
    assert [at for at, _ in removals(run)] == [seconds(90), seconds(120)]
    assert len(run.pods) == 2


def test_daemon_set_runs_on_cordoned_and_new_nodes_but_not_on_tainted_ones(simulate):
    tainted = node("b", taints=[{"key": "gpu", "effect": "NoSchedule"}])
    run = simulate(node("a", unschedulable=True), tainted, daemon_set("logs"), apply("1m", node("c")))
    assert sorted(p.node for p in run.pods.values()) == ["a", "c"]


@pytest.mark.parametrize("logs", [daemon_set("logs"), pod("logs", "a", owner="DaemonSet")])
def test_daemon_returns_only_once_the_drain_is_cancelled(simulate, logs):
    run = simulate(node("a"), node("b", cpu=1), logs, drain("1m", "a"), drain("10m", "a", None))
    assert [p.created - run.start for p in run.pods.values() if p.node == "a"] == [minutes(10)]


def test_job_runs_to_its_completions_and_redoes_a_lost_pod(simulate):
    batch = job("batch", run_for="10m", spec={"completions": 3, "parallelism": 2})
    run = simulate(node("a"), batch, delete("5m", "Pod", "batch-1"))
    assert sorted(p.finished - run.start for p in run.pods.values()) == [minutes(10), minutes(15), minutes(20)]


def test_only_owned_unfinished_pods_are_brought_back(simulate):
    pods = [pod("owned", "a", cpu=1), pod("bare", "a", owner=None), pod("done", "a", owner="Job", run_for="1s")]
    run = simulate(node("a"), node("b"), pods, delete("1m", "Node", "a"))
    [back] = run.cluster.of(PodFact).values()
    assert (back.name, back.node, back.needs.requests) == ("owned-1", "b", {"cpu": 1000})


def test_autoscale_packs_pending_pods_onto_the_cheapest_offering_that_fits(simulate):
    offerings = [offering("large", 1.0, cpu=16), offering("tiny", 0.01, cpu=1), offering("medium", 0.2, cpu=5)]
    workloads = [daemon_set("logs", cpu=1), deployment("web", 3, cpu=2), pod("giant", cpu=99)]
    run = simulate(policy(offerings=offerings), workloads, autoscale=True, launchTime="30m")
    assert [n.labels["node.kubernetes.io/instance-type"] for n in run.nodes.values()] == ["medium", "medium"]
    assert (run.summary.cost, run.summary.pending_pod_seconds) == (0.2, 3 * 1800 + 3600)
