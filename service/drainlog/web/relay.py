"""Hands the API and the console to a child process, so that no query shares the controller's loop or its GIL.

The child is started by the first request and stopped when nobody has asked for a while.
"""

import asyncio
import secrets
import socket
import sys
from contextlib import suppress
from typing import NamedTuple

import aiohttp
import msgspec
import structlog
from aiohttp import web
from yarl import URL

from drainlog.web.connections import WRITE_SECONDS
from drainlog.web.guard import Problem, refusal

log = structlog.get_logger()

MAX_REQUESTS = 64  # in flight, streams included
IDLE_SECONDS = 1800.0
SILENCE_SECONDS = 120.0  # longer than any query may wait and run

_REPLY_HEADERS = ("Content-Type", "Location", "Cache-Control", "Retry-After", "Allow", "X-Accel-Buffering")
_CHUNK_BYTES = 65536


class Orders(msgspec.Struct):
    """The child's settings, sent on its stdin, where nobody else can read the password. It exits when that closes."""

    socket: int
    secret: str
    database_url: str
    cluster: str


class _Child(NamedTuple):
    process: asyncio.subprocess.Process
    port: int
    secret: str
    watching: asyncio.Task[None]


class Relay:
    def __init__(self, cluster: str) -> None:
        self.database_url: str | None = None  # probes are answered before an embedded Postgres has started
        self._cluster = cluster
        self._child: _Child | None = None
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

    async def _forward(self, request: web.Request, reply: web.StreamResponse, child: _Child) -> None:
        target = URL(f"http://127.0.0.1:{child.port}").with_path(request.rel_url.raw_path, encoded=True)
        headers = {"Authorization": f"Bearer {child.secret}"}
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

    async def _running(self, database_url: str) -> _Child:
        async with self._starting:
            if self._child is None or self._child.process.returncode is not None:
                # The socket queues requests while the child is still importing.
                with socket.create_server(("127.0.0.1", 0)) as listener:
                    process = await asyncio.create_subprocess_exec(
                        *(sys.executable, "-P", "-m", "drainlog.web.child"),
                        stdin=asyncio.subprocess.PIPE,
                        stdout=asyncio.subprocess.DEVNULL,
                        stderr=asyncio.subprocess.PIPE,
                        pass_fds=[listener.fileno()],
                        start_new_session=True,  # Ctrl-C is for the parent
                    )
                    orders = Orders(listener.fileno(), secrets.token_urlsafe(), database_url, self._cluster)
                    assert process.stdin
                    process.stdin.write(msgspec.json.encode(orders) + b"\n")
                    port = listener.getsockname()[1]
                log.info("console started", pid=process.pid)
                self._child = _Child(process, port, orders.secret, asyncio.create_task(_watch(process)))
            return self._child

    def _stop(self) -> None:
        child, self._child = self._child, None
        if child:
            with suppress(ProcessLookupError):
                child.process.kill()  # it only reads

    async def _close(self, _: web.Application) -> None:
        self.database_url = None
        async with self._starting:
            child = self._child
            self._stop()
        if child:
            await child.watching


async def _watch(process: asyncio.subprocess.Process) -> None:
    assert process.stderr
    while output := await process.stderr.read(_CHUNK_BYTES):
        log.error("the console reported a fault", output=output.decode(errors="replace"))
    await process.wait()
