"""Accepts connections, and bounds their number and their idle time, so that clients cannot use up the descriptors.

aiohttp has no limit on their number, and waits for ever for a client that does not read.
"""

import asyncio
import resource
import socket
from collections.abc import Callable
from time import monotonic

from aiohttp import web
from aiohttp.typedefs import Handler

MAX_CONNECTIONS = 256
IDLE_SECONDS = 30.0  # to take the last answer and send the next request
WRITE_SECONDS = 30.0  # a client that reads nothing for this long loses its place to another
ACCEPT_RETRY_SECONDS = 0.1


def _limit() -> int:
    """Leaves most descriptors to Postgres, the API server and the relay."""
    descriptors, _ = resource.getrlimit(resource.RLIMIT_NOFILE)
    return MAX_CONNECTIONS if descriptors == resource.RLIM_INFINITY else min(MAX_CONNECTIONS, descriptors // 4)


class Connections:
    """The open connections of one server. A connection is idle whenever no handler is running for it."""

    def __init__(self) -> None:
        self._idle_since: dict[asyncio.Transport, float] = {}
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

    async def accept(self, listener: socket.socket, protocol: Callable[[], asyncio.Protocol]) -> None:
        """Accepts one connection at a time. At the limit the longest idle one goes, so that a probe always gets in."""
        loop = asyncio.get_running_loop()
        listener.setblocking(False)
        while True:
            try:
                client, _ = await loop.sock_accept(listener)
                transport, _ = await loop.connect_accepted_socket(protocol, client)
            except OSError:  # the client has gone already, or the process is out of descriptors
                await asyncio.sleep(ACCEPT_RETRY_SECONDS)
                continue
            self._forget_closed()
            if len(self._idle_since) >= _limit():
                self._drop(min(self._idle_since, key=lambda each: (each in self._busy, self._idle_since[each])))
            self._idle_since[transport] = monotonic()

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
        for transport in [each for each in self._idle_since if each.get_extra_info("socket").fileno() < 0]:
            del self._idle_since[transport]
