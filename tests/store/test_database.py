import socket
import traceback

import asyncpg
import pytest

from drainlog.errors import BadInput, Unreachable
from drainlog.store import database
from drainlog.store.database import connect, query, reading
from drainlog.store.url import redact


async def failure(url, kind):
    with pytest.raises(kind) as caught:
        async with connect(url):
            pass
    return "".join(traceback.format_exception(caught.value.with_traceback(None)))


@pytest.mark.parametrize(
    ("url", "shown"),
    [
        ("postgresql://me:secret@db:5432/log", "postgresql://me:***@db:5432/log"),
        ("postgres://me:se@c/r#e?t@db/log", "postgres://me:***@db/log"),
        ("postgres://db:5432/log?password=se@cret", "postgres://db:5432/log?password=***"),
        ("host=db password = 'se cret'", "host=db password =***"),
        ("me:secret@db", "me:***@db"),
        ("postgresql://me@db:5432/log", "postgresql://me@db:5432/log"),
    ],
)
def test_redact(url, shown):
    assert redact(url) == shown


@pytest.mark.parametrize(
    "url",
    [
        "",
        "mysql://me:secret@127.0.0.1/log",
        "postgres://me:secret@127.0.0.1:port/log",
        "postgres://me:secret@127.0.0.1:99999/log",
        "postgres://me:secret/x@127.0.0.1/log",
        "postgres://me:secret?x@127.0.0.1/log",
        "postgres://me:x#secret@127.0.0.1/log",
        "postgres://me:x@secret@127.0.0.1/log",
        "postgres://me:secret@[::1/log",
        "postgres://me:secret@127.0.0.1/log?sslmode=sometimes",
        "postgres://me:secret@127.0.0.1/" + "x" * 5000,
    ],
    ids=lambda url: url[:60],
)
async def test_a_malformed_url_is_bad_input_and_keeps_its_password(url):
    assert "secret" not in await failure(url, BadInput)


async def test_a_wrong_password_or_unknown_database_is_bad_input(database_url, postgres):
    assert '"absent" does not exist' in await failure(postgres.url("absent"), BadInput)
    message = await failure(database_url.replace("@", "secret@"), BadInput)
    assert "password authentication failed" in message
    assert "secret" not in message


async def test_a_url_in_a_file_is_read_at_each_connection_and_nothing_else_in_it_is_quoted(database_url, tmp_path):
    path = tmp_path / "url"
    for unusable in (path, tmp_path, "/dev/zero"):
        assert "is not a file" in await failure(f"file:{unusable}", BadInput)
    for held in ("secret", "", database_url.replace("@", "secret@"), "postgres://me:secret/x@127.0.0.1/log"):
        path.write_text(held)
        assert "secret" not in await failure(f"file:{path}", BadInput)
    path.write_text(f"{database_url}\r\n", "utf-8-sig")
    async with connect(f"file:{path}") as conn:
        assert await conn.fetchval("SELECT 1") == 1
    assert redact(f"file:{path}") == redact(database_url)


@pytest.mark.parametrize(("listening", "cause"), [(False, "Connection refused"), (True, "no answer in time")])
async def test_no_answer_is_unreachable(monkeypatch, listening, cause):
    monkeypatch.setattr(database, "CONNECT_TIMEOUT_SECONDS", 0.2 if listening else 5)
    with socket.socket() as server:
        server.bind(("127.0.0.1", 0))
        if listening:
            server.listen()
        message = await failure(f"postgres://me:secret@127.0.0.1:{server.getsockname()[1]}/log", Unreachable)
    assert cause in message
    assert "secret" not in message


@pytest.mark.parametrize("scheme", ["postgres", "postgresql", "postgresql+asyncpg"])
async def test_each_scheme_connects_and_readers_cannot_write(url, scheme):
    async with reading(scheme + url[url.index("://") :]) as conn:
        with pytest.raises(asyncpg.ReadOnlySQLTransactionError):
            await conn.execute("DELETE FROM drainlog.drains")


async def test_a_reader_whose_connection_ends_or_falls_silent_is_told_so(url, relay, monkeypatch):
    with pytest.raises(Unreachable, match="lost the connection"):
        async with reading(url) as conn:
            await query(conn, "SELECT pg_terminate_backend(pg_backend_pid())")
    async with reading(relay.url) as conn:
        monkeypatch.setattr(database, "QUERY_TIMEOUT_SECONDS", 0.2)
        relay.silent = True
        with pytest.raises(Unreachable, match="did not answer"):
            await query(conn, "SELECT 1")
