"""Nodes that AWS's termination handler has tainted and cordoned. Both cases share one `serve`, to save time."""

import asyncio

from drainlog.model import names
from tests.live.harness import NODES, running
from tests.live.objects import pdb, policy, workload

TAINTS = {"spot": names.SPOT_TAINT, "plain": names.SCHEDULED_TAINT}  # each node is in a pool of its own name


async def test_a_notice_passes_a_pause_and_a_pdb_and_without_interruption_a_person_takes_over(cluster, drainlog):
    await asyncio.gather(*(cluster.add_node(name, {"pool": name}) for name in TAINTS))
    for name in TAINTS:
        await cluster.apply(workload(name, grace=1, nodeSelector={"pool": name}), pdb(name))
    await running(cluster, 2)
    spot = policy("spot", minDrainTime="0s", interruption={"deadline": "2s"}, paused=True)
    await drainlog.serve(spot, policy("plain", minDrainTime="0s"))

    for name, key in TAINTS.items():  # in the handler's order
        await cluster.patch(f"{NODES}/{name}", {"spec": {"taints": [{"key": key, "effect": "NoSchedule"}]}})
        await cluster.patch(f"{NODES}/{name}", {"spec": {"unschedulable": True}})
    await drainlog.rows("SELECT FROM blockers WHERE node = 'plain' AND kind = 'pdb'")
    await drainlog.rows("SELECT FROM disruptions WHERE node = 'spot'")
    assert [entry for entry in drainlog.sent() if entry["name"].startswith("plain")] == []
    by_hand = await asyncio.gather(drainlog("drain", "spot"), drainlog("drain", "plain", "--deadline", "1s"))

    assert [(done.status, "is drained" in done.out) for done in by_hand] == [(0, True)] * 2, by_hand
    drains = await drainlog.sql("SELECT node, reason, actor, end_cause, forced FROM disruptions ORDER BY node, id")
    assert [tuple(row.values()) for row in drains] == [
        ("plain", "Interrupted", "aws-node-termination-handler", "taken-over", 0),
        ("plain", "Manual", "drainlog", None, 1),
        ("spot", "Interrupted", "drainlog", None, 1),
    ]
    assert [entry["body"]["gracePeriodSeconds"] for entry in drainlog.sent("delete", "pods")] == [1, 1]
