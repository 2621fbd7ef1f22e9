"""The embedded Postgres, shared by all commands that name the same data directory."""

import contextlib
import fcntl
import os
from collections.abc import AsyncIterator
from pathlib import Path

from drainlog.errors import BadInput
from drainlog.sandbox.binaries import FETCH_WAIT_SECONDS, xdg_dir
from drainlog.sandbox.locks import hold, is_held
from drainlog.sandbox.postgres_server import WAIT_SECONDS, PostgresServer

TURN_WAIT_SECONDS = FETCH_WAIT_SECONDS + WAIT_SECONDS


def default_data_dir() -> Path:
    return xdg_dir("XDG_DATA_HOME", ".local/share")


def has_database(data_dir: Path) -> bool:
    return PostgresServer(data_dir / "postgres").exists


@contextlib.asynccontextmanager
async def embedded_postgres(data_dir: Path, *, create: bool = True) -> AsyncIterator[str]:
    """Yield the URL of the server under `data_dir`. Its first user starts it, and its last one stops it."""
    server = PostgresServer(data_dir / "postgres")
    turn, users = server.directory / "turn.lock", server.directory / "users.lock"

    async def stop_if_unused() -> None:
        with contextlib.suppress(FileNotFoundError):  # Postgres stops by itself once its directory is removed
            async with hold(turn, TURN_WAIT_SECONDS):
                if not is_held(users):
                    await server.stop()

    async with contextlib.AsyncExitStack() as leaving:
        try:
            _claim(server, create)
            async with hold(turn, TURN_WAIT_SECONDS):
                leaving.push_async_callback(stop_if_unused)
                await leaving.enter_async_context(hold(users, WAIT_SECONDS, fcntl.LOCK_SH))
                await server.start()
                url = server.url()
        except OSError as error:
            raise BadInput(
                f"Cannot use the data directory {data_dir}: {error}. Pass another --data-dir, or --database-url."
            ) from error
        yield url


def _claim(server: PostgresServer, create: bool) -> None:
    directory = server.directory
    if not create and not server.exists:
        raise BadInput(
            f"There is no database in {directory.parent}. Run `drainlog serve` first, or pass --database-url."
        )
    directory.mkdir(mode=0o700, parents=True, exist_ok=True)
    # Whoever owns the directory writes the server's configuration, and so could run code as this user.
    if (owner := directory.stat().st_uid) != os.geteuid():
        raise BadInput(f"{directory} belongs to user {owner}. Run as that user, or pass another --data-dir.")
    directory.chmod(0o700)
