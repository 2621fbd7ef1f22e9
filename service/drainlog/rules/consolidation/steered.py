"""Paces a drain's pods while they are steered, so that one which misses its node strands no other."""

from collections.abc import Iterable

from drainlog.model.decisions import Blocker, Move
from drainlog.model.facts import NodeFact, PodFact
from drainlog.rules.consolidation import staging
from drainlog.rules.placement import reservations
from drainlog.rules.pods.evictions import in_planned_order
from drainlog.rules.pods.verdict import Verdict
from drainlog.scheduling.packing import largest_first
from drainlog.scheduling.ranking import Ranking, orders_to_try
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
    homes = _planned_homes(state, drain, left)
    with staging.room_for(state, node, list(left.values())) as ranking:
        with ranking.trial():
            fitting = _as_planned(ranking, left, homes)
        if len(fitting) < len(left):
            return _placed_anew(state, drain, ranking, left, fitting)
        if staging.fit_in_any_order(ranking, list(left.values())):
            return later
        # A pod may need one that is before it to have moved, as for its affinity.
        first = next((uid for uid in ready if _takes(ranking, homes[uid], left[uid])), ready[0])
    return later | set(ready) - {first}


def _in_flight(state: State, ctx: Context) -> list[MoveInFlight]:
    ctx.depend_on(Topic.IN_FLIGHT)
    return [move for move in in_flight(state) if not ctx.reached(move.until)]


def _planned_homes(state: State, drain: Drain, pods: dict[str, PodFact]) -> dict[str, NodeFact]:
    """Gives the destinations that still take pods, by pod UID and in the order of the moves."""
    planned = ((uid, state.nodes.get(name)) for uid, name in reservations.hints_of(state, drain).items())
    return {uid: home.fact for uid, home in planned if uid in pods and home and reservations.is_destination(home)}


def _takes(ranking: Ranking, home: NodeFact, pod: PodFact) -> bool:
    return ranking.snapshot.filter_for(pod).refusal(home) is None


def _as_planned(ranking: Ranking, pods: dict[str, PodFact], homes: dict[str, NodeFact]) -> dict[str, NodeFact]:
    """Puts each pod on its planned node if that still takes it, and gives those moves."""
    fitting = {}
    for uid, home in homes.items():
        if _takes(ranking, home, pods[uid]):
            ranking.put(pods[uid], home)
            fitting[uid] = home
    return fitting


def _placed_anew(
    state: State, drain: Drain, ranking: Ranking, pods: dict[str, PodFact], fitting: dict[str, NodeFact]
) -> tuple[Move, ...] | Blocker:
    """Finds other nodes for the pods whose moves no longer fit, or failing that for all."""
    for kept in (fitting, {}):
        for order in orders_to_try(largest_first(pod for uid, pod in pods.items() if uid not in kept)):
            with ranking.trial():
                state.snapshot.keep_preferences(steered=True)
                for uid, home in kept.items():
                    ranking.put(pods[uid], home)
                if (homeless := ranking.place(order)) is None:
                    return _moves(state, drain, [*(pods[uid] for uid in kept), *order])
                blocker = ranking.why_not(homeless)
    return blocker


def _moves(state: State, drain: Drain, placed: Iterable[PodFact]) -> tuple[Move, ...]:
    """Gives the moves that have been made, and then those of the pods as they are placed in this trial."""
    anew = {pod.uid: Move(pod.uid, pod.subject(), state.snapshot.node_of(pod.uid)) for pod in placed}
    made = [move for move in drain.pods.moves if move.uid not in anew]
    return *made, *reservations.by_key(state, drain, anew.values())
