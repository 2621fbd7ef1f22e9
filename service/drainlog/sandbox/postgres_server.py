"""One Postgres server in a private directory: create it, start it, stop it."""

import asyncio
import contextlib
import os
import re
import secrets
import shutil
import signal
import subprocess
import sys
import threading
from collections.abc import Mapping
from pathlib import Path

from drainlog.errors import Unreachable
from drainlog.sandbox import unprivileged
from drainlog.sandbox.binaries import Toolset, locate
from drainlog.sandbox.locks import POLL_SECONDS, hold, is_held, lock_file, try_lock
from drainlog.sandbox.ports import LOOPBACK, free_ports, is_free

OLDEST_MAJOR = 14
FETCHED_MAJOR = 18
SUPERUSER = "drainlog"
NOBODY = 65534
WAIT_SECONDS = 300  # crash recovery and the last checkpoint can both be long
VERSION_WAIT_SECONDS = 30
LOG_TAIL_BYTES = 2000


class PostgresServer:
    """A server that listens on loopback only, behind a password that only the directory's owner can read.

    The server outlives the process that starts it. It inherits the lock on `server.lock`, so that lock is held exactly
    as long as any of its processes lives, which a process id cannot tell after a reboot. Callers must take turns.
    """

    def __init__(self, directory: Path, settings: Mapping[str, str] | None = None) -> None:
        self.directory = directory.absolute()
        self._settings = settings or {}
        self._data = self.directory / "data"
        self._lock = self.directory / "server.lock"
        self._log = self.directory / "server.log"
        self._password = self.directory / "password"
        self._pid_file = self._data / "postmaster.pid"

    @property
    def exists(self) -> bool:
        return os.path.exists(self._data / "PG_VERSION")

    @property
    def running(self) -> bool:
        return is_held(self._lock)

    @property
    def port(self) -> int:
        return self._last_started()[1]

    def url(self, database: str = "postgres") -> str:
        return f"postgresql://{SUPERUSER}:{self._password.read_text().strip()}@{LOOPBACK}:{self.port}/{database}"

    async def start(self) -> None:
        """Start the server and wait until it is ready. It keeps its port if it can, so that its URLs stay good."""
        self.directory.mkdir(mode=0o700, parents=True, exist_ok=True)
        if await self._wait_until_ready():
            return
        binaries = await self.binaries()
        if not self.exists:
            await self._create(binaries)
        self._launch(binaries)
        if not await self._wait_until_ready():
            raise self._failure("did not start")

    async def stop(self) -> None:
        """Shut down cleanly, ending any open session."""
        await self._signal(signal.SIGINT)

    async def crash(self) -> None:
        """Quit without a checkpoint, so that the next start has to recover."""
        await self._signal(signal.SIGQUIT)

    async def _signal(self, number: signal.Signals) -> None:
        if self.running and (pid := self._postmaster()[0]):
            with contextlib.suppress(ProcessLookupError):
                os.kill(pid, number)
        async with hold(self._lock, WAIT_SECONDS):
            pass

    def _last_started(self) -> tuple[int, int]:
        """The process id and port of the last server that was launched, or zeros."""
        match = re.match(r"(\d+) (\d+)\n", self._lock.read_text())
        return (int(match[1]), int(match[2])) if match else (0, 0)

    def _postmaster(self) -> tuple[int, str]:
        """The process id and status that Postgres itself has written down."""
        try:
            lines = self._pid_file.read_text(errors="replace").splitlines()
        except FileNotFoundError:
            return 0, ""
        return (int(lines[0]), lines[-1].strip()) if lines and lines[0].isdigit() else (0, "")

    async def _wait_until_ready(self) -> bool:
        """Wait until the server takes connections. False if there is no server, or it exits."""
        clock = asyncio.get_running_loop().time
        deadline = clock() + WAIT_SECONDS
        while self.running:
            # The children of a killed postmaster hold the lock a little longer, but they do not hold the port.
            if self._postmaster()[1] == "ready" and not is_free(self.port):
                return True
            if clock() > deadline:
                raise self._failure(f"was not ready after {WAIT_SECONDS}s")
            await asyncio.sleep(POLL_SECONDS)
        return False

    async def binaries(self) -> Path:
        programs = ("postgres", "initdb")
        if not self.exists:
            toolset = Toolset((f"postgresql {FETCHED_MAJOR}.*",), programs)
            return await locate(toolset, lambda found: _major_version(found) >= OLDEST_MAJOR)
        major = (self._data / "PG_VERSION").read_text(errors="replace").strip()
        if not major.isdecimal():
            raise Unreachable(f"{self._data / 'PG_VERSION'} names no Postgres version: {major[:20]!r}.")
        try:
            toolset = Toolset((f"postgresql {major}.*",), programs)
            return await locate(toolset, lambda found: _major_version(found) == int(major))
        except Unreachable as error:
            raise Unreachable(f"The database in {self.directory} needs Postgres {major}. {error}") from error

    async def _create(self, binaries: Path) -> None:
        draft = self.directory / "data.new"  # so that an interrupted initdb is never taken for a database
        shutil.rmtree(draft, ignore_errors=True)
        draft.mkdir(mode=0o700)
        if os.geteuid() == 0:
            os.chown(draft, NOBODY, NOBODY)
        with open(self._password, "w", opener=lambda path, flags: os.open(path, flags, 0o600)) as file:
            file.write(secrets.token_hex(24))
            file.flush()
            os.fsync(file.fileno())
        flags = [f"--pgdata={draft}", f"--username={SUPERUSER}", f"--pwfile={self._password}"]
        flags += ["--auth=scram-sha-256", "--encoding=UTF8", "--locale=C"]
        if self._settings.get("fsync") == "off":
            flags.append("--no-sync")
        if await asyncio.to_thread(self._spawn(binaries / "initdb", flags).wait) != 0:
            raise self._failure("could not be created")
        draft.rename(self._data)

    def _launch(self, binaries: Path) -> None:
        pid, port = self._last_started()
        if self._postmaster()[0] == pid:  # ours and dead, but Postgres would balk if the id is in use again
            self._pid_file.unlink(missing_ok=True)
        if not port or not is_free(port):
            [port] = free_ports(1)
        settings = {"listen_addresses": LOOPBACK, "port": str(port), "unix_socket_directories": "", **self._settings}
        flags = ["-D", str(self._data), *(f"--{name}={value}" for name, value in settings.items())]
        self._lock.write_text(f"0 {port}\n")  # whoever joins needs the port, even if this process dies right now
        process = self._spawn(binaries / "postgres", flags)
        self._lock.write_text(f"{process.pid} {port}\n")
        threading.Thread(target=process.wait, daemon=True).start()  # leaves no zombie

    def _spawn(self, program: Path, flags: list[str]) -> subprocess.Popen[bytes]:
        command = [str(program), *flags]
        if os.geteuid() == 0:
            command = [sys.executable, "-I", "-S", unprivileged.__file__, str(NOBODY), str(NOBODY), *command]
        with lock_file(self._lock) as lock:
            if not try_lock(lock):
                raise self._failure("is being started by another process")
            with self._log.open("wb") as log:
                return subprocess.Popen(
                    command,
                    cwd="/",
                    env={name: value for name, value in os.environ.items() if name in ("PATH", "LD_LIBRARY_PATH")}
                    | {"LC_ALL": "C", "TZ": "UTC"},
                    stdin=subprocess.DEVNULL,
                    stdout=log,
                    stderr=log,
                    pass_fds=[lock],
                    start_new_session=True,  # Ctrl-C in one user's terminal must not stop it for the others
                )

    def _failure(self, what: str) -> Unreachable:
        tail = self._log.read_bytes()[-LOG_TAIL_BYTES:].decode(errors="replace").strip()
        return Unreachable(f"Postgres in {self.directory} {what}. Mend this, or pass --database-url:", tail)


def _major_version(binaries: Path) -> int:
    """Ask a copy of Postgres for its major version; 0 if it does not run."""
    try:
        output = subprocess.check_output(
            [binaries / "postgres", "--version"], stderr=subprocess.DEVNULL, timeout=VERSION_WAIT_SECONDS
        )
    except (OSError, subprocess.SubprocessError):
        return 0
    match = re.search(rb"\(PostgreSQL\) (\d+)", output)
    return int(match[1]) if match else 0
