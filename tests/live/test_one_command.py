"""`drain` and `maintain` on a cluster in which nothing of drainlog's is installed."""

import asyncio
import os
import signal
import sys
from contextlib import asynccontextmanager
from pathlib import Path

import pytest

from drainlog.manifests.crd import policy_crd
from tests import recorded
from tests.live.harness import COMMAND, NODES, PODS, TAINT, Result, run, running, tainted, taints
from tests.live.objects import pdb, pod, policy, spec, workload

WEB = {"pool": "web"}
NEVER_READY = {"sim.drainlog.dev/start-after": "Never"}


@pytest.fixture
def quick(drainlog):
    """Flags that spare a test the wait for load balancers."""
    return "--policy", drainlog.write("quick.yaml", policy(minDrainTime="0s"))


@asynccontextmanager
async def started(drainlog, *arguments):
    pipes = {"stdout": asyncio.subprocess.PIPE, "stderr": asyncio.subprocess.PIPE}
    before = signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job would inherit a deaf ear
    try:
        process = await asyncio.create_subprocess_exec(
            *COMMAND, *map(str, arguments), env=os.environ | drainlog.env, **pipes
        )
    finally:
        signal.signal(signal.SIGINT, before)
    try:
        yield process
    finally:
        if process.returncode is None:
            process.kill()
            await process.wait()


async def ended(process):
    out, err = await asyncio.wait_for(process.communicate(), 60)
    return Result(process.returncode, out.decode(), err.decode())


async def as_new(cluster, name):
    """Whether the node has nothing of drainlog's."""
    node = await cluster.get(f"{NODES}/{name}")
    conditions = [each["type"] for each in node["status"]["conditions"]]
    marks = node["spec"].get("taints"), node["metadata"].get("annotations"), node["metadata"]["labels"]
    return not node["spec"].get("unschedulable") and conditions == ["Ready"] and "drainlog" not in str(marks)


async def detached(cluster):
    pods = (await cluster.get(PODS))["items"]
    return [each for each in pods if "drainlog.dev/detached-from" in each["metadata"].get("annotations", {})]


async def allow(cluster, group, resources, verbs):
    """Gives the user `limited` these rights, and no others."""
    rule = {"apiGroups": [group], "resources": resources.split(), "verbs": verbs.split()}
    rbac = {"apiVersion": "rbac.authorization.k8s.io/v1", "metadata": {"name": "almost"}}
    role = {"apiGroup": "rbac.authorization.k8s.io", "kind": "ClusterRole", "name": "almost"}
    binding = {"kind": "ClusterRoleBinding", "roleRef": role, "subjects": [{"kind": "User", "name": "limited"}]}
    await cluster.apply(rbac | {"kind": "ClusterRole", "rules": [rule]}, rbac | binding)


async def stuck_in_a_surge(cluster):
    """Makes a node a whose only pod can be surged, but whose second pod fits nowhere."""
    await cluster.add_node("a", WEB)
    big = {"name": "main", "image": "app", "resources": {"requests": {"cpu": "3"}}}
    await cluster.apply(workload("api", grace=1, containers=[big]))
    await running(cluster, 1)
    await cluster.add_node("b", WEB)
    await cluster.apply(pod("filler", "b", containers=[big], grace=1))
    await running(cluster, 2)


async def test_one_command_surges_awaits_a_job_and_can_be_explained(cluster, tmp_path):
    async def drainlog(*arguments):
        return await run(*arguments, env={"KUBECONFIG": str(cluster.kubeconfig()), "DRAINLOG_DATA_DIR": str(tmp_path)})

    await cluster.add_node("a")
    template = {"metadata": {"annotations": {"sim.drainlog.dev/run-for": "15s"}}, "spec": spec(restartPolicy="Never")}
    job = {"apiVersion": "batch/v1", "kind": "Job", "metadata": {"name": "sum"}, "spec": {"template": template}}
    await cluster.apply(workload("api", grace=1), workload("db", "StatefulSet", grace=1), job)
    await running(cluster, 3)
    await cluster.add_node("b")
    await cluster.add_node(
        "c", taints=[{"key": TAINT, "effect": "NoSchedule"}], annotations={"drainlog.dev/drain": "1s"}
    )

    drained = await drainlog("drain", "a", "--reason", "new <kernel>", "--ignore-daemonsets")

    assert (drained.status, drained.err) == (0, ""), drained
    shown, followed = drained.out.split("Draining a.")
    assert "-> b: a second pod is started first" in shown
    assert "An outage cannot be avoided for statefulset/default/db." in shown
    assert "serves on while a second pod starts" in followed and "has ended (Succeeded)" in followed
    evicted = [each["name"].split("-")[0] for each in cluster.audit("admin") if each["verb"] == "evict"]
    assert sorted(evicted) == ["api", "db"]
    assert {each["name"] for each in cluster.audit("admin") if each["resource"] == "nodes"} == {"a"}

    assert (await drainlog("drain", "a", "--cancel")).status == 0
    assert await as_new(cluster, "a")
    [drain] = (await drainlog("history", "-o", "json")).json()
    assert (drain["node"], drain["phase"], drain["endCause"]) == ("a", "Done", "returned")
    story, replayed = await drainlog("explain", "node/a"), (await drainlog("replay", "-o", "json")).json()
    assert "admin" in story.out and "new <kernel>" in story.out
    assert replayed["decisions"] and not (replayed["mismatches"] or replayed["unchecked"])


