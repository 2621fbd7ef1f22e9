"""Karpenter itself, and a stand-in that does the little of its work that drainlog relies on."""

import asyncio
import contextlib
import json
import shutil
import zlib
from datetime import UTC, datetime, timedelta
from pathlib import Path

from drainlog.model.units import parse_duration
from drainlog.sandbox.client import ApiError, wait_for
from drainlog.sandbox.kubelet import timestamp
from drainlog.sandbox.ports import free_ports
from drainlog.sandbox.processes import Processes
from tests.karpenter.objects import (
    CLAIMS,
    DEADLINE,
    DO_NOT_DISRUPT,
    FINALIZER,
    HASH,
    KARPENTER_TAINT,
    LIFECYCLE,
    NODE_CLASS,
    POOL_LABEL,
    POOLS,
    SMALL,
    TYPE,
    crds,
    node_class,
    requirement,
)
from tests.live.harness import NODES, PODS

PASS_SECONDS = 0.2
HASH_VERSION = f"{HASH}-version"


def conditions(claim):
    return {condition["type"]: condition["status"] for condition in claim.get("status", {}).get("conditions", [])}


def lacks_a_label(claim, pool):
    """Whether the pool requires a label that neither the claim nor the cloud provider has set."""
    required = {r["key"] for r in pool["spec"]["template"]["spec"]["requirements"] if r["operator"] in ("In", "Exists")}
    return bool(required - {TYPE, *claim["metadata"]["labels"]})


class Peer:
    def __init__(self, cluster):
        self.cluster = cluster
        self.booting = False  # while set, no new machine becomes Ready

    @contextlib.asynccontextmanager
    async def running(self):
        await self.cluster.apply(*crds(), node_class())
        task = asyncio.create_task(self._run())
        try:
            yield self
        finally:
            task.cancel()
            with contextlib.suppress(asyncio.CancelledError):
                await task

    async def _run(self):
        while True:
            with contextlib.suppress(ApiError):  # someone else wrote first, and the next pass sees it
                await self.reconcile()
            await asyncio.sleep(PASS_SECONDS)

    async def items(self, path):
        return (await self.cluster.request("GET", path)).ok()["items"]

    async def pool(self, manifest):
        async def stamped():
            pool = await self.cluster.get(f"{POOLS}/{manifest['metadata']['name']}")
            return HASH in pool["metadata"].get("annotations", {}) and pool

        await self.cluster.apply(manifest)
        return await wait_for(stamped, 60, "the pool's hash")

    async def provision(self, name, pool, **machine):
        """A claim like those that Karpenter makes for pending pods. Gives its node's name."""
        meta, template = pool["metadata"], pool["spec"]["template"]
        metadata = {
            "name": name,
            "labels": template["metadata"]["labels"] | {POOL_LABEL: meta["name"], "team": "b", LIFECYCLE: "spot"},
            "annotations": {key: meta["annotations"][key] for key in (HASH, HASH_VERSION)},
        }
        pinned = {TYPE: SMALL, "karpenter.sh/capacity-type": "on-demand", "topology.kubernetes.io/zone": "test-zone-a"}
        spec = template["spec"] | {"requirements": [requirement(*pair) for pair in pinned.items()], **machine}
        await self.cluster.apply(
            {"apiVersion": "karpenter.sh/v1", "kind": "NodeClaim", "metadata": metadata, "spec": spec}
        )
        claim = await self.claim(name, lambda claim: conditions(claim).get("Initialized") == "True")
        return claim["status"]["nodeName"]

    async def claim(self, name, wanted):
        """Waits until the claim, or None if there is none, is as wanted."""

        async def so():
            claim = await self.cluster.get(f"{CLAIMS}/{name}")
            return [claim] if wanted(claim) else None

        return (await wait_for(so, 60, f"NodeClaim {name} as wanted"))[0]


class RealKarpenter(Peer):
    """Its KWOK provider only creates Node objects, so the sandbox's kubelet adopts them."""

    def __init__(self, cluster, binary, folder, user="admin", settings=()):
        super().__init__(cluster)
        self.user, self.settings, self.pid = user, settings, None
        self.binary, self.folder, self.adopted = Path(binary).resolve(), folder, set()

    @contextlib.asynccontextmanager
    async def running(self):
        metrics, probes = free_ports(2)
        settings = f"METRICS_PORT={metrics} HEALTH_PROBE_PORT={probes} DISABLE_LEADER_ELECTION=true".split()
        processes = Processes(self.folder)  # passes on no environment, and lets no child outlive the tests
        async with super().running():
            command = [f"KUBECONFIG={self.cluster.kubeconfig(self.user)}", *settings, *self.settings, str(self.binary)]
            processes.start(Path(shutil.which("env")), command)
            self.pid = processes.pid("env")
            try:
                yield self
                processes.check()
            finally:
                processes.kill_all()
                print((self.folder / "env.log").read_text())

    async def reconcile(self):
        for node in await self.items(NODES):
            if (name := node["metadata"]["name"]) not in self.adopted and not self.booting:
                await self.cluster.adopt_node(name)
                self.adopted.add(name)


