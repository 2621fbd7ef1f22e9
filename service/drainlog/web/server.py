"""Listens, and answers probes and Prometheus."""

import os
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import TYPE_CHECKING

from aiohttp import web
from prometheus_client import CONTENT_TYPE_LATEST, generate_latest

from drainlog.errors import BadInput

if TYPE_CHECKING:
    from drainlog.runtime.health import Health
    from drainlog.runtime.metrics import Metrics

SHUTDOWN_SECONDS = 1.0


def parse_address(listen: str) -> tuple[str, int]:
    """Splits an address into host and port. `:8080` means every address, as for other Kubernetes components."""
    host, colon, port = listen.rpartition(":")
    if not colon or not port.isascii() or not port.isdigit() or int(port) > 65535:
        raise BadInput(f"--listen {listen!r} is not an address. Write it like 127.0.0.1:8080.")
    return host.strip("[]") or "0.0.0.0", int(port)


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


def runner_for(app: web.Application) -> web.AppRunner:
    """Makes a runner that cancels a request's query or stream when its client hangs up."""
    return web.AppRunner(app, access_log=None, shutdown_timeout=SHUTDOWN_SECONDS, handler_cancellation=True)


@asynccontextmanager
async def listening(app: web.Application, host: str, port: int) -> AsyncIterator[str]:
    """Serves the application inside the block, and yields its URL. For port 0 the system chooses one."""
    runner = runner_for(app)
    await runner.setup()
    try:
        try:
            await web.TCPSite(runner, host, port).start()
        except OSError as error:
            cause = os.strerror(error.errno) if error.errno and error.errno > 0 else error.strerror or error
            raise BadInput(f"cannot listen on {host}:{port}: {cause}. Pass another --listen.") from None
        except UnicodeError:
            raise BadInput(f"cannot listen on {host!r}: it is not a host name. Pass another --listen.") from None
        yield f"http://{f'[{host}]' if ':' in host else host}:{runner.addresses[0][1]}"
    finally:
        await runner.cleanup()
