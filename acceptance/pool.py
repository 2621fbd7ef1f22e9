"""The pool that the workloads run in, and rolling it by hand."""

import asyncio
import itertools
from collections.abc import Awaitable, Callable

from acceptance import workloads
from acceptance.rig.cluster import RealCluster

SIZE = 3

_numbers = itertools.count(1)


async def nodes_of(cluster: RealCluster, pool: str = workloads.POOL) -> list[str]:
    """Names them in the order in which a roll takes them: the oldest first."""
    found = [node["metadata"] for node in await cluster.items(f"/api/v1/nodes?labelSelector=pool={pool}")]
    return [name for _, name in sorted((each["creationTimestamp"], each["name"]) for each in found)]


async def fill(cluster: RealCluster) -> list[str]:
    """Adds nodes until the pool has its size, and names them all."""
    names = [f"{workloads.POOL}-{next(_numbers)}" for _ in range(SIZE - len(await nodes_of(cluster)))]
    await asyncio.gather(*(cluster.add_node(name, {"pool": workloads.POOL}) for name in names))
    return await nodes_of(cluster)


async def in_turn(cluster: RealCluster, nodes: list[str], drain_and_return: Callable[[str], Awaitable[object]]) -> None:
    """Goes on to the next node once every workload is whole again, as a careful engineer would."""
    for node in nodes:
        await drain_and_return(node)
        await workloads.settle(cluster)
