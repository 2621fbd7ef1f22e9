"""Guard, with no policy and no more than the manual's roles."""

from datetime import datetime, timedelta

import pytest

from tests.karpenter.objects import CLAIMS, DEADLINE, DO_NOT_DISRUPT, FINALIZER, POOLS, documented, grant, node_pool
from tests.karpenter.peers import RealKarpenter
from tests.live.harness import annotate, running
from tests.live.objects import pdb, pod, policy

GRACE = 3


async def give_pool(cluster, period):
    machine = {"terminationGracePeriod": period, "expireAfter": "Never"}
    await cluster.patch(f"{POOLS}/web", {"spec": {"template": {"spec": machine}}})


async def test_a_claim_older_than_its_pools_grace_period_is_stuck_until_guarded(cluster, karpenter, drainlog):
    expires = isinstance(karpenter, RealKarpenter)
    await grant(cluster, "observe")
    observer = await drainlog.serve(mode=None, user="limited")
    node = await karpenter.provision("old", await karpenter.pool(node_pool(expireAfter="25s" if expires else "Never")))
    await cluster.apply(
        pod("api", node, grace=GRACE), pdb("api"), pod("job", node, {DO_NOT_DISRUPT: "true"}, grace=GRACE)
    )
    await running(cluster, 2)
    await give_pool(cluster, f"{GRACE}s")
    if not expires:
        await cluster.delete(f"{CLAIMS}/old")

    overdue = f"SELECT * FROM drain_state WHERE pods_blocking = 2 AND now() > started_at + interval '{GRACE + 1}s'"
    [stuck] = await drainlog.rows(overdue)
    plans = (await drainlog("plan", "--mode", "guard", "--output", "json")).json()["nodes"]
    [plan] = [plan for plan in plans if plan["verdict"] != "stays"]  # Karpenter launches a node for the pods
    assert (stuck["deadline"], stuck["reason"]) == (None, "Expired" if expires else "Unknown")
    assert (plan["node"], plan["verdict"]) == (node, "guard")
    assert [p["pod"] for p in plan["pods"] if p["deleteAt"]] == ["default/api", "default/job"]
    assert cluster.audit("limited") == []
    await running(cluster, 2)

    await observer.stop()
    await grant(cluster, "guard")
    await drainlog.serve(mode="guard", user="limited")
    drain = await drainlog.ended(node)

    assert (drain["id"], drain["phase"], drain["forced"]) == (stuck["id"], "Done", 2)
    assert drain["deadline_source"] == "NodePool/web terminationGracePeriod"
    deletes = drainlog.sent("delete", "pods", "limited")
    assert sorted((e["name"], e["body"]["gracePeriodSeconds"]) for e in deletes) == [("api", GRACE), ("job", GRACE)]
    [patch] = [e for e in drainlog.sent(user="limited") if e not in deletes and e["code"] != 409]
    assert (patch["resource"], set(patch["body"]["metadata"])) == ("nodeclaims", {"resourceVersion", "annotations"})
    written = datetime.fromisoformat(patch["body"]["metadata"]["annotations"][DEADLINE])
    for delete in deletes:
        end = delete["time"] + timedelta(seconds=GRACE)
        [stopped] = [e for e in drainlog.sent("delete", "pods", "kubelet") if e["name"] == delete["name"]]
        assert end <= min(written, stopped["time"])
    assert drainlog.sent("delete", "pods", "admin") == []  # Karpenter cut nobody's grace short
    rows = await drainlog.sql("SELECT pod, overrode FROM pod_disruptions ORDER BY pod")
    assert [tuple(row.values()) for row in rows] == [("api", "pdb"), ("job", "do-not-disrupt")]
    await karpenter.claim("old", lambda claim: claim is None)
    await drainlog.replays_exactly()


async def test_a_deadline_is_withdrawn_and_the_one_before_it_put_back(cluster, karpenter, drainlog):
    async def deadline(name, value):
        return await karpenter.claim(name, lambda claim: claim["metadata"]["annotations"].get(DEADLINE) == value)

    pool, theirs, ours = await karpenter.pool(node_pool()), "2099-01-01T00:00:00Z", {}
    nodes = {name: await karpenter.provision(name, pool) for name in ("plain", "dated")}
    await cluster.apply(*(pod(name, node, {DO_NOT_DISRUPT: "true"}) for name, node in nodes.items()))
    await running(cluster, 2)
    await cluster.patch(f"{CLAIMS}/dated", {"metadata": {"annotations": {DEADLINE: theirs}}})
    await give_pool(cluster, "1h")
    for name in nodes:
        await cluster.delete(f"{CLAIMS}/{name}")
        deleted = datetime.fromisoformat((await cluster.get(f"{CLAIMS}/{name}"))["metadata"]["deletionTimestamp"])
        ours[name] = f"{deleted + timedelta(hours=1):%Y-%m-%dT%H:%M:%SZ}"
    await grant(cluster, "observe")
    await drainlog.serve(policy("unrelated"), mode="guard", user="limited")

    [blocker, *_] = await drainlog.rows("SELECT figures::text FROM blockers WHERE name = 'write the deadline'")
    assert "resources: [nodeclaims], verbs: [patch]" in blocker["figures"]
    await grant(cluster, "guard")
    for name in nodes:
        await deadline(name, ours[name])

    await annotate(cluster, nodes["plain"], hold="true")
    plain = await deadline("plain", None)
    await deadline("dated", ours["dated"])
    drainlog.write("policy.yaml", documented("DisruptionPolicy", "web-observed"))
    dated = await deadline("dated", theirs)

    for claim in (plain, dated):
        assert claim["metadata"]["finalizers"] == [FINALIZER]
        assert not [key for key in claim["metadata"]["annotations"] if key.startswith("drainlog.dev/")]
    assert {(e["verb"], e["resource"]) for e in drainlog.sent(user="limited")} == {("patch", "nodeclaims")}
    await running(cluster, 2)


@pytest.mark.parametrize("karpenter", ["real"], indirect=True)
async def test_karpenter_keeps_the_deadline_while_drainlog_is_down(cluster, karpenter, drainlog):
    node = await karpenter.provision("old", await karpenter.pool(node_pool()))
    await cluster.apply(pod("job", node, {DO_NOT_DISRUPT: "true"}, grace=GRACE))
    await running(cluster, 1)
    await give_pool(cluster, "15s")
    guard = await drainlog.serve(mode="guard")
    await cluster.delete(f"{CLAIMS}/old")
    claim = await karpenter.claim("old", lambda claim: DEADLINE in claim["metadata"]["annotations"])

    await guard.stop()
    await karpenter.claim("old", lambda claim: claim is None)

    early = datetime.fromisoformat(claim["metadata"]["annotations"][DEADLINE]) - timedelta(seconds=GRACE)
    assert early <= drainlog.sent("delete", "pods", "admin")[0]["time"]
    assert drainlog.sent(resource="pods") == []
