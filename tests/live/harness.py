import asyncio
import itertools
import json
import os
import signal
import sys
from contextlib import asynccontextmanager
from typing import NamedTuple

import aiohttp
import asyncpg

from drainlog.sandbox.client import wait_for

NODES = "/api/v1/nodes"
PODS = "/api/v1/namespaces/default/pods"
PDBS = "/apis/policy/v1/poddisruptionbudgets"
TAINT = "drainlog.dev/disrupted"
COMMAND = (sys.executable, "-m", "drainlog")


class Result(NamedTuple):
    status: int
    out: str
    err: str

    def json(self):
        return json.loads(self.out)


async def run(*arguments, env=None):
    process = await asyncio.create_subprocess_exec(
        *COMMAND,
        *map(str, arguments),
        env={**os.environ, **(env or {})},
        stdin=asyncio.subprocess.DEVNULL,
        stdout=asyncio.subprocess.PIPE,
        stderr=asyncio.subprocess.PIPE,
    )
    try:
        out, err = await process.communicate()
    finally:
        if process.returncode is None:
            process.kill()
    return Result(process.returncode, out.decode(), err.decode())


class Replica:
    def __init__(self, process, log_file):
        self.process, self.log_file = process, log_file

    def logs(self):
        lines = self.log_file.read_text().split("\n")[:-1]
        assert all(line.startswith("{") for line in lines), self.log_file.read_text()
        return [json.loads(line) for line in lines]

    async def get(self, path, **options):
        async def url():
            assert self.process.returncode is None, self.log_file.read_text()
            return next((line["url"] for line in self.logs() if line["event"] == "listening"), None)

        async with aiohttp.ClientSession() as http, http.get(await wait_for(url, 60) + path, **options) as reply:
            return reply.status, await reply.text()

    async def until(self, text):
        """Waits until /readyz says this."""

        async def says():
            return text in (await self.get("/readyz"))[1]

        await wait_for(says, 60, f"/readyz saying {text!r}")

    async def metric(self, name):
        lines = (await self.get("/metrics"))[1].split("\n")
        return next((float(line.split()[-1]) for line in lines if line.startswith(f"{name} ")), None)

    async def stop(self, how=signal.SIGTERM):
        if self.process.returncode is None:
            self.process.send_signal(how)
        return await self.process.wait()


class Drainlog:
    def __init__(self, cluster, database_url, folder):
        self.cluster, self.database_url, self.folder = cluster, database_url, folder
        self.env = {"DRAINLOG_DATABASE_URL": database_url, "DRAINLOG_KUBECONFIG": str(cluster.kubeconfig("admin"))}
        self.replicas = []
        self._numbers = itertools.count()  # replicas may be started at the same time

    async def __call__(self, *arguments):
        return await run(*arguments, env=self.env)

    def write(self, name, *manifests):
        (self.folder / name).write_text("\n---\n".join(map(json.dumps, manifests)))
        return self.folder / name

    async def serve(self, *policies, mode="manage", user="drainlog", until="leading", flags=(), env=None):
        flags = ["--kubeconfig", self.cluster.kubeconfig(user), "--listen", "127.0.0.1:0", *flags]
        flags += ["--mode", mode] if mode else []
        flags += ["--policy", self.write("policy.yaml", *policies)] if policies else []
        log_file = self.folder / f"serve-{next(self._numbers)}.log"
        with log_file.open("w") as log:
            process = await asyncio.create_subprocess_exec(
                *COMMAND, "serve", *map(str, flags), env={**os.environ, **self.env, **(env or {})}, stderr=log
            )
        self.replicas.append(replica := Replica(process, log_file))
        if until:
            await replica.until(until)
        return replica

    @asynccontextmanager
    async def _query(self, statement, *arguments):
        async def fetch():
            return [dict(row) for row in await conn.fetch(statement, *arguments)]

        conn = await asyncpg.connect(self.database_url, server_settings={"search_path": "drainlog"})
        try:
            yield fetch
        finally:
            await conn.close()

    async def sql(self, statement, *arguments):
        async with self._query(statement, *arguments) as fetch:
            return await fetch()

    async def rows(self, statement, *arguments, timeout=60):
        """Waits until the query gives any."""
        async with self._query(statement, *arguments) as fetch:
            return await wait_for(fetch, timeout, statement)

    async def ended(self, node, timeout=60):
        statement = "SELECT * FROM disruptions WHERE node = $1 AND ended_at IS NOT NULL ORDER BY id"
        return (await self.rows(statement, node, timeout=timeout))[-1]

    async def replays_exactly(self):
        result = await self("replay", "--output", "json")
        report = result.json()
        assert (result.status, report["mismatches"], report["unchecked"], report["chainIntact"]) == (0, 0, 0, True), (
            result.err
        )
        return report

    def sent(self, verb=None, resource=None, user="drainlog"):
        """The writes that the API server's audit log has from drainlog. Events and Leases only if asked for."""
        entries = [e for e in self.cluster.audit(user) if resource or e["resource"] not in ("events", "leases")]
        return [e for e in entries if verb in (None, e["verb"]) and resource in (None, e["resource"])]

    async def close(self):
        for replica in self.replicas:
            await replica.stop(signal.SIGKILL)
            print(replica.log_file.read_text())  # pytest shows it only if the test failed


async def taints(cluster, node):
    return [taint["key"] for taint in (await cluster.get(f"{NODES}/{node}"))["spec"].get("taints", [])]


async def tainted(cluster, node, wanted=True):
    async def so():
        return (TAINT in await taints(cluster, node)) == wanted

    await wait_for(so, 60, f"{node} tainted: {wanted}")


async def annotate(cluster, node, **annotations):
    patch = {"metadata": {"annotations": {f"drainlog.dev/{key}": value for key, value in annotations.items()}}}
    await cluster.patch(f"{NODES}/{node}", patch)


async def running(cluster, count):
    """Waits until exactly so many pods are Ready and every PDB has counted its own, and gives the pods."""

    async def settled():
        pods = [p for p in (await cluster.get(PODS))["items"] if "deletionTimestamp" not in p["metadata"]]
        budgets = (await cluster.get(PDBS))["items"]
        counted = all(
            budget["status"].get("currentHealthy")
            == sum(
                budget["spec"]["selector"]["matchLabels"].items() <= p["metadata"].get("labels", {}).items()
                for p in pods
            )
            for budget in budgets
        )
        return counted and len(pods) == count and all(p["status"]["phase"] == "Running" for p in pods) and pods

    try:
        return await wait_for(settled, 60, f"{count} pods running")
    except TimeoutError as error:
        for path in (PODS, PDBS):
            found = (await cluster.get(path))["items"]
            error.add_note(str({each["metadata"]["name"]: each["status"] for each in found}))
        raise
