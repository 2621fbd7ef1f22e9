"""When the planner is asked."""

from drainlog.model.decisions import Decision
from drainlog.model.plans import PlanRequested
from drainlog.model.units import SECOND, Duration
from drainlog.rules.consolidation.progress import MAX_NODES, moved_lately, under_way
from drainlog.rules.placement.availability import shortages
from drainlog.state.cluster import State
from drainlog.state.queue import Context, Topic

SHORTEST_PAUSE: Duration = 10 * SECOND  # between searches
PAUSE_PER_NODE: Duration = 30  # so that a large cluster's planner is idle most of the time


def decide_planning(state: State, ctx: Context) -> list[Decision]:
    plan, found = state.stored.plan, state.assessments
    if plan.request is not None or not (found.candidates or plan.steps):
        return []
    # The end of a shortage is no event, and calls for a new search all the same.
    checksum = found.checksum + sum(sold.until for sold in shortages(state, ctx).values())
    if len(state.nodes) <= MAX_NODES:  # and so do the end of a plan, and of a rest
        checksum += len(under_way(state, ctx)) + len(moved_lately(state, ctx))
    if not plan.unexamined:
        ctx.depend_on(Topic.ROOM)
        if plan.searched == (state.stored.room_version, checksum):
            return []
        if not ctx.reached(plan.answered_at + max(SHORTEST_PAUSE, PAUSE_PER_NODE * len(state.nodes))):
            return []
    rule = "resume" if plan.unexamined else "cluster-changed"
    return [PlanRequested(rule=rule, evidence={"sources": found.candidates}, status_checksum=checksum)]
