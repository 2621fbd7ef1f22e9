"""Runs SQLAlchemy Core selects on a plain connection."""

import asyncpg
from sqlalchemy import SelectBase
from sqlalchemy.dialects.postgresql.asyncpg import dialect

from drainlog.store.database import Connection, query

_DIALECT = dialect()  # type: ignore[no-untyped-call]


async def fetch(conn: Connection, statement: SelectBase) -> list[asyncpg.Record]:
    """Runs a select. Values come as asyncpg gives them: datetime, Decimal, and JSON as text."""
    expanded = statement.compile(dialect=_DIALECT).construct_expanded_state()
    return await query(conn, expanded.statement, *expanded.positional_parameters)
