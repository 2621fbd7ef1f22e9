"""Random pods on random clusters, judged by `fit` and by the real kube-scheduler.

Each node alone has an extended resource, and a probe asks for it. Unlike node affinity, that pins
the probe without changing the domains of its spread. A probe that is bound stays, as a neighbour of
the later ones.
"""

import asyncio
import contextlib
import json
import random
from collections import Counter

from drainlog.manifests.objects import decode_fact
from drainlog.model.facts import Kind
from drainlog.model.names import HOSTNAME, UNSCHEDULABLE_TAINT, ZONE
from drainlog.scheduling.snapshot import ClusterSnapshot
from tests import scenario

SEEDS = (1, 2)
PROBES = 200  # for each seed
NODES = 6
PODS = "/api/v1/namespaces/default/pods"
LAG_SECONDS = 10  # for the scheduler to catch up, before its refusal counts as a disagreement
NAMESPACES = {"default": {}, "blue": {"team": "blue"}}
APPS, ZONES, TOPOLOGIES = ("a", "b", "c", "d"), ("z1", "z2", "z3"), (HOSTNAME, HOSTNAME, ZONE, "rack")
KINDS = {"resources", "taint", "cordoned", "node-affinity", "pod-affinity", "pod-anti-affinity", "spread"}
KINDS |= {"host-port", "volume"}


def expression(key, operator, *values):
    return {"key": key, "operator": operator, "values": list(values)}


def node_expression(rng):
    return rng.choice(
        [
            expression(ZONE, "In", *rng.sample(ZONES, 2)),
            expression(ZONE, "NotIn", rng.choice(ZONES)),
            expression("rack", rng.choice(["Exists", "DoesNotExist"])),
            expression("rack", rng.choice(["Gt", "Lt"]), str(rng.randint(1, 3))),
        ]
    )


def pod_term(rng, app, spread=False):
    selector = rng.choice(
        [
            *[{"matchLabels": {"app": app}}] * 4,
            {"matchLabels": {"app": rng.choice(APPS), "rev": rng.choice("12")}},
            {"matchExpressions": [expression("app", "In", *rng.sample(APPS, 2))]},
            {"matchExpressions": [expression("app", "NotIn", *rng.sample(APPS, 3)), expression("rev", "Exists")]},
            {} if spread else {"matchLabels": {"app": "nobody"}},
            None,
        ]
    )
    term = {"topologyKey": rng.choice(TOPOLOGIES), "labelSelector": selector}
    if selector and "rev" not in json.dumps(selector) and rng.random() < 0.3:
        term["matchLabelKeys" if spread or rng.random() < 0.5 else "mismatchLabelKeys"] = ["rev"]
    if spread:
        policies = {key: rng.choice(["Honor", "Ignore"]) for key in ("nodeAffinityPolicy", "nodeTaintsPolicy")}
        limits = {"maxSkew": rng.choice([1, 1, 2]), "minDomains": rng.choice([None, None, 2, 4])}
        return term | policies | limits | {"whenUnsatisfiable": "DoNotSchedule"}
    blue = {"matchLabels": {"team": "blue"}}
    return term | rng.choice([{}, {}, {"namespaces": ["blue"]}, {"namespaceSelector": {}}, {"namespaceSelector": blue}])


def container(rng, name, **more):
    cpu = rng.choice([10, 20, 50, 100, 100, 700])
    return {"name": name, "image": "none", "resources": {"requests": {"cpu": f"{cpu}m", "memory": "64Mi"}}, **more}


