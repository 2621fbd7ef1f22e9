"""The policy of the how-to, under `drainlog serve`."""

import asyncio
import signal
from collections import Counter

from aiohttp import web

from tests.cluster_api.gateway import TOKEN
from tests.cluster_api.objects import PAUSED, ZONE, annotated, how_to
from tests.cluster_api.peers import StandIn
from tests.live.harness import NODES, Drainlog, running, taints
from tests.live.objects import workload

STEPS = ("resize", "claim", "hook", "delete", "resize", "release")  # of one replacement


async def test_a_roll_over_zones_survives_kill_9_around_each_call(capi, gateway, database_url, tmp_path):
    async def kill():
        await drainlog.replicas[-1].stop(signal.SIGKILL)
        return web.Response(status=502)

    cluster = capi.workload
    groups = dict(await asyncio.gather(*(capi.add_group(1, zone) for zone in "ab")))
    old = [name for names in groups.values() for name in names]
    await cluster.apply(workload("api", replicas=2, annotations={"sim.drainlog.dev/stop-after": "0s"}))
    await running(cluster, 2)
    capi.image, policy = "v2", how_to("DisruptionPolicy")
    policy["spec"] |= {"desiredNode": {"matchLabels": {"image": "v2"}}, "minDrainTime": "0s"}
    drainlog = Drainlog(cluster, database_url, tmp_path)
    drainlog.env["DRAINLOG_CLUSTER_API_KUBECONFIG"] = str(gateway.kubeconfig)
    kills = [(when, step) for step in STEPS for when in (gateway.before, gateway.after)]
    if isinstance(capi, StandIn):  # a kill before a call leaves what one after the call before it does
        kills = kills[:1] + kills[1::2]
    try:
        for when, step in kills:
            when[step] = kill
            replica = await drainlog.serve(policy, until=None)
            assert await asyncio.wait_for(replica.process.wait(), 90) == -signal.SIGKILL
        last = await drainlog.serve(policy)
        await drainlog.rows("SELECT FROM disruptions WHERE phase = 'Done' HAVING count(*) = 2", timeout=90)

        new = [name for group in groups for name in await capi.settled(group, 1)]
        assert (sorted(capi.started), sorted(capi.stopped)) == (sorted(old + new), sorted(old))
        assert Counter(gateway.writes) >= Counter(STEPS * 2) and gateway.writes.count("resize") == 4
        labels = [node["metadata"]["labels"] for node in (await cluster.get(NODES))["items"]]
        assert sorted((each[ZONE], each["image"]) for each in labels) == [("a", "v2"), ("b", "v2")]
        drains = await drainlog.sql("SELECT phase, forced FROM disruptions")
        assert drains == [{"phase": "Done", "forced": 0}] * 2
        await running(cluster, 2)

        await capi.patch("machines", new[0], annotated({PAUSED: "true"}))
        asked = {"drainlog.dev/drain": "1h", "drainlog.dev/terminate": "true"}
        await cluster.patch(f"{NODES}/{new[0]}", annotated(asked))
        await drainlog.rows("SELECT FROM blockers WHERE node = $1 AND kind = 'group-unsafe'", new[0])
        assert await taints(cluster, new[0]) == []
        await last.stop()
        await drainlog.replays_exactly()
        assert not any(TOKEN in replica.log_file.read_text() for replica in drainlog.replicas)
    finally:
        await drainlog.close()
