"""`drainlog demo`."""

import asyncio
import logging
import tempfile
from pathlib import Path

import typer

from drainlog.audit.timeline import Teller
from drainlog.cli.options import database
from drainlog.cli.output import print_timeline, say
from drainlog.cli.replay import print_report
from drainlog.cli.serve import service
from drainlog.errors import Unreachable
from drainlog.model.decisions import DrainEnded
from drainlog.model.log import unseal
from drainlog.model.policy import Mode

CLUSTER = "demo"
POLL_SECONDS = 0.1
PATIENCE_SECONDS = 120


def demo() -> None:
    """Drain a node for real, on a throw-away Postgres and Kubernetes control plane on loopback.

    It touches neither your kubeconfig nor your data directory.

    Example: `drainlog demo`
    """
    from drainlog.cli.logs import configure_logs

    configure_logs(logging.ERROR)
    with tempfile.TemporaryDirectory(prefix="drainlog-demo-") as folder:
        if not asyncio.run(_run(Path(folder))):
            raise typer.Exit(1)


async def _run(folder: Path) -> bool:
    from drainlog.audit.replay import replay_log
    from drainlog.store.database import reading

    say("Starting Postgres, etcd, kube-apiserver, kube-controller-manager and kube-scheduler on loopback.", "dim")
    async with database(None, folder, create=True) as url:
        await _live_incident(url)
        say()
        async with reading(url) as conn:
            report = await replay_log(conn, CLUSTER)
        print_report(report)
        return report.chain_intact and not report.mismatches


async def _live_incident(url: str) -> None:
    from drainlog.runtime.service import run_service
    from drainlog.sandbox import incident
    from drainlog.sandbox.cluster import control_plane

    async with control_plane() as cluster:
        await incident.set_the_scene(cluster)
        async with service(cluster.kubeconfig("drainlog"), None, (), Mode.MANAGE, "127.0.0.1:0") as shared:
            serving = asyncio.create_task(run_service(shared, url, CLUSTER))
            try:
                async with asyncio.timeout(PATIENCE_SECONDS):
                    while shared.health.not_ready() and not serving.done():
                        await asyncio.sleep(POLL_SECONDS)
                    say(f"\n{incident.STORY}\n")
                    await cluster.apply(incident.POLICY)
                    await _tell_from_the_log(url, serving)
            except TimeoutError:
                raise Unreachable(f"the drain did not end within {PATIENCE_SECONDS}s.") from None
            finally:
                shared.stop.set()
                await serving


async def _tell_from_the_log(url: str, serving: asyncio.Task[None]) -> None:
    from drainlog.store.database import reading
    from drainlog.store.log import read_records

    teller, position, origin = Teller(), 0, None
    async with reading(url) as conn:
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
