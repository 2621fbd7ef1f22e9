import copy
import json

import msgspec
import pytest
from hypothesis import given
from hypothesis import strategies as st

from drainlog.manifests.builtin import MAX_ANNOTATION_CHARS, MAX_GRACE_SECONDS, UNKNOWN_CREATION
from drainlog.manifests.objects import KINDS, decode_fact, fact_of
from drainlog.model import names
from drainlog.model.facts import Kind, Owner
from drainlog.model.policy import Share
from drainlog.model.scheduling import NAME_FIELD, HostPort, Requirement
from drainlog.model.units import HOUR, parse_instant

NOON = "2026-01-05T12:00:00Z"


def read(kind, metadata=None, **body):
    obj = {"metadata": {"name": "a", "uid": "u", "creationTimestamp": NOON, **(metadata or {})}, **body}
    fact = decode_fact(kind, json.dumps(obj).encode())
    assert fact == fact_of(kind, obj) == decode_fact(kind, msgspec.Raw(json.dumps(obj).encode()))
    return fact


def needs(status=None, metadata=None, **spec):
    return read(Kind.POD, metadata, spec=spec, status=status or {}).needs


def cpu(amount, **fields):
    return {"name": "c", "resources": {"requests": {"cpu": amount}}, **fields}


def sidecar(amount):
    return cpu(amount, restartPolicy="Always")


def test_every_watched_kind_has_a_resource():
    assert {resource.kind for resource in KINDS.values()} == set(Kind) - {Kind.POLICY_FILE}


@pytest.mark.parametrize(
    ("spec", "requests"),
    [
        ({"containers": [cpu("100m"), cpu(0.5)]}, {"cpu": 600}),
        ({"containers": [cpu(1)], "initContainers": [cpu(3), cpu(2)]}, {"cpu": 3000}),
        ({"containers": [cpu(1)], "initContainers": [sidecar(1), cpu(3)]}, {"cpu": 4000}),
        ({"containers": [cpu(1)], "initContainers": [cpu(3), sidecar(1)]}, {"cpu": 3000}),
        ({"containers": [cpu(2)], "initContainers": [sidecar(1), sidecar(1)]}, {"cpu": 4000}),
        ({"containers": [cpu(1)], "resources": {"requests": {"cpu": 2}}, "overhead": {"cpu": "1m"}}, {"cpu": 2001}),
        ({"containers": [cpu(1)], "resources": {"limits": {"cpu": 4, "memory": "1Ki"}}}, {"cpu": 1000, "memory": 1024}),
        (
            {"containers": [{"resources": {"limits": {"a.io/gpu": 1, "cpu": 2}, "requests": {"cpu": 0}}}]},
            {"a.io/gpu": 1},
        ),
    ],
)
def test_effective_requests(spec, requests):
    assert needs(**spec).requests == requests


@pytest.mark.parametrize(("held", "expected"), [("3", 3000), ("1", 2000)])
def test_a_resize_takes_the_larger_amount(held, expected):
    assert needs({"containerStatuses": [cpu(held)]}, containers=[cpu("2")]).requests == {"cpu": expected}


def test_so_does_a_resize_of_the_whole_pod():
    status = {"allocatedResources": {"cpu": "3"}}
    assert needs(status, resources={"requests": {"cpu": "1"}}).requests == {"cpu": 3000}


def test_host_ports_come_from_sidecars_and_the_host_network():
    init = [{"ports": [{"hostPort": 1}]}, {"restartPolicy": "Always", "ports": [{"hostPort": 2, "hostIP": "0.0.0.0"}]}]
    containers = [{"ports": [{"containerPort": 3, "protocol": "UDP"}]}]
    assert needs(initContainers=init, containers=containers).ports == (HostPort(2),)
    assert needs(containers=containers, hostNetwork=True).ports == (HostPort(3, "UDP"),)


def test_claims_include_ephemeral_volumes():
    volumes = [{"persistentVolumeClaim": {"claimName": "data"}}, {"name": "tmp", "ephemeral": {}}, {"emptyDir": {}}]
    assert needs(volumes=volumes).claims == ("data", "a-tmp")


