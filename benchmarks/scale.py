"""The service at a tenth of Kubernetes' largest size, and at that size: `python -m benchmarks.scale [NODES...]`."""

import asyncio
import json
import sys
import time
from typing import NamedTuple

from kubernetes_asyncio import client, watch

from benchmarks.measuring import show
from benchmarks.recorded import PODS_PER_NODE, Stage, node_name, pod_json
from benchmarks.rig import MIB, Rig, cpu_seconds, memory, rig
from benchmarks.stream_server import STUCK_NODES, STUCK_PODS
from drainlog.sandbox.client import wait_for

SIZES = (500, 5000)
CHURNED_PODS = 10_000
DECODED_EVENTS = 5000
IDLE_SECONDS = 30
DEADLINE_SECONDS, DEADLINE_SPREAD_SECONDS, GRACE_SECONDS = 30, 10, 5
DAILY_REPLACEMENTS = 1  # of every pod, for the figure of growth

_LOG_BYTES = """
SELECT sum(pg_total_relation_size(c.oid))::bigint FROM pg_class c
WHERE relnamespace = 'drainlog'::regnamespace AND relkind = 'r' AND relname <> 'checkpoints'
"""


class PerEvent(NamedTuple):
    seconds: float
    bytes: float


async def library_rate(bench: Rig, version: int) -> float:
    """Events a second that kubernetes-asyncio's own Watch decodes from the same stream, storing nothing."""
    async with client.ApiClient(client.Configuration(host=bench.api_url)) as api, watch.Watch() as watcher:
        began, seen = time.monotonic(), 0
        async for _ in watcher.stream(client.CoreV1Api(api).list_pod_for_all_namespaces, resource_version=str(version)):
            if (seen := seen + 1) == DECODED_EVENTS:
                break
        return seen / (time.monotonic() - began)


async def ingest(bench: Rig, pods: int) -> float:
    assert bench.serve
    size, events, cpu = await bench.db.fetchval(_LOG_BYTES), await bench.position(), cpu_seconds(bench.serve.pid)
    sent, took = await bench.churn(CHURNED_PODS)
    cpu = cpu_seconds(bench.serve.pid) - cpu
    rate, theirs = sent["events"] / took, await library_rate(bench, sent["from"])
    compared = f"{rate:,.0f} against {theirs:,.0f}: {rate / theirs:.1f} times"
    show("watch events committed a second", compared, "4 times", rate >= 4 * theirs)
    grown, logged = await bench.db.fetchval(_LOG_BYTES) - size, await bench.position() - events
    daily = grown / CHURNED_PODS * pods * DAILY_REPLACEMENTS
    show("log growth", f"{grown / logged:,.0f} B an event; {daily / MIB:,.0f} MiB a day if each pod is replaced daily")
    return cpu / sent["events"]


async def idle(bench: Rig) -> None:
    assert bench.serve
    before = cpu_seconds(bench.serve.pid)
    await asyncio.sleep(IDLE_SECONDS)
    share = (cpu_seconds(bench.serve.pid) - before) / IDLE_SECONDS
    show("idle CPU", f"{share:.1%} of a core", "under 2%", share < 0.02)


async def replay(bench: Rig) -> None:
    took, output = await bench.timed("replay", "--output", "json")
    report = json.loads(output)
    rate = report["events"] / took
    show(f"replay of {report['events']:,} events", f"{rate:,.0f} a second", "30,000", rate >= 30_000)


