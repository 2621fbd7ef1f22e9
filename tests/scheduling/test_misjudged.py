"""Pods whose place depends on more than their requests and the pods that run, from manifests to the end of a drain."""

import json

import pytest
import yaml

from drainlog.manifests.files import iter_documents
from drainlog.manifests.objects import fact_of
from drainlog.model.decisions import Deferred, DrainStarted
from drainlog.model.facts import Kind
from drainlog.model.names import HOSTNAME, ZONE
from tests.scenario import apply, delete, manifest, node, offering, pod, policy, simulate

EBS, EBS_ZONE, REGION = "ebs.csi.aws.com", "topology.ebs.csi.aws.com/zone", "topology.kubernetes.io/region"
WROTE_NODE_NAME = {"manager": "operator", "fieldsV1": {"f:spec": {"f:nodeName": {}, "f:containers": {}}}}


def roll(*parts, offerings=None):
    """Node `a` is drifted."""
    return simulate(policy(desiredNode={"matchLabels": {"image": "new"}}, offerings=offerings), *parts, duration="30m")


def spare(name="b", **more):
    return node(name, None, **more)


def disk(name, where=None, mode="ReadWriteOnce", source=None):
    terms = [{"matchExpressions": [{"key": k, "operator": "In", "values": [v]} for k, v in (where or {}).items()]}]
    spec = (source or {"csi": {"driver": EBS}}) | {"nodeAffinity": where and {"required": {"nodeSelectorTerms": terms}}}
    return [
        manifest("v1", "PersistentVolumeClaim", name, spec={"volumeName": f"pv-{name}", "accessModes": [mode]}),
        manifest("v1", "PersistentVolume", f"pv-{name}", spec=spec | {"accessModes": [mode]}),
    ]


def csi_node(name, count):
    drivers = [{"name": EBS, "allocatable": {"count": count}}, {"name": "nfs.example"}]
    return manifest("storage.k8s.io/v1", "CSINode", name, spec={"drivers": drivers})


def term(topology, **labels):
    return {"topologyKey": topology, "labelSelector": {"matchLabels": labels}}


def required(kind, *terms):
    return {kind: {"requiredDuringSchedulingIgnoredDuringExecution": list(terms)}}


def refusal(run):
    """The constraint that keeps `a` from draining, or None if it has gone and every pod has a node."""
    if "a" not in run.nodes:
        assert all(pod.node for pod in run.pods.values())
        return None
    assert not run.actions("evict")
    return run.events(Deferred, "a")[-1][1].blocker.name


@pytest.mark.parametrize(
    ("key", "value", "zone", "refused"),
    [
        (EBS_ZONE, "z1", "z1", None),
        (EBS_ZONE, "z1", "z2", "volume"),
        (REGION, "r1", "z1", None),
        ("topology.k8s.aws/zone-id", "use1-az4", "z1", None),
        ("example.com/zone", "dmz", "z1", "volume"),
    ],
)
def test_a_new_machine_has_the_labels_that_follow_from_its_zone(key, value, zone, refused):
    nodes = [node("a", labels={ZONE: "z1", key: value}), spare(labels={ZONE: "z3"})]
    db = pod("db", "a", owner="StatefulSet", claim="d")
    assert refusal(roll(nodes, disk("d", {key: value}), db, offerings=[offering(zone=zone)])) == refused


def test_a_drivers_zone_label_follows_into_a_zone_with_no_node():
    source = node("a", labels={ZONE: "z1", EBS_ZONE: "z1"})
    assert refusal(roll(source, pod("p", "a", nodeSelector={EBS_ZONE: "z2"}), offerings=[offering(zone="z2")])) is None


@pytest.mark.parametrize("launch", [True, False])
@pytest.mark.parametrize("tie", [ZONE, EBS_ZONE, "selector"])
@pytest.mark.parametrize("mutual", [True, False])
def test_a_pod_goes_where_the_pod_that_needs_it_can_follow(launch, tie, mutual):
    def zoned(zone):
        return {ZONE: zone, EBS_ZONE: zone}

    seeks = required("podAffinity", term(ZONE, group="g"))
    leader = pod("leader", "a", cpu=1, labels={"group": "g"}, affinity=seeks if mutual else None)
    tied = {"nodeSelector": {ZONE: "z1"}} if tie == "selector" else {"claim": "d"}
    follower = pod("follower", "a", cpu="100m", labels={"group": "g"} if mutual else None, affinity=seeks, **tied)
    parts = [
        node("a", labels=zoned("z1")),
        spare(cpu=64, labels=zoned("z2")),
        leader,
        follower,
        *disk("d", {tie: "z1"}),
    ]
    if launch:
        run = roll(parts, offerings=[offering("cheap", 0.01, zone="z2"), offering(zone="z1")])
    else:
        run = roll(parts, spare("c", labels=zoned("z1")))
    [(_, started)] = run.events(DrainStarted)
    assert [r.offering.zone for r in started.replacements] == (["z1"] if launch else [])
    assert {move.to for move in started.moves} == {started.replacements[0].key if launch else "c"}


@pytest.mark.parametrize(("limit", "refused"), [(1, None), (0, "attach-limit")])
def test_an_ephemeral_volume_is_made_anew_but_must_still_be_attached(limit, refused):
    web = pod("web", "a", volumes=[{"name": "scratch", "ephemeral": {"volumeClaimTemplate": {"spec": {}}}}])
    assert refusal(roll(node("a"), spare(), csi_node("b", limit), disk("web-scratch", {HOSTNAME: "a"}), web)) == refused


