"""Paces a drain's pods while they are steered, so that one which misses its node strands no other."""

from drainlog.model.decisions import Blocker, Move
from drainlog.rules.consolidation import staging
from drainlog.rules.consolidation.seating import in_order
from drainlog.rules.placement import reservations
from drainlog.rules.pods.evictions import in_planned_order
from drainlog.rules.pods.verdict import Verdict
from drainlog.state.cluster import State
from drainlog.state.queue import Context, Topic
from drainlog.state.records import Drain, MoveInFlight, Node
from drainlog.state.steering import BINDING_WAIT, in_flight


def one_for_each_workload(state: State, drain: Drain, due: list[Verdict], ctx: Context) -> set[str]:
    """Picks the pods that wait for a sibling's move. None waits into its last minute before a forced delete."""
    planned = {move.uid for move in drain.pods.moves}
    movers = [each for each in in_planned_order(drain, due) if each.pod.uid in planned and not each.pod.detached]
    turns = {move.workload: move.pod for move in _in_flight(state, ctx)} if movers else {}
    return {
        verdict.pod.uid
        for verdict in movers
        if turns.setdefault(verdict.pod.workload, verdict.pod.uid) != verdict.pod.uid
        if verdict.force_at is None or not ctx.reached(verdict.force_at - BINDING_WAIT)
    }


def held_back(
    state: State, node: Node, drain: Drain, due: list[Verdict], ctx: Context
) -> set[str] | tuple[Move, ...] | Blocker:
    """Picks the pods of a consolidation that must wait. If its moves no longer fit, it gives others or refuses."""
    left = {pod.uid: pod for pod in staging.left_on(state, node)}
    if left and (blocker := staging.stranded(state, drain, ctx)):
        return blocker
    due = [verdict for verdict in in_planned_order(drain, due) if verdict.pod.uid in left]
    # Until a successor is bound, nobody knows whose room it takes.
    if due and any(move.imminent or move.drain == drain.id for move in _in_flight(state, ctx)):
        return {verdict.pod.uid for verdict in due} - {move.pod for move in in_flight(state)}
    # One that its PDB still holds is only asked again.
    due = [verdict for verdict in due if not (verdict.refusals and staging.refused(state, verdict.pod))]
    later = one_for_each_workload(state, drain, due, ctx)
    if not (ready := [verdict.pod.uid for verdict in due if verdict.pod.uid not in later]):
        return later

    ctx.depend_on(Topic.ROOM)
    homes = reservations.hints_of(state, drain)
    pods = in_order(list(left.values()), homes)
    with staging.room_for(state, node, drain, pods) as seating:
        for kept in (homes, {}):  # the moves that still fit, or failing that none
            with seating.trial():
                if not isinstance(moves := seating.seat(pods, kept, explain=True), Blocker):
                    break
        else:
            return moves
        if any(move.to != homes.get(move.uid) for move in moves):
            made = (move for move in drain.pods.moves if move.uid not in left)
            return *made, *reservations.by_key(state, drain, moves)
        if staging.fit_in_any_order(seating, pods):
            return later
        # A pod may need one that is before it to have moved, as for its affinity.
        first = next((uid for uid in ready if seating.home_of(left[uid], homes)), ready[0])
    return later | set(ready) - {first}


def _in_flight(state: State, ctx: Context) -> list[MoveInFlight]:
    ctx.depend_on(Topic.IN_FLIGHT)
    return [move for move in in_flight(state) if not ctx.reached(move.until)]
