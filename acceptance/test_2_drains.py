"""Draining, replacing and rebooting the nodes that the workloads run on."""

import asyncio
import os
import sys
import time

from acceptance import pool, workloads
from acceptance.clients import clients
from acceptance.installation import STEERED
from acceptance.judging import LATE_SECONDS, gone, hold, job_was_awaited, returned, unharmed
from acceptance.rig import lab
from drainlog.model.names import STEERED_TO

MOVES = """SELECT replacement_pod, planned_node, replacement_node FROM pod_disruptions
    WHERE node = any($1) AND planned_node IS NOT NULL AND replacement_node IS NOT NULL"""


async def test_a_roll_onto_new_nodes(cluster, cloud, installation, nodes):
    """It passes over the admission webhook's only pod, without which no other pod could be made again."""
    drainlog, earlier = installation, len(cloud.launched)
    await drainlog.install(**STEERED)
    async with clients(cluster, job_on=nodes[0]) as seen:
        await drainlog.apply_policy(desiredNode={"matchLabels": {"image": "v2"}}, rollout={"replace": "OneForOne"})
        await drainlog("rollout", "status", workloads.POOL, "--wait", "--timeout", "4m")
    new = await cluster.items(f"/api/v1/nodes?labelSelector=pool={workloads.POOL}")
    assert [node["metadata"]["labels"].get("image") for node in new] == ["v2"] * pool.SIZE
    assert set(nodes) <= cloud.terminated.keys() and len(cloud.launched) - earlier == pool.SIZE
    assert not await drainlog.sql("SELECT FROM pod_disruptions WHERE node = any($1) AND method = 'abandoned'", nodes)
    moved = await drainlog.sql(MOVES, nodes)
    steered = {
        pod["metadata"]["name"]: pod["metadata"].get("annotations", {}).get(STEERED_TO)
        for pod in await cluster.items("/api/v1/pods")
    }
    assert moved and all(move["planned_node"] == move["replacement_node"] for move in moved)
    assert all(steered[pod] == to for pod, to, _ in moved if pod in steered) and any(steered.values())
    assert seen.sent["webhook"] > 20
    unharmed(seen)


async def test_a_drain_by_hand_with_no_policy(cluster, drainlog, nodes):
    node = (await workloads.pods_of(cluster, "single"))[0]["spec"]["nodeName"]
    async with clients(cluster, job_on=node) as seen:
        await drainlog("drain", node)
        left = await cluster.items(f"/api/v1/pods?fieldSelector=spec.nodeName={node},status.phase=Running")
        assert left == []
        await drainlog("drain", node, "--cancel")
        await returned(cluster, node)
    assert node in await drainlog.in_pod("history")
    await job_was_awaited(drainlog, node)
    unharmed(seen)


async def test_patch_and_reboot(cluster, drainlog, nodes):
    """The engineer's script asks this process to reboot the node, and waits until it is back."""
    rebooted = []

    async def reboot(reader, writer):
        name = (await reader.readline()).decode().strip()
        running = await cluster.items(f"/api/v1/pods?fieldSelector=spec.nodeName={name},status.phase=Running")
        await cluster.reboot(name)
        rebooted.append((name, len(running)))
        writer.close()

    socket = os.fspath(lab.folder() / "reboot.sock")
    script = f"import os, socket; s = socket.socket(socket.AF_UNIX); s.connect({socket!r}); "
    script += "s.send(os.environb[b'NODE'] + b'\\n'); s.recv(1)"
    await drainlog.apply_policy()
    async with await asyncio.start_unix_server(reboot, socket), clients(cluster, job_on=nodes[0]) as seen:
        await drainlog(
            "maintain", "-l", f"pool={workloads.POOL}", "--deadline", "30m", "--", sys.executable, "-c", script
        )
        for node in nodes:
            await returned(cluster, node)
    assert sorted(rebooted) == [(node, 0) for node in sorted(nodes)]
    unharmed(seen)


async def test_a_node_that_dies_in_mid_drain_is_terminated_at_its_deadline(cluster, cloud, drainlog, nodes):
    node = nodes[0]
    await drainlog.apply_policy()
    held = await hold(cluster, "held", node, pdb=True)

    async def only_the_held_pod_is_left():
        pods = await cluster.items(f"/api/v1/pods?fieldSelector=spec.nodeName={node}")
        return [pod["metadata"]["name"] for pod in pods] == [held]

    async with clients(cluster, job_on=None) as seen:
        await drainlog("drain", node, "--deadline", "50s", "--terminate", "--no-wait")
        deadline = await drainlog.deadline_of(node)
        await cluster.until("the other pods have left", only_the_held_pod_is_left)

        await cluster.machines[node].cut_off()

        assert time.time() < deadline - workloads.STUBBORN_GRACE_SECONDS
        await gone(cluster, node)
        await cluster.delete(
            f"/api/v1/namespaces/default/pods/{held}", grace_seconds=0
        )  # or the collector, in a minute
    assert 0 <= cloud.terminated[node] - deadline <= 5 + LATE_SECONDS
    unharmed(seen)
