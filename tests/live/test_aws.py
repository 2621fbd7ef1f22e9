"""The how-to "EKS with Cluster Autoscaler", with its policy and its IAM policy, against the fake of AWS."""

import asyncio
import contextlib
import os
import signal

import pytest
import yaml

from tests.aws.fake import LAUNCH, TERMINATE, ZONES, Dropped, fake_aws
from tests.live.harness import NODES
from tests.live.roll import (
    PATIENCE,
    ZONE,
    check_rolled,
    roll_groups_through_a_pause_and_a_failover,
    serving_workloads,
    to_image_v2,
)
from tests.test_manual import ROOT, blocks

LABELS = {"eks.amazonaws.com/nodegroup": "web", "node.kubernetes.io/instance-type": "m5.large"}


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


@pytest.mark.timeout(3 * PATIENCE)
async def test_nine_nodes_are_rolled_zone_by_zone_through_kill_9_around_each_call_and_a_pause(cluster, drainlog):
    def kill():
        drainlog.replicas[-1].process.kill()
        raise Dropped

    policy = to_image_v2(yaml.safe_load(blocks(ROOT / "docs/eks.md", "yaml")[-1]))
    async with fake_aws() as aws:
        drainlog.env["AWS_ENDPOINT_URL"] = aws.url
        aws.add_group(MinSize=9, MaxSize=11)
        old = [aws.add_instance(zone) for zone in ZONES * 3]
        await asyncio.gather(*(join(cluster, instance, "v1") for instance in old))
        for script in (aws.before, aws.after):
            script[LAUNCH].append(kill)
            script[TERMINATE].append(kill)
        machines = asyncio.create_task(boot_and_stop_machines(cluster, aws))
        try:
            async with serving_workloads(cluster, ZONES) as batch:
                for _ in range(4):
                    replica = await drainlog.serve(policy, until=None)
                    assert await asyncio.wait_for(replica.process.wait(), PATIENCE) == -signal.SIGKILL
                await roll_groups_through_a_pause_and_a_failover(drainlog, policy, batch)
        finally:
            machines.cancel()
            with contextlib.suppress(asyncio.CancelledError):
                await machines

    new = [instance for instance in aws.instances.values() if instance not in old]
    assert sorted(aws.changes) == [*((LAUNCH, n.id, 1) for n in new), *((TERMINATE, o.id, -1) for o in old)]
    assert (len(new), aws.size()) == (9, 9)
    await check_rolled(drainlog, {instance.id: instance.zone for instance in old}, batch)
    await drainlog.replays_exactly()
    output = "".join(replica.log_file.read_text() for replica in drainlog.replicas)
    assert not any(os.environ[name] in output for name in ("AWS_SECRET_ACCESS_KEY", "AWS_SESSION_TOKEN"))
