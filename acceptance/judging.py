"""What the tests require of what clients saw."""

from acceptance import workloads
from acceptance.clients import life_of
from acceptance.rig.cluster import is_true

# These close their port the moment they get SIGTERM, so even their own rollout loses requests. The benchmark compares.
ABRUPT = {name for name, app in workloads.WEB_APPS.items() if not app.lingers}
OUTAGE = 50  # failed requests in a row, which is 2.5 s of them. A pod takes 3 s to start
LATE_SECONDS = 2  # from a deadline's request to the signal, on a busy machine


def unharmed(seen):
    """Requires that no client was hurt."""
    assert len(seen.acknowledged) > 20 and all(seen.sent[name] > 20 for name in workloads.WEB_APPS), "no load"
    assert {name: text for name, text in seen.harm().items() if name not in ABRUPT} == {}
    assert {name: failed for name in ABRUPT if (failed := seen.failed_in_a_row(name)) >= OUTAGE} == {}


async def job_was_awaited(drainlog, node):
    """Requires that the Job was still at work when its node's drain began, or it would prove nothing."""
    kinds = await drainlog.sql(
        "SELECT kind FROM blockers WHERE disruption_id = $1", (await drainlog.drain_of(node))["id"]
    )
    assert "runs-to-completion" in [row["kind"] for row in kinds]


async def hold(cluster, name, node, *, pdb=False, annotations=None, surges=False, **spec):
    """Starts a pod that ignores SIGTERM on the node, behind a PDB that allows nothing if asked. Gives its name.

    Unless it `surges`, no second pod can take over from it.
    """
    pod = workloads.stubborn(cluster, name, **{"affinity": workloads.preferring(node), "nodeSelector": {}} | spec)
    pod["metadata"]["annotations"] = annotations or {}
    deployment = workloads.deployment(name, pod, namespace="default")
    deployment["spec"]["strategy"] = {"type": "RollingUpdate" if surges else "Recreate"}
    await cluster.apply(deployment, *([workloads.pdb(name, 0, "default")] if pdb else []))

    async def running():
        pods = [pod for pod in await workloads.pods_of(cluster, name) if is_true(pod, "Ready")]
        return pods and (cluster.disks / f"{pods[0]['metadata']['name']}.life").exists() and pods[0]

    found = await cluster.until(f"{name} runs", running)
    assert found["spec"]["nodeName"] == node
    return found["metadata"]["name"]


def stopped_on_time(cluster, pod, deadline):
    """Requires that the pod ran until its grace period before the deadline, and then had all of that."""
    life = life_of(cluster, pod)
    assert life.had_its_grace, life
    assert -0.1 <= life.signalled - (deadline - workloads.STUBBORN_GRACE_SECONDS) <= LATE_SECONDS


async def gone(cluster, name):
    async def removed():
        return await cluster.node(name) is None

    await cluster.until(f"{name} is gone", removed)


async def in_phase(cluster, drainlog, node, phase):
    async def reached():
        return (drain := await drainlog.drain_of(node)) and drain["phase"] == phase

    await cluster.until(f"the drain of {node} is {phase}", reached)


async def marks_on(cluster, name):
    """Whatever keeps pods or traffic off the node, or is drainlog's."""
    node = await cluster.node(name)
    keys = {*node["metadata"]["labels"], *node["metadata"].get("annotations", ())} - {"drainlog.dev/launch"}
    found = [key for key in keys if "drainlog" in key or "exclude-from" in key]
    return (
        found
        + [taint["key"] for taint in node["spec"].get("taints", ())]
        + ["cordon"] * ("unschedulable" in node["spec"])
    )


async def returned(cluster, name):
    async def unmarked():
        return not await marks_on(cluster, name)

    await cluster.until(f"{name} is back in service", unmarked)
