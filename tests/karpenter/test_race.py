"""The starts and the referee of `benchmarks.beside_karpenter`. The races themselves take minutes."""

from collections import Counter

import pytest

from benchmarks.race import starts
from benchmarks.race.manifests import ZONE, of_kind
from benchmarks.race.referee import PRICE, Referee
from drainlog.model.units import parse_quantity

READY = {"type": "Ready", "status": "True"}
EVICTED = {"type": "DisruptionTarget", "reason": "EvictionByEvictionAPI"}


@pytest.mark.parametrize("name", [*starts.CONSOLIDATED, "mixed-7"])
def test_a_start_is_repeatable_and_every_pod_has_room(name):
    start = starts.load(name)
    assert start == starts.load(name)
    nodes, pods = of_kind(start, "Node"), of_kind(start, "Pod")
    assert 30 <= len(nodes) <= 55
    assert len(pods) == len(nodes) + sum(w["spec"]["replicas"] for w in of_kind(start, "Deployment", "StatefulSet"))
    used = Counter()
    for spec in (pod["spec"] for pod in pods):
        for resource, amount in spec["containers"][0]["resources"]["requests"].items():
            used[spec["nodeName"], resource] += parse_quantity(resource, amount)
    room = {node["metadata"]["name"]: node["status"]["allocatable"] for node in nodes}
    assert all(amount <= parse_quantity(resource, room[node][resource]) for (node, resource), amount in used.items())


def test_a_seed_gives_another_start_whose_volumes_are_in_their_pods_zones():
    start = starts.load("mixed-7")
    assert of_kind(start, "Node") != of_kind(starts.load("mixed-8"), "Node")
    zones = {node["metadata"]["name"]: node["metadata"]["labels"][ZONE] for node in of_kind(start, "Node")}
    homes = {f"data-{pod['metadata']['name']}": zones[pod["spec"]["nodeName"]] for pod in of_kind(start, "Pod")}
    volumes = of_kind(start, "PersistentVolume")
    assert len(volumes) >= 9
    for volume in volumes:
        [term] = volume["spec"]["nodeAffinity"]["required"]["nodeSelectorTerms"]
        assert term["matchExpressions"][0]["values"] == [homes[volume["metadata"]["name"]]]


def pod(uid, node, *conditions):
    metadata = {"uid": uid, "namespace": "default", "generateName": "web-"}
    if EVICTED in conditions:
        metadata["deletionTimestamp"] = "2026-01-01T00:00:00Z"
    return {"metadata": metadata, "spec": {"nodeName": node}, "status": {"conditions": conditions}}


def node(uid, price):
    return {"metadata": {"uid": uid, "labels": {PRICE: price}}, "spec": {}}


def test_the_referee_follows_a_single_replica_that_is_moved_twice():
    referee = Referee([node("a", "0.5"), node("b", "0.25")], [pod("1", "a", READY)], now=0)
    referee.see_pod(pod("1", "a", READY, EVICTED), False, now=10)
    referee.see_pod(pod("2", None), False, now=10)
    referee.see_pod(pod("1", "a", EVICTED), True, now=13)
    referee.see_node(node("a", "0.5"), True, now=14)
    referee.see_pod(pod("2", "b"), False, now=17)
    referee.see_pod(pod("2", "b", READY), False, now=20)
    assert referee.at_rest()
    referee.see_pod(pod("2", "b", READY, EVICTED), False, now=30)
    assert not referee.at_rest()
    wanted = {"price": 0.25, "evictions": 2, "moved_twice": 1, "deleted": 0, "longest_pending": 7, "zero_ready": 15}
    assert wanted.items() <= referee.figures(now=35).items()