class StandIn(Peer):
    """Launches, reports drift, and drains what is deleted. It never decides to remove a node."""

    def __init__(self, cluster):
        super().__init__(cluster)
        self._kept = {}  # by pod UID: the earliest deadline seen, which Karpenter's eviction queue never puts off

    async def reconcile(self):
        pools = {pool["metadata"]["name"]: pool for pool in await self.items(POOLS)}
        hashes = {name: await self._stamp(pool) for name, pool in pools.items()}
        for claim in await self.items(CLAIMS):
            meta = claim["metadata"]
            if "deletionTimestamp" in meta:
                await self._terminate(claim)
            elif not meta.get("finalizers"):
                await self._patch(claim, metadata={"finalizers": [FINALIZER]})
            elif not conditions(claim):
                await self._launch(claim)
            elif hashes[meta["labels"][POOL_LABEL]] != meta["annotations"][HASH] and "Drifted" not in conditions(claim):
                await self._report(claim, Initialized="Initialized", Drifted="NodePoolDrifted")
            elif lacks_a_label(claim, pools[meta["labels"][POOL_LABEL]]) and "Drifted" not in conditions(claim):
                await self._report(claim, Initialized="Initialized", Drifted="RequirementsDrifted")

    async def _patch(self, claim, **patch):
        await self.cluster.patch(f"{CLAIMS}/{claim['metadata']['name']}{'/status' * ('status' in patch)}", patch)

    async def _report(self, claim, status=None, **reasons):
        true = {"status": "True", "message": "", "lastTransitionTime": timestamp()}
        found = [{"type": kind, "reason": reason, **true} for kind, reason in reasons.items()]
        await self._patch(claim, status={**(status or {}), "conditions": found})

    async def _stamp(self, pool):
        meta, digest = pool["metadata"], str(zlib.crc32(json.dumps(pool["spec"]["template"]).encode()))
        if meta.get("annotations", {}).get(HASH) != digest:
            patch = {"metadata": {"annotations": {HASH: digest, HASH_VERSION: "v3"}}}
            await self.cluster.patch(f"{POOLS}/{meta['name']}", patch)
        return digest

    async def _launch(self, claim):
        meta = claim["metadata"]
        # KWOK takes a missing node class for a lack of capacity, and a cloud a device that the type lacks.
        devices = [name for name in claim["spec"].get("resources", {}).get("requests", {}) if "/" in name]
        if devices or await self.cluster.get(NODE_CLASS) is None:
            await self.cluster.delete(f"{CLAIMS}/{meta['name']}")
        elif not self.booting:
            name, requirements = f"node-{meta['name']}", claim["spec"]["requirements"]
            labels = {r["key"]: r["values"][0] for r in requirements if r["operator"] == "In"} | meta["labels"]
            labels["karpenter.sh/initialized"] = "true"
            await self.cluster.add_node(name, labels, annotations=meta["annotations"], provider_id=f"test://{name}")
            await self.cluster.patch(f"{NODES}/{name}", {"metadata": {"finalizers": [FINALIZER]}})
            await self._report(claim, {"nodeName": name, "providerID": f"test://{name}"}, Initialized="Initialized")

    async def _terminate(self, claim):
        meta, name = claim["metadata"], f"node-{claim['metadata']['name']}"
        node, deadline = await self.cluster.get(f"{NODES}/{name}"), meta["annotations"].get(DEADLINE)
        if node is None:
            await self._patch(claim, metadata={"finalizers": None})
        elif deadline is None and (period := claim["spec"].get("terminationGracePeriod")):
            at = datetime.fromisoformat(meta["deletionTimestamp"]) + timedelta(milliseconds=parse_duration(period))
            patch = {"resourceVersion": meta["resourceVersion"], "annotations": {DEADLINE: f"{at:%Y-%m-%dT%H:%M:%SZ}"}}
            await self._patch(claim, metadata=patch)
        elif "deletionTimestamp" not in node["metadata"]:
            taints = [*node["spec"].get("taints", []), {"key": KARPENTER_TAINT, "effect": "NoSchedule"}]
            await self.cluster.patch(f"{NODES}/{name}", {"spec": {"taints": taints}})
            await self.cluster.delete(f"{NODES}/{name}")
        elif pods := await self.items(f"{PODS}?fieldSelector=spec.nodeName={name}"):
            for pod in pods:
                await self._remove(pod, deadline and datetime.fromisoformat(deadline))
        else:
            await self.cluster.patch(f"{NODES}/{name}", {"metadata": {"finalizers": None}})

    async def _remove(self, pod, deadline):
        meta, now = pod["metadata"], datetime.now(UTC)
        deadline = self._kept[meta["uid"]] = min(filter(None, [deadline, self._kept.get(meta["uid"])]), default=None)
        path, left = f"{PODS}/{meta['name']}", deadline and (deadline - now).total_seconds()
        if "deletionTimestamp" in meta:
            if deadline and datetime.fromisoformat(meta["deletionTimestamp"]) > deadline:
                await self.cluster.delete(path, grace_seconds=max(1, int(left)))
        elif deadline and left < pod["spec"]["terminationGracePeriodSeconds"]:
            await self.cluster.delete(path, grace_seconds=max(1, int(left)))
        elif DO_NOT_DISRUPT not in meta.get("annotations", {}):
            eviction = {"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": meta["name"]}}
            await self.cluster.request("POST", f"{path}/eviction", eviction)
