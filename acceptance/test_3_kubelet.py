"""How a real kubelet stops pods. The stand-in and the simulator must be no kinder, and their tests say the same."""

import asyncio

from acceptance import workloads
from acceptance.clients import life_of
from acceptance.rig.cluster import is_true

PODS = "/api/v1/namespaces/default/pods"


async def test_how_pods_stop(cluster, nodes):
    async def stopped(name, command, *graces):
        """Deletes a pod once for each grace period. Gives its last phase."""
        variables = {"RECORD": f"/disk/{name}.life", "START": 0, "LINGER": 0, "STEPS": 100}
        pod = workloads.template(cluster, name, ["python", command], variables, restartPolicy="Never")
        pod["metadata"] |= {"name": name, "finalizers": ["example.com/kept"]}
        await cluster.apply({"apiVersion": "v1", "kind": "Pod"} | pod)

        async def ready():
            return is_true(await cluster.get(f"{PODS}/{name}"), "Ready")

        async def ended():
            phase = (await cluster.get(f"{PODS}/{name}"))["status"]["phase"]
            return phase != "Running" and phase

        await cluster.until(f"{name} is Ready", ready)
        await asyncio.sleep(2)  # until it has its signal handler
        for grace in graces:
            await cluster.delete(f"{PODS}/{name}", grace_seconds=grace)
            await asyncio.sleep(0.5)
        phase = await cluster.until(f"{name} has ended", ended)
        await cluster.patch(f"{PODS}/{name}", {"metadata": {"finalizers": None}})
        return phase

    def grace_of(name):
        life = life_of(cluster, name)
        return round(life.last_alive - life.signalled)

    phases = await asyncio.gather(
        stopped("clean", "serve.py", 30),
        stopped("unfinished", "job.py", 30),
        stopped("hurried", "stubborn.py", 1),
        stopped("shortened", "stubborn.py", 6, 1),
    )
    assert phases == ["Succeeded", "Failed", "Failed", "Failed"]
    assert (grace_of("hurried"), grace_of("shortened")) == (2, 6)
