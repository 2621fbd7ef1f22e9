"""The webhook's patches and certificates. tests/deploy has it before a real API server."""

import base64
import json
import ssl
from datetime import timedelta

import aiohttp
import pytest

from drainlog.kube.client import connect
from drainlog.model.names import STEERED_TO
from drainlog.runtime.clock import Clock
from drainlog.runtime.health import Health
from drainlog.web.steering import registration, review
from drainlog.web.steering.server import steering as serving
from tests.live import steering
from tests.live.harness import run

OWNED = {"ownerReferences": [{"uid": "other"}, {"uid": "owner", "controller": True}]}
PREFERRED = "preferredDuringSchedulingIgnoredDuringExecution"


def call(metadata=OWNED, operation="CREATE", **spec):
    return json.dumps({"request": {"uid": "1", "operation": operation, "object": {"metadata": metadata, "spec": spec}}})


@pytest.mark.parametrize(
    ("affinity", "path"),
    [
        (None, ""),
        ({"podAffinity": {}}, "/nodeAffinity"),
        ({"nodeAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": {}}}, f"/nodeAffinity/{PREFERRED}"),
        ({"nodeAffinity": {PREFERRED: [{"weight": 1}]}}, f"/nodeAffinity/{PREFERRED}/-"),
    ],
)
def test_the_patch_replaces_nothing_that_the_pod_has(affinity, path):
    request = review.read(call(OWNED | {"annotations": {"a": "b"}}, affinity=affinity))
    patch = json.loads(base64.b64decode(json.loads(review.answer(request, "b"))["response"]["patch"]))
    assert request.owner == "owner"
    assert [each["path"] for each in patch] == [
        "/metadata/annotations/drainlog.dev~1steered-to",
        f"/spec/affinity{path}",
    ]


@pytest.mark.parametrize(
    "body", [call({}), call(nodeName="a"), call(operation="UPDATE"), call(OWNED | {"annotations": {STEERED_TO: "a"}})]
)
def test_a_pod_that_cannot_be_steered_or_has_been_is_left_alone(body):
    assert review.read(body).owner == ""


async def test_the_certificate_is_trusted_renewed_and_put_back(cluster, monkeypatch):
    async def authorities():
        [webhook] = (await cluster.get(steering.CONFIGURATION))["webhooks"]
        return base64.b64decode(webhook["clientConfig"].get("caBundle", "")).decode()

    async def answer(trusted, body):
        try:
            async with aiohttp.request("POST", url, data=body, ssl=ssl.create_default_context(cadata=trusted)) as reply:
                return reply.status
        except aiohttp.ClientError:
            return None

    async def renewed():
        later = (await authorities()).replace(first, "")
        return later and await answer(later, call())

    monkeypatch.setattr(registration, "POLL_SECONDS", 0.05)
    monkeypatch.setattr(registration, "RENEWED_AFTER", timedelta(seconds=1))
    async with (
        connect(cluster.kubeconfig(), None, read_only=False) as api,
        serving(api, Health(Clock()), steering.NAME, "127.0.0.1", 0) as url,
    ):
        await steering.install(cluster, url)  # Helm may make it after the pod has started
        first = await cluster.wait_for(authorities)
        assert await cluster.wait_for(renewed) == 200
        assert await answer(await authorities(), "{}") == 400
        await cluster.delete(steering.CONFIGURATION)
        await steering.install(cluster, url)
        await cluster.wait_for(authorities)


@pytest.mark.parametrize(
    ("flags", "complaint"),
    [((), "needs --mode manage"), (("--mode", "manage", "--steering-listen", ":8443"), "Name one address")],
)
async def test_flags_that_cannot_work_are_refused(flags, complaint):
    result = await run("serve", "--steering-webhook", "name", *flags)
    assert result.status == 2 and complaint in result.err
