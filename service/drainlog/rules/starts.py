"""Picks, among a policy's nodes that are due, those that start to drain, and says why the others wait."""

from collections.abc import Iterator
from contextlib import closing

from drainlog.model import names
from drainlog.model.decisions import Blocker, Brake, BrakeSet, Decision, Deferred, DrainStarted, ReportPolicy
from drainlog.model.facts import PolicyFact
from drainlog.model.policy import Mode, Reason
from drainlog.model.units import MINUTE, SECOND, Duration
from drainlog.rules import budgets
from drainlog.rules.capacity import Room, Search, find_room
from drainlog.rules.consolidation import room_for_step
from drainlog.rules.guard import take_on
from drainlog.rules.planning import undone_brake
from drainlog.rules.reasons import causes, drift
from drainlog.rules.retry import may_send
from drainlog.rules.table import CASES, ENFORCED, Case, case_of
from drainlog.state.agenda import NODES, ROOM, When
from drainlog.state.cluster import Pool, State
from drainlog.state.records import Node

MAX_LOOKS_FOR_ROOM = 100
LOOK_TURN: Duration = 5 * SECOND
NEWBORN_FOR: Duration = 10 * MINUTE  # a node that is drifted at this age was born so


def decide_pool(state: State, pool: Pool, when: When) -> Iterator[Decision]:
    yield from _report(state, pool, when)
    if brake := _repair_brake(state, pool) or _drift_brake(state, pool, when) or undone_brake(state, pool, when):
        yield brake
        return
    if taken := take_on(state, pool, when):
        yield from taken
        return
    if not budgets.windows_known(state, pool):
        return

    settings = pool.policy.settings
    queue = sorted(
        (CASES.index(case_of(due.reason, settings)), due.order, name, due)
        for name, dues in state.agenda.due.get(pool.policy.uid, {}).items()
        for due in dues
    )
    resting = _resting(state, [name for _, _, name, due in queue if due.reason is Reason.DRIFTED], when)
    waiting: dict[str, tuple[Reason, Blocker]] = {}
    shut: dict[int, Blocker] = {}  # starting one drain never opens the way for another
    with closing(Search(state)) as search:
        for rank, _, name, due in queue:
            node, case = state.nodes[name], CASES[rank]
            if node.drain or (case.reason is Reason.DRIFTED and due.blocker is None and name in resting):
                continue
            verdict: Blocker | Room | None = due.blocker or shut.get(rank)
            if verdict is None and (verdict := budgets.pool_blocker(state, pool, case, proposing=True)):
                shut[rank] = verdict
            if verdict is None and case.reason is Reason.UNDERUTILIZED:
                verdict = room_for_step(state, node, when, search)
            elif verdict is None:
                verdict = find_room(state, node, when, search) if case.must_fit else Room()
            if isinstance(verdict, Blocker):
                waiting.setdefault(name, (due.reason, verdict))
            else:
                search.close()
                yield _start(state, pool, node, case, verdict, when)

    for name, (reason, blocker) in waiting.items():
        node = state.nodes[name]
        undecided = name in resting and reason is not Reason.DRIFTED  # its deferral for drift stands
        if node.drain is None and not undecided and node.deferral_key != f"{reason} {blocker.key}":
            yield Deferred(node=name, node_uid=node.uid, rule=blocker.kind, reason=reason, blocker=blocker)


def _resting(state: State, drifted: list[str], when: When) -> set[str]:
    """Of very many nodes whose pods had nowhere to go, those whose turn it is not.

    Looking for room for them all at every pod event would hold up the loop, and with it deadlines.
    """
    stuck = [name for name in drifted if (row := state.nodes[name].deferral) and row.kind == "no-room"]
    turns = -(-len(stuck) // MAX_LOOKS_FOR_ROOM)
    if turns <= 1:
        return set()
    when.follow(ROOM)
    turn = when.now // LOOK_TURN
    if turn <= state.memory.room_changed_at // LOOK_TURN + turns:
        when.reached((turn + 1) * LOOK_TURN)
    return set(stuck).difference(stuck[turn % turns :: turns])


def _start(state: State, pool: Pool, node: Node, case: Case, room: Room, when: When) -> DrainStarted:
    evidence = next(c.evidence for c in causes(state, node, When(when.now)) if c.reason is case.reason)
    return DrainStarted(
        node=node.name,
        node_uid=node.uid,
        rule=case.reason.lower(),
        evidence=evidence | budgets.budget_figures(state, pool, case),
        reason=case.reason,
        actor=names.DRAINLOG,
        phase=case.first_phase,
        policy=pool.policy.name,
        enforced=case is ENFORCED,
        replacements=room.replacements,
        moves=room.moves,
        saving=room.saving,
    )


def _repair_brake(state: State, pool: Pool) -> BrakeSet | None:
    on = budgets.too_many_unhealthy(pool)
    if on == (Brake.REPAIR in state.brakes(pool.policy.uid).on):
        return None
    limit = budgets.REPAIR_LIMIT.of(len(pool.members))
    return BrakeSet(
        policy=pool.policy.name,
        policy_uid=pool.policy.uid,
        brake=Brake.REPAIR,
        on=on,
        rule=Brake.REPAIR,
        evidence={"unhealthy": len(pool.sick), "limit": limit, "poolSize": len(pool.members)},
    )


def _drift_brake(state: State, pool: Pool, when: When) -> BrakeSet | None:
    """Replacing drifted nodes with drifted nodes would never end, whoever launches them."""
    policy, brakes = pool.policy, state.brakes(pool.policy.uid)
    if brakes.drift_began is None and Brake.DRIFT in brakes.on:
        return BrakeSet(policy=policy.name, policy_uid=policy.uid, brake=Brake.DRIFT, on=False, rule="policy-changed")
    if brakes.drift_began is None or Brake.DRIFT in brakes.on:
        return None
    when.follow(NODES)
    for name, dues in sorted(state.agenda.due.get(policy.uid, {}).items()):
        node = state.nodes[name]
        if not any(due.reason is Reason.DRIFTED for due in dues):
            continue
        newborn = brakes.drift_began < node.born and when.now < node.born + NEWBORN_FOR
        if node.fact.ready and (newborn or _is_replacement(state, node)):
            evidence = {"node": name} | (drift(node) or {})
            return BrakeSet(
                policy=policy.name,
                policy_uid=policy.uid,
                brake=Brake.DRIFT,
                on=True,
                rule=Brake.DRIFT,
                evidence=evidence,
            )
    return None


def _is_replacement(state: State, node: Node) -> bool:
    return any(state.destination(key) == node.name for key in state.memory.launches)


def _report(state: State, pool: Pool, when: When) -> Iterator[ReportPolicy]:
    fact = state.of(PolicyFact).get(pool.policy.uid)
    if fact is None or state.memory.ceiling is Mode.OBSERVE:
        return
    if (fact.reported_generation, fact.reported_error) != (fact.generation, pool.policy.problem):
        report = ReportPolicy(
            policy=fact.name, policy_uid=fact.uid, generation=fact.generation, error=pool.policy.problem, rule="status"
        )
        if may_send(state, report, when):
            yield report
