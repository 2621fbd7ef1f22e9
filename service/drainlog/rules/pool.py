"""Picks, among a policy's nodes that are due, those that start to drain, and says why the others wait."""

from collections.abc import Iterator
from contextlib import closing

from drainlog.model import names
from drainlog.model.decisions import Blocker, Decision, DrainStarted, Phase
from drainlog.model.policy import ROLLOUT_REASONS, Offering
from drainlog.rules.consolidation.checks import room_for_step
from drainlog.rules.consolidation.headroom import short_of_headroom
from drainlog.rules.drain.groups import checked_first
from drainlog.rules.external.guard import take_on
from drainlog.rules.limits.allowed import disruptions_allowed, not_its_turn, start_figures
from drainlog.rules.limits.cooldowns import cooling
from drainlog.rules.limits.in_force import windows_known
from drainlog.rules.limits.out import KEPT, still_out
from drainlog.rules.placement.capacity import Room, RoomSearch, find_room, stand_in
from drainlog.rules.placement.launchable import one_for_one
from drainlog.rules.placement.launches import earlier_replacement
from drainlog.rules.pods.lifelines import database_moving
from drainlog.rules.policy_status import report_status
from drainlog.rules.reasons.empty import is_empty
from drainlog.rules.retry import fault
from drainlog.rules.staleness import placement_waits
from drainlog.rules.stalls import report_stalls
from drainlog.rules.start import rollouts, waiting
from drainlog.rules.start.breakers import breaker_change, tripped
from drainlog.rules.start.control_plane import peer_down
from drainlog.rules.subjects import on_node
from drainlog.rules.table import CASES, ENFORCED, IN_PLACE, INTERRUPTED, MANUAL, Case
from drainlog.state.assessments import Due
from drainlog.state.cluster import State
from drainlog.state.pools import Pool
from drainlog.state.queue import Context
from drainlog.state.records import Node
from drainlog.state.workloads import daemon_name


def decide_pool(state: State, pool: Pool, ctx: Context) -> Iterator[Decision]:
    if breaker := breaker_change(state, pool, ctx) or rollouts.judge_canary(state, pool, ctx):
        yield breaker
        return
    serving = not state.stored.leader.only
    if serving and (taken := take_on(state, pool, ctx)):
        yield from taken
        return
    if not windows_known(state, pool):
        return
    yield from rollouts.report_progress(state, pool, ctx, opening=True)
    yield from _start_or_defer(state, pool, ctx)
    yield from report_stalls(state, pool, ctx)
    yield from rollouts.report_progress(state, pool, ctx)
    # Last, or a new generation would be reported as rolled out before its rollout opens.
    yield from report_status(state, pool, ctx) if serving else ()


def _start_or_defer(state: State, pool: Pool, ctx: Context) -> Iterator[Decision]:
    dues = state.assessments.due.get(pool.policy.uid, {})
    state.index.turn.spend(len(dues))  # sorting cannot pause
    queue = sorted((due.row, due.order, name, due) for name in dues for due in dues[name])
    last_rank = {name: rank for rank, _, name, _ in queue}
    prepared = {rank for rank, case in enumerate(CASES) if case.first_phase is Phase.PREPARING}
    resting = waiting.resting(state, [name for rank, _, name, _ in queue if rank in prepared], ctx)
    cooled = {cooldown.node_uid for cooldown in cooling(state, pool, ctx)} if queue else set()
    out = still_out(state, pool, ctx).involved if queue else set()
    blocked: dict[str, tuple[int, Blocker]] = {}  # by the first of each node's reasons
    shut: dict[tuple[object, ...], Blocker] = {}  # starting one drain never opens the way for another

    def defer(name: str) -> list[Decision]:
        node, (rank, blocker) = state.nodes[name], blocked.pop(name)
        undecided = name in resting and rank not in prepared  # its deferral for want of room stands
        return [] if node.drain or undecided else waiting.defer(node, CASES[rank].reason, blocker, ctx)

    with closing(RoomSearch(state)) as search:
        for rank, _, name, due in queue:
            state.index.turn.spend(1)
            node, case = state.nodes[name], CASES[rank]
            if node.drain or (name in resting and rank in prepared and due.blocker is None):
                continue
            try:
                coming = _coming(state, node, case)
                room: Room | Blocker | None = None
                own_place = node.uid in cooled, name in pool.unavailable, name in out, node.fact.in_turn
                alike = rank, due.back_since, *own_place, *_traits(node, coming)
                blocker = due.blocker or (peer_down(state, node, ctx) if case is IN_PLACE else None) or shut.get(alike)
                if blocker is None and (blocker := _pool_blocker(state, pool, node, due, coming, ctx)):
                    shut[alike] = blocker
                    room = _into_kept(state, pool, node, case, search, ctx) if blocker.kind == KEPT else None
                room = room or blocker or _room(state, node, case, search, ctx)
                if case.consolidates and isinstance(room, Room):
                    room = short_of_headroom(state, node, room.moves, room.replacements, ctx) or room
                found = _start(state, pool, node, case, room, ctx) if isinstance(room, Room) else room
            except Exception as error:  # one odd node must not stop the others of its pool
                found = fault(error, ctx)
            if isinstance(found, DrainStarted):
                yield found
                search.note_start(node, Room(found.moves, found.replacements))
            else:
                blocked.setdefault(name, (rank, found))
                if rank == last_rank[name]:
                    yield from defer(name)
    for name in list(blocked):
        yield from defer(name)


