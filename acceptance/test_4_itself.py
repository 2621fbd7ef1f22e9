"""What happens to drainlog itself: it is killed, it drains its own nodes, and it is removed."""

import os
import signal
from pathlib import Path

from acceptance import workloads
from acceptance.clients import clients, life_of
from acceptance.judging import hold, in_phase, marks_on, returned, stopped_on_time, unharmed
from acceptance.rig.commands import run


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