async def test_what_is_refused_or_only_shown_touches_no_node(cluster, drainlog):
    async def says(status, text, *arguments, user="admin"):
        result = await recorded.drainlog(None, "drain", *arguments, "--kubeconfig", cluster.kubeconfig(user))
        assert result.status == status and text in result.out + result.err, result
        return result

    def scratch(name, **annotations):
        return workload(name, annotations=annotations, nodeName="a", volumes=[{"name": "tmp", "emptyDir": {}}])

    await cluster.add_node("a")
    bare = pod("bare", "a")
    bare["metadata"]["annotations"] = {}
    spared = {"cluster-autoscaler.kubernetes.io/safe-to-evict-local-volumes": "logs, tmp"}
    in_memory = workload("fast", nodeName="a", volumes=[{"name": "tmp", "emptyDir": {"medium": "Memory"}}])
    in_memory["spec"]["template"]["metadata"]["annotations"] = {"karpenter.sh/do-not-disrupt": "true"}
    await cluster.apply(bare, scratch("cache"), scratch("spared", **spared), in_memory)
    await allow(cluster, "*", "*", "get list watch patch update")
    await running(cluster, 4)
    node, flags = await cluster.get(f"{NODES}/a"), ("--force", "--delete-emptydir-data")

    refused = await says(2, "no owner would bring back default/bare (--force", "a")
    assert "default/cache-" in refused.err and "spared" not in refused.err and "fast" not in refused.err
    await says(2, "create pods/eviction", "a", *flags, user="limited")
    await says(2, "no node matches 'pool=wbe'", "-l", "pool=wbe")
    await says(2, "--no-wait needs", "a", "--no-wait", *flags)
    [shown] = (await says(0, "", "a", "--dry-run", "-o", "json", *flags, user="limited")).json["nodes"]
    forced = await says(0, "An outage cannot be avoided for", "a", "--dry-run", "--deadline", "1m", *flags)

    assert "deployment/default/fast" in forced.out.splitlines()[-1]
    assert "deployment/default/fast" not in [each["outage"] for each in shown["pods"]]
    assert (shown["outcome"], len(shown["pods"]), shown["pods"][0]["fate"]) == ("untouched", 4, "evict")
    assert await cluster.get(f"{NODES}/a") == node and not list(Path.home().iterdir())


async def test_without_the_lease_a_request_is_made_only_where_drainlog_is_installed(cluster, drainlog):
    await cluster.add_node("a", WEB)
    await allow(cluster, "", "nodes pods", "get list patch")
    env = {"KUBECONFIG": str(cluster.kubeconfig("limited"))}

    refused = await run("drain", "a", env=env)

    assert (refused.status, "get leases" in refused.err, "create pods/eviction" in refused.err) == (2, True, True)
    assert not [each for each in cluster.audit("limited") if each["resource"] == "nodes"]

    await cluster.apply(policy_crd())
    await drainlog.serve(policy(minDrainTime="0s"))
    assert (await run("drain", "a", env=env)).status == 0


