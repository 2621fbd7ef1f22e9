"""Takes one of drainlog's own drains through its phases."""

from typing import NamedTuple

from drainlog.model import names
from drainlog.model.decisions import (
    Blocker,
    Decision,
    DrainEnded,
    Evidence,
    Phase,
    PhaseChanged,
    SetMarks,
    Terminate,
    WriteDeadline,
)
from drainlog.model.facts import PodFact
from drainlog.model.policy import Mode, ProviderType, Reason
from drainlog.model.units import SECOND, Duration
from drainlog.rules.blockers import record_blockers
from drainlog.rules.drain import deadline, preparing
from drainlog.rules.drain.cancel import cancellation, cancelled
from drainlog.rules.drain.marks import correct_marks
from drainlog.rules.drain.volumes import attached_volumes
from drainlog.rules.external.attribution import last_claim
from drainlog.rules.external.guard import write_deadline
from drainlog.rules.pods import evictions, force
from drainlog.rules.retry import failure, may_send
from drainlog.rules.start.eligibility import mode_blocker, skew_blocker
from drainlog.rules.table import causes
from drainlog.state.cluster import State
from drainlog.state.queue import Context
from drainlog.state.records import Drain, Node

KUBELET_WAIT: Duration = 4 * SECOND  # for kubelets to confirm that pods have stopped, once all grace has run out
LATEST_TERMINATION: Duration = 5 * SECOND  # after the deadline, however long minDrainTime is
TAINT_WAIT: Duration = 3 * SECOND  # a forced delete waits this long for the taint; an eviction waits for ever
_NAMED_PODS = 20  # in evidence

_PHASES = (Phase.DRAINING, Phase.DETACHING, Phase.DRAINED, Phase.TERMINATING)


class _Standing(NamedTuple):
    """The furthest phase that the drain may be in, and what keeps it from the next."""

    phase: Phase
    blockers: list[Blocker]


def _unasked(state: State, node: Node, drain: Drain) -> bool:
    """Whether a deletion now would be someone else's. A node that rests at Drained is waiting for just that."""
    termination = state.attempt(node.uid, Terminate.TYPE)
    return drain.phase is not Phase.DRAINED and not (termination and termination.may_have_landed)


def conclude(state: State, node: Node, drain: Drain, ctx: Context) -> Decision:
    """For a node that has gone, perhaps in the same batch as the deletion that the drain would have yielded to."""
    claim = last_claim(node, ctx)
    deleted = node.deleting or (claim is not None and claim.deleted is not None)
    if drain.draining_at is None or (deleted and _unasked(state, node, drain)):
        return cancelled(node, "yielded")
    return DrainEnded(node=node.name, node_uid=node.uid, rule="node-gone", phase=Phase.DONE)


def advance(state: State, node: Node, drain: Drain, ctx: Context) -> list[Decision]:
    termination = state.attempt(node.uid, Terminate.TYPE)
    if drain.phase is Phase.TERMINATING and termination and (termination.pending or termination.succeeded):
        blockers = failure(termination, "terminate")
        blockers += failure(state.attempt(node.uid, WriteDeadline.TYPE), "write the deadline")
        # Karpenter goes by the deadline on the claim, so there it still has to follow the policy.
        moved = deadline.record_deadline(node, drain, deadline.own_deadline(node, drain)) if node.claim else []
        awaited = evictions.awaited_pods(state, node, ctx)
        return moved or record_blockers(node, drain, blockers) or write_deadline(state, node, drain, awaited, ctx)
    if node.deleting and _unasked(state, node, drain):
        return [cancelled(node, "yielded")]
    applying = causes(state, node, ctx)
    if ended := cancellation(state, node, drain, applying):
        return [ended]
    if drain.phase is Phase.TERMINATING and (node.fact.held or node.policy.mode is not Mode.MANAGE):
        return record_blockers(node, drain, [mode_blocker(node) or Blocker("hold", names.HOLD)])
    if escalation := deadline.escalate(state, node, drain, applying, ctx):
        return escalation
    if drain.phase is Phase.PROPOSED:
        return preparing.confirm(state, node, drain, applying, ctx) or correct_marks(state, node, ctx)
    if drain.phase is Phase.PREPARING:
        return preparing.prepare(state, node, drain, applying, ctx) or correct_marks(state, node, ctx)
    return (
        deadline.record_deadline(node, drain, deadline.own_deadline(node, drain))
        or correct_marks(state, node, ctx)
        or _empty_and_release(state, node, drain, ctx)
    )


