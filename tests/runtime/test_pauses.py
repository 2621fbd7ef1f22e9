import asyncio

import msgspec
from msgspec.structs import replace

from drainlog.kube.client import connect
from drainlog.kube.pauses import RESUMES_KEPT, PauseReport, ask_to_pause, ask_to_resume, forget_resume
from drainlog.model import names
from drainlog.model.actions import Terminate
from drainlog.model.facts import NamespaceFact
from drainlog.model.policy import Interruption
from drainlog.model.scheduling import Requirement, Taint
from drainlog.model.units import format_instant
from drainlog.runtime.pauses import pause_report
from tests.rules.test_answers import NODE, OK, POD, Bench, draining, expiry
from tests.rules.test_handover import CLAIM
from tests.scenario import START, minutes

PAUSE = NamespaceFact("namespace", names.PAUSE_NAMESPACE, paused=("web",))


def reported(bench):
    return msgspec.json.decode(msgspec.json.encode(pause_report(bench.tell(PAUSE).state)), type=PauseReport)


def beyond(bench):
    return [text for policy in reported(bench).policies for text in policy.beyond]


def test_a_pause_names_the_nodes_that_it_cannot_stop():
    assert beyond(draining(expiry(), POD).until(minutes(1))) == []
    accepted = draining(expiry(), answers={Terminate: OK}).until(minutes(1))
    assert beyond(accepted) == ["a: its provider has accepted its termination"]
    unanswered = draining(expiry()).until(minutes(1))
    assert beyond(unanswered) == ["a: its provider has been asked to terminate it, and may have accepted"]
    claim = replace(CLAIM, deleted=START, termination_grace_period=minutes(5))
    [text] = beyond(Bench(expiry(), replace(NODE, provider_id=CLAIM.provider_id), claim, POD))
    assert text.startswith("a: Karpenter") and text.endswith(format_instant(START + minutes(5)))


def test_a_pause_stops_no_interruption_and_nobody_elses_drain():
    web = expiry()
    spot = replace(web, settings=replace(web.settings, interruption=Interruption()))
    noticed = replace(NODE, taints=(Taint(names.SPOT_TAINT, "NoSchedule"),))
    assert beyond(Bench(spot, noticed, POD)) == ["a: it has the notice aws-node-termination-handler/spot-itn"]
    assert beyond(Bench(web, noticed, POD)) == ["a: its drain is someone else's"]
    stopped = [reported(Bench(rules)).stops(node) for rules, node in ((spot, noticed), (spot, NODE), (web, noticed))]
    assert stopped == [False, True, True]


def test_the_report_tells_which_nodes_are_paused():
    report = reported(Bench(replace(expiry(), selector=(Requirement("pool", "In", ("web",)),))))
    assert [report.pauses({"pool": pool}) for pool in ("web", "batch")] == [True, False]


async def test_pauses_at_the_same_time_are_all_kept(cluster):
    async with connect(cluster.kubeconfig(), None, read_only=False) as api:
        await asyncio.gather(*(ask_to_pause(api, name, None, None) for name in "abcd"))
        assert await ask_to_resume(api, "*", "*=1") == set("abcd")
        await forget_resume(api, "*=1")


async def test_resuming_keeps_one_entry_for_a_name_and_only_the_latest_names(cluster):
    path = f"/api/v1/namespaces/{names.PAUSE_NAMESPACE}"

    async def entries_after(name, at):
        await ask_to_resume(api, name, f"{name}={at}")
        return (await cluster.get(path))["metadata"]["annotations"][names.RESUMED].split(",")

    earlier = [f"p{n}={n:03}" for n in range(RESUMES_KEPT)]
    await cluster.patch(path, {"metadata": {"annotations": {names.RESUMED: ",".join(earlier)}}})
    async with connect(cluster.kubeconfig(), None, read_only=False) as api:
        assert set(await entries_after("web", 900)) == {*earlier[1:], "web=900"}
        assert set(await entries_after("web", 901)) == {*earlier[1:], "web=901"}
        assert await entries_after("*", 902) == ["*=902"]
    await cluster.patch(path, {"metadata": {"annotations": {names.RESUMED: None}}})
