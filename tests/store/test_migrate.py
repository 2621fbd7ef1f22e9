import asyncio
import re
from pathlib import Path

import asyncpg
import pytest
from alembic.script import ScriptDirectory
from sqlalchemy import create_mock_engine

from drainlog.errors import BadInput
from drainlog.store import schema
from drainlog.store.database import REVISION, connect, reading
from drainlog.store.migrate import MIGRATIONS, migrate
from drainlog.store.writer import Writer

RELATIONS = """
SELECT oid, relname FROM pg_class WHERE relnamespace = 'drainlog'::regnamespace AND relkind IN ('r', 'p', 'v')
"""
COLUMNS = f"""
SELECT relname, obj_description(r.oid, 'pg_class'), attname, format_type(atttypid, atttypmod), attnotnull,
       attidentity, col_description(r.oid, attnum) AS comment
FROM ({RELATIONS}) r JOIN pg_attribute ON attrelid = r.oid AND attnum > 0
"""


async def catalogue(conn):
    others = "NOT IN (SELECT viewname FROM pg_views UNION SELECT 'schema_version')"
    columns = await conn.fetch(f"{COLUMNS} WHERE relname {others}")
    indexes = await conn.fetch(f"SELECT indexdef FROM pg_indexes WHERE schemaname = 'drainlog' AND tablename {others}")
    return {tuple(row) for row in columns + indexes}


def test_revisions_are_numbered_in_order_since_a_later_release_is_known_by_a_higher_one():
    revisions = [script.revision for script in ScriptDirectory(str(MIGRATIONS)).walk_revisions()]
    assert revisions == [f"{number:04}" for number in range(int(REVISION), 0, -1)]


async def test_the_migrations_add_up_to_the_schema(conn):
    view = await conn.fetch(f"{COLUMNS} WHERE relname = 'disruptions'")
    assert {row["attname"]: row["comment"] for row in view} == {c.name: c.comment for c in schema.disruptions.c}

    migrated = await catalogue(conn)
    statements = ["DROP SCHEMA drainlog CASCADE", "CREATE SCHEMA drainlog"]
    engine = create_mock_engine("postgresql+asyncpg://", lambda ddl, _: statements.append(str(ddl.compile(engine))))
    schema.metadata.create_all(engine, checkfirst=False)
    await conn.execute(";".join(statements))
    assert migrated == await catalogue(conn)


async def test_concurrent_migrations_apply_once(database_url):
    results = await asyncio.gather(*(migrate(database_url) for _ in range(4)))
    assert sorted(results, key=str) == [(REVISION, REVISION)] * 3 + [(None, REVISION)]


async def test_a_failed_migration_leaves_no_tables_and_can_be_repeated(database_url):
    async with connect(database_url) as conn:
        await conn.execute("CREATE SCHEMA drainlog; CREATE TABLE drainlog.watch_gaps ()")
        with pytest.raises(BadInput, match="watch_gaps"):
            await migrate(database_url)
        assert {row["relname"] for row in await conn.fetch(RELATIONS)} == {"watch_gaps", "schema_version"}
        await conn.execute("DROP TABLE drainlog.watch_gaps")
    assert await migrate(database_url) == (None, REVISION)


async def test_a_missing_or_older_schema_is_refused(database_url):
    async def refused(message):
        for opening in (reading(database_url), Writer.open(database_url, "prod", "uid")):
            with pytest.raises(BadInput, match=message):
                async with opening:
                    pass

    await refused("no drainlog schema. Run `drainlog migrate`")
    await migrate(database_url)
    async with connect(database_url) as conn:
        await conn.execute("UPDATE drainlog.schema_version SET version_num = '0000'")
        await refused("older schema.*`drainlog migrate`")


async def test_every_relation_has_cluster_and_comments_and_the_reader_can_only_read_it(lead, conn):
    await lead()
    columns = await conn.fetch(COLUMNS)
    relations = {row["relname"] for row in columns}
    assert {"events", "events_1_1", "disruptions"} <= relations
    assert [row for row in columns if not row["comment"]] == []
    assert {row["relname"] for row in columns if row["attname"] == "cluster"} == relations
    assert await conn.fetchval("SELECT NOT rolcanlogin FROM pg_roles WHERE rolname = 'drainlog_reader'")
    await conn.execute("SET ROLE drainlog_reader")
    for relation in relations:
        await conn.fetch(f"SELECT * FROM drainlog.{relation}")
    for statement in ("DELETE FROM drainlog.drains", "SELECT drainlog.start_part('prod', 1)"):
        with pytest.raises(asyncpg.InsufficientPrivilegeError):
            await conn.execute(statement)


@pytest.fixture
async def admin(database_url):
    """A superuser's connection to a server on which the reader role does not exist yet.

    Roles belong to the server, and other tests' databases may have granted to this one. So it is only put aside.
    """
    async with connect(database_url) as conn:
        if existed := await conn.fetchval("SELECT to_regrole('drainlog_reader') IS NOT NULL"):
            await conn.execute("ALTER ROLE drainlog_reader RENAME TO reader_put_aside")
        yield conn
        await conn.execute("RESET ROLE; DROP SCHEMA IF EXISTS drainlog CASCADE; DROP ROLE IF EXISTS drainlog_reader")
        if existed:
            await conn.execute("ALTER ROLE reader_put_aside RENAME TO drainlog_reader")


async def test_an_owner_who_may_not_create_roles_can_migrate_and_grant_later(database_url, admin):
    as_owner = f"{database_url}?role=plain_owner"
    await admin.execute("CREATE ROLE plain_owner")
    with pytest.raises(BadInput, match="permission denied"):
        await migrate(as_owner)
    await admin.execute("CREATE SCHEMA drainlog AUTHORIZATION plain_owner")
    assert await migrate(as_owner) == (None, REVISION)
    assert await admin.fetchval("SELECT to_regrole('drainlog_reader')") is None
    await admin.execute("CREATE ROLE drainlog_reader")
    await migrate(as_owner)
    await admin.execute("SET ROLE drainlog_reader")
    assert await admin.fetchval("SELECT count(*) FROM drainlog.disruptions") == 0


async def test_the_role_may_be_created_from_another_database_at_the_same_moment(database_url, postgres, admin):
    async with connect(postgres.url()) as other, other.transaction(), asyncio.timeout(60):
        await other.execute("CREATE ROLE drainlog_reader")
        migration = asyncio.create_task(migrate(database_url))
        while not await admin.fetchval("SELECT count(*) FROM pg_locks WHERE NOT granted"):
            await asyncio.sleep(0.02)
    assert await migration == (None, REVISION)
    assert await admin.fetchval("SELECT has_table_privilege('drainlog_reader', 'drainlog.events', 'SELECT')")


async def test_the_manual_lists_every_relation(conn):
    manual = (Path(__file__).parents[2] / "docs/sql.md").read_text()
    listed = {
        name: set(columns.split(", ")) | {"cluster"}
        for name, columns in re.findall(r"^\| `(\w+)` \|.*\| `(.*)` \|$", manual, re.MULTILINE)
    }
    actual = {}
    for row in await conn.fetch(COLUMNS):
        actual.setdefault(row["relname"], set()).add(row["attname"])
    assert listed == actual
