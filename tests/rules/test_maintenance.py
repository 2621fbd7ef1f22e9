"""Maintenance in place, and hooks."""

import pytest

from drainlog.model import names
from drainlog.model.actions import SetHook
from drainlog.model.decisions import BlockerRaised, Deferred, DrainEnded, DrainStarted
from tests import scenario as s

NODES = [s.node("a"), s.node("b"), s.node("spare", None), s.pod("p", "a")]


def maintain(at, node, value="true"):
    return s.annotate(at, node, {names.MAINTENANCE: value})


def ready(at, status):
    return s.patch(at, "Node", "a", status={"conditions": [{"type": "Ready", "status": status}]})


def ends(run):
    return [(at, event.node, event.phase, event.rule) for at, event in run.events(DrainEnded)]


def starts(run):
    return [(at, event.node) for at, event in run.events(DrainStarted)]


def test_nodes_take_turns_and_each_is_returned(simulate):
    asked = maintain("1m", "a"), maintain("1m", "b"), s.annotate("1m", "a", {names.TERMINATE: "true"})
    run = simulate(s.policy(), NODES, *asked, maintain("10m", "a", None), duration="15m")
    assert starts(run) == [(s.minutes(1), "a"), (s.minutes(10), "b")]
    assert ends(run) == [(s.minutes(10), "a", "Done", "returned")]
    assert (run.nodes["a"].taints, run.nodes["a"].unschedulable, run.actions("terminate")) == ((), False, [])


def test_a_node_that_is_not_ready_is_not_returned_and_holds_the_next(simulate):
    steps = (
        maintain("1m", "a"),
        maintain("2m", "b"),
        ready("5m", "False"),
        maintain("6m", "a", None),
        ready("1h", "True"),
    )
    run = simulate(s.policy(), NODES, *steps, duration="2h")
    assert (ends(run), starts(run)[1]) == ([(s.hours(1), "a", "Done", "returned")], (s.hours(1), "b"))
    assert [event.blocker.kind for _, event in run.events(BlockerRaised)] == ["not-returned"]


def test_it_is_cancelled_if_withdrawn_before_the_node_is_drained(simulate):
    run = simulate(NODES, s.pdb("p", minAvailable=1), maintain("1m", "a"), maintain("5m", "a", None), duration="10m")
    assert ends(run) == [(s.minutes(5), "a", "Cancelled", "withdrawn")]


def test_it_keeps_to_windows_and_to_its_own_deadline(simulate):
    policy = s.policy(windows=[{"schedule": "0 2 * * *", "duration": "1h"}])
    run = simulate(policy, NODES, s.pdb("p", minAvailable=1), maintain("1m", "a", "10m"), duration="3h")
    assert run.times("delete") == [s.minutes(130) - s.seconds(30)]


def test_a_bad_value_is_named(simulate):
    [(_, deferred)] = simulate(NODES, maintain("1m", "a", "soon"), duration="5m").events(Deferred)
    assert (deferred.blocker.kind, deferred.blocker.name) == ("bad-annotation", names.MAINTENANCE)


def test_a_returned_node_that_is_later_removed_has_that_recorded(simulate):
    run = simulate(NODES, maintain("1m", "a"), maintain("5m", "a", None), s.delete("1h", "Node", "a"), duration="2h")
    assert [rule for *_, rule in ends(run)] == ["returned", "node-gone"]


def hooked(*hooks, deadline="true"):
    return s.policy(hooks=list(hooks)), NODES, s.drain("1m", "a", deadline, terminate=True)


def answer(at, name):
    return s.annotate(at, "a", {names.HOOK_PREFIX + name: None})


def test_hooks_hold_the_first_eviction_and_the_termination_one_at_a_time(simulate):
    hooks = [{"name": name, "before": before} for name, before in (("z", "Terminate"), ("x", "Drain"), ("y", "Drain"))]
    steps = answer("5m", "x"), s.stop_controller("6m", "3m"), answer("7m", "y"), answer("20m", "z")
    run = simulate(*hooked(*hooks), *steps, duration="1h")
    assert [(event.hook, event.on) for _, event in run.events(SetHook)] == [("x", True), ("y", True), ("z", True)]
    assert (run.times("evict"), run.times("terminate")) == ([s.minutes(9)], [s.minutes(20)])


@pytest.mark.parametrize(("before", "action"), [("Drain", "evict"), ("Terminate", "terminate")])
def test_a_hook_is_passed_over_after_its_timeout(simulate, before, action):
    run = simulate(*hooked({"name": "x", "before": before, "timeout": "10m"}), duration="1h")
    [(set_at, _), (passed_at, passed)] = run.events(SetHook)
    assert (passed.rule, passed_at, run.times(action)) == ("timeout", set_at + s.minutes(10), [passed_at])


@pytest.mark.parametrize("before", ["Drain", "Terminate"])
def test_no_hook_outlasts_the_deadline(simulate, before):
    run = simulate(*hooked({"name": "x", "before": before}, deadline="10m"), duration="1h")
    assert (run.events(SetHook)[-1][1].rule, run.times("terminate")) == ("deadline", [s.minutes(11)])


def test_a_cancelled_drain_takes_its_hook_off(simulate):
    run = simulate(*hooked({"name": "x", "before": "Drain"}), s.drain("5m", "a", None), duration="10m")
    assert (run.nodes["a"].annotations, run.actions("evict")) == ({}, [])


def test_a_node_that_waits_for_maintenance_and_expiry_is_deferred_once(simulate):
    policy = s.policy(expireAfter="2m", paused=True)
    run = simulate(policy, s.node("a"), maintain("1m", "a"), duration="5m")
    assert [event.reason for _, event in run.events(Deferred)] == ["Maintenance"]
