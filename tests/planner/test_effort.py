"""When the planner runs, how far it gets, and that replay runs it again."""

from itertools import pairwise

from msgspec.structs import replace

from drainlog.audit.replay import Replay
from drainlog.model.log import GENESIS, seal
from drainlog.model.plans import PlanMade
from drainlog.planner import cost, search
from drainlog.planner.inputs import plan_input
from drainlog.state.cluster import State
from tests.planner.pools import MEDIUM, SIZES, consolidating, loaded, plans, removed
from tests.scenario import apply, minutes, patch, pod, stop_controller


def only_the_last_is_removable(count):
    """It has the most pods, so it is looked at last."""
    full = [part for number in range(count - 1) for part in loaded(f"n{number:03}", 3)]
    return [consolidating(), full, loaded("z", 0.6, 0.6)]


def test_search_resumes_until_every_node_is_examined(simulate, monkeypatch):  # karpenter#3305
    monkeypatch.setattr(search, "EFFORT", 40)
    run = simulate(*only_the_last_is_removable(300), duration="5m")
    left = [plan.unexamined for plan in plans(run)]
    left = left[: left.index(()) + 1]
    assert len(left) > 3 and "z" in left[0]
    assert all(set(after) < set(before) for before, after in pairwise(left))
    assert removed(run) == ["z"]


def test_search_finishes_in_a_cluster_that_never_rests(simulate, monkeypatch):
    monkeypatch.setattr(search, "EFFORT", 1)
    noise = [apply(f"{at}s", pod(f"noise-{at}", "n000")) for at in range(5, 120, 5)]
    assert removed(simulate(*only_the_last_is_removable(20), noise, duration="2m")) == ["z"]


def test_not_examined_and_cannot_be_removed_are_different_answers(simulate):
    nodes = [part for number in range(30) for part in loaded(f"n{number}", 3)]
    snapshot = plan_input(simulate(consolidating(), nodes, duration="1m").state)
    short, whole = search.make_plan(snapshot, effort=10), search.make_plan(snapshot)
    assert short.kept and short.made.unexamined
    assert sorted([*short.kept, *short.made.unexamined]) == sorted(snapshot.nodes)
    assert (whole.made.unexamined, len(whole.kept)) == ((), 30)
    assert {blocker.kind for blocker in whole.kept.values()} == {"no-room"}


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


def test_replay_catches_a_forged_plan(simulate):
    def misdirect(event):
        if not (isinstance(event, PlanMade) and event.added):
            return event
        [step] = event.added
        first, *others = step.removals
        first = replace(first, moves=tuple(replace(move, to="elsewhere") for move in first.moves))
        return replace(event, added=(replace(step, removals=(first, *others)),))

    report = replayed(merger(simulate), misdirect)
    assert [(m.kind, type(m.recorded)) for m in report.listed] == [("different", PlanMade)]


def test_replay_catches_a_changed_planner(simulate, monkeypatch):
    run = merger(simulate)
    monkeypatch.setattr(cost, "price_of", lambda fact, settings: None)
    first = replayed(run).listed[0]
    assert (first.kind, bool(first.recorded.added), first.replayed.added) == ("different", True, ())
