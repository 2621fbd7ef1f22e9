"""Replicas that crash, freeze and are told to stop, in the middle of drains."""

import asyncio
import signal
import time
from datetime import UTC, datetime

from tests.live.faults import POLICY, Proxy, add_stuck_nodes, finish_drain, leads, says, start_drain, through
from tests.live.harness import PODS, annotate

HEAD = "SELECT epoch FROM clusters WHERE cluster = $1 AND epoch > $2"
LEADER = "drainlog_leader"
LIMITED_MAY_DO_ALL = {
    "apiVersion": "rbac.authorization.k8s.io/v1",
    "kind": "ClusterRoleBinding",
    "metadata": {"name": "second-replica"},
    "roleRef": {"apiGroup": "rbac.authorization.k8s.io", "kind": "ClusterRole", "name": "cluster-admin"},
    "subjects": [{"kind": "User", "name": "limited"}],
}


async def takeover_seconds(drainlog, leader, how):
    """From the signal to the start of the next epoch, as this test sees it in the database."""
    [head] = await drainlog.sql(HEAD, "default", 0)
    began = time.monotonic()
    leader.process.send_signal(how)
    await drainlog.rows(HEAD, "default", head["epoch"])
    print(f"{how.name}: a new epoch after {(seconds := time.monotonic() - began):.2f}s")
    return seconds


async def test_drains_outlive_a_freeze_a_crash_and_a_handover(cluster, drainlog):
    await cluster.apply(LIMITED_MAY_DO_ALL)
    await add_stuck_nodes(cluster, "a", "b")
    first = await drainlog.serve(POLICY)
    second = await drainlog.serve(POLICY, user="limited", until="standing by")
    await says(second, "standing by", ready=1, leader=0)
    lasting = await start_drain(drainlog, "a")
    brief = await start_drain(drainlog, "b", "9s")

    frozen_at = datetime.now(UTC)
    assert await takeover_seconds(drainlog, first, signal.SIGSTOP) < 15
    ended = await drainlog.ended("b")
    assert (ended["id"], ended["deadline"], ended["forced"]) == (brief["id"], brief["deadline"], 1)
    assert [(e["resource"], e["name"]) for e in drainlog.sent("delete", user="limited")] == [
        ("pods", "b"),
        ("nodes", "b"),
    ]

    first.process.send_signal(signal.SIGCONT)  # by all that it knows, the forced delete of b is overdue
    await says(first, "standing by", ready=1, leader=0)
    third = await drainlog.serve(POLICY, until=None)
    await leads(second)
    assert [entry for entry in drainlog.sent() if entry["time"] > frozen_at] == []

    await third.until("standing by")
    assert await takeover_seconds(drainlog, second, signal.SIGKILL) < 5

    async def leader_and_standby():
        pairs = ((first, third), (third, first))
        return [pair for pair in pairs if await pair[0].metric("drainlog_ready") == await pair[0].metric(LEADER) == 1]

    [(leader, standby)] = await cluster.wait_for(leader_and_standby, 60)
    await takeover_seconds(drainlog, leader, signal.SIGTERM)
    assert await leader.process.wait() == 0
    await leads(standby)
    await finish_drain(drainlog, lasting)
    assert [(e["resource"], e["name"]) for e in drainlog.sent("delete")] == [("pods", "a"), ("nodes", "a")]
    await drainlog.replays_exactly()


async def test_a_leader_that_is_cut_off_from_the_api_server_makes_way_for_a_standby_that_is_not(cluster, drainlog):
    await add_stuck_nodes(cluster, "a")
    async with Proxy.to(int(cluster.url.rpartition(":")[2])) as proxy:
        leader = await drainlog.serve(POLICY, flags=through(proxy, drainlog))
        standby = await drainlog.serve(POLICY, until="standing by")
        drain = await start_drain(drainlog, "a")

        proxy.refusing, began = True, time.monotonic()
        proxy.cut()
        await leads(standby)
        print(f"cut off: another leads after {time.monotonic() - began:.1f}s")
        await says(leader, "standing by", ready=1, leader=0)
        await finish_drain(drainlog, drain)
    assert await drainlog.sql("SELECT epoch FROM clusters") == [{"epoch": 2}]
    await drainlog.replays_exactly()


async def test_a_leader_that_was_frozen_briefly_reads_the_news_before_it_acts(cluster, drainlog):
    await add_stuck_nodes(cluster, "a")
    leader = await drainlog.serve(POLICY)
    drain = await start_drain(drainlog, "a", "7s")

    leader.process.send_signal(signal.SIGSTOP)
    await annotate(cluster, "a", hold="true")
    await drainlog.rows("SELECT WHERE now() > $1::timestamptz - interval '1s'", drain["deadline"])
    leader.process.send_signal(signal.SIGCONT)

    assert (await drainlog.ended("a"))["end_cause"] == "hold"
    assert await drainlog.sql("SELECT * FROM decisions WHERE type = 'pod.delete'") == []
    assert "deletionTimestamp" not in (await cluster.get(f"{PODS}/a"))["metadata"]


async def test_each_name_has_its_own_leader_but_only_one_may_write_to_a_cluster(cluster, drainlog):
    await add_stuck_nodes(cluster, "a")
    manager = await drainlog.serve(POLICY)
    drain = await start_drain(drainlog, "a")

    observer = await drainlog.serve(mode="observe", flags=["--cluster", "second"], until=None)
    rival = await drainlog.serve(flags=["--cluster", "third"], until=None)  # it would take the taint for a stray one

    assert await asyncio.wait_for(rival.process.wait(), 45) == 2
    assert "under the name 'default'" in rival.log_file.read_text()
    await leads(observer)
    await leads(manager)
    assert await drainlog.sql("SELECT cluster FROM clusters WHERE epoch > 0 ORDER BY 1") == [
        {"cluster": "default"},
        {"cluster": "second"},
    ]
    assert await drainlog.sql("SELECT * FROM drain_state WHERE cluster = 'default'") == [drain]
    assert (
        len([entry for entry in drainlog.sent("patch", "nodes") if not entry["subresource"] and entry["code"] == 200])
        == 1
    )
