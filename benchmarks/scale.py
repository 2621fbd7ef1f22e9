"""The service at a tenth of Kubernetes' largest size, and at that size: `python -m benchmarks.scale [NODES...]`."""

import asyncio
import json
import sys
import time
from typing import NamedTuple

from kubernetes_asyncio import client, watch

from benchmarks.measuring import show
from benchmarks.recorded import PODS_PER_NODE, Stage, pod_json
from benchmarks.rig import MIB, Rig, cpu_seconds, memory, rig

SIZES = (500, 5000)
CHURNED_PODS = 10_000
DECODED_EVENTS = 5000
IDLE_SECONDS = 30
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
    show("watch events committed a second", compared, "8 times", rate >= 8 * theirs)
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