def _coming(state: State, node: Node, case: Case) -> Offering | None:
    """The machine that is sure to be Ready before the node goes, where a minimum makes that matter."""
    settings = node.policy.settings
    if not (settings.min_nodes or settings.min_nodes_per_zone):
        return None
    if one_for_one(node, case):
        if earlier_replacement(state, node):  # it is among the pool's nodes already
            return None
        return Offering("", {}, zone=node.fact.labels.get(names.ZONE, ""))
    step = state.planned_step(node.name) if case.spec.planned else None
    return step.offering if step and not step.key else None


def _traits(node: Node, coming: Offering | None) -> tuple[object, ...]:
    """All that the minimums and the order of a rollout ask of a node."""
    settings = node.policy.settings
    minimums = (node.fact.ready, node.initialized, node.fact.labels.get(names.ZONE), coming and coming.zone)
    return node.domain, minimums if settings.min_nodes or settings.min_nodes_per_zone else None


def _pool_blocker(
    state: State, pool: Pool, node: Node, due: Due, coming: Offering | None, ctx: Context
) -> Blocker | None:
    case = CASES[due.row]
    return (
        (not_its_turn(state, pool, node, ctx) if case is MANUAL and node.fact.in_turn else None)
        or (rollouts.out_of_turn(state, pool, node, case, ctx) if due.back_since is None else None)
        or tripped(state, pool, case)
        or database_moving(state, node, ctx)
        or disruptions_allowed(state, pool, case, ctx, node, coming, back_since=due.back_since).blocker
    )


def _room(state: State, node: Node, case: Case, search: RoomSearch, ctx: Context) -> Room | Blocker:
    if case.spec.planned:
        return room_for_step(state, node, ctx, search)
    if case is INTERRUPTED:
        return stand_in(state, node, ctx, search)
    if case is ENFORCED and state.provider(node).can_launch and not placement_waits(state):  # it starts either way
        return room if isinstance(room := find_room(state, node, ctx, search, reason=case.reason), Room) else Room()
    return find_room(state, node, ctx, search, one_for_one(node, case), case.reason) if case.must_fit else Room()


def _into_kept(state: State, pool: Pool, node: Node, case: Case, search: RoomSearch, ctx: Context) -> Room | None:
    """Finds room if the drain would use a kept replacement that is empty, and launch no other."""
    idle = {name for name in still_out(state, pool, ctx).kept if is_empty(state, state.nodes[name])}
    if not (idle and case.must_fit) or disruptions_allowed(state, pool, case, ctx, node, uses_kept=True).blocker:
        return None
    room = _room(state, node, case, search, ctx)
    uses = isinstance(room, Room) and not room.replacements and any(move.to in idle for move in room.moves)
    return room if isinstance(room, Room) and uses else None


def _start(state: State, pool: Pool, node: Node, case: Case, room: Room, ctx: Context) -> DrainStarted:
    cause = case.spec.detect(state, node, Context(ctx.now))
    assert cause is not None
    pods = state.index.node_pods(node.name).active
    daemons = {daemon_name(pod) for pod in pods if (pod.daemon or pod.mirror) and pod.ready}
    return DrainStarted(
        **on_node(node),
        rule=case.reason.lower(),
        evidence=cause.evidence | start_figures(state, pool, case),
        reason=case.reason,
        actor=names.DRAINLOG,
        phase=Phase.PREPARING if not case.must_fit and checked_first(state, node, case.reason) else case.first_phase,
        policy=pool.policy.name,
        enforced=case.enforced,
        replacements=room.replacements,
        moves=room.moves,
        saving=room.saving,
        rollout=case.reason in ROLLOUT_REASONS,
        daemons=tuple(sorted(daemons)) if case is IN_PLACE else (),
    )
