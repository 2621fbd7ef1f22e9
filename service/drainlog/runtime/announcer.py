"""Announces committed decisions as Kubernetes Events. They are a courtesy, and nothing waits for one."""

import asyncio
from collections.abc import Callable, Collection
from contextlib import suppress

import structlog
from aiolimiter import AsyncLimiter

from drainlog.kube.announcements import Announcement, announce
from drainlog.kube.client import Api
from drainlog.model import actions as a
from drainlog.model import decisions as d
from drainlog.model.blocker_catalogue import ONE_AT_A_TIME
from drainlog.model.blockers import blocker_text
from drainlog.model.facts import PodFact
from drainlog.model.inputs import Result
from drainlog.model.outlook import Outlook
from drainlog.model.policy import Mode
from drainlog.model.units import MINUTE, SECOND, Duration, Instant, format_instant
from drainlog.rules.pods.protection import DO_NOT_DISRUPT
from drainlog.runtime.pod_warnings import RETRY_AFTER, PodWarnings
from drainlog.state.cluster import State

log = structlog.get_logger()

EVENTS_PER_SECOND, BURST = 5, 25
MAX_WAITING = 200  # further ones are dropped; the log has them all
REPEAT_AFTER: Duration = 5 * MINUTE  # for one message about one object
_MAX_REMEMBERED = 10_000


def announcements(state: State, decision: d.Decision) -> list[Announcement]:
    node = state.node(decision.node, decision.node_uid) if isinstance(decision, d.NodeDecision) else None
    if node is None or node.policy.mode is Mode.OBSERVE:
        return []
    match decision:
        case d.BlockerRaised(blocker=blocker) | d.Deferred(blocker=d.Blocker() as blocker):
            if isinstance(decision, d.Deferred) and not blocker.pod:
                return []  # a budget holds many nodes at once, and nobody is to blame
            if blocker.kind == ONE_AT_A_TIME:
                return []
            reason = "DrainBlocked" if isinstance(decision, d.BlockerRaised) else "DrainDeferred"
            culprits = [p for p in state.pods(node.name) if (p.namespace, p.name) == (blocker.namespace, blocker.pod)]
            text = f"Node {node.name} waits for {blocker_text(blocker)}"
            on_node = Announcement(node.fact, reason, text, warning=True)
            return [on_node, *(on_node._replace(about=pod) for pod in culprits)]
        case d.PhaseChanged(phase=d.Phase.PREPARING) | d.DrainStarted(phase=d.Phase.PREPARING | d.Phase.DRAINING):
            if node.drain and node.drain.own:
                return [Announcement(node.fact, "DrainStarted", f"Reason: {node.drain.reason}")]
        case d.DeadlineSet(deadline=int(deadline)) if decision.guarded or (node.drain and node.drain.own):
            return [Announcement(node.fact, "DrainDeadline", f"{format_instant(deadline)}, from {decision.source}")]
        case d.Reprieved():
            until = format_instant(decision.until)
            return [Announcement(node.fact, "DrainDeadline", f"Overdue. Pods that can leave safely have until {until}")]
        case d.DrainEnded(phase=d.Phase.CANCELLED) if node.last_drain and node.last_drain.own:
            written = node.last_drain.progress.tainted_at is not None
            return [Announcement(node.fact, "DrainCancelled", f"Cause: {decision.rule}")] if written else []
        case a.Delete() if pod := state.of(PodFact).get(decision.pod_uid):
            past = f", overriding {' and '.join(decision.overrode)}" if decision.overrode else ""
            text = f"Deleting for the deadline of node {node.name}, with {decision.grace_seconds}s of grace{past}"
            return [Announcement(pod, "DeadlineReached", text, warning=True)]
        case a.Evict() if DO_NOT_DISRUPT in decision.overrode and (pod := state.of(PodFact).get(decision.pod_uid)):
            text = f"Evicting from node {node.name}, whose drain does not honour do-not-disrupt"
            return [Announcement(pod, "DoNotDisruptIgnored", text, warning=True)]
        case a.Surge() if pod := state.of(PodFact).get(decision.pod_uid):
            text = f"Detaching from ReplicaSet {decision.replica_set}, to start a second pod before leaving {node.name}"
            return [Announcement(pod, "SurgeStarted", text)]
        case a.Unsurge() if pod := state.of(PodFact).get(decision.pod_uid):
            text = f"Giving the pod back to ReplicaSet {decision.replica_set}. Cause: {decision.rule}"
            return [Announcement(pod, "SurgeUndone", text, warning=decision.rule == "timeout")]
    return []


class Announcer:
    def __init__(self, api: Api, now: Callable[[], Instant], only: Collection[str] = ()) -> None:
        """If `only` names any nodes, nothing is said of the others or their pods."""
        self._api, self._now, self._only = api, now, frozenset(only)
        self._warnings, self._warned = PodWarnings(), asyncio.Event()
        self._complaint = ""
        self._queue: asyncio.Queue[tuple[Announcement, Instant]] = asyncio.Queue(MAX_WAITING)
        self._said_at: dict[tuple[str, str], Instant] = {}

    def offer(self, state: State, decision: d.Decision, at: Instant) -> None:
        for announcement in announcements(state, decision):
            key = announcement.about.uid, announcement.message
            if key not in self._said_at or self._said_at[key] + REPEAT_AFTER <= at:
                if len(self._said_at) >= _MAX_REMEMBERED:
                    self._said_at.clear()
                self._said_at[key] = at
                with suppress(asyncio.QueueFull):
                    self._queue.put_nowait((announcement, at))

    def foresee(self, state: State, outlook: Outlook) -> None:
        self._warnings.update(state, outlook, self._now())
        self._warned.set()

    async def run(self) -> None:
        async with asyncio.TaskGroup() as tasks:
            for job in (self._send_decisions(), self._send_warnings(), self._renew_warnings()):
                tasks.create_task(job)

    async def _send_decisions(self) -> None:
        limiter = AsyncLimiter(BURST, BURST / EVENTS_PER_SECOND)
        while True:
            announcement, at = await self._queue.get()
            await limiter.acquire()
            await self._send(announcement, at)

    async def _send_warnings(self) -> None:
        """Has a rate of its own, since one drain's deadline makes an Event for each of its pods."""
        limiter = AsyncLimiter(BURST, BURST / EVENTS_PER_SECOND)
        while True:
            await self._warned.wait()
            self._warned.clear()
            while announcement := self._warnings.take(self._now()):
                if not await self._send(announcement, self._now()):
                    self._warnings.failed(announcement, self._now())
                await limiter.acquire()

    async def _renew_warnings(self) -> None:
        while True:
            await asyncio.sleep(RETRY_AFTER / SECOND)
            self._warnings.renew(self._now())
            self._warned.set()

    async def _send(self, announcement: Announcement, at: Instant) -> bool:
        if self._only and announcement.about.node_name() not in self._only:
            return True
        outcome = await announce(self._api, announcement, at)
        if outcome.result is Result.ERROR and outcome.message != self._complaint:
            self._complaint = outcome.message
            log.warning("cannot write an Event", cause=outcome.message)
        return outcome.result is Result.OK
