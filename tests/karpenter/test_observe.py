"""Observe, with no more than the manual's read-only role."""

import pytest

from drainlog.sandbox.kubelet import timestamp
from tests.karpenter.objects import CLAIMS, POOLS, bind, documented, grant, node_pool
from tests.karpenter.peers import StandIn
from tests.live.harness import running
from tests.live.objects import pdb, pod, workload

EVENTS = "/api/v1/namespaces/default/events"


def event(claim, reason, message):
    return {
        "metadata": {"name": f"{claim['metadata']['name']}.{reason.lower()}"},
        "involvedObject": {"kind": "NodeClaim", "name": claim["metadata"]["name"], "uid": claim["metadata"]["uid"]},
        "source": {"component": "karpenter"},
        "reason": reason,
        "message": message,
        "firstTimestamp": timestamp(),
        "count": 1,
    }


async def test_kinds_that_appear_or_become_readable_later_are_recorded(cluster, drainlog):
    async def complaints():
        return [line["cause"] for line in replica.logs() if line["event"] == "cannot watch"]

    role = documented("ClusterRole", "drainlog-observe")
    for rule in role["rules"]:
        rule["resources"] = [resource for resource in rule["resources"] if resource != "nodeclaims"]
    await bind(cluster, role)
    replica = await drainlog.serve(mode=None, user="limited")
    assert await complaints() == []  # a kind that the cluster does not have is no fault

    async with StandIn(cluster).running() as karpenter:
        node = await karpenter.provision("old", await karpenter.pool(node_pool(terminationGracePeriod="1h")))
        await cluster.apply(pod("api", node), pdb("api"))
        await running(cluster, 1)
        [complaint] = await cluster.wait_for(complaints)
        assert '{apiGroups: ["karpenter.sh"], resources: [nodeclaims], verbs: [list, watch]}' in complaint
        await drainlog.rows("SELECT FROM node_activity WHERE node = $1 AND policy = 'web'", node)

        await grant(cluster, "observe")
        await drainlog.rows("SELECT FROM events WHERE type LIKE 'nodeclaim.%'")
        claim = await cluster.get(f"{CLAIMS}/old")
        blocked = event(claim, "DisruptionBlocked", 'Pdb "default/api" prevents pod evictions')
        (await cluster.request("POST", EVENTS, blocked)).ok()
        for count in range(2, 6):
            await cluster.patch(
                f"{EVENTS}/{blocked['metadata']['name']}", {"count": count, "lastTimestamp": timestamp()}
            )
        await cluster.delete(f"{CLAIMS}/old")
        await drainlog.rows("SELECT FROM drain_state WHERE pods_blocking = 1 AND deadline IS NOT NULL")
        late = event(claim, "DisruptionTerminating", "Disrupting NodeClaim: Underutilized/Delete")
        (await cluster.request("POST", EVENTS, late)).ok()
        [drain] = await drainlog.rows("SELECT * FROM drain_state WHERE reason = 'Underutilized'")
        await cluster.delete("/apis/policy/v1/namespaces/default/poddisruptionbudgets/api")
        await drainlog.rows("SELECT FROM pod_disruptions WHERE pod = 'api' AND method = 'evicted'")

    assert (drain["actor"], drain["deadline_source"]) == ("karpenter", "NodeClaim/old terminationGracePeriod")
    assert await drainlog.sql("SELECT node, inferred FROM disruptions") == [{"node": node, "inferred": False}]
    assert len(await drainlog.sql("SELECT FROM events WHERE payload::text LIKE '%DisruptionBlocked%'")) == 1
    assert drainlog.cluster.audit("limited") == []


@pytest.mark.parametrize("karpenter", ["real"], indirect=True)
async def test_karpenters_own_removals_are_told_apart(cluster, karpenter, drainlog):
    await grant(cluster, "observe")
    await drainlog.serve(mode=None, user="limited")
    lasting = await karpenter.pool(node_pool("lasting"))
    drifted = await karpenter.provision("drifted", await karpenter.pool(node_pool()))
    await cluster.apply(workload("api", grace=1, nodeSelector={"karpenter.sh/nodepool": "web"}))
    dear = await karpenter.provision("dear", await karpenter.pool(node_pool("thrifty")))
    await cluster.apply(workload("batch", grace=1, nodeSelector={"karpenter.sh/nodepool": "thrifty"}))
    await running(cluster, 2)
    await cluster.patch(f"{POOLS}/thrifty", {"spec": {"disruption": {"consolidateAfter": "0s"}}})  # spot is cheaper
    expired = await karpenter.provision("expired", lasting, expireAfter="15s")
    deleted = await karpenter.provision("deleted", lasting)
    empty = await karpenter.provision(
        "empty", await karpenter.pool(node_pool("idle", disruption={"consolidateAfter": "0s"}))
    )
    await cluster.patch(f"{POOLS}/web", {"spec": {"template": {"metadata": {"labels": {"image": "v2"}}}}})
    await cluster.delete(f"/api/v1/nodes/{deleted}")

    drains = [await drainlog.ended(node, 120) for node in (empty, drifted, dear, expired)]
    by_hand = await drainlog.ended(deleted)

    assert [(drain["actor"], drain["reason"], drain["inferred"], drain["phase"]) for drain in drains] == [
        ("karpenter", "Empty", False, "Done"),
        ("karpenter", "Drifted", False, "Done"),
        ("karpenter", "Underutilized", False, "Done"),
        ("karpenter", "Expired", True, "Done"),
    ]
    # Karpenter deletes the claim at once, and timestamps in whole seconds seldom show which of the two came first.
    assert (by_hand["actor"], by_hand["reason"]) in (("unknown", "Manual"), ("unknown", "Unknown"))
    assert len(await drainlog.sql("SELECT FROM disruptions")) == 5
    moved = await drainlog.sql("SELECT disruption_id, workload, method FROM pod_disruptions ORDER BY workload")
    assert [tuple(row.values()) for row in moved] == [
        (drains[1]["id"], "deployment/default/api", "evicted"),
        (drains[2]["id"], "deployment/default/batch", "evicted"),
    ]
    assert drainlog.cluster.audit("limited") == []
    await drainlog.replays_exactly()
