"""The chart's webhook, with the chart's rights, before the real API server and the real scheduler."""

import asyncio
import time

from drainlog.model.names import STEERED_TO
from tests.deploy.shipped import one
from tests.deploy.test_installed import install
from tests.live import steering
from tests.live.harness import PODS, running
from tests.live.objects import EVICT, policy, spec, workload

ON = {"mode": "manage", "steering": {"enabled": True}, "rbac": {"deleteNodes": True}}
PREFERRED = "preferredDuringSchedulingIgnoredDuringExecution"
OWN_TERM = {"weight": 5, "preference": {"matchExpressions": [{"key": "pool", "operator": "Exists"}]}}
SIZED = {"grace": 1, "containers": [{"name": "main", "image": "app", "resources": {"requests": {"cpu": "300m"}}}]}
ROLL = policy(desiredNode={"matchLabels": {"image": "v2"}}, minDrainTime="1s", provider={"type": "DeleteNode"})


def terms(pod):
    return pod["spec"].get("affinity", {}).get("nodeAffinity", {}).get(PREFERRED, [])


def test_the_chart_installs_it_only_when_asked_in_manage_and_always_renders_the_same(render):
    for values in ({"mode": "manage"}, ON | {"mode": "guard"}):
        assert "steering" not in str(render(**values)).lower()
    assert render(**ON) == render(**ON)
    [webhook] = one(render(**ON), "MutatingWebhookConfiguration", steering.NAME)["webhooks"]
    [left_out] = webhook["namespaceSelector"]["matchExpressions"]
    assert (left_out["operator"], left_out["values"]) == ("NotIn", ["kube-system", "drainlog"])


async def test_a_rollouts_successors_are_steered_through_a_standby_and_a_broken_webhook_stops_no_pod(
    cluster, drainlog, render
):
    objects = [each for each in render(**ON) if each["kind"] not in ("Deployment", "MutatingWebhookConfiguration")]
    with steering.Unanswered() as dead, steering.Unanswered(hangs=True) as hung:
        await install(cluster, objects)
        await steering.install(cluster, dead.url)
        await cluster.add_node("a", {"pool": "web"})
        await cluster.apply(
            workload("web", replicas=3, annotations=EVICT, affinity={"nodeAffinity": {PREFERRED: [OWN_TERM]}}, **SIZED),
            workload("single", **SIZED),
            workload("db", "StatefulSet", annotations=EVICT, **SIZED),
        )
        starting = (drainlog.serve(user="chart", flags=steering.FLAGS, until=None) for _ in range(2))
        replicas = await asyncio.gather(*starting)
        before = await running(cluster, 5)  # all were made while the webhook was dead
        assert not any(STEERED_TO in pod["metadata"].get("annotations", {}) for pod in before)
        for name in "bc":
            await cluster.add_node(name, {"pool": "web", "image": "v2"})

        async def roles():
            said = {(await replica.get("/readyz"))[1].strip(): replica for replica in replicas}
            return said.keys() == {"leading", "standing by"} and said

        replicas = await cluster.wait_for(roles, 60)
        await steering.send_calls_to(cluster, steering.url_of(replicas["standing by"]))
        await asyncio.sleep(1)  # the standby learns of the leader within two seconds, and the drain takes another
        await cluster.apply(ROLL)
        assert (await drainlog.ended("a"))["phase"] == "Done"

        after = await running(cluster, 5)
        moves = await drainlog.sql("SELECT * FROM pod_disruptions")
        planned = {move["replacement_pod"]: move["planned_node"] for move in moves}
        assert {pod["metadata"]["name"]: pod["spec"]["nodeName"] for pod in after} == planned
        assert [move["workload"] for move in moves if move["surged"]] == ["deployment/default/single"]
        for pod in after:
            field = {"key": "metadata.name", "operator": "In", "values": [pod["metadata"]["annotations"][STEERED_TO]]}
            own = [OWN_TERM] if pod["metadata"]["labels"]["app"] == "web" else []
            assert terms(pod) == [*own, {"weight": 100, "preference": {"matchFields": [field]}}]
            assert field["values"] == [pod["spec"]["nodeName"]]
        assert await replicas["leading"].metric("drainlog_moves_landed_ratio") == 1

        async def one_more():
            """Gives the preferences of a pod that replaces none, and how long it took to admit."""
            metadata, began = (
                {"generateName": "more-", "ownerReferences": after[0]["metadata"]["ownerReferences"]},
                time.monotonic(),
            )
            made = await cluster.request("POST", f"{PODS}?dryRun=All", {"metadata": metadata, "spec": spec()})
            return terms(made.ok()), time.monotonic() - began

        async def hangs():
            preferences, seconds = await one_more()
            assert preferences == [] and seconds < 2
            return seconds >= 1

        assert (await one_more())[0] == []
        await steering.send_calls_to(cluster, hung.url)
        await cluster.wait_for(hangs)

    [webhook] = (await cluster.get(steering.CONFIGURATION))["webhooks"]
    assert webhook["clientConfig"].pop("caBundle")
    for change, status in (
        ({}, 200),
        ({"failurePolicy": "Fail"}, 403),
        ({"matchConditions": []}, 403),
        ({"rules": [webhook["rules"][0] | {"resources": ["secrets"]}]}, 403),
        ({"clientConfig": {"url": dead.url}}, 403),
        ({"clientConfig": {"service": {"name": "a", "namespace": "b"}}}, 403),
    ):
        body, path = {"webhooks": [webhook | change]}, f"{steering.CONFIGURATION}?dryRun=All"
        reply = await cluster.request("PATCH", path, body, user="chart", content_type="application/merge-patch+json")
        assert reply.status == status, reply
    await drainlog.replays_exactly()
