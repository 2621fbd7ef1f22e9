"""`drainlog demo`."""

import asyncio
import logging
import sys
import tempfile
from contextlib import AsyncExitStack
from itertools import groupby
from operator import attrgetter
from pathlib import Path
from typing import TYPE_CHECKING

from drainlog.audit.timeline import Teller, lines
from drainlog.cli.console import offer_until_stopped, serving_console
from drainlog.cli.options import Kube, Log
from drainlog.cli.output import print_timeline, say, say_lines
from drainlog.cli.replay import print_report
from drainlog.cli.serve import service
from drainlog.errors import Unreachable
from drainlog.model.decisions import DrainEnded
from drainlog.model.log import GENESIS, seal, unseal
from drainlog.model.policy import Mode
from drainlog.state.cluster import State

if TYPE_CHECKING:
    from drainlog.audit.replay import Report
    from drainlog.sandbox.cluster import Cluster

CLUSTER = "demo"
POLL_SECONDS = 0.1
PATIENCE_SECONDS = 120


async def demo() -> bool:
    """Drain a node for real, on a throw-away Postgres and Kubernetes control plane on loopback.

    It touches neither your kubeconfig nor your data directory. On a terminal it also serves the web console.

    Example: `drainlog demo`
    """
    from drainlog.cli.logs import configure_logs

    configure_logs(logging.ERROR)
    with tempfile.TemporaryDirectory(prefix="drainlog-demo-") as folder:
        report = await _run(Path(folder))
    return report.chain_intact and not report.mismatches


async def _run(folder: Path) -> "Report":
    from drainlog.audit.replay import replay_log
    from drainlog.sandbox.cluster import control_plane

    say("Starting Postgres, etcd, kube-apiserver, kube-controller-manager and kube-scheduler on loopback.", "dim")
    url: str | None = None
    console: str | None = None
    async with AsyncExitStack() as stack, AsyncExitStack() as servers:
        try:
            url = await stack.enter_async_context(Log(data_dir=folder).database(create=True))
            if sys.stdout.isatty():
                console = await stack.enter_async_context(serving_console(url, CLUSTER, "127.0.0.1:0"))
            cluster = await servers.enter_async_context(control_plane())
        except Unreachable as error:
            say(f"No real control plane can be had here, so this run uses the simulator. The cause: {error}", "yellow")
            report = await _simulated_incident(url)
        else:
            await _live_incident(cluster, url, console)
            async with Log(url).reader() as conn:
                report = await replay_log(conn, CLUSTER)
        say()
        print_report(report)
        await servers.aclose()
        if url and console:
            await _show_the_drain(url, console)
        return report


async def _show_the_drain(url: str, console: str) -> None:
    from drainlog.audit.reports import read_history

    async with Log(url).reader() as conn:
        drains = await read_history(conn, CLUSTER, limit=1)
    say()
    await offer_until_stopped(f"{console}/drains/{drains[0].id}" if drains else f"{console}/")


async def _simulated_incident(url: str | None) -> "Report":
    from drainlog.audit.replay import Replay
    from drainlog.sandbox import incident
    from drainlog.sim.recording import record
    from drainlog.sim.script import play

    say_lines(f"\n{incident.STORY}\n")
    simulation = play(incident.as_scenario(), Mode.MANAGE, say)
    print_timeline(lines(simulation.entries), simulation.world.start)
    if url:
        await record(simulation.controller.log, url, CLUSTER, simulation.world.clock.now)
    replay = Replay(State(), GENESIS)
    for _, batch in groupby(seal(simulation.entries, GENESIS), attrgetter("batch")):
        replay.check_batch(list(batch))
    return replay.report


async def _live_incident(cluster: "Cluster", url: str, console: str | None) -> None:
    from drainlog.runtime.service import run_service
    from drainlog.sandbox import incident

    await incident.set_the_scene(cluster)
    async with service(Kube(cluster.kubeconfig("drainlog")), (), Mode.MANAGE, "127.0.0.1:0") as shared:
        serving = asyncio.create_task(run_service(shared, url, CLUSTER))
        try:
            async with asyncio.timeout(PATIENCE_SECONDS):
                while shared.health.not_ready() and not serving.done():
                    await asyncio.sleep(POLL_SECONDS)
                if console:  # not sooner, since it has no cluster to show until the first commit
                    say()
                    say(f"Watch the drain in the console, at {console}/", "bold")
                say_lines(f"\n{incident.STORY}\n")
                await cluster.apply(incident.POLICY)
                await _tell_from_the_log(url, serving)
        except TimeoutError:
            raise Unreachable(f"the drain did not end within {PATIENCE_SECONDS}s.") from None
        finally:
            shared.stop.set()
            await serving


async def _tell_from_the_log(url: str, serving: asyncio.Task[None]) -> None:
    from drainlog.store.log import read_records

    teller, position, origin = Teller(), 0, None
    async with Log(url).reader() as conn:
        while not serving.done():
            async for page in read_records(conn, CLUSTER, position):
                for entry in map(unseal, page):
                    position = entry.position
                    if line := teller.tell(entry):
                        origin = origin or line.at
                        print_timeline([line], origin)
                    if isinstance(entry.event, DrainEnded):
                        return
            await asyncio.sleep(POLL_SECONDS)
