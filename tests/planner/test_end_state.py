"""Removals and replacements are planned as one end state, and carried out so that no pod is stranded."""

import pytest

from tests.planner.pools import (
    ANY_NUMBER,
    MEDIUM,
    SMALL,
    consolidating,
    launched,
    loaded,
    marked,
    moves,
    removed,
)
from tests.rules.incidents import endings
from tests.scenario import (
    DO_NOT_DISRUPT,
    annotate,
    apply,
    delete,
    deployment,
    minutes,
    offering,
    pod,
    seconds,
    stop_controller,
)

HUGE = offering("huge", 1.0, cpu=16)
SPLIT = [consolidating(offerings=[HUGE, SMALL, MEDIUM]), loaded("a", 3.5, 3.5, 1.5, kind=HUGE)]


def test_one_step_buys_several_machines(simulate):
    run = simulate(*SPLIT)
    assert (sorted(launched(run)), removed(run), len(moves(run))) == (["medium", "medium", "small"], ["a"], 3)
    assert min(run.times("evict")) > max(run.times("launch"))
    assert (run.summary.pending_pod_seconds, marked(run)) == (0, [])


@pytest.mark.parametrize("at", ["31s", "46s", "50s", "107s", "110s"])
def test_restart_buys_none_of_several_machines_twice(simulate, at):
    run = simulate(*SPLIT, stop_controller(at, "2m"))
    assert (run.summary.nodes_launched, len(run.nodes), len(moves(run)), marked(run)) == (3, 3, 3, [])


def test_machines_of_a_cancelled_step_are_removed(simulate):
    run = simulate(*SPLIT, annotate("1m", "a-1", DO_NOT_DISRUPT, "Pod"))
    assert (len(launched(run)), list(run.nodes), moves(run)) == (3, ["a"], [])


@pytest.mark.parametrize(("spec", "bought"), [({}, []), ({"movePrice": "5%"}, ["sale"]), ({"movePrice": "6%"}, [])])
def test_a_replacement_must_pay_for_its_moves(simulate, spec, bought):
    offerings = [MEDIUM, offering("sale", 0.19, cpu=4)]
    assert launched(simulate(consolidating(offerings=offerings, **spec), loaded("a", 3, kind=MEDIUM))) == bought


def test_node_that_took_moved_pods_stays_until_the_load_changes(simulate):
    """`c` could take everything, but it was not there when `a` was emptied onto `b`."""
    start = [consolidating(), loaded("a", 0.5), loaded("b", 0.5), deployment("shop", cpu="0.5", nodeName="b")]
    roomy = [apply("10m", part) for part in loaded("c", 0.1, cpu=8, pool=None)]
    assert removed(simulate(*start, *roomy)) == ["a"]
    run = simulate(*start, *roomy, delete("20m", "Deployment", "shop"))
    assert removed(run) == ["a", "b"] and run.times("terminate")[1] > minutes(20)


def tight():
    """`picky` can run only on `x`, where the scheduler would put `large` if that came first."""
    homes = [*loaded("x", 0.1, cpu=2, pool=None, labels={"disk": "ssd"}), *loaded("y", 0.5, cpu=2, pool=None)]
    picky = pod("picky", "a", cpu="1", owner="StatefulSet", stop_after="20s", nodeSelector={"disk": "ssd"})
    return [consolidating(), homes, loaded("a", 1.4, labels={"disk": "ssd"}), picky]


def test_pod_with_few_homes_is_bound_before_the_rest_follow(simulate):
    run = simulate(*tight())
    assert moves(run) == [("picky", "a", "x"), ("a-1", "a", "y")]
    assert run.times("evict")[1] >= run.times("evict")[0] + seconds(20)
    assert run.summary.pending_pod_seconds == 0


def test_drain_stops_if_the_room_of_its_remaining_pods_is_taken(simulate):
    run = simulate(*tight(), apply("1m", pod("intruder", "y", cpu="1", owner=None)))
    assert (moves(run), [cause for _, cause in endings(run)]) == ([("picky", "a", "x")], ["no-room"])
    assert (run.summary.pending_pod_seconds, marked(run)) == (0, [])


def test_stuck_drain_does_not_stop_its_pools_consolidation(simulate):
    stuck = loaded("a", 0.5, each={"finalizers": ["example.com/never"], "grace": 7200, "stop_after": None})
    spare = [apply("2m", part) for part in loaded("c", 0.2)]
    run = simulate(consolidating(**ANY_NUMBER), stuck, loaded("b", 1, 1), *spare, duration="30m")
    assert removed(run) == ["c"]
