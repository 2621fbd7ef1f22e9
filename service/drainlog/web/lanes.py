"""Bounds on reading: how many queries run at once, how many wait, and for how long."""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable, Coroutine
from contextlib import asynccontextmanager, suppress
from typing import TypeVar

import asyncpg

from drainlog.errors import Unreachable
from drainlog.store.database import Connection, reading_again

T = TypeVar("T")

STATEMENT_SECONDS = 10
REQUEST_SECONDS = 60  # waiting included
MAX_WAITING = 16  # in each lane

# Every statement is planned for its own values, since a node may have ten events or a hundred thousand.
_SETTINGS = {"jit": "off", "plan_cache_mode": "force_custom_plan", "application_name": "drainlog console"}


@asynccontextmanager
async def bounded_reading(url: str) -> AsyncIterator[Connection]:
    settings = {**_SETTINGS, "statement_timeout": f"{STATEMENT_SECONDS}s"}
    async with reading_again(url, settings) as conn:
        try:
            yield conn
        except asyncpg.QueryCanceledError:
            raise Unreachable(f"a query took more than {STATEMENT_SECONDS}s, and was stopped.") from None


class Lane:
    """Runs a bounded number of queries at once. Each gets its own connection, so an idle console holds none."""

    def __init__(self, url: str, at_once: int, *, threaded: bool = False) -> None:
        self._url, self._threaded = url, threaded
        self._turns, self._places = asyncio.Semaphore(at_once), asyncio.Semaphore(at_once + MAX_WAITING)

    async def run(self, work: Callable[[Connection], Awaitable[T]]) -> T:
        async def read() -> T:
            async with bounded_reading(self._url) as conn:
                return await work(conn)

        if self._places.locked():
            raise Unreachable("too many queries are waiting. Try again in a moment.")
        try:
            async with self._places, asyncio.timeout(REQUEST_SECONDS), self._turns:
                return await (_on_a_thread(read()) if self._threaded else read())
        except TimeoutError:
            raise Unreachable(f"there was no answer within {REQUEST_SECONDS}s.") from None


async def _on_a_thread(work: Coroutine[object, object, T]) -> T:
    """Runs cancellable work on a thread with its own loop, since a long fold would stall every other page."""
    loop = asyncio.new_event_loop()
    task = loop.create_task(work)

    def finish() -> None:
        loop.run_until_complete(asyncio.wait([task]))
        if not task.cancelled():
            task.exception()  # nobody may be left to take it
        loop.run_until_complete(loop.shutdown_asyncgens())
        loop.close()

    running = asyncio.get_running_loop().run_in_executor(None, finish)
    try:
        await asyncio.shield(running)
    except asyncio.CancelledError:
        with suppress(RuntimeError):  # it has just finished
            loop.call_soon_threadsafe(task.cancel)
        await running  # keeps its turn until it has really stopped
        raise
    return task.result()