async def test_what_comes_to_a_node_while_the_command_waits_its_turn_is_refused_too(cluster, drainlog):
    await stuck_in_a_surge(cluster)
    for name in "cd":
        await cluster.add_node(name, WEB, taints=[{"key": "reserved", "effect": "NoSchedule"}])

    async def cached():
        return (await cluster.get(f"{PODS}?fieldSelector=spec.nodeName=c"))["items"]

    async with started(drainlog, "drain", "a") as first:
        await cluster.wait_for(lambda: detached(cluster))
        async with (
            started(drainlog, "drain", "c") as drain,
            started(drainlog, "maintain", "d", "--", "true") as maintain,
        ):
            for each in drain, maintain:
                assert b"Waiting for another" in await each.stderr.readline()
            await cluster.apply(workload("cache", grace=1, nodeName="c", volumes=[{"name": "tmp", "emptyDir": {}}]))
            await cluster.patch(f"{NODES}/d", {"metadata": {"annotations": {"drainlog.dev/hold": "true"}}})
            await cluster.wait_for(cached)
            first.send_signal(signal.SIGINT)
            lossy, held = await ended(drain), await ended(maintain)

    assert (lossy.status, "emptyDir would be lost with default/cache-" in lossy.err) == (2, True), lossy
    assert (held.status, "d is on hold" in held.err) == (2, True), held
    assert not [each for each in cluster.audit("admin") if each["verb"] == "evict"]


async def test_ctrl_c_gives_back_the_node_and_its_detached_pod(cluster, drainlog):
    await stuck_in_a_surge(cluster)

    async with started(drainlog, "drain", "a") as process:
        await cluster.wait_for(lambda: detached(cluster))
        second = await drainlog("drain", "a")
        assert (second.status, "another drainlog command is at work on a (process" in second.err) == (2, True)
        process.send_signal(signal.SIGINT)
        result = await ended(process)

    assert (result.status, "a is given back" in result.out) == (130, True), result
    assert await as_new(cluster, "a") and not await detached(cluster)
    await running(cluster, 2)
    assert (await drainlog.ended("a"))["phase"] == "Cancelled"


async def test_after_kill_9_running_it_again_carries_on_beside_an_observer(cluster, drainlog, quick):
    await stuck_in_a_surge(cluster)
    observer = await drainlog.serve(mode="observe")
    async with started(drainlog, "drain", "a", *quick):
        await cluster.wait_for(lambda: detached(cluster))
    await observer.until("leading")
    await cluster.delete(f"{PODS}/filler")

    again = await drainlog("drain", "a", *quick)

    assert (again.status, "a is drained" in again.out) == (0, True), again
    await observer.until("leading")
    assert await drainlog.sql("SELECT node, phase FROM disruptions") == [{"node": "a", "phase": "Drained"}]
    assert cluster.audit("drainlog") == []
    await drainlog.replays_exactly()


@pytest.mark.parametrize("database", ["the same", "another"])
async def test_a_serve_that_starts_takes_the_drain_over(cluster, drainlog, tmp_path, database):
    await stuck_in_a_surge(cluster)
    own = () if database == "the same" else ("--database-url", "", "--data-dir", tmp_path)
    async with started(drainlog, "drain", "a", *own) as process:
        await cluster.wait_for(lambda: detached(cluster))
        await drainlog.serve(policy(minDrainTime="0s"))
        await cluster.delete(f"{PODS}/filler")
        result = await ended(process)

    assert (result.status, "takes over" in result.err, "a is drained" in result.out) == (0, True, True), result
    assert [each["user"] for each in cluster.audit() if each["verb"] == "evict"] == ["drainlog"]


async def test_several_nodes_go_in_turn_and_another_can_be_returned_meanwhile(cluster, drainlog, quick):
    await cluster.add_node("spare", WEB)
    assert (await drainlog("drain", "spare", *quick)).status == 0
    for name in "ab":
        await cluster.add_node(name, WEB | {"old": "yes"})
        await cluster.apply(pod(f"on-{name}", name, grace=1), pdb(f"on-{name}", maxUnavailable=0))

    async def both_closed():
        return all([(await cluster.get(f"{NODES}/{name}"))["spec"].get("unschedulable") for name in "ab"])

    async with started(drainlog, "drain", "-l", "old", "-o", "json", *quick) as process:
        await cluster.wait_for(both_closed)  # no pod may come that was not shown
        assert (await drainlog("drain", "spare", "--cancel")).status == 0
        assert await as_new(cluster, "spare")
        assert sorted([TAINT in await taints(cluster, name) for name in "ab"]) == [False, True]
        for name in "ab":
            await cluster.delete(f"{PODS}/on-{name}")
        result = await ended(process)

    assert [(each["node"], each["outcome"]) for each in result.json()["nodes"]] == [("a", "drained"), ("b", "drained")]
    assert (await drainlog.ended("spare"))["phase"] == "Done"


