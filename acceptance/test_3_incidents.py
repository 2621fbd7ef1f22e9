"""The founding incidents, in seconds instead of days. They run side by side, each in a pool of its own."""

import asyncio
import time

from acceptance import workloads
from acceptance.clients import life_of
from acceptance.judging import LATE_SECONDS, gone, hold, stopped_on_time
from acceptance.rig.cluster import INFRA

DO_NOT_DISRUPT = {"karpenter.sh/do-not-disrupt": "true"}
EXPIRED, PERIOD = {"expireAfter": "1s"}, {"terminationGracePeriod": "20s"}
DRIFTED = {"desiredNode": {"matchLabels": {"image": "v2"}}}
QUIET_SECONDS, PROPOSED_SECONDS = 20, 15


async def test_the_founding_incidents(cluster, cloud, drainlog):
    async def protected(name, **policy):
        await cluster.add_node(name, {"pool": name})
        # Its successor goes to `infra`, where it disturbs no other incident.
        affinity = workloads.preferring(name, pools=[name, INFRA])
        protection = {"pdb": True} if name == "pdb" else {"annotations": DO_NOT_DISRUPT}
        pod = await hold(cluster, name, name, affinity=affinity, **protection)
        await everything_is_up.wait()
        await drainlog.apply_policy(name, **policy)
        return pod

    async def goes_at_its_deadline(name, **policy):
        pod = await protected(name, **policy)
        deadline = await drainlog.deadline_of(name)
        await gone(cluster, name)
        stopped_on_time(cluster, pod, deadline)
        assert life_of(cluster, pod).last_alive < cloud.terminated[name] <= deadline + 5 + LATE_SECONDS

    async def stays(name, draining, **policy):
        pod = await protected(name, **policy)
        await asyncio.sleep(QUIET_SECONDS + PROPOSED_SECONDS)
        drain = await drainlog.drain_of(name)
        assert (drain and (drain["phase"], drain["deadline"])) == (("Draining", None) if draining else None)
        assert life_of(cluster, pod).signalled is None
        assert "do-not-disrupt" in (await drainlog("explain", f"node/{name}")).stdout

    async def enforced_expiry_does_not_wait():
        pod = await protected("enforced", **EXPIRED, enforceExpireAfter=True, terminationGracePeriod="1h")
        await gone(cluster, "enforced")
        assert life_of(cluster, pod).had_its_grace

    async def a_pod_that_races_the_taint_is_not_overlooked():
        """Neither pod has an owner. The one that had started is awaited, and the other has nothing to lose."""

        async def bind(name):
            spec = workloads.stubborn(cluster, name, nodeName="raced", nodeSelector={})["spec"]
            await cluster.apply(workloads.manifest("v1", "Pod", name, "default", spec=spec))

        async def tainted():
            return (await cluster.node("raced"))["spec"].get("taints")

        async def late_is_gone():
            return await cluster.get("/api/v1/namespaces/default/pods/late") is None

        await cluster.add_node("raced", {"pool": "raced"})
        await bind("early")
        await cluster.kubectl("wait", "pod/early", "--for=condition=Ready", "--timeout=90s")
        await everything_is_up.wait()
        await drainlog.apply_policy("raced")
        await cluster.kubectl("annotate", "node", "raced", "drainlog.dev/drain=true", "drainlog.dev/terminate=true")
        await cluster.until("raced is tainted", tainted)
        await bind("late")
        await cluster.until("the late pod is gone", late_is_gone)
        await asyncio.sleep(QUIET_SECONDS)
        assert life_of(cluster, "early").signalled is None and "raced" not in cloud.terminated
        assert "no owner" in (await drainlog("explain", "node/raced")).stdout

        await cluster.delete("/api/v1/namespaces/default/pods/early")

        await gone(cluster, "raced")
        assert life_of(cluster, "early").had_its_grace
        assert await drainlog.sql("SELECT FROM pod_disruptions WHERE pod = 'late' AND method = 'evicted'")

    async def consolidation_waits_until_the_destination_is_quiet():
        await asyncio.gather(*(cluster.add_node(name, {"pool": "quiet"}) for name in ("small", "busy")))
        in_pool = {"nodeSelector": {"pool": "quiet"}}
        pod = await hold(cluster, "mover", "small", surges=True, **in_pool)
        await everything_is_up.wait()
        arrived = time.time()
        await hold(cluster, "newcomer", "busy", annotations=DO_NOT_DISRUPT, **in_pool)
        await drainlog.apply_policy("quiet", consolidateAfter="1s", consolidationGracePeriod=f"{QUIET_SECONDS}s")
        await gone(cluster, "small")
        life = life_of(cluster, pod)
        assert life.had_its_grace and life.signalled >= arrived + QUIET_SECONDS + PROPOSED_SECONDS
        assert await drainlog.drain_of("busy") is None

    incidents = [
        goes_at_its_deadline("pdb", **EXPIRED, **PERIOD),
        goes_at_its_deadline("bounded", **EXPIRED, **PERIOD),
        goes_at_its_deadline("drifted-bounded", **DRIFTED, **PERIOD),
        stays("unbounded", True, **EXPIRED),
        stays("drifted-unbounded", False, **DRIFTED),
        stays("underused-bounded", False, consolidateAfter="1s", **PERIOD),
        enforced_expiry_does_not_wait(),
        a_pod_that_races_the_taint_is_not_overlooked(),
        consolidation_waits_until_the_destination_is_quiet(),
    ]
    everything_is_up = asyncio.Barrier(len(incidents))
    async with asyncio.TaskGroup() as running:
        for incident in incidents:
            running.create_task(incident)
