"""Manage, with the manual's policy, roles and handover."""

import pytest

from tests.karpenter.objects import (
    CLAIMS,
    DO_NOT_DISRUPT,
    LIFECYCLE,
    NODE_CLASS,
    POOLS,
    SMALL,
    TYPE,
    documented,
    documented_patches,
    grant,
    node_pool,
)
from tests.karpenter.peers import RealKarpenter, conditions
from tests.live.harness import NODES, running, tainted
from tests.live.objects import pod, workload

SHIELD = {DO_NOT_DISRUPT, "drainlog.dev/owns-do-not-disrupt"}
POLICY = documented("DisruptionPolicy", "web")
HAND_OVER, TAKE_BACK = documented_patches()
NEW_IMAGE = {"spec": {"template": {"metadata": {"labels": {"image": "v2"}}}}}


def shield_on(manifest):
    return SHIELD & set(manifest["metadata"].get("annotations", {}))


async def drifted_node(cluster, karpenter, *pods):
    """Karpenter is held off by a budget that drainlog does not take for a handover."""
    paused = {"budgets": [{"nodes": "0", "schedule": "* * * * *", "duration": "1h"}]}
    node = await karpenter.provision("old", await karpenter.pool(node_pool(disruption=paused)))
    api = workload("api", grace=1, containers=[{"name": "main", "image": "app", "resources": {"requests": {"cpu": 1}}}])
    await cluster.apply(api, *(make(node) for make in pods))
    await running(cluster, 1 + len(pods))
    await cluster.patch(f"{POOLS}/web", NEW_IMAGE)
    await karpenter.claim("old", lambda claim: conditions(claim).get("Drifted") == "True")
    await grant(cluster, "observe", "guard", "surge", "manage")
    return node


async def launched(cluster, drainlog):
    async def created():
        return [entry for entry in drainlog.sent("create", "nodeclaims", "limited") if entry["code"] == 201]

    return (await cluster.wait_for(created, 60))[-1]


async def test_a_drifted_node_is_replaced_by_a_member_of_its_pool(cluster, karpenter, drainlog):
    old = await drifted_node(cluster, karpenter)
    await drainlog.serve(POLICY, user="limited")
    await drainlog.rows("SELECT FROM deferrals WHERE kind = 'karpenter' AND reason = 'Drifted'")
    assert drainlog.sent(user="limited") == []

    karpenter.booting = True
    await cluster.patch(f"{POOLS}/web", HAND_OVER)
    key = (await launched(cluster, drainlog))["name"]
    assert shield_on(await cluster.get(f"{NODES}/{old}")) == shield_on(await cluster.get(f"{CLAIMS}/{key}")) == SHIELD
    assert [row["phase"] for row in await drainlog.sql("SELECT phase FROM drain_state")] == ["Preparing"]
    karpenter.booting = False
    drain = await drainlog.ended(old)

    claim = await karpenter.claim(key, lambda claim: not shield_on(claim))
    new = claim["status"]["nodeName"]

    async def unshielded():
        node = await cluster.get(f"{NODES}/{new}")
        return not shield_on(node) and node

    labels = (await cluster.wait_for(unshielded))["metadata"]["labels"]
    assert {
        TYPE: SMALL,
        "image": "v2",
        "team": "b",
        LIFECYCLE: "spot",
        "drainlog.dev/launch": key,
    }.items() <= labels.items()
    assert not claim["spec"]["resources"].get("requests")
    assert (drain["actor"], drain["reason"], drain["phase"], drain["evicted"]) == ("drainlog", "Drifted", "Done", 1)
    assert [p["spec"]["nodeName"] for p in await running(cluster, 1)] == [new]
    writes = [(e["verb"], e["resource"]) for e in drainlog.sent(user="limited") if e["verb"] != "patch"]
    assert writes == [("create", "nodeclaims"), ("evict", "pods"), ("delete", "nodeclaims")]
    assert not [e for e in drainlog.sent(user="limited") if "finalizers" in e["body"].get("metadata", {})]
    await karpenter.claim("old", lambda claim: claim is None)
    assert [c["metadata"]["name"] for c in await karpenter.items(CLAIMS)] == [key]
    assert "Drifted" not in conditions(await cluster.get(f"{CLAIMS}/{key}"))
    assert len(await drainlog.sql("SELECT FROM disruptions")) == 1
    await drainlog.replays_exactly()

    if isinstance(karpenter, RealKarpenter):  # given the pool back, it treats the replacement as one of its own
        assert labels["karpenter.kwok.sh/kwoknodeclass"] == "default"
        await drainlog.replicas[-1].stop()
        await drainlog.serve(mode="guard", user="limited")
        await cluster.patch(f"{POOLS}/web", TAKE_BACK)
        await cluster.patch(f"{POOLS}/web", {"spec": {"template": {"metadata": {"labels": {"image": "v3"}}}}})
        drain = await drainlog.ended(new, 120)
        assert (drain["actor"], drain["reason"], drain["phase"]) == ("karpenter", "Drifted", "Done")


