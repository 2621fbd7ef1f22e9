"""The fresh reads before an action, against a log whose watches have gone silent."""

import asyncio

import pytest
from msgspec.structs import replace

from drainlog import engine
from drainlog.errors import Unreachable
from drainlog.kube.reads import read_fact, read_node
from drainlog.model import names
from drainlog.model.actions import Delete, Evict, Terminate
from drainlog.model.facts import Kind, PodFact
from drainlog.model.inputs import Outcome, Result
from drainlog.model.policy import Mode, Provider, ProviderType
from drainlog.runtime import confirmation
from drainlog.state.cluster import State
from tests.kube.manifests import PODS, create, pod

NODE = "/api/v1/nodes/a"
OK, GONE = Outcome(Result.OK, 200), Outcome(Result.GONE, 404)


class Bench:
    def __init__(self, api, node, web):
        self.node, self.state = node, State()
        self.log(node, web)
        self.confirmation = confirmation.Confirmation(api, self.state)
        self.doubted = self.confirmation.doubts.raised
        about = {"rule": "test", "node": "a", "node_uid": node.uid}
        self.terminate = Terminate(**about, provider=Provider(ProviderType.DELETE_NODE))
        about |= {"namespace": "default", "pod": "web", "pod_uid": web.uid}
        self.evict, self.delete = Evict(**about), Delete(**about, grace_seconds=1)

    def log(self, *facts):
        engine.step(self.state, [engine.started(Mode.OBSERVE), *facts], 1)

    async def send(self, action, answer=OK):
        return await self.confirmation.send(action, lambda: asyncio.sleep(0, answer))


@pytest.fixture
async def bench(cluster, api, monkeypatch):
    monkeypatch.setattr(confirmation, "still_wanted", lambda *_: True)
    monkeypatch.setattr(confirmation, "WATCH_LAG_SECONDS", 0.01)
    taint = {"key": names.DISRUPTED_TAINT, "effect": "NoSchedule"}
    await cluster.add_node("a", taints=[taint], annotations={names.DRAIN: "1m"})
    await create(cluster, pod("web", "a"))
    return Bench(api, await read_node(api, "a"), await read_fact(api, PodFact, "web", "default"))


async def test_a_node_that_has_changed_stops_all_that_overrides_and_has_the_watches_list_again(cluster, bench):
    assert await bench.send(bench.delete) == OK
    for change, cause in [
        ({"metadata": {"labels": {"pool": "other"}}}, "labels"),
        ({"metadata": {"annotations": {names.DRAIN: None}}}, names.DRAIN),
        ({"spec": {"taints": []}}, "taint"),
        ({"metadata": {"annotations": {names.HOLD: "true"}}}, "hold"),
    ]:
        await cluster.patch(NODE, change)
        for action in (bench.delete, bench.terminate, replace(bench.evict, overrode=("do-not-disrupt",))):
            outcome = await bench.send(action)
            assert outcome.result is Result.WITHDRAWN and cause in outcome.message
    await asyncio.wait_for(bench.doubted.wait(), 10)


async def test_a_watch_that_is_only_a_moment_behind_raises_no_doubt(cluster, api, bench):
    await cluster.patch(NODE, {"metadata": {"annotations": {names.HOLD: "true"}}})
    held = await read_node(api, "a")
    assert (await bench.send(bench.delete)).result is Result.WITHDRAWN
    bench.log(held)
    await asyncio.sleep(0.05)
    assert not bench.doubted.is_set()
    assert await bench.send(bench.evict, GONE) == GONE
    await asyncio.wait_for(bench.doubted.wait(), 10)


async def test_pods_are_read_only_until_they_are_confirmed(cluster, bench):
    await cluster.patch(f"{PODS}/web", {"metadata": {"annotations": {names.DO_NOT_DISRUPT: "true"}}})
    actions = (bench.evict, bench.delete, bench.terminate)
    assert [await bench.send(action) for action in actions] == [OK] * 3
    bench.confirmation.doubts.unconfirmed.add(Kind.POD)
    assert [(await bench.send(action)).result for action in actions] == [Result.WITHDRAWN] * 3


async def test_nothing_is_forced_if_the_node_cannot_be_read(api, bench, monkeypatch):
    async def get(*_):
        raise Unreachable("no answer in time.")

    monkeypatch.setattr(api, "get", get)
    assert await bench.send(bench.delete) == Outcome(Result.ERROR, message="no answer in time.")
