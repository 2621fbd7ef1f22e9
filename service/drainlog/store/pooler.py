"""Tells whether a pooler stands before Postgres, and reads through one without leaving anything in its sessions."""

import asyncio
from collections.abc import AsyncIterator, Mapping
from contextlib import asynccontextmanager
from typing import TYPE_CHECKING, Any

import asyncpg

if TYPE_CHECKING:
    Connection = asyncpg.Connection[asyncpg.Record]
else:
    Connection = asyncpg.Connection

_PROBES = 6  # on a busy pool, two clients may each get the same session a few times by chance


async def is_pooled(conn: Connection) -> bool:
    """Whether something other than the session answered the login. A pooler makes up the process id that it gives."""
    # Without arguments, `execute` prepares no statement, which would stay in the session.
    return await conn.execute(f"SELECT WHERE pg_backend_pid() = {conn.get_server_pid():d}") != "SELECT 1"


async def keeps_sessions(one: Connection, other: Connection) -> bool:
    """Whether two clients of a pooler each have a session to themselves. Neither may cache statements."""
    seen: dict[Connection, set[int]] = {one: set(), other: set()}
    for conn in seen:
        # Some proxies give a client its own session at its first SET. PgBouncer resets this one for the next client.
        await conn.execute("SET application_name = 'drainlog'")
    for _ in range(_PROBES):
        for conn in (one, one, other):  # in strict turns, a pool that goes round two sessions would pass
            seen[conn].add(await conn.fetchval("SELECT pg_backend_pid()"))
    return len(seen[one]) == len(seen[other]) == 1 and seen[one] != seen[other]


def set_all(settings: Mapping[str, str], scope: str) -> str:
    """SQL that applies drainlog's own constant settings, for the SESSION or LOCAL to a transaction."""
    return "; ".join(f"SET {scope} {name} = '{value}'" for name, value in settings.items())


class PooledReader(Connection):
    """A connection whose session may pass to another client after each transaction. It may not cache statements."""

    settings: Mapping[str, str]

    @asynccontextmanager
    async def transaction(self, **options: Any) -> AsyncIterator[None]:  # type: ignore[override]
        """A read-only transaction with the settings. It is rolled back, since asyncpg sets `jit` for the session."""
        transaction = super().transaction(**{**options, "readonly": True})
        await transaction.start()
        try:
            if self.settings:
                await self.execute(set_all(self.settings, "LOCAL"))
            yield
        except asyncio.CancelledError:
            self.terminate()  # a server that has fallen silent would not answer the rollback either
            raise
        finally:
            if not self.is_closed():
                await transaction.rollback()

    async def fetch(self, *arguments: Any, **options: Any) -> Any:
        if self.is_in_transaction():
            return await super().fetch(*arguments, **options)
        async with self.transaction():
            return await super().fetch(*arguments, **options)
