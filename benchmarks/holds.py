"""How long a policy edit and a checkpoint hold the loop, with their commits. It takes a number of nodes."""

import asyncio
import gc
import sys
import tempfile
from pathlib import Path

from msgspec.structs import replace

from benchmarks.clusters import SETTINGS, START, make_cluster
from benchmarks.measuring import Took, show, timed
from drainlog import engine
from drainlog.cli import GC_THRESHOLDS
from drainlog.model.inputs import Input
from drainlog.model.policy import DesiredNode, Settings
from drainlog.model.scheduling import Requirement
from drainlog.model.units import DAY
from drainlog.sandbox.postgres import embedded_postgres
from drainlog.state import checkpoint
from drainlog.state.cluster import State
from drainlog.state.turn import Turn
from drainlog.store.migrate import migrate
from drainlog.store.writer import Writer

MOST_SECONDS = 0.15
RUNS = 5  # of each. Noise only adds time, so the quickest counts
_QUIET = Settings(offerings=SETTINGS.offerings)
_EDITS = {
    "an edit that drifts every node": replace(_QUIET, desired_node=DesiredNode((Requirement("image", "In", ("b",)),))),
    "an edit that changes every node's expiry": replace(_QUIET, expire_after=365 * DAY),
    "an edit that changes every node's price": replace(
        _QUIET, offerings=tuple(replace(offering, price=1) for offering in _QUIET.offerings)
    ),
}


def report(name: str, runs: list[Took]) -> None:
    best = min(runs, key=lambda took: took.wall)
    show(name, best, f"{MOST_SECONDS * 1000:.0f} ms", best.wall <= MOST_SECONDS)


async def turn(state: State, writer: Writer, inputs: list[Input]) -> Took:
    """The part of a turn that nothing can cut short: the rules get no steps."""
    with timed() as took:
        batch = engine.step(state, inputs, START, turn=Turn(0))
        await writer.append(batch.entries, batch.rows, {})
    return took


async def checkpoints(state: State, writer: Writer) -> None:
    taking, saving = [Took() for _ in range(RUNS)], [Took() for _ in range(RUNS)]
    for taken, saved in zip(taking, saving, strict=True):
        with timed(taken):
            pieces = checkpoint.encode(state)
            await writer.mark_checkpoint(START)
        packed = checkpoint.compress(pieces)
        with timed(saved):
            await writer.save_checkpoint(state.stored.position, START, checkpoint.VERSION, packed)
    report("taking a checkpoint", taking)
    report(f"saving it later, {len(packed) / 2**20:.1f} MiB", saving)


async def main(nodes: int = 5000) -> None:
    gc.set_threshold(*GC_THRESHOLDS)
    cluster, state = make_cluster(1, nodes, 30 * nodes, 0.5), State()
    inputs = cluster.inputs(_QUIET)
    print(f"{nodes:,} nodes and {len(cluster.pods):,} pods")
    with tempfile.TemporaryDirectory(prefix="drainlog-bench-") as folder:
        async with embedded_postgres(Path(folder)) as url:
            await migrate(url)
            async with Writer.open(url, "default", "benchmark") as writer:
                await writer.try_lead()
                for first in range(0, len(inputs), 5000):
                    await turn(state, writer, inputs[first : first + 5000])
                await checkpoints(state, writer)
                for name, edited in _EDITS.items():
                    policies = [cluster.facts(settings)[0] for settings in (edited, _QUIET)]
                    report(name, [await turn(state, writer, [policy]) for policy in policies * RUNS][::2])


if __name__ == "__main__":
    asyncio.run(main(*map(int, sys.argv[1:])))
