"""What a command such as `drain` asks of the rules: to lead for some nodes only, to take turns, and --force."""

import pytest
from msgspec.structs import replace

from drainlog import engine
from drainlog.model import names
from drainlog.model.actions import Action
from drainlog.model.decisions import Deferred, DrainEnded, DrainStarted, Phase
from drainlog.model.policy import Mode
from tests.scenario import (
    ago,
    annotate,
    apply,
    deployment,
    drain,
    minutes,
    node,
    pdb,
    pod,
    policy,
    stateful_set,
    stop_controller,
)

IN_TURN = {names.DRAIN: "true", names.IN_TURN: "true"}


@pytest.fixture
def led_by(monkeypatch):
    """Gives each start of the controller the next leader: a mode for `serve`, or the nodes of a command."""

    def install(*leaders):
        started, coming = engine.started, iter(leaders)

        def start(mode, simulated):
            if isinstance(leader := next(coming), Mode):
                return started(leader, simulated)
            return replace(started(mode, simulated), only=tuple(leader))

        monkeypatch.setattr(engine, "started", start)

    return install


def test_a_command_touches_only_its_nodes_and_only_as_asked(simulate, led_by):
    led_by("ab")
    leftover = {"taints": [{"key": names.DISRUPTED_TAINT, "effect": "NoSchedule"}]}
    run = simulate(
        policy(expireAfter="1h", consolidateAfter="0s", budgets=[]),
        [node(name, age="2h") for name in "abcd"],
        node("empty"),
        node("marked", **leftover),
        [pod(f"on-{name}", name) for name in "abcd"],
        drain("1m", "a"),
        drain("1m", "c"),
        duration="1h",
    )
    assert {action.node_name() for _, action in run.events(Action)} == {"a"}
    assert [(each.node, each.reason) for _, each in run.events(DrainStarted)] == [("a", "Manual")]
    assert run.state.nodes["a"].drain.phase is Phase.DRAINED
    assert run.state.nodes["b"].deferral.name == "command"


def test_a_command_calls_off_a_drain_that_a_policy_began_on_its_node(simulate, led_by):
    led_by(Mode.MANAGE, "a")
    held = [pod("held", "a"), pdb("held", maxUnavailable=0)]
    expiring = policy(expireAfter="1h", terminationGracePeriod="30m")
    run = simulate(expiring, node("a", age="2h"), node("b"), held, stop_controller("5m", "1m"), duration="50m")
    assert [(each.phase, each.rule) for _, each in run.events(DrainEnded, "a")] == [(Phase.CANCELLED, "mode")]
    assert "held" in run.pods and not run.nodes["a"].taints


@pytest.mark.parametrize("between", [Mode.OBSERVE, "b"])
def test_a_drain_that_a_command_has_left_stands_still_until_the_next_is_given_its_node(simulate, led_by, between):
    led_by("a", between, "a")
    run = simulate(
        [node("a", None), node("b", None), pod("held", "a"), pdb("held", maxUnavailable=0)],
        drain("1m", "a", "10m"),
        stop_controller("2m", "1m"),
        stop_controller("30m", "1m"),
        duration="1h",
    )
    assert not [at for at, _ in run.events(Action) if minutes(2) <= at < minutes(31)]
    assert len(run.events(DrainStarted)) == 1 and not run.events(DrainEnded)
    assert run.state.nodes["a"].drain.phase is Phase.DRAINED


@pytest.mark.parametrize("after", [Mode.OBSERVE, "b"])
def test_a_node_that_is_given_back_meanwhile_is_recorded_so(simulate, led_by, after):
    led_by("a", after)
    steps = [drain("1m", "a"), stop_controller("5m", "1m"), annotate("10m", "a", {names.DRAIN: None})]
    run = simulate(node("a", None), node("b", None), pod("web", "a"), steps, duration="20m")
    assert [(at, each.phase, each.rule) for at, each in run.events(DrainEnded)] == [
        (minutes(10), Phase.DONE, "returned")
    ]


def most_at_once(run):
    """The most drains that were open and not yet Drained."""
    spans = [(each.drain.started_at, each.drain.phase_at) for each in run.state.nodes.values() if each.drain]
    return max(sum(start <= at < end for start, end in spans) for at, _ in spans)


@pytest.mark.parametrize(("budgets", "most"), [(None, 2), ([{"nodes": "50%"}], 2), ([{"nodes": "0"}], 1)])
def test_nodes_go_in_turn_within_the_default_budget(simulate, budgets, most):
    nodes = [f"n{index:02}" for index in range(20)]
    run = simulate(
        policy(budgets=budgets),
        [node(name) for name in nodes],
        deployment("web", 20, cpu=1, start_after="30s"),
        [annotate("2m", name, IN_TURN) for name in nodes[:6]],
        duration="1h",
    )
    assert [name for name, each in run.state.nodes.items() if each.drain] == nodes[:6]
    assert most_at_once(run) == most
    assert len(run.actions("evict")) == 6  # none landed on a node that waited


def test_no_pod_comes_to_a_node_that_waits_its_turn_until_that_is_withdrawn(simulate):
    run = simulate(
        [node("a", None), node("b", None), pod("held", "a"), pdb("held", maxUnavailable=0)],
        [annotate("1m", name, IN_TURN) for name in "ab"],
        apply("2m", deployment("new")),
        annotate("10m", "b", {names.DRAIN: None}),
        duration="20m",
    )
    assert run.summary.pending_pod_seconds == 8 * 60 and not run.nodes["b"].unschedulable


def test_the_next_node_waits_while_the_pods_of_the_last_are_not_back(simulate):
    run = simulate(
        [node(name, None) for name in "abc"],
        stateful_set("db", start_after="20m"),
        [annotate("30m", name, IN_TURN) for name in "ab"],
        duration="2h",
    )
    started = {each.node: at for at, each in run.events(DrainStarted)}
    assert started["a"] == minutes(30) and started["b"] > minutes(50)
    assert [each.rule for _, each in run.events(Deferred, "b")][:2] == ["in-turn", "missing"]


def test_force_evicts_the_ownerless_pods_that_it_saw_and_no_later_one(simulate):
    made = {"old": "2h", "new": "10m"}
    run = simulate(
        node("a", None),
        [pod(name, "a", owner=None, metadata={"creationTimestamp": ago(age)}) for name, age in made.items()],
        annotate("1m", "a", {names.DRAIN: "true", names.FORCE: ago("2h")}),
        duration="10m",
    )
    assert list(run.pods) == ["new"]
