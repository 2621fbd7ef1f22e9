import asyncio
import contextlib
import os
import signal
import sys
from urllib.parse import urlsplit

import asyncpg
import pytest

from drainlog.errors import BadInput, Unreachable
from drainlog.sandbox import binaries, unprivileged
from drainlog.sandbox.ports import is_free
from drainlog.sandbox.postgres import embedded_postgres
from drainlog.sandbox.postgres_server import PostgresServer

USER = """
import asyncio, pathlib, sys
from drainlog.sandbox.ports import is_free
from drainlog.sandbox.postgres import embedded_postgres

async def main():
    async with embedded_postgres(pathlib.Path(sys.argv[1])) as url:
        print(url, flush=True)
        sys.stdin.read()

asyncio.run(main())
"""


async def query(url, statement):
    connection = await asyncpg.connect(url)
    try:
        return await connection.fetchval(statement)
    finally:
        await connection.close()


@contextlib.asynccontextmanager
async def other_user(data_dir, launcher=()):
    """Another process that uses the database until the block ends."""
    pipe = asyncio.subprocess.PIPE
    process = await asyncio.create_subprocess_exec(
        *launcher, sys.executable, "-c", USER, data_dir, stdin=pipe, stdout=pipe
    )
    try:
        yield process, (await process.stdout.readline()).decode().strip()
    finally:
        process.stdin.close()
        await process.wait()


async def test_data_lives_under_a_private_directory_with_a_long_odd_name(tmp_path):
    home = tmp_path / ("a home's " + "x" * 120)
    home.mkdir(mode=0o700)
    async with embedded_postgres(home / "data") as url:
        await query(url, "CREATE TABLE kept AS SELECT 7 AS n")
        assert (await query(url, "SHOW data_directory")).startswith(str(home / "data"))
        assert await query(url, "SHOW listen_addresses") == "127.0.0.1"
        assert await query(url, "SHOW unix_socket_directories") == ""
        with pytest.raises(asyncpg.InvalidPasswordError):
            await asyncpg.connect(url, password="wrong")
    assert home.stat().st_mode & 0o777 == 0o700
    assert (home / "data/postgres/password").stat().st_mode & 0o777 == 0o600
    async with embedded_postgres(home / "data", create=False) as url:
        assert await query(url, "SELECT n FROM kept") == 7


async def test_runs_for_an_ordinary_user(tmp_path):
    uid, launcher = os.geteuid(), []
    if uid == 0:  # the launcher lets that user reach this Python, wherever root has put it
        uid = 65534
        os.chown(tmp_path, uid, uid)
        launcher = [sys.executable, "-I", unprivileged.__file__, str(uid), str(uid)]
    async with other_user(tmp_path, launcher) as (process, url):
        assert await query(url, "SELECT 1") == 1
        assert (tmp_path / "postgres").stat().st_uid == uid
        if launcher:
            with pytest.raises(BadInput, match=f"belongs to user {uid}"):
                async with embedded_postgres(tmp_path):
                    pass
    assert process.returncode == 0


async def test_the_last_user_to_leave_stops_the_server(tmp_path):
    async with contextlib.AsyncExitStack() as joined:
        async with other_user(tmp_path) as (_, first_url):
            url = await joined.enter_async_context(embedded_postgres(tmp_path, create=False))
            assert url == first_url
        assert await query(url, "SELECT 1") == 1
    with pytest.raises(ConnectionRefusedError):
        await query(url, "SELECT 1")


async def test_users_that_arrive_together_share_one_server(tmp_path):
    all_in = asyncio.Barrier(3)

    async def use():
        async with embedded_postgres(tmp_path) as url:
            await all_in.wait()
            return await query(url, "SELECT pg_postmaster_start_time()")

    assert len(set(await asyncio.gather(use(), use(), use()))) == 1
    assert not PostgresServer(tmp_path / "postgres").running


@pytest.mark.parametrize("server_dies_too", [False, True])
async def test_the_next_user_carries_on_after_kill_9(tmp_path, server_dies_too):
    async with other_user(tmp_path) as (process, url):
        await query(url, "CREATE TABLE kept AS SELECT 7 AS n")
        started = await query(url, "SELECT pg_postmaster_start_time()")
        process.kill()
    if server_dies_too:
        os.kill(int((tmp_path / "postgres/data/postmaster.pid").read_text().split()[0]), signal.SIGKILL)
        while not is_free(urlsplit(url).port):  # a signal takes a moment to land
            await asyncio.sleep(0.001)
    async with embedded_postgres(tmp_path, create=False) as url:
        assert await query(url, "SELECT n FROM kept") == 7
        assert (await query(url, "SELECT pg_postmaster_start_time()") != started) == server_dies_too
    assert not PostgresServer(tmp_path / "postgres").running


async def test_a_reader_creates_nothing(tmp_path):
    with pytest.raises(BadInput, match=r"no database .* `drainlog serve`.*--database-url"):
        async with embedded_postgres(tmp_path / "absent", create=False):
            pass
    assert not (tmp_path / "absent").exists()


async def test_a_file_is_no_data_directory(tmp_path):
    (tmp_path / "file").touch()
    with pytest.raises(BadInput, match="Cannot use the data directory"):
        async with embedded_postgres(tmp_path / "file"):
            pass


async def test_data_of_another_major_version_is_left_alone(tmp_path, monkeypatch):
    async def offline(toolset):
        raise Unreachable("No network.")

    monkeypatch.setattr(binaries, "fetch", offline)
    data = tmp_path / "postgres/data"
    data.mkdir(parents=True)
    (data / "PG_VERSION").write_text("99\n")
    with pytest.raises(Unreachable, match="needs Postgres 99"):
        async with embedded_postgres(tmp_path):
            pass
    assert os.listdir(data) == ["PG_VERSION"]


async def test_a_crashed_server_comes_back_on_its_port(postgres, database_url):
    await query(database_url, "CREATE TABLE kept AS SELECT 7 AS n")
    await postgres.crash()
    with pytest.raises(ConnectionRefusedError):
        await query(database_url, "SELECT 1")
    await postgres.start()
    assert postgres.port == urlsplit(database_url).port
    assert await query(database_url, "SELECT n FROM kept") == 7
