import asyncio
from contextlib import AsyncExitStack
from urllib.parse import urlsplit

import pytest

from drainlog.model.inputs import Answered, Outcome, Result
from drainlog.model.log import Entry
from drainlog.store.database import connect
from drainlog.store.log import read_records
from drainlog.store.migrate import migrate
from drainlog.store.writer import Writer


@pytest.fixture
async def url(database_url):
    await migrate(database_url)
    return database_url


@pytest.fixture
async def conn(url):
    async with connect(url) as connection:
        yield connection


@pytest.fixture
async def lead(url):
    """Opens a writer and waits until it leads."""
    async with AsyncExitStack() as stack:

        async def lead(cluster="prod", url=url):
            writer = await stack.enter_async_context(Writer.open(url, cluster, f"uid-{cluster}"))
            async with asyncio.timeout(30):
                while not await writer.try_lead():
                    await asyncio.sleep(0.05)
            return writer

        yield lead


@pytest.fixture
def batch():
    """The next `count` entries of a writer's log."""

    def batch(writer, count=1, at=1000, message="", node="a"):
        first = writer.head.position + 1
        event = Answered(action=1, outcome=Outcome(Result.OK, message=message), node=node, name=node)
        return [Entry(first + offset, first, at, event) for offset in range(count)]

    return batch


@pytest.fixture
def stored(conn):
    async def stored(cluster="prod", **bounds):
        return [record async for page in read_records(conn, cluster, **bounds) for record in page]

    return stored


class Relay:
    """Carries connections to the test's Postgres, and can fall silent without closing them."""

    def __init__(self, address):
        self.address = address
        self.silent = False
        self.silent_after = None  # the first bytes from the client that contain this are the last to pass
        self.ends = []

    async def accept(self, reader, writer):
        upstream_reader, upstream_writer = await asyncio.open_connection(*self.address)
        self.ends += [writer, upstream_writer]
        await asyncio.gather(self.pump(reader, upstream_writer), self.pump(upstream_reader, writer))

    async def pump(self, reader, writer):
        try:
            while data := await reader.read(65536):
                if not self.silent:
                    writer.write(data)
                    self.silent = bool(self.silent_after and self.silent_after in data)
        except ConnectionError:
            pass


@pytest.fixture
async def relay(url):
    target = urlsplit(url)
    relay = Relay((target.hostname, target.port))
    server = await asyncio.start_server(relay.accept, "127.0.0.1", 0)
    relay.url = url.replace(f":{target.port}/", f":{server.sockets[0].getsockname()[1]}/")
    yield relay
    server.close()
    for end in relay.ends:
        end.close()
