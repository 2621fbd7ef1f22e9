"""Folds decisions, most of which are about a drain."""

from msgspec.structs import replace

from drainlog.model import actions as a
from drainlog.model import decisions as d
from drainlog.model.plans import PlanRequested
from drainlog.model.policy import Reason
from drainlog.model.rows import BlockerRow, DecisionRow, DeferralRow, Deletion, DrainStateRow
from drainlog.model.units import MINUTE, Duration, Instant
from drainlog.state import (
    actions,
    cooldowns,
    displaced,
    found,
    groups,
    membership,
    missing,
    peers,
    plans,
    pods,
    rollouts,
    stalls,
    surges,
)
from drainlog.state.cluster import State
from drainlog.state.objects import REQUESTS, note_taint
from drainlog.state.persistent import Breakers
from drainlog.state.policies import price_of
from drainlog.state.projection import drain_row
from drainlog.state.queue import Topic
from drainlog.state.records import Drain, DrainMachines, DrainPods, Node

BEFORE_DRAINING = (d.Phase.PROPOSED, d.Phase.PREPARING)
BY_CORDON = ("cordon", "cordoned")  # the rules that start a drain of a node that someone else has cordoned
_MOST_KEPT = 16  # of the keys of replacements, for a node whose launches fail again and again
_QUICK_SUCCESSION: Duration = 10 * MINUTE


def decided(state: State, position: int, at: Instant, decision: d.Decision) -> None:
    node_name, subject = decision.node_name() or None, decision.subject() or None
    state.outbox.rows.append(
        DecisionRow(position, at, node_name, subject, decision.TYPE, decision.rule, decision.evidence)
    )
    if isinstance(decision, a.Action):
        actions.decided(state, position, at, decision)
    elif isinstance(decision, PlanRequested):
        plans.requested(state, position, at, decision)
    elif isinstance(decision, d.RolloutChanged):
        rollouts.changed(state, position, at, decision)
    elif isinstance(decision, d.CanaryJudged):
        rollouts.judged(state, decision)
    elif isinstance(decision, d.Stalled):
        stalls.changed(state, decision)
    elif isinstance(decision, d.PodBack):
        rollouts.pod_back(state, decision, at)
        missing.back(state, decision, at)
    elif isinstance(decision, d.PodSurvived):
        displaced.survived(state, decision.pod_uid)
    elif isinstance(decision, d.BreakerSet):
        _breaker_set(state, at, decision)
    elif isinstance(decision, d.NodeDecision) and (node := state.node(decision.node, decision.node_uid)):
        stalls.before_decision(state, node, decision, at)
        if isinstance(decision, d.Deferred):
            _deferred(state, node, position, at, decision)
        elif isinstance(decision, d.DrainStarted):
            _started(state, node, position, at, decision)
        elif isinstance(decision, d.DrainAttributed):
            _attributed(state, node, decision)
        elif node.drain:
            _drain_changed(state, node, node.drain, position, at, decision)
        elif isinstance(decision, d.DeadlineSet) and (ended := node.last_drain):
            ended.deadline.at, ended.deadline.source = decision.deadline, decision.source
            state.outbox.rows.append(drain_row(node, ended))
        state.touch_node(node)


def _started(state: State, node: Node, position: int, at: Instant, decision: d.DrainStarted) -> None:
    if node.drain:  # only when replay mixes recorded decisions with those of other rules
        _end(state, node, node.drain, at, d.Phase.CANCELLED, "superseded")
    began = at if decision.since is None else decision.since
    drain = node.drain = Drain(
        id=position,
        reason=decision.reason,
        actor=decision.actor,
        inferred=decision.inferred,
        policy=decision.policy,
        policy_uid=node.policy.uid,
        policy_title=node.policy.title,
        phase=decision.phase,
        started_at=began,
        phase_at=at,
        # In another's drain, only a pod that drainlog saw arriving is denied its whole allowance.
        draining_at=None if decision.phase in BEFORE_DRAINING else at,
        enforced=decision.enforced,
        machines=DrainMachines(price_of(node.fact, node.policy.settings), decision.saving, decision.replacements),
        pods=DrainPods(decision.moves, daemons=decision.daemons),
        rollout=decision.rollout,
        by_cordon=decision.rule in BY_CORDON,
    )
    if drain.reason == Reason.EMPTY:
        _note_saving(drain)
    _note_signature(node, drain)
    _end_deferral(state, node, at)
    plans.drain_started(state, node, decision)
    found.take_up(state, node, drain, at)
    groups.drain_started(state, drain)
    rollouts.drain_started(state, node, drain)
    if not drain.own:
        displaced.adopt(state, node, drain)
    elif drain.reason == Reason.DRIFTED:
        breakers = state.stored.pools.breakers.setdefault(node.policy.uid, Breakers())
        state.touch_pool(node.policy.uid)
        breakers.drift_began = at if breakers.drift_began is None else breakers.drift_began
    _phase_entered(state, node, at)


