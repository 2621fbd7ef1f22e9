"""Hands the API and the console to a child process, so that no query shares the controller's loop or its GIL.

The child is started by the first request and stopped when nobody has asked for a while.
"""

import asyncio
import secrets
import socket
from typing import NamedTuple

import aiohttp
import msgspec
import structlog
from aiohttp import web
from yarl import URL

from drainlog.children import Child
from drainlog.web.connections import WRITE_SECONDS
from drainlog.web.guard import Problem, refusal

log = structlog.get_logger()

MAX_REQUESTS = 64  # in flight, streams included
IDLE_SECONDS = 1800.0
SILENCE_SECONDS = 120.0  # longer than any query may wait and run

_REPLY_HEADERS = ("Content-Type", "Location", "Cache-Control", "Retry-After", "Allow", "X-Accel-Buffering")
_CHUNK_BYTES = 65536


class Orders(msgspec.Struct):
    socket: int
    secret: str
    database_url: str
    cluster: str


class _Console(NamedTuple):
    child: Child
    port: int
    secret: str
    watching: asyncio.Task[None]


class Relay:
    def __init__(self, cluster: str) -> None:
        self.database_url: str | None = None  # probes are answered before an embedded Postgres has started
        self._cluster = cluster
        self._console: _Console | None = None
        self._starting = asyncio.Lock()
        self._requests = 0
        self._idle: asyncio.TimerHandle | None = None

    def attach(self, app: web.Application) -> None:
        """Relays to the child every path for which the application has no route yet."""
        app.router.add_route("*", "/{path:.*}", self._handle)
        app.on_shutdown.append(self._close)

    async def _handle(self, request: web.Request) -> web.StreamResponse:
        if self.database_url is None:
            return refusal(request, 503, Problem("the database is still starting. Try again in a moment."))
        if self._requests >= MAX_REQUESTS:
            return refusal(request, 503, Problem(f"{MAX_REQUESTS} requests are under way. Try again in a moment."))
        self._requests += 1
        if self._idle:
            self._idle.cancel()
        reply = web.StreamResponse()
        try:
            await self._forward(request, reply, await asyncio.shield(self._running(self.database_url)))
        except (aiohttp.ClientError, OSError):
            if not reply.prepared:
                return refusal(request, 503, Problem("the console's process did not answer. Try again."))
            if request.transport:  # a body that was cut short must not look whole
                request.transport.close()
        finally:
            self._requests -= 1
            if not self._requests:
                self._idle = asyncio.get_running_loop().call_later(IDLE_SECONDS, self._stop)
        return reply

    async def _forward(self, request: web.Request, reply: web.StreamResponse, console: _Console) -> None:
        target = URL(f"http://127.0.0.1:{console.port}").with_path(request.rel_url.raw_path, encoded=True)
        headers = {"Authorization": f"Bearer {console.secret}"}
        if resume := request.headers.get("Last-Event-ID"):
            headers["Last-Event-ID"] = resume.encode("unicode_escape").decode()
        async with aiohttp.request(
            request.method,
            target.with_query(request.query),
            headers=headers,
            allow_redirects=False,
            timeout=aiohttp.ClientTimeout(sock_read=SILENCE_SECONDS),
        ) as answer:
            reply.set_status(answer.status)
            reply.headers.update({name: answer.headers[name] for name in _REPLY_HEADERS if name in answer.headers})
            await reply.prepare(request)
            async for chunk in answer.content.iter_chunked(_CHUNK_BYTES):
                async with asyncio.timeout(WRITE_SECONDS):
                    await reply.write(chunk)

    async def _running(self, database_url: str) -> _Console:
        async with self._starting:
            if self._console is None or not self._console.child.alive:
                # The socket queues requests while the child is still importing.
                with socket.create_server(("127.0.0.1", 0)) as listener:
                    orders = Orders(listener.fileno(), secrets.token_urlsafe(), database_url, self._cluster)
                    child = await Child.start("drainlog.web.child", orders, stderr=True, pass_fds=[orders.socket])
                    port = listener.getsockname()[1]
                log.info("console started", pid=child.process.pid)
                self._console = _Console(child, port, orders.secret, asyncio.create_task(_watch(child)))
            return self._console

    def _stop(self) -> None:
        console, self._console = self._console, None
        if console:
            console.child.kill()  # it only reads

    async def _close(self, _: web.Application) -> None:
        self.database_url = None
        async with self._starting:
            console = self._console
            self._stop()
        if console:
            await console.watching


async def _watch(child: Child) -> None:
    while output := await child.output.read(_CHUNK_BYTES):
        log.error("the console reported a fault", output=output.decode(errors="replace"))
    await child.process.wait()
