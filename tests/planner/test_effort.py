"""When the planner runs, how far it gets, and that replay checks its plans."""

import highspy
import pytest
from msgspec.structs import replace

from drainlog.audit.replay import Replay
from drainlog.model.facts import NodeFact
from drainlog.model.log import GENESIS, seal
from drainlog.model.plans import PlanMade, Removal
from drainlog.model.units import MONEY
from drainlog.planner import search
from drainlog.planner.inputs import plan_input
from drainlog.planner.plan_state import PlanState
from drainlog.planner.pool import Pool, Proposal
from drainlog.state.assessments import ConsolidationStatus
from drainlog.state.cluster import State
from tests.planner.pools import MEDIUM, SIZES, SMALL, consolidating, loaded, plans, removed
from tests.scenario import DO_NOT_DISRUPT, minutes, patch, stop_controller


@pytest.mark.parametrize("count", [20, 400])
def test_the_one_node_that_can_go_is_found_by_the_first_search(simulate, count):  # karpenter#3305
    full = [part for number in range(count - 1) for part in loaded(f"n{number:03}", 3)]
    run = simulate(consolidating(), full, loaded("z", 0.6, 0.6), duration="2m")
    assert [removal.node for step in plans(run)[0].added for removal in step.removals] == removed(run) == ["z"]


def test_every_node_that_stays_has_its_reason(simulate):
    nodes = [part for number in range(30) for part in loaded(f"n{number}", 3)]
    kept = search.make_plan(plan_input(simulate(consolidating(), nodes, duration="1m").state), explain=True).kept
    assert [blocker.kind for blocker in kept.values()] == ["no-room"] * 30


def test_a_node_that_fits_on_no_machine_does_not_use_up_the_tries_of_every_step(simulate, monkeypatch):
    dear, ssd = {"cpu": 2, "price": 0.5}, {"disk": "ssd"}
    nodes = loaded("a", 1.5, labels=ssd, each={"nodeSelector": ssd}, **dear), loaded("b", 1.5, **dear)
    state = simulate(consolidating(offerings=[SMALL]), *nodes, duration="1s").state
    given = plan_input(state)
    quiet = {
        name: node._replace(status=ConsolidationStatus(None, False, True, True)) for name, node in given.nodes.items()
    }
    plan = PlanState(given._replace(nodes=quiet), False, lambda: None)
    monkeypatch.setattr("drainlog.planner.pool.MAX_REFUSALS", 1)
    monkeypatch.setattr("drainlog.planner.pool.MAX_REPLACEMENTS", 1)
    pool = Pool(plan, list(plan.nodes.values()))
    pool.carry_out(Proposal(pool.nodes, pool.offers * 2))
    assert plan.going() == ["b"]


def test_a_plan_says_how_far_it_is_from_the_solvers_bound(simulate):
    plan = plans(merger(simulate))[0]
    assert 0.17 * MONEY < plan.gain <= plan.bound < 0.19 * MONEY  # it saves 0.30, and its moves cost 20% of 0.60


def test_unchanged_cluster_is_not_searched_again_even_after_a_restart(simulate):
    run = simulate(consolidating(), loaded("a", 3), loaded("b", 3), stop_controller("1h", "1m"), duration="6h")
    assert len(plans(run)) == 1


def test_changed_cluster_is_searched_again(simulate):
    grows = patch("1h", "Node", "b", status={"allocatable": {"cpu": 8}})
    run = simulate(consolidating(), loaded("a", 3), loaded("b", 3), grows, duration="2h")
    assert (removed(run), run.times("taint")) == (["a"], [minutes(60.25)])


def test_new_offering_is_searched_for(simulate):
    sale = patch("1h", "DisruptionPolicy", "web", spec={"offerings": SIZES})
    assert removed(simulate(consolidating(offerings=[MEDIUM]), loaded("a", 1, kind=MEDIUM), sale, duration="2h")) == [
        "a"
    ]


def merger(simulate):
    nodes = [part for name in "abc" for part in loaded(name, 2.5, kind=MEDIUM)]
    return simulate(consolidating(offerings=SIZES), nodes, stop_controller("100s", "10s"))


def replayed(run, change=lambda event: event):
    """The chain is made anew, as by a forger who knows how."""
    replay, previous = Replay(State(), GENESIS), GENESIS
    for batch in run.simulation.controller.log:
        if records := seal([entry._replace(event=change(entry.event)) for entry in batch.entries], previous):
            previous = records[-1].hash
            replay.check_batch(records)
    return replay.report


def test_replay_confirms_plans(simulate):
    report = replayed(merger(simulate))
    assert (report.listed, report.breaks, report.unchecked) == ([], [], 0)


def test_replay_solves_nothing(simulate, monkeypatch):
    run = merger(simulate)
    monkeypatch.setattr(highspy, "Highs", None)
    assert replayed(run).listed == []


def to_nowhere(step):
    first, *others = step.removals
    first = replace(first, moves=tuple(replace(move, to="elsewhere") for move in first.moves))
    return replace(step, removals=(first, *others))


FORGERIES = {
    "a move to no node": to_nowhere,
    "a pod left out": lambda step: replace(step, removals=(replace(step.removals[0], moves=()), *step.removals[1:])),
    "a machine that is too small": lambda step: replace(step, offering=replace(step.offering, allocatable={"cpu": 1})),
    "a price that was not on offer": lambda step: replace(step, offering=replace(step.offering, price=1)),
    "a step that does not pay": lambda step: replace(step, removals=step.removals[:1]),
    "a node that is not there": lambda step: replace(step, removals=(*step.removals, Removal("x", "x"))),
    "a saving that is made up": lambda step: replace(step, price=10 * step.price),
}


@pytest.mark.parametrize("forgery", FORGERIES)
def test_replay_catches_a_forged_plan(simulate, forgery):
    def forge(event):
        return (
            replace(event, added=tuple(map(FORGERIES[forgery], event.added))) if isinstance(event, PlanMade) else event
        )

    first = replayed(merger(simulate), forge).listed[0]
    assert (first.kind, type(first.recorded)) == ("different", PlanMade)


def test_replay_catches_a_plan_for_a_node_that_was_protected(simulate):
    def protect(event):
        return (
            replace(event, annotations=DO_NOT_DISRUPT) if isinstance(event, NodeFact) and event.name == "c" else event
        )

    assert PlanMade in [type(each.recorded) for each in replayed(merger(simulate), protect).listed]
