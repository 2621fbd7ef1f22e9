"""Writes a generated cluster as the manifests that a dump of it would hold."""

from collections import Counter

from benchmarks.race.provisioning import AGENT_CPU, AGENT_MEMORY, ZONES, App
from tests.karpenter.objects import POOL_LABEL, TYPE, node_pool, requirement
from tests.live.objects import pdb, policy, workload

ZONE, CAPACITY_TYPE, HOSTNAME = "topology.kubernetes.io/zone", "karpenter.sh/capacity-type", "kubernetes.io/hostname"
PLATFORM = {"kubernetes.io/arch": "amd64", "kubernetes.io/os": "linux"}
POOL = "web"
BUDGETS, NO_BUDGET = [{"nodes": "20%"}], [{"nodes": "0"}]
REVISION = {"pod-template-hash": "5d8f7c9b64"}
AGENT = App("agent", AGENT_CPU, AGENT_MEMORY, 0, 0, kind="DaemonSet")
STORAGE = {"accessModes": ["ReadWriteOnce"], "storageClassName": ""}
CLAIM = STORAGE | {"resources": {"requests": {"storage": "1Gi"}}}
CREATED, START = "2026-01-04T23:00:00Z", "2026-01-05T00:00:00Z"


def of_kind(manifests, *kinds):
    return [manifest for manifest in manifests if manifest["kind"] in kinds]


def dump(apps, offerings, machines, consolidate_after):
    scenario = {"start": START, "duration": "1h", "launchTime": "15s", "autoscale": True}
    found = [
        {"apiVersion": "drainlog.dev/v1alpha1", "kind": "Scenario", "metadata": {"name": "race"}, "spec": scenario},
        policy(POOL, nodePool=POOL, budgets=BUDGETS, offerings=[_offering(offering) for offering in offerings]),
        _pool(offerings, consolidate_after),
    ]
    owners = {}
    for app in (AGENT, *apps):
        found += (chain := _owners(app))
        owners[app.name] = chain[-1]
        if app.pdb:
            found.append(pdb(app.name, **app.pdb))
    numbers = Counter()
    for index, machine in enumerate(machines):
        found.append(_node(node := f"node-{index:02}", machine.offering))
        for app in (AGENT, *machine.pods):
            found.append(_pod(owners[app.name], numbers[app.name], node))
            if app.volume:
                found += _give_volume(found[-1], machine.offering.zone)
            numbers[app.name] += 1
    return found


def _room(offering):
    return {"cpu": f"{offering.cpu}m", "memory": f"{offering.memory}Mi", "pods": str(offering.pods)}


def _offering(offering):
    return {
        "instanceType": offering.name,
        "zone": offering.zone,
        "capacityType": offering.capacity_type,
        "price": offering.price,
        "allocatable": _room(offering),
        "labels": PLATFORM,
    }


def _pool(offerings, consolidate_after):
    requirements = [
        requirement(TYPE, *sorted({offering.name for offering in offerings})),
        requirement(CAPACITY_TYPE, *sorted({offering.capacity_type for offering in offerings})),
        requirement(ZONE, *ZONES),
    ]
    disruption = {"consolidateAfter": consolidate_after, "budgets": NO_BUDGET}
    pool = node_pool(POOL, requirements=requirements, disruption=disruption)
    return pool | {"metadata": _metadata("NodePool", POOL) | {"resourceVersion": "1"}}  # as one from a cluster has


def _metadata(kind, name):
    return {"name": name, "uid": f"{kind.lower()}-{name}", "creationTimestamp": CREATED}


def _owned_by(owner):
    reference = {key: owner[key] for key in ("apiVersion", "kind")} | {"controller": True}
    return {"ownerReferences": [reference | {key: owner["metadata"][key] for key in ("name", "uid")}]}


def _node(name, offering):
    labels = {HOSTNAME: name, POOL_LABEL: POOL, **PLATFORM}
    labels |= {TYPE: offering.name, ZONE: offering.zone, CAPACITY_TYPE: offering.capacity_type}
    metadata = _metadata("Node", name) | {"labels": labels}
    return {"apiVersion": "v1", "kind": "Node", "metadata": metadata, "status": {"allocatable": _room(offering)}}