def probe(rng, name, node):
    def sometimes(chance):
        return rng.random() < chance

    app, main = rng.choice(APPS), container(rng, "main")
    main["resources"]["limits"] = {f"test.example/{node}": "1"}
    spec = {"containers": [main], "affinity": {}, "tolerations": []}
    if sometimes(0.1):
        main["resources"]["limits"]["test.example/gpu"] = "1"
    if sometimes(0.3):
        policies = [rng.choice([None, "Always"]) for _ in range(rng.randint(1, 2))]
        spec["initContainers"] = [container(rng, f"init{i}", restartPolicy=p) for i, p in enumerate(policies)]
    elif sometimes(0.1):
        spec["resources"] = {"requests": {"cpu": "900m"}}
    elif sometimes(0.1):
        spec["runtimeClassName"] = "heavy"
    if sometimes(0.7):
        spec["tolerations"].append(
            rng.choice(
                [
                    {"operator": "Exists"},
                    {"key": "team", "operator": "Exists"},
                    {"key": "team", "value": rng.choice("xy"), "effect": rng.choice(["NoSchedule", "NoExecute"])},
                    {"key": UNSCHEDULABLE_TAINT, "operator": "Exists"},
                ]
            )
        )
    if sometimes(0.06):
        spec["nodeSelector"] = {ZONE: rng.choice(ZONES)}
    if sometimes(0.2):
        terms = [{"matchExpressions": [node_expression(rng) for _ in range(rng.randint(1, 2))]} for _ in range(2)]
        if sometimes(0.3):
            terms[0] = {"matchFields": [expression("metadata.name", rng.choice(["In", "NotIn"]), node)]}
        required = {"nodeSelectorTerms": terms}
        spec["affinity"]["nodeAffinity"] = {"requiredDuringSchedulingIgnoredDuringExecution": required}
    for field, chance in (("podAffinity", 0.2), ("podAntiAffinity", 0.12)):
        if sometimes(chance):
            terms = [pod_term(rng, app) for _ in range(rng.choice([1, 1, 2]))]
            spec["affinity"][field] = {"requiredDuringSchedulingIgnoredDuringExecution": terms}
    if sometimes(0.4):
        spreads = [pod_term(rng, app, spread=True) for _ in range(rng.choice([1, 1, 2]))]
        spec["topologySpreadConstraints"] = list({spread["topologyKey"]: spread for spread in spreads}.values())
    if sometimes(0.3):
        address, protocol = rng.choice(["", "0.0.0.0", "127.0.0.1", "127.0.0.2"]), rng.choice(["TCP", "TCP", "UDP"])
        main["ports"] = [{"containerPort": 80, "hostPort": 8000, "hostIP": address, "protocol": protocol}]
    if sometimes(0.15):
        spec["volumes"] = [{"name": "data", "persistentVolumeClaim": {"claimName": f"data-{rng.randrange(2)}"}}]
    metadata = {
        "name": name,
        "namespace": rng.choice(["default", "default", "blue"]),
        "labels": {"app": app, "rev": rng.choice("12")},
        "annotations": {"sim.drainlog.dev/start-after": "Never", "sim.drainlog.dev/stop-after": "Never"},
    }
    return {"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": spec}


def storage(rng, namespace, index):
    name, terms = f"{namespace}-{index}", [{"matchExpressions": [node_expression(rng)]}]
    common = {"accessModes": ["ReadWriteMany"], "storageClassName": ""}
    volume = common | {"capacity": {"storage": "1Gi"}, "csi": {"driver": "test.example", "volumeHandle": name}}
    volume |= {"nodeAffinity": {"required": {"nodeSelectorTerms": terms}}}
    claim = common | {"resources": {"requests": {"storage": "1Gi"}}, "volumeName": name}
    bound = {"name": f"data-{index}", "namespace": namespace}
    return [
        {"apiVersion": "v1", "kind": "PersistentVolume", "metadata": {"name": name}, "spec": volume},
        {"apiVersion": "v1", "kind": "PersistentVolumeClaim", "metadata": bound, "spec": claim},
    ]