def _note_signature(node: Node, drain: Drain) -> None:
    for reason in drain.reasons:
        if drain.own and not drain.signature.by and reason in REQUESTS:
            drain.signature = node.fact.signatures.get(REQUESTS[reason], drain.signature)


def _note_saving(drain: Drain) -> None:
    """An empty node needs no replacement, so its whole price is saved, whoever removes it."""
    drain.machines.saving = drain.machines.price or 0 if drain.reason == Reason.EMPTY else 0


def _attributed(state: State, node: Node, decision: d.DrainAttributed) -> None:
    if drain := node.drain or node.last_drain:
        former_actor = drain.actor
        drain.reason, drain.actor, drain.inferred = decision.reason, decision.actor, decision.inferred
        drain.started_at = decision.since
        _note_saving(drain)
        displaced.adopt(state, node, drain, former_actor)
        state.outbox.rows.append(drain_row(node, drain))


def _drain_changed(state: State, node: Node, drain: Drain, position: int, at: Instant, decision: d.Decision) -> None:
    match decision:
        case d.BlockerRaised(blocker=blocker):
            about = (blocker.namespace or None, blocker.pod or None, blocker.kind, blocker.name or None)
            row = drain.blockers[blocker.key] = BlockerRow(position, drain.id, node.name, *about, blocker.figures, at)
            state.outbox.rows.append(row)
            rollouts.blocker_changed(state, node, row)
            if row.kind == "volume" and drain.progress.volumes_awaited_at is None:
                drain.progress.volumes_awaited_at = at
        case d.BlockerCleared():
            if cleared := drain.blockers.pop(decision.blocker, None):
                state.outbox.rows.append(replace(cleared, until=at))
                rollouts.blocker_changed(state, node, cleared)
        case d.DueChanged():
            drain.due = decision.due
            state.touch_pool(node.policy.uid)
        case d.PhaseChanged():
            left, drain.phase, drain.phase_at = drain.phase, decision.phase, at
            if drain.draining_at is None and decision.phase not in BEFORE_DRAINING:
                drain.draining_at = at
                plans.note_consolidation(state, drain, at)
            if decision.moves is not None:
                drain.pods.moves = decision.moves
            drain.progress.rested = drain.progress.rested or drain.phase is d.Phase.DRAINED
            rollouts.phase_entered(state, node, drain, at)
            _phase_entered(state, node, at, left)
        case d.Rerouted():
            drain.pods.moves = decision.moves
            state.room_changed()
        case d.DeadlineSet():
            drain.guard.since = drain.guard.since if drain.guard.on else at
            drain.deadline.at, drain.deadline.source = decision.deadline, decision.source
            drain.deadline.period, drain.guard.on, drain.guard.queued = (
                decision.period,
                decision.guarded,
                decision.queued,
            )
            state.queue.notify(Topic.NODES)
            if not drain.own:
                state.touch_pool(node.policy.uid)
            state.queue.notify(Topic.POOL, node.policy.uid)
        case d.Reprieved() if drain.deadline.at is not None:
            drain.deadline.reprieve = drain.deadline.at, decision.until
        case d.ClocksStopped():
            _note_pause(state, drain, at, paused=decision.rule == "paused")
            for reason in drain.deadline.stopped.keys() - set(decision.reasons):
                drain.deadline.lost[reason] = drain.deadline.lost.get(reason, 0) + at - drain.deadline.stopped[reason]
            since = at + min(0, state.stored.clock.skew) if state.skewed else at  # a fast clock waits for the true one
            drain.deadline.stopped = {reason: drain.deadline.stopped.get(reason, since) for reason in decision.reasons}
        case d.DrainEscalated():
            for reason in drain.extra_reasons.keys() - decision.extra_reasons.keys():
                drain.deadline.lost.pop(reason, None)
                drain.deadline.stopped.pop(reason, None)
            drain.extra_reasons, drain.enforced = decision.extra_reasons, decision.enforced
            _note_signature(node, drain)
        case d.GroupCleared():
            drain.machines.group, drain.machines.cleared_at = decision.group, at
            state.queue.notify(Topic.NODES)
        case d.DrainEnded():
            _end(state, node, drain, at, decision.phase, decision.rule)
            node.dismissed, node.refusal = decision.dismissed, decision.refusal
            if decision.back_off:
                node.backoff_count += 1
                node.left_alone_until = at + decision.back_off


