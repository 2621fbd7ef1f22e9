"""The roll that each provider must pass: nine nodes in three zones, with single replicas, a StatefulSet and a Job."""

import asyncio
import contextlib
import signal
from collections import Counter
from itertools import groupby

from tests.live.harness import NODES, PODS, running
from tests.live.objects import workload

ZONE = "topology.kubernetes.io/zone"
NO_SCALE_DOWN = "cluster-autoscaler.kubernetes.io/scale-down-disabled"
QUICK = {"sim.drainlog.dev/stop-after": "0s"}
DEPLOYMENTS = ("api", "shop", "mail")
PATIENCE = 300  # Cluster API's real controller paces its work


def to_image_v2(policy):
    """Makes a how-to's policy roll the nodes, a canary first."""
    policy["spec"] |= {"desiredNode": {"matchLabels": {"image": "v2"}}, "minDrainTime": "0s"}
    policy["spec"]["rollout"] |= {"canary": 1, "soak": "1s"}
    return policy


async def _note_outages(cluster, outages):
    """Follows every change of a pod, and notes each Deployment that one leaves with no Ready pod."""
    listed = await cluster.get(PODS)
    pods = {pod["metadata"]["uid"]: pod for pod in listed["items"]}
    async for event in cluster.watch(f"{PODS}?watch=true&resourceVersion={listed['metadata']['resourceVersion']}"):
        pods[event["object"]["metadata"]["uid"]] = event["object"]
        serving = {
            pod["metadata"]["labels"].get("app")
            for pod in pods.values()
            if "deletionTimestamp" not in pod["metadata"]
            and any(c["type"] == "Ready" and c["status"] == "True" for c in pod["status"].get("conditions", ()))
        }
        outages.update(set(DEPLOYMENTS) - serving)


@contextlib.asynccontextmanager
async def serving_workloads(cluster, zones):
    """Starts the workloads and gives the Job's pod. No Deployment may be without a Ready pod until the block ends."""
    slow = QUICK | {"sim.drainlog.dev/start-after": "300ms"}
    apps = [workload(app, annotations=slow, nodeSelector={ZONE: z}) for app, z in zip(DEPLOYMENTS, zones, strict=True)]
    template = workload("batch", restartPolicy="Never", nodeSelector={ZONE: zones[1]})["spec"]["template"]
    job = {"apiVersion": "batch/v1", "kind": "Job", "metadata": {"name": "batch"}, "spec": {"template": template}}
    await cluster.apply(*apps, workload("db", "StatefulSet", 3, QUICK), job)
    [batch] = [pod for pod in await running(cluster, 7) if pod["metadata"]["labels"]["app"] == "batch"]
    outages = set()
    watching = asyncio.create_task(_note_outages(cluster, outages))
    try:
        yield batch
        assert not watching.done() and outages == set()
    finally:
        watching.cancel()


async def held_by(drainlog, batch):
    """The Job holds its zone open, so what follows comes in the middle of the roll whatever the machine's speed."""
    statement = "SELECT FROM blockers WHERE pod = $1 AND until IS NULL"
    await drainlog.rows(statement, batch["metadata"]["name"], timeout=PATIENCE)


async def finish(cluster, batch):
    done = {"metadata": {"annotations": {"sim.drainlog.dev/run-for": "0s"}}}
    await cluster.patch(f"{PODS}/{batch['metadata']['name']}", done)


async def roll_groups_through_a_pause_and_a_failover(drainlog, policy, batch):
    """Gives the replica that leads at the end. Cluster Autoscaler is kept off the replacements only meanwhile."""

    async def shielded(wanted):
        nodes = (await cluster.get(NODES))["items"]
        return any(NO_SCALE_DOWN in node["metadata"].get("annotations", {}) for node in nodes) == wanted

    cluster, leader = drainlog.cluster, await drainlog.serve(policy)
    standby, _ = await asyncio.gather(drainlog.serve(policy, until="standing by"), held_by(drainlog, batch))
    await cluster.wait_for(lambda: shielded(True), 60)
    paused = await drainlog("pause", "web")
    assert paused.status == 0, paused.err
    await leader.stop(signal.SIGKILL)
    await standby.until("leading")
    await finish(cluster, batch)
    assert (await drainlog("resume", "web")).status == 0
    await drainlog.rows("SELECT FROM disruptions WHERE phase = 'Done' HAVING count(*) = 9", timeout=PATIENCE)
    await cluster.wait_for(lambda: shielded(False), 60)
    return standby


async def check_rolled(drainlog, zones, batch):
    """`zones` has the zone of each old node."""
    cluster = drainlog.cluster
    labels = [node["metadata"]["labels"] for node in (await cluster.get(NODES))["items"]]
    assert Counter((each[ZONE], each["image"]) for each in labels) == {(zone, "v2"): 3 for zone in zones.values()}
    drains = await drainlog.sql("SELECT node, phase, forced, started_at, ended_at FROM disruptions ORDER BY id")
    assert [(drain["phase"], drain["forced"]) for drain in drains] == [("Done", 0)] * 9
    turns = [list(group) for _, group in groupby(drains, lambda drain: zones[drain["node"]])]
    assert len(turns) == 3
    assert all(max(d["ended_at"] for d in turns[i]) <= turns[i + 1][0]["started_at"] for i in range(2))
    assert (await cluster.get("/apis/batch/v1/namespaces/default/jobs/batch"))["status"]["succeeded"] == 1
    assert batch["metadata"]["name"] not in {entry["name"] for entry in drainlog.sent("evict")}
