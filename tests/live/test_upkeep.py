"""What a running service says in the cluster, how it keeps its log small, and how it is taken out again."""

from tests.live.harness import NODES, PODS, annotate, run, running, tainted, taints
from tests.live.objects import EVICT, pdb, pod, workload


async def test_events_name_the_blocker_and_an_uninstall_mid_drain_leaves_no_mark(cluster, drainlog):
    async def announced():
        events = (await cluster.get("/api/v1/events?fieldSelector=reason=DrainBlocked"))["items"]
        return len(events) == 2 and events

    async def in_progress():
        return len((await cluster.get(f"{NODES}/a"))["status"]["conditions"]) == 3

    before = await cluster.add_node("a", taints=[{"key": "team", "effect": "PreferNoSchedule"}])
    await cluster.apply(workload("api", annotations=EVICT), pdb("api"))
    [api] = await running(cluster, 1)
    replica = await drainlog.serve()
    await annotate(cluster, "a", drain="1h")
    await tainted(cluster, "a")
    events = await cluster.wait_for(announced)
    assert {event["involvedObject"]["uid"] for event in events} == {before["metadata"]["uid"], api["metadata"]["uid"]}
    assert all("PDB default/api needs 1 healthy pod" in event["message"] for event in events)
    await cluster.wait_for(in_progress)
    await replica.stop()

    unmark = ("unmark", "--kubeconfig", cluster.kubeconfig())
    assert "node/a: would remove taint" in (await run(*unmark, "--dry-run")).out
    await tainted(cluster, "a")
    denied = await run("unmark", "--kubeconfig", cluster.kubeconfig("limited"))
    assert (denied.status, "RBAC" in denied.err) == (2, True), denied
    result = await run(*unmark)

    async def uncordoned():  # the controller manager takes its own taint off
        return "node.kubernetes.io/unschedulable" not in await taints(cluster, "a")

    await cluster.wait_for(uncordoned)
    after = await cluster.get(f"{NODES}/a")
    assert (result.status, "left drainlog.dev/drain" in result.out) == (0, True)
    assert (after["spec"], after["metadata"]["labels"]) == (before["spec"], before["metadata"]["labels"])
    assert [condition["type"] for condition in after["status"]["conditions"]] == ["Ready"]
    assert "deletionTimestamp" not in (await cluster.get(f"{PODS}/{api['metadata']['name']}"))["metadata"]


async def test_retention_prunes_the_log_of_a_running_service_and_keeps_its_history(cluster, drainlog):
    await cluster.add_node("a")
    replica = await drainlog.serve(flags=("--retention", "2s"))
    await annotate(cluster, "a", drain="true")
    await tainted(cluster, "a")
    await annotate(cluster, "a", drain=None)
    drain = await drainlog.ended("a")

    async def pruned():
        await cluster.apply(pod("churn", "a"))
        await cluster.delete(f"{PODS}/churn", grace_seconds=0)
        return await drainlog.sql("SELECT FROM events HAVING min(position) > $1", drain["id"])

    await cluster.wait_for(pruned, 60)
    assert await replica.metric("drainlog_log_bytes") > 0
    await replica.stop()
    await (await drainlog.serve()).stop()

    assert await drainlog.ended("a") == drain
    await drainlog.replays_exactly()
