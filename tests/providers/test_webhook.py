import asyncio

import pytest
from aiohttp import web

from drainlog.kube.client import connect
from drainlog.model import names
from drainlog.model.actions import Discard, Launch, Terminate
from drainlog.model.decisions import Replacement
from drainlog.model.inputs import Result
from drainlog.model.policy import Offering, Provider, ProviderType
from drainlog.model.scheduling import Taint
from drainlog.providers import webhook
from drainlog.runtime.workers import perform
from tests.machines import machine_service

TOKEN = "s3cret-token"
OFFERING = Offering("m5.large", {"cpu": 2000}, labels={"pool": "web"}, taints=(Taint("team", "NoSchedule", "a"),))


@pytest.fixture
async def api(cluster):
    async with connect(cluster.kubeconfig("drainlog"), None, read_only=False) as api:
        yield api


@pytest.fixture
async def machines(cluster, monkeypatch):
    monkeypatch.setenv(webhook.TOKEN_VARIABLE, TOKEN + "\n")
    async with machine_service(cluster) as machines:
        yield machines


def about(machines, uid="u"):
    return {"rule": "test", "node": "a", "node_uid": uid, "provider": Provider(ProviderType.WEBHOOK, machines.url)}


def launching(machines, key="web-1"):
    return Launch(**about(machines), replacement=Replacement(key, OFFERING), policy="web")


async def test_a_repeated_launch_gives_one_node_and_a_discard_removes_it(cluster, api, machines):
    assert [(await perform(api, launching(machines))).result for _ in range(2)] == [Result.OK, Result.OK]
    [node] = (await cluster.get("/api/v1/nodes"))["items"]
    assert node["metadata"]["labels"].items() >= {"pool": "web", names.LAUNCH: "web-1"}.items()
    assert node["spec"]["taints"] == [{"key": "team", "value": "a", "effect": "NoSchedule"}]
    assert {(c.headers["Idempotency-Key"], c.headers["Authorization"]) for c in machines.calls} == {
        ("launch-web-1", f"Bearer {TOKEN}")
    }
    assert (await perform(api, Discard(**about(machines), key="web-1"))).result is Result.OK
    assert (await cluster.get("/api/v1/nodes"))["items"] == []

    machines.labels_nodes = False
    assert (await perform(api, launching(machines, "web-2"))).launched == "machine-2"


async def test_terminate_spares_a_held_node_and_a_namesake(cluster, api, machines):
    uid = (await cluster.add_node("a", annotations={names.HOLD: "true"}, provider_id="test://a"))["metadata"]["uid"]
    assert (await perform(api, Terminate(**about(machines, uid)))).result is Result.WITHDRAWN
    await cluster.patch("/api/v1/nodes/a", {"metadata": {"annotations": {names.HOLD: None}}})
    assert (await perform(api, Terminate(**about(machines, "another")))).result is Result.GONE
    assert machines.calls == []

    assert (await perform(api, Terminate(**about(machines, uid)))).result is Result.OK
    assert await cluster.get("/api/v1/nodes/a") is None
    assert (await perform(api, Terminate(**about(machines, uid)))).result is Result.GONE
    [call] = machines.calls
    assert (call.body["providerID"], call.headers["Idempotency-Key"]) == ("test://a", f"terminate-{uid}")


async def test_each_kind_of_answer(api, machines):
    async def endless(request):
        response = web.StreamResponse()
        await response.prepare(request)
        await response.write(b" " * 4 * webhook.MAX_ANSWER_BYTES)
        return response

    async def hang_up(request):
        request.transport.close()
        return web.Response()

    for answer, expected, words in [
        (web.Response(status=204), (Result.OK, "", 0), ""),
        (web.json_response({"message": "no\x1b quota"}, status=403), (Result.REFUSED, "provider", 0), "no  quota"),
        (web.Response(status=401, text=f"bad: Bearer {TOKEN}"), (Result.REFUSED, "provider", 0), "Bearer [token]"),
        (web.Response(status=404), (Result.REFUSED, "provider", 0), "answered 404"),
        (web.Response(status=429, headers={"Retry-After": "7"}), (Result.ERROR, "", 7000), "429"),
        (web.Response(status=503, body=b"\xff down", headers={"Retry-After": "soon"}), (Result.ERROR, "", 0), "down"),
        (web.Response(status=307, headers={"Location": machines.url + "/else"}), (Result.ERROR, "", 0), "redirects"),
        (web.json_response({"node": "Not/A Name"}), (Result.ERROR, "", 0), "not a node's name"),
        (endless, (Result.ERROR, "", 0), "bytes"),
        (hang_up, (Result.ERROR, "", 0), "no answer"),
    ]:
        machines.calls.clear()
        machines.script.append(answer)
        outcome = await perform(api, launching(machines))
        assert (outcome.result, outcome.cause, outcome.retry_after) == expected, outcome
        assert words in outcome.message and TOKEN not in outcome.message
        assert len(machines.calls) == 1


async def test_silence_is_an_error(api, machines, monkeypatch):
    released = asyncio.Event()

    async def silent(request):
        await released.wait()
        return web.Response()

    monkeypatch.setattr(webhook, "TIMEOUT_SECONDS", 0.1)
    machines.script.append(silent)
    outcome = await perform(api, launching(machines))
    released.set()
    assert outcome.result is Result.ERROR and "in time" in outcome.message


async def test_nothing_is_sent_unless_it_may_be(cluster, api, machines, monkeypatch):
    async with connect(cluster.kubeconfig("drainlog"), None, read_only=True) as observer:
        assert (await perform(observer, launching(machines))).result is Result.WITHDRAWN
    api.may_write = lambda: False
    assert (await perform(api, Discard(**about(machines), key="web-1"))).result is Result.WITHDRAWN
    api.may_write = lambda: True

    monkeypatch.setenv(webhook.TOKEN_VARIABLE, "two\nlines")
    outcome = await perform(api, launching(machines))
    assert webhook.TOKEN_VARIABLE in outcome.message and "lines" not in outcome.message
    monkeypatch.setenv(webhook.URLS_VARIABLE, machines.url + "/only")
    outcome = await perform(api, launching(machines))
    assert outcome.result is Result.REFUSED and webhook.URLS_VARIABLE in outcome.message
    assert machines.calls == []

    monkeypatch.setenv(webhook.TOKEN_VARIABLE, TOKEN)
    named = outcome.message.partition(" is not under")[0]  # "Add it there"
    monkeypatch.setenv(webhook.URLS_VARIABLE, f"{machines.url}/only,{named}")
    assert (await perform(api, launching(machines))).result is Result.OK


@pytest.mark.parametrize(
    ("url", "allowed"),
    [
        ("https://a.example", True),
        ("https://a.example/x", True),
        ("https://a.example.org", False),
        ("https://a.example:8443", False),
        ("http://a.example", False),
        ("https://b.example/v1", True),
        ("https://b.example/v10", False),
        ("https://b.example/v1/%2e%2e/admin", False),
    ],
)
def test_a_prefix_covers_whole_hosts_and_segments(monkeypatch, url, allowed):
    monkeypatch.setenv(webhook.URLS_VARIABLE, "https://a.example, https://b.example/v1/")
    assert webhook.allowed(url) is allowed
