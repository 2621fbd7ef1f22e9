"""Commands behind a real PgBouncer."""

import asyncio
import os
import shutil
from contextlib import asynccontextmanager
from urllib.parse import urlsplit

import asyncpg
import pytest

from drainlog.errors import BadInput, Unreachable
from drainlog.sandbox.client import wait_for
from drainlog.sandbox.ports import free_ports
from drainlog.store.database import query, reading
from drainlog.store.writer import Writer
from drainlog.web import lanes
from tests.recorded import drainlog, incident_database

# PgBouncer itself sets those two for each client.
SESSION_STATE = """
SELECT name || ' = ' || setting FROM pg_settings
WHERE source = 'session' AND name NOT IN ('application_name', 'client_encoding')
UNION ALL SELECT name FROM pg_prepared_statements
UNION ALL SELECT locktype FROM pg_locks WHERE locktype = 'advisory' AND pid = pg_backend_pid()
UNION ALL SELECT relname FROM pg_class WHERE relnamespace = pg_my_temp_schema()
UNION ALL SELECT current_user WHERE current_user <> session_user
"""


@pytest.fixture(scope="module")
async def incident(postgres):
    async with incident_database(postgres, "pooled") as url:
        yield url


@pytest.fixture
def pgbouncer(tmp_path):
    if not (program := shutil.which("pgbouncer")):
        problem = "pgbouncer is not on PATH, so NOTHING IS TESTED BEHIND A POOLER. Install it, or see .ci/run"
        (pytest.fail if os.environ.get("REQUIRE_PGBOUNCER") else pytest.skip)(problem)

    @asynccontextmanager
    async def before(url, **settings):
        server, [port] = urlsplit(url), free_ports(1)
        settings |= {"listen_addr": "127.0.0.1", "listen_port": port, "unix_socket_dir": "", "auth_type": "any"}
        settings |= {"user": "nobody"} if os.geteuid() == 0 else {}
        target = f"* = host=127.0.0.1 port={server.port} user={server.username} password={server.password}"
        lines = ["[databases]", target, "[pgbouncer]", *(f"{name} = {value}" for name, value in settings.items())]
        (tmp_path / "pgbouncer.ini").write_text("\n".join(lines))
        process = await asyncio.create_subprocess_exec(program, tmp_path / "pgbouncer.ini")

        async def listening():
            try:
                (await asyncio.open_connection("127.0.0.1", port))[1].close()
            except OSError:
                return False
            return True

        try:
            await wait_for(listening, 30, "PgBouncer listening")
            yield url.replace(f":{server.port}/", f":{port}/")
        finally:
            process.kill()
            await process.wait()

    return before


async def left_behind(url):
    """What the next client finds in a pool's only session."""
    conn = await asyncpg.connect(url, statement_cache_size=0)
    try:
        return [found for (found,) in await conn.fetch(SESSION_STATE)]
    finally:
        await conn.close()


async def test_in_transaction_mode_no_command_leaves_anything_in_the_session(incident, pgbouncer, tmp_path):
    readers = [["status"], ["history"], ["explain", "tools-a"], ["replay"], ["sql", "SELECT array_agg(id) FROM drains"]]
    holders = [["migrate"], ["log", "rebuild", "--check"], ["log", "export", tmp_path / "log"]]
    holders += [["log", "prune", "--before", "1h"]]
    async with pgbouncer(incident, pool_mode="transaction", default_pool_size=1) as url:
        for command in readers:
            done = await drainlog(url, *command)
            assert (done.status, await left_behind(url)) == (0, []), (command, done)
        for command in holders:
            done = await drainlog(url, *command)
            assert (done.status, await left_behind(url)) == (2, []), (command, done)
            assert "PgBouncer in transaction mode" in done.err


async def test_in_transaction_mode_a_reader_is_still_read_only_and_bounded(incident, pgbouncer, monkeypatch):
    async with pgbouncer(incident, pool_mode="transaction", default_pool_size=1) as url:
        async with reading(url) as conn:
            with pytest.raises(asyncpg.ReadOnlySQLTransactionError):
                await query(conn, "DELETE FROM drainlog.drains")
        monkeypatch.setattr(lanes, "STATEMENT_SECONDS", 0.5)
        with pytest.raises(Unreachable, match="a query took more than"):
            async with lanes.bounded_reading(url) as conn:
                await query(conn, "SELECT ARRAY[1::bigint]")
                await query(conn, "SELECT pg_sleep(30)")
        assert await left_behind(url) == []


@pytest.mark.parametrize(("mode", "round_robin"), [("transaction", 0), ("transaction", 1), ("statement", 0)])
async def test_a_leader_refuses_a_pooler_that_shares_sessions(url, pgbouncer, mode, round_robin):
    async with pgbouncer(url, pool_mode=mode, server_round_robin=round_robin) as pooled:
        others = [await asyncpg.connect(pooled) for _ in range(3)]
        await asyncio.gather(*(other.execute("SELECT pg_sleep(0.1)") for other in others))  # fills the pool
        await asyncio.gather(*(other.close() for other in others))
        with pytest.raises(BadInput, match=r"PgBouncer in transaction mode.*pool_mode = session"):
            async with Writer.open(pooled, "prod", "uid"):
                pass


async def test_in_session_mode_a_leader_leads_and_hands_over(url, pgbouncer, batch, stored):
    async with pgbouncer(url, pool_mode="session") as pooled:
        for _ in range(2):
            async with Writer.open(pooled, "prod", "uid") as writer:
                await wait_for(writer.try_lead)
                await writer.append(batch(writer), [], {})
        assert (await drainlog(pooled, "log", "rebuild", "--check", "--cluster", "prod")).status == 0
    assert len(await stored()) == 2
