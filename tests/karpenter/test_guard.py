"""Guard, with no policy and no more than the manual's roles."""

import asyncio
from datetime import UTC, datetime, timedelta

from msgspec.structs import replace

from drainlog import engine
from drainlog.kube.client import connect
from drainlog.kube.reads import read_node, read_stored
from drainlog.model.actions import Delete
from drainlog.model.facts import NodeClaimFact
from drainlog.model.inputs import Outcome, Result
from drainlog.model.policy import Mode
from drainlog.runtime import confirmation
from drainlog.state.cluster import State
from tests.karpenter.objects import CLAIMS, DEADLINE, DO_NOT_DISRUPT, FINALIZER, POOLS, documented, grant, node_pool
from tests.karpenter.peers import RealKarpenter
from tests.live.harness import PODS, run, running
from tests.live.objects import pdb, pod, policy

GRACE = 3
PERIOD = 2 * GRACE  # a pod that waits for its PDB gets at most half


async def give_pool(cluster, period, name="web"):
    machine = {"terminationGracePeriod": period, "expireAfter": "Never"}
    await cluster.patch(f"{POOLS}/{name}", {"spec": {"template": {"spec": machine}}})


async def test_a_claim_older_than_its_pools_grace_period_is_stuck_until_guarded(cluster, karpenter, drainlog):
    expires = isinstance(karpenter, RealKarpenter)
    await grant(cluster, "observe")
    observer = await drainlog.serve(mode=None, user="limited")
    node = await karpenter.provision("old", await karpenter.pool(node_pool(expireAfter="25s" if expires else "Never")))
    await cluster.apply(
        pod("api", node, grace=GRACE), pdb("api"), pod("job", node, {DO_NOT_DISRUPT: "true"}, grace=GRACE)
    )
    await running(cluster, 2)
    await give_pool(cluster, f"{PERIOD}s")
    if not expires:
        await cluster.delete(f"{CLAIMS}/old")

    overdue = f"SELECT * FROM drain_state WHERE pods_blocking = 2 AND now() > started_at + interval '{PERIOD + 1}s'"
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


async def stuck_nodes(cluster, karpenter, *pools):
    """One node in each pool, with a pod that Karpenter will not evict. Each claim and pod has its pool's name."""
    nodes = {name: await karpenter.provision(name, await karpenter.pool(node_pool(name))) for name in pools}
    await cluster.apply(*(pod(name, node, {DO_NOT_DISRUPT: "true"}, grace=1) for name, node in nodes.items()))
    await running(cluster, len(nodes))
    return nodes


async def test_second_thoughts_spare_a_pod_past_the_deadline(cluster, karpenter, drainlog):
    pools, period = ("held", "longer", "web", "unchanged"), 15
    nodes = await stuck_nodes(cluster, karpenter, *pools)
    await grant(cluster, "observe")
    await grant(cluster, "guard")
    await drainlog.serve(policy("unrelated"), mode="guard", user="limited")
    for name in pools:
        await give_pool(cluster, f"{period}s", name)
        await cluster.delete(f"{CLAIMS}/{name}")
    past = datetime.now(UTC) + timedelta(seconds=period + 3)
    await drainlog.rows("SELECT FROM drain_state WHERE deadline IS NOT NULL HAVING count(*) = $1", len(pools))
    await asyncio.sleep(2)  # Karpenter looks at a deleting node every second

    await give_pool(cluster, "1h", "longer")
    drainlog.write("policy.yaml", documented("DisruptionPolicy", "web-observed"))
    held = await drainlog("hold", nodes["held"])

    assert (await drainlog.ended(nodes["unchanged"]))["forced"] == 1
    await asyncio.sleep((past - datetime.now(UTC)).total_seconds())
    for name in pools[:-1]:
        assert "deletionTimestamp" not in (await cluster.get(f"{PODS}/{name}"))["metadata"]
        assert DEADLINE not in (await cluster.get(f"{CLAIMS}/{name}"))["metadata"]["annotations"]
    assert "a hold does not stop its evictions. NodeClaim held has no deadline now" in held.out
    await drainlog.replays_exactly()


async def test_a_deadline_that_karpenter_has_seen_is_kept_and_hold_and_unmark_say_so(cluster, karpenter, drainlog):
    nodes = await stuck_nodes(cluster, karpenter, "web")
    await cluster.delete(f"{CLAIMS}/web")
    deadline = f"{datetime.now(UTC) + timedelta(seconds=15):%Y-%m-%dT%H:%M:%SZ}"
    early = {DEADLINE: deadline, "drainlog.dev/owns-deadline": f"{deadline} for {deadline}"}  # as older releases did
    await cluster.patch(f"{CLAIMS}/web", {"metadata": {"annotations": early}})
    await asyncio.sleep(2)

    held = await drainlog("hold", nodes["web"])
    unmarked = await run("unmark", "--kubeconfig", cluster.kubeconfig())

    assert f"The deadline {deadline} on NodeClaim web cannot be taken back" in held.out
    assert "nodeclaim/web: a running Karpenter keeps that deadline" in unmarked.out
    claim = (await cluster.get(f"{CLAIMS}/web"))["metadata"]
    assert (claim["finalizers"], early.keys() & claim["annotations"].keys()) == ([FINALIZER], set())
    assert drainlog.sent("delete", "pods", "admin") == []
    await karpenter.claim("web", lambda claim: claim is None)
    assert drainlog.sent("delete", "pods", "admin")[0]["name"] == "web"


async def test_a_deadline_that_passes_while_drainlog_is_down_waits_for_its_return(cluster, karpenter, drainlog):
    nodes = await stuck_nodes(cluster, karpenter, "web")
    await give_pool(cluster, "6s")
    guard = await drainlog.serve(mode="guard")
    await cluster.delete(f"{CLAIMS}/web")
    [drain] = await drainlog.rows("SELECT deadline FROM drain_state WHERE deadline IS NOT NULL")

    await guard.stop()
    await asyncio.sleep((drain["deadline"] - datetime.now(UTC)).total_seconds() + 2)
    assert "deletionTimestamp" not in (await cluster.get(f"{PODS}/web"))["metadata"]
    await drainlog.serve(mode="guard")

    assert (await drainlog.ended(nodes["web"]))["forced"] == 1


async def test_nothing_is_forced_for_a_claim_whose_deletion_a_restore_has_undone(cluster, karpenter, monkeypatch):
    monkeypatch.setattr(confirmation, "still_wanted", lambda *_: True)
    name = await karpenter.provision("old", await karpenter.pool(node_pool()))
    async with connect(cluster.kubeconfig("drainlog"), None, read_only=False) as api:
        node, (claim, _) = await read_node(api, name), await read_stored(api, NodeClaimFact, "old")
        delete = Delete(rule="test", node=name, node_uid=node.uid, namespace="a", pod="b", pod_uid="c", grace_seconds=1)

        async def answer(logged):
            engine.step(state := State(), [engine.started(Mode.OBSERVE), node, logged], 1)
            return await confirmation.Confirmation(api, state).send(
                delete, lambda: asyncio.sleep(0, Outcome(Result.OK))
            )

        assert await answer(claim) == Outcome(Result.OK)
        assert await answer(replace(claim, deleted=1)) == Outcome(
            Result.WITHDRAWN, message="the NodeClaim is not being deleted"
        )
