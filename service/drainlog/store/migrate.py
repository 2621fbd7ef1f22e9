"""Brings a database to this release's schema. Any number of replicas may try at once."""

import asyncio
import threading
from pathlib import Path

import asyncpg

from drainlog.errors import BadInput, Unreachable
from drainlog.store.database import REVISION, Connection, connect, describe, query, read_revision
from drainlog.store.url import redact

_PACKAGE = Path(__file__).parents[1]
# The wheel holds a copy of the checkout's folder.
MIGRATIONS = (_PACKAGE if (_PACKAGE / "migrations").is_dir() else _PACKAGE.parents[1]) / "migrations"
MIN_POSTGRES_VERSION = 14  # for idle_session_timeout

_LOCK_KEY = int.from_bytes(b"drainlog")
_POLL_SECONDS = 0.02
# Alembic keeps the running migration in module globals, so a process can run only one at a time.
_alembic_in_use = threading.Lock()

# A migrator that freezes must not keep the lock from the others.
_SESSION = "SET idle_session_timeout = '30s'; SET idle_in_transaction_session_timeout = '30s'"

# Alembic would make this table by itself, but without comments or the column that every relation has.
_BOOTSTRAP = """
DO $$ BEGIN
    IF to_regnamespace('drainlog') IS NULL THEN CREATE SCHEMA drainlog; END IF;
END $$;
CREATE TABLE IF NOT EXISTS drainlog.schema_version (version_num varchar(32) PRIMARY KEY, cluster text);
COMMENT ON TABLE drainlog.schema_version IS 'One row: the revision of this schema.';
COMMENT ON COLUMN drainlog.schema_version.version_num IS 'The last migration that was applied.';
COMMENT ON COLUMN drainlog.schema_version.cluster IS 'Always NULL, since all clusters share the schema.';
"""

# Roles belong to the whole server, so the lock, which is per database, does not cover this.
_CREATE_READER = """
DO $$ BEGIN
    IF to_regrole('drainlog_reader') IS NULL THEN CREATE ROLE drainlog_reader NOLOGIN; END IF;
EXCEPTION WHEN duplicate_object OR unique_violation OR insufficient_privilege THEN NULL;
END $$
"""

# Tried on every run, since an administrator may have created the role since the last one.
_GRANT_READER = """
DO $$ BEGIN
    IF NOT has_table_privilege('drainlog_reader', 'drainlog.events', 'SELECT') THEN
        GRANT USAGE ON SCHEMA drainlog TO drainlog_reader;
        GRANT SELECT ON ALL TABLES IN SCHEMA drainlog TO drainlog_reader;
        ALTER DEFAULT PRIVILEGES IN SCHEMA drainlog GRANT SELECT ON TABLES TO drainlog_reader;
    END IF;
EXCEPTION WHEN undefined_object OR insufficient_privilege THEN NULL;
END $$
"""


async def migrate(url: str) -> tuple[str | None, str]:
    """Applies the missing migrations, all or none, and returns the revisions before and after."""
    async with connect(url) as conn:
        _require_suitable(conn, url)
        try:
            await conn.execute(_SESSION)
            await query(conn, "SELECT pg_advisory_lock($1)", _LOCK_KEY)
            before = await read_revision(conn)
            if before is None or before < REVISION:
                await _upgrade(conn)
            await query(conn, _CREATE_READER)
            await query(conn, _GRANT_READER)
        except asyncpg.InsufficientPrivilegeError:
            raise
        except asyncpg.PostgresError as error:
            failure = BadInput if isinstance(error, asyncpg.SyntaxOrAccessError) else Unreachable
            raise failure(f"cannot migrate the database at {redact(url)}: {describe(error)}") from None
    return before, max(before or REVISION, REVISION)


def _require_suitable(conn: Connection, url: str) -> None:
    version = conn.get_server_version().major
    if version < MIN_POSTGRES_VERSION:
        raise BadInput(f"Postgres at {redact(url)} is version {version}. Use {MIN_POSTGRES_VERSION} or later.")
    encoding = conn.get_settings().server_encoding
    if encoding not in ("UTF8", "SQL_ASCII"):
        raise BadInput(
            f"the database at {redact(url)} is encoded in {encoding}, which cannot hold all text. "
            "Create it with ENCODING 'UTF8'."
        )


async def _upgrade(conn: Connection) -> None:
    # Imported here because they are slow to load, and most starts find nothing to migrate.
    from alembic import command, config
    from sqlalchemy.exc import DBAPIError
    from sqlalchemy.ext.asyncio import create_async_engine
    from sqlalchemy.pool import StaticPool

    async def borrow() -> Connection:
        return conn

    engine = create_async_engine("postgresql+asyncpg://", async_creator=borrow, poolclass=StaticPool)
    await conn.execute(_BOOTSTRAP)
    while not _alembic_in_use.acquire(blocking=False):
        await asyncio.sleep(_POLL_SECONDS)
    try:
        async with engine.begin() as connection:
            settings = config.Config(attributes={"connection": connection.sync_connection})
            settings.set_main_option("script_location", str(MIGRATIONS).replace("%", "%%"))
            await connection.run_sync(lambda _: command.upgrade(settings, REVISION))
    except DBAPIError as error:
        raise (error.orig and error.orig.__cause__) or error from None
    finally:
        _alembic_in_use.release()
