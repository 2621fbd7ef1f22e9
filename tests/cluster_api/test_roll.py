"""The policy of the how-to, under `drainlog serve`."""

import asyncio
import signal

import pytest
from aiohttp import web

from drainlog.model import names
from tests.cluster_api.gateway import STEPS, TOKEN
from tests.cluster_api.objects import LINGER, PAUSED, annotated, how_to
from tests.live.harness import NODES, Drainlog, tainted, taints
from tests.live.roll import (
    PATIENCE,
    check_rolled,
    roll_groups_through_a_pause_and_a_failover,
    serving_workloads,
    to_image_v2,
)


@pytest.fixture
async def drainlog(capi, gateway, database_url, tmp_path):
    drainlog = Drainlog(capi.workload, database_url, tmp_path)
    drainlog.env["DRAINLOG_CLUSTER_API_KUBECONFIG"] = str(gateway.kubeconfig)
    yield drainlog
    await drainlog.close()


async def serve_through_kills(drainlog, gateway, policy):
    """Kills drainlog before and after each of the provider's writes."""

    async def kill():
        await drainlog.replicas[-1].stop(signal.SIGKILL)
        return web.Response(status=502)

    # A termination records nothing between its writes, so a kill before one of those is a kill after the last.
    gateway.before, gateway.after = dict.fromkeys(("grow", "claim", "hook"), kill), dict.fromkeys(STEPS, kill)
    while gateway.before or gateway.after:
        replica = await drainlog.serve(policy, until=None)
        assert await asyncio.wait_for(replica.process.wait(), PATIENCE) == -signal.SIGKILL


@pytest.mark.timeout(3 * PATIENCE)
async def test_nine_nodes_are_rolled_zone_by_zone_through_kill_9_around_each_call_and_a_pause(capi, gateway, drainlog):
    groups = dict(await asyncio.gather(*(capi.add_group(3, zone) for zone in "abc")))
    old = {name: zone for zone, members in zip("abc", groups.values(), strict=True) for name in members}
    capi.image, policy = "v2", to_image_v2(how_to("DisruptionPolicy"))
    policy["spec"]["interruption"] = {}
    async with serving_workloads(capi.workload, "abc") as batch:
        await serve_through_kills(drainlog, gateway, policy)
        leader = await roll_groups_through_a_pause_and_a_failover(drainlog, policy, batch)

    new = [name for group in groups for name in await capi.settled(group, 3)]
    assert (sorted(capi.started), sorted(capi.stopped)) == (sorted([*old, *new]), sorted(old))
    assert gateway.resizes() == (9, 9)
    await check_rolled(drainlog, old, batch)
    await yields_to_a_deletion(capi, gateway, drainlog, new[0])
    await touches_no_paused_machine(capi, drainlog, new[-1])
    await leader.stop()
    await drainlog.replays_exactly()
    assert not any(TOKEN in replica.log_file.read_text() for replica in drainlog.replicas)


async def yields_to_a_deletion(capi, gateway, drainlog, node):
    async def delete():
        await capi.patch("machines", node, annotated({LINGER: ""}))
        await capi.management.delete(capi.path("machines", node))

    gateway.before["hook"] = delete
    advice = {"key": names.REBALANCE_TAINT, "effect": "NoSchedule"}
    await capi.workload.patch(f"{NODES}/{node}", {"spec": {"taints": [advice]}})
    assert (await drainlog.ended(node, PATIENCE))["end_cause"] == "yielded"
    await drainlog.rows("SELECT FROM disruptions WHERE node = $1 AND actor = 'cluster-api'", node)
    await tainted(capi.workload, node, False)
    assert (await capi.workload.get(f"{NODES}/{node}"))["spec"]["unschedulable"]
    assert gateway.resizes() == (9, 9)


async def touches_no_paused_machine(capi, drainlog, node):
    await capi.patch("machines", node, annotated({PAUSED: "true"}))
    await capi.workload.patch(
        f"{NODES}/{node}", annotated({"drainlog.dev/drain": "1h", "drainlog.dev/terminate": "true"})
    )
    await drainlog.rows("SELECT FROM blockers WHERE node = $1 AND kind = 'group-unsafe'", node)
    assert await taints(capi.workload, node) == []