async def test_a_new_request_counts_before_the_engine_acts_and_spares_a_node_that_was_drained(cluster, drainlog, quick):
    for name in "ab":
        await cluster.add_node(name, WEB)
    await cluster.apply(pod("held", "b", {"karpenter.sh/do-not-disrupt": "true"}, grace=1))
    assert (await drainlog("drain", "a", *quick)).status == 0
    async with started(drainlog, "drain", "b", "--deadline", "3s", *quick):
        await tainted(cluster, "b")

    async with started(drainlog, "drain", "a", "b", *quick) as process:
        await drainlog.rows("SELECT FROM events WHERE type = 'controller.started' HAVING count(*) = 3")
        await drainlog.rows("SELECT FROM drain_state WHERE node = 'b' AND deadline IS NULL")
        process.send_signal(signal.SIGINT)
        await ended(process)

    assert "deletionTimestamp" not in (await cluster.get(f"{PODS}/held"))["metadata"]
    assert TAINT in await taints(cluster, "a")


async def test_of_two_commands_that_start_together_one_is_refused_and_the_other_can_time_out(cluster, drainlog):
    await stuck_in_a_surge(cluster)

    both = await asyncio.gather(*(drainlog("drain", "a", "--timeout", "8s") for _ in range(2)))

    assert sorted((each.status, "another drainlog command" in each.err) for each in both) == [(1, False), (2, True)]
    assert await as_new(cluster, "a") and not await detached(cluster)


async def test_a_node_is_not_said_to_be_given_back_when_its_leader_has_died(cluster, drainlog):
    await stuck_in_a_surge(cluster)
    leader = await drainlog.serve()
    async with started(drainlog, "drain", "a", "--pickup", "2s", "-o", "json") as process:
        await cluster.wait_for(lambda: detached(cluster))
        await leader.stop()
        process.send_signal(signal.SIGINT)
        result = await ended(process)
    assert (result.json()["nodes"][0]["outcome"], "a --cancel" in result.err) == ("withdrawn", True)

    await cluster.patch(f"{NODES}/a", {"spec": {"taints": None, "unschedulable": None}})
    assert (await drainlog("drain", "a", "--cancel", "--pickup", "2s")).status == 0
    assert await as_new(cluster, "a") and not await detached(cluster)


async def test_a_pool_is_patched_with_no_serve(cluster, drainlog, quick, tmp_path):
    for name in "ab":
        await cluster.add_node(name, WEB)
    await cluster.apply(pod("p", "a", grace=1))

    script = 'echo "$NODE" >> "$0"'
    result = await drainlog("maintain", "-l", "pool=web", *quick, "--", "sh", "-c", script, tmp_path / "patched")

    assert (result.status, sorted((tmp_path / "patched").read_text().split())) == (0, ["a", "b"]), result
    assert await as_new(cluster, "a") and await as_new(cluster, "b")
    await drainlog.replays_exactly()


async def test_as_a_plugin_each_command_means_the_context(cluster, drainlog, quick):
    async def kubectl_drainlog(*arguments):
        plugin = Path(sys.executable).with_name("kubectl-drainlog")
        env = os.environ | {"DRAINLOG_DATABASE_URL": drainlog.database_url}
        pipes = {"stdout": asyncio.subprocess.PIPE, "stderr": asyncio.subprocess.PIPE}
        flags = "--kubeconfig", cluster.kubeconfig(), "-o=json"
        return await ended(await asyncio.create_subprocess_exec(plugin, *map(str, flags + arguments), env=env, **pipes))

    await cluster.add_node("a", WEB)
    await cluster.apply(workload("api"), pdb("api", maxUnavailable=0))
    live = {"KUBECONFIG": str(cluster.kubeconfig())}
    assert (await run("plan", "-o", "json", env=live)).json()["nodes"][0]["node"] == "a"
    await cluster.add_node("b", WEB)
    await drainlog("simulate", "examples/pdb-blocks-termination.yaml", "--database-url", drainlog.database_url)

    assert (await kubectl_drainlog("drain", "b", *quick)).json()["nodes"][0]["outcome"] == "drained"

    assert [each["node"] for each in (await kubectl_drainlog("history")).json()] == ["b"]