@pytest.mark.parametrize(
    ("status", "cpu"),
    [
        ({"conditions": [{"type": "PodResizePending", "status": "True", "reason": "Infeasible"}]}, 1000),
        ({"resize": "Infeasible"}, 1000),
        ({"conditions": [{"type": "PodResizePending", "status": "True", "reason": "Deferred"}]}, 100_000),
    ],
)
def test_an_infeasible_resize_does_not_count(status, cpu):
    held = [{"name": "main", "allocatedResources": {"cpu": 1}, "resources": {"requests": {"cpu": 1}}}]
    assert (
        fact_of(Kind.POD, pod("p", cpu=100, status=status | {"containerStatuses": held})).needs.requests["cpu"] == cpu
    )


def nominee(priority=1000, **more):
    return pod("big", owner=None, priority=priority, status={"phase": "Pending", "nominatedNodeName": "b"}, **more)


VICTIM = pod("victim", "b", cpu=1, owner=None)


@pytest.mark.parametrize(
    "big",
    [
        nominee(cpu=4),
        nominee(0, cpu=4),
        nominee(affinity=required("podAntiAffinity", term(HOSTNAME, app="victim"), term(HOSTNAME, app="web"))),
    ],
)
def test_room_that_is_nominated_for_a_pending_pod_is_not_counted_on(big):
    parts = [node("a"), spare(), pod("web", "a", cpu=2), VICTIM, big]
    big["spec"]["nodeSelector"] = {HOSTNAME: "b"}
    assert refusal(roll(parts)) == "nominated"
    assert refusal(roll(parts, delete("5m", "Pod", "big"))) is None


def test_a_pod_of_higher_priority_may_take_nominated_room():
    run = roll(node("a"), spare(), pod("web", "a", cpu=2, priority=2000), VICTIM, nominee(cpu=4))
    assert "a" not in run.nodes


@pytest.mark.parametrize(
    ("entry", "refused"),
    [
        (WROTE_NODE_NAME, "pinned"),
        (WROTE_NODE_NAME | {"manager": "before-first-apply"}, None),
        ({"manager": "operator", "fieldsV1": {"f:spec": {"f:containers": {}}}}, None),
    ],
)
@pytest.mark.parametrize("form", ["json", "yaml"])
def test_a_pod_whose_owner_wrote_its_node_has_no_other(entry, refused, form, tmp_path):
    path = tmp_path / f"pod.{form}"
    store = pod("store", "a", owner="NodeStore", metadata={"managedFields": [entry]})
    path.write_text(json.dumps(store) if form == "json" else yaml.safe_dump(store))
    [document] = iter_documents(path)
    assert refusal(roll(node("a"), spare(), document.body, offerings=[offering()])) == refused


@pytest.mark.parametrize("source", [None, {"awsElasticBlockStore": {}}])
def test_a_node_takes_no_more_volumes_than_its_driver_can_attach(source):
    parts = [
        node("a"),
        spare(),
        *disk("x", source=source),
        *disk("y"),
        pod("p", "a", claim="x"),
        pod("q", "b", claim="y"),
    ]
    assert refusal(roll(parts, csi_node("b", 1))) == "attach-limit"
    assert refusal(roll(parts, csi_node("b", 1), apply("5m", csi_node("b", 2)))) is None
    assert refusal(roll(parts)) is None


def test_a_shared_volume_is_attached_once():
    pods = [pod("p", "a", claim="x"), pod("q", "b", claim="x")]
    assert refusal(roll(node("a"), spare(), csi_node("b", 1), disk("x", mode="ReadWriteMany"), pods)) is None


def test_a_volume_that_no_pod_uses_counts_until_it_is_detached():
    spec = {"nodeName": "b", "source": {"persistentVolumeName": "pv-y"}}
    parts = [node("a"), spare(), csi_node("b", 1), *disk("x"), *disk("y"), pod("p", "a", claim="x")]
    parts.append(manifest("storage.k8s.io/v1", "VolumeAttachment", "left", spec=spec))
    assert refusal(roll(parts)) == "attach-limit"
    assert refusal(roll(parts, delete("5m", "VolumeAttachment", "left"))) is None


def test_a_new_machine_has_the_attach_limit_of_its_type():
    typed = spare(labels={"node.kubernetes.io/instance-type": "m"}, unschedulable=True)
    pods = [part for name in "xyz" for part in (*disk(name), pod(name, "a", claim=name))]
    run = roll(node("a"), typed, csi_node("b", 2), pods, offerings=[offering("m")])
    assert refusal(run) is None
    assert len({pod.node for pod in run.pods.values()}) == 2


def test_a_read_write_once_pod_claim_serves_one_pod():
    parts = [node("a"), spare(), *disk("x", mode="ReadWriteOncePod"), pod("p", "a", claim="x", stop_after="20s")]
    run = roll(parts)
    [successor] = run.pods.values()
    assert refusal(run) is None and successor.started - run.start >= run.times("evict")[0] + 20_000
    assert refusal(roll(parts, pod("q", "b", claim="x"))) == "volume"


def test_access_modes_are_recorded():
    claim, volume = disk("x")
    assert fact_of(Kind.PVC, claim).access_modes == fact_of(Kind.PV, volume).access_modes == ("ReadWriteOnce",)
