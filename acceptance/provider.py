"""A service for the Webhook provider, which launches and terminates the lab's machines.

Pods can read a launched machine's label `image` in /disk/NODE.image, and so behave as on a bad image.
"""

import asyncio
import contextlib
import itertools
import time
from collections.abc import AsyncIterator

from aiohttp import web

from acceptance.rig.cluster import RealCluster
from acceptance.rig.machine import GATEWAY

PORT = 8000
PROVIDER = {"type": "Webhook", "url": f"http://{GATEWAY}:{PORT}/v1"}


class Cloud:
    def __init__(self, cluster: RealCluster) -> None:
        self.launched: dict[str, str] = {}  # names by key; empty for one that was discarded first
        self.terminated: dict[str, float] = {}  # when, by name
        self._cluster = cluster
        self._numbers = itertools.count(1)
        self._one_at_a_time = asyncio.Lock()

    async def handle(self, request: web.Request) -> web.Response:
        body = await request.json()
        async with self._one_at_a_time:
            if body["action"] == "terminate":
                machines = self._cluster.machines.values()
                await self._terminate(next((m.name for m in machines if m.provider_id == body["providerID"]), ""))
            elif body["action"] == "discard":
                await self._terminate(self.launched.setdefault(body["key"], ""))
            elif body["key"] not in self.launched:
                name = self.launched[body["key"]] = f"launched-{next(self._numbers)}"
                (self._cluster.disks / f"{name}.image").write_text(body["labels"].get("image", ""))
                await self._cluster.launch(name, body["labels"], body["taints"])
        return web.json_response({}, status=202)

    async def _terminate(self, name: str) -> None:
        if name:
            self.terminated.setdefault(name, time.time())
            await self._cluster.remove_node(name)


@contextlib.asynccontextmanager
async def serving(cluster: RealCluster) -> AsyncIterator[Cloud]:
    cloud, app = Cloud(cluster), web.Application()
    app.router.add_post("/v1", cloud.handle)
    await (runner := web.AppRunner(app)).setup()
    await web.TCPSite(runner, GATEWAY, PORT).start()
    try:
        yield cloud
    finally:
        await runner.cleanup()
