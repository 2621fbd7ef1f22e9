import asyncio
import gc
import subprocess
import sys
import threading

from drainlog.planner.inputs import plan_input
from drainlog.planner.plan_state import PlanState
from drainlog.planner.search import make_plan
from drainlog.runtime import planning, turns
from tests.planner.pools import consolidating, loaded
from tests.scenario import EXAMPLES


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


EXITS_IN_MID_SEARCH = """
import asyncio
from drainlog.planner import search
from drainlog.planner.inputs import plan_input
from drainlog.runtime import planning
from tests.planner.pools import *
from tests.scenario import simulate

def for_ever(given, pause):
    while True:
        search.make_plan(given, pause=pause)

async def main():
    planning.make_plan = for_ever
    planning.Planner(print).submit(given)
    await asyncio.sleep(0.3)

nodes = [part for n in range(12) for part in loaded(f"n{n}", 1 + n / 10, 0.7, kind=MEDIUM)]
given = plan_input(simulate(consolidating(offerings=SIZES), nodes, duration="31s").state)._replace(steps=[])
asyncio.run(main())
"""


def test_a_process_that_ends_in_mid_search_exits_cleanly():
    done = subprocess.run(
        [sys.executable, "-c", EXITS_IN_MID_SEARCH], capture_output=True, cwd=EXAMPLES.parent, timeout=60
    )
    assert (done.returncode, done.stderr) == (0, b"")


def test_garbage_collection_is_put_off_but_not_for_ever():
    try:
        turns.put_off_collection(True)
        assert not gc.isenabled()
        garbage = [[] for _ in range(2 * turns.MOST_PUT_OFF * gc.get_threshold()[0])]
        turns.put_off_collection(True)
        assert garbage and gc.isenabled()
    finally:
        turns.put_off_collection(False)
