"""drainlog as docs/operations.md installs it: the chart with two replicas, and a Postgres in the cluster."""

import contextlib
import json
import secrets
from pathlib import Path
from subprocess import CompletedProcess
from typing import Any

import aiohttp
import asyncpg

from acceptance import workloads
from acceptance.provider import PROVIDER
from acceptance.rig import lab, supplies
from acceptance.rig.cluster import INFRA, RealCluster
from acceptance.rig.commands import run
from drainlog.sandbox.client import Manifest

NAME = "drainlog"  # of the namespace, the release and its Secret
POSTGRES_ADDRESS = "10.96.0.20"
_FAST_SHUTDOWN = ["sh", "-c", "kill -INT 1"]  # on SIGTERM, Postgres waits for its clients to leave
CHART = supplies.ROOT / "deploy/chart"
VALUES = {
    "mode": "manage",
    "image": {"repository": supplies.DRAINLOG, "tag": "test"},
    "nodeSelector": {"pool": INFRA},
}
STEERED = {"steering": {"enabled": True}}


class Installation:
    def __init__(self, cluster: RealCluster) -> None:
        self._cluster, self._password = cluster, secrets.token_hex(16)
        self._url = f"postgresql://postgres:{self._password}@{POSTGRES_ADDRESS}/postgres"
        self.values: Manifest | None = None  # of the release, if there is one

    async def start_postgres(self) -> None:
        """Its data is on the network disk, so the pod can move."""
        script = f"""test -d /disk/postgres
            || (echo {self._password} | initdb -D /disk/postgres -U postgres --pwfile=/dev/stdin -A scram-sha-256 -N
                && echo host all all all scram-sha-256 >> /disk/postgres/pg_hba.conf);
            exec postgres -D /disk/postgres -c listen_addresses=* -k /tmp"""
        pod = workloads.template(
            self._cluster,
            "postgres",
            ["sh", "-c", " ".join(script.split())],
            ready={"tcpSocket": {"port": 5432}},
            nodeSelector={"pool": INFRA},
            securityContext={"runAsUser": 65534},
        )
        pod["spec"]["containers"][0]["lifecycle"] = {"preStop": {"exec": {"command": _FAST_SHUTDOWN}}}
        spec = {"selector": {"matchLabels": {"app": "postgres"}}, "serviceName": "postgres", "template": pod}
        await self._cluster.kubectl("create", "namespace", NAME)
        await self._cluster.apply(
            workloads.manifest("apps/v1", "StatefulSet", "postgres", NAME, spec=spec),
            workloads.service("postgres", POSTGRES_ADDRESS, [{"port": 5432}], NAME),
        )
        literals = (f"--from-literal=database-url={self._url}", f"--from-literal=token={secrets.token_hex(32)}")
        await self._cluster.kubectl("-n", NAME, "create", "secret", "generic", NAME, *literals)
        await self.until_postgres_serves()

    async def move_postgres(self, selector: dict[str, str | None]) -> None:
        """Restarts it with this patch of its node selector."""
        patch = json.dumps({"spec": {"template": {"spec": {"nodeSelector": selector}}}})
        await self._cluster.kubectl("-n", NAME, "patch", "statefulset", "postgres", "--patch", patch)
        await self._cluster.kubectl("-n", NAME, "rollout", "status", "statefulset", "postgres")
        await self.until_postgres_serves()

    async def until_postgres_serves(self) -> None:
        async def serves() -> bool:
            with contextlib.suppress(OSError, asyncpg.PostgresError):
                return bool(await self.sql("SELECT 1"))
            return False

        await self._cluster.until("Postgres serves", serves)

    async def install(self, chart: Path = CHART, **values: Any) -> None:
        """Installs or upgrades the release, unless it has these values already."""
        if self.values != VALUES | values:
            self.values = VALUES | values
            helm = ("helm", "upgrade", "--install", NAME, chart, "-n", NAME, "-f", "-", "--wait", "--timeout=3m")
            await run(*helm, stdin=json.dumps(self.values))

    async def install_last_release(self) -> None:
        """Installs it on an empty database."""
        await self.uninstall()
        await self.sql("DROP SCHEMA IF EXISTS drainlog CASCADE")
        chart = supplies.check_out_last_release(lab.folder() / "released") / "deploy/chart"
        image = {"repository": supplies.DRAINLOG, "tag": supplies.LAST_RELEASE}
        await self.install(chart, image=image, rbac={"surge": True})

    async def uninstall(self) -> None:
        if self.values:
            self.values = None
            await run("helm", "uninstall", NAME, "-n", NAME, "--wait", "--cascade", "foreground")

    async def apply_policy(self, name: str = workloads.POOL, **spec: Any) -> None:
        """Applies a policy for the pool of its name, and waits until the leader has taken it up."""
        spec = {"nodeSelector": {"matchLabels": {"pool": name}}, "provider": PROVIDER} | spec
        policy = workloads.manifest("drainlog.dev/v1alpha1", "DisruptionPolicy", name, None, spec=spec)
        await self._cluster.kubectl("apply", "-f", "-", stdin=json.dumps(policy))

        async def taken_up() -> bool:
            live = await self._cluster.get(f"/apis/drainlog.dev/v1alpha1/disruptionpolicies/{name}")
            return bool(live.get("status", {}).get("observedGeneration") == live["metadata"]["generation"])

        await self._cluster.until(f"the policy {name} is taken up", taken_up)

    async def __call__(self, *arguments: str, check: bool = True) -> CompletedProcess[str]:
        """Runs the `drainlog` command as on an engineer's machine, with a kubeconfig and the database's URL."""
        return await run("drainlog", *arguments, check=check, variables={"DRAINLOG_DATABASE_URL": self._url})

    async def in_pod(self, *arguments: str) -> str:
        return await self._cluster.kubectl("-n", NAME, "exec", f"deploy/{NAME}", "--", "drainlog", *arguments)

    async def sql(self, query: str, *parameters: object) -> list[asyncpg.Record]:
        connection = await asyncpg.connect(self._url, timeout=5, server_settings={"search_path": "drainlog"})
        try:
            return list(await connection.fetch(query, *parameters))
        finally:
            await connection.close()

    async def drain_of(self, node: str) -> asyncpg.Record | None:
        """The node's latest drain."""
        return next(iter(await self.sql("SELECT * FROM drains WHERE node = $1 ORDER BY id DESC", node)), None)

    async def deadline_of(self, node: str) -> float:
        """Waits until the node has an open drain with a deadline, and gives that by the wall clock."""

        async def deadline() -> float | None:
            drain = await self.drain_of(node)
            return drain and not drain["ended_at"] and drain["deadline"] and drain["deadline"].timestamp()

        return await self._cluster.until(f"{node} has a deadline", deadline)

    async def replicas(self) -> list[Manifest]:
        return await self._cluster.items(f"/api/v1/namespaces/{NAME}/pods?labelSelector=app.kubernetes.io/name={NAME}")

    async def leader(self) -> Manifest:
        async def leading() -> Manifest | None:
            for pod in await self.replicas():
                with contextlib.suppress(aiohttp.ClientError, KeyError):
                    async with self._cluster.http.get(f"http://{pod['status']['podIP']}:8080/metrics") as reply:
                        if "\ndrainlog_leader 1" in await reply.text():
                            return pod
            return None

        return await self._cluster.until("a replica leads", leading)

    async def replay(self) -> Manifest:
        """Replays the whole log, which must hold."""
        report: Manifest = json.loads((await self("replay", "--output", "json")).stdout)
        assert report["chainIntact"] and not report["mismatches"] and report["decisions"], report
        return report
