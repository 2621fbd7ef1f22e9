"""Cluster API's core controller, and a stand-in for it. Both get their machines from a made-up cloud."""

import asyncio
import base64
import contextlib
import itertools
import json
import os
import traceback
from pathlib import Path

import aiohttp
import yaml

from drainlog.sandbox.client import ApiError, wait_for
from drainlog.sandbox.kubelet import timestamp
from drainlog.sandbox.ports import free_ports
from drainlog.sandbox.processes import Processes
from tests.cluster_api import objects
from tests.cluster_api.objects import (
    CLUSTER,
    CLUSTER_LABEL,
    DELETE_MACHINE,
    DEPLOYMENT_LABEL,
    GROUP,
    INFRA,
    PAUSED,
    REVISION,
    ZONE,
    annotated,
    annotations_of,
    deleting,
    infrastructure,
    name_of,
)
from tests.live.harness import NODES
from tests.sandbox.control_plane import control_plane

PASS_SECONDS = 0.03
RESYNC_SECONDS = 0.5
TEMPLATES = f"/apis/{INFRA}/v1/namespaces/default/testmachinetemplates"
SOLD_OUT = {"status": "False", "reason": "InstanceProvisionFailed", "message": "InsufficientInstanceCapacity"}


class Peer:
    def __init__(self, workload, version):
        self.workload, self.management, self.version = workload, workload, version
        self.offered = version  # the one that the gateway lets drainlog discover
        self.image = "v1"  # of the machines that start from now on
        self.sold_out = set()  # the names of MachineDeployments
        self.started, self.stopped = [], []  # the names of machines
        self.in_use = []  # the groups of the running test. The stand-in spends no time on others
        self._numbers = itertools.count(1)

    def path(self, plural, name=""):
        return f"/apis/{GROUP}/{self.version}/namespaces/default/{plural}/{name}".rstrip("/")

    async def items(self, path):
        return (await self.management.request("GET", path)).ok()["items"]

    async def get(self, plural, name):
        return await self.management.get(self.path(plural, name))

    async def patch(self, plural, name, patch):
        return await self.management.patch(self.path(plural, name), patch)

    async def machines(self, group):
        listed = await self.items(f"{self.path('machines')}?labelSelector={DEPLOYMENT_LABEL}={group}")
        return {name_of(machine): machine for machine in listed}

    async def size(self, group):
        return (await self.get("machinedeployments", group))["spec"]["replicas"]

    async def add_group(self, replicas, zone="a"):
        """Gives the name of a new MachineDeployment, and those of its Machines, which their Nodes share."""
        name = f"md{next(self._numbers)}"
        self.in_use.append(name)
        await self.add_template(name)
        await self.management.apply(objects.deployment(self.version, name, replicas, zone))
        return name, await self.settled(name, replicas)

    async def add_template(self, name):
        pass

    async def settled(self, group, size):
        """Waits until the group has so many replicas, Machines and Nodes, and gives their names."""

        async def so():
            machines = await self.machines(group)
            if any(deleting(each) or "nodeRef" not in each.get("status", {}) for each in machines.values()):
                return None
            sets = await self.items(f"{self.path('machinesets')}?labelSelector={DEPLOYMENT_LABEL}={group}")
            nodes = [await self.workload.get(f"{NODES}/{name}") for name in machines]
            return (
                len(machines) == sum(each["spec"]["replicas"] for each in sets) == await self.size(group) == size
                and all(node and f"{GROUP}/machine" in annotations_of(node) for node in nodes)
                and [sorted(machines)]
            )

        return (await wait_for(so, 60, f"{group} settled at {size}"))[0]

    @contextlib.asynccontextmanager
    async def reconciling(self):
        async def watch(path):
            while True:
                with contextlib.suppress(aiohttp.ClientError):  # a new CRD's storage is not ready at once
                    async for _ in self.management.watch(f"{path}?watch=true"):
                        changed.set()
                await asyncio.sleep(RESYNC_SECONDS)

        async def run():
            while True:
                with contextlib.suppress(TimeoutError):
                    async with asyncio.timeout(RESYNC_SECONDS):  # wait_for can swallow the cancellation that ends this
                        await changed.wait()
                changed.clear()
                try:
                    await self.reconcile()
                except ApiError:  # someone else wrote first, and the next pass sees it
                    pass
                except Exception:
                    traceback.print_exc()  # the test itself only times out
                    raise
                await asyncio.sleep(PASS_SECONDS)

        binding = objects.how_to("RoleBinding") | {"subjects": [{"kind": "User", "name": "limited"}]}
        await self.management.apply(objects.how_to("Role"), binding)
        changed = asyncio.Event()
        tasks = [asyncio.create_task(work) for work in (run(), *map(watch, self.watched()))]
        try:
            yield self
        finally:
            for task in tasks:
                task.cancel()
            for task in tasks:
                with contextlib.suppress(asyncio.CancelledError):
                    await task

    async def switch_on(self, machine):
        name = name_of(machine)
        if name not in self.started:
            self.started.append(name)
            labels = {"pool": "web", "image": self.image, "node.kubernetes.io/instance-type": "small"}
            labels[ZONE] = machine["spec"].get("failureDomain", "any")
            await self.workload.add_node(name, labels, provider_id=f"test://{name}")
        return f"test://{name}"

    def switch_off(self, name):
        if name in self.started and name not in self.stopped:
            self.stopped.append(name)
            self.workload.silence(name)


