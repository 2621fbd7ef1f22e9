"""A machine service for the Webhook provider, on loopback. Its machines are nodes of a local control plane.

async with machine_service(cluster) as machines:
    provider = {"type": "Webhook", "url": machines.url}
"""

import asyncio
import contextlib
import time
from collections import deque
from typing import NamedTuple

from aiohttp import web
from aiohttp.test_utils import TestServer


class Call(NamedTuple):
    headers: dict
    body: dict
    at: float  # by the wall clock


class Machines:
    def __init__(self, cluster):
        self.cluster = cluster
        self.url = ""
        self.calls = []
        self.script = deque()  # responses, or async functions of the request, that answer the next calls instead
        self.allocatable = {}  # by instance type
        self.labels_nodes = True  # if not, only the answer tells which node was launched
        self.boots = True
        self.launched = {}  # node names by key
        self._one_at_a_time = asyncio.Lock()

    def of(self, action):
        return [call.body for call in self.calls if call.body["action"] == action]

    async def handle(self, request):
        body = await request.json()
        self.calls.append(Call(dict(request.headers), body, time.time()))
        if self.script:
            answer = self.script.popleft()
            return await answer(request) if callable(answer) else answer
        actions = {"launch": self._launch, "terminate": self._terminate, "discard": self._discard}
        async with self._one_at_a_time:
            return web.json_response(await actions[body["action"]](body) or {}, status=202)

    async def _launch(self, body):
        key, labels = body["key"], dict(body["labels"])
        if not self.labels_nodes:
            del labels["drainlog.dev/launch"]
        if key not in self.launched:
            name = self.launched[key] = f"machine-{len(self.launched) + 1}"
            if self.boots:
                room = self.allocatable.get(body["instanceType"])
                await self.cluster.add_node(
                    name, labels, allocatable=room, taints=body["taints"], provider_id=f"test://{name}"
                )
        return {} if self.labels_nodes else {"node": self.launched[key]}

    async def _terminate(self, body):
        node = await self.cluster.get(f"/api/v1/nodes/{body['node']}")
        if node and node["metadata"]["uid"] == body["uid"]:
            await self._switch_off(body["node"])

    async def _discard(self, body):
        if name := self.launched.setdefault(body["key"], ""):
            await self._switch_off(name)

    async def _switch_off(self, name):
        self.cluster.silence(name)
        await self.cluster.delete(f"/api/v1/nodes/{name}")


@contextlib.asynccontextmanager
async def machine_service(cluster):
    machines, app = Machines(cluster), web.Application()
    app.router.add_post("/{path:.*}", machines.handle)
    async with TestServer(app, host="127.0.0.1") as server:
        machines.url = f"http://127.0.0.1:{server.port}/v1"
        yield machines