def _empty_and_release(state: State, node: Node, drain: Drain, ctx: Context) -> list[Decision]:
    awaited = evictions.awaited_pods(state, node, ctx)
    tainted = drain.tainted_at is not None
    may_force = tainted or ctx.reached((drain.draining_at or 0) + TAINT_WAIT)
    if may_force and (deletes := force.forced_deletes(state, node, drain, awaited, ctx)):
        return deletes

    standing = _standing(state, node, drain, awaited, ctx)
    if standing.phase is not drain.phase:
        now, target = _PHASES.index(drain.phase), _PHASES.index(standing.phase)
        phase = _PHASES[min(now + 1, target)]
        rule = "more-to-wait-for" if target < now else "deadline" if awaited else "clear"
        return [PhaseChanged(node=node.name, node_uid=node.uid, rule=rule, evidence=_left(awaited), phase=phase)]

    actions: list[Decision] = []
    if drain.phase is Phase.DRAINING and tainted:
        actions = evictions.due_evictions(state, node, drain, evictions.first_tier(drain, awaited), ctx)
    elif drain.phase is Phase.TERMINATING:
        actions = _terminate(state, node, drain, ctx)
    return record_blockers(node, drain, standing.blockers) + actions


def _standing(state: State, node: Node, drain: Drain, awaited: list[PodFact], ctx: Context) -> _Standing:
    def past_deadline(by: Duration) -> bool:
        return drain.deadline is not None and not state.skewed and ctx.reached(drain.deadline + by)

    skew = [blocker] if drain.deadline is not None and (blocker := skew_blocker(state)) else []
    if awaited:
        end = force.last_allowance_ends(state, drain, awaited)
        emptied = end is not None and not skew and ctx.reached(end + KUBELET_WAIT)
    else:
        emptied = True
    settled = drain.tainted_at is not None and ctx.reached(drain.tainted_at + node.policy.settings.min_drain_time)
    if not emptied or not (settled or drain.phase is not Phase.DRAINING or past_deadline(LATEST_TERMINATION)):
        marking = failure(state.attempt(node.uid, SetMarks.TYPE), "taint")
        return _Standing(Phase.DRAINING, evictions.pod_blockers(state, drain, awaited, ctx) + marking + skew)

    if (volumes := attached_volumes(state, node, awaited, ctx)) and not past_deadline(0):
        return _Standing(Phase.DETACHING, volumes + skew)

    provider = state.provider(node).type
    rests = drain.reason == Reason.MANUAL and node.fact.annotations.get(names.TERMINATE, "").lower() != "true"
    if rests or provider is ProviderType.NONE:
        return _Standing(Phase.DRAINED, [])
    if provider is ProviderType.KARPENTER and node.claim is None and drain.phase is not Phase.TERMINATING:
        return _Standing(Phase.DRAINED, [Blocker("no-nodeclaim")])
    may_still_run = not node.fact.ready and not node.fact.has_taint(names.OUT_OF_SERVICE_TAINT)
    if provider is ProviderType.DELETE_NODE and may_still_run:
        return _Standing(Phase.DRAINED, [Blocker("not-ready", names.OUT_OF_SERVICE_TAINT)])
    return _Standing(Phase.TERMINATING, failure(state.attempt(node.uid, Terminate.TYPE), "terminate"))


def _terminate(state: State, node: Node, drain: Drain, ctx: Context) -> list[Decision]:
    overdue = drain.deadline is not None and not state.skewed and ctx.reached(drain.deadline)
    pods = state.pods(node.name)
    action = Terminate(
        node=node.name,
        node_uid=node.uid,
        drain=drain.id,
        reason=drain.reason,
        rule="deadline" if overdue else "drained",
        evidence=_left([pod for pod in pods if not pod.terminal]),
        provider=state.provider(node),
        provider_id=node.fact.provider_id,
        claim=node.claim.name if node.claim else "",
        claim_uid=node.claim.uid if node.claim else "",
        deadline=drain.deadline,
        known_pods=None if overdue else tuple(pod.uid for pod in pods),
    )
    return [action] if may_send(state, action, ctx) else []


def _left(pods: list[PodFact]) -> Evidence:
    return {"podsLeft": len(pods), "left": tuple(pod.subject() for pod in pods[:_NAMED_PODS])} if pods else {}