class RealClusterApi(Peer):
    """Runs in a management cluster of its own, with its admission and conversion webhooks."""

    MACHINES = f"/apis/{INFRA}/v1/namespaces/default/testmachines"

    @contextlib.asynccontextmanager
    async def running(self, folder):
        port, probes = free_ports(2)
        processes, binary = Processes(folder), Path(os.environ["CLUSTER_API_BIN"]).resolve()
        async with control_plane() as self.management:
            await self._install(Path(os.environ["CLUSTER_API_CRDS"]), port)
            flags = f"""--webhook-port={port} --webhook-cert-dir={self.management.root} --health-addr=127.0.0.1:{probes}
                --diagnostics-address=0 --profiler-address= --kubeconfig={self.management.kubeconfig()}
                --feature-gates=ClusterTopology=true"""
            processes.start(binary, flags.split())
            try:
                await self._add_cluster(processes)
                async with self.reconciling():
                    yield self
                processes.check()
            finally:
                processes.kill_all()

    async def _install(self, crds, port):
        def served_at(path):
            authority = base64.b64encode(self.management.ca_file.read_bytes()).decode()
            return {"url": f"https://127.0.0.1:{port}{path}", "caBundle": authority}

        for file in sorted(crds.glob("*.yaml")):
            crd = yaml.load(file.read_text(), yaml.CSafeLoader)
            webhook = {"conversionReviewVersions": ["v1"], "clientConfig": served_at("/convert")}
            crd["spec"]["conversion"] = {"strategy": "Webhook", "webhook": webhook}
            await self.management.apply(crd)
        for configuration in yaml.safe_load_all((crds / "../../webhook/manifests.yaml").read_text()):
            for webhook in configuration["webhooks"]:
                webhook["clientConfig"] = served_at(webhook["clientConfig"]["service"]["path"])
            await self.management.apply(configuration)
        kinds = ("TestCluster", "TestControlPlane", "TestMachine", "TestMachineTemplate")
        await self.management.apply(*(objects.crd(INFRA, "v1", kind) for kind in kinds))

    async def _add_cluster(self, processes):
        async def admitted():
            processes.check()
            with contextlib.suppress(ApiError):  # until its webhooks are served
                return await self.management.apply(objects.cluster(self.version))

        config = json.loads(self.workload.kubeconfig().read_text())
        secret = {"apiVersion": "v1", "kind": "Secret", "stringData": {"value": json.dumps(config)}}
        secret["metadata"] = {"name": f"{CLUSTER}-kubeconfig", "labels": {CLUSTER_LABEL: CLUSTER}}
        endpoint = {"controlPlaneEndpoint": {"host": "127.0.0.1", "port": int(self.workload.url.rpartition(":")[2])}}
        managed = {"externalManagedControlPlane": True, "initialization": {"controlPlaneInitialized": True}}
        await self.management.apply(
            secret,
            infrastructure("TestCluster", CLUSTER, spec=endpoint, status={"initialization": {"provisioned": True}}),
            infrastructure("TestControlPlane", CLUSTER, spec={}, status=managed),
        )
        await wait_for(admitted, 120, "the Cluster admitted")

    def watched(self):
        return [self.MACHINES]

    async def add_template(self, name):
        await self.management.apply(infrastructure("TestMachineTemplate", name, spec={"template": {"spec": {}}}))

    async def remove_template(self, name):
        await self.management.delete(f"{TEMPLATES}/{name}")

    async def reconcile(self):
        """Is the infrastructure provider."""
        for each in await self.items(self.MACHINES):
            name, status = name_of(each), each.get("status", {})
            if deleting(each):
                self.switch_off(name)
                await self.management.patch(f"{self.MACHINES}/{name}", {"metadata": {"finalizers": None}})
            elif each["metadata"]["labels"][DEPLOYMENT_LABEL] in self.sold_out:
                failed = {"conditions": [{"type": "Ready", "lastTransitionTime": timestamp(), **SOLD_OUT}]}
                if not status:
                    await self.management.patch(f"{self.MACHINES}/{name}", {"status": failed})
            elif "initialization" not in status and (machine := await self.get("machines", name)):
                await self.management.patch(f"{self.MACHINES}/{name}", {"metadata": {"finalizers": [f"{INFRA}/test"]}})
                status = {"initialization": {"provisioned": True}, "conditions": None}
                patch = {"spec": {"providerID": await self.switch_on(machine)}, "status": status}
                await self.management.patch(f"{self.MACHINES}/{name}", patch)


