"""The control plane's server processes, which hold nothing worth a graceful stop."""

import ctypes
import signal
import subprocess
import sys
from collections.abc import Sequence
from pathlib import Path

from drainlog.errors import Unreachable

PR_SET_PDEATHSIG = 1
LOG_TAIL_BYTES = 2000


class Processes:
    def __init__(self, root: Path) -> None:
        self._root = root
        self._commands: dict[str, list[str]] = {}
        self._running: dict[str, subprocess.Popen[bytes]] = {}

    def start(self, program: Path, flags: Sequence[str]) -> None:
        self._commands[program.name] = [str(program), *flags]
        self.revive(program.name)

    def revive(self, name: str) -> None:
        """Start a killed program as it was started before. On Linux it dies with the calling thread."""
        if name in self._running:
            return
        prctl = ctypes.CDLL(None).prctl if sys.platform == "linux" else None
        with (self._root / f"{name}.log").open("ab") as log:
            try:
                self._running[name] = subprocess.Popen(
                    self._commands[name],
                    cwd=self._root,
                    env={"HOME": str(self._root)},  # inherit no KUBECONFIG, in-cluster or proxy settings
                    stdin=subprocess.DEVNULL,
                    stdout=log,
                    stderr=log,
                    start_new_session=True,
                    preexec_fn=(lambda: prctl(PR_SET_PDEATHSIG, int(signal.SIGKILL))) if prctl else None,
                )
            except OSError as error:
                raise Unreachable(f"Cannot run {self._commands[name][0]}: {error}") from error

    def pid(self, name: str) -> int:
        return self._running[name].pid

    def kill(self, name: str) -> None:
        if process := self._running.pop(name, None):
            process.kill()
            process.wait()

    def kill_all(self) -> None:
        for name in reversed(list(self._running)):
            self.kill(name)

    def check(self) -> None:
        """Raise if a program has exited by itself."""
        for name, process in self._running.items():
            if process.poll() is not None:
                tail = (self._root / f"{name}.log").read_bytes()[-LOG_TAIL_BYTES:].decode(errors="replace")
                raise Unreachable(f"The local {name} exited with status {process.returncode}:", tail)
