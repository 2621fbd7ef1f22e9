"""How long `explain` and the console take to answer on a log of a million events."""

import asyncio
import time
from datetime import timedelta
from statistics import median

from benchmarks.measuring import show
from benchmarks.recorded import NAMESPACE, node_name
from benchmarks.rig import Rig, rig
from benchmarks.stream_server import STUCK_NODES
from drainlog.sandbox.client import wait_for

NODES = 500
EVENTS = 1_000_000
PODS_AT_A_TIME = 5000
DRAINS_AT_A_TIME = 8  # over some twenty rounds, which leaves the first of the stuck nodes untouched
RUNS = 3


async def record(bench: Rig) -> None:
    """Rollouts, with some drains ending between them, and one left open."""
    stuck = iter(range(NODES - 1, 0, -1))
    while await bench.position() < EVENTS:
        for _ in range(DRAINS_AT_A_TIME):
            await bench.annotate(node_name(next(stuck)), {"drainlog.dev/drain": "6s"})
        await bench.churn(PODS_AT_A_TIME)
    await bench.annotate(node_name(NODES - 1), {"drainlog.dev/drain": "false"})
    await bench.annotate(node_name(NODES - STUCK_NODES), {"drainlog.dev/drain": "true"})
    waiting = "SELECT count(*) FROM drainlog.drain_state WHERE deadline IS NULL AND pods_waiting > 0"
    await wait_for(lambda: bench.db.fetchval(waiting))


async def main() -> None:
    async with rig(NODES) as bench:
        await bench.start()
        await record(bench)
        db = bench.db
        print(f"{await bench.position():,} events of {NODES} nodes")
        ended, still_open = [
            await db.fetchval(f"SELECT id FROM drainlog.drains WHERE {which}")
            for which in ("ended_at IS NOT NULL", "deadline IS NULL")
        ]
        pod, workload = await db.fetchrow(
            "SELECT namespace || '/' || pod, workload FROM drainlog.pod_disruptions LIMIT 1"
        )
        # The hardest moment to reach is the one furthest from a checkpoint: just before the next.
        hardest = await db.fetchval(
            """SELECT at - interval '1 millisecond'
               FROM (SELECT at, position - lag(position, 1, 0::bigint) OVER (ORDER BY position) AS size
                     FROM drainlog.checkpoints) gap ORDER BY size DESC LIMIT 1"""
        )
        worst = f"{hardest - timedelta(seconds=1):%Y-%m-%dT%H:%M:%SZ}"  # a whole second stands for its end
        # No workload of this cluster goes down, so an outage is written in at that moment.
        down = f"deployment/{NAMESPACE}/app-2"
        outage = "INSERT INTO drainlog.shortfalls (cluster, kind, name, since) VALUES ('default', 'zero-ready', $1, $2)"
        await db.execute(outage, down, hardest)

        async def command(*arguments: str) -> float:
            return (await bench.timed("explain", *arguments))[0]

        async def page(path: str) -> float:
            began = time.monotonic()
            async with bench.http.get(bench.url + path, raise_for_status=True) as reply:
                await reply.read()
            return time.monotonic() - began

        show("console, first page after start", f"{await page('/'):.2f} s")
        for title, ask, arguments, target in (
            ("explain, an open drain", command, [node_name(NODES - STUCK_NODES)], 1),
            ("explain, a node with an ended drain", command, [node_name(NODES - 1)], 1),
            ("explain, a node that is not draining", command, [node_name(0)], 1),
            ("explain, a disrupted pod", command, [f"pod/{pod}"], 1),
            ("explain, a disrupted workload", command, [workload], 1),
            ("explain, a workload never disrupted", command, [f"deployment/{NAMESPACE}/app-1"], 1),
            ("explain, with advice on an outage", command, [down], 1),
            ("explain --at, the worst moment", command, [node_name(0), "--at", worst], 10),
            *((f"console {path}", page, [path], 1) for path in ("/", "/history", "/nodes")),
            ("console, an open drain", page, [f"/drains/{still_open}"], 1),
            ("console, an ended drain", page, [f"/drains/{ended}"], 1),
            ("console, the cluster at the worst moment", page, [f"/cluster?at={worst}"], 10),
        ):
            times = [await ask(*arguments) for _ in range(RUNS if target == 1 else 1)]
            show(title, f"{median(times):.2f} s", f"{target} s", median(times) <= target)


if __name__ == "__main__":
    asyncio.run(main())