@pytest.mark.parametrize(
    ("spec", "why"),
    [
        ({"schedulerName": "volcano"}, "schedulerName"),
        ({"resourceClaims": [{"name": "gpu"}]}, "resourceClaims"),
        ({"schedulingGates": [{"name": "quota"}]}, "schedulingGates"),
        ({"volumes": [{"name": "d", "gcePersistentDisk": {"pdName": "d"}}]}, "gcePersistentDisk"),
        ({"tolerations": [{"key": "k", "operator": "Gt"}]}, "operator"),
        ({"containers": [cpu("lots")]}, "quantity"),
        ({"containers": "none"}, "unreadable"),
        ({"status": {"startTime": "yesterday"}}, "unreadable"),
    ],
)
def test_what_cannot_be_judged_is_named(spec, why):
    assert needs(**spec).unmodelled == (why,)


def test_label_keys_are_merged_once():
    def selector(*expressions):
        term = {"labelSelector": {"matchExpressions": expressions}, "matchLabelKeys": ["v"], "mismatchLabelKeys": ["t"]}
        affinity = {"podAntiAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": [term]}}
        return needs(metadata={"labels": {"v": "1", "t": "x"}}, affinity=affinity).anti_affinity[0].selector

    merged = selector(
        {"key": "v", "operator": "In", "values": ["1"]}, {"key": "t", "operator": "NotIn", "values": ["x"]}
    )
    assert selector() == merged == (Requirement("v", "In", ("1",)), Requirement("t", "NotIn", ("x",)))


def test_node_affinity_keeps_fields_and_drops_empty_terms():
    terms = [{}, {"matchFields": [{"key": "metadata.name", "operator": "In", "values": ["n"]}]}]
    affinity = {"nodeAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": terms}}}
    assert needs(affinity=affinity).node_affinity == ((Requirement(NAME_FIELD, "In", ("n",)),),)


def test_a_steered_pod_has_the_needs_of_its_siblings():
    def preferring(*nodes):
        fields = [[{"key": NAME_FIELD, "operator": "In", "values": [node]}] for node in nodes]
        terms = [{"weight": 100, "preference": {"matchFields": each}} for each in fields]
        return {"nodeAffinity": {"preferredDuringSchedulingIgnoredDuringExecution": terms}}

    steered = needs(metadata={"annotations": {names.STEERED_TO: "b"}}, affinity=preferring("a", "b"))
    assert steered is needs(affinity=preferring("a"))
    assert len(steered.soft_node_affinity) == 1


def test_a_preference_that_cannot_be_judged_does_not_keep_a_pod_from_moving():
    selector = {"matchExpressions": [{"key": "app", "operator": "Like"}]}
    read = needs(topologySpreadConstraints=[{"whenUnsatisfiable": "ScheduleAnyway", "labelSelector": selector}])
    assert (read.spread, len(read.soft_spread), read.unmodelled) == ((), 1, ())


def test_no_free_text_is_recorded():
    annotations = {"note": "secret", names.DO_NOT_DISRUPT: "x" * 10**6}
    container = {"image": "secret", "args": ["secret"], "env": [{"name": "secret", "value": "secret"}]}
    status = {"conditions": [{"type": "Ready", "status": "False", "message": "secret"}, {"type": "secret"}]}
    pod = read(Kind.POD, {"annotations": annotations}, spec={"containers": [container]}, status=status)
    assert b"secret" not in msgspec.json.encode(pod)
    assert len(pod.annotations[names.DO_NOT_DISRUPT]) == MAX_ANNOTATION_CHARS


def test_a_heartbeat_changes_no_fact():
    def node(beat, order):
        conditions = [{"type": name, "status": "True", "lastHeartbeatTime": beat, "message": beat} for name in order]
        return read(Kind.NODE, {"resourceVersion": beat}, status={"conditions": conditions})

    assert node("1", ["Ready", "DiskPressure"]) == node("2", ["DiskPressure", "Ready"])


@pytest.mark.parametrize(("written", "grace"), [(None, 30), (-5, 0), (2**63 - 1, MAX_GRACE_SECONDS)])
def test_grace_is_clamped(written, grace):
    pod = read(Kind.POD, spec={"terminationGracePeriodSeconds": written})
    assert (pod.grace_seconds, pod.phase, pod.needs.unmodelled) == (grace, "Pending", ())


