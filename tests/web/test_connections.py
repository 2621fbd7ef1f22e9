"""Clients that stall or crowd in, and the addresses that the server listens on."""

import asyncio
import errno
import resource
import socket
from contextlib import ExitStack, suppress

import aiohttp
import pytest
from aiohttp import web

from drainlog.sandbox.client import wait_for
from drainlog.web import connections, relay
from drainlog.web.guard import guarded
from drainlog.web.server import healthz, listening, parse_address
from tests.live.conftest import drainlog  # noqa: F401
from tests.web.conftest import serving

STALLS = {
    "silent": b"",
    "half a header": b"GET /healthz HTTP/1.1\r\nHost: local",
    "half a body": b"GET /healthz HTTP/1.1\r\nHost: localhost\r\nContent-Length: 100\r\n\r\nhalf",
    "idle keep-alive": b"GET /healthz HTTP/1.1\r\nHost: localhost\r\n\r\n",
}


def application():
    async def ticks(request):
        reply = web.StreamResponse()
        await reply.prepare(request)
        for _ in range(1000):
            await reply.write(b"tick\n")
            await asyncio.sleep(0.02)
        return reply

    async def large(_):
        return web.Response(body=bytes(2**24))

    app = web.Application()
    app.add_routes([web.get("/healthz", healthz), web.get("/ticks", ticks), web.get("/large", large)])
    return app


def port_of(url):
    return int(url.rpartition(":")[2])


async def send(stack, url, data):
    client = stack.enter_context(socket.socket())
    client.setblocking(False)
    client.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 4096)
    await asyncio.get_running_loop().sock_connect(client, ("127.0.0.1", port_of(url)))
    client.send(data)
    return client


async def read_until_dropped(client):
    received = 0
    with suppress(ConnectionError):
        async with asyncio.timeout(8):
            while chunk := await asyncio.get_running_loop().sock_recv(client, 65536):
                received += len(chunk)
    return received


@pytest.mark.parametrize("stall", STALLS)
async def test_a_client_that_stalls_is_dropped_and_a_stream_is_not(monkeypatch, stall):
    monkeypatch.setattr(connections, "IDLE_SECONDS", 0.2)
    async with serving(application()) as site, site.http.get(site.url + "/ticks") as stream:
        with ExitStack() as stack:
            await read_until_dropped(await send(stack, site.url, STALLS[stall]))
        stream.content.read_nowait()
        assert await stream.content.readline() == b"tick\n"


async def test_a_client_that_does_not_read_its_answer_is_dropped(monkeypatch):
    monkeypatch.setattr(connections, "IDLE_SECONDS", 0.1)
    async with serving(application()) as site:
        with ExitStack() as stack:
            client = await send(stack, site.url, b"GET /large HTTP/1.1\r\nHost: localhost\r\n\r\n")
            await asyncio.sleep(0.6)
            assert await read_until_dropped(client) < 2**24


async def test_a_crowd_pushes_out_the_longest_idle_but_no_stream(monkeypatch):
    monkeypatch.setattr(connections, "MAX_CONNECTIONS", 5)
    async with serving(application()) as site, site.http.get(site.url + "/ticks") as stream:
        with ExitStack() as stack:
            crowd = [await send(stack, site.url, b"") for _ in range(20)]
            assert (await site.get("/healthz")).status == 200
            for client in crowd[:17]:
                await read_until_dropped(client)
            with pytest.raises(BlockingIOError):
                crowd[-1].recv(1)
        stream.content.read_nowait()
        assert await stream.content.readline() == b"tick\n"


async def test_a_client_that_does_not_read_loses_its_place_in_the_relay(monkeypatch):
    monkeypatch.setattr(relay, "WRITE_SECONDS", 0.5)
    monkeypatch.setattr(relay, "MAX_REQUESTS", 1)
    app, console = guarded("127.0.0.1", None), relay.Relay("default")
    console.attach(app)
    console.database_url = "unused"
    async with serving(application()) as behind, serving(app) as front:

        async def child(_):
            return relay._Console(None, port_of(behind.url), "", None)

        async def answers():
            return (await front.get("/healthz")).status == 200

        monkeypatch.setattr(console, "_running", child)
        with ExitStack() as stack:
            client = await send(stack, front.url, b"GET /large HTTP/1.1\r\nHost: localhost\r\n\r\n")
            assert b"200 OK" in await asyncio.get_running_loop().sock_recv(client, 100)
            await wait_for(answers, 8, "a free place")


@pytest.mark.skipif(not hasattr(resource, "prlimit"), reason="only Linux can limit another process")
async def test_a_crowded_leader_answers_probes_and_can_still_reach_postgres(drainlog):  # noqa: F811
    leader = await drainlog.serve()
    resource.prlimit(leader.process.pid, resource.RLIMIT_NOFILE, (200, 200))
    [url] = [line["url"] for line in leader.logs() if line["event"] == "listening"]
    with ExitStack() as stack:
        async with asyncio.timeout(25):
            for data in [*STALLS.values()] * 60:
                await send(stack, url, data)
            assert await leader.get("/healthz") == (200, "ok\n")
            await drainlog.sql(
                "SELECT pg_terminate_backend(pid) FROM pg_stat_activity "
                "WHERE datname = current_database() AND pid <> pg_backend_pid()"
            )
            await drainlog.rows("SELECT 1 FROM clusters WHERE epoch = 2")
            await leader.until("leading")


async def status_at(host, url):
    async with aiohttp.ClientSession() as http, http.get(f"http://{host}:{port_of(url)}/healthz") as reply:
        return reply.status


async def test_a_bare_port_listens_on_ipv4_and_ipv6():
    try:
        socket.create_server(("::1", 0), family=socket.AF_INET6).close()
    except OSError:
        pytest.skip("this machine has no IPv6 loopback")
    async with listening(application(), *parse_address(":0")) as url:
        assert [await status_at(host, url) for host in ("127.0.0.1", "[::1]")] == [200, 200]


@pytest.mark.parametrize("listen", [":0", "localhost:0"])
async def test_it_listens_where_the_kernel_has_no_ipv6(monkeypatch, listen):
    class OnlyIPv4(socket.socket):
        def __init__(self, family=-1, *rest, **options):
            if family == socket.AF_INET6:
                raise OSError(errno.EAFNOSUPPORT, "Address family not supported by protocol")
            super().__init__(family, *rest, **options)

    monkeypatch.setattr(socket, "socket", OnlyIPv4)
    async with listening(application(), *parse_address(listen)) as url:
        assert await status_at("127.0.0.1", url) == 200