async def build(cluster, rng):
    heavy = {"apiVersion": "node.k8s.io/v1", "kind": "RuntimeClass", "metadata": {"name": "heavy"}, "handler": "heavy"}
    await cluster.apply(heavy | {"overhead": {"podFixed": {"cpu": "400m"}}})
    for name, labels in NAMESPACES.items():
        if labels:
            await cluster.apply({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": name, "labels": labels}})
    volumes, claims = zip(*(storage(rng, name, index) for name in NAMESPACES for index in range(2)), strict=True)
    await cluster.apply(*volumes)
    nodes = []
    for index in range(NODES):
        labels = {ZONE: rng.choice(ZONES)} if index else {}
        labels |= {"rack": str(rng.randint(1, 3))} if rng.random() < 0.8 else {}
        effect = {1: "NoSchedule", 2: rng.choice(["NoExecute", "PreferNoSchedule"])}.get(index)
        room = {"cpu": rng.choice("348"), "pods": rng.choice(["12", "110", "110"]), f"test.example/n{index}": "1000"}
        room |= {"test.example/gpu": "2"} if index % 2 else {}
        taints = [{"key": "team", "value": "x", "effect": effect}] if effect else []
        nodes.append(cluster.add_node(f"n{index}", labels, allocatable=room, taints=taints))
    await asyncio.gather(*nodes)
    await cluster.patch("/api/v1/nodes/n3", {"spec": {"unschedulable": True}})

    async def cordon_became_a_taint():
        return (await cluster.get("/api/v1/nodes/n3"))["spec"].get("taints")

    async def claims_are_bound():
        listed = (await cluster.get("/api/v1/persistentvolumeclaims"))["items"]
        unbound = [claim["metadata"] for claim in listed if claim["status"]["phase"] != "Bound"]
        for meta in unbound:  # or the controller looks at it again only after 15 s
            path = f"/api/v1/namespaces/{meta['namespace']}/persistentvolumeclaims/{meta['name']}"
            await cluster.patch(path, {"metadata": {"annotations": {"nudge": meta["resourceVersion"]}}})
        await asyncio.sleep(0.3 if unbound else 0)  # a nudge during its write would be a conflict
        return not unbound

    await cluster.apply(*claims)
    await cluster.wait_for(cordon_became_a_taint)
    await cluster.wait_for(claims_are_bound, 60)
    snapshot = ClusterSnapshot()
    for kind, path in {
        Kind.NODE: "nodes",
        Kind.NAMESPACE: "namespaces",
        Kind.PV: "persistentvolumes",
        Kind.PVC: "persistentvolumeclaims",
    }.items():
        for item in (await cluster.get(f"/api/v1/{path}"))["items"]:
            snapshot.add(fact(kind, item))
    return snapshot


def fact(kind, manifest):
    return decode_fact(kind, json.dumps(manifest).encode())


async def verdict(cluster, created, patient):
    """The pod once it is bound, or refused. A refusal is waited out if `patient`."""
    meta, pod = created["metadata"], created
    query = f"watch=true&fieldSelector=metadata.name={meta['name']}&resourceVersion={meta['resourceVersion']}"
    with contextlib.suppress(TimeoutError):
        async with (
            asyncio.timeout(None) as limit,
            contextlib.aclosing(cluster.watch(f"/api/v1/namespaces/{meta['namespace']}/pods?{query}")) as events,
        ):
            async for event in events:
                pod = event["object"]
                if pod["spec"].get("nodeName") or (pod["status"].get("conditions") and not patient):
                    break
                if pod["status"].get("conditions"):
                    limit.reschedule(limit.when() or asyncio.get_running_loop().time() + LAG_SECONDS)
    return pod


async def test_fit_and_the_scheduler_agree(cluster):
    verdicts, too_strict = Counter(), []
    for seed in SEEDS:
        if verdicts:
            await cluster.reset()
        rng = random.Random(seed)
        snapshot = await build(cluster, rng)
        for index in range(PROBES):
            node, leaves = f"n{rng.randrange(NODES)}", rng.random()
            manifest = probe(rng, f"probe-{index}", node)
            pods = f"/api/v1/namespaces/{manifest['metadata']['namespace']}/pods"
            created = (await cluster.request("POST", pods, manifest)).ok()
            refusal = snapshot.filter_for(fact(Kind.POD, created)).refusal(snapshot.nodes[node])
            pod, path = await verdict(cluster, created, patient=refusal is None), f"{pods}/probe-{index}"
            bound = bool(pod["spec"].get("nodeName"))
            assert bound or refusal, f"seed {seed}: it does not fit: {pod['status']}\n{json.dumps(manifest)}"
            verdicts[refusal.kind if refusal else "fits"] += 1
            if bound and refusal:
                too_strict.append((seed, index, refusal))
            if not bound or leaves < 0.2:
                await cluster.delete(path, grace_seconds=0)
            elif leaves < 0.4:  # it stays as a terminating pod, which counts for all but spread
                await cluster.delete(path, grace_seconds=3600)
                snapshot.add(fact(Kind.POD, await cluster.get(path)))
            else:
                snapshot.add(fact(Kind.POD, pod))
    print(dict(verdicts))
    assert too_strict == []
    assert verdicts.total() / 5 < verdicts["fits"] < verdicts.total() * 4 / 5
    assert {kind for kind, count in verdicts.items() if count >= 5} == {"fits", *KINDS}


class Probes:
    """Puts pods to the scheduler one by one, on a cluster with the one node `n`, and compares each verdict."""

    COLLECTIONS = (
        (Kind.NODE, "/api/v1/nodes"),
        (Kind.POD, "/api/v1/pods"),
        (Kind.PV, "/api/v1/persistentvolumes"),
        (Kind.PVC, "/api/v1/persistentvolumeclaims"),
        (Kind.CSI_NODE, "/apis/storage.k8s.io/v1/csinodes"),
        (Kind.ATTACHMENT, "/apis/storage.k8s.io/v1/volumeattachments"),
    )

    def __init__(self, cluster):
        self.cluster = cluster

    async def create(self, name, **options):
        options = {"owner": None, "start_after": "Never", "stop_after": "Never"} | options
        return (await self.cluster.request("POST", PODS, scenario.pod(name, **options))).ok()

    async def refusal(self, name, **options):
        snapshot = ClusterSnapshot()
        for kind, path in self.COLLECTIONS:
            for item in (await self.cluster.get(path))["items"]:
                snapshot.add(fact(kind, item))
        created = await self.create(name, **options)
        refusal = snapshot.filter_for(fact(Kind.POD, created)).refusal(snapshot.nodes["n"])
        pod = await verdict(self.cluster, created, patient=refusal is None)
        assert bool(pod["spec"].get("nodeName")) == (refusal is None), (refusal, pod["status"])
        if refusal:
            await self.cluster.delete(f"{PODS}/{name}", grace_seconds=0)
        return refusal and refusal.kind


def bound_disk(name, mode):
    common = {"accessModes": [mode], "storageClassName": ""}
    volume = common | {"capacity": {"storage": "1Gi"}, "csi": {"driver": "test.example", "volumeHandle": name}}
    claim = common | {"resources": {"requests": {"storage": "1Gi"}}, "volumeName": name}
    bound = {"namespace": "default", "annotations": {"pv.kubernetes.io/bind-completed": "yes"}}
    return [
        scenario.manifest("v1", "PersistentVolume", name, spec=volume),
        scenario.manifest("v1", "PersistentVolumeClaim", name, bound, spec=claim),
    ]


async def test_they_agree_on_attach_limits_and_claims_for_one_pod(cluster):
    probes, storage = Probes(cluster), "storage.k8s.io/v1"
    await cluster.add_node("n")
    driver = {"name": "test.example", "nodeID": "n", "allocatable": {"count": 3}}
    attached = {"attacher": "test.example", "nodeName": "n", "source": {"persistentVolumeName": "left"}}
    modes = {"own": "ReadWriteOncePod", "shared": "ReadWriteMany", "left": "ReadWriteOnce", "extra": "ReadWriteOnce"}
    await cluster.apply(scenario.manifest(storage, "CSINode", "n", spec={"drivers": [driver]}))
    for name, mode in modes.items():
        await cluster.apply(*bound_disk(name, mode))
    await cluster.apply(scenario.manifest(storage, "VolumeAttachment", "left", spec=attached))
    try:
        assert await probes.refusal("first", claim="own") is None
        assert await probes.refusal("second", claim="own") == "volume"
        assert await probes.refusal("reader", claim="shared") is None
        assert await probes.refusal("writer", claim="shared") is None
        assert await probes.refusal("fourth", claim="extra") == "attach-limit"
        await cluster.delete(f"/apis/{storage}/volumeattachments/left")
        assert await probes.refusal("third", claim="extra") is None
    finally:
        await cluster.delete(f"/apis/{storage}/csinodes/n")


async def test_they_agree_on_nominated_room_and_on_who_chose_a_node(cluster):
    probes = Probes(cluster)
    await cluster.add_node("n", allocatable={"cpu": "4"})
    owners = {"ownerReferences": [{"apiVersion": "v1", "kind": "Store", "name": "s", "uid": "s", "controller": True}]}
    assert await probes.refusal("victim", cpu=1, metadata=owners) is None
    assert not fact(Kind.POD, await cluster.get(f"{PODS}/victim")).needs.pinned
    assert fact(Kind.POD, await probes.create("pinned", node="n", metadata=owners)).needs.pinned

    await probes.create("big", cpu="3500m", priorityClassName="system-cluster-critical")

    async def nominated():
        return fact(Kind.POD, await cluster.get(f"{PODS}/big")).nominated

    await cluster.wait_for(nominated)
    assert await probes.refusal("small", cpu=1) == "nominated"
    assert await probes.refusal("urgent", cpu=1, priorityClassName="system-node-critical") is None
