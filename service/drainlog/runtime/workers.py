"""Carries out committed actions. Each kind has a lane of its own, so a forced delete never queues behind evictions."""

import asyncio
from collections.abc import Awaitable, Callable
from typing import Any, NamedTuple

import structlog
from aiolimiter import AsyncLimiter

from drainlog import providers
from drainlog.kube import claims, writes
from drainlog.kube.client import Api
from drainlog.model import decisions
from drainlog.model.decisions import Action, Mark
from drainlog.model.inputs import Answered, Outcome, Result

log = structlog.get_logger()

BURST_SECONDS = 2  # a lane that has been idle may send this many seconds' worth at once


class Lane(NamedTuple):
    perform: Callable[[Api, Any], Awaitable[Outcome]]
    at_once: int
    per_second: int


# A plan marks thousands of nodes, and the taint of a drain must not wait for that.
LANES: dict[type[Action] | Mark, Lane] = {
    Mark.PLANNED: Lane(writes.set_marks, at_once=4, per_second=50),
    decisions.Delete: Lane(writes.delete_pod, at_once=32, per_second=200),
    decisions.Evict: Lane(writes.evict, at_once=24, per_second=50),
    decisions.SetMarks: Lane(writes.set_marks, at_once=8, per_second=50),
    decisions.SetConditions: Lane(writes.set_conditions, at_once=2, per_second=20),
    decisions.Terminate: Lane(providers.terminate, at_once=16, per_second=50),
    decisions.WriteDeadline: Lane(claims.write_deadline, at_once=4, per_second=50),
    decisions.Launch: Lane(providers.launch, at_once=4, per_second=10),
    decisions.Discard: Lane(providers.discard, at_once=2, per_second=10),
    decisions.ReportPolicy: Lane(writes.report_policy, at_once=1, per_second=5),
}


class Workers:
    """The queues are bounded by the rules, which keep one action pending for each pod or node and kind."""

    def __init__(self, api: Api, wanted: Callable[[Action], bool], answer: Callable[[Action, Answered], None]) -> None:
        self._api, self._wanted, self._answer = api, wanted, answer
        self._queues = {kind: asyncio.Queue[tuple[int, Action]]() for kind in LANES}
        self._closing = False

    def submit(self, position: int, action: Action) -> None:
        soft = isinstance(action, decisions.SetMarks) and action.add + action.remove == (Mark.PLANNED,)
        self._queues[Mark.PLANNED if soft else type(action)].put_nowait((position, action))

    async def run(self) -> None:
        async with asyncio.TaskGroup() as tasks:
            for kind, lane in LANES.items():
                limiter = AsyncLimiter(lane.per_second * BURST_SECONDS, BURST_SECONDS)
                for _ in range(lane.at_once):
                    tasks.create_task(self._work(lane, self._queues[kind], limiter))

    async def finish(self) -> None:
        """Withdraws what is queued, and waits for the answers to what has been sent."""
        self._closing = True
        for queue in self._queues.values():
            await queue.join()

    async def _work(self, lane: Lane, queue: asyncio.Queue[tuple[int, Action]], limiter: AsyncLimiter) -> None:
        while True:
            position, action = await queue.get()
            outcome = Outcome(Result.WITHDRAWN)
            if self._sendable(action):
                await limiter.acquire()
                if self._sendable(action):
                    outcome = await self._perform(lane, action)
            self._answer(action, Answered(position, outcome))
            queue.task_done()

    def _sendable(self, action: Action) -> bool:
        return not self._closing and self._wanted(action)

    async def _perform(self, lane: Lane, action: Action) -> Outcome:
        try:
            return await lane.perform(self._api, action)
        except Exception as error:  # one pod's trouble must not take every other deadline down with the process
            log.exception("an action failed unexpectedly", type=action.TYPE, subject=action.subject())
            return Outcome(Result.ERROR, message=f"internal error: {type(error).__name__}")
