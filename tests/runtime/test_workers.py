import asyncio

import pytest

from drainlog.model.actions import Delete, Evict, SetMarks
from drainlog.model.decisions import Mark
from drainlog.model.facts import Kind
from drainlog.model.inputs import Outcome, Removed, Result
from drainlog.rules.actions import spec_of
from drainlog.runtime import workers
from drainlog.runtime.inbox import MOST_PER_TURN, Inbox


def action(kind, name, **more):
    return kind(node="a", node_uid="a", namespace="default", pod=name, pod_uid=name, rule="test", **more)


class Bench:
    """Workers whose evictions hang until they are released."""

    def __init__(self, monkeypatch):
        self.release, self.sent, self.unwanted = asyncio.Event(), [], set()
        self.answers = asyncio.Queue()
        for kind in (Evict, Delete):
            monkeypatch.setitem(workers.PERFORMERS, kind, self.perform)
        self.workers = workers.Workers(
            None, lambda a: a.pod not in self.unwanted, lambda _, send: send(), self.answer, set()
        )

    async def perform(self, _, request):
        self.sent.append(request.pod)
        if request.pod == "bug":
            raise KeyError
        if isinstance(request, Evict):
            await self.release.wait()
        return Outcome(Result.OK)

    def answer(self, request, answered):
        self.answers.put_nowait((request.pod, answered.outcome.result))


@pytest.fixture
async def bench(monkeypatch):
    bench = Bench(monkeypatch)
    task = asyncio.create_task(bench.workers.run())
    yield bench
    task.cancel()


async def test_a_forced_delete_passes_a_queue_of_hanging_evictions(bench):
    for number in range(500):
        bench.workers.submit(number, action(Evict, f"p{number}"))
    bench.workers.submit(500, action(Delete, "due", grace_seconds=1))

    assert await bench.answers.get() == ("due", Result.OK)
    assert len(bench.sent) == spec_of(action(Evict, "p")).at_once + 1


async def test_the_taint_of_a_drain_passes_a_queue_of_a_plans_soft_taints(monkeypatch):
    landed = asyncio.Event()

    async def perform(_, request):
        await (landed.wait() if Mark.PLANNED in request.add else asyncio.sleep(0))
        return Outcome(Result.OK)

    monkeypatch.setitem(workers.PERFORMERS, SetMarks, perform)
    answers = asyncio.Queue()
    crew = workers.Workers(
        None, lambda _: True, lambda _, send: send(), lambda request, _: answers.put_nowait(request.node), set()
    )
    for number in range(500):
        crew.submit(number, SetMarks(node=f"n{number}", node_uid="", rule="test", add=(Mark.PLANNED,)))
    crew.submit(500, SetMarks(node="due", node_uid="", rule="test", add=(Mark.TAINT,), remove=(Mark.PLANNED,)))
    task = asyncio.create_task(crew.run())
    assert await asyncio.wait_for(answers.get(), 10) == "due"
    task.cancel()


async def test_an_action_that_was_overtaken_in_the_queue_is_never_sent(bench):
    bench.unwanted.add("held")
    bench.workers.submit(1, action(Evict, "held"))
    assert (await bench.answers.get(), bench.sent) == (("held", Result.WITHDRAWN), [])


async def test_a_bug_in_one_action_is_its_outcome(bench):
    bench.workers.submit(1, action(Evict, "bug"))
    assert await bench.answers.get() == ("bug", Result.ERROR)


async def test_a_full_inbox_holds_the_watch_and_its_cursor_back():
    inbox, event = Inbox({}), Removed(Kind.POD, "p")
    await inbox.deliver(Kind.POD, [event] * MOST_PER_TURN, "1")
    held = asyncio.create_task(inbox.deliver(Kind.POD, [event], "2"))
    await asyncio.sleep(0)

    assert inbox.take() == ([event] * MOST_PER_TURN, {Kind.POD: "1"})
    await held
    assert inbox.take() == ([event], {Kind.POD: "2"})


async def test_a_flood_of_pods_comes_in_portions_and_holds_back_no_node():
    inbox, pod, node = Inbox({}), Removed(Kind.POD, "p"), Removed(Kind.NODE, "n")
    inbox.per_turn = 2
    flood = asyncio.create_task(inbox.deliver(Kind.POD, [pod] * 3, "1"))
    await asyncio.sleep(0)
    await inbox.deliver(Kind.NODE, [node], "2")

    assert inbox.take() == ([pod, pod, node], {Kind.NODE: "2"})
    await flood
    assert inbox.take() == ([pod], {Kind.NODE: "2", Kind.POD: "1"})
