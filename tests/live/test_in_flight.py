"""Requests that are on their way when a leader loses its database, or is stopped."""

import asyncio

from drainlog.model.actions import Evict
from drainlog.runtime import leader, workers
from tests.live.faults import POLICY
from tests.live.harness import PODS, annotate, running
from tests.live.inside import inside
from tests.live.objects import pod
from tests.live.test_faults_api import refusing_webhook
from tests.live.test_faults_database import end_sessions, execute, name_of


async def leaves(cluster, name):
    async def so():
        found = await cluster.get(f"{PODS}/{name}")
        return found is None or "deletionTimestamp" in found["metadata"]

    await cluster.wait_for(so, 10, f"the eviction of {name}")


async def test_an_eviction_is_not_hung_up_on(cluster, drainlog, postgres, monkeypatch):
    monkeypatch.setattr(leader, "HANDOVER_SECONDS", 0.1)
    name, admin = name_of(drainlog.database_url), postgres.url()
    await asyncio.gather(*(cluster.add_node(node, {"pool": "web"}) for node in "ab"))
    await cluster.apply(pod("a", "a"), pod("b", "b"), pod("probe", "nowhere"))
    held = asyncio.Queue()

    async def hold(request):
        if request["operation"] == "CREATE":
            held.put_nowait(release := asyncio.Event())
            await release.wait()

    async with refusing_webhook(cluster, "probe", hold), inside(drainlog, POLICY) as replica:
        await annotate(cluster, "a", drain="true")
        release = await held.get()
        await execute(admin, f"ALTER DATABASE {name} ALLOW_CONNECTIONS false", end_sessions(name))
        await replica.until(lambda: replica.health.failure, "the loss of the database")
        release.set()
        await leaves(cluster, "a")

        await execute(admin, f"ALTER DATABASE {name} ALLOW_CONNECTIONS true")
        await annotate(cluster, "b", drain="true")
        release = await held.get()
        replica.shared.stop.set()
        await drainlog.rows("SELECT WHERE NOT EXISTS (SELECT FROM pg_locks WHERE locktype = 'advisory')")
        assert not replica.serving.done()  # a standby can lead already
        release.set()
        await leaves(cluster, "b")
    assert [entry["name"] for entry in drainlog.sent("evict")] == ["a", "b"]


async def test_an_action_of_an_earlier_term_writes_nothing_more(cluster, drainlog, postgres, monkeypatch):
    await cluster.add_node("a", {"pool": "web"})
    await cluster.apply(pod("a", "a"))
    await running(cluster, 1)
    evict, read, go_on, results = workers.PERFORMERS[Evict], asyncio.Event(), asyncio.Event(), asyncio.Queue()

    async def slow_to_write(api, action):
        read.set()
        await go_on.wait()
        results.put_nowait(await workers.outcome_of(lambda: evict(api, action)))

    monkeypatch.setitem(workers.PERFORMERS, Evict, slow_to_write)
    async with inside(drainlog, POLICY) as replica:
        await annotate(cluster, "a", drain="true")
        await read.wait()
        await annotate(cluster, "a", hold="true")
        await execute(postgres.url(), end_sessions(name_of(drainlog.database_url)))
        await drainlog.rows("SELECT FROM clusters WHERE epoch = 2")
        await replica.acts()
        go_on.set()
        assert (await asyncio.wait_for(results.get(), 10)).result == "withdrawn"
    assert drainlog.sent("evict") == []
