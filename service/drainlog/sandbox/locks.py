"""File locks between processes. The kernel frees them when their holder dies, so none goes stale."""

import asyncio
import contextlib
import fcntl
import os
from collections.abc import AsyncIterator, Iterator
from pathlib import Path

from drainlog.errors import Unreachable

POLL_SECONDS = 0.02


@contextlib.contextmanager
def lock_file(path: Path) -> Iterator[int]:
    """Open a file for locking. Closing the descriptor, and every inherited copy, frees the lock."""
    descriptor = os.open(path, os.O_RDWR | os.O_CREAT, 0o600)
    try:
        yield descriptor
    finally:
        os.close(descriptor)


def try_lock(descriptor: int, mode: int = fcntl.LOCK_EX) -> bool:
    try:
        fcntl.flock(descriptor, mode | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True


def is_held(path: Path) -> bool:
    with lock_file(path) as descriptor:
        return not try_lock(descriptor)


@contextlib.asynccontextmanager
async def hold(path: Path, timeout_seconds: float, mode: int = fcntl.LOCK_EX) -> AsyncIterator[None]:
    """Wait for the lock by polling, which unlike a blocked thread can be cancelled."""
    clock = asyncio.get_running_loop().time
    deadline = clock() + timeout_seconds
    with lock_file(path) as descriptor:
        while not try_lock(descriptor, mode):
            if clock() > deadline:
                raise Unreachable(f"Another process has held {path} for {timeout_seconds:g}s. End it and try again.")
            await asyncio.sleep(POLL_SECONDS)
        yield
