"""Which policies are in the middle of a plan. Their pools get no new steps until the moved pods have settled."""

from drainlog.model.decisions import Phase
from drainlog.model.facts import PodFact
from drainlog.model.policy import Reason
from drainlog.model.units import DAY, MINUTE, Duration, Instant
from drainlog.rules.placement import reservations
from drainlog.state.cluster import State
from drainlog.state.queue import Context

AWAITED_FOR: Duration = 10 * MINUTE  # so that a drain that is stuck does not stop consolidation
RESETTLED_FOR: Duration = DAY


def pending_since(state: State, successor: PodFact) -> Instant:
    """Some owners make a successor only once its predecessor has gone."""
    return max(state.index.replacing[successor.uid].row.at, successor.created)


def moved_lately(state: State, ctx: Context) -> frozenset[str]:
    """Gives the UIDs of the successors of pods that consolidation has moved."""
    return frozenset(uid for uid, at in state.stored.pods.resettled.items() if not ctx.reached(at + RESETTLED_FOR))


def took_moved_pods(state: State, name: str) -> bool:
    """Whether a planned node has taken some in spite of its soft taint. They would move twice, so it has to stay.

    Once its step's machines are bought, it is too late for that.
    """
    step = state.planned_step(name)
    return step is not None and not step.key and has_pods_moved_since(state, name, step.since)


def has_pods_moved_since(state: State, name: str, since: Instant) -> bool:
    resettled = state.stored.pods.resettled
    return any(resettled.get(uid, 0) >= since for uid in state.index.pods_on.get(name, ()))


def under_way(state: State, ctx: Context) -> frozenset[str]:
    """Gives the policies' UIDs."""
    found = {
        node.policy.uid
        for node, drain in reservations.open_drains(state)
        if drain.own and drain.reason == Reason.UNDERUTILIZED and drain.phase is not Phase.PROPOSED
        if not ctx.reached(drain.started_at + AWAITED_FOR)
    }
    pods = state.of(PodFact)
    for uid, at in state.stored.pods.resettled.items():
        if (pod := pods.get(uid)) and (node := state.nodes.get(pod.node)):
            settings = node.policy.settings
            quiet = max(settings.consolidate_after or 0, settings.consolidation_grace_period)
            if not ctx.reached(at + min(quiet, AWAITED_FOR)):
                found.add(node.policy.uid)
    return frozenset(found)
