"""Headless Chromium, driven over its DevTools protocol."""

import asyncio
import itertools
import os
import shutil
import signal
from contextlib import asynccontextmanager, suppress

import aiohttp
import pytest

from drainlog.sandbox.client import wait_for

NAMES = ("chromium", "chromium-browser", "google-chrome")
FLAGS = [
    "--headless",
    "--disable-gpu",
    "--hide-scrollbars",
    "--disable-quic",
    "--disable-dev-shm-usage",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
    "--no-proxy-server",
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
    "--remote-debugging-port=0",
    *(["--no-sandbox"] if os.geteuid() == 0 else []),  # it does not start as root otherwise
]


class Browser:
    def __init__(self, socket):
        self._socket, self._ids = socket, itertools.count(1)
        self.events = []

    async def call(self, method, **params):
        number = next(self._ids)
        await self._socket.send_json({"id": number, "method": method, "params": params})
        while (message := await self._socket.receive_json()).get("id") != number:
            self.events.append(message)
        assert "error" not in message, message
        return message["result"]

    def seen(self, method):
        return [event["params"] for event in self.events if event.get("method") == method]

    async def evaluate(self, expression):
        answer = await self.call("Runtime.evaluate", expression=expression, returnByValue=True)
        assert "exceptionDetails" not in answer, answer
        return answer["result"].get("value")

    async def texts(self, selector):
        return await self.evaluate(f"[...document.querySelectorAll({selector!r})].map(e => e.textContent.trim())")

    async def leave_by(self, script):
        """Runs a script that leads to another page, and waits for that."""
        self.events.clear()
        await self.evaluate(script)
        while not self.seen("Page.loadEventFired"):
            self.events.append(await self._socket.receive_json())

    async def resize(self, width, height=800):
        await self.call(
            "Emulation.setDeviceMetricsOverride", width=width, height=height, deviceScaleFactor=1, mobile=False
        )

    async def open(self, url, scheme="light"):
        await self.call("Emulation.setEmulatedMedia", features=[{"name": "prefers-color-scheme", "value": scheme}])
        await self.leave_by(f"location.href = {url!r}")


@asynccontextmanager
async def chromium(profile):
    program = next(filter(None, map(shutil.which, NAMES)), None)
    if program is None:  # neither PyPI nor conda-forge has one, so `make test` cannot bring it along
        problem = f"this test needs one of {', '.join(NAMES)} on PATH. On Debian: apt-get install chromium"
        (pytest.fail if os.environ.get("REQUIRE_BROWSER") else pytest.skip)(problem)
    with (profile / "log").open("w") as log:
        process = await asyncio.create_subprocess_exec(
            program, *FLAGS, f"--user-data-dir={profile}", "about:blank", stdout=log, stderr=log, start_new_session=True
        )
    try:
        async with aiohttp.ClientSession() as http:

            async def tab():
                assert process.returncode is None, (profile / "log").read_text()
                with suppress(FileNotFoundError, IndexError):
                    port = (profile / "DevToolsActivePort").read_text().split()[0]
                    async with http.get(f"http://127.0.0.1:{port}/json") as reply:
                        return [each for each in await reply.json() if each["type"] == "page"][0]  # noqa: RUF015

            address = (await wait_for(tab, 120, "Chromium starting"))["webSocketDebuggerUrl"]
            async with http.ws_connect(address, max_msg_size=0) as socket:
                browser = Browser(socket)
                for domain in ("Page", "Log", "Network", "Runtime"):
                    await browser.call(f"{domain}.enable")
                await browser.resize(1280)
                yield browser
    finally:
        with suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
        await process.wait()
