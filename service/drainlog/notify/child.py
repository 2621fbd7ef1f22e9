"""The notifier's process. On any failure but a receiver's it exits, and the leader starts another."""

import asyncio
import os
import sys
import time
from contextlib import suppress

import msgspec

from drainlog.children import keep_pulse, yield_to_the_controller
from drainlog.errors import DrainlogError
from drainlog.model.outlook import Outlook
from drainlog.model.storable import to_json
from drainlog.notify.notifier import Notifier
from drainlog.notify.protocol import MAX_LINE_BYTES, Orders, Report
from drainlog.store.database import connect, describe


def _report(report: Report) -> None:
    sys.stdout.buffer.write(to_json(report) + b"\n")
    sys.stdout.buffer.flush()


async def _follow(stdin: asyncio.StreamReader, notifier: Notifier) -> None:
    while (line := await stdin.readline()).endswith(b"\n"):
        notifier.view.add(msgspec.json.decode(line, type=Outlook))
    os._exit(0)  # the leader has gone


async def _notify() -> None:
    stdin = asyncio.StreamReader(MAX_LINE_BYTES)
    await asyncio.get_running_loop().connect_read_pipe(lambda: asyncio.StreamReaderProtocol(stdin), sys.stdin)
    orders = msgspec.json.decode(await stdin.readline(), type=Orders)
    async with connect(orders.database_url) as conn:
        notifier = await Notifier(conn, orders, _report).load()
        await asyncio.gather(_follow(stdin, notifier), notifier.run(lambda: time.time_ns() // 1_000_000))


async def _run() -> None:
    await asyncio.gather(keep_pulse(sys.stderr), _notify())


def main() -> None:
    yield_to_the_controller()
    try:
        asyncio.run(_run())
    except Exception as error:
        while isinstance(error, ExceptionGroup):
            error = error.exceptions[0]
        known = isinstance(error, DrainlogError)
        with suppress(BrokenPipeError):
            _report(Report(failure=str(error) if known else f"{type(error).__name__}: {describe(error)}"))
        sys.exit(1)


if __name__ == "__main__":
    main()
