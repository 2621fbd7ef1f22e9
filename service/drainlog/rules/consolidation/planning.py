"""When the planner is asked."""

from drainlog.model.decisions import Decision
from drainlog.model.plans import PlanRequested
from drainlog.model.units import MINUTE, SECOND, Duration
from drainlog.rules.consolidation.progress import moved_lately, under_way
from drainlog.rules.placement.availability import shortages
from drainlog.state.cluster import State
from drainlog.state.queue import Context, Topic

SHORTEST_PAUSE: Duration = 10 * SECOND  # between searches
PAUSE_PER_NODE: Duration = 30  # so that a large cluster's planner is idle most of the time
REST_PER_WORK, LONGEST_REST = 10, 5 * MINUTE  # and so is one whose solver works hard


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
