"""Runs a user's own query so that it can only read, even over a superuser's connection.

A read-only transaction and a weak role are not enough. Both allow advisory locks, and `set_config('role', ...)`
gives the role up. So the query is also held to one SELECT that names no function with side effects.
"""

import asyncio
import re
from collections.abc import Coroutine
from decimal import Decimal
from typing import NamedTuple

import asyncpg
import msgspec

from drainlog.errors import BadInput
from drainlog.model.units import HOUR, SECOND, Duration, format_duration
from drainlog.store.database import Connection, describe, query, reading

MAX_QUERY_CHARS = 100_000
MAX_TIMEOUT: Duration = HOUR
MAX_ROWS = 1_000_000
MAX_ROW_CHARS = 1_000_000
MAX_RESULT_CHARS = 200_000_000
MAX_SPILL_MIB = 512  # of temporary files, which share a disk with the log

_PAGE_ROWS = 200
_SPILL_POLL_SECONDS = 0.1
_SETTINGS = """
SELECT set_config('statement_timeout', $1, true), set_config('drainlog.cluster', $2, true),
       set_config('search_path', 'drainlog', true), set_config('TimeZone', 'UTC', true),
       set_config('IntervalStyle', 'postgres', true), set_config('jit', 'off', true),
       set_config('max_parallel_workers_per_gather', '0', true), set_config('temp_tablespaces', '', true)
"""
# Otherwise the query of a command that has been killed would run on, with nobody to watch its files.
_END_WITH_CLIENT = """
DO $$ BEGIN
    SET LOCAL client_connection_check_interval = '100ms';
EXCEPTION WHEN invalid_parameter_value THEN NULL;  -- not every platform has it
END $$;
"""
_LIMIT_SPILL = """
DO $$ BEGIN
    IF pg_size_bytes(current_setting('temp_file_limit')) NOT BETWEEN 0 AND {0}::bigint << 20 THEN
        SET LOCAL temp_file_limit = '{0}MB';
    END IF;
EXCEPTION WHEN insufficient_privilege THEN NULL;
END $$
"""
# Any user may measure the database's own tablespace, where the temporary files are. It is NULL if they have a limit.
_UNLIMITED_SPACE = """
SELECT CASE WHEN pg_size_bytes(current_setting('temp_file_limit')) NOT BETWEEN 0 AND $1::bigint << 20
    THEN pg_tablespace_size(dattablespace) END
FROM pg_database WHERE datname = current_database()
"""
_BECOME_READER = """
DO $$ BEGIN
    IF has_table_privilege('drainlog_reader', 'drainlog.events', 'SELECT') THEN SET LOCAL ROLE drainlog_reader; END IF;
EXCEPTION WHEN undefined_object OR insufficient_privilege THEN NULL;
END $$
"""
# Postgres marks as volatile whatever has side effects or runs SQL from a string. Handlers cannot be called.
_VOLATILE = """
SELECT DISTINCT lower(proname) FROM pg_proc
WHERE provolatile = 'v' AND prorettype <> 'trigger'::regtype AND NOT 'internal'::regtype = ANY (proargtypes)
"""
_HARMLESS = (
    *("random", "clock_timestamp", "gen_random_uuid", "pg_sleep", "pg_is_in_recovery", "pg_partition_tree"),
    *("pg_database_size", "pg_relation_size", "pg_table_size", "pg_indexes_size", "pg_total_relation_size"),
)
_LAST_SEMICOLON = re.compile(r";(?:[\s;]|--[^\n']*+|/\*[^*']*+\*/)*+\Z")
_ONLY_SELECT = "only a query that reads is run: SELECT, WITH, VALUES or TABLE."
_decode = msgspec.json.Decoder(dict[str, object], float_hook=Decimal).decode


class Result(NamedTuple):
    """A query's result. Values are as in JSON, with `Decimal` for fractions and RFC 3339 for times."""

    columns: list[str]
    rows: list[list[object]]
    cut_short: bool


def check_query(text: str) -> None:
    if len(text) > MAX_QUERY_CHARS:
        raise BadInput(f"the query is longer than {MAX_QUERY_CHARS:,} characters.")
    if not text.strip():
        raise BadInput("the query is empty. Try: SELECT * FROM disruptions")
    if "\0" in text:
        raise BadInput("the query contains a NUL character. Save it as UTF-8.")
    if 'u&"' in text.lower():
        raise BadInput('a name written with U&"..." escapes could hide a function. Write it plainly.')


