"""Clusters share a database and are upgraded one at a time, so a release runs on the next one's schema."""

import pytest
from msgspec.structs import replace

from drainlog import engine
from drainlog.model.log import Entry
from drainlog.model.policy import Mode
from drainlog.store import migrate as migrating
from drainlog.store import schema
from drainlog.store.database import REVISION, connect
from drainlog.store.migrate import migrate
from drainlog.store.writer import Writer
from tests.live.conftest import drainlog as live  # noqa: F401
from tests.notify.playback import lately, notified, second_blow
from tests.recorded import drainlog, execute, stamp, store_as_led, tables
from tests.scenario import simulate

FIRST_THAT_ONLY_ADDS = 4
# What an earlier release relies on, and whether it breaks that release to add it to a relation that it writes.
CATALOGUE = """
WITH r AS (SELECT oid, relname, relkind FROM pg_class WHERE relnamespace = 'drainlog'::regnamespace AND relkind <> 'i')
SELECT relname, concat_ws(' ', attname, format_type(atttypid, atttypmod), attnotnull, atthasdef, attidentity),
    attnotnull AND (NOT atthasdef OR relkind = 'p')  -- a new partition gets no defaults
FROM r JOIN pg_attribute ON attrelid = r.oid AND attnum > 0 AND NOT attisdropped
UNION SELECT relname, pg_get_constraintdef(c.oid), true
    FROM r JOIN pg_constraint c ON conrelid = r.oid AND contype <> 'n'
UNION SELECT relname, pg_get_indexdef(indexrelid), true FROM r JOIN pg_index ON indrelid = r.oid AND indisunique
UNION SELECT relname, pg_get_triggerdef(t.oid), true FROM r JOIN pg_trigger t ON tgrelid = r.oid
UNION SELECT proname, pg_get_function_identity_arguments(oid) || pg_get_function_result(oid), false
FROM pg_proc WHERE pronamespace = 'drainlog'::regnamespace
"""


async def catalogue(conn):
    return set(map(tuple, await conn.fetch(CATALOGUE)))


def breaks(before, after):
    known = {relation for relation, _, _ in before}
    return (before - after) | {(name, what, binds) for name, what, binds in after - before if binds and name in known}


async def test_every_migration_only_adds(database_url, monkeypatch):
    before = set()
    async with connect(database_url) as conn:
        for number in range(FIRST_THAT_ONLY_ADDS - 1, int(REVISION) + 1):
            monkeypatch.setattr(migrating, "REVISION", f"{number:04}")
            await migrate(database_url)
            after = await catalogue(conn)
            assert breaks(before, after) == set(), f"migration {number:04}"
            before = after

        for change in (
            "TABLE drainlog.rollouts DROP domain",
            "TABLE drainlog.rollouts RENAME domain TO zone",
            "TABLE drainlog.rollouts ALTER done TYPE int",
            "TABLE drainlog.rollouts ALTER domain SET NOT NULL",
            "TABLE drainlog.rollouts ADD more int NOT NULL",
            "TABLE drainlog.rollouts ADD CHECK (done > 0)",
            "TABLE drainlog.events ADD more int NOT NULL DEFAULT 0",
            "VIEW drainlog.disruptions RENAME TO moves",
            "FUNCTION drainlog.start_part RENAME TO begin_part",
        ):
            await conn.execute(f"BEGIN; ALTER {change}")
            assert breaks(before, await catalogue(conn)), change
            await conn.execute("ROLLBACK")


@pytest.fixture
async def later(database_url):
    """A schema with one more table, and more columns in every other."""
    await migrate(database_url)
    async with connect(database_url) as conn:
        for table in schema.metadata.tables.values():
            await conn.execute(f"ALTER TABLE {table} ADD next_note text DEFAULT 'new'")
            if table is not schema.events:
                await conn.execute(f"ALTER TABLE {table} ADD next_count bigint NOT NULL DEFAULT 0")
        await conn.execute("CREATE TABLE drainlog.next (); UPDATE drainlog.schema_version SET version_num = '9999'")
    return database_url


async def test_the_commands_work_beside_unknown_columns(later, tmp_path):
    await store_as_led(simulate("incident.yaml"), later, cuts=["30m"])
    good = await tables(later)
    assert await migrate(later) == ("9999", "9999")
    for command in (
        ["status"],
        ["history"],
        ["explain", "node/web-a"],
        ["report", "--from", stamp("0s")],
        ["replay"],
        ["sql", "TABLE disruptions"],
        ["log", "rebuild", "--check"],
        ["log", "prune", "--before", stamp("1h")],
        ["log", "export", tmp_path / "f"],
        ["log", "import", tmp_path / "f", "--cluster", "copy"],
    ):
        done = await drainlog(later, *command)
        assert (done.status, done.err) == (0, ""), command
    await execute(later, "UPDATE drainlog.drains SET reason = 'Manual' WHERE cluster = 'default'")
    assert (await drainlog(later, "log", "rebuild")).status == 0
    assert await tables(later) == await tables(later, "copy") == good

    async with notified(lately(*second_blow()), later, slack_url="http://127.0.0.1:1") as log:
        await log.look("30m")
        assert await log.stored()


async def test_serve_starts_but_does_not_go_on_with_a_log_that_a_later_release_has_led(later, live):  # noqa: F811
    assert await (await live.serve()).stop() == 0
    async with Writer.open(later, "upgraded", (await live.sql("SELECT uid FROM clusters"))[0]["uid"]) as writer:
        assert await writer.try_lead()
        started = engine.started(Mode.OBSERVE)
        await writer.append([Entry(1, 1, 1000, replace(started, rules=started.rules + 1))], [], {})
    refused = await live("serve", "--listen", "127.0.0.1:0", "--cluster", "upgraded")
    assert (refused.status, "a later release has led this cluster" in refused.err) == (2, True)