def _note_pause(state: State, drain: Drain, at: Instant, paused: bool) -> None:
    """Moves the time-outs of the drain's hooks and surges by the time paused."""
    length = 0 if drain.deadline.paused_at is None else at - drain.deadline.paused_at
    drain.deadline.paused_at = at if paused else None
    for hook in drain.progress.hooks.values():
        hook.since += length
    for workload, surge in state.stored.workloads.surges.items():
        if surge.pod in drain.pods.surged:
            surge.until += length
            state.workload_changed(workload)


def _end(state: State, node: Node, drain: Drain, at: Instant, phase: d.Phase, cause: str) -> None:
    cooldowns.begin(state, node, at)
    left, drain.phase, drain.ended_at, drain.end_cause = drain.phase, phase, at, cause
    state.outbox.rows += [replace(row, until=at) for row in drain.blockers.values()]
    state.outbox.rows += [drain_row(node, drain), Deletion(DrainStateRow, (drain.id,))]
    drain.blockers = {}
    node.drain, node.last_drain = None, drain
    if phase is d.Phase.CANCELLED:
        node.kept = tuple(dict.fromkeys((*node.kept, *(r.key for r in drain.machines.replacements))))[-_MOST_KEPT:]
    else:
        missing.node_returned(state, node, drain, at)
        _use_up_kept(state, drain)
    groups.drain_ended(state, node, drain)
    for uid in (node.uid, *state.index.pods_on.get(node.name, ())):  # the next drain starts with no back-off
        if attempts := state.stored.attempts.get(uid):
            state.stored.attempts[uid] = {
                slot: attempt
                for slot, attempt in attempts.items()
                if attempt.pending
                or slot == a.SetMarks.TYPE
                or (uid != node.uid and attempt.may_have_landed and slot not in (a.Surge.SLOT, a.AnnounceOutage.TYPE))
            }
            state.recount_pod(uid)
    surges.drain_ended(state, drain)
    rollouts.phase_entered(state, node, drain, at)
    plans.drain_ended(state, node, drain, at)
    peers.drain_ended(node, at)
    for replacement in drain.machines.replacements:
        if state.replacement_ready(replacement.key):
            state.touch(state.destination(replacement.key))
            state.stored.machines.launches.pop(replacement.key, None)
    _phase_entered(state, node, at, left)


def _use_up_kept(state: State, drain: Drain) -> None:
    """Notes that kept replacements have taken the pods of another node, which has gone with none of its own."""
    if drain.machines.replacements or (pool := state.pools.get(drain.policy_uid)) is None:
        return
    homes = {move.to for move in drain.pods.moves}
    for source in [state.nodes[name] for name in pool.keeping]:
        source.kept = tuple(key for key in source.kept if state.destination(key) not in homes)
        membership.file_node(state, source)


def _phase_entered(state: State, node: Node, at: Instant, left: d.Phase | None = None) -> None:
    note_taint(node, at)
    if d.Phase.TERMINATING in (left, node.drain and node.drain.phase):
        pods.machine_changed(state, node.name, at)
    membership.file_node(state, node)
    state.room_changed()
    state.queue.notify(Topic.NODES)


def _deferred(state: State, node: Node, position: int, at: Instant, decision: d.Deferred) -> None:
    quick = node.deferral is not None and decision.blocker is not None and at < node.deferral.since + _QUICK_SUCCESSION
    node.deferral_changes = node.deferral_changes + 1 if quick else 0
    _end_deferral(state, node, at)
    if blocker := decision.blocker:
        about = (blocker.namespace or None, blocker.pod or None, blocker.kind, blocker.name or None)
        node.deferral = DeferralRow(position, node.name, decision.reason, *about, blocker.figures, at)
        node.deferral_key = f"{decision.reason} {blocker.key}"
        state.outbox.rows.append(node.deferral)


def _end_deferral(state: State, node: Node, at: Instant) -> None:
    if node.deferral:
        state.outbox.rows.append(replace(node.deferral, until=at))
    node.deferral, node.deferral_key = None, ""


def _breaker_set(state: State, at: Instant, decision: d.BreakerSet) -> None:
    breakers = state.stored.pools.breakers.setdefault(decision.policy_uid, Breakers())
    breakers.on = [breaker for breaker in breakers.on if breaker is not decision.breaker]
    if decision.on:
        breakers.on.append(decision.breaker)
    if decision.breaker is d.CircuitBreaker.REPAIR and not decision.on:
        breakers.repair_resumed = at
    elif decision.breaker is d.CircuitBreaker.UNDONE:
        breakers.joined = breakers.consolidated_at = None
        if decision.on:
            breakers.undone_until, breakers.backoff_count = decision.until, decision.backoff_count
    if pool := state.pools.get(decision.policy_uid):
        state.queue.add(pool.key)
        for name in pool.members:
            state.touch(name)
