"""Connections to Postgres, and errors that name the cause but never the password."""

import asyncio
import os
import re
import socket
import ssl
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from typing import TypeAlias
from urllib.parse import urlsplit

import asyncpg

from drainlog.errors import BadInput, DrainlogError, Unreachable

Connection: TypeAlias = "asyncpg.Connection[asyncpg.Record]"

REVISION = "0001"  # the last migration; revisions sort in the order in which they apply
CONNECT_TIMEOUT_SECONDS = 5.0
CLOSE_TIMEOUT_SECONDS = 1.0
QUERY_TIMEOUT_SECONDS = 60.0
MAX_URL_CHARS = 4096

_TCP_OPTIONS = {"TCP_KEEPIDLE": 10, "TCP_KEEPINTVL": 5, "TCP_KEEPCNT": 3}  # seconds, seconds, probes
_SCHEME = re.compile(r"postgres(?:ql)?(?:\+asyncpg)?://")
_PASSWORD_OPTION = re.compile(r"(^|[?&\s])((?:ssl)?password\s*=).*", re.IGNORECASE | re.DOTALL)
_PASSWORD_BEFORE_HOST = re.compile(r"^((?:[\w+.-]+://)?+[^:]*:).*@", re.DOTALL)
# Classes of SQLSTATE that waiting will not mend: a bad setting, login, database or privilege.
_USER_ERRORS = ("22", "28", "3D", "42", "55P02")


def redact(url: str) -> str:
    """Hides the password in a URL. Where a malformed URL leaves doubt, more is hidden."""
    if len(url) > MAX_URL_CHARS:
        return f"a URL of {len(url)} characters"
    return _PASSWORD_BEFORE_HOST.sub(r"\1***@", _PASSWORD_OPTION.sub(r"\1\2***", url))


@asynccontextmanager
async def connect(url: str) -> AsyncIterator[Connection]:
    """Opens a connection. Losing it inside the block raises `Unreachable`."""
    conn = await _open(url)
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


@asynccontextmanager
async def reading(url: str) -> AsyncIterator[Connection]:
    """A read-only connection to a database that has this release's schema."""
    async with connect(url) as conn:
        await query(conn, "SET default_transaction_read_only = on")
        await require_schema(conn, url)
        yield conn


async def query(conn: Connection, sql: str, *arguments: object) -> list[asyncpg.Record]:
    """Runs one statement and returns its rows. A time-out closes the connection and raises `Unreachable`."""
    try:
        async with asyncio.timeout(QUERY_TIMEOUT_SECONDS):
            return await conn.fetch(sql, *arguments)
    except TimeoutError:
        conn.terminate()
        raise Unreachable(f"Postgres did not answer a query within {QUERY_TIMEOUT_SECONDS:g}s.") from None


async def read_revision(conn: Connection, url: str) -> str | None:
    """The schema's revision, or None if there is no schema. One from a later release is refused."""
    try:
        rows = await query(conn, "SELECT version_num FROM drainlog.schema_version")
    except asyncpg.UndefinedTableError:
        return None
    revision: str | None = rows[0][0] if rows else None
    if revision is not None and revision > REVISION:
        raise BadInput(
            f"the database at {redact(url)} belongs to a later release: its schema is at revision {revision!r}, "
            f"and this release knows {REVISION!r}. Upgrade drainlog."
        )
    return revision


async def require_schema(conn: Connection, url: str) -> None:
    revision = await read_revision(conn, url)
    if revision != REVISION:
        found = f"an older schema (revision {revision!r})" if revision else "no drainlog schema"
        raise BadInput(f"the database at {redact(url)} has {found}. Run `drainlog migrate`.")


def describe(error: Exception) -> str:
    """One line on a failure, without the details in which Postgres quotes data."""
    if isinstance(error, TimeoutError):
        return "no answer in time"
    if isinstance(error, OSError) and error.errno and not isinstance(error, socket.gaierror | ssl.SSLError):
        return os.strerror(error.errno)
    return str(error).partition("\n")[0] or type(error).__name__


async def _open(url: str) -> Connection:
    try:
        conn: Connection = await asyncpg.connect(
            _dsn(url), timeout=CONNECT_TIMEOUT_SECONDS, server_settings={"application_name": "drainlog"}
        )
    except Exception as error:
        raise _refusal(url, error) from None
    # asyncpg has no option for keepalives, and without them a vanished server is awaited for ever.
    sock = conn._transport.get_extra_info("socket")  # type: ignore[attr-defined]
    if sock.family != socket.AF_UNIX:
        sock.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
        for option, value in _TCP_OPTIONS.items():
            if hasattr(socket, option):
                sock.setsockopt(socket.IPPROTO_TCP, getattr(socket, option), value)
    return conn


def _dsn(url: str) -> str:
    scheme = _SCHEME.match(url)
    if not scheme or len(url) > MAX_URL_CHARS or "#" in url or not url.isprintable():
        raise ValueError("not a Postgres URL")
    dsn = "postgresql://" + url[scheme.end() :]
    parts = urlsplit(dsn)
    # Part of an unescaped password would be taken for a host or database, and be quoted in errors.
    if "@" in parts.path or parts.netloc.count("@") > 1:
        raise ValueError("an unescaped password")
    return dsn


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
