"""Replicas that run in the test's own process, where they start at once and their timing can be changed."""

import asyncio
from contextlib import asynccontextmanager
from dataclasses import replace

from drainlog.cli.options import Kube
from drainlog.cli.serve import service
from drainlog.model.policy import Mode
from drainlog.runtime.service import run_service
from drainlog.sandbox.client import wait_for


class Inside:
    def __init__(self, shared, serving):
        self.shared, self.health, self.serving = shared, shared.health, serving

    async def until(self, check, what):
        async def so():
            assert not self.serving.done(), self.serving.result()
            return check()

        return await wait_for(so, 60, what)

    async def acts(self):
        await self.until(lambda: self.health.state and not self.health.not_ready(), "a leader that is ready")

    async def stop(self):
        self.shared.stop.set()
        await self.serving


@asynccontextmanager
async def inside(drainlog, *policies, url=None, mode=Mode.MANAGE, user="drainlog", **settings):
    """`settings` are fields of `Shared`."""
    files = [drainlog.write("policy.yaml", *policies)] if policies else []

    async def serve():
        async with service(Kube(drainlog.cluster.kubeconfig(user)), files, mode, "127.0.0.1:0") as shared:
            started.set_result(shared)
            await run_service(replace(shared, **settings), url or drainlog.database_url, "default")

    started, serving = asyncio.Future(), asyncio.create_task(serve())
    await asyncio.wait([started, serving], return_when=asyncio.FIRST_COMPLETED)
    replica = Inside(serving.result() if serving.done() else started.result(), serving)
    try:
        yield replica
    finally:
        await replica.stop()
