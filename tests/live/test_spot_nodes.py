"""Nodes that AWS's termination handler has tainted and cordoned."""

from drainlog.model import names
from tests.live.harness import NODES, running
from tests.live.objects import pdb, policy, workload


async def noticed_node(cluster, drainlog, taint, **spec):
    """Node `a`, with a pod that its PDB holds, gets the taint and then the cordon, as the handler sends them."""
    await cluster.add_node("a", {"pool": "web"})
    await cluster.apply(workload("db", grace=1), pdb("db"))
    await running(cluster, 1)
    await drainlog.serve(policy(minDrainTime="0s", **spec))
    await cluster.patch(f"{NODES}/a", {"spec": {"taints": [{"key": taint, "value": "id", "effect": "NoSchedule"}]}})
    await cluster.patch(f"{NODES}/a", {"spec": {"unschedulable": True}})


async def test_a_spot_notice_passes_a_pause_and_at_its_deadline_a_pdb(cluster, drainlog):
    await noticed_node(cluster, drainlog, names.SPOT_TAINT, interruption={"deadline": "2s"}, paused=True)

    [drain] = await drainlog.rows("SELECT * FROM disruptions WHERE phase = 'Drained'")
    assert (drain["reason"], drain["actor"], drain["forced"]) == ("Interrupted", "drainlog", 1)
    assert [entry["body"]["gracePeriodSeconds"] for entry in drainlog.sent("delete", "pods")] == [1]
    by_hand = await drainlog("drain", "a")
    assert (by_hand.status, "a is drained" in by_hand.out) == (0, True), by_hand.err


async def test_without_interruption_a_person_takes_the_handlers_drain_over(cluster, drainlog):
    await noticed_node(cluster, drainlog, names.SCHEDULED_TAINT)
    await drainlog.rows("SELECT FROM blockers WHERE kind = 'pdb'")
    assert drainlog.sent() == []

    done = await drainlog("drain", "a", "--deadline", "1s")

    assert (done.status, "a is drained" in done.out) == (0, True), done.err
    drains = await drainlog.sql("SELECT actor, end_cause, forced FROM disruptions ORDER BY id")
    assert [tuple(row.values()) for row in drains] == [
        ("aws-node-termination-handler", "taken-over", 0),
        ("drainlog", None, 1),
    ]
