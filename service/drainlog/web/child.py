"""The process in which `serve` runs the API and the console."""

import asyncio
import os
import socket
import sys
import threading

import msgspec

from drainlog.children import keep_pulse, yield_to_the_controller
from drainlog.web.app import console_app
from drainlog.web.relay import Orders
from drainlog.web.server import accepting


async def _serve(orders: Orders) -> None:
    app = console_app(orders.database_url, orders.cluster, "127.0.0.1", orders.secret)
    async with accepting(app, [socket.socket(fileno=orders.socket)]):
        await keep_pulse(sys.stdout)


def _die_with_parent() -> None:
    sys.stdin.buffer.read()
    os._exit(0)


def main() -> None:
    yield_to_the_controller()
    if line := sys.stdin.buffer.readline():
        threading.Thread(target=_die_with_parent, daemon=True).start()
        asyncio.run(_serve(msgspec.json.decode(line, type=Orders)))


if __name__ == "__main__":
    main()
