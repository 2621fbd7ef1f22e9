"""One run: one contender from one start, on a control plane of its own. Karpenter runs in drainlog's turn too, with a
budget of 0, since it is what launches and removes the machines."""

import asyncio
import contextlib
import os
import tempfile
import time
from collections import Counter
from pathlib import Path

from benchmarks.race.manifests import BUDGETS
from benchmarks.race.referee import refereed
from benchmarks.race.staging import check, fresh, only, stage, write_instance_types
from drainlog.model.units import SECOND, parse_duration
from drainlog.sandbox.postgres import embedded_postgres
from tests.karpenter.objects import POOLS
from tests.karpenter.peers import RealKarpenter
from tests.live import steering
from tests.live.harness import Drainlog
from tests.sandbox.control_plane import control_plane

KARPENTER_POLICIES = {"karpenter": "WhenEmptyOrUnderutilized", "karpenter-balanced": "Balanced"}
STEERED = "drainlog-steered"
OURS = ("drainlog", STEERED)
CONTENDERS = (*KARPENTER_POLICIES, *OURS)
QUIET_SECONDS, CAP_SECONDS = 120, 900
SETTLE_SECONDS = 10  # for owners to adopt their pods, and PDBs to count them


async def run(start, contender, roll, folder, kill_webhook_after=None):
    """Gives the run's figures. The contenders' logs are left in `folder`. The webhook dies after so many evictions."""
    write_instance_types(start, types := folder / "instance-types.json")
    # drainlog exchanges spot for spot by default, so Karpenter may too.
    settings = [f"INSTANCE_TYPES_FILE_PATH={types}", "FEATURE_GATES=SpotToSpotConsolidation=true"]
    pool = only(start, "NodePool")
    pool_path = f"{POOLS}/{pool['metadata']['name']}"
    async with contextlib.AsyncExitStack() as stack:
        cluster = await stack.enter_async_context(control_plane())
        karpenter = RealKarpenter(cluster, os.environ["KARPENTER_BIN"], folder, settings=settings)
        await stack.enter_async_context(karpenter.running())
        pods = await stage(karpenter, start)

        drainlog = None
        if contender in OURS:
            database = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="drainlog-bench-")))
            drainlog = Drainlog(cluster, await stack.enter_async_context(embedded_postgres(database)), folder)
            stack.push_async_callback(drainlog.close)
        else:
            await cluster.patch(
                pool_path, {"spec": {"disruption": {"consolidationPolicy": KARPENTER_POLICIES[contender]}}}
            )
        quiet_time = parse_duration(pool["spec"]["disruption"]["consolidateAfter"]) or 0
        await asyncio.sleep(quiet_time / SECOND + SETTLE_SECONDS)
        await check(karpenter, start, pods)

        async with refereed(cluster) as referee:
            if contender == STEERED:
                dead = stack.enter_context(steering.Unanswered())
                await steering.install(cluster, dead.url)
                replica = await drainlog.serve(_policy(start), flags=steering.FLAGS)
                await steering.send_calls_to(cluster, steering.url_of(replica))
                if kill_webhook_after is not None:
                    killing = asyncio.create_task(_kill_webhook(cluster, referee, kill_webhook_after, dead.url))
                    stack.callback(killing.cancel)
            elif drainlog:
                await drainlog.serve(_policy(start))
            else:
                await cluster.patch(pool_path, {"spec": {"disruption": {"budgets": BUDGETS}}})
            if roll:
                await cluster.patch(pool_path, {"spec": {"template": {"metadata": {"labels": {"image": "next"}}}}})
            capped = await _finish(referee, roll)
            figures = {"capped": capped, **referee.figures(time.monotonic())}
        if kill_webhook_after is not None:
            figures["webhook_killed_after"] = killing.result() if killing.done() else None
        if drainlog:
            figures |= await _landings(drainlog)
            await _export(drainlog, folder / "run.drainlog")
        return figures


def _policy(start):
    policy = fresh(only(start, "DisruptionPolicy"))
    return policy | {"spec": policy["spec"] | {"budgets": BUDGETS}}


async def _kill_webhook(cluster, referee, evictions, nowhere):
    """Has the API server's calls refused from then on, while drainlog goes on. Gives the evictions until then."""
    while referee.evictions < evictions:
        await asyncio.sleep(0.02)
    await steering.send_calls_to(cluster, nowhere)
    return referee.evictions


async def _finish(referee, roll):
    """Waits for the end of the run, and says whether the cap ended it."""
    while time.monotonic() < referee.began + CAP_SECONDS:
        done = referee.old_nodes() == 0 if roll else time.monotonic() > referee.changed + QUIET_SECONDS
        if done and referee.at_rest():
            return False
        await asyncio.sleep(1)
    return True


async def _landings(drainlog):
    """Counts the moves that drainlog planned, and those that came true. A workload's pods are interchangeable, so two
    that swap their nodes both count as landed."""
    moves = await drainlog.sql("SELECT * FROM pod_disruptions WHERE planned_node IS NOT NULL")
    planned, landed = (Counter((m["workload"], m[to]) for m in moves) for to in ("planned_node", "replacement_node"))
    [rerouted] = await drainlog.sql("SELECT count(*) FROM decisions WHERE type = 'drain.rerouted'")
    return {"rerouted": rerouted["count"], "planned": planned.total(), "landed": (planned & landed).total()}


async def _export(drainlog, path):
    if (result := await drainlog("log", "export", path)).status:
        raise RuntimeError(result.err)
