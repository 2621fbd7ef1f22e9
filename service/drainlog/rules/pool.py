"""Picks, among a policy's nodes that are due, those that start to drain, and says why the others wait."""

from collections.abc import Iterator
from contextlib import closing

from drainlog.model import names
from drainlog.model.decisions import Blocker, Decision, Deferred, DrainStarted, ReportPolicy
from drainlog.model.facts import PolicyFact
from drainlog.model.policy import Mode, Reason
from drainlog.model.units import SECOND, Duration
from drainlog.rules.consolidation.checks import room_for_step
from drainlog.rules.external.guard import take_on
from drainlog.rules.placement.capacity import Room, RoomSearch, find_room
from drainlog.rules.retry import may_send
from drainlog.rules.start import budgets
from drainlog.rules.start.breakers import breaker_change
from drainlog.rules.subjects import on_node
from drainlog.rules.table import CASES, ENFORCED, Case, case_of
from drainlog.state.cluster import State
from drainlog.state.pools import Pool
from drainlog.state.queue import Context, Topic
from drainlog.state.records import Node

MAX_LOOKS_FOR_ROOM = 100
LOOK_TURN: Duration = 5 * SECOND


def decide_pool(state: State, pool: Pool, ctx: Context) -> Iterator[Decision]:
    yield from _report(state, pool, ctx)
    if breaker := breaker_change(state, pool, ctx):
        yield breaker
        return
    if taken := take_on(state, pool, ctx):
        yield from taken
        return
    if not budgets.windows_known(state, pool):
        return

    settings = pool.policy.settings
    queue = sorted(
        (CASES.index(case_of(due.reason, settings)), due.order, name, due)
        for name, dues in state.assessments.due.get(pool.policy.uid, {}).items()
        for due in dues
    )
    resting = _resting(state, [name for _, _, name, due in queue if due.reason is Reason.DRIFTED], ctx)
    waiting: dict[str, tuple[Reason, Blocker]] = {}
    shut: dict[tuple[int, bool], Blocker] = {}  # starting one drain never opens the way for another
    with closing(RoomSearch(state)) as search:
        for rank, _, name, due in queue:
            node, case = state.nodes[name], CASES[rank]
            if node.drain or (case.reason is Reason.DRIFTED and due.blocker is None and name in resting):
                continue
            alike = rank, budgets.has_place(pool, node)
            verdict: Blocker | Room | None = due.blocker or shut.get(alike)
            if verdict is None and (verdict := budgets.pool_blocker(state, pool, node, case, ctx, proposing=True)):
                shut[alike] = verdict
            if verdict is None and case.spec.planned:
                verdict = room_for_step(state, node, ctx, search)
            elif verdict is None:
                verdict = find_room(state, node, ctx, search) if case.must_fit else Room()
            if isinstance(verdict, Blocker):
                waiting.setdefault(name, (due.reason, verdict))
            else:
                search.close()
                yield _start(state, pool, node, case, verdict, ctx)

    for name, (reason, blocker) in waiting.items():
        node = state.nodes[name]
        undecided = name in resting and reason is not Reason.DRIFTED  # its deferral for drift stands
        if node.drain is None and not undecided and node.deferral_key != f"{reason} {blocker.key}":
            yield Deferred(**on_node(node), rule=blocker.kind, reason=reason, blocker=blocker)


def _resting(state: State, drifted: list[str], ctx: Context) -> set[str]:
    """Picks the nodes to skip this time, if very many have pods with nowhere to go.

    Looking for room for them all at every pod event would hold up the loop, and with it deadlines.
    """
    stuck = [name for name in drifted if (row := state.nodes[name].deferral) and row.kind == "no-room"]
    turns = -(-len(stuck) // MAX_LOOKS_FOR_ROOM)
    if turns <= 1:
        return set()
    ctx.depend_on(Topic.ROOM)
    turn = ctx.now // LOOK_TURN
    if turn <= state.stored.room_changed_at // LOOK_TURN + turns:
        ctx.reached((turn + 1) * LOOK_TURN)
    return set(stuck).difference(stuck[turn % turns :: turns])


def _start(state: State, pool: Pool, node: Node, case: Case, room: Room, ctx: Context) -> DrainStarted:
    cause = case.spec.detect(state, node, Context(ctx.now))
    assert cause is not None
    return DrainStarted(
        **on_node(node),
        rule=case.reason.lower(),
        evidence=cause.evidence | budgets.budget_figures(state, pool, case),
        reason=case.reason,
        actor=names.DRAINLOG,
        phase=case.first_phase,
        policy=pool.policy.name,
        enforced=case is ENFORCED,
        replacements=room.replacements,
        moves=room.moves,
        saving=room.saving,
    )


def _report(state: State, pool: Pool, ctx: Context) -> Iterator[ReportPolicy]:
    fact = state.of(PolicyFact).get(pool.policy.uid)
    if fact is None or state.stored.max_mode is Mode.OBSERVE:
        return
    if (fact.reported_generation, fact.reported_error) != (fact.generation, pool.policy.problem):
        report = ReportPolicy(
            policy=fact.name, policy_uid=fact.uid, generation=fact.generation, error=pool.policy.problem, rule="status"
        )
        if may_send(state, report, ctx):
            yield report
