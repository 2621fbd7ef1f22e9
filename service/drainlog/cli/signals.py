"""Lets a command tidy up when it is told to stop, as it does on Ctrl-C."""

import asyncio
import signal
from collections.abc import Awaitable, Callable, Coroutine
from contextlib import AbstractAsyncContextManager
from typing import TypeVar

R = TypeVar("R")
T = TypeVar("T")


def run_tidily(work: Coroutine[object, object, T]) -> T:
    """Runs the work, and cancels it on SIGTERM or SIGHUP, so that no embedded Postgres or drain request is left."""
    received: list[int] = []

    async def main() -> T:
        task = asyncio.current_task()

        def stop(number: int) -> None:
            if task and not received:  # a closing terminal may hang up twice
                received.append(number)
                task.cancel()

        for number in (signal.SIGTERM, signal.SIGHUP):
            if signal.getsignal(number) is not signal.SIG_IGN:  # as under nohup
                asyncio.get_running_loop().add_signal_handler(number, stop, number)
        return await work

    try:
        return asyncio.run(main())
    except asyncio.CancelledError:
        if not received:
            raise
        raise SystemExit(128 + received[0]) from None


def run_with(resource: AbstractAsyncContextManager[R], work: Callable[[R], Awaitable[T]]) -> T:
    """Opens the resource, such as the log, and runs the work on it tidily."""

    async def run() -> T:
        async with resource as opened:
            return await work(opened)

    return run_tidily(run())
