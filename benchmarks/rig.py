"""`drainlog serve`, its Postgres and a stream server, each in a process of its own, and what Linux says of them."""

import asyncio
import json
import os
import sys
import tempfile
import time
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from pathlib import Path
from typing import Any

import aiohttp
import asyncpg

from drainlog.sandbox.client import wait_for
from drainlog.sandbox.ports import free_ports
from drainlog.sandbox.postgres import embedded_postgres

PATIENCE_SECONDS = 900
MIB = 2**20


def family(pid: int) -> list[int]:
    children = [
        int(child) for task in Path(f"/proc/{pid}/task").iterdir() for child in (task / "children").read_text().split()
    ]
    return [pid, *(descendant for child in children for descendant in family(child))]


def cpu_seconds(pid: int) -> float:
    fields = [Path(f"/proc/{member}/stat").read_text().rpartition(")")[2].split() for member in family(pid)]
    return sum(int(stat[11]) + int(stat[12]) for stat in fields) / os.sysconf("SC_CLK_TCK")


def memory(pid: int) -> int:
    """Proportional set size, so that what Postgres' processes share counts once."""
    total = 0
    with suppress(FileNotFoundError, ProcessLookupError):
        for member in family(pid):
            total += 1024 * int(Path(f"/proc/{member}/smaps_rollup").read_text().partition("Pss:")[2].split()[0])
    return total


class Rig:
    def __init__(self, folder: Path, url: str, http: aiohttp.ClientSession, db: Any) -> None:
        self.folder, self.database_url, self.http, self.db = folder, url, http, db
        self.api_port, self.port = free_ports(2)
        self.api_url, self.url = f"http://127.0.0.1:{self.api_port}", f"http://127.0.0.1:{self.port}"
        self.postgres_pid = int(next(folder.rglob("postmaster.pid")).read_text().split()[0])
        self.serve: asyncio.subprocess.Process | None = None
        self.peak_memory = 0
        self.write_policy()
        cluster = {"name": "bench", "cluster": {"server": self.api_url}}
        context = {"name": "bench", "context": {"cluster": "bench", "user": "bench"}}
        user = {"name": "bench", "user": {"token": "none"}}
        config = {"current-context": "bench", "clusters": [cluster], "contexts": [context], "users": [user]}
        (folder / "kubeconfig").write_text(json.dumps(config))

    def write_policy(self, **fields: object) -> None:
        spec = {"nodeSelector": {"matchLabels": {"pool": "web"}}, "expireAfter": "36500d", **fields}
        policy = {"apiVersion": "drainlog.dev/v1alpha1", "kind": "DisruptionPolicy", "metadata": {"name": "web"}}
        (self.folder / "policy.json").write_text(json.dumps(policy | {"spec": spec}))

    async def command(self, *arguments: str, **streams: Any) -> asyncio.subprocess.Process:
        program = (sys.executable, "-m", "drainlog", *arguments, "--database-url", self.database_url)
        return await asyncio.create_subprocess_exec(*program, **streams)

    async def timed(self, *arguments: str) -> tuple[float, bytes]:
        began = time.monotonic()
        process = await self.command(*arguments, stdout=asyncio.subprocess.PIPE)
        output, _ = await process.communicate()
        if process.returncode:
            raise RuntimeError(f"drainlog {' '.join(arguments)} exited with {process.returncode}")
        return time.monotonic() - began, output

    async def start(self) -> float:
        """Seconds from the start of the process until it is ready."""
        began = time.monotonic()
        flags = ("--kubeconfig", f"{self.folder}/kubeconfig", "--policy", f"{self.folder}/policy.json")
        with (self.folder / "serve.log").open("ab") as log:
            self.serve = await self.command("serve", "--mode", "manage", "--listen", self.url[7:], *flags, stderr=log)
        await self.until_up(f"{self.url}/readyz")
        return time.monotonic() - began

    async def until_up(self, url: str) -> None:
        async def answers() -> bool:
            if self.serve and self.serve.returncode is not None:
                raise RuntimeError((self.folder / "serve.log").read_text()[-2000:])
            with suppress(aiohttp.ClientError):
                async with self.http.get(url) as reply:
                    if reply.status == 200:
                        return True
            await asyncio.sleep(0.2)
            return False

        await wait_for(answers, PATIENCE_SECONDS)

    async def stop(self) -> None:
        if self.serve and self.serve.returncode is None:
            self.serve.kill()
            await self.serve.wait()

    async def sample_memory(self) -> None:
        while True:
            if self.serve and self.serve.returncode is None:
                total = await asyncio.to_thread(lambda pid: memory(pid) + memory(self.postgres_pid), self.serve.pid)
                self.peak_memory = max(self.peak_memory, total)
            await asyncio.sleep(2)

    async def position(self) -> int:
        return int(await self.db.fetchval("SELECT position FROM drainlog.clusters"))

    async def churn(self, pods: int) -> tuple[dict[str, int], float]:
        """What the server sent, and the seconds until the last of it was committed."""
        async with self.http.post(f"{self.api_url}/bench/churn?pods={pods}") as reply:
            sent, began = await reply.json(), time.monotonic()
        cursor = "SELECT (cursors->>'pod')::bigint >= $1 FROM drainlog.clusters"
        await wait_for(lambda: self.db.fetchval(cursor, sent["from"] + sent["events"]), PATIENCE_SECONDS)
        return sent, time.monotonic() - began

    async def annotate(self, node: str, annotations: dict[str, str]) -> None:
        async with self.http.patch(
            f"{self.api_url}/api/v1/nodes/{node}", json={"metadata": {"annotations": annotations}}
        ):
            pass


@asynccontextmanager
async def rig(nodes: int) -> AsyncIterator[Rig]:
    async with AsyncExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="drainlog-bench-")))
        url = await stack.enter_async_context(embedded_postgres(folder))
        db = await asyncpg.connect(url)
        stack.push_async_callback(db.close)
        made = Rig(folder, url, await stack.enter_async_context(aiohttp.ClientSession()), db)
        arguments = ("-m", "benchmarks.stream_server", str(nodes), str(made.api_port))
        server = await asyncio.create_subprocess_exec(sys.executable, *arguments)
        stack.push_async_callback(server.wait)
        stack.callback(server.kill)
        stack.push_async_callback(made.stop)
        stack.callback(asyncio.create_task(made.sample_memory()).cancel)
        await made.until_up(f"{made.api_url}/readyz")
        yield made
