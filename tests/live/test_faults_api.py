"""The API server fails or refuses, in the middle of a drain."""

import base64
import json
import time
from contextlib import asynccontextmanager

from aiohttp import web
from aiohttp.test_utils import TestServer

from tests.live.faults import POLICY, Proxy, add_stuck_nodes, finish_drain, leads, says, start_drain, through, tls_of
from tests.live.harness import NODES, PODS, annotate, running
from tests.live.objects import pod

WEBHOOKS = "/apis/admissionregistration.k8s.io/v1/validatingwebhookconfigurations"
REFUSAL = "not during the change freeze"
ALTERED_RULE = "from drainlog.rules.pods import force\nforce._grace = lambda *_: 31\n"


async def is_stale(replica, cause):
    await says(replica, cause, ready=0, leader=1)
    assert "the view of the cluster is stale" in (await replica.get("/readyz"))[1]


async def test_a_drain_outlives_a_429_storm_silence_and_a_restart(cluster, drainlog):
    await add_stuck_nodes(cluster, "a")
    async with Proxy.to(int(cluster.url.rpartition(":")[2]), cluster) as proxy:
        replica = await drainlog.serve(POLICY, flags=through(proxy, drainlog))
        drain = await start_drain(drainlog, "a")

        async def change(fault):
            await cluster.patch(f"{NODES}/a", {"metadata": {"labels": {"during": fault}}})

        # A 429 that is the server's own must not pass for a PDB, nor be answered with a storm.
        proxy.throttled, began = (f"POST {PODS}/".encode(),), time.monotonic()
        await cluster.apply(pod("late", "a", grace=1))
        [blocker] = await drainlog.rows("SELECT * FROM blockers WHERE pod = 'late'")
        assert (blocker["kind"], json.loads(blocker["figures"])["status"]) == ("error", 429)
        assert await replica.metric('drainlog_evictions_total{outcome="error"}') >= 1
        assert proxy.turned_away <= 1 + time.monotonic() - began
        await leads(replica)
        proxy.throttled = (b"GET ", b"POST ", b"PATCH ", b"DELETE ")
        proxy.cut()
        before, began = proxy.turned_away, time.monotonic()
        await change("storm")
        await is_stale(replica, "stale")

        async def stormed():
            return proxy.turned_away > before + 80

        await cluster.wait_for(stormed, 60)
        assert time.monotonic() - began > 1  # a dozen watches, each backing off
        assert await replica.metric('drainlog_watch_stale_seconds{kind="node"}') > 0
        proxy.throttled = ()
        await drainlog.rows("SELECT FROM events WHERE type = 'pod.removed' AND subject = 'default/late'")
        await leads(replica)

        proxy.silent, began = True, time.monotonic()
        await change("silence")
        await is_stale(replica, "was silent")
        print(f"silence was noticed after {(seconds := time.monotonic() - began):.1f}s")
        assert seconds < 35
        proxy.cut()
        await leads(replica)

        cluster.stop_apiserver()
        await is_stale(replica, "stale")
        await cluster.start_apiserver()
        await change("restart")
        await leads(replica)

        await finish_drain(drainlog, drain)
    changes = await drainlog.sql("SELECT DISTINCT payload->'labels'->>'during' AS during FROM events")
    assert {row["during"] for row in changes} == {None, "storm", "silence", "restart"}
    assert [(e["verb"], e["name"]) for e in drainlog.sent(resource="pods")] == [("evict", "late"), ("delete", "a")]
    await drainlog.replays_exactly()


@asynccontextmanager
async def refusing_webhook(cluster, name, before=None):
    """Refuses to let the pod of this name be evicted or deleted. `before` is awaited with each request."""

    async def review(request):
        asked = await request.json()
        if before:
            await before(asked["request"])
        verdict = {"allowed": asked["request"]["name"] != name, "status": {"code": 403, "message": REFUSAL}}
        answer = {key: asked[key] for key in ("apiVersion", "kind")}
        return web.json_response(answer | {"response": {"uid": asked["request"]["uid"], **verdict}})

    async def in_force():
        return (await cluster.request("DELETE", f"{PODS}/{name}?dryRun=All")).status == 403

    app = web.Application()
    app.router.add_post("/", review)
    server = TestServer(app, host="127.0.0.1")
    await server.start_server(ssl=tls_of(cluster))
    authority = base64.b64encode(cluster.ca_file.read_bytes()).decode()
    core = {"apiGroups": [""], "apiVersions": ["v1"]}
    hook = {
        "name": "freeze.example.com",
        "clientConfig": {"url": f"https://127.0.0.1:{server.port}/", "caBundle": authority},
        "rules": [
            {**core, "operations": ["DELETE"], "resources": ["pods"]},
            {**core, "operations": ["CREATE"], "resources": ["pods/eviction"]},
        ],
        "admissionReviewVersions": ["v1"],
        "sideEffects": "None",
        "failurePolicy": "Ignore",  # the API server may still call it just after the test
        "timeoutSeconds": 30,
    }
    try:
        (await cluster.request("POST", WEBHOOKS, {"metadata": {"name": "freeze"}, "webhooks": [hook]})).ok()
        await cluster.wait_for(in_force, 60)
        yield
    finally:
        await cluster.delete(f"{WEBHOOKS}/freeze")
        await server.close()


async def test_a_webhook_cannot_hold_a_node_and_its_log_cannot_be_bent(cluster, drainlog):
    async def replay(**env):
        drainlog.env |= env
        result = await drainlog("replay", "--output", "json")
        return result.status, result.json()["mismatches"] > 0, result.json()["chainIntact"]

    await cluster.add_node("a", {"pool": "web"})
    await cluster.apply(pod("guarded", "a", grace=1))
    await running(cluster, 1)
    replica = await drainlog.serve(POLICY)

    async with refusing_webhook(cluster, "guarded"):
        await annotate(cluster, "a", drain="5s", terminate="true")
        drain = await drainlog.ended("a")

    refused = {(entry["verb"], entry["code"]) for entry in drainlog.sent(resource="pods")}
    assert refused == {("evict", 403), ("delete", 403)}
    blockers = await drainlog.sql("SELECT * FROM blockers")
    assert {(blocker["kind"], REFUSAL in blocker["figures"]) for blocker in blockers} == {("admission", True)}
    [removal] = drainlog.sent("delete", "nodes")
    assert 0 <= (removal["time"] - drain["deadline"]).total_seconds() < 10  # due after 4 s
    assert (drain["phase"], drain["evicted"], drain["forced"]) == ("Done", 0, 0)
    assert await drainlog.sql("SELECT pod, method FROM pod_disruptions") == [{"pod": "guarded", "method": "abandoned"}]
    assert await replica.metric('drainlog_evictions_total{outcome="refused"}') >= 1
    assert await replica.metric("drainlog_forced_deletions_total") == 0
    await leads(replica)
    assert await replica.stop() == 0
    await drainlog.replays_exactly()

    (drainlog.folder / "sitecustomize.py").write_text(ALTERED_RULE)
    assert await replay(PYTHONPATH=str(drainlog.folder)) == (1, True, True)

    del drainlog.env["PYTHONPATH"]
    await drainlog.sql("ALTER TABLE events DISABLE TRIGGER append_only")
    await drainlog.sql("UPDATE events SET payload = replace(payload::text, $1, 'fine')::json", REFUSAL)
    status, _, chain_intact = await replay()
    assert (status, chain_intact) == (1, False)
