"""What happens to drainlog itself: it is killed, it drains its own nodes, and it is removed."""

import os
import signal
import time
from pathlib import Path

from acceptance import workloads
from acceptance.clients import clients, life_of
from acceptance.judging import hold, in_phase, marks_on, returned, stopped_on_time, unharmed
from acceptance.rig.cluster import INFRA
from acceptance.rig.commands import run

HELD = "SELECT FROM blockers WHERE node = $1 AND kind = 'lifeline' AND name = 'room' AND until IS NULL"


def process_of(pod):
    """The first process of the pod's container, as the lab numbers it."""
    container = pod["status"]["containerStatuses"][0]["containerID"].removeprefix("containerd://")
    [cgroup] = Path("/sys/fs/cgroup").rglob(container)
    return min(map(int, (cgroup / "cgroup.procs").read_text().split()))


async def test_a_standby_keeps_the_deadline_of_a_leader_that_freezes(cluster, drainlog, nodes):
    """Its session with Postgres stays open, as when its machine vanishes."""
    node = nodes[0]
    await drainlog.apply_policy()
    held = await hold(cluster, "held", node, pdb=True)
    leader = await drainlog.leader()
    process = process_of(leader)
    async with clients(cluster, job_on=node) as seen:
        await drainlog("drain", node, "--deadline", "45s", "--no-wait")
        deadline = await drainlog.deadline_of(node)
        [(epoch,)] = await drainlog.sql("SELECT epoch FROM clusters")

        os.kill(process, signal.SIGSTOP)
        try:
            await in_phase(cluster, drainlog, node, "Drained")
        finally:
            os.kill(process, signal.SIGKILL)

        assert await drainlog.sql("SELECT FROM clusters WHERE epoch > $1", epoch)
        await drainlog("drain", node, "--cancel")
        await returned(cluster, node)
    stopped_on_time(cluster, held, deadline)
    unharmed(seen)


async def test_it_drains_the_node_of_its_own_leader(cluster, drainlog, nodes):
    await drainlog.install(nodeSelector={"pool": workloads.POOL})
    await drainlog.apply_policy()
    await workloads.settle(cluster)
    leader = await drainlog.leader()
    node = leader["spec"]["nodeName"]
    async with clients(cluster, job_on=node) as seen:
        await drainlog("drain", node)
        assert node not in {pod["spec"]["nodeName"] for pod in await drainlog.replicas()}
        await drainlog("drain", node, "--cancel")
        await returned(cluster, node)
    assert (await drainlog.leader())["metadata"]["uid"] != leader["metadata"]["uid"]
    unharmed(seen)


async def test_it_moves_its_own_database_last_and_only_into_room(cluster, drainlog, nodes):
    await drainlog.apply_policy()
    await cluster.kubectl("label", "node", node := nodes[0], "database=true")
    await drainlog.move_postgres({"database": "true", "pool": None})
    await drainlog.leader()
    [database] = await workloads.pods_of(cluster, "postgres")

    async def held_past_the_deadline():
        return "serves drainlog's database" in (await drainlog("explain", f"node/{node}")).stdout and (
            (await drainlog.drain_of(node))["deadline"].timestamp() < time.time() - 2
        )

    async with clients(cluster, job_on=None) as seen:
        await drainlog("drain", node, "--no-wait")
        await cluster.until("only the database is left", lambda: drainlog.sql(HELD, node))
        await drainlog("drain", node, "--deadline", "1s", "--no-wait")
        await drainlog.deadline_of(node)
        await cluster.until("the database is held past the deadline", held_past_the_deadline)
        left = await cluster.items(f"/api/v1/pods?fieldSelector=spec.nodeName={node}")
        assert [(pod["metadata"]["uid"], pod["metadata"].get("deletionTimestamp")) for pod in left] == [
            (database["metadata"]["uid"], None)
        ]

        await cluster.kubectl("label", "node", nodes[1], "database=true")
        await cluster.kubectl("wait", f"node/{node}", "--for=condition=Drained", "--timeout=90s")
        await drainlog("drain", node, "--cancel")
        await returned(cluster, node)
    [moved] = await workloads.pods_of(cluster, "postgres")
    assert moved["spec"]["nodeName"] == nodes[1]
    await drainlog.move_postgres({"database": None, "pool": INFRA})
    unharmed(seen)


async def test_uninstalling_in_mid_drain_leaves_no_mark_and_no_stray_pod(cluster, installation, nodes):
    drainlog = installation
    await drainlog.install(**drainlog.values or {})
    await drainlog.apply_policy()
    node = (await workloads.pods_of(cluster, "single"))[0]["spec"]["nodeName"]
    held = await hold(cluster, "held", node, pdb=True)

    async def detached():
        return await cluster.items("/api/v1/pods?labelSelector=app=single,!pod-template-hash")

    async with clients(cluster, job_on=None) as seen:
        await cluster.kubectl("annotate", "node", node, "drainlog.dev/drain=true")
        await cluster.until("a surge is under way", detached)

        await drainlog.uninstall()
        await run("drainlog", "unmark")
        await cluster.kubectl("-n", "default", "delete", "lease", "drainlog-leader", "--ignore-not-found")
        await cluster.kubectl("delete", "crd", "disruptionpolicies.drainlog.dev")
        await cluster.kubectl("annotate", "node", node, "drainlog.dev/drain-")
        await returned(cluster, node)
    assert [await marks_on(cluster, each) for each in nodes] == [[]] * len(nodes)
    controllers = {workloads.controller_of(pod)[0] for pod in await cluster.items("/api/v1/pods")}
    assert controllers <= {"ReplicaSet", "StatefulSet", "Job"}
    assert life_of(cluster, held).signalled is None
    await drainlog.replay()
    unharmed(seen)
