"""When the planner is asked, and which policies get no new steps until the pods of the last have settled."""

from drainlog.model.decisions import Decision, Phase
from drainlog.model.facts import PodFact
from drainlog.model.plans import PlanRequested
from drainlog.model.policy import Reason
from drainlog.model.units import DAY, MINUTE, SECOND, Duration, Instant
from drainlog.rules.placement import reservations
from drainlog.rules.placement.availability import shortages
from drainlog.state.cluster import State
from drainlog.state.queue import Context, Topic
from drainlog.state.records import Drain, Node

AWAITED_FOR: Duration = 10 * MINUTE  # so that a drain that is stuck does not stop consolidation
RESETTLED_FOR: Duration = DAY
SHORTEST_PAUSE: Duration = 10 * SECOND  # between searches
PAUSE_PER_NODE: Duration = 30  # so that a large cluster's planner is idle most of the time
REST_PER_WORK, LONGEST_REST = 10, 5 * MINUTE  # and so is one whose solver works hard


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


def consolidations(state: State) -> list[tuple[Node, Drain]]:
    """Lists the open drains that carry out a plan, the oldest first."""
    return [(n, d) for n, d in reservations.open_drains(state) if d.own and d.reason == Reason.UNDERUTILIZED]


def under_way(state: State, ctx: Context) -> frozenset[str]:
    """Gives the UIDs of the policies that are in the middle of a plan."""
    found = {
        node.policy.uid
        for node, drain in consolidations(state)
        if drain.phase is not Phase.PROPOSED and not ctx.reached(drain.started_at + AWAITED_FOR)
    }
    pods = state.of(PodFact)
    for uid, at in state.stored.pods.resettled.items():
        if (pod := pods.get(uid)) and (node := state.nodes.get(pod.node)):
            settings = node.policy.settings
            quiet = max(settings.consolidate_after or 0, settings.consolidation_grace_period)
            if not ctx.reached(at + min(quiet, AWAITED_FOR)):
                found.add(node.policy.uid)
    return frozenset(found)


def decide_planning(state: State, ctx: Context) -> list[Decision]:
    plan, found = state.stored.plan, state.assessments
    if plan.request is not None or not (found.candidates or plan.steps):
        return []
    ctx.depend_on(Topic.ROOM)
    rest = min(LONGEST_REST, REST_PER_WORK * (plan.answered_at - plan.requested_at))
    if not ctx.reached(plan.answered_at + max(SHORTEST_PAUSE, PAUSE_PER_NODE * len(state.nodes), rest)):
        return []
    # The ends of a shortage, of a plan and of a rest are no events, and call for a new search all the same.
    checksum = found.checksum + sum(sold.until for sold in shortages(state, ctx).values())
    checksum += len(under_way(state, ctx)) + len(moved_lately(state, ctx))
    if plan.searched == (state.stored.room_version, checksum):
        return []
    return [PlanRequested(rule="cluster-changed", evidence={"sources": found.candidates}, status_checksum=checksum)]
