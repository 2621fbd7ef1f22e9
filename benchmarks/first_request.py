"""`drainlog drain` with nothing installed, on a real control plane: from the command to its first request for a pod."""

import asyncio
import os
import signal
import sys
import tempfile
import time
from collections.abc import Sequence
from contextlib import aclosing
from pathlib import Path
from subprocess import DEVNULL

from benchmarks.measuring import show
from drainlog.sandbox.binaries import Toolset, locate
from drainlog.sandbox.client import Manifest
from drainlog.sandbox.cluster import Cluster, control_plane

NODES, APPS, REPLICAS, RUNS = 100, 300, 10, 3
TARGET_SECONDS = 5
KUBECTL = Toolset(("kubernetes-client 1.34.*",), ("kubectl",))


def deployment(name: str) -> Manifest:
    container = {"name": "main", "image": "app", "resources": {"requests": {"cpu": "100m"}}}
    pod = {
        "metadata": {"labels": {"app": name}},
        "spec": {"containers": [container], "terminationGracePeriodSeconds": 1},
    }
    spec = {"replicas": REPLICAS, "selector": {"matchLabels": {"app": name}}, "template": pod}
    return {"apiVersion": "apps/v1", "kind": "Deployment", "metadata": {"name": name}, "spec": spec}


async def settle(cluster: Cluster) -> None:
    while sum(each["status"].get("readyReplicas", 0) for each in await _deployments(cluster)) < APPS * REPLICAS:
        await asyncio.sleep(2)
    await asyncio.sleep(10)  # a pod that has only just become Ready does not let its sibling go


async def _deployments(cluster: Cluster) -> list[Manifest]:
    return list((await cluster.get("/apis/apps/v1/deployments"))["items"])


async def until_first_eviction(cluster: Cluster, node: str, command: Sequence[str | Path], data: str) -> float:
    path = f"/api/v1/pods?fieldSelector=spec.nodeName={node}"
    version = (await cluster.get(path))["metadata"]["resourceVersion"]
    variables = {"KUBECONFIG": str(cluster.kubeconfig()), "DRAINLOG_DATA_DIR": data, "KUBECACHEDIR": data}
    began = time.monotonic()
    process = await asyncio.create_subprocess_exec(
        *command, node, env=os.environ | variables, stdout=DEVNULL, stderr=DEVNULL
    )
    try:
        async with (
            asyncio.timeout(60),
            aclosing(cluster.watch(f"{path}&watch=true&resourceVersion={version}")) as events,
        ):
            while "deletionTimestamp" not in (await anext(events))["object"]["metadata"]:
                pass
        return time.monotonic() - began
    finally:
        process.send_signal(signal.SIGTERM)
        await process.wait()
        await settle(cluster)


async def measure() -> None:
    drainlog = (sys.executable, "-m", "drainlog", "drain")
    kubectl = (await locate(KUBECTL) / "kubectl", "drain")
    took: dict[str, list[float]] = {"first use, which creates the log": [], "with a log": [], "kubectl drain": []}
    async with control_plane() as cluster:
        nodes = [f"n{index}" for index in range(NODES)]
        await asyncio.gather(*map(cluster.add_node, nodes))
        await cluster.apply(*(deployment(f"app-{index}") for index in range(APPS)))
        await settle(cluster)
        for _ in range(RUNS):
            with tempfile.TemporaryDirectory(prefix="drainlog-bench-") as data:
                for times, command in zip(took.values(), (drainlog, drainlog, kubectl), strict=True):
                    times.append(await until_first_eviction(cluster, nodes.pop(), command, data))
    for name, times in took.items():
        target = "" if name.startswith("kubectl") else f"at most {TARGET_SECONDS} s"
        show(
            f"To the first eviction: {name}",
            ", ".join(f"{t:.1f} s" for t in times),
            target,
            max(times) <= TARGET_SECONDS,
        )


def main() -> None:
    asyncio.run(measure())


if __name__ == "__main__":
    main()