def test_a_daemon_set_among_the_owners_wins():
    owners = [{"kind": "Job", "name": "j", "controller": True}, {"kind": "DaemonSet", "name": "d", "uid": "1"}]
    assert read(Kind.POD, {"ownerReferences": owners}).owner == Owner("DaemonSet", "d", "1")


def test_only_a_terminal_pod_has_finished():
    containers = [{"state": {"terminated": {"finishedAt": NOON}}}]
    assert read(Kind.POD, status={"phase": "Running", "containerStatuses": containers}).finished is None
    assert read(Kind.POD, status={"phase": "Failed", "containerStatuses": containers}).finished == parse_instant(NOON)


@pytest.mark.parametrize("odd", [b"\\u0000", b"\\ud800", b"\xff"])
def test_unstorable_characters_are_replaced(odd):
    pod = decode_fact(Kind.POD, b'{"metadata":{"name":"a","labels":{"k":"x%s"}},"spec":{"nodeName":"n"}}' % odd)
    assert (pod.labels, pod.node) == ({"k": "x\ufffd"}, "n")


@pytest.mark.parametrize("odd", [b"[" * 9000 + b'"]"' + b"]" * 9000, b"9" * 9000], ids=["deep", "long"])
def test_an_extreme_value_does_not_lose_the_pod(odd):
    assert decode_fact(Kind.POD, b'{"metadata":{"name":"a"},"spec":{"priority":%s,"nodeName":"n"}}' % odd).node == "n"


def test_misshapen_objects_are_read_in_the_way_that_disrupts_least():
    pod = read(Kind.POD, {"annotations": []}, spec={"tolerations": [{"key": {}, "operator": "Exists"}]})
    assert (pod.left_by_drains, pod.annotations) == (False, {names.DO_NOT_DISRUPT: "true"})
    node = read(Kind.NODE, {"annotations": 1, "creationTimestamp": "soon"})
    assert (node.held, node.created) == (True, UNKNOWN_CREATION)
    assert read(Kind.PDB, spec={"selector": "app"}).selector == ()


def test_pdb():
    pdb = read(Kind.PDB, {"generation": 2}, spec={"minAvailable": 1}, status={"observedGeneration": 1})
    assert (pdb.selector, pdb.min_available, pdb.stale) == (None, "1", True)


def test_zone_labels_of_a_volume_become_affinity():
    volume = read(Kind.PV, {"labels": {names.ZONE: "a__b"}}, spec={"hostPath": {}})
    assert (volume.node_affinity, volume.local) == (((Requirement(names.ZONE, "In", ("a", "b")),),), True)


@pytest.mark.parametrize("reason", ["DisruptionReason", "Drifted"])
def test_a_claims_cause_is_read_from_any_karpenter_version(reason):
    condition = {"type": "DisruptionReason", "status": "True", "reason": reason, "message": "Drifted"}
    claim = read(Kind.NODE_CLAIM, spec={"terminationGracePeriod": "4h0m0s"}, status={"conditions": [condition]})
    assert (claim.conditions[0].reason, claim.termination_grace_period) == ("Drifted", 4 * HOUR)


@pytest.mark.parametrize(
    ("about", "source", "reason", "kept"),
    [
        ("NodeClaim", "karpenter", "DisruptionTerminating", True),
        ("Node", "cluster-autoscaler", "ScaleDown", True),
        ("Pod", "karpenter", "Evicted", False),
        ("Node", "kubelet", "NodeReady", False),
        ("Node", "node-controller", "RemovingNode", False),
        ("Node", "drainlog", "DisruptionBlocked", False),
    ],
)
def test_only_autoscalers_events_are_kept(about, source, reason, kept):
    notice = read(
        Kind.KUBE_EVENT, involvedObject={"kind": about, "name": "n"}, reportingComponent=source, reason=reason
    )
    assert (notice is not None) == kept


TEXT = st.text(st.sampled_from("a1%\0\ud800é"), max_size=3)
JUNK = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False) | TEXT,
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(TEXT, inner, max_size=2),
    max_leaves=3,
)
EVERYTHING = {
    "metadata": {"labels": {"a": "b"}, "annotations": {names.HOLD: "true"}, "creationTimestamp": NOON, "generation": 1},
    "spec": {
        "containers": [cpu("1", ports=[{"hostPort": 1}])],
        "tolerations": [{"key": "k"}],
        "priority": 1,
        "selector": {"matchLabels": {"a": "b"}},
        "nodeSelector": {},
        "disruption": {"budgets": [{"nodes": "1"}]},
        "template": {"spec": {"expireAfter": "1h"}},
    },
    "status": {"phase": "Failed", "conditions": [{"type": "Ready", "status": "True", "lastTransitionTime": NOON}]},
}


