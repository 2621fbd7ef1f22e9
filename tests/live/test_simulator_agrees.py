"""Each file in scenarios/ gives the same requests, in the same order, in the simulator and on a real control plane.

The real side is judged by the API server's audit log and by what the machine service is asked. Compared are taints,
evictions, surges and their undoing, deletes with their grace, launches and terminations, each with its outcome.
Allowances:

- A pod's repeated refusals count once, as their number depends on timing. Pods are named by their workload.
- Requests that were decided in one batch are sent concurrently, so they are compared as a set.
- A real request may be later than the simulated one, since the machine may be busy, but not earlier.

All scenarios run at once under one `serve`, each with a namespace, a node label and node names of its own.
"""

import asyncio
import time
from copy import deepcopy
from itertools import groupby
from pathlib import Path
from typing import NamedTuple

import pytest

from drainlog.manifests.crd import policy_crd
from drainlog.manifests.files import iter_documents
from drainlog.model.units import SECOND, parse_duration
from drainlog.sandbox.kubelet import timestamp
from tests.live.harness import NODES, TAINT
from tests.machines import machine_service
from tests.scenario import ago, simulate

FILES = sorted((Path(__file__).parent / "scenarios").glob("*.yaml"))
POLICIES = "/apis/drainlog.dev/v1alpha1/disruptionpolicies"
COLLECTIONS = {"Node": NODES, "VolumeAttachment": "/apis/storage.k8s.io/v1/volumeattachments"}
ON_PODS = ("evict", "delete", "surge", "unsurge")
COMPARED = (*ON_PODS, "taint", "untaint", "launch", "discard", "terminate")
OUTCOMES = {200: "ok", 201: "ok", 404: "gone", 429: "refused"}
EARLY_SECONDS = 1.1  # the API's timestamps are rounded down to a second
PATIENCE_SECONDS = 30


class Request(NamedTuple):
    at: float  # seconds from the start
    action: str
    target: str
    outcome: str = "ok"
    detail: object = None  # the grace, or the instance type
    batch: int | None = None  # known only in the simulator

    def __str__(self):
        name = self.target.split("-")[0] if self.action in ON_PODS else self.target
        return f"{self.action} {name} {self.outcome} {self.detail or ''}".strip()


def without_repeats(requests):
    refused = set()
    for request in requests:
        if request.outcome == "refused":
            if (request.action, request.target) in refused:
                continue
            refused.add((request.action, request.target))
        yield request


def difference(simulated, real):
    """The first one, in words."""
    rest = list(real)
    for _, group in groupby(simulated, lambda request: request.batch):
        batch = list(group)
        sent, rest = rest[: len(batch)], rest[len(batch) :]
        if sorted(map(str, sent)) != sorted(map(str, batch)):
            return f"expected {list(map(str, batch))}, got {list(map(str, sent))}"
        if sent[0].at < batch[0].at - EARLY_SECONDS:
            return f"{sent[0]} came at {sent[0].at:.1f}s, not {batch[0].at:.1f}s"
    return f"{rest[0]} was not simulated" if rest else None


def seconds(duration):
    return parse_duration(duration) / SECOND


def path_of(target):
    """The path of a step's target. Pods are the only namespaced ones."""
    collection = COLLECTIONS.get(target["kind"]) or f"/api/v1/namespaces/{target['namespace']}/pods"
    return f"{collection}/{target['name']}"


