"""Pods are moved with no outage, as the real ReplicaSet, PDB and EndpointSlice controllers see it."""

import asyncio
import contextlib
import signal

from tests.live.harness import NODES, PODS, annotate, running, tainted
from tests.live.objects import pdb, pod, policy, workload

SLICES = "/apis/discovery.k8s.io/v1/namespaces/default/endpointslices"
DEPLOYMENTS = "/apis/apps/v1/namespaces/default/deployments"
START_AFTER, DETACHED_FROM = "sim.drainlog.dev/start-after", "drainlog.dev/detached-from"


def service(name):
    spec = {"selector": {"app": name}, "ports": [{"port": 80}]}
    return {"apiVersion": "v1", "kind": "Service", "metadata": {"name": name}, "spec": spec}


async def pods_of(cluster, app, count):
    """Waits until it has exactly so many, terminating ones included."""

    async def listed():
        pods = (await cluster.get(f"{PODS}?labelSelector=app={app}"))["items"]
        return len(pods) == count and [pods]

    return (await cluster.wait_for(listed, 60, f"{count} pods of {app}"))[0]


async def start(cluster, app, count):
    """Lets its pods become Ready, once there are so many. Until then they stay Pending."""
    for each in await pods_of(cluster, app, count):
        await cluster.patch(f"{PODS}/{each['metadata']['name']}", {"metadata": {"annotations": {START_AFTER: "0s"}}})


async def sole_replicas(cluster, **budgets):
    """Runs one pod of each app on the node `a`, behind a Service and any PDB, and adds the node `b`."""
    await cluster.add_node("a", {"pool": "web"})
    for app, limit in budgets.items():
        await cluster.apply(workload(app, grace=1, annotations={START_AFTER: "Never"}), service(app))
        await cluster.apply(*([pdb(app, **limit)] if limit else []))
    for app in budgets:
        await start(cluster, app, 1)
    pods = await running(cluster, len(budgets))
    await cluster.add_node("b")
    return {each["metadata"]["labels"]["app"]: each["metadata"]["name"] for each in pods}


@contextlib.asynccontextmanager
async def outages(cluster, apps):
    """Collects the Services that have no ready endpoint in any version of their EndpointSlices."""
    slices, down = {}, set()

    def unserved():
        return set(apps) - {
            each["metadata"]["labels"]["kubernetes.io/service-name"]
            for each in slices.values()
            if any(endpoint["conditions"]["ready"] for endpoint in each["endpoints"] or ())
        }

    async def all_served():
        listing = await cluster.get(SLICES)
        slices.update((each["metadata"]["name"], each) for each in listing["items"])
        return not unserved() and listing["metadata"]["resourceVersion"]

    async def follow(version):
        async for event in cluster.watch(f"{SLICES}?watch=true&resourceVersion={version}"):
            slices[name := event["object"]["metadata"]["name"]] = event["object"]
            if event["type"] == "DELETED":
                del slices[name]
            down.update(unserved())

    async def caught_up():
        return {each["metadata"]["name"]: each["endpoints"] for each in (await cluster.get(SLICES))["items"]} == {
            name: each["endpoints"] for name, each in slices.items()
        }

    watch = asyncio.create_task(follow(await cluster.wait_for(all_served)))
    try:
        yield down
        await cluster.wait_for(caught_up)
        assert not watch.done()
    finally:
        watch.cancel()


async def drained(drainlog):
    return (await drainlog.rows("SELECT * FROM disruptions WHERE phase = 'Drained'"))[0]


async def sole_owned_pod(cluster, app):
    async def settled():
        [only] = await pods_of(cluster, app, 1)
        return only["metadata"]["ownerReferences"][0]["kind"] == "ReplicaSet" and only

    only = await cluster.wait_for(settled)
    assert DETACHED_FROM not in only["metadata"]["annotations"]
    return only["metadata"]["name"], only["spec"]["nodeName"]


async def cordoned(cluster, node):
    return (await cluster.get(f"{NODES}/{node}"))["spec"].get("unschedulable", False)


async def test_a_service_keeps_a_ready_endpoint_while_its_only_pod_is_moved(cluster, drainlog):
    async def scale(replicas):  # as an HPA does
        await cluster.patch(f"{DEPLOYMENTS}/scaled/scale", {"spec": {"replicas": replicas}})

    one = {"minAvailable": 1}
    old = await sole_replicas(cluster, api=one, strict={"maxUnavailable": 0}, scaled=one, bare=None, evicted=None)
    surged = [app for app in old if app != "evicted"]
    opt_out = {"name": "evicted", "selector": {"matchLabels": {"app": "evicted"}}}
    replica = await drainlog.serve(policy(podRules=[opt_out]))

    async with outages(cluster, old) as down:
        await annotate(cluster, "a", drain="true")
        for app in surged:
            await pods_of(cluster, app, 2)
        await cluster.wait_for(lambda: replica.metric("drainlog_detached_pods"))
        await scale(3)
        await start(cluster, "scaled", 4)
        await scale(1)
        for app in ("api", "strict", "bare"):
            await start(cluster, app, 2)
        drain = await drained(drainlog)

    assert down == {"evicted"}  # which shows that an outage would be seen
    assert (drain["evicted"], drain["forced"]) == (5, 0)
    assert {(await sole_owned_pod(cluster, app))[1] for app in surged} == {"b"}
    assert {entry["resource"] for entry in drainlog.sent()} == {"nodes", "pods"}
    rows = await drainlog.sql("SELECT pod FROM pod_disruptions WHERE surged")
    assert {row["pod"] for row in rows} == {old[app] for app in surged}
    assert [await replica.metric(f"drainlog_{name}") for name in ("surges_total", "detached_pods")] == [4, 0]
    events = (await cluster.get("/api/v1/events?fieldSelector=reason=SurgeStarted"))["items"]
    assert {event["involvedObject"]["name"] for event in events} == {old[app] for app in surged}
    await drainlog.replays_exactly()