def places(value):
    for key in list(value) if isinstance(value, dict) else range(len(value)) if isinstance(value, list) else ():
        yield value, key
        yield from places(value[key])


@given(st.data())
def test_no_object_raises_or_gives_a_fact_that_cannot_be_stored(data):
    obj = copy.deepcopy(EVERYTHING)
    for holder, key in data.draw(st.lists(st.sampled_from(list(places(obj))), min_size=1, max_size=4)):
        holder[key] = data.draw(JUNK)
    obj["metadata"] = {**(obj["metadata"] if isinstance(obj["metadata"], dict) else {}), "name": "a", "uid": "u"}
    for kind in sorted(set(Kind) - {Kind.POLICY_FILE, Kind.KUBE_EVENT}):
        for fact in (fact_of(kind, obj), decode_fact(kind, json.dumps(obj).encode())):
            stored = msgspec.json.encode(fact)
            assert (fact.name, fact.uid, b"\\u0000" in stored) == ("a", "u", False)
            assert msgspec.json.decode(stored, type=type(fact)) == fact


@pytest.mark.parametrize(
    ("policy", "completes"),
    [({}, False), *(({"restartPolicy": p}, p != "Always") for p in ("Always", "Never", "OnFailure", [1]))],
)
def test_a_pod_runs_to_completion_unless_it_is_known_to_be_restarted(policy, completes):
    assert read(Kind.POD, spec=policy).completes is completes


@pytest.mark.parametrize(("metadata", "resized"), [({}, False), ({"generation": 1}, False), ({"generation": 2}, True)])
def test_a_pod_whose_spec_has_changed_may_differ_from_its_template(metadata, resized):
    assert read(Kind.POD, metadata).resized is resized


@pytest.mark.parametrize(
    ("strategy", "share"),
    [
        ({}, Share(25, True)),
        ({"rollingUpdate": {"maxUnavailable": 2}}, Share(2)),
        ({"rollingUpdate": {"maxUnavailable": "100%"}}, Share(100, True)),
        *(({"rollingUpdate": {"maxUnavailable": bad}}, Share(0)) for bad in ("some", -1, [1])),
        ({"type": "Recreate"}, Share(0)),
    ],
)
def test_what_a_deployments_rollout_may_take_away(strategy, share):
    assert read(Kind.DEPLOYMENT, spec={"strategy": strategy}).max_unavailable == share


@pytest.mark.parametrize("kind", [Kind.DEPLOYMENT, Kind.STATEFUL_SET, Kind.REPLICA_SET])
def test_what_a_controller_wants(kind):
    template = {"spec": {"containers": [cpu("100m"), cpu(1)]}}
    fact = read(kind, spec={"replicas": 3, "minReadySeconds": 20, "template": template})
    assert (fact.replicas, fact.min_ready_seconds, fact.requests) == (3, 20, {"cpu": 1100})


def test_a_deployment_speaks_for_its_replica_sets_and_for_a_pod_that_is_detached():
    owners = {"ownerReferences": [{"kind": "Deployment", "name": "api", "uid": "d", "controller": True}]}
    assert read(Kind.REPLICA_SET, owners) is None
    assert read(Kind.POD, owners).owner == Owner("Deployment", "api", "d")
    pod = read(Kind.POD, owners | {"annotations": {names.DETACHED_FROM: "api-7d9f/r"}})
    assert (pod.detached, pod.owner) == (True, Owner("ReplicaSet", "api-7d9f", "r"))


def test_a_node_is_read_although_its_vm_event_names_an_impossible_year():
    message = f"Preempt Scheduled: 02 Mar {'9' * 20} 19:01:45 GMT"
    node = read(Kind.NODE, status={"conditions": [{"type": names.VM_EVENT, "status": "True", "message": message}]})
    assert node.conditions[0].reason == "Preempt"
