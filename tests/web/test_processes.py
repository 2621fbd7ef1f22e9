"""The console as `serve` and `console` run it."""

import asyncio
import os
import signal
from pathlib import Path

import aiohttp
from structlog.testing import capture_logs

from drainlog.notify.protocol import Orders
from drainlog.notify.settings import Settings
from drainlog.runtime.clock import Clock
from drainlog.runtime.health import Health
from drainlog.runtime.metrics import Metrics
from drainlog.runtime.notifying import Notifying
from drainlog.runtime.policy_files import PolicyFiles
from drainlog.sandbox.client import wait_for
from drainlog.web import relay, stream
from drainlog.web.guard import guarded
from tests.live.conftest import drainlog  # noqa: F401
from tests.live.harness import COMMAND, run
from tests.recorded import execute
from tests.web.conftest import Site, serving
from tests.web.test_stream import receive

NOTIFIER_CONNECTED = "SELECT FROM pg_stat_activity WHERE application_name = 'notifier'"


def children(logs):
    return [line["pid"] for line in logs if line["event"] == "console started"]


async def has_ended(pid):
    async def ended():
        try:
            return Path(f"/proc/{pid}/stat").read_text().rpartition(") ")[2].startswith("Z")
        except (FileNotFoundError, ProcessLookupError):
            return True

    await wait_for(ended, 60, f"process {pid} ending")


async def test_a_standby_serves_the_console_from_a_child_that_dies_with_it(drainlog):  # noqa: F811
    await drainlog.serve()
    standby = await drainlog.serve(until="standing by", env={"DRAINLOG_TOKEN": "secret"})
    assert [(await standby.get(path))[0] for path in ("/", "/metrics", "/readyz")] == [401, 200, 200]
    assert children(standby.logs()) == []

    token = {"Authorization": "Bearer secret"}
    status, page = await standby.get("/", headers=token)
    assert (status, "No node is draining" in page) == (200, True)
    [child] = children(standby.logs())
    os.kill(child, signal.SIGSTOP)  # as busy as it can be
    try:
        waiting = asyncio.create_task(standby.get("/api/v1/status", headers=token))
        assert (await standby.get("/readyz"), waiting.done()) == ((200, "standing by\n"), False)
    finally:
        os.kill(child, signal.SIGCONT)
    assert (await waiting)[0] == 200

    await standby.stop(signal.SIGKILL)
    await has_ended(child)


async def test_the_relay_passes_everything_on_and_replaces_a_child_that_has_gone(log_url, site, monkeypatch):
    app, console = guarded("127.0.0.1", None), relay.Relay("default")
    console.attach(app)
    with capture_logs() as logs:
        async with serving(app) as front:
            assert (await front.get("/")).status == 503
            console.database_url = log_url
            for path in ("/", "/api/v1/nodes?name=%26%2B%25", "/api/v1/drains?limit=x", "/static/live.js", "//nowhere"):
                assert (await front.get(path))[:2] == (await site.get(path))[:2], path
            assert (await front.get("/", "HEAD")).status == 200
            assert (await front.get("/cluster?at=2h")).headers["Location"].startswith("/cluster?")
            async with front.http.get(front.url + stream.PATH, headers={"Last-Event-ID": "7"}) as reply:
                assert (await receive(reply, 1))[0]["position"] == 8

            async def answers():
                return (await front.get("/")).status == 200

            os.kill(children(logs)[0], signal.SIGKILL)
            await has_ended(children(logs)[0])
            monkeypatch.setattr(relay, "IDLE_SECONDS", 0.2)
            await wait_for(answers, 60, "a new child")
            await has_ended(children(logs)[1])
    assert {line["event"] for line in logs} == {"console started"}


async def test_a_console_or_a_notifier_that_hangs_is_replaced(log_url, monkeypatch):
    def started():
        return [line["pid"] for line in logs if line["event"].endswith(" started")]

    async def both_replaced():
        return len(started()) == 4

    async def both_have_a_pulse():
        return (await front.get("/")).status == 200 and await execute(log_url, NOTIFIER_CONNECTED)

    app, console = guarded("127.0.0.1", None), relay.Relay("default")
    console.attach(app)
    console.database_url = log_url
    metrics = Metrics(Health(Clock()), PolicyFiles(()))
    notifier = Notifying(Orders(Settings(), f"{log_url}?application_name=notifier", "default", 0), metrics)
    with capture_logs() as logs:
        notifying = asyncio.create_task(notifier.run())
        try:
            async with serving(app) as front:
                await wait_for(both_have_a_pulse, 60, "two children")
                monkeypatch.setattr("drainlog.children.HUNG_SECONDS", 2)
                await asyncio.sleep(2.6)
                assert [line["event"] for line in logs if line["log_level"] != "info"] == []  # idle is not hung
                for pid in (hung := started()):
                    os.kill(pid, signal.SIGSTOP)
                assert (await front.get("/")).status == 503
                monkeypatch.undo()
                for pid in hung:
                    await has_ended(pid)
                assert (await front.get("/")).status == 200
                await wait_for(both_replaced, 60, "two new children")
        finally:
            notifying.cancel()
        await has_ended(started()[2])
    assert metrics.registry.get_sample_value("drainlog_notification_failures_total", {"receiver": "notifier"}) == 1


async def test_the_console_command_needs_no_cluster_and_ends_cleanly(log_url):
    flags = ("console", "--database-url", log_url, "--listen", "127.0.0.1:0", "--cluster")
    process = await asyncio.create_subprocess_exec(
        *COMMAND, *flags, "churn", stdout=asyncio.subprocess.PIPE, stderr=asyncio.subprocess.PIPE
    )
    try:
        url = (await process.stdout.readline()).decode().split()[-1].rstrip("/")
        async with aiohttp.ClientSession() as http, http.get(url + stream.PATH):
            assert (await Site(http, url).api("status"))["cluster"] == "churn"
            process.send_signal(signal.SIGINT)
            assert ((await process.communicate())[1], process.returncode) == (b"", 0)
    finally:
        if process.returncode is None:
            process.kill()
    result = await run(*flags, "other")
    assert (result.status, "churn, default" in result.err) == (2, True)
