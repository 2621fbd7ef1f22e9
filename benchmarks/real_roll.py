"""Drains and returns three real nodes under load, with kubectl and with drainlog, and counts what clients lose.

drainlog has no policy, and so its default settings. It needs root. `python -m benchmarks.real_roll [--runs N] [ARM...]`
"""

import argparse
import asyncio
import sys
import time
from collections.abc import Awaitable, Callable
from functools import partial
from typing import NamedTuple

from acceptance import pool, workloads
from acceptance.clients import Seen, clients
from acceptance.installation import Installation
from acceptance.judging import returned
from acceptance.rig import lab
from acceptance.rig.cluster import RealCluster, real_cluster

RATE = 200 / len(workloads.WEB_APPS)
IDLE_SECONDS = 40
CLIENTS = (*workloads.WEB_APPS, "webhook")


class Run(NamedTuple):
    seconds: float
    for_job: float
    moves: int  # of the app with three replicas that close their port at once, each of which loses requests
    seen: Seen


async def nothing(cluster: RealCluster, drainlog: Installation, nodes: list[str]) -> None:
    await asyncio.sleep(IDLE_SECONDS)


async def rollout_restart(cluster: RealCluster, drainlog: Installation, nodes: list[str]) -> None:
    """What the apps lose when their owners release a new version."""
    for namespace in (workloads.NAMESPACE, workloads.WEBHOOK_NAMESPACE):
        await cluster.kubectl("-n", namespace, "rollout", "restart", "deployment")
    await cluster.kubectl("-n", workloads.NAMESPACE, "rollout", "status", "deployment")


async def kubectl_drain(cluster: RealCluster, drainlog: Installation, nodes: list[str]) -> None:
    async def drain_and_return(node: str) -> None:
        await cluster.kubectl("drain", node, "--ignore-daemonsets")
        await cluster.kubectl("uncordon", node)

    await pool.in_turn(cluster, nodes, drain_and_return)


async def drainlog_drain(cluster: RealCluster, drainlog: Installation, nodes: list[str]) -> None:
    async def drain_and_return(node: str) -> None:
        await drainlog("drain", node)
        await drainlog("drain", node, "--cancel")
        await returned(cluster, node)

    await pool.in_turn(cluster, nodes, drain_and_return)


ARMS: dict[str, Callable[[RealCluster, Installation, list[str]], Awaitable[None]]] = {
    "nothing": nothing,
    "rollout-restart": rollout_restart,
    "kubectl": kubectl_drain,
    "drainlog": drainlog_drain,
}


async def wait_for_job(cluster: RealCluster, node: str) -> float:
    """Gives the seconds for which the Job was at work on the node after every other pod had gone."""
    alone_since = None
    while True:
        pods = await cluster.items(f"/api/v1/pods?fieldSelector=spec.nodeName={node},status.phase=Running")
        jobs = [pod for pod in pods if workloads.controller_of(pod)[0] == "Job"]
        if not jobs:
            return time.monotonic() - alone_since if alone_since else 0
        if jobs == pods:
            alone_since = alone_since or time.monotonic()
        await asyncio.sleep(0.5)


async def scheduled(cluster: RealCluster, app: str = "guarded-abrupt") -> set[str]:
    """Names the app's pods that have been given a node so far."""
    events = await cluster.items(f"/api/v1/namespaces/{workloads.NAMESPACE}/events?fieldSelector=reason=Scheduled")
    return {name for event in events if (name := event["involvedObject"]["name"]).startswith(app)}


async def spread_afresh(cluster: RealCluster) -> None:
    """Has the scheduler place every pod anew, since a roll leaves its last node empty."""
    registration = "/apis/admissionregistration.k8s.io/v1/validatingwebhookconfigurations/pods"
    await cluster.delete(registration)
    for namespace in (workloads.NAMESPACE, workloads.WEBHOOK_NAMESPACE):
        await cluster.kubectl("-n", namespace, "delete", "deployments,statefulsets", "--all", "--cascade=foreground")
    await workloads.deploy(cluster)


async def measure(arms: list[str], rounds: int) -> dict[str, list[Run]]:
    runs: dict[str, list[Run]] = {arm: [] for arm in arms}
    async with real_cluster() as cluster:
        drainlog, nodes = Installation(cluster), await pool.fill(cluster)
        await drainlog.start_postgres()
        await drainlog.install()
        await workloads.deploy(cluster)
        turns = arms + [arm for arm in arms if arm != "nothing"] * (rounds - 1)
        for number, arm in enumerate(turns, 1):
            roll, before = ARMS[arm], await scheduled(cluster)
            async with clients(cluster, job_on=nodes[0], rate=RATE) as seen:
                began, waiting = time.monotonic(), asyncio.create_task(wait_for_job(cluster, nodes[0]))
                await roll(cluster, drainlog, nodes)
                await workloads.settle(cluster)
                took = time.monotonic() - began
                runs[arm].append(Run(took, await waiting, len(await scheduled(cluster) - before), seen))
            print(f"{arm}: {runs[arm][-1].seconds:.0f} s, {seen.harm() or 'no harm'}", file=sys.stderr, flush=True)
            if roll not in (nothing, rollout_restart) and number < len(turns):
                await spread_afresh(cluster)
        await drainlog.replay()
    return runs


def _failed(client: str, run: Run) -> int:
    return len(run.seen.failed.get(client, ()))


def table(runs: dict[str, list[Run]]) -> str:
    measures: dict[str, Callable[[Run], float]] = {
        **{f"Failed requests to `{client}`": partial(_failed, client) for client in CLIENTS},
        "Pods of `guarded-abrupt` that were replaced": lambda run: run.moves,
        "Lost writes": lambda run: run.seen.lost_writes,
        "Seconds without quorum": lambda run: run.seen.seconds_without_quorum,
        "Lost Jobs": lambda run: run.seen.repeated_steps > 0,
        "Seconds": lambda run: run.seconds,
        "Of those, waiting only for the Job": lambda run: run.for_job,
    }
    rows = [["", *runs], ["---"] * (len(runs) + 1)]
    rows += [
        [name, *(", ".join(f"{measure(run):.0f}" for run in each) for each in runs.values())]
        for name, measure in measures.items()
    ]
    return "\n".join(f"| {' | '.join(row)} |" for row in rows)


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.real_roll")
    parser.add_argument("arms", nargs="*", metavar="ARM", help=f"of {', '.join(ARMS)}; by default all")
    parser.add_argument("--runs", type=int, default=3)
    options = parser.parse_args()
    if unknown := set(options.arms) - ARMS.keys():
        parser.error(f"there is no arm {min(unknown)}")
    if lab.inside():
        print(table(asyncio.run(measure(options.arms or list(ARMS), options.runs))))
    else:
        lab.prepare()
        sys.exit(lab.run([sys.executable, "-m", "benchmarks.real_roll", *sys.argv[1:]]))


if __name__ == "__main__":
    main()
