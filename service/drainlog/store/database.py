"""Connections to Postgres, and errors that name the cause but never the password."""

import asyncio
import os
import socket
import ssl
from collections.abc import AsyncIterator, Mapping
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from typing import TypeAlias

import asyncpg

from drainlog.errors import BadInput, DrainlogError, Unreachable
from drainlog.store.pooler import PooledReader, is_pooled, keeps_sessions, set_all
from drainlog.store.url import Address, parse_url, redact

Connection: TypeAlias = "asyncpg.Connection[asyncpg.Record]"

REVISION = "0012"  # the last migration; revisions sort in the order in which they apply
CONNECT_TIMEOUT_SECONDS = 5.0
CLOSE_TIMEOUT_SECONDS = 1.0
QUERY_TIMEOUT_SECONDS = 60.0

_CACHED_STATEMENTS = 100
# Classes of SQLSTATE that waiting will not mend: a bad setting, login, database or privilege.
_USER_ERRORS = ("22", "28", "3D", "42", "55P02")


@asynccontextmanager
async def connect(url: str) -> AsyncIterator[Connection]:
    """Opens a connection with a session of its own. Losing it inside the block raises `Unreachable`."""
    async with _connected(url) as conn:
        if not await _pooled(conn, url):
            yield conn
            return
    await _require_session_mode(url)
    async with _connected(url) as conn:
        yield conn


@asynccontextmanager
async def reading(url: str, settings: Mapping[str, str] | None = None) -> AsyncIterator[Connection]:
    """A read-only connection to a database that has this release's schema, or a later one. Any pooler will do."""
    settings = settings or {}
    async with _connected(url) as conn:
        if not await _pooled(conn, url):
            session = set_all({"default_transaction_read_only": "on", **settings}, "SESSION")
            await conn.execute(session, timeout=QUERY_TIMEOUT_SECONDS)
            await require_schema(conn, url)
            yield conn
            return
    async with _connected(url, pooled=True) as conn:
        assert isinstance(conn, PooledReader)
        conn.settings = settings
        await require_schema(conn, url)
        yield conn


@asynccontextmanager
async def reading_again(url: str, settings: Mapping[str, str] | None = None) -> AsyncIterator[Connection]:
    """`reading`, for a server whose URL has worked. A refusal is then an outage, as while a password is rotated."""
    async with AsyncExitStack() as stack:
        try:
            conn = await stack.enter_async_context(reading(url, settings))
        except BadInput as error:
            raise Unreachable(str(error)) from None
        yield conn


async def _pooled(conn: Connection, url: str) -> bool:
    try:
        async with asyncio.timeout(CONNECT_TIMEOUT_SECONDS):
            return await is_pooled(conn)
    except TimeoutError as error:
        conn.terminate()
        raise _refusal(url, error) from None


async def _require_session_mode(url: str) -> None:
    try:
        async with _connected(url, pooled=True) as one, _connected(url, pooled=True) as other:
            kept = await asyncio.wait_for(keeps_sessions(one, other), CONNECT_TIMEOUT_SECONDS)
    except TimeoutError:
        raise Unreachable(f"the pooler at {redact(url)} has no two sessions free. Raise its pool size.") from None
    if not kept:
        raise BadInput(
            f"{redact(url)} is a pooler that shares sessions between clients, such as PgBouncer in transaction mode. "
            "This command holds locks in a session of its own. Connect to Postgres directly, or through a pool with "
            "pool_mode = session."
        )


@asynccontextmanager
async def _connected(url: str, *, pooled: bool = False) -> AsyncIterator[Connection]:
    conn = await _open(url, pooled)
    try:
        yield conn
    except (asyncpg.PostgresError, asyncpg.InterfaceError, OSError) as error:
        if conn.is_closed() or isinstance(error, asyncpg.PostgresConnectionError | asyncpg.AdminShutdownError):
            raise Unreachable(f"lost the connection to Postgres at {redact(url)}: {describe(error)}") from None
        if isinstance(error, asyncpg.InsufficientPrivilegeError):
            raise BadInput(f"Postgres at {redact(url)} refused: {describe(error)}. Grant it to this user.") from None
        raise
    finally:
        try:
            with suppress(Exception):
                async with asyncio.timeout(CLOSE_TIMEOUT_SECONDS):
                    await conn.close()
        finally:
            conn.terminate()


