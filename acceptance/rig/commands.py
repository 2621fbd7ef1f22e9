"""Runs a program without stopping the event loop, on which the clients run."""

import asyncio
import contextlib
import os
from collections.abc import Mapping
from pathlib import Path
from subprocess import PIPE, CompletedProcess


async def run(
    *command: str | Path, stdin: str = "", check: bool = True, timeout: float = 300, variables: Mapping[str, str] = {}
) -> CompletedProcess[str]:
    environment = {**os.environ, **variables}
    process = await asyncio.create_subprocess_exec(*command, stdin=PIPE, stdout=PIPE, stderr=PIPE, env=environment)
    try:
        async with asyncio.timeout(timeout):
            out, err = await process.communicate(stdin.encode())
    finally:
        with contextlib.suppress(ProcessLookupError):
            process.kill()
    done = CompletedProcess(command, await process.wait(), out.decode(), err.decode())
    if check and done.returncode:
        raise RuntimeError(f"{' '.join(map(str, command))} exited with {done.returncode}:\n{done.stdout}{done.stderr}")
    return done
