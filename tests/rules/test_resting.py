"""A drain that keeps its machine says Drained only once the pods have stopped."""

from drainlog.cli.follow import succeeded
from drainlog.model import names
from drainlog.model.facts import NodeFact
from tests.rules.incidents import SPARE, blockers, phases
from tests.scenario import apply, drain, minutes, node, patch, pod, policy, seconds, stop_controller

WORKER = [policy(), node("a"), SPARE, pod("worker", "a", grace=3600)]


def drained(run):
    return [at for at, phase in phases(run) if phase == "Drained"]


def test_it_waits_for_a_pod_that_keeps_its_first_grace_period(simulate):
    run = simulate(WORKER, drain("0s", "a"), drain("1m", "a", "5m"), duration="2h")
    assert [request.grace_seconds for request in run.actions("delete")] == [360]
    assert drained(run) == [minutes(60)]
    assert blockers(run) == [("still-running", "worker", minutes(6) + seconds(4), minutes(60))]


def test_it_gives_up_a_minute_after_the_first_grace_period(simulate):
    stuck = pod("worker", "a", grace=3600, stop_after="Never")
    run = simulate(WORKER[:-1], stuck, drain("0s", "a"), drain("1m", "a", "5m"), duration="2h")
    assert drained(run) == [minutes(61)]


def test_a_machine_that_is_to_go_does_so_at_the_deadline(simulate):
    run = simulate(WORKER, drain("0s", "a", terminate=True), drain("1m", "a", "5m", terminate=True), duration="2h")
    assert run.times("terminate") == [minutes(6) + seconds(4)]


def test_it_is_not_drained_while_a_pod_that_came_after_the_deadline_runs(simulate):
    late = [apply(at, pod(name, "a", app="pinned")) for at, name in (("10m", "first"), ("11m", "second"))]
    run = simulate(policy(), node("a"), drain("0s", "a", "5m"), late, duration="1h")
    assert "second" in run.pods
    assert phases(run)[-1] == (minutes(11), "Draining")


def test_a_new_drain_does_not_taint_a_node_that_still_says_drained(simulate):
    """A script that waits for both would go on with pods still there."""
    notice = patch("6m", "Node", "a", spec={"taints": [{"key": names.SPOT_TAINT, "effect": "NoSchedule"}]})
    meanwhile = stop_controller("5m", "2m"), apply("6m", pod("late", "a", owner=None)), notice
    run = simulate(policy(interruption={}), node("a"), drain("1m", "a"), *meanwhile, duration="7m10s")
    later = [fact for at, fact in run.events(NodeFact, "a") if at > minutes(5)]
    assert later[-1].has_taint(names.DISRUPTED_TAINT)
    assert not any(succeeded(fact, terminate=False) for fact in later)
