"""etcd is restored, and its revision has passed drainlog's cursors by the time drainlog looks again."""

import asyncio
from datetime import UTC, datetime

import pytest

from drainlog.manifests.crd import policy_crd
from tests.live.faults import DO_NOT_DISRUPT, Proxy, leads, says, through
from tests.live.harness import NODES, PODS, annotate, running, tainted
from tests.live.objects import pdb, pod, policy

STUCK = ("held", "unasked", "lenient", "guarded")  # nodes with one pod each, of the same name
BRIEF = "20s"  # long enough that no deadline passes before the restore


def web(period):
    return policy(provider={"type": "DeleteNode"}, minDrainTime="0s", terminationGracePeriod=period)


async def revision(cluster):
    return int((await cluster.get(f"{NODES}?limit=1"))["metadata"]["resourceVersion"])


async def push_revision_past(cluster, passed):
    while (now := await revision(cluster)) <= passed:
        await cluster.patch("/api/v1/namespaces/default", {"metadata": {"annotations": {"revision": str(now)}}})


@pytest.mark.parametrize("down", [True, False], ids=["while drainlog is down", "while it runs"])
async def test_nothing_is_forced_for_what_a_restore_undid(cluster, drainlog, tmp_path, down):
    await cluster.apply(policy_crd(), web("1h"))
    await asyncio.gather(*(cluster.add_node(name, {"pool": "web"}) for name in (*STUCK, "emptied")))
    await cluster.apply(*(pod(name, name, grace=1) for name in STUCK), *map(pdb, STUCK))
    await cluster.apply(pod("revived", "emptied", DO_NOT_DISRUPT, grace=1))
    await running(cluster, 5)
    await cluster.patch(f"{NODES}/guarded", {"metadata": {"finalizers": ["example.com/drain"]}})
    await annotate(cluster, "held", hold="true")

    async with Proxy.to(int(cluster.url.rpartition(":")[2])) as proxy:
        flags = through(proxy, drainlog)
        replica = await drainlog.serve(flags=flags)
        for node in ("lenient", "emptied"):
            await annotate(cluster, node, drain="true", terminate="true" if node == "lenient" else None)
            await tainted(cluster, node)
        await cluster.patch(f"{NODES}/emptied", {"metadata": {"labels": {"backed": "up"}}})
        await drainlog.rows("SELECT FROM events WHERE payload->'labels'->>'backed' = 'up'")
        cluster.back_up_etcd(tmp_path / "backup")

        await cluster.delete(f"{PODS}/revived", grace_seconds=0)
        await annotate(cluster, "held", hold=None, drain=BRIEF, terminate="true")
        await annotate(cluster, "unasked", drain=BRIEF, terminate="true")
        await cluster.delete(f"{NODES}/guarded")
        await cluster.apply(web(BRIEF))
        await drainlog.rows("SELECT FROM drain_state WHERE node = 'emptied' AND phase = 'Drained'")
        soon = "SELECT max(deadline) FROM drain_state WHERE deadline < now() + '1 min' HAVING count(*) = 5"
        [last] = await drainlog.rows(soon)
        for node in ("held", "unasked"):
            await tainted(cluster, node)

        if down:
            assert await replica.stop() == 0
        else:
            proxy.refusing = True
            proxy.cut()
            await says(replica, "stale", ready=0, leader=1)
        passed = await revision(cluster)
        await cluster.restore_etcd(tmp_path / "backup")
        await push_revision_past(cluster, passed + 20)
        await asyncio.sleep((last["max"] - datetime.now(UTC)).total_seconds())
        proxy.refusing = False
        replica = await drainlog.serve(flags=flags) if down else replica
        await leads(replica)

        await drainlog.rows("SELECT FROM drain_state WHERE node = 'emptied' AND phase = 'Draining'", timeout=20)
        ended = [await drainlog.ended(node) for node in ("held", "unasked", "guarded")]
        assert [drain["phase"] for drain in ended] == ["Cancelled"] * 3
        await drainlog.rows("SELECT FROM drain_state WHERE node = 'lenient' AND deadline > now() + '50 min'")
        assert await replica.stop() == 0
    assert drainlog.sent("delete") == []
    blind = await drainlog.sql("SELECT DISTINCT kind FROM watch_gaps WHERE blind")
    assert {"node", "pod", "policy"} <= {row["kind"] for row in blind}
    await drainlog.replays_exactly()
