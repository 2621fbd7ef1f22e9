"""Rebuilds a start on a real control plane: the same machines, and every pod on the node where the start has it."""

import asyncio
import json

from benchmarks.race.manifests import CAPACITY_TYPE, NO_BUDGET, ZONE, of_kind
from benchmarks.race.provisioning import RESERVED_CPU, RESERVED_MEMORY
from drainlog.model.units import parse_quantity
from tests.karpenter.objects import CLAIMS, HASH, NODE_CLASS, POOL_LABEL, TYPE, requirement
from tests.karpenter.peers import HASH_VERSION, conditions

PATIENCE_SECONDS = 300
KEPT_METADATA = ("name", "generateName", "namespace", "labels", "annotations")


class BadStart(Exception):
    """A start that cannot be raced."""


def only(start, kind):
    if len(found := of_kind(start, kind)) != 1:
        raise BadStart(f"A start needs exactly one {kind}, and this one has {len(found)}.")
    return found[0]


def fresh(manifest):
    """Leaves out what an API server gave the object, and its owners, which adopt it again."""
    metadata = {key: value for key, value in manifest["metadata"].items() if key in KEPT_METADATA}
    return {key: value for key, value in manifest.items() if key != "status"} | {"metadata": metadata}


def write_instance_types(start, path):
    """Writes the policy's offerings in the KWOK provider's format, so that both contenders buy from one list."""
    offerings, types = only(start, "DisruptionPolicy")["spec"].get("offerings", []), {}
    if not offerings or not all("zone" in offering and "price" in offering for offering in offerings):
        raise BadStart("The start's DisruptionPolicy needs offerings, each with a zone and a price.")
    for offering in offerings:
        name, room = offering["instanceType"], offering["allocatable"]
        capacity = {
            "cpu": f"{parse_quantity('cpu', str(room['cpu'])) + RESERVED_CPU}m",
            "memory": str(parse_quantity("memory", str(room["memory"])) + RESERVED_MEMORY * 2**20),
        }
        platform = {"architecture": "amd64", "operatingSystems": ["linux"]}
        entry = types.setdefault(name, {"name": name, "resources": room | capacity, "offerings": [], **platform})
        where = {ZONE: offering["zone"], CAPACITY_TYPE: offering.get("capacityType", "on-demand")}
        entry["offerings"].append(
            {"Price": offering["price"], "Requirements": [requirement(*pair) for pair in where.items()]}
        )
    path.write_text(json.dumps(list(types.values())))


async def until(probe, what):
    """Polls once a second: these probes list the whole cluster."""
    for _ in range(PATIENCE_SECONDS):
        if found := await probe():
            return found
        await asyncio.sleep(1)
    raise TimeoutError(f"{what}: not met within {PATIENCE_SECONDS} s")


async def stage(karpenter, start):
    """Leaves the NodePool with a budget of 0, so that nothing is disrupted yet."""
    cluster, pool = karpenter.cluster, fresh(only(start, "NodePool"))
    pool["metadata"].pop("annotations", None)
    pool["spec"] = pool["spec"] | {"disruption": pool["spec"]["disruption"] | {"budgets": NO_BUDGET}}
    for kind in ("Namespace", "PriorityClass", "DaemonSet", "PersistentVolume", "PersistentVolumeClaim"):
        await cluster.apply(*map(fresh, of_kind(start, kind)))
    names = await _launch(karpenter, await karpenter.pool(pool), of_kind(start, "Node"))

    pods = [fresh(pod) for pod in of_kind(start, "Pod") if not is_daemon(pod)]
    pods = [pod | {"spec": pod["spec"] | {"nodeName": names[pod["spec"]["nodeName"]]}} for pod in pods]
    await cluster.apply(*pods)
    for meta in (pod["metadata"] for pod in pods):  # the scheduler's binding leaves no record of who set nodeName
        path = f"/api/v1/namespaces/{meta.get('namespace', 'default')}/pods/{meta['name']}"
        await cluster.patch(path, {"metadata": {"managedFields": [{}]}})
    await until(lambda: _running_as(karpenter, pods), "the start's pods running")  # so their owners have seen them
    for kind in ("ReplicaSet", "StatefulSet", "Deployment", "PodDisruptionBudget"):
        await cluster.apply(*map(fresh, of_kind(start, kind)))

    launch_time = only(start, "Scenario")["spec"].get("launchTime", "60s")
    [ready] = (await cluster.get(NODE_CLASS))["status"]["conditions"]
    status = {"conditions": [ready | {"observedGeneration": ready["observedGeneration"] + 1}]}
    await cluster.patch(NODE_CLASS, {"spec": {"nodeRegistrationDelay": launch_time}, "status": status})
    return pods


async def check(karpenter, start, pods):
    """Raises unless the cluster is still the start."""
    if not await _running_as(karpenter, pods) or len(await karpenter.items(CLAIMS)) != len(of_kind(start, "Node")):
        raise BadStart("The cluster changed before the race began. Is the start at rest, with every pod on a node?")


def is_daemon(pod):
    return any(owner["kind"] == "DaemonSet" for owner in pod["metadata"].get("ownerReferences", []))


async def _running_as(karpenter, pods):
    def places(pods):
        return {(pod["metadata"]["name"], pod["spec"].get("nodeName")) for pod in pods}

    found = await karpenter.items("/api/v1/pods")
    running = all(pod["status"]["phase"] == "Running" for pod in found)
    return running and places(pod for pod in found if not is_daemon(pod)) == places(pods)


async def _launch(karpenter, pool, nodes):
    """Has Karpenter launch a machine like each node. Gives the new name for each old one."""
    claims = {f"start-{number:03}": node for number, node in enumerate(nodes)}
    await karpenter.cluster.apply(*(_claim(name, pool, node) for name, node in claims.items()))

    async def initialized():
        found = await karpenter.items(CLAIMS)
        return all(conditions(claim).get("Initialized") == "True" for claim in found) and found

    found = await until(initialized, "the start's machines")
    return {claims[claim["metadata"]["name"]]["metadata"]["name"]: claim["status"]["nodeName"] for claim in found}


def _claim(name, pool, node):
    meta, template = pool["metadata"], pool["spec"]["template"]
    pinned = [requirement(key, node["metadata"]["labels"][key]) for key in (TYPE, ZONE, CAPACITY_TYPE)]
    metadata = {
        "name": name,
        "labels": template.get("metadata", {}).get("labels", {}) | {POOL_LABEL: meta["name"]},
        "annotations": {key: meta["annotations"][key] for key in (HASH, HASH_VERSION)},
    }
    spec = template["spec"] | {"requirements": pinned}
    return {"apiVersion": "karpenter.sh/v1", "kind": "NodeClaim", "metadata": metadata, "spec": spec}
