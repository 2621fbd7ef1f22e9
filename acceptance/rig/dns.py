"""Answers pods' questions for the addresses of Services, in place of CoreDNS."""

import asyncio
import contextlib
import re
import socket
import struct
from collections.abc import AsyncIterator

from acceptance.rig.cluster import RealCluster
from acceptance.rig.machine import GATEWAY

_HEADER_BYTES, _TYPE_A = 12, b"\0\1"
_ANSWER, _NO_SUCH_NAME = 0x8580, 0x8583


async def _answer(cluster: RealCluster, query: bytes) -> bytes:
    labels, at = [], _HEADER_BYTES
    while length := query[at]:
        labels.append(query[at + 1 : at + 1 + length].decode())
        at += 1 + length
    named = re.fullmatch(r"([\w-]+)\.([\w-]+)\.svc\.cluster\.local", ".".join(labels))
    service = named and await cluster.get(f"/api/v1/namespaces/{named[2]}/services/{named[1]}")
    record = b""
    if service and query[at + 1 : at + 3] == _TYPE_A:
        record = struct.pack("!HHHIH", 0xC000 + _HEADER_BYTES, 1, 1, 5, 4) + socket.inet_aton(
            service["spec"]["clusterIP"]
        )
    header = query[:2] + struct.pack("!5H", _ANSWER if service else _NO_SUCH_NAME, 1, bool(record), 0, 0)
    return header + query[_HEADER_BYTES : at + 5] + record


@contextlib.asynccontextmanager
async def serving(cluster: RealCluster) -> AsyncIterator[None]:
    loop = asyncio.get_running_loop()

    async def serve(server: socket.socket) -> None:
        while True:
            query, client = await loop.sock_recvfrom(server, 512)
            await loop.sock_sendto(server, await _answer(cluster, query), client)

    with socket.socket(type=socket.SOCK_DGRAM | socket.SOCK_NONBLOCK) as server:
        server.bind((GATEWAY, 53))
        task = asyncio.create_task(serve(server))
        try:
            yield
        finally:
            task.cancel()