async def test_a_surge_is_carried_on_after_kill_9(cluster, drainlog):
    await sole_replicas(cluster, api={"minAvailable": 1})
    rules = policy()
    replica = await drainlog.serve(rules)

    async with outages(cluster, ["api"]) as down:
        await annotate(cluster, "a", drain="true")
        await pods_of(cluster, "api", 2)
        await replica.stop(signal.SIGKILL)
        await drainlog.serve(rules)
        await start(cluster, "api", 2)
        drain = await drained(drainlog)

    assert (down, drain["evicted"], drain["forced"]) == (set(), 1, 0)
    assert (await sole_owned_pod(cluster, "api"))[1] == "b"
    assert [entry["code"] for entry in drainlog.sent("patch", "pods")].count(200) == 1
    await drainlog.replays_exactly()


async def test_a_surge_that_is_given_up_leaves_one_owned_pod_and_no_orphan(cluster, drainlog):
    async def surging():
        await annotate(cluster, "a", drain="true")
        await pods_of(cluster, "api", 2)
        assert await cordoned(cluster, "a")

    async def as_before():
        await tainted(cluster, "a", False)
        assert await sole_owned_pod(cluster, "api") == (old["api"], "a")
        assert not await cordoned(cluster, "a")

    old = await sole_replicas(cluster, api={"minAvailable": 1}, deleted={"minAvailable": 1})
    replica = await drainlog.serve(policy())

    async with outages(cluster, ["api"]) as down:
        await surging()
        await pods_of(cluster, "deleted", 2)
        await cluster.delete(f"{DEPLOYMENTS}/deleted")
        await pods_of(cluster, "deleted", 0)

        assert (await drainlog("drain", "a", "--cancel")).status == 0
        await as_before()

        await surging()
        await cluster.patch(f"{NODES}/a", {"spec": {"unschedulable": None}})  # kubectl uncordon
        await as_before()
        await drainlog.rows("SELECT 1 FROM events WHERE type = 'drain.ended' AND payload->>'rule' = 'uncordoned'")
        assert await replica.metric('drainlog_surges_undone_total{rule="not-wanted"}') >= 2

        await annotate(cluster, "a", drain=None)
        await surging()
        await replica.stop(signal.SIGKILL)
        await cluster.patch(f"{NODES}/b", {"spec": {"unschedulable": True}})
        unmarked = await drainlog("unmark")
        await as_before()

    assert (down, unmarked.status, await cordoned(cluster, "b")) == (set(), 0, True)
    assert f"pod/default/{old['api']}: removed the surge" in unmarked.out
    assert old["api"] not in {entry["name"] for entry in drainlog.sent("evict")}
    await drainlog.replays_exactly()


async def test_an_operator_that_switches_over_on_a_cordon_gets_its_primary_off(cluster, drainlog):
    async def operator():
        """Like CloudNativePG, it knows nothing of drainlog's taint, and its PDB guards only the primary."""
        await cluster.wait_for(lambda: cordoned(cluster, "a"), 60)
        await drainlog.rows("SELECT 1 FROM events WHERE payload->'outcome'->>'cause' = 'pdb'")
        for name, role in (("db-2", "primary"), ("db-1", "replica")):
            await cluster.patch(f"{PODS}/{name}", {"metadata": {"labels": {"app": role}}})

    await cluster.add_node("a", {"pool": "web"})
    await cluster.add_node("b")
    primary, standby = pod("db-1", "a", grace=1), pod("db-2", "b", grace=1)
    primary["metadata"]["labels"] = {"app": "primary"}
    await cluster.apply(primary, standby, pdb("primary"))
    await running(cluster, 2)
    await drainlog.serve(policy(terminationGracePeriod="1m", podRules=[{"name": "db", "action": "Cooperate"}]))

    await annotate(cluster, "a", drain="true")
    await operator()
    drain = await drained(drainlog)

    assert (drain["evicted"], drain["forced"], drainlog.sent("delete")) == (1, 0, [])
    assert (await pods_of(cluster, "primary", 1))[0]["spec"]["nodeName"] == "b"
