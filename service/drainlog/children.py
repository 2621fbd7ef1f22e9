"""The processes that `serve` starts beside the controller: the notifier and the console."""

import asyncio
import os
import sys
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Self, TextIO

import structlog

from drainlog.model.storable import to_json

log = structlog.get_logger()

NICENESS = 5
PULSE_SECONDS = 0.5
HUNG_SECONDS = 60.0  # without a pulse. Restoring a large checkpoint on a busy machine stops a loop for some seconds


class Child:
    """A module's process. Its orders go to its stdin, where nobody else can read them. It exits when that closes.

    It is killed if its pulse stops, so that whoever replaces one that has exited also replaces one that hangs.
    """

    def __init__(self, process: asyncio.subprocess.Process, stderr: bool) -> None:
        output, pulse = (process.stderr, process.stdout) if stderr else (process.stdout, process.stderr)
        assert process.stdin and output and pulse
        self.process, self.stdin, self.output = process, process.stdin, output
        self._watching = asyncio.create_task(self._watch(pulse))

    @classmethod
    async def start(cls, module: str, orders: object, *, stderr: bool = False, pass_fds: Sequence[int] = ()) -> Self:
        """Its `output` is its stdout, or with `stderr` that. It must `keep_pulse` on the other, which is discarded."""
        pipe = asyncio.subprocess.PIPE
        process = await asyncio.create_subprocess_exec(
            *(sys.executable, "-P", "-m", module),
            stdin=pipe,
            stdout=pipe,
            stderr=pipe,
            pass_fds=pass_fds,
            start_new_session=True,  # Ctrl-C is for the parent
        )
        child = cls(process, stderr)
        child.send(orders)
        return child

    @property
    def alive(self) -> bool:
        return self.process.returncode is None and not self.stdin.is_closing()

    def send(self, message: object) -> None:
        self.stdin.write(to_json(message) + b"\n")

    def kill(self) -> None:
        self.stdin.close()
        with suppress(ProcessLookupError):
            self.process.kill()

    async def _watch(self, pulse: asyncio.StreamReader) -> None:
        try:
            while await asyncio.wait_for(pulse.read(2**16), HUNG_SECONDS):
                pass
        except TimeoutError:
            log.error("replacing a child process that hangs", pid=self.process.pid)
            self.kill()


async def keep_pulse(stream: TextIO) -> None:
    """Shows the parent that this process's loop still turns."""
    with suppress(BrokenPipeError):
        while True:
            os.write(stream.fileno(), b".")
            await asyncio.sleep(PULSE_SECONDS)


def yield_to_the_controller() -> None:
    """Makes this process the first to wait where CPU runs short, and the first to be killed where memory does."""
    os.nice(NICENESS)
    with suppress(OSError):
        Path("/proc/self/oom_score_adj").write_text("1000")