async def test_a_deletion_that_comes_first_is_yielded_to_and_guarded(cluster, karpenter, drainlog):
    def protected(node):
        return pod("job", node, {DO_NOT_DISRUPT: "true"}, grace=1)

    old = await drifted_node(cluster, karpenter, protected)
    karpenter.booting = True
    await cluster.patch(f"{POOLS}/web", HAND_OVER)
    await drainlog.serve(POLICY, user="limited")
    key = (await launched(cluster, drainlog))["name"]

    await cluster.delete(f"{CLAIMS}/old")

    await drainlog.rows("SELECT FROM drain_state WHERE node = $1 AND actor = 'unknown' AND deadline IS NOT NULL", old)
    await karpenter.claim(key, lambda claim: claim is None)
    await tainted(cluster, old, False)
    assert not shield_on(await cluster.get(f"{NODES}/{old}"))
    rows = await drainlog.sql("SELECT actor, end_cause FROM disruptions WHERE node = $1 ORDER BY id", old)
    assert [tuple(row.values()) for row in rows] == [("drainlog", "yielded"), ("unknown", None)]
    assert drainlog.sent(resource="pods", user="limited") == []


async def test_a_claim_that_finds_no_capacity_is_neither_waited_for_nor_repeated(cluster, karpenter, drainlog):
    old = await drifted_node(cluster, karpenter)
    await cluster.delete(NODE_CLASS)
    await cluster.patch(f"{POOLS}/web", HAND_OVER)
    await drainlog.serve(POLICY, user="limited")

    drain = await drainlog.ended(old)

    assert (drain["phase"], drain["end_cause"]) == ("Cancelled", "replacement-lost")
    await drainlog.rows("SELECT FROM deferrals WHERE kind = 'sold-out' AND name = $1", SMALL)
    await tainted(cluster, old, False)
    assert len(drainlog.sent("create", "nodeclaims", "limited")) == 1
    assert [p["spec"]["nodeName"] for p in await running(cluster, 1)] == [old]


@pytest.mark.parametrize("karpenter", ["real"], indirect=True)
async def test_going_back_to_guard_undoes_a_drain_that_is_under_way(cluster, karpenter, drainlog):
    old = await drifted_node(cluster, karpenter)
    karpenter.booting = True
    await cluster.patch(f"{POOLS}/web", HAND_OVER)
    manager = await drainlog.serve(POLICY, user="limited")
    key = (await launched(cluster, drainlog))["name"]

    await manager.stop()
    await drainlog.serve(mode="guard", user="limited")

    assert (await drainlog.ended(old))["end_cause"] == "mode"
    await tainted(cluster, old, False)
    await karpenter.claim(key, lambda claim: claim is None)
    assert not shield_on(await cluster.get(f"{NODES}/{old}"))
