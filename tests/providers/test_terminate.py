import pytest

from drainlog.kube.client import connect
from drainlog.model import names
from drainlog.model.actions import Terminate
from drainlog.model.inputs import Result
from drainlog.model.policy import Provider, ProviderType
from drainlog.runtime.workers import perform
from tests.kube.manifests import create, pod

NODE = "/api/v1/nodes/a"


@pytest.fixture
async def api(cluster):
    async with connect(cluster.kubeconfig("drainlog"), None, read_only=False) as api:
        yield api


@pytest.fixture
async def node(cluster):
    return (await cluster.add_node("a"))["metadata"]["uid"]


def action(uid, provider=ProviderType.DELETE_NODE, **more):
    return Terminate(rule="test", node="a", node_uid=uid, provider=Provider(provider), **more)


async def test_the_node_is_deleted_and_its_namesake_is_not(cluster, api, node):
    assert (await perform(api, action(node))).result is Result.OK
    assert await cluster.get(NODE) is None
    assert (await perform(api, action(node))).result is Result.GONE
    await cluster.add_node("a")
    assert (await perform(api, action(node))).result is Result.GONE
    assert await cluster.get(NODE)


async def test_only_an_awaited_pod_that_the_log_has_not_seen_stops_it(cluster, api, node):
    await cluster.add_node("b")
    await create(cluster, pod("elsewhere", "b"))
    tolerant = await create(cluster, pod("tolerant", "a", tolerations=[{"operator": "Exists"}]))
    late = await create(cluster, pod("late", "a"))
    outcome = await perform(api, action(node, known_pods=()))
    assert (outcome.result, outcome.cause) == (Result.REFUSED, "unseen-pod")
    assert "default/late" in outcome.message
    assert "default/tolerant" in (await perform(api, action(node, known_pods=(late,)))).message
    assert (await perform(api, action(node, known_pods=(late, tolerant)))).result is Result.OK


async def test_a_hold_that_lands_after_the_read_still_stops_it(cluster, api, node, monkeypatch):
    write = api.write

    async def hold_first(*arguments):
        await cluster.patch(NODE, {"metadata": {"annotations": {names.HOLD: "true"}}})
        return await write(*arguments)

    monkeypatch.setattr(api, "write", hold_first)
    assert (await perform(api, action(node))).result is Result.WITHDRAWN
    assert await cluster.get(NODE)


async def test_a_node_that_is_not_ready_goes_only_once_it_is_out_of_service(cluster, api, node):
    cluster.silence("a")
    await cluster.patch(f"{NODE}/status", {"status": {"conditions": [{"type": "Ready", "status": "Unknown"}]}})
    outcome = await perform(api, action(node))
    assert (outcome.result, outcome.cause) == (Result.REFUSED, "not-ready")
    await cluster.patch(NODE, {"spec": {"taints": [{"key": names.OUT_OF_SERVICE_TAINT, "effect": "NoExecute"}]}})
    assert (await perform(api, action(node))).result is Result.OK


async def test_an_unsupported_provider_is_named(cluster, api, node):
    outcome = await perform(api, action(node, ProviderType.SIMULATED))
    assert outcome.result is Result.ERROR and "Simulated" in outcome.message
    assert await cluster.get(NODE)
