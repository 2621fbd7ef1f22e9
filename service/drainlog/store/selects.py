"""Compiles SQLAlchemy Core statements for a plain connection, and runs selects on it."""

import asyncpg
from sqlalchemy import ClauseElement, SelectBase
from sqlalchemy.dialects.postgresql.asyncpg import dialect

from drainlog.store.database import Connection, query

_DIALECT = dialect()  # type: ignore[no-untyped-call]


def to_sql(statement: ClauseElement, into: str = "drainlog") -> str:
    """Compiles a statement for the schema `into`. Constants are inlined, so its only parameters are literal `$n`."""
    options = {"schema_translate_map": {"drainlog": into}, "render_schema_translate": True}
    return str(statement.compile(None, _DIALECT, compile_kwargs={"literal_binds": True}, **options))


async def fetch(conn: Connection, statement: SelectBase) -> list[asyncpg.Record]:
    """Runs a select. Values come as asyncpg gives them: datetime, Decimal, and JSON as text."""
    expanded = statement.compile(dialect=_DIALECT).construct_expanded_state()
    return await query(conn, expanded.statement, *expanded.positional_parameters)
