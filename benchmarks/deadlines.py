"""Whether deadlines are kept while a large cluster consolidates and rolls. It takes a number of nodes."""

import asyncio
import sys
import time

from benchmarks.measuring import show
from benchmarks.recorded import PODS_PER_NODE, node_name
from benchmarks.rig import Rig, rig
from benchmarks.stream_server import STUCK_NODES, STUCK_PODS
from drainlog.sandbox.client import wait_for

GRACE_SECONDS = 5  # of the stuck pods
# In seconds from the request to drain the stuck nodes.
CONSOLIDATION_BEGINS, FIRST_DUE, ROLL_BEGINS, LAST_DUE = 10, 15, 60, 105

_SIZES = {"small": (4, 0.2), "medium": (8, 0.4), "large": (16, 0.8), "huge": (32, 1.5)}
_CONSOLIDATING = {
    "consolidateAfter": "0s",
    "offerings": [
        {"instanceType": name, "price": price, "allocatable": {"cpu": cpu, "memory": f"{4 * cpu}Gi"}}
        for name, (cpu, price) in _SIZES.items()
    ],
}
_MEANWHILE = """
SELECT count(*) FILTER (WHERE type = 'plan.made'),
       count(*) FILTER (WHERE type = 'drain.started' AND payload->>'reason' = 'Underutilized'),
       count(*) FILTER (WHERE type = 'drain.started' AND payload->>'reason' = 'Drifted'),
       count(*) FILTER (WHERE type = 'pod.evict' AND payload->>'reason' <> 'Manual'),
       count(*)
FROM drainlog.events WHERE at BETWEEN to_timestamp($1) AND to_timestamp($2)
"""


async def forced_deletes(bench: Rig, nodes: int) -> list[tuple[str, float]]:
    began = time.monotonic()

    async def at(seconds: float) -> None:
        await asyncio.sleep(began + seconds - time.monotonic())

    async def all_deleted() -> list[tuple[str, float]] | None:
        await asyncio.sleep(1)
        async with bench.http.get(f"{bench.api_url}/bench/deletes") as reply:
            deletes: list[tuple[str, float]] = await reply.json()
        return deletes if len(deletes) >= STUCK_NODES * STUCK_PODS else None

    for index in range(STUCK_NODES):
        period = FIRST_DUE + GRACE_SECONDS + index * (LAST_DUE - FIRST_DUE) / STUCK_NODES
        await bench.annotate(node_name(nodes - 1 - index), {"drainlog.dev/drain": f"{period:.3f}s"})
    await at(CONSOLIDATION_BEGINS)
    bench.write_policy(**_CONSOLIDATING)
    await at(ROLL_BEGINS)
    bench.write_policy(**_CONSOLIDATING, desiredNode={"matchLabels": {"image": "new"}})
    await at(LAST_DUE)
    return await wait_for(all_deleted, 120)


async def main(nodes: int = 5000) -> None:
    print(f"{nodes:,} nodes, {nodes * PODS_PER_NODE:,} pods and {nodes:,} PDBs")
    async with rig(nodes) as bench:
        await bench.start()
        await asyncio.sleep(5)  # for its first checkpoint
        epoch = await bench.db.fetchval("SELECT epoch FROM drainlog.clusters")
        deletes = await forced_deletes(bench, nodes)
        deadlines = dict(await bench.db.fetch("SELECT node, extract(epoch FROM deadline)::float FROM drainlog.drains"))
        late = sorted(1000 * (at - deadlines[node] + GRACE_SECONDS) for node, at in deletes)
        p99 = late[len(late) * 99 // 100]
        show(f"lateness of {len(late)} forced deletes, median", f"{late[len(late) // 2]:.0f} ms")
        show("  at p99", f"{p99:.0f} ms", "50 ms", p99 <= 50)
        show("  at worst", f"{late[-1]:.0f} ms", "150 ms", late[-1] <= 150)
        changes = await bench.db.fetchval("SELECT epoch FROM drainlog.clusters") - epoch
        show("changes of epoch", str(changes), "0", changes == 0)
        counts = await bench.db.fetchrow(_MEANWHILE, deletes[0][1], deletes[-1][1])
        show(
            "meanwhile", "{} plans, {} consolidations, {} drains for drift, {:,} evictions, {:,} events".format(*counts)
        )
        await bench.stop()
        await bench.timed("replay")  # which fails on a mismatch
        show("replay", "no mismatch")


if __name__ == "__main__":
    asyncio.run(main(*map(int, sys.argv[1:])))