async def run_query(url: str, text: str, cluster: str, timeout: Duration, limit: int) -> Result:
    check_query(text)
    async with reading(url) as conn:
        try:
            # The server's time-out holds even if this process is frozen, but it starts anew with each page.
            async with asyncio.timeout(timeout / SECOND), conn.transaction(readonly=True):
                await conn.execute(_SETTINGS, str(timeout), cluster)
                await _refuse_side_effects(conn, text)
                await conn.execute(_END_WITH_CLIENT + _LIMIT_SPILL.format(MAX_SPILL_MIB))
                await conn.execute(_BECOME_READER)
                [(used,)] = await query(conn, _UNLIMITED_SPACE, MAX_SPILL_MIB)
                selecting = _select(conn, text, limit)
                return await (selecting if used is None else _within_space(selecting, url, used))
        except asyncpg.ConfigurationLimitExceededError:
            raise _spilled() from None
        except (TimeoutError, asyncpg.QueryCanceledError):
            raise BadInput(f"the query took longer than {format_duration(timeout)}. Raise --timeout.") from None
        except asyncpg.PostgresError as error:
            if conn.is_closed():
                raise
            raise BadInput(await _complaint(conn, text, error)) from None


async def _within_space(selecting: Coroutine[object, object, Result], url: str, used: int) -> Result:
    """Stands in for `temp_file_limit`, which only a superuser may set, by watching from a second connection."""
    task = asyncio.create_task(selecting)

    async def running() -> bool:
        await asyncio.wait([task], timeout=_SPILL_POLL_SECONDS)
        return not task.done()

    try:
        if await running():
            async with reading(url) as watcher:
                while await running():
                    [(now,)] = await query(watcher, _UNLIMITED_SPACE, MAX_SPILL_MIB)
                    if now - used > MAX_SPILL_MIB << 20:
                        raise _spilled()
        return task.result()
    finally:
        task.cancel()
        await asyncio.gather(task, return_exceptions=True)


def _spilled() -> BadInput:
    return BadInput(f"the query needs too much room for temporary files ({MAX_SPILL_MIB} MiB at most). Narrow it.")


async def _refuse_side_effects(conn: Connection, text: str) -> None:
    """Refuses a query that names a function with side effects, even in a string or comment: it parses no SQL."""
    lowered = text.lower()
    for (name,) in await conn.fetch(_VOLATILE):
        if name in lowered and name not in _HARMLESS and re.search(rf"(?<![a-z_]){re.escape(name)}(?!\w)", lowered):
            raise BadInput(f"the query names the function {name}, which can do more than read. Leave it out.")


async def _select(conn: Connection, text: str, limit: int) -> Result:
    described = await conn.prepare(text)  # which runs nothing, and takes only one whole statement
    columns = described.get_attributes()
    if described.get_parameters():
        raise BadInput("the query has a parameter such as $1. Write the value in its place.")
    if not columns:
        raise BadInput(_ONLY_SELECT)
    names = ", ".join(f"c{index}" for index in range(len(columns)))
    inner = _LAST_SEMICOLON.sub("", text)
    try:
        statement = await conn.prepare(
            f"SELECT left(to_json(q)::text, {MAX_ROW_CHARS + 1}) FROM (\n{inner}\n) q ({names}) LIMIT {limit + 1}"
        )
    except (asyncpg.PostgresSyntaxError, asyncpg.FeatureNotSupportedError):
        raise BadInput(_ONLY_SELECT) from None
    times = [index for index, column in enumerate(columns) if column.type.name == "timestamptz"]
    rows: list[list[object]] = []
    chars = 0
    async for (encoded,) in statement.cursor(prefetch=_PAGE_ROWS):
        chars += len(encoded)
        if len(encoded) > MAX_ROW_CHARS or chars > MAX_RESULT_CHARS:
            raise BadInput(
                f"the result is too large: a row may have {MAX_ROW_CHARS:,} characters, and all of them "
                f"{MAX_RESULT_CHARS:,}. Select fewer columns or rows."
            )
        rows.append(_values(encoded, times))
    return Result([column.name for column in columns], rows[:limit], len(rows) > limit)


def _values(encoded: str, times: list[int]) -> list[object]:
    try:
        values = list(_decode(encoded).values())
    except (msgspec.DecodeError, RecursionError) as error:
        raise BadInput(f"a value cannot be shown ({error}). Cast it to text.") from None
    for index in times:
        if isinstance(time := values[index], str):
            values[index] = time.replace("+00:00", "Z")
    return values


async def _complaint(conn: Connection, text: str, error: asyncpg.PostgresError) -> str:
    cause, fields = describe(error), error.as_dict()
    if "multiple commands" in cause:
        return "the query has several statements. Give one."
    advice = fields.get("hint", "")
    if isinstance(error, asyncpg.UndefinedTableError):
        known = await conn.fetchval(
            "SELECT string_agg(relname, ', ' ORDER BY relname) FROM pg_class "
            "WHERE relnamespace = 'drainlog'::regnamespace AND relkind IN ('r', 'p', 'v') AND NOT relispartition"
        )
        advice = advice or f"There are: {known}."
    line = text.count("\n", 0, int(fields["position"]) - 1) + 1 if "position" in fields and "\n" in text else None
    return f"the query failed{f' in line {line}' if line else ''}: {cause[:500]}. {advice}".rstrip()
