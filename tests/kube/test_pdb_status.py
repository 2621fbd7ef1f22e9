"""What the real PDB controller leaves behind when it cannot count a PDB's pods."""

import json

from drainlog.manifests.objects import decode_fact
from drainlog.model.facts import Kind
from drainlog.rules.pods.protection import cannot_count
from tests.live.objects import pdb, workload


async def test_a_pdb_made_after_a_daemon_set_never_gets_a_current_status(cluster):
    async def running():
        pods = (await cluster.get("/api/v1/namespaces/default/pods"))["items"]
        return next((pod for pod in pods if pod["status"]["phase"] == "Running"), None)

    async def judged():
        found = await cluster.get("/apis/policy/v1/namespaces/default/poddisruptionbudgets/logs")
        return found if found["status"].get("conditions") else None

    await cluster.add_node("a")
    await cluster.apply(workload("logs", "DaemonSet"))
    pod = decode_fact(Kind.POD, json.dumps(await cluster.wait_for(running)).encode())
    await cluster.apply(pdb("logs", maxUnavailable=1))
    found = await cluster.wait_for(judged)
    budget = decode_fact(Kind.PDB, json.dumps(found).encode())
    assert (budget.stale, budget.sync_failed) == (True, True)
    assert cannot_count(pod, [budget]), found["status"]
