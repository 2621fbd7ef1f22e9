"""Postgres fails in one way after another, in the middle of a drain."""

import asyncio
from contextlib import asynccontextmanager
from urllib.parse import urlsplit

import asyncpg

from drainlog.store.migrate import migrate
from tests.live.faults import POLICY, Proxy, add_stuck_nodes, finish_drain, leads, says, start_drain
from tests.live.harness import NODES, TAINT, annotate, tainted, taints

DISK_FULL = """
CREATE FUNCTION drainlog.full() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN RAISE 'No space left on device' USING ERRCODE = 'disk_full'; END $$;
CREATE TRIGGER disk_full BEFORE INSERT ON drainlog.events FOR EACH ROW EXECUTE FUNCTION drainlog.full()
"""
# Dropping the trigger could deadlock with a replica that is loading the log.
DISK_FREED = "CREATE OR REPLACE FUNCTION drainlog.full() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN RETURN NEW; END'"
STOP_SECONDS = 25  # Kubernetes kills after 30


@asynccontextmanager
async def session(url):
    conn = await asyncpg.connect(url)
    try:
        yield conn
    finally:
        await conn.close()


async def execute(url, *statements):
    async with session(url) as conn:
        for statement in statements:
            await conn.execute(statement)


def name_of(url):
    return urlsplit(url).path[1:]


def end_sessions(database):
    return f"SELECT pg_terminate_backend(pid) FROM pg_stat_activity WHERE datname = '{database}'"


async def idles(replica, cause):
    await says(replica, cause, ready=0, leader=0)


async def test_a_drain_outlives_a_restart_refused_writes_and_silence(cluster, drainlog, postgres):
    url, name = drainlog.database_url, name_of(drainlog.database_url)
    await add_stuck_nodes(cluster, "a")
    async with Proxy.to(postgres.port) as proxy:
        through_proxy = url.replace(f":{postgres.port}/", f":{proxy.port}/")
        replica = await drainlog.serve(POLICY, env={"DRAINLOG_DATABASE_URL": through_proxy})
        drain = await start_drain(drainlog, "a")

        async def change(fault):
            await cluster.patch(f"{NODES}/a", {"metadata": {"labels": {"during": fault}}})

        await postgres.crash()
        await change("crash")
        await idles(replica, "cannot reach Postgres")
        await postgres.start()
        await leads(replica)

        await execute(postgres.url(), f"ALTER DATABASE {name} SET default_transaction_read_only = on")
        await execute(postgres.url(), end_sessions(name))
        await change("read-only")
        await idles(replica, "read-only transaction")
        await execute(postgres.url(), f"ALTER DATABASE {name} RESET default_transaction_read_only")
        await leads(replica)

        proxy.silent = True
        await change("silence")
        await idles(replica, "no answer in time")
        proxy.cut()
        await leads(replica)

        # Heartbeats still pass, so it wins the lock and loads the log over and over, with a forced delete overdue.
        await execute(url, DISK_FULL)
        [head] = await drainlog.sql("SELECT epoch FROM clusters")
        await change("disk-full")
        await annotate(cluster, "a", drain="1s")
        await idles(replica, "No space left")

        async def tried_again_twice():
            status, body = await replica.get("/readyz")
            assert (status, "No space left" in body) == (503, True), body
            return await drainlog.sql("SELECT FROM clusters WHERE epoch > $1::int + 2", head["epoch"])

        await cluster.wait_for(tried_again_twice, 60)
        assert sum("No space left" in line.get("cause", "") for line in replica.logs()) == 1
        assert drainlog.sent("delete") == []
        await execute(url, DISK_FREED)
        await finish_drain(drainlog, drain)

        changes = await drainlog.sql("SELECT DISTINCT payload->'labels'->>'during' AS during FROM events")
        assert {row["during"] for row in changes} == {None, "crash", "read-only", "silence", "disk-full"}
        proxy.silent = True
        assert await asyncio.wait_for(replica.stop(), STOP_SECONDS) == 0
    await drainlog.replays_exactly()


async def test_a_database_that_is_restored_from_an_older_backup(cluster, drainlog, postgres):
    name, admin = name_of(drainlog.database_url), postgres.url()
    await add_stuck_nodes(cluster, "old", "withdrawn", "wanted")
    replica = await drainlog.serve(POLICY)
    old = await start_drain(drainlog, "old")
    closed, opened = (f"ALTER DATABASE {name} ALLOW_CONNECTIONS {allow}" for allow in ("false", "true"))
    await execute(admin, closed, end_sessions(name), f"CREATE DATABASE {name}_backup TEMPLATE {name}", opened)
    await start_drain(drainlog, "withdrawn")
    lost = await start_drain(drainlog, "wanted")
    before = await drainlog.sql("SELECT position, hash FROM events ORDER BY position")

    await execute(admin, f"DROP DATABASE {name} WITH (FORCE)")
    await idles(replica, "does not exist")
    await execute(admin, f"CREATE DATABASE {name}")
    await idles(replica, "no drainlog schema")
    await annotate(cluster, "withdrawn", drain=None)
    written = len(drainlog.sent())
    await execute(admin, f"DROP DATABASE {name} WITH (FORCE)", f"ALTER DATABASE {name}_backup RENAME TO {name}")

    await leads(replica)
    await tainted(cluster, "withdrawn", False)
    [again] = await drainlog.rows("SELECT * FROM drain_state WHERE node = 'wanted'")
    assert again["deadline"] > lost["deadline"]  # a drain that the log has lost starts over, and so is never early
    assert TAINT in await taints(cluster, "wanted") and TAINT in await taints(cluster, "old")
    touched = {(e["verb"], e["name"]) for e in drainlog.sent()[written:] if e["resource"] != "events"}
    assert touched == {("patch", "withdrawn")}
    await finish_drain(drainlog, old)
    assert [(e["resource"], e["name"]) for e in drainlog.sent("delete")] == [("pods", "old"), ("nodes", "old")]
    after = await drainlog.sql("SELECT position, hash FROM events ORDER BY position")
    assert after[old["id"]] == before[old["id"]]
    assert after[lost["id"]] != before[lost["id"]]  # the position has been used again
    await drainlog.replays_exactly()


async def test_sigterm_does_not_wait_for_the_log_to_load(drainlog):
    await migrate(drainlog.database_url)
    async with session(drainlog.database_url) as conn, conn.transaction():
        await conn.execute("LOCK drainlog.checkpoints")
        replica = await drainlog.serve(until="loading the log")
        await drainlog.rows("SELECT FROM pg_locks WHERE relation = 'checkpoints'::regclass AND NOT granted")

        assert await asyncio.wait_for(replica.stop(), STOP_SECONDS) == 0
