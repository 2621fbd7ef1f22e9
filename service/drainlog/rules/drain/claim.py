"""The deadline on a node's NodeClaim: Karpenter's own, and the one that drainlog writes in its place."""

from drainlog.model import names
from drainlog.model.actions import WriteDeadline
from drainlog.model.claims import deadline_on
from drainlog.model.decisions import Decision
from drainlog.model.facts import NodeClaimFact
from drainlog.model.policy import Mode
from drainlog.model.units import MINUTE, SECOND, Duration, Instant, format_instant
from drainlog.rules.drain.deadline import Deadline
from drainlog.rules.pods import force
from drainlog.rules.pods.fate import Fate
from drainlog.rules.pods.verdict import Verdict
from drainlog.rules.retry import URGENT_BACK_OFF, may_send
from drainlog.rules.subjects import in_drain
from drainlog.state.cluster import State
from drainlog.state.queue import Context
from drainlog.state.records import Drain, Node

NODE_LAG: Duration = MINUTE  # a Node that outlives its NodeClaim by more is not going: a finalizer was taken off


def last_claim(node: Node, ctx: Context) -> NodeClaimFact | None:
    """Gives the node's claim. One that has gone still counts, if the node is going with it."""
    if node.claim or node.former_claim is None:
        return node.claim
    limit = node.claim_gone_at + NODE_LAG
    followed = any(at is not None and at < limit for at in (node.fact.deleted, node.removed_at))
    return node.former_claim if followed or not ctx.reached(limit) else None


def deletion_time(node: Node, claim: NodeClaimFact | None) -> Instant | None:
    times = (node.fact.deleted, claim.deleted if claim else None)
    return min((at for at in times if at is not None), default=None)


def their_deadline(node: Node, ctx: Context) -> Deadline | None:
    claim = last_claim(node, ctx)
    if claim is None or claim.deleted is None:
        return None
    period = claim.termination_grace_period
    by_spec = None if period is None else claim.deleted + period
    if (at := by_spec if node.their_deadline is None else node.their_deadline) is None:
        return None
    field = "terminationGracePeriod" if at == by_spec else names.CLAIM_DEADLINE
    return Deadline(at, f"NodeClaim/{claim.name} {field}", max(0, at - claim.deleted))


def delete_latecomers(state: State, node: Node, drain: Drain, awaited: list[Verdict], ctx: Context) -> list[Decision]:
    """Deletes on time the pods that land after drainlog deleted the claim. Karpenter would leave them one second."""
    if node.claim is None or not node.guardable:
        return []
    return force.forced_deletes(state, node, drain, awaited, ctx)


def write_deadline(state: State, node: Node, drain: Drain, awaited: list[Verdict], ctx: Context) -> list[Decision]:
    """Puts the deadline on the NodeClaim once it has passed, so that Karpenter stops waiting for pods and volumes.

    No sooner, since Karpenter keeps the earliest that it has seen: no hold or change of policy could take it back.
    """
    claim, deadline = node.claim, drain.deadline.at
    if deadline is None or not node.guardable:
        return withdraw_deadline(state, node, drain, ctx)
    if claim is None or claim.deleted is None or state.skewed:
        return []
    present = deadline_on(claim)
    if node.their_deadline is not None and node.their_deadline <= deadline:
        return withdraw_deadline(state, node, drain, ctx)
    if not ctx.reached(deadline):
        if present and present.at is None:  # Karpenter evicts nothing while it cannot read the value
            return _write(state, node, drain, ctx, None, basis=None)
        return [] if present and present.basis == deadline else withdraw_deadline(state, node, drain, ctx)
    if present is None and (theirs := their_deadline(node, ctx)) and theirs.at <= deadline:
        return []  # Karpenter is about to write that one
    # Karpenter gives a pod only the time that is left, so late pods are deleted first, and their grace is added.
    overdue = [v for v in awaited if v.fate is Fate.STOPPING or (v.force_at is not None and v.force_at <= ctx.now)]
    if (end := force.last_allowance_ends(state, drain, overdue)) is None:
        return []
    on_time = end <= deadline + SECOND // 2
    needed = deadline if on_time else end
    if present and present.basis == deadline and present.at is not None and present.at >= needed:
        return []
    return _write(state, node, drain, ctx, -(-needed // SECOND) * SECOND, basis=deadline)


def withdraw_deadline(state: State, node: Node, drain: Drain, ctx: Context) -> list[Decision]:
    """Puts back the deadline that drainlog's replaced, if any, once drainlog no longer stands behind its own.

    A running Karpenter goes on with it for the pods that it has seen. It lets go only for volumes, or at a restart.
    """
    present = deadline_on(node.claim) if node.claim else None
    if present is None or present.basis is None or drain.guard.queued or state.stored.leader.max_mode is Mode.OBSERVE:
        return []
    return _write(state, node, drain, ctx, node.their_deadline, basis=None)


def _write(
    state: State, node: Node, drain: Drain, ctx: Context, at: Instant | None, basis: Instant | None
) -> list[Decision]:
    assert node.claim is not None
    action = WriteDeadline(
        **in_drain(node, drain),
        rule="withdraw" if basis is None else "deadline",
        evidence={} if basis is None else {"deadline": format_instant(basis), "source": drain.deadline.source},
        claim=node.claim.name,
        claim_uid=node.claim.uid,
        deadline=at,
        basis=basis,
    )
    return [action] if may_send(state, action, ctx, URGENT_BACK_OFF, undoable=True) else []