class Case:
    def __init__(self, file, provider_url):
        self.name, self.provider_url = file.stem, provider_url
        scenario, *objects = (document.body for document in iter_documents(file))
        self.spec = scenario["spec"]
        self.policy, *self.objects = map(self.isolated, objects)
        self.steps = [self.isolated_step(step) for step in self.spec.pop("steps", [])]
        self.simulated = self.simulate()
        self.began = None

    def own(self, name):
        return f"{self.name}.{name}"

    def isolated(self, manifest):
        kind, metadata, spec = manifest["kind"], manifest["metadata"], manifest.setdefault("spec", {})
        label = {"scenario": self.name}
        if kind == "DisruptionPolicy":
            metadata["name"] = self.name
            spec["nodeSelector"]["matchLabels"] |= label
            spec["provider"] = {"type": "Webhook", "url": self.provider_url}
        elif kind in COLLECTIONS:
            metadata["name"] = self.own(metadata["name"])
        else:
            metadata["namespace"] = self.name
        if kind == "Node":
            metadata["labels"] = metadata.get("labels", {}) | label
            metadata.setdefault("creationTimestamp", ago("1h"))
        if "nodeName" in spec:
            spec["nodeName"] = self.own(spec["nodeName"])
        if "template" in spec:
            spec["template"]["spec"]["nodeSelector"] = label
        return manifest

    def isolated_step(self, step):
        if "apply" in step:
            self.isolated(step["apply"])
        elif "stopKubelet" in step:
            step["stopKubelet"] = self.own(step["stopKubelet"])
        else:
            target = step.get("patch") or step["delete"]
            if target["kind"] in COLLECTIONS:
                target["name"] = self.own(target["name"])
            else:
                target["namespace"] = self.name
        return step

    def simulate(self):
        run = simulate(deepcopy([self.policy, *self.objects, *self.steps]), **self.spec)
        log = run.simulation.controller.log
        batches = {id(entry.event): number for number, batch in enumerate(log) for entry in batch.entries}
        requests = (
            Request(
                sent.at / SECOND,
                sent.action,
                sent.pod.partition("/")[2] or sent.node,
                sent.outcome.value,
                sent.grace_seconds or sent.instance_type,
                batches[id(sent.decision)],
            )
            for sent in run.actions()
            if sent.action in COMPARED
        )
        return list(without_repeats(requests))

    def real(self, audit, machines):
        requests, tainted = [], set()
        for entry in sorted(audit, key=lambda entry: entry["time"]):
            at, name, code = entry["time"].timestamp() - self.began, entry["name"], entry["code"]
            outcome = OUTCOMES.get(code, str(code))
            if entry["resource"] == "events":
                continue
            if entry["namespace"] == self.name and entry["verb"] == "patch":
                detached = entry["body"]["metadata"]["labels"]["pod-template-hash"] is None
                if code != 409:
                    requests.append(Request(at, "surge" if detached else "unsurge", name, outcome))
            elif entry["namespace"] == self.name:
                requests.append(Request(at, entry["verb"], name, outcome, entry["body"].get("gracePeriodSeconds")))
            elif name.startswith(self.own("")) and entry["subresource"] is None and code != 409:  # 409: it reads again
                wanted = any(taint["key"] == TAINT for taint in entry["body"]["spec"]["taints"])
                if wanted != (name in tainted):
                    tainted ^= {name}
                    requests.append(Request(at, "taint" if wanted else "untaint", name, outcome))
        for call in machines.calls:
            node = call.body.get("node") or call.body.get("replaces") or ""
            if node.startswith(self.own("")):
                requests.append(
                    Request(call.at - self.began, call.body["action"], node, "ok", call.body.get("instanceType"))
                )
        return list(without_repeats(sorted(requests, key=lambda request: request.at)))


