"""Consolidation with the real scheduler and the real PDB controller, and `drainlog plan` on what they leave."""

import asyncio
import json

import yaml

from tests.live.harness import NODES, PDBS, PODS, running
from tests.live.objects import pdb, policy, workload

CONTAINERS = [{"name": "main", "image": "app", "resources": {"requests": {"cpu": "700m"}}}]
POLICY = policy(
    consolidateAfter="0s", minDrainTime="1s", budgets=[{"nodes": 2}], maxDisrupted=2, provider={"type": "DeleteNode"}
)


async def record(cluster, path, seen):
    async for event in cluster.watch(f"{path}?watch=true"):
        seen.append(event["object"])


async def dump(cluster):
    """As kubectl writes it: one List, whose items each name their kind."""
    lists = [await cluster.get(path) for path in (NODES, PODS, PDBS)]
    items = [
        {"apiVersion": found["apiVersion"], "kind": found["kind"].removesuffix("List"), **item}
        for found in lists
        for item in found["items"]
    ]
    return {"apiVersion": "v1", "kind": "List", "items": items}


async def test_a_half_empty_pool_is_halved_with_no_pod_pending_and_no_pdb_broken(cluster, drainlog):
    for name in "abcd":
        await cluster.add_node(name, {"pool": "web"}, annotations={"drainlog.dev/hourly-price": "0.25"})
    for name in ("web", "api"):
        await cluster.apply(workload(name, replicas=4, grace=1, containers=CONTAINERS), pdb(name, minAvailable=3))
    before = await running(cluster, 8)

    policy_file, whole = drainlog.write("plan-policy.yaml", POLICY), await dump(cluster)
    (as_json := drainlog.folder / "dump.json").write_text(json.dumps(whole))
    (as_yaml := drainlog.folder / "dump.yaml").write_text(yaml.safe_dump(whole))
    pods, budgets = [], []
    watches = [asyncio.create_task(record(cluster, *what)) for what in ((PODS, pods), (PDBS, budgets))]
    try:
        await drainlog.serve(POLICY)
        sources = (["-f", as_json], ["-f", as_yaml])
        forecasts = [(await drainlog("plan", *f, "--policy", policy_file, "-o", "json")).json() for f in sources]
        await drainlog.rows("SELECT FROM disruptions WHERE phase = 'Done' HAVING count(*) = 2", timeout=120)
        after = await running(cluster, 8)
        assert not any(watch.done() for watch in watches)
    finally:
        for watch in watches:
            watch.cancel()

    nodes = (await cluster.get(NODES))["items"]
    left = {node["metadata"]["name"] for node in nodes}
    assert len(left) == 2 and {pod["spec"]["nodeName"] for pod in after} == left
    assert not any(node["spec"].get("taints") for node in nodes)
    assert min(budget["status"]["currentHealthy"] for budget in budgets) == 3
    assert not [c for pod in pods for c in pod["status"].get("conditions", []) if c.get("reason") == "Unschedulable"]
    evicted = [entry for entry in drainlog.sent("evict") if entry["code"] < 300]
    assert len(evicted) == sum(pod["spec"]["nodeName"] not in left for pod in before)
    assert drainlog.sent("delete", "pods") == []

    for forecast in forecasts:
        assert {node["node"] for node in forecast["nodes"] if node["verdict"] == "stays"} == left
        assert float(forecast["hourlySaving"]) == 0.5
    now, _ = await asyncio.gather(drainlog("plan", "-o", "json"), drainlog.replays_exactly())
    assert {node["node"]: node["blocker"] for node in now.json()["nodes"]} == dict.fromkeys(left, "settled")
    assert now.err == ""
