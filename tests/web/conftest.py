import itertools
from contextlib import asynccontextmanager
from typing import NamedTuple

import aiohttp
import pytest
from yarl import URL

from drainlog.sim.recording import record
from drainlog.store.database import connect
from drainlog.web.app import console_app
from drainlog.web.server import listening
from tests import scenario
from tests.web.incident import LONG_CLUSTER, incident, long_names

numbers = itertools.count()


class Reply(NamedTuple):
    status: int
    body: object  # parsed if it is JSON
    headers: object


class Site:
    def __init__(self, http, url):
        self.http, self.url = http, url

    async def get(self, path, method="GET", **headers):
        url = URL(self.url + path, encoded=True)
        async with self.http.request(method, url, headers=headers, allow_redirects=False) as reply:
            body = await (reply.json() if reply.content_type == "application/json" else reply.text())
            return Reply(reply.status, body, reply.headers)

    async def api(self, path):
        reply = await self.get(path if path.startswith("/") else f"/api/v1/{path}")
        assert reply.status == 200, reply.body
        return reply.body

    async def items(self, path):
        """Of every page."""
        items = []
        for _ in range(200):
            page = await self.api(path)
            items += page["items"]
            if not (path := page["next"]):
                return items
        raise AssertionError("the pages do not end")

    async def drain_of(self, node):
        return (await self.api(f"drains?node={node}"))["items"][0]["id"]


@asynccontextmanager
async def serving(app):
    """Always on loopback, whatever address the application believes that it has."""
    async with listening(app, "127.0.0.1", 0) as url, aiohttp.ClientSession() as http:
        yield Site(http, url)


@pytest.fixture(scope="session")
async def recorded(postgres):
    """A database with the clusters `default`, which is the incident, `churn`, and one with long names."""
    await postgres.start()
    name = f"console_{next(numbers)}"
    async with connect(postgres.url()) as conn:
        await conn.execute(f"CREATE DATABASE {name}")
    runs = {"default": incident(), "churn": scenario.simulate("churn/workload.yaml", "churn/no-brakes.yaml")}
    runs[LONG_CLUSTER] = long_names()
    for cluster, run in runs.items():
        await record(run.simulation.controller.log, postgres.url(name), cluster, run.simulation.world.clock.now)
    return name


@pytest.fixture
async def log_url(postgres, recorded):
    await postgres.start()
    return postgres.url(recorded)


@pytest.fixture
async def site(log_url):
    async with serving(console_app(log_url, "default", "127.0.0.1", None)) as site:
        yield site