class StandIn(Peer):
    """Scales as the core controller does, from a cache of Machines that lags. It finishes no drain or rollout."""

    def __init__(self, workload, version):
        super().__init__(workload, version)
        self.stalled = set()  # "cache", or "deployments": what a busy controller has not got round to
        self._cache, self._no_template = [], set()

    @contextlib.asynccontextmanager
    async def running(self, folder):
        kinds = ("Cluster", "MachineDeployment", "MachineSet", "Machine")
        await self.management.apply(*(objects.crd(GROUP, self.version, kind) for kind in kinds))
        await self.management.apply(objects.cluster(self.version))
        async with self.reconciling():
            yield self

    def watched(self):
        return [self.path(plural) for plural in ("machinedeployments", "machinesets", "machines")]

    async def remove_template(self, name):
        self._no_template.add(name)

    async def _listed(self, plural):
        return await self.items(f"{self.path(plural)}?labelSelector={DEPLOYMENT_LABEL} in ({','.join(self.in_use)})")

    async def reconcile(self):
        if not self.in_use:
            return
        if "cache" not in self.stalled:
            self._cache = await self._listed("machines")
        await asyncio.gather(*map(self._run_machine, self._cache))
        sets = await self._listed("machinesets")  # fresher than the Machines
        for each in sets:
            await self._scale(each)
        if "deployments" not in self.stalled:
            for deployment in await self._listed("machinedeployments"):
                await self._roll(deployment, _owned(deployment, sets))

    async def _create(self, kind, owner, metadata, spec):
        controller = {key: owner[key] for key in ("apiVersion", "kind")} | {"controller": True}
        metadata |= {
            "generateName": f"{name_of(owner)}-",
            "labels": owner["spec"]["template"]["metadata"]["labels"],
            "ownerReferences": [controller | {"name": name_of(owner), "uid": owner["metadata"]["uid"]}],
        }
        body = {"apiVersion": owner["apiVersion"], "kind": kind, "metadata": metadata, "spec": spec}
        return (await self.management.request("POST", self.path(f"{kind.lower()}s"), body)).ok()

    async def _roll(self, deployment, sets):
        spec = deployment["spec"]
        newest = max(sets, key=lambda each: int(annotations_of(each)[REVISION]), default=None)
        if PAUSED in annotations_of(deployment):
            return
        if newest is None or newest["spec"]["template"] != spec["template"]:
            metadata = {"annotations": {REVISION: str(len(sets) + 1)}}
            await self._create("MachineSet", deployment, metadata, spec | {"replicas": 0 if sets else spec["replicas"]})
        elif len(sets) == 1 and newest["spec"]["replicas"] != spec["replicas"]:
            await self.patch("machinesets", name_of(newest), {"spec": {"replicas": spec["replicas"]}})

    async def _scale(self, machine_set):
        machines, spec = _owned(machine_set, self._cache), machine_set["spec"]
        surplus = len(machines) - spec["replicas"]  # a Machine that is being deleted counts
        if PAUSED in annotations_of(machine_set):
            return
        if machine_set["metadata"]["labels"][DEPLOYMENT_LABEL] in self._no_template:
            tense = "is" if surplus < 0 else "would be"
            said = {
                "type": "ScalingUp",
                "status": str(surplus < 0),
                "message": f"Scaling up {tense} blocked: no template",
            }
            if self.version == "v1beta1":
                said = {"type": "MachinesCreated", "status": str(surplus >= 0), "message": "cloning the template"}
            await self.patch("machinesets", name_of(machine_set), {"status": {"conditions": [said]}})
            if surplus < 0:
                return
        for _ in range(-surplus):
            metadata = {"finalizers": [f"machine.{GROUP}/test"]}
            self._cache.append(await self._create("Machine", machine_set, metadata, spec["template"]["spec"]))
        for machine in sorted(machines, key=_deletion_order)[: max(surplus, 0)]:
            if not deleting(machine):
                await self.management.delete(self.path("machines", name_of(machine)))

    async def _run_machine(self, machine):
        name, status, annotations = name_of(machine), machine.get("status", {}), annotations_of(machine)

        async def write(**patch):
            with contextlib.suppress(ApiError):  # it has gone
                await self.patch("machines", name, patch)

        if PAUSED in annotations:
            return
        if deleting(machine):
            if status.get("phase") != "Deleting":
                await write(status={"phase": "Deleting"})
            if not any(key.startswith(("pre-drain.delete.hook.", "pre-terminate.delete.hook.")) for key in annotations):
                self.switch_off(name)
                await self.workload.delete(f"{NODES}/{name}")
                await write(metadata={"finalizers": None})
        elif machine["metadata"]["labels"][DEPLOYMENT_LABEL] in self.sold_out and "nodeRef" not in status:
            await write(status={"conditions": [{"type": "InfrastructureReady", **SOLD_OUT}]})
        elif name not in self.started:
            await write(spec={"providerID": await self.switch_on(machine)})
            await write(status={"nodeRef": {"name": name}, "phase": "Running", "conditions": None})
            links = {"machine": name, "cluster-namespace": "default", "owner-kind": "MachineSet"}
            await self.workload.patch(f"{NODES}/{name}", annotated({f"{GROUP}/{k}": v for k, v in links.items()}))


def _owned(owner, candidates):
    uid = owner["metadata"]["uid"]
    return [each for each in candidates if any(o["uid"] == uid for o in each["metadata"].get("ownerReferences", ()))]


def _deletion_order(machine):
    healthy = "nodeRef" in machine.get("status", {})
    return (not deleting(machine), DELETE_MACHINE not in annotations_of(machine), healthy, name_of(machine))
