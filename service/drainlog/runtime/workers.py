"""Carries out committed actions. Each kind has its own queue, so a forced delete never waits behind evictions."""

import asyncio
from collections.abc import Awaitable, Callable
from functools import partial
from typing import Any

from aiolimiter import AsyncLimiter

from drainlog import providers
from drainlog.kube import announcements, claims, surge, writes
from drainlog.kube.client import Api
from drainlog.kube.outcomes import outcome_of
from drainlog.model import actions
from drainlog.model.actions import Action
from drainlog.model.inputs import Answered, Outcome, Result
from drainlog.rules.actions import SPECS, spec_of

BURST_SECONDS = 2  # a queue that has been idle may send this many seconds' worth at once

PERFORMERS: dict[type[Action], Callable[[Api, Any], Awaitable[Outcome]]] = {
    actions.AnnounceOutage: announcements.announce_outage,
    actions.Evict: writes.evict,
    actions.Delete: writes.delete_pod,
    actions.Surge: surge.surge,
    actions.Unsurge: surge.unsurge,
    actions.SetMarks: writes.set_marks,
    actions.SetConditions: writes.set_conditions,
    actions.SetHook: writes.set_hook,
    actions.Terminate: providers.terminate,
    actions.CheckGroup: providers.check,
    actions.Launch: providers.launch,
    actions.Discard: providers.discard,
    actions.WriteDeadline: claims.write_deadline,
    actions.ReportPolicy: writes.report_policy,
}


async def perform(api: Api, action: Action) -> Outcome:
    return await outcome_of(partial(PERFORMERS[type(action)], api, action))


class Workers:
    """Sends actions at their specs' rates. The rules bound the queues: one pending action for each target and slot.

    An action that has begun is a task in `in_flight`, and outlives the workers. An eviction charges the PDB before it
    deletes the pod, so to hang up on one can leave the pod in place, and its budget spent for two minutes.
    """

    def __init__(
        self,
        api: Api,
        wanted: Callable[[Action], bool],
        send: Callable[[Action, Callable[[], Awaitable[Outcome]]], Awaitable[Outcome]],
        answer: Callable[[Action, Answered], None],
        in_flight: set[asyncio.Task[None]],
    ) -> None:
        self._api, self._wanted, self._send, self._answer, self._in_flight = api, wanted, send, answer, in_flight
        self._queues = {spec: asyncio.Queue[tuple[int, Action]]() for spec in SPECS}
        self._closing = False

    def submit(self, position: int, action: Action) -> None:
        self._queues[spec_of(action)].put_nowait((position, action))

    async def run(self) -> None:
        async with asyncio.TaskGroup() as tasks:
            for spec, queue in self._queues.items():
                limiter = AsyncLimiter(spec.per_second * BURST_SECONDS, BURST_SECONDS)
                for _ in range(spec.at_once):
                    tasks.create_task(self._work(queue, limiter))

    async def answered(self, kind: type[Action]) -> None:
        """Waits until all actions of this kind have their answers."""
        for spec, queue in self._queues.items():
            if spec.type is kind:
                await queue.join()

    async def finish(self) -> None:
        """Withdraws what is queued, and waits for the answers to what has been sent."""
        self._closing = True
        for queue in self._queues.values():
            await queue.join()

    async def _work(self, queue: asyncio.Queue[tuple[int, Action]], limiter: AsyncLimiter) -> None:
        while True:
            position, action = await queue.get()
            if self._sendable(action):
                await limiter.acquire()
            self._in_flight.add(task := asyncio.create_task(self._carry_out(position, action)))
            task.add_done_callback(self._in_flight.discard)
            await asyncio.shield(task)
            queue.task_done()

    async def _carry_out(self, position: int, action: Action) -> None:
        outcome = Outcome(Result.WITHDRAWN)
        if self._sendable(action):
            outcome = await self._send(action, partial(perform, self._api, action))
        self._answer(action, Answered(position, outcome))

    def _sendable(self, action: Action) -> bool:
        return not self._closing and self._wanted(action)
