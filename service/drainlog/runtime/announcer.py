"""Announces committed decisions as Kubernetes Events. They are a courtesy: nothing waits for one, or repeats it."""

import asyncio
from contextlib import suppress

import structlog
from aiolimiter import AsyncLimiter

from drainlog.kube.announcements import Announcement, announce
from drainlog.kube.client import Api
from drainlog.model import decisions as d
from drainlog.model.blockers import blocker_text
from drainlog.model.facts import PodFact
from drainlog.model.inputs import Result
from drainlog.model.policy import Mode
from drainlog.model.units import MINUTE, Duration, Instant, format_instant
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
            reason = "DrainBlocked" if isinstance(decision, d.BlockerRaised) else "DrainDeferred"
            culprits = [p for p in state.pods(node.name) if (p.namespace, p.name) == (blocker.namespace, blocker.pod)]
            text = f"Node {node.name} waits for {blocker_text(blocker)}"
            on_node = Announcement(node.fact, reason, text, warning=True)
            return [on_node, *(on_node._replace(about=pod) for pod in culprits)]
        case d.PhaseChanged(phase=d.Phase.PREPARING) | d.DrainStarted(phase=d.Phase.PREPARING | d.Phase.DRAINING):
            own = node.drain is not None and node.drain.own
            return (
                [Announcement(node.fact, "DrainStarted", f"Reason: {node.drain.reason}")] if node.drain and own else []
            )
        case d.DeadlineSet(deadline=int(deadline)) if decision.guarded or (node.drain and node.drain.own):
            return [Announcement(node.fact, "DrainDeadline", f"{format_instant(deadline)}, from {decision.source}")]
        case d.DrainEnded(phase=d.Phase.CANCELLED) if node.last_drain and node.last_drain.own:
            written = node.last_drain.tainted_at is not None
            return [Announcement(node.fact, "DrainCancelled", f"Cause: {decision.rule}")] if written else []
        case d.Delete() if pod := state.of(PodFact).get(decision.pod_uid):
            past = f", overriding {' and '.join(decision.overrode)}" if decision.overrode else ""
            text = f"Deleting for the deadline of node {node.name}, with {decision.grace_seconds}s of grace{past}"
            return [Announcement(pod, "DeadlineReached", text, warning=True)]
        case d.Surge() if pod := state.of(PodFact).get(decision.pod_uid):
            text = f"Detaching from ReplicaSet {decision.replica_set}, to start a second pod before leaving {node.name}"
            return [Announcement(pod, "SurgeStarted", text)]
        case d.Unsurge() if pod := state.of(PodFact).get(decision.pod_uid):
            text = f"Giving the pod back to ReplicaSet {decision.replica_set}. Cause: {decision.rule}"
            return [Announcement(pod, "SurgeUndone", text, warning=decision.rule == "timeout")]
    return []


class Announcer:
    def __init__(self, api: Api) -> None:
        self._api = api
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

    async def run(self) -> None:
        limiter, complaint = AsyncLimiter(BURST, BURST / EVENTS_PER_SECOND), ""
        while True:
            announcement, at = await self._queue.get()
            await limiter.acquire()
            outcome = await announce(self._api, announcement, at)
            if outcome.result is Result.ERROR and outcome.message != complaint:
                log.warning("cannot write an Event", cause=(complaint := outcome.message))
