"""Leaders of two databases that act on one cluster."""

import asyncio
from contextlib import asynccontextmanager

import pytest
from structlog.testing import capture_logs

from drainlog.audit.reports import read_status
from drainlog.kube.client import connect
from drainlog.runtime import presence
from drainlog.runtime.clock import Clock, wall_time
from drainlog.runtime.health import Health
from drainlog.sandbox.client import wait_for
from drainlog.store import database
from tests.karpenter.objects import documented
from tests.live.harness import run

LEASE = "/apis/coordination.k8s.io/v1/namespaces/default/leases/drainlog-leader"
METRIC = "drainlog_other_leader"


@pytest.fixture
def leading(cluster, monkeypatch):
    monkeypatch.setattr(presence, "RENEW_SECONDS", 0.05)
    monkeypatch.setattr(presence, "FORGET_SECONDS", 0.5)

    @asynccontextmanager
    async def lead(holder, user="drainlog"):
        health = Health(Clock())
        async with connect(cluster.kubeconfig(user), None, read_only=False) as api:
            task = asyncio.create_task(presence.watch_for_other_leaders(api, health, holder))
            try:
                yield health
            finally:
                task.cancel()
                await asyncio.wait([task])

    return lead


async def renewed(cluster, times):
    seen = set()

    async def so():
        if lease := await cluster.get(LEASE):
            seen.add(lease["metadata"]["resourceVersion"])
        return len(seen) > times

    await wait_for(so, 30, "renewals of the Lease")


async def notices(health, other):
    async def so():
        return health.other_leader == other

    await wait_for(so, 30, f"the other leader being {other!r}")


async def test_each_leader_names_the_others_database_and_an_observer_stays_out(cluster, drainlog, postgres):
    async def serve(name, mode):
        async with database.connect(postgres.url()) as conn:
            await conn.execute(f"CREATE DATABASE {name}")
        return await drainlog.serve(mode=mode, env={"DRAINLOG_DATABASE_URL": postgres.url(name)})

    observer = await drainlog.serve(mode="observe")
    assert await cluster.get(LEASE) is None
    blue, green = await asyncio.gather(serve("blue", "manage"), serve("green", "guard"))
    for replica, other in ((blue, "green"), (green, "blue")):
        await wait_for(lambda replica=replica: replica.metric(METRIC), 60, METRIC)
        [error] = [line for line in replica.logs() if line["level"] == "error"]
        assert f"database 127.0.0.1:{postgres.port}/{other}," in error["other"] and "@" not in error["other"]
    assert await observer.metric(METRIC) == 0

    async def reported():
        async with database.reading(postgres.url("blue")) as conn:
            return (await read_status(conn, "default", wall_time())).other_leader

    assert "/green," in await wait_for(reported, 30, "the other leader in the status")
    shown = await run("status", "--database-url", postgres.url("blue"))
    assert f"another database acts on this cluster: database 127.0.0.1:{postgres.port}/green," in shown.out
    assert (await drainlog("status", "--output", "json")).json()["otherLeader"] is None
    assert {entry["body"]["spec"]["holderIdentity"].count("/test_") for entry in cluster.audit("drainlog")} == {0}


async def test_a_successor_raises_no_alarm_and_an_alarm_ends_with_its_cause(cluster, leading):
    with capture_logs() as logs:
        async with leading("before the move"):
            await renewed(cluster, 1)
        async with leading("a") as health:
            await renewed(cluster, 5)
            assert (health.other_leader, logs) == ("", [])
            async with leading("b") as others:
                await notices(health, "b")
                await notices(others, "a")
                await renewed(cluster, 5)
            await notices(health, "")
    assert {line["other"] for line in logs if line["log_level"] == "error"} == {"a", "b"}


async def test_a_missing_permission_is_said_once_and_the_documented_one_is_enough(cluster, leading):
    role = documented("ClusterRole", "drainlog-guard")
    binding = {
        "apiVersion": role["apiVersion"],
        "kind": "ClusterRoleBinding",
        "metadata": {"name": "guard"},
        "roleRef": {"apiGroup": "rbac.authorization.k8s.io", "kind": "ClusterRole", "name": "drainlog-guard"},
        "subjects": [{"kind": "User", "name": "limited"}],
    }

    async def said():
        return logs

    with capture_logs() as logs:
        async with leading("a", "limited"):
            await wait_for(said, 30, "a warning")
            await asyncio.sleep(10 * presence.RENEW_SECONDS)
            await cluster.apply(role, binding)
            await renewed(cluster, 2)
    [warning] = logs
    assert "resourceNames: [drainlog-leader], verbs: [get, create, update]" in warning["needs"]
