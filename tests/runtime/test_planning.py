import asyncio
import gc
import threading

from drainlog.planner.inputs import plan_input
from drainlog.planner.plan_state import PlanState
from drainlog.planner.search import make_plan
from drainlog.runtime import planning, turns
from tests.planner.pools import consolidating, loaded


async def test_planner_stands_still_while_it_gives_way_and_then_finds_the_same_plan(simulate, monkeypatch):
    snapshot = plan_input(simulate(consolidating(), loaded("a", 3), loaded("b", 3), duration="1m").state)
    now, slept, answers = [0.0], threading.Event(), asyncio.Queue()

    def sleep(seconds):
        now[0] += seconds
        slept.set()

    monkeypatch.setattr(planning, "monotonic", lambda: now[0])
    monkeypatch.setattr(planning, "sleep", sleep)
    planner = planning.Planner(answers.put_nowait)
    planner.submit(snapshot)
    assert (await answers.get(), slept.is_set()) == (make_plan(snapshot).made, False)
    planner.give_way()
    planner.submit(snapshot)
    assert (await answers.get(), now) == (make_plan(snapshot).made, [planning.GIVE_WAY_SECONDS])


def test_planner_can_give_way_in_the_snapshots_own_work(simulate):
    pauses, state = [], simulate(consolidating(), loaded("a", 3), duration="1m").state
    plan = PlanState(plan_input(state), False, lambda: pauses.append(None))
    pauses.clear()
    plan.snapshot.filter_for(state.pods("a")[0])
    assert pauses


def test_garbage_collection_is_put_off_but_not_for_ever():
    try:
        turns.put_off_collection(True)
        assert not gc.isenabled()
        garbage = [[] for _ in range(2 * turns.MOST_PUT_OFF * gc.get_threshold()[0])]
        turns.put_off_collection(True)
        assert garbage and gc.isenabled()
    finally:
        turns.put_off_collection(False)
