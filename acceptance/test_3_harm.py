"""With default settings, harm does not spread. These run side by side, each in a pool of its own."""

import asyncio

from acceptance import pool, workloads
from acceptance.clients import client_of
from acceptance.judging import gone, hold, in_phase
from acceptance.rig.cluster import INFRA, is_true

SIZE = 3
WATCHED_SECONDS = 8  # longer than a pod takes to count as back, after which the next drain would start at once
OFFERING = {"instanceType": "lab", "allocatable": {"cpu": 1, "memory": "1Gi"}}
SERVE = 'grep -qs bad "/disk/$NODE.image" && export START=1000; exec python serve.py'


async def serving(cluster, name, address, replicas, **spec):
    """Starts a web app that never gets Ready on the image `bad`, and gives its pods."""
    variables = {"START": 1, "LINGER": workloads.LINGER_SECONDS}
    pod = workloads.template(cluster, name, ["sh", "-c", SERVE], variables, {"httpGet": {"port": 8080}}, **spec)
    await cluster.apply(
        workloads.deployment(name, pod, replicas, "default"),
        workloads.service(name, address, [{"port": 80, "targetPort": 8080}], "default"),
    )

    async def whole():
        return len(pods := await ready(cluster, name)) == replicas and pods

    return await cluster.until(f"{name} is whole", whole)


async def ready(cluster, name):
    pods = await workloads.pods_of(cluster, name)
    return [pod for pod in pods if is_true(pod, "Ready") and "deletionTimestamp" not in pod["metadata"]]


async def test_harm_does_not_spread(cluster, drainlog):
    async def roll_onto(name, image):
        await drainlog.apply_policy(name, desiredNode={"matchLabels": {"image": image}}, offerings=[OFFERING])

    async def stops_and_goes_back(name, address, image, harm=None, mend=None):
        nodes = [f"{name}-{number}" for number in range(SIZE)]
        await asyncio.gather(*(cluster.add_node(node, {"pool": name, "image": "good"}) for node in nodes))
        apart = [{"topologyKey": "kubernetes.io/hostname", "labelSelector": {"matchLabels": {"app": name}}}]
        affinity = {"podAntiAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": apart}}
        await serving(cluster, name, address, SIZE, nodeSelector={"pool": name}, affinity=affinity)
        first, *others = await pool.nodes_of(cluster, name)
        [lost] = (pod["metadata"]["name"] for pod in await ready(cluster, name) if pod["spec"]["nodeName"] == first)
        await everything_is_up.wait()
        if harm:
            await harm()
        async with client_of(cluster, address) as seen:
            await roll_onto(name, image)
            await gone(cluster, first)
            await asyncio.sleep(WATCHED_SECONDS)
            assert len(await ready(cluster, name)) == SIZE - 1
            assert len(await pool.nodes_of(cluster, name)) == SIZE
            status = await drainlog("rollout", "status", name, check=False)
            assert status.returncode == 4 and lost in status.stdout, status

            await roll_onto(name, "good")
            if mend:
                await mend()

            await drainlog("rollout", "status", name, "--wait", "--timeout", "2m")
        assert seen.harm() == {} and len(await ready(cluster, name)) == SIZE
        left = await cluster.items(f"/api/v1/nodes?labelSelector=pool={name}")
        assert [node["metadata"]["labels"]["image"] for node in left] == ["good"] * SIZE
        assert not await drainlog.sql("SELECT FROM drains WHERE node = any($1)", others)
        methods = await drainlog.sql("SELECT method FROM pod_disruptions WHERE pod LIKE $1", f"{name}-%")
        assert [method for (method,) in methods] == ["evicted"] * 2

    async def refuse_pods():
        """As an admission webhook does that is down."""
        absent = {"service": {"namespace": "default", "name": "absent"}}
        await cluster.apply(workloads.pod_admission("down", absent, objectSelector={"matchLabels": {"app": "unmade"}}))

    async def admit_pods():
        await cluster.kubectl("delete", "validatingwebhookconfiguration", "down")
        # Any change ends the ReplicaSet's back-off.
        await cluster.kubectl("annotate", "replicasets", "--selector=app=unmade", "example.com/mended=true")

    async def critical_pods_move_while_a_job_runs(node, address):
        await cluster.add_node(node, {"pool": node})
        placed = {"nodeSelector": {}, "affinity": workloads.preferring(node, pools=[node, INFRA])}
        before = await serving(cluster, "dns", address, 2, priorityClassName="system-cluster-critical", **placed)
        assert [pod["spec"]["nodeName"] for pod in before] == [node] * 2
        script = "until test -e /disk/batch.done; do sleep 1; done"
        pod = workloads.template(cluster, "batch", ["sh", "-c", script], restartPolicy="Never", **placed)
        await cluster.apply(workloads.manifest("batch/v1", "Job", "batch", "default", spec={"template": pod}))
        [working] = await cluster.until("the Job runs", lambda: ready(cluster, "batch"))
        assert working["spec"]["nodeName"] == node
        await everything_is_up.wait()

        async def moved():
            pods = await workloads.pods_of(cluster, "dns")
            return [(pod["spec"].get("nodeName"), is_true(pod, "Ready")) for pod in pods] == [(INFRA, True)] * 2

        async with client_of(cluster, address) as seen:
            await cluster.kubectl("annotate", "node", node, "drainlog.dev/drain=true")
            await cluster.until("both replicas have moved", moved)
        assert seen.harm() == {}
        assert [pod["metadata"]["uid"] for pod in await ready(cluster, "batch")] == [working["metadata"]["uid"]]
        (cluster.disks / "batch.done").touch()
        await in_phase(cluster, drainlog, node, "Drained")
        await cluster.kubectl("wait", "job/batch", "--for=condition=Complete")
        await cluster.kubectl("delete", "job/batch")

    async def a_detached_pod_goes_with_its_deployment(node):
        """Its second pod finds no node, so it stays detached."""
        await cluster.add_node(node, {"pool": node})
        name = await hold(cluster, "detached", node, surges=True, nodeSelector={"pool": node})
        await everything_is_up.wait()
        await cluster.kubectl("annotate", "node", node, "drainlog.dev/drain=true")
        path = "/api/v1/pods?labelSelector=app=detached,!pod-template-hash"
        await cluster.until(f"{name} is detached", lambda: cluster.items(path))
        await asyncio.sleep(WATCHED_SECONDS)  # for Kubernetes' controllers to release or collect it, if they would
        [pod] = await cluster.items(path)
        assert workloads.controller_of(pod) == ("Deployment", "detached") and "deletionTimestamp" not in pod["metadata"]

        await cluster.kubectl("delete", "deployment", "detached")

        await cluster.kubectl("wait", f"pod/{name}", "--for=delete", "--timeout=90s")
        await in_phase(cluster, drainlog, node, "Drained")
        assert not await drainlog.sql("SELECT FROM pod_disruptions WHERE pod = $1 AND method = 'evicted'", name)

    incidents = [
        stops_and_goes_back("unready", "10.96.0.60", "bad"),
        stops_and_goes_back("unmade", "10.96.0.61", "new", refuse_pods, admit_pods),
        critical_pods_move_while_a_job_runs("system", "10.96.0.62"),
        a_detached_pod_goes_with_its_deployment("alone"),
    ]
    everything_is_up = asyncio.Barrier(len(incidents))
    async with asyncio.TaskGroup() as running:
        for incident in incidents:
            running.create_task(incident)
