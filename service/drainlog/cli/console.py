"""`drainlog console`."""

import asyncio
import signal
from typing import Annotated

from typer import Option

from drainlog.cli.options import ClusterName, DatabaseUrl, DataDir, database
from drainlog.cli.output import notice, say
from drainlog.cli.signals import run_tidily

Listen = Annotated[
    str,
    Option(
        envvar="DRAINLOG_LISTEN",
        metavar="HOST:PORT",
        help="Off loopback, the API and the console need the token that DRAINLOG_TOKEN sets.",
    ),
]


def console(
    listen: Listen = "127.0.0.1:8080",
    database_url: DatabaseUrl = None,
    data_dir: DataDir = None,
    cluster: ClusterName = "default",
) -> None:
    """Serve the web console and the API for any log, such as an imported or simulated one. It needs no cluster.

    Example: `drainlog console --cluster incident`
    """
    from drainlog.cli.logs import configure_logs
    from drainlog.store.database import reading
    from drainlog.store.log import read_head
    from drainlog.web.server import parse_address

    async def run() -> None:
        async with database(database_url, data_dir) as url:
            async with reading(url) as conn:
                await read_head(conn, cluster)
            await show_console(url, cluster, listen)

    configure_logs()
    parse_address(listen)
    run_tidily(run())


async def show_console(url: str, cluster: str, listen: str, page: str = "/") -> None:
    """Serves the console until Ctrl-C or SIGTERM."""
    from drainlog.web.app import console_app
    from drainlog.web.guard import LOCKED, configured_token, is_loopback
    from drainlog.web.server import listening, parse_address

    (host, port), token, stop = parse_address(listen), configured_token(), asyncio.Event()
    for number in (signal.SIGTERM, signal.SIGINT):
        asyncio.get_running_loop().add_signal_handler(number, stop.set)
    async with listening(console_app(url, cluster, host, token), host, port) as address:
        say(f"The console is at {address}{page}", "bold")
        if not token and not is_loopback(host):
            notice(LOCKED)
        say("Ctrl-C ends it.", "dim")
        await stop.wait()