async def query(conn: Connection, sql: str, *arguments: object) -> list[asyncpg.Record]:
    """Runs one statement and returns its rows. A time-out closes the connection and raises `Unreachable`."""
    try:
        async with asyncio.timeout(QUERY_TIMEOUT_SECONDS):
            return await conn.fetch(sql, *arguments)
    except TimeoutError:
        conn.terminate()
        raise Unreachable(f"Postgres did not answer a query within {QUERY_TIMEOUT_SECONDS:g}s.") from None


async def read_revision(conn: Connection) -> str | None:
    """The schema's revision, or None if there is no schema."""
    try:
        rows = await query(conn, "SELECT version_num FROM drainlog.schema_version")
    except asyncpg.UndefinedTableError:
        return None
    return rows[0][0] if rows else None


async def require_schema(conn: Connection, url: str) -> None:
    """Accepts a later release's schema too, since migrations only add."""
    revision = await read_revision(conn)
    if revision is None or revision < REVISION:
        found = f"an older schema (revision {revision!r})" if revision else "no drainlog schema"
        when = ", once no older release has to start on it" if revision else ""
        raise BadInput(f"the database at {redact(url)} has {found}. Run `drainlog migrate`{when}.")


def describe(error: Exception) -> str:
    """One line on a failure, without the details in which Postgres quotes data."""
    if isinstance(error, TimeoutError):
        return "no answer in time"
    if isinstance(error, OSError) and error.errno and not isinstance(error, socket.gaierror | ssl.SSLError):
        return os.strerror(error.errno)
    return str(error).partition("\n")[0] or type(error).__name__


async def _open(url: str, pooled: bool) -> Connection:
    try:
        address = parse_url(url)
        conn: Connection = await asyncpg.connect(
            address.dsn,
            timeout=address.timeout_seconds or CONNECT_TIMEOUT_SECONDS,
            server_settings={"application_name": address.application_name},
            connection_class=PooledReader if pooled else asyncpg.Connection,
            statement_cache_size=0 if pooled else _CACHED_STATEMENTS,
        )
    except BadInput:
        raise
    except Exception as error:
        raise _refusal(url, error) from None
    _set_tcp_options(conn, address, url)
    return conn


def _set_tcp_options(conn: Connection, address: Address, url: str) -> None:
    sock = conn._transport.get_extra_info("socket")  # type: ignore[attr-defined]  # asyncpg has no option for these
    if sock.family == socket.AF_UNIX:
        return
    sock.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, address.keepalives)
    for option, value in address.tcp_options.items():
        try:
            if hasattr(socket, option):
                sock.setsockopt(socket.IPPROTO_TCP, getattr(socket, option), value)
        except OSError:
            conn.terminate()
            raise BadInput(f"cannot use the database URL {redact(url)}: {value} is too much for {option}.") from None


def _refusal(url: str, error: Exception) -> DrainlogError:
    shown = redact(url)
    if isinstance(error, asyncpg.PostgresError) and getattr(error, "sqlstate", "").startswith(_USER_ERRORS):
        return BadInput(f"Postgres at {shown} refused the connection: {describe(error)}. Check the database URL.")
    if isinstance(error, ssl.SSLCertVerificationError | asyncpg.ClientConfigurationError):
        return BadInput(f"cannot use the database URL {shown}: {describe(error)}")
    if isinstance(error, ValueError | OverflowError | IndexError):
        # The parser's own message is left out, since it may quote a piece of the password.
        return BadInput(
            f"{shown!r} is not a database URL. Write it like postgresql://USER:PASSWORD@HOST:5432/DATABASE, "
            "and percent-encode any @, /, ? or # in the password."
        )
    return Unreachable(f"cannot reach Postgres at {shown}: {describe(error)}. Check that it is running.")