class Stage:
    """Plays cases on the real control plane."""

    def __init__(self, cluster, machines):
        self.cluster, self.machines = cluster, machines
        self._audit, self._read_at = [], 0

    def sent(self, case):
        if time.monotonic() > self._read_at + 0.25:  # every case polls, and the file is parsed whole
            self._audit, self._read_at = self.cluster.audit("drainlog"), time.monotonic()
        return case.real(self._audit, self.machines)

    async def prepare(self, case):
        await self.cluster.apply({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": case.name}})
        nodes = [manifest for manifest in case.objects if manifest["kind"] == "Node"]
        for node in sorted(nodes, key=lambda node: node["metadata"]["creationTimestamp"]):
            await self.create(node)
            await asyncio.sleep(1)  # so that their ages differ
        others = [manifest for manifest in case.objects if manifest not in nodes]
        await self.cluster.apply(*others)
        await asyncio.gather(*map(self.settled, others))

    async def create(self, manifest):
        if manifest["kind"] == "Node":
            await self.cluster.add_node(manifest["metadata"]["name"], manifest["metadata"]["labels"])
        else:
            await self.cluster.apply(manifest)

    async def settled(self, manifest):
        """Waits until its pods run and its PDB has counted them."""
        kind, metadata = manifest["kind"], manifest["metadata"]
        scope = f"namespaces/{metadata.get('namespace')}"

        async def so():
            pods = (await self.cluster.get(f"/api/v1/{scope}/pods?labelSelector=app={metadata['name']}"))["items"]
            if kind == "PodDisruptionBudget":
                budget = await self.cluster.get(f"/apis/policy/v1/{scope}/poddisruptionbudgets/{metadata['name']}")
                done = pods and budget["status"].get("currentHealthy") == len(pods)
            else:
                done = sum(pod["status"]["phase"] == "Running" for pod in pods) == manifest["spec"].get("replicas", 1)
            return done or await asyncio.sleep(0.3)

        if kind not in COLLECTIONS:
            await self.cluster.wait_for(so, 60, f"{scope}: {kind} {metadata['name']} settled")

    async def play(self, case):
        async def policy_read():
            return (await self.cluster.get(f"{POLICIES}/{case.name}")).get("status") or await asyncio.sleep(0.2)

        case.began = time.time()
        later = [step for step in case.steps if seconds(step["at"])]
        for step in case.steps[: len(case.steps) - len(later)]:
            await self.take(step)
        await self.cluster.apply(case.policy)
        await self.cluster.wait_for(policy_read, 60, f"policy {case.name} read")
        for step in later:
            await self.reach(case, seconds(step["at"]))
            await self.take(step)
        for launch in (request for request in case.simulated if request.action == "launch"):
            await self.reach(case, launch.at + seconds(case.spec["launchTime"]))
            for asked in self.machines.of("launch"):
                if asked["replaces"] == launch.target:
                    await self.cluster.add_node(case.own(asked["key"]), asked["labels"])
        await self.reach(case, seconds(case.spec["duration"]))

    async def reach(self, case, at):
        """Waits for that time, and for as many requests as the simulator had before it."""
        await asyncio.sleep(case.began + at - time.time())
        due, limit = sum(request.at < at for request in case.simulated), time.monotonic() + PATIENCE_SECONDS
        while len(self.sent(case)) < due and time.monotonic() < limit:
            await asyncio.sleep(0.1)

    async def take(self, step):
        if "apply" in step:
            await self.create(step["apply"])
        elif "stopKubelet" in step:
            self.cluster.silence(step["stopKubelet"])
        elif target := step.get("delete"):
            await self.cluster.delete(path_of(target))
        else:
            target = step["patch"]
            path, status = path_of(target), target["merge"].get("status", {})
            for condition in status.get("conditions", ()):
                condition["lastTransitionTime"] = timestamp()
            await self.cluster.patch(f"{path}/status" if status else path, target["merge"])


async def test_the_simulator_and_a_real_cluster_give_the_same_requests(cluster, drainlog):
    async with machine_service(cluster) as machines:
        machines.boots = False  # they register after the scenario's launchTime instead
        cases, stage = [Case(file, machines.url) for file in FILES], Stage(cluster, machines)
        assert len(cases) >= 10
        assert all(len(case.simulated) >= 2 for case in cases)
        await cluster.apply(policy_crd())
        await asyncio.gather(drainlog.serve(), *map(stage.prepare, cases))
        await asyncio.gather(*map(stage.play, cases))

    audit, differences = cluster.audit("drainlog"), {}
    for case in cases:
        real = case.real(audit, machines)
        for side, requests in (("simulated", case.simulated), ("real", real)):
            print(case.name, side, [f"{request.at:.1f}s {request}" for request in requests])
        differences[case.name] = difference(case.simulated, real)
    assert {name: text for name, text in differences.items() if text} == {}
    await drainlog.replays_exactly()


TAINTED, FIRST, SECOND_POD, FORCED = SIMULATED = (
    Request(0, "taint", "a", batch=1),
    Request(0, "evict", "api-1", "refused", batch=2),
    Request(0, "evict", "web-1", batch=2),
    Request(9, "delete", "api-1", "ok", 3, batch=3),
)


@pytest.mark.parametrize(
    ("real", "agrees"),
    [
        ([TAINTED, SECOND_POD, FIRST, FIRST, FORCED._replace(at=12)], True),
        ([FIRST, TAINTED, SECOND_POD, FORCED], False),
        ([TAINTED, FIRST, SECOND_POD], False),
        ([TAINTED, FIRST, SECOND_POD, SECOND_POD, FORCED], False),
        ([*SIMULATED, Request(12, "terminate", "a")], False),
        ([TAINTED, FIRST, SECOND_POD, FORCED._replace(detail=2)], False),
        ([TAINTED, FIRST, SECOND_POD, FORCED._replace(at=7)], False),
    ],
)
def test_the_comparison_notices_what_it_should(real, agrees):
    assert (difference(SIMULATED, without_repeats(real)) is None) == agrees
