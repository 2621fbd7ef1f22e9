import asyncio
import contextlib
import json
import time

import pytest
from aiohttp import web
from aiohttp.test_utils import TestServer

from drainlog.kube.client import connect
from drainlog.kube.watch import Doubts, Watch
from drainlog.sandbox.client import wait_for


@pytest.fixture
async def stack():
    async with contextlib.AsyncExitStack() as stack:
        yield stack


@pytest.fixture
async def api(cluster, stack):
    return await stack.enter_async_context(connect(cluster.kubeconfig("drainlog"), None, read_only=False))


@pytest.fixture
async def limited(cluster, stack):
    return await stack.enter_async_context(connect(cluster.kubeconfig("limited"), None, read_only=False))


@pytest.fixture
def write_kubeconfig(tmp_path):
    def write(cluster, user, name="config"):
        config = {
            "current-context": name,
            "contexts": [{"name": name, "context": {"cluster": name, "user": name}}],
            "clusters": [{"name": name, "cluster": cluster}],
            "users": [{"name": name, "user": user}],
        }
        (tmp_path / name).write_text(json.dumps(config))
        return tmp_path / name

    return write


@pytest.fixture
def scripted(stack, write_kubeconfig):
    """A connection to a loopback server, for what a real API server cannot be made to do."""

    async def serve(handler):
        app = web.Application()
        app.router.add_route("*", "/{path:.*}", handler)
        server = await stack.enter_async_context(TestServer(app, host="127.0.0.1"))
        config = write_kubeconfig({"server": f"http://127.0.0.1:{server.port}"}, {})
        return await stack.enter_async_context(connect(config, None, read_only=False))

    return serve


class Following:
    def __init__(self, api, kind, cursor):
        self.calls, self.inputs, self.cursor = [], [], cursor
        self.doubts = Doubts()
        watch = Watch(api, kind, cursor or "", self.deliver, lambda: int(time.time() * 1000), self.doubts).run()
        self.task = asyncio.create_task(watch)

    async def deliver(self, inputs, cursor):
        self.calls.append((inputs, cursor))
        self.inputs += inputs
        self.cursor = self.cursor if cursor is None else cursor

    def of(self, kind):
        return [found for found in self.inputs if isinstance(found, kind)]

    async def next(self, kind, count=1):
        async def arrived():
            return self.of(kind)[count - 1 :]

        return (await wait_for(arrived, 60, f"{kind} number {count}"))[0]

    async def stop(self):
        self.task.cancel()
        await asyncio.wait([self.task])


@pytest.fixture
def following(stack):
    def start(api, kind, cursor=None):
        follower = Following(api, kind, cursor)
        stack.push_async_callback(follower.stop)
        return follower

    return start
