"""The how-to "EKS with Cluster Autoscaler", with its policy and its IAM policy, against the fake of AWS."""

import asyncio
import contextlib
import os
from collections import Counter

import yaml

from tests.aws.fake import LAUNCH, TERMINATE, ZONES, Dropped, fake_aws
from tests.live.harness import NODES, running
from tests.live.objects import workload
from tests.test_manual import ROOT, blocks

ZONE = "topology.kubernetes.io/zone"
LABELS = {"eks.amazonaws.com/nodegroup": "web", "node.kubernetes.io/instance-type": "m5.large"}
NO_SCALE_DOWN = "cluster-autoscaler.kubernetes.io/scale-down-disabled"


async def join(cluster, instance, image):
    instance.state, instance.listed = "InService", True
    labels = LABELS | {ZONE: instance.zone, "image": image}
    await cluster.add_node(instance.id, labels, provider_id=instance.provider_id)


async def boot_and_stop_machines(cluster, aws):
    """Instances stay Terminating, as under a lifecycle hook, so that a second termination would shrink the group."""
    while True:
        for instance in list(aws.instances.values()):
            if instance.state == "Pending":
                await join(cluster, instance, "v2")
            elif instance.state == "Terminating":
                instance.state = "Terminating:Wait"
                cluster.silence(instance.id)
                await cluster.delete(f"{NODES}/{instance.id}")
        await asyncio.sleep(0.05)


async def test_a_group_is_rolled_zone_by_zone_through_a_kill_before_and_after_each_change(cluster, drainlog):
    def kill():
        drainlog.replicas[-1].process.kill()
        killed.put_nowait(None)
        raise Dropped

    policy = yaml.safe_load(blocks(ROOT / "docs/eks.md", "yaml")[-1])
    policy["spec"] |= {"desiredNode": {"matchLabels": {"image": "v2"}}, "minDrainTime": "0s"}
    killed = asyncio.Queue()
    async with fake_aws() as aws:
        aws.add_group(MinSize=2, MaxSize=3)
        old = [aws.add_instance(zone) for zone in ZONES[:2]]
        await asyncio.gather(*(join(cluster, instance, "v1") for instance in old))
        await cluster.apply(workload("api", replicas=2, annotations={"sim.drainlog.dev/stop-after": "0s"}))
        await running(cluster, 2)
        for script in (aws.before, aws.after):
            script[LAUNCH].append(kill)
            script[TERMINATE].append(kill)
        machines = asyncio.create_task(boot_and_stop_machines(cluster, aws))
        try:
            for _ in range(4):
                await drainlog.serve(policy, until=None, env={"AWS_ENDPOINT_URL": aws.url})
                await asyncio.wait_for(killed.get(), 90)
            await drainlog.serve(policy, until=None, env={"AWS_ENDPOINT_URL": aws.url})
            drains = [await drainlog.ended(instance.id, 90) for instance in old]
        finally:
            machines.cancel()
            with contextlib.suppress(asyncio.CancelledError):
                await machines

    new = [instance for instance in aws.instances.values() if instance not in old]
    assert [(drain["phase"], drain["forced"]) for drain in drains] == [("Done", 0)] * 2
    sources = {instance.zone: instance.id for instance in old}
    assert aws.changes == [step for n in new for step in ((LAUNCH, n.id, 1), (TERMINATE, sources[n.zone], -1))]
    assert Counter(instance.zone for instance in new) == Counter(sources.keys())

    async def released():
        nodes = (await cluster.get(NODES))["items"]
        return not any(NO_SCALE_DOWN in node["metadata"].get("annotations", {}) for node in nodes) and nodes

    assert {node["metadata"]["name"] for node in await cluster.wait_for(released, 60)} == {each.id for each in new}
    assert any(NO_SCALE_DOWN in str(entry["body"]) for entry in drainlog.sent("patch", "nodes"))
    await running(cluster, 2)
    await drainlog.replays_exactly()
    output = "".join(replica.log_file.read_text() for replica in drainlog.replicas)
    assert not any(os.environ[name] in output for name in ("AWS_SECRET_ACCESS_KEY", "AWS_SESSION_TOKEN"))
