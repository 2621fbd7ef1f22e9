"""Karpenter and drainlog each drain a node whose pods are held by PDBs until its deadline."""

import contextlib
import io
import os
import tempfile
import time
from datetime import datetime
from pathlib import Path
from statistics import median

from benchmarks.measuring import show
from benchmarks.rig import MIB, memory
from drainlog.sandbox.postgres import embedded_postgres
from tests.karpenter.objects import CLAIMS, DEADLINE, SMALL, TYPE, bind, node_pool, requirement
from tests.karpenter.peers import RealKarpenter
from tests.live.harness import NODES, Drainlog, annotate, running
from tests.live.objects import pdb, pod, policy
from tests.sandbox.control_plane import control_plane

KARPENTER_USER = "limited"  # the audit log has every write of this user
PERIOD_SECONDS = 30
HELD_GRACE_SECONDS = (3, 5, 7, 9, 11)
FREE_PODS = 10
PATIENCE_SECONDS = 600
EVERYTHING = {
    "apiVersion": "rbac.authorization.k8s.io/v1",
    "kind": "ClusterRole",
    "metadata": {"name": "everything"},
    "rules": [{"apiGroups": ["*"], "resources": ["*"], "verbs": ["*"]}],
}
ONE_TYPE = [
    requirement(TYPE, SMALL),
    requirement("team", "b"),
    requirement("karpenter.sh/capacity-type", "on-demand"),
]


def writes(cluster, since):
    ours = [e for e in cluster.audit() if e["user"] in (KARPENTER_USER, "drainlog") and e["time"].timestamp() >= since]
    return [entry for entry in ours if entry["resource"] != "leases"]


async def stuck_drain(cluster, karpenter, drainlog):
    pool = node_pool(terminationGracePeriod=f"{PERIOD_SECONDS}s", requirements=ONE_TYPE)
    node = await karpenter.provision("old", await karpenter.pool(pool))
    held = {f"held-{grace}": grace for grace in HELD_GRACE_SECONDS}
    await cluster.apply(*(m for name, grace in held.items() for m in (pod(name, node, grace=grace), pdb(name))))
    await cluster.apply(*(pod(f"free-{number}", node, grace=2) for number in range(FREE_PODS)))
    await running(cluster, len(held) + FREE_PODS)
    replica = await drainlog.serve(policy(nodePool="web")) if drainlog else None

    began = time.time()
    if drainlog:
        await annotate(cluster, node, drain="true", terminate="true")
        [row] = await drainlog.rows("SELECT deadline FROM drain_state WHERE deadline IS NOT NULL")
        deadline = row["deadline"]
    else:
        await cluster.delete(f"{CLAIMS}/old")
        claim = await karpenter.claim("old", lambda claim: DEADLINE in claim["metadata"]["annotations"])
        deadline = datetime.fromisoformat(claim["metadata"]["annotations"][DEADLINE])

    async def gone():
        return await cluster.get(f"{NODES}/{node}") is None

    await cluster.wait_for(gone, PATIENCE_SECONDS)
    took, sent = time.time() - began, writes(cluster, began)
    deletes = {e["name"]: e for e in reversed(sent) if (e["verb"], e["resource"]) == ("delete", "pods")}
    late = [1000 * ((deletes[name]["time"] - deadline).total_seconds() + grace) for name, grace in held.items()]
    lost = sum(grace - deletes[name]["body"]["gracePeriodSeconds"] for name, grace in held.items())
    show("  node gone after", f"{took:.1f} s, with a grace period of {PERIOD_SECONDS} s")
    show("  forced deletes late by", f"median {median(late):.0f} ms, worst {max(late):.0f} ms; {lost} s of grace lost")
    show("  API writes", f"{len(sent)}, of which {sum(entry['verb'] == 'evict' for entry in sent)} evictions")
    show("  memory", f"{memory(replica.process.pid if replica else karpenter.pid) / MIB:.0f} MiB")


async def turn(cluster, ours):
    await cluster.reset()
    await bind(cluster, EVERYTHING)
    async with contextlib.AsyncExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="drainlog-bench-")))
        karpenter = RealKarpenter(cluster, os.environ["KARPENTER_BIN"], folder, KARPENTER_USER)
        drainlog = Drainlog(cluster, await stack.enter_async_context(embedded_postgres(folder)), folder)
        logs = stack.enter_context(contextlib.ExitStack())
        await stack.enter_async_context(karpenter.running())
        stack.push_async_callback(drainlog.close)
        await stuck_drain(cluster, karpenter, drainlog if ours else None)
        logs.enter_context(contextlib.redirect_stdout(io.StringIO()))  # both print theirs as they stop


async def compare():
    async with control_plane() as cluster:
        for name, ours in (("Karpenter", False), ("drainlog", True)):
            print(f"A stuck drain: {name}", flush=True)
            await turn(cluster, ours)
