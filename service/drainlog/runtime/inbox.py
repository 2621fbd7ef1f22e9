"""Where inputs wait for the next batch."""

import asyncio
from contextlib import suppress

from drainlog.model.facts import Kind
from drainlog.model.inputs import Input

MAX_WAITING_INPUTS = 2000  # past this the watches wait, which also bounds how long one batch can delay a deadline


class Inbox:
    def __init__(self, cursors: dict[Kind, str]) -> None:
        self._inputs: list[Input] = []
        self._cursors = dict(cursors)
        self._filled, self._emptied = asyncio.Event(), asyncio.Event()

    def post(self, *inputs: Input) -> None:
        """Adds inputs without waiting for room. It is for bounded sources, such as answers to pending actions."""
        self._inputs += inputs
        self._filled.set()

    async def deliver(self, kind: Kind, inputs: list[Input], cursor: str | None) -> None:
        while inputs and len(self._inputs) >= MAX_WAITING_INPUTS:
            self._emptied.clear()
            await self._emptied.wait()
        if cursor:
            self._cursors[kind] = cursor
        elif cursor is not None:
            self._cursors.pop(kind, None)
        if inputs:
            self.post(*inputs)

    async def wait(self, seconds: float) -> None:
        with suppress(TimeoutError):
            async with asyncio.timeout(seconds):
                await self._filled.wait()
        await asyncio.sleep(0)  # even a full inbox lets the workers have their turn

    def take(self) -> tuple[list[Input], dict[Kind, str]]:
        """Empties the inbox. Returns the inputs, and the watch cursors to commit with them."""
        inputs, self._inputs = self._inputs, []
        self._filled.clear()
        self._emptied.set()
        return inputs, dict(self._cursors)
