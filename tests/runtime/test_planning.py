import asyncio
import threading

from drainlog.planner.inputs import plan_input
from drainlog.planner.search import make_plan
from drainlog.runtime import planning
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
