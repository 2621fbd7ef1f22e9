"""Postgres fails over to a streaming replica that lacks the last commits."""

import asyncio
import signal
from contextlib import AsyncExitStack

import pytest
from structlog.testing import capture_logs

from drainlog.audit.reports import read_status
from drainlog.kube import lease
from drainlog.model.policy import Mode
from drainlog.model.units import to_instant
from drainlog.notify.sources import Sources
from drainlog.runtime.clock import wall_time
from drainlog.sandbox.postgres_server import PostgresServer
from drainlog.store.database import reading
from tests.live.faults import Proxy
from tests.live.harness import NODES, Drainlog
from tests.live.inside import inside
from tests.live.objects import policy
from tests.live.test_faults_database import execute
from tests.machines import machine_service

QUICK = {"fsync": "off", "full_page_writes": "off"}


class Pair:
    """A primary, its replica, and one address that leads to whichever is in charge."""

    async def start(self, stack, folder):
        self.primary = PostgresServer(folder / "primary", QUICK)
        stack.push_async_callback(self.primary.crash)
        await self.primary.start()
        await self.primary.stop()
        await (await asyncio.create_subprocess_exec("cp", "-a", "primary", "replica", cwd=folder)).wait()
        await self.primary.start()
        self.stream = await stack.enter_async_context(Proxy.to(self.primary.port))
        self.front = await stack.enter_async_context(Proxy.to(self.primary.port))
        source, self.url = (self._through(proxy) for proxy in (self.stream, self.front))
        (folder / "replica/data/standby.signal").touch()
        self.replica = PostgresServer(folder / "replica", QUICK | {"primary_conninfo": source})
        stack.push_async_callback(self.replica.crash)
        await self.replica.start()

    def _through(self, proxy):
        return self.primary.url().replace(f":{self.primary.port}/", f":{proxy.port}/")

    async def fall_behind(self, drainlog):
        """Lets the replica catch up, and sends it nothing more."""
        [written] = await drainlog.sql("SELECT pg_current_wal_lsn()::text AS lsn")
        await drainlog.rows("SELECT FROM pg_stat_replication WHERE write_lsn >= $1::text::pg_lsn", written["lsn"])
        self.stream.silent = True

    async def fail_over(self):
        await self.primary.crash()
        self.stream.cut()
        await execute(self.replica.url(), "SELECT pg_promote()")
        self.front._target = self.replica.port


@pytest.fixture
async def pair(tmp_path):
    async with AsyncExitStack() as stack:
        await (pair := Pair()).start(stack, tmp_path)
        yield pair


@pytest.fixture
async def drainlog(cluster, pair, tmp_path):
    yield (harness := Drainlog(cluster, pair.url, tmp_path))
    await harness.close()


async def test_a_failover_that_loses_a_launch_and_every_replica(cluster, pair, drainlog, monkeypatch):
    monkeypatch.setattr(lease, "EXPIRES_AFTER", 2000)
    labels = {"pool": "web", "image": "v2", "node.kubernetes.io/instance-type": "small"}
    await asyncio.gather(*(cluster.add_node(name, labels) for name in "abc"))
    async with machine_service(cluster) as machines:
        provider, desired = {"type": "Webhook", "url": machines.url}, {"matchLabels": {"image": "v2"}}
        web = policy(provider=provider, desiredNode=desired, rollout={"replace": "OneForOne"}, minDrainTime="0s")
        async with inside(drainlog, web) as first:
            await first.acts()
        await pair.fall_behind(drainlog)
        [kept] = await drainlog.sql("SELECT epoch, position FROM clusters")

        async def launch_and_die(request):
            answer = await machines.handle(request)
            second.process.kill()
            return answer

        machines.script.append(launch_and_die)
        second = await drainlog.serve(web)
        await cluster.patch(f"{NODES}/a", {"metadata": {"labels": {"image": "v1"}}})
        await cluster.wait_for(lambda: cluster.get(f"{NODES}/machine-1"), 60)
        assert await second.process.wait() == -signal.SIGKILL
        [lost] = await drainlog.sql("SELECT epoch, position FROM clusters")
        await pair.fail_over()
        assert await drainlog.sql("SELECT epoch, position FROM clusters") == [kept]

        with capture_logs() as logs:
            async with inside(drainlog, web):
                assert (await drainlog.ended("a"))["phase"] == "Done"

    nodes = [node["metadata"]["name"] for node in (await cluster.get(NODES))["items"]]
    assert (nodes, len(machines.launched)) == (["b", "c", "machine-1"], 1)
    [said] = [line for line in logs if line["log_level"] == "error"]
    assert (said["event"], said["kept"]) == ("the log has gone backwards", kept["position"])
    assert kept["position"] < said["reached"] <= lost["position"]
    assert [line["epoch"] for line in logs if line["event"] == "leading"] == [lost["epoch"] + 1]
    [gap] = await drainlog.sql("SELECT * FROM watch_gaps WHERE cause = 'the log went backwards' AND kind = 'pod'")
    [last] = await drainlog.sql("SELECT at FROM events WHERE position = $1", kept["position"])
    assert gap["blind"] and gap["since"] == last["at"] < gap["until"]
    async with reading(pair.url) as conn:
        assert "The log went backwards" in (await read_status(conn, "default", wall_time())).rewound
        told = await Sources("default", 0).recorded(conn, to_instant(gap["until"]))
    assert [notification.kind for notification in told].count("DrainlogLogWentBackwards") == 1
    await drainlog.replays_exactly()


async def test_an_observer_notices_by_what_it_remembers(cluster, pair, drainlog):
    async with inside(drainlog, mode=Mode.OBSERVE) as observer:
        await observer.acts()
        await pair.fall_behind(drainlog)
        await cluster.add_node("a")
        await drainlog.rows("SELECT FROM events WHERE node = 'a'")
        await pair.fail_over()
        await drainlog.rows("SELECT FROM watch_gaps WHERE cause = 'the log went backwards'")
    assert cluster.audit("drainlog") == []
