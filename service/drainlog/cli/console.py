"""`drainlog console`."""

import asyncio
import signal
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import Annotated

from drainlog.cli.options import Log, setting
from drainlog.cli.output import notice, say

_LISTEN_HELP = "Off loopback, the API and the console need the token that DRAINLOG_TOKEN sets."
Listen = Annotated[str, setting("--listen", _LISTEN_HELP, "HOST:PORT")]


async def console(log: Log, listen: Listen = "127.0.0.1:8080") -> None:
    """Serve the web console and the API for any log, such as an imported or simulated one. It needs no cluster.

    Example: `drainlog console --cluster incident`
    """
    from drainlog.cli.logs import configure_logs
    from drainlog.store.database import reading
    from drainlog.store.log import read_head
    from drainlog.web.server import parse_address

    configure_logs()
    parse_address(listen)
    async with log.database() as url:
        async with reading(url) as conn:
            await read_head(conn, log.cluster)
        async with serving_console(url, log.cluster, listen) as address:
            await offer_until_stopped(f"{address}/")


@asynccontextmanager
async def serving_console(url: str, cluster: str, listen: str) -> AsyncIterator[str]:
    """Serves the console inside the block, and yields its address."""
    from drainlog.web.app import console_app
    from drainlog.web.guard import LOCKED, configured_token, is_loopback
    from drainlog.web.server import listening, parse_address

    (host, port), token = parse_address(listen), configured_token()
    async with listening(console_app(url, cluster, host, token), host, port) as address:
        if not token and not is_loopback(host):
            notice(LOCKED)
        yield address


async def offer_until_stopped(page: str) -> None:
    """Prints the page's address, and waits for Ctrl-C or SIGTERM."""
    stop = asyncio.Event()
    for number in (signal.SIGTERM, signal.SIGINT):
        asyncio.get_running_loop().add_signal_handler(number, stop.set)
    say(f"The console is at {page}", "bold")
    say("Ctrl-C ends it.", "dim")
    await stop.wait()
