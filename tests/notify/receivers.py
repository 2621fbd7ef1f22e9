"""A real Alertmanager, and a stand-in for Slack's webhook. Both listen on loopback only."""

import asyncio
import json
import os
import shutil
from contextlib import asynccontextmanager, suppress

import aiohttp
import pytest
from aiohttp import web

from drainlog.sandbox.client import wait_for
from drainlog.sandbox.ports import free_ports
from drainlog.web.server import listening

SECRET = "T0/B0/s3cret_path"


class Hooks:
    """Takes Slack's messages, and what Alertmanager sends to the receivers of its routes."""

    def __init__(self):
        self.texts, self.routed, self.attachments = [], [], []
        self.refusal = None  # makes the answer to a request

    async def slack(self, request):
        if self.refusal:
            return await self.refusal(request)
        body = await request.json() if request.content_type == "application/json" else {}
        if "attachments" in body:  # from Alertmanager
            self.attachments += [(body["channel"], each["text"]) for each in body["attachments"]]
            return web.Response(text="ok")
        if not body.get("text"):
            return web.Response(status=400, text="no_text")
        assert len(body["text"]) <= 4000, "Slack would split it"
        assert body["parse"] == "none", "Slack would make links of names"
        self.texts.append(body["text"])
        return web.Response(text="ok")

    async def route(self, request):
        body = await request.json()
        self.routed += [(body["receiver"], alert["labels"]["alertname"], alert["status"]) for alert in body["alerts"]]
        return web.Response()


@asynccontextmanager
async def hooks_server():
    hooks, app = Hooks(), web.Application()
    app.add_routes([web.post(f"/services/{SECRET}", hooks.slack), web.post("/routed", hooks.route)])
    async with listening(app, "127.0.0.1", 0) as hooks.url:
        hooks.slack_url = f"{hooks.url}/services/{SECRET}"
        yield hooks


class Alertmanager:
    """It resolves an alert that has no end after a second, and sends those of the namespace `default` to `team`."""

    def __init__(self, folder, hooks, config=None):
        if not (program := shutil.which("prometheus-alertmanager") or shutil.which("alertmanager")):
            problem = "Alertmanager is not on PATH, so NO ALERT IS TESTED AGAINST IT. Install it, or see .ci/run"
            (pytest.fail if os.environ.get("REQUIRE_ALERTMANAGER") else pytest.skip)(problem)
        [port] = free_ports(1)
        route = {"receiver": "platform", "group_by": ["alertname"], "group_wait": "0s", "group_interval": "1s"}
        route["routes"] = [{"receiver": "team", "matchers": ['namespace="default"']}]
        receivers = [{"name": n, "webhook_configs": [{"url": f"{hooks.url}/routed"}]} for n in ("platform", "team")]
        config = config or {"global": {"resolve_timeout": "1s"}, "route": route, "receivers": receivers}
        (folder / "alertmanager.yml").write_text(json.dumps(config))
        self.url, self._process = f"http://127.0.0.1:{port}", None
        self._command = [
            *(program, "--cluster.listen-address=", f"--web.listen-address=127.0.0.1:{port}"),
            *(f"--config.file={folder}/alertmanager.yml", f"--storage.path={folder}/alertmanager"),
        ]

    async def start(self):
        async def ready():
            assert self._process.returncode is None
            with suppress(aiohttp.ClientError):
                return await self.alerts() is not None

        self._process = await asyncio.create_subprocess_exec(*self._command)
        await wait_for(ready, 60, "Alertmanager")

    async def stop(self):
        if self._process and self._process.returncode is None:
            self._process.kill()
            await self._process.wait()

    async def alerts(self, name=None):
        """Those that fire."""
        async with aiohttp.request("GET", f"{self.url}/api/v2/alerts", raise_for_status=True) as reply:
            return [alert for alert in await reply.json() if name in (None, alert["labels"]["alertname"])]

    async def names(self):
        return sorted(alert["labels"]["alertname"].removeprefix("Drainlog") for alert in await self.alerts())
