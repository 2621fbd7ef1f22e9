"""Where inputs wait for the next batch."""

import asyncio
from collections import Counter
from contextlib import suppress

from drainlog.model.facts import Kind
from drainlog.model.inputs import Input

MOST_PER_TURN = 1000  # of one kind. Past this its watch waits, and no other's does
FEW_PER_TURN = 50


class Inbox:
    def __init__(self, cursors: dict[Kind, str]) -> None:
        self._inputs: list[Input] = []
        self._cursors = dict(cursors)
        self._waiting: Counter[Kind] = Counter()
        self._filled, self._emptied = asyncio.Event(), asyncio.Event()
        self.per_turn = MOST_PER_TURN

    def post(self, *inputs: Input) -> None:
        """Adds inputs without waiting for room. It is for bounded sources, such as answers to pending actions."""
        self._inputs += inputs
        self._filled.set()

    async def deliver(self, kind: Kind, inputs: list[Input], cursor: str | None) -> None:
        while inputs:
            if (room := self.per_turn - self._waiting[kind]) > 0:
                self._waiting[kind] += len(inputs[:room])
                self.post(*inputs[:room])
                inputs = inputs[room:]
            else:
                self._emptied.clear()
                await self._emptied.wait()
        if cursor:
            self._cursors[kind] = cursor
        elif cursor is not None:
            self._cursors.pop(kind, None)

    async def wait(self, seconds: float) -> None:
        with suppress(TimeoutError):
            async with asyncio.timeout(seconds):
                await self._filled.wait()
        await asyncio.sleep(0)  # even a full inbox lets the workers have their turn

    def take(self) -> tuple[list[Input], dict[Kind, str]]:
        """Empties the inbox. Returns the inputs, and the watch cursors to commit with them."""
        inputs, self._inputs = self._inputs, []
        self._waiting.clear()
        self._filled.clear()
        self._emptied.set()
        return inputs, dict(self._cursors)
