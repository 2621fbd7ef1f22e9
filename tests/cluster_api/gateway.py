"""A proxy on loopback before the management cluster, where a test can come between any two of drainlog's calls."""

import contextlib
import json

from aiohttp import web
from aiohttp.test_utils import TestServer

from tests.cluster_api.objects import GROUP

TOKEN = "token-of-the-management-cluster"
STEPS = ("grow", "claim", "hook", "delete", "shrink", "release")  # the writes of one replacement


class Gateway:
    """Calls as a user who has only the Role of the manual."""

    def __init__(self, management, kubeconfig, version):
        self.management, self.kubeconfig, self.version = management, kubeconfig, version
        # By step: async functions that run once. If one gives a response, the caller gets that instead.
        self.before, self.after = {}, {}
        self.refusal = None  # a function that gives the response to every call
        self.writes = []  # the steps that took effect

    def resizes(self):
        return self.writes.count("grow"), self.writes.count("shrink")

    async def _step_of(self, method, path, body):
        """Names a call that changes something."""
        if method == "GET" or GROUP not in path:
            return None
        if method == "DELETE":
            return "delete"
        if "/machinedeployments/" in path:
            change = body["spec"]["replicas"] - (await self.management.get(path))["spec"]["replicas"]
            return "grow" if change > 0 else "shrink" if change < 0 else "note"
        annotations = body["metadata"].get("annotations")
        return "claim" if not annotations else "release" if None in annotations.values() else "hook"

    async def handle(self, request):
        body = await request.json() if request.can_read_body else None
        step = await self._step_of(request.method, request.path, body)
        if self.refusal:
            return self.refusal()
        if step in self.before and (answer := await self.before.pop(step)()) is not None:
            return answer
        reply = await self.management.request(
            request.method, request.path_qs, body, user="limited", content_type=request.content_type
        )
        if request.path == f"/apis/{GROUP}" and reply.status == 200:
            reply.body["versions"] = [each for each in reply.body["versions"] if each["version"] == self.version]
        if step and reply.status < 300:
            self.writes.append(step)
            if step in self.after and (answer := await self.after.pop(step)()) is not None:
                return answer
        return web.json_response(reply.body, status=reply.status)


@contextlib.asynccontextmanager
async def gateway_to(management, folder, version):
    gateway, app = Gateway(management, folder / "management.kubeconfig", version), web.Application()
    app.router.add_route("*", "/{path:.*}", gateway.handle)
    async with TestServer(app, host="127.0.0.1") as server:
        config = json.loads(management.kubeconfig("limited").read_text())
        config["clusters"][0]["cluster"] = {"server": f"http://127.0.0.1:{server.port}"}
        config["users"][0]["user"] = {"token": TOKEN}
        gateway.kubeconfig.write_text(json.dumps(config))
        yield gateway
