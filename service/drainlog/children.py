"""The processes that `serve` starts beside the controller: the notifier and the console."""

import asyncio
import os
import sys
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Self

from drainlog.model.storable import to_json

NICENESS = 5


class Child:
    """A module's process. Its orders go to its stdin, where nobody else can read them. It exits when that closes."""

    def __init__(self, process: asyncio.subprocess.Process) -> None:
        output = process.stdout or process.stderr
        assert process.stdin and output
        self.process, self.stdin, self.output = process, process.stdin, output

    @classmethod
    async def start(cls, module: str, orders: object, *, stderr: bool = False, pass_fds: Sequence[int] = ()) -> Self:
        """Its `output` is its stdout, or with `stderr` that. The other is discarded."""
        pipe, nowhere = asyncio.subprocess.PIPE, asyncio.subprocess.DEVNULL
        process = await asyncio.create_subprocess_exec(
            *(sys.executable, "-P", "-m", module),
            stdin=pipe,
            stdout=nowhere if stderr else pipe,
            stderr=pipe if stderr else nowhere,
            pass_fds=pass_fds,
            start_new_session=True,  # Ctrl-C is for the parent
        )
        child = cls(process)
        child.send(orders)
        return child

    def send(self, message: object) -> None:
        self.stdin.write(to_json(message) + b"\n")

    def kill(self) -> None:
        self.stdin.close()
        with suppress(ProcessLookupError):
            self.process.kill()


def yield_to_the_controller() -> None:
    """Makes this process the first to wait where CPU runs short, and the first to be killed where memory does."""
    os.nice(NICENESS)
    with suppress(OSError):
        Path("/proc/self/oom_score_adj").write_text("1000")
