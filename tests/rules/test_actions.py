"""Every action and every provider is complete. A new one fails here until it is."""

import pytest
from msgspec.structs import replace

from drainlog.manifests.settings import ProviderName
from drainlog.model import actions as a
from drainlog.model import decisions as d
from drainlog.model import names
from drainlog.model.inputs import Result
from drainlog.model.log import EVENT_TYPES
from drainlog.model.policy import Offering, Provider, ProviderType
from drainlog.providers import DRIVERS
from drainlog.rules import actions
from drainlog.rules.actions import SPECS, ActionSpec, spec_of, still_wanted
from drainlog.runtime.workers import PERFORMERS
from tests.rules.test_answers import POD, TAINTED, draining, expiry
from tests.scenario import node

ABOUT = {"rule": "test", "node": "a", "node_uid": "gone"}
ABOUT_POD = ABOUT | {"namespace": "default", "pod": "p", "pod_uid": "gone"}
PROVIDER = Provider(ProviderType.SIMULATED)
# One for each spec, with its wording.
SAMPLES = [
    (a.AnnounceOutage(**ABOUT_POD, workload="w", cause="it is alone"), "announce an outage of w, since it is alone"),
    (a.Evict(**ABOUT_POD, overrode=("do-not-disrupt",)), "evict default/p, overriding do-not-disrupt"),
    (a.Delete(**ABOUT_POD, grace_seconds=30), "delete default/p with 30s of grace"),
    (
        a.Surge(**ABOUT_POD, replica_set="web", until=None, ready=1),
        "detach default/p from ReplicaSet web, to start a second pod",
    ),
    (a.Unsurge(**ABOUT_POD, replica_set="web"), "give default/p back to ReplicaSet web"),
    (a.SetMarks(**ABOUT, add=(d.Mark.PLANNED,)), "mark the node: planned"),
    (a.SetMarks(**ABOUT, remove=(d.Mark.TAINT,)), "unmark the node: taint"),
    (a.SetConditions(**ABOUT, progress=None), "set the node's conditions to none"),
    (a.SetHook(**ABOUT, hook="backup", on=True), "set the hook backup"),
    (a.CheckGroup(**ABOUT, provider=PROVIDER, provider_id="sim://a"), "ask the provider about the node's group"),
    (a.Terminate(**ABOUT, provider=PROVIDER), "terminate the node"),
    (
        a.Launch(**ABOUT, provider=PROVIDER, policy="web", replacement=d.Replacement("k", Offering("small", {}))),
        "launch a small as k",
    ),
    (a.Discard(**ABOUT, provider=PROVIDER, key="k"), "give up the replacement k"),
    (a.WriteDeadline(**ABOUT, claim="c", claim_uid="", deadline=None, basis=None), "write no deadline on NodeClaim c"),
    (a.ReportPolicy(rule="test", policy="web", policy_uid="", generation=1), "report the status of policy web"),
]


def test_every_action_has_a_spec_a_performer_and_a_sample():
    stored = {event for event in EVENT_TYPES.values() if issubclass(event, a.Action)}
    assert stored == {spec.type for spec in SPECS} == set(PERFORMERS)
    assert {spec_of(action) for action, _ in SAMPLES} == set(SPECS)


@pytest.mark.parametrize(("action", "text"), SAMPLES, ids=[text for _, text in SAMPLES])
def test_an_action_has_a_queue_permissions_and_wording_and_the_simulator_performs_it(simulate, action, text):
    spec = spec_of(action)
    assert spec.at_once > 0 and spec.per_second > 0
    assert spec.permissions or hasattr(action, "provider")
    assert spec.text(action) == text
    assert simulate(node("a"), duration="1s").simulation.api.perform(action).result in (Result.OK, Result.GONE)


def test_an_action_whose_spec_says_nothing_needs_its_drain_and_no_hold(monkeypatch):
    class Reboot(a.NodeAction, frozen=True, kw_only=True):
        pass

    monkeypatch.setattr(actions, "SPECS", (ActionSpec(Reboot, at_once=1, per_second=1, permissions=(), text=str),))
    bench = draining(expiry(), POD)
    action = Reboot(rule="test", node="a", node_uid=TAINTED.uid, drain=bench.drain.id)
    assert still_wanted(bench.state, action)
    assert not still_wanted(bench.state, replace(action, drain=None))
    bench.state.nodes["a"].fact = replace(TAINTED, annotations={names.HOLD: "true"})  # before the drain is cancelled
    assert not still_wanted(bench.state, action)


@pytest.mark.parametrize("name", [name for name in ProviderType if name is not ProviderType.SIMULATED])
def test_a_provider_can_be_named_in_a_policy_and_its_driver_matches_its_capabilities(name):
    provider, driver = Provider(name), DRIVERS.get(name)
    assert name in list(ProviderName)
    assert provider.capabilities.can_terminate == (driver is not None)
    assert provider.can_launch == bool(driver and driver.launch) == bool(driver and driver.discard)
