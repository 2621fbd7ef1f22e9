"""A leader whose log has lost the drains that its predecessor launched machines for."""

import pytest

from drainlog.kube.lease import pack, unpack
from drainlog.model.decisions import DrainStarted
from drainlog.model.inputs import LaunchesFound, LaunchingDrain
from drainlog.sim.controller import Controller
from drainlog.state.found import launching
from tests.rules.incidents import NEW_IMAGE
from tests.rules.test_groups import AWS, CAPI, ONE_FOR_ONE, ends, launched
from tests.scenario import apply, deployment, node, offering, policy, stop_controller

PROVIDERS = pytest.mark.parametrize("provider", [AWS, CAPI, None], ids=["AWS", "CAPI", "other"])


@pytest.fixture
def roll(simulate, monkeypatch):
    """Three nodes fall due at 5m. From `down` on, the log is as it was at 4m, or empty."""
    start = Controller._start

    def run(provider, due, down="5m30s", outage="10s", then=(), kept_for=4 * 60_000):
        def rewound(controller):
            found, began = unpack(pack(launching(controller.state)), LaunchingDrain), controller._world.start
            controller.log = [b for b in controller.log if b.entries and b.entries[0].at < began + kept_for]
            start(controller)
            controller._inbox.insert(1, LaunchesFound(found))

        monkeypatch.setattr(Controller, "_start", rewound)
        base = {"provider": provider, "offerings": None if provider else [offering()], "budgets": [{"nodes": "1"}]}
        old = [node(name, age="30d", cpu=4) for name in "abc"]
        steps = [apply("5m", policy(**base, **due)), stop_controller(down, outage)]
        steps += [apply(at, policy(**base)) for at in then]
        return simulate(policy(**base), old, deployment("web", 3, cpu=3), steps, launchTime="1m", duration="2h")

    return run


@PROVIDERS
@pytest.mark.parametrize("due", [{"desiredNode": NEW_IMAGE, **ONE_FOR_ONE}, {"expireAfter": "10d"}], ids=list)
@pytest.mark.parametrize(("outage", "kept_for"), [("10s", 0), ("10m", 240_000)], ids=["booting", "Ready"])
def test_the_roll_goes_on_with_the_machine_that_was_launched(roll, provider, due, outage, kept_for):
    run = roll(provider, due, outage=outage, kept_for=kept_for)
    assert (launched(run), len(run.nodes)) == (3, 3)
    assert run.nodes.keys().isdisjoint("abc") and all(pod.ready for pod in run.pods.values())
    assert sum("launchesFound" in started.evidence for _, started in run.events(DrainStarted)) == 1


@PROVIDERS
def test_a_machine_whose_node_is_no_longer_due_is_given_up(roll, provider):
    run = roll(provider, {"desiredNode": NEW_IMAGE}, down="5m10s", outage="2s", then=["5m11s"])
    assert (launched(run), sorted(run.nodes), run.actions("evict")) == (1, ["a", "b", "c"], [])
    assert [end for name in "abc" for end in ends(run, name)] == ["no-longer-due"]


def test_a_drain_that_the_log_still_has_goes_on(roll):
    run = roll(AWS, {"desiredNode": NEW_IMAGE}, kept_for=300_001)
    assert (launched(run), len(run.nodes), len(run.events(DrainStarted))) == (3, 3, 3)
