"""Listens, and answers probes and Prometheus."""

import asyncio
import errno
import os
import socket
import ssl
from collections.abc import AsyncIterator, Iterator, Sequence
from contextlib import ExitStack, asynccontextmanager
from typing import TYPE_CHECKING

from aiohttp import web
from prometheus_client import CONTENT_TYPE_LATEST, generate_latest

from drainlog.errors import BadInput
from drainlog.web.connections import Connections

if TYPE_CHECKING:
    from drainlog.runtime.health import Health
    from drainlog.runtime.metrics import Metrics

SHUTDOWN_SECONDS = 1.0


def parse_address(listen: str, flag: str = "--listen") -> tuple[str, int]:
    """Splits an address into host and port. The host of `:8080` is empty, which means every address."""
    host, colon, port = listen.rpartition(":")
    if not colon or not port.isascii() or not port.isdigit() or int(port) > 65535:
        raise BadInput(f"{flag} {listen!r} is not an address. Write it like 127.0.0.1:8080.")
    return host.strip("[]"), int(port)


async def healthz(_: web.Request) -> web.Response:
    return web.Response(text="ok\n")


def probes(health: "Health", metrics: "Metrics") -> list[web.RouteDef]:
    async def readyz(_: web.Request) -> web.Response:
        if problem := health.not_ready():
            return web.Response(status=503, text=f"{problem}\n")
        return web.Response(text="standing by\n" if health.standing_by else "leading\n")

    async def scrape(_: web.Request) -> web.Response:
        return web.Response(body=generate_latest(metrics.registry), headers={"Content-Type": CONTENT_TYPE_LATEST})

    return [web.get("/healthz", healthz), web.get("/readyz", readyz), web.get("/metrics", scrape)]


@asynccontextmanager
async def accepting(
    app: web.Application, listeners: Sequence[socket.socket], tls: ssl.SSLContext | None = None
) -> AsyncIterator[None]:
    """Serves the application inside the block. A request's query or stream is cancelled when its client hangs up."""
    connections = Connections()
    app.middlewares.insert(0, connections.track)
    runner = web.AppRunner(app, access_log=None, shutdown_timeout=SHUTDOWN_SECONDS, handler_cancellation=True)
    await runner.setup()
    assert runner.server
    jobs = [connections.drop_idle(), *(connections.accept(listener, runner.server, tls) for listener in listeners)]
    tasks = [asyncio.create_task(job) for job in jobs]
    try:
        yield
    finally:
        for task in tasks:
            task.cancel()
        await asyncio.wait(tasks)
        await runner.cleanup()


@asynccontextmanager
async def listening(
    app: web.Application, host: str, port: int, tls: ssl.SSLContext | None = None, flag: str = "--listen"
) -> AsyncIterator[str]:
    """Serves the application inside the block, and yields its URL. For port 0 the system chooses one."""
    with ExitStack() as stack:
        try:
            listeners = [stack.enter_context(listener) for listener in _bind(host, port)]
        except OSError as error:
            cause = os.strerror(error.errno) if error.errno and error.errno > 0 else error.strerror or error
            raise BadInput(f"cannot listen on {host}:{port}: {cause}. Pass another {flag}.") from None
        except UnicodeError:
            raise BadInput(f"cannot listen on {host!r}: it is not a host name. Pass another {flag}.") from None
        async with accepting(app, listeners, tls):
            shown = f"[{host}]" if ":" in host else host or "0.0.0.0"
            yield f"{'https' if tls else 'http'}://{shown}:{listeners[0].getsockname()[1]}"


def _bind(host: str, port: int) -> Iterator[socket.socket]:
    """Listens on each of the host's addresses that this machine has. No host means all, of both families."""
    if not host:
        both = socket.has_dualstack_ipv6()
        yield socket.create_server(("", port), family=socket.AF_INET6 if both else socket.AF_INET, dualstack_ipv6=both)
        return
    found = dict.fromkeys(socket.getaddrinfo(host, port, type=socket.SOCK_STREAM))
    missing = 0
    for family, _, _, _, address in found:
        try:
            yield socket.create_server(address, family=family)
        except OSError as error:
            missing += 1
            if error.errno not in (errno.EAFNOSUPPORT, errno.EADDRNOTAVAIL) or missing == len(found):
                raise