async def lateness(bench: Rig, nodes: int) -> None:
    """The planner is set going just before the first pod is due."""
    began = time.monotonic()
    for index in range(STUCK_NODES):
        period = DEADLINE_SECONDS * 1000 + index * DEADLINE_SPREAD_SECONDS * 1000 // STUCK_NODES
        await bench.annotate(node_name(nodes - 1 - index), {"drainlog.dev/drain": f"{period}ms"})
    await asyncio.sleep(began + DEADLINE_SECONDS - GRACE_SECONDS - 5 - time.monotonic())
    sizes = {"small": (4, 0.2), "medium": (8, 0.4), "large": (16, 0.8), "huge": (32, 1.5)}
    offerings = [
        {"instanceType": name, "price": price, "allocatable": {"cpu": cpu, "memory": f"{4 * cpu}Gi"}}
        for name, (cpu, price) in sizes.items()
    ]
    bench.write_policy(consolidateAfter="0s", offerings=offerings, budgets=[{"nodes": 1}])

    async def all_deleted() -> list[tuple[str, float]] | None:
        await asyncio.sleep(1)
        async with bench.http.get(f"{bench.api_url}/bench/deletes") as reply:
            deletes: list[tuple[str, float]] = await reply.json()
        return deletes if len(deletes) >= STUCK_NODES * STUCK_PODS else None

    deletes = await wait_for(all_deleted, 120)
    deadlines = dict(await bench.db.fetch("SELECT node, extract(epoch FROM deadline)::float FROM drainlog.drains"))
    late = sorted(1000 * (at - deadlines[node] + GRACE_SECONDS) for node, at in deletes)
    search = "SELECT extract(epoch FROM min(at))::float FROM drainlog.events WHERE type = $1"
    asked = await bench.db.fetchval(search, "plan.requested")
    answered = await wait_for(lambda: bench.db.fetchval(search, "plan.made"), 120)
    during = sum(asked <= at <= answered for _, at in deletes)
    p99 = late[len(late) * 99 // 100]
    figures = f"p50 {late[len(late) // 2]:.0f} ms, p99 {p99:.0f} ms; {during} of {len(late)} while the planner ran"
    show(f"lateness of forced deletes, {STUCK_NODES} nodes draining", figures, "250 ms", p99 <= 250)


async def measure(nodes: int, empty: int) -> PerEvent:
    pods = nodes * PODS_PER_NODE
    print(f"{nodes:,} nodes and {pods:,} pods of {len(pod_json(0, 0, 0, Stage.READY, 0)):,} bytes")
    async with rig(nodes) as bench:
        took = await bench.start()
        assert bench.serve
        held = (memory(bench.serve.pid) - empty) / await bench.position()
        show("first sync", f"{took:.1f} s", "60 s", took <= 60)
        await asyncio.sleep(10)  # for its first checkpoint, if the cluster is large enough to have one yet
        peak = bench.peak_memory / MIB
        show("peak memory, Postgres included", f"{peak:,.0f} MiB", "1,536 MiB", peak <= 1536)
        await idle(bench)
        cpu = await ingest(bench, pods)
        saved = await bench.db.fetchval("SELECT max(length(state)) FROM drainlog.checkpoints")
        show("a checkpoint", f"{saved / MIB:.1f} MiB")
        await bench.stop()
        took = await bench.start()
        show("restart after kill -9, until ready", f"{took:.1f} s", "20 s", took <= 20)
        await bench.stop()
        await replay(bench)
        await bench.start()
        await lateness(bench, nodes)
        return PerEvent(cpu, held)


async def interpreter_memory() -> int:
    """What the process holds whatever the cluster's size, which would otherwise flatter the larger one."""
    code = "import drainlog.cli, drainlog.runtime.service, drainlog.web.server; print(flush=True); input()"
    pipe = asyncio.subprocess.PIPE
    process = await asyncio.create_subprocess_exec(sys.executable, "-c", code, stdin=pipe, stdout=pipe)
    assert process.stdout
    await process.stdout.readline()
    held = memory(process.pid)
    await process.communicate(b"\n")
    return held


async def main(sizes: tuple[int, ...] = SIZES) -> None:
    empty = await interpreter_memory()
    small, *_, large = [await measure(nodes, empty) for nodes in sizes] * 2
    for name, unit, scale, before, after in (
        ("CPU time", "µs", 1e6, small.seconds, large.seconds),
        ("memory", "B", 1, small.bytes, large.bytes),
    ):
        figures = f"{before * scale:,.0f} to {after * scale:,.0f} {unit}: {after / before:.2f} times"
        show(f"{name} an event, {sizes[0]:,} to {sizes[-1]:,} nodes", figures, "1.5 times", after <= 1.5 * before)


if __name__ == "__main__":
    asyncio.run(main(tuple(map(int, sys.argv[1:])) or SIZES))
