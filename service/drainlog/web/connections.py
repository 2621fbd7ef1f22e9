"""Accepts connections, and bounds their number and their idle time, so that clients cannot use up the descriptors.

aiohttp has no limit on their number, and waits for ever for a client that does not read.
"""

import asyncio
import resource
import socket
import ssl
from collections.abc import Callable
from time import monotonic

from aiohttp import web
from aiohttp.typedefs import Handler

MAX_CONNECTIONS = 256
IDLE_SECONDS = 30.0  # to take the last answer and send the next request
WRITE_SECONDS = 30.0  # a client that reads nothing for this long loses its place to another
MAX_HANDSHAKES, HANDSHAKE_SECONDS = 32, 2.0
ACCEPT_RETRY_SECONDS = 0.1


def _limit() -> int:
    """Leaves most descriptors to Postgres, the API server and the relay."""
    descriptors, _ = resource.getrlimit(resource.RLIMIT_NOFILE)
    return MAX_CONNECTIONS if descriptors == resource.RLIM_INFINITY else min(MAX_CONNECTIONS, descriptors // 4)


class Connections:
    """The open connections of one server. A connection is idle whenever no handler is running for it."""

    def __init__(self) -> None:
        self._idle_since: dict[asyncio.Transport, float] = {}
        self._sockets: dict[asyncio.Transport, socket.socket] = {}  # a closed TLS transport no longer names its own
        self._busy: set[asyncio.Transport] = set()

    @web.middleware
    async def track(self, request: web.Request, handler: Handler) -> web.StreamResponse:
        if (transport := request.transport) is None:
            return await handler(request)
        self._busy.add(transport)
        try:
            return await handler(request)
        finally:
            self._busy.discard(transport)
            self._idle_since[transport] = monotonic()

    async def accept(
        self, listener: socket.socket, protocol: Callable[[], asyncio.Protocol], tls: ssl.SSLContext | None = None
    ) -> None:
        """Accepts one connection at a time, but for TLS, where a slow client must not keep the others waiting."""
        loop, places = asyncio.get_running_loop(), asyncio.Semaphore(MAX_HANDSHAKES if tls else 1)
        listener.setblocking(False)
        async with asyncio.TaskGroup() as opening:
            while await places.acquire():
                try:
                    client, _ = await loop.sock_accept(listener)
                except OSError:  # the client has gone already, or the process is out of descriptors
                    places.release()
                    await asyncio.sleep(ACCEPT_RETRY_SECONDS)
                else:
                    opening.create_task(self._open(client, protocol, tls)).add_done_callback(lambda _: places.release())

    async def _open(
        self, client: socket.socket, protocol: Callable[[], asyncio.Protocol], tls: ssl.SSLContext | None
    ) -> None:
        """At the limit the longest idle connection goes, so that a probe always gets in."""
        try:
            transport, _ = await asyncio.get_running_loop().connect_accepted_socket(
                protocol, client, ssl=tls, ssl_handshake_timeout=HANDSHAKE_SECONDS if tls else None
            )
        except OSError:
            client.close()
            return
        self._forget_closed()
        if len(self._idle_since) >= _limit():
            self._drop(min(self._idle_since, key=lambda each: (each in self._busy, self._idle_since[each])))
        self._idle_since[transport], self._sockets[transport] = monotonic(), client

    async def drop_idle(self) -> None:
        while True:
            await asyncio.sleep(IDLE_SECONDS / 10)
            self._forget_closed()
            for transport, since in list(self._idle_since.items()):
                if transport not in self._busy and monotonic() - since >= IDLE_SECONDS:
                    self._drop(transport)

    def _drop(self, transport: asyncio.Transport) -> None:
        del self._idle_since[transport]
        transport.abort()  # close() would keep the descriptor until the client had read everything

    def _forget_closed(self) -> None:
        self._sockets = {transport: client for transport, client in self._sockets.items() if client.fileno() >= 0}
        self._idle_since = {each: since for each, since in self._idle_since.items() if each in self._sockets}