def _pod_spec(app):
    requests = {"cpu": f"{app.cpu}m", "memory": f"{app.memory}Mi"}
    spec = {"containers": [{"name": "main", "image": "app", "resources": {"requests": requests}}]}
    siblings = {"labelSelector": {"matchLabels": {"app": app.name}}}
    if app.spread:
        spread = {
            "maxSkew": 1,
            "topologyKey": ZONE,
            "whenUnsatisfiable": "ScheduleAnyway" if app.soft else "DoNotSchedule",
        }
        spec["topologySpreadConstraints"] = [spread | siblings]
    if app.apart:
        term = {"topologyKey": HOSTNAME, **siblings}
        how, term = ("preferred", {"weight": 100, "podAffinityTerm": term}) if app.soft else ("required", term)
        spec["affinity"] = {"podAntiAffinity": {f"{how}DuringSchedulingIgnoredDuringExecution": [term]}}
    if app.zone:
        spec.setdefault("nodeSelector", {})[ZONE] = app.zone
    if app.on_demand:
        spec.setdefault("nodeSelector", {})[CAPACITY_TYPE] = "on-demand"
    if app.kind == "DaemonSet":
        spec["tolerations"] = [{"operator": "Exists"}]
    return spec


def _owners(app):
    """The app's workload, and then its ReplicaSet if it has one."""

    def owner(kind, name, labels):
        timing = {"sim.drainlog.dev/start-after": app.start_after, "sim.drainlog.dev/stop-after": "3s"}
        made = workload(app.name, kind, app.replicas, timing, **_pod_spec(app))
        made["spec"]["selector"]["matchLabels"] = made["spec"]["template"]["metadata"]["labels"] = labels
        return made | {"metadata": _metadata(kind, name) | {"labels": labels}}

    top = owner(app.kind, app.name, {"app": app.name})
    if app.kind == "StatefulSet":  # OnDelete, or it would replace the pods that it adopts, whose revision it lacks
        top["spec"] |= {"podManagementPolicy": "Parallel", "updateStrategy": {"type": "OnDelete"}}
    if app.volume:
        top["spec"]["volumeClaimTemplates"] = [{"metadata": {"name": "data"}, "spec": CLAIM}]
    if app.kind != "Deployment":
        return [top]
    replica_set = owner("ReplicaSet", f"{app.name}-{REVISION['pod-template-hash']}", {"app": app.name, **REVISION})
    replica_set["metadata"] |= _owned_by(top)
    return [top, replica_set]


def _pod(owner, number, node):
    template, prefix = owner["spec"]["template"], f"{owner['metadata']['name']}-"
    metadata = template["metadata"] | _metadata("Pod", f"{prefix}{number}") | {"generateName": prefix}
    spec = template["spec"] | {"nodeName": node}
    return {"apiVersion": "v1", "kind": "Pod", "metadata": metadata | _owned_by(owner), "spec": spec}


def _give_volume(pod, zone):
    """Gives the pod a claim, and returns that after its volume. No driver runs, so that needs no attaching."""
    name = f"data-{pod['metadata']['name']}"
    pod["spec"]["volumes"] = [{"name": "data", "persistentVolumeClaim": {"claimName": name}}]
    affinity = {"required": {"nodeSelectorTerms": [{"matchExpressions": [requirement(ZONE, zone)]}]}}
    volume = {"capacity": {"storage": "1Gi"}, "nfs": {"server": "nfs.invalid", "path": "/"}, "nodeAffinity": affinity}
    specs = {"PersistentVolume": STORAGE | volume, "PersistentVolumeClaim": CLAIM | {"volumeName": name}}
    return [
        {"apiVersion": "v1", "kind": kind, "metadata": _metadata(kind, name), "spec": spec}
        for kind, spec in specs.items()
    ]
