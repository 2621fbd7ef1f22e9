"""Makes a deletion that someone else began end on time. It never taints, terminates or removes a finalizer."""

from drainlog.model import names
from drainlog.model.claims import deadline_on
from drainlog.model.decisions import Blocker, Decision, DrainEscalated, Phase, WriteDeadline
from drainlog.model.facts import PodFact
from drainlog.model.policy import KARPENTER_REASONS, Mode, Reason
from drainlog.model.units import SECOND, Duration, Instant, format_instant
from drainlog.rules.drain.deadline import Deadline, policy_deadline, record_deadline
from drainlog.rules.external.attribution import UNKNOWN_REASON, last_claim
from drainlog.rules.pods import evictions, force, protection
from drainlog.rules.retry import URGENT_BACK_OFF, failure, may_send
from drainlog.rules.start.budgets import max_disrupted
from drainlog.rules.start.eligibility import skew_blocker
from drainlog.rules.table import grace_period
from drainlog.state.cluster import STUCK_AFTER, State
from drainlog.state.pools import Pool
from drainlog.state.queue import Context, Topic
from drainlog.state.records import Drain, Node

REASON_WAIT: Duration = 5 * SECOND  # after a deletion, for the watch that tells why


def _deletion(node: Node) -> Instant | None:
    times = (node.fact.deleted, node.claim.deleted if node.claim else None)
    return min((at for at in times if at is not None), default=None)


def _may_guard(node: Node) -> bool:
    return node.policy.mode is not Mode.OBSERVE and not node.fact.held and _deletion(node) is not None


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


def note_their_deadline(node: Node, drain: Drain, ctx: Context) -> list[Decision]:
    """Records Karpenter's deadline for a node that went before the last of its claim was seen."""
    theirs = their_deadline(node, ctx)
    if theirs is None or theirs.at == drain.deadline:
        return []
    outdated = drain.deadline is None or theirs.at < drain.deadline or drain.deadline_source.startswith("NodeClaim/")
    return record_deadline(node, drain, theirs) if outdated else []


def _expired(node: Node, drain: Drain, ctx: Context) -> bool:
    return drain.reason == Reason.EXPIRED or (node.expires_at is not None and ctx.reached(node.expires_at))


def _reason_may_follow(node: Node, drain: Drain) -> bool:
    """Whether a watch that is behind may yet show a reason that has a grace period of its own."""
    by_reason = node.policy.settings.termination_grace_period_by_reason
    if drain.reason == Reason.MANUAL:
        return bool(by_reason) and node.claim is not None and node.claim.deleted is None
    return drain.reason == UNKNOWN_REASON and any(reason in by_reason for reason in KARPENTER_REASONS)


def _policy_deadlines(node: Node, drain: Drain, deletion: Instant, ctx: Context) -> list[Deadline | None]:
    """Lists the deadlines that the policy gives. An inferred `Unhealthy` gets the usual period, and not none."""
    found: list[Deadline | None] = []
    if drain.enforced and node.expires_at is not None:  # a further reason, with a clock of its own
        found.append(policy_deadline(node, Reason.EXPIRED, max(deletion, node.expires_at)))
    if _reason_may_follow(node, drain) and not ctx.reached(deletion + REASON_WAIT):
        return found
    settings = node.policy.settings
    if drain.reason in (*KARPENTER_REASONS, Reason.EXPIRED, Reason.MANUAL):
        period, field = grace_period(drain.reason, settings)
    else:
        period, field = settings.termination_grace_period, "terminationGracePeriod"
    return found if period is None else [*found, Deadline(deletion + period, f"{node.policy.title} {field}", period)]


def review(state: State, node: Node, drain: Drain, ctx: Context) -> list[Decision]:
    """Keeps the deadline on record up to date, and whether drainlog is the one to enforce it."""
    deletion = _deletion(node)
    if deletion is None and node.claim is None and drain.deadline is not None and last_claim(node, ctx):
        # The node's removal may be on its way, so the deadline stays on record. But nothing is being deleted now.
        return record_deadline(node, drain, Deadline(drain.deadline, drain.deadline_source, drain.period or 0))
    guarding = _may_guard(node)
    enforced = guarding and node.policy.settings.enforce_expire_after and _expired(node, drain, ctx)
    if enforced != drain.enforced:
        return [DrainEscalated(node=node.name, node_uid=node.uid, rule="enforce", extra_reasons={}, enforced=enforced)]
    ours = _policy_deadlines(node, drain, deletion, ctx) if guarding and deletion else []
    deadline = min(filter(None, [their_deadline(node, ctx), *ours]), key=lambda option: option.at, default=None)
    if deadline is None or not guarding:
        return record_deadline(node, drain, deadline)
    # Deleting the pods of every stuck node at once, on the day that Guard is switched on, would be an outage.
    taken_on = drain.guarded and drain.deadline is not None and drain.deadline <= max(ctx.now, deadline.at)
    at_once = taken_on or (ctx.now < deadline.at and not state.skewed)
    return record_deadline(node, drain, deadline, guarded=at_once, queued=not at_once)


def _overdue_in_hand(state: State, policy_uid: str, ctx: Context) -> list[str]:
    """Names the overdue drains that Guard works on. One that outlasts every allowance gives up its place."""
    ctx.depend_on(Topic.NODES)
    return sorted(
        node.name
        for node in state.index.draining.values()
        if node.policy.uid == policy_uid and (drain := node.drain) and drain.guarded and drain.phase is Phase.DRAINING
        if drain.deadline is not None and ctx.reached(drain.deadline)
        if not ctx.reached(max(drain.deadline, drain.guarded_at) + (drain.period or 0) + STUCK_AFTER)
    )


def take_on(state: State, pool: Pool, ctx: Context) -> list[Decision]:
    """Takes on the oldest of the overdue drains that wait, if `maxDisrupted` allows one more."""
    queued = [
        (drain.deadline, node.name, node, drain)
        for name in pool.disrupted
        if (drain := (node := state.nodes[name]).drain) and drain.queued and drain.deadline is not None
    ]
    if not queued or state.skewed or len(_overdue_in_hand(state, pool.policy.uid, ctx)) >= max_disrupted(pool):
        return []
    at, _, node, drain = min(queued, key=lambda entry: entry[:2])
    return record_deadline(node, drain, Deadline(at, drain.deadline_source, drain.period or 0), guarded=True)


def blockers(state: State, node: Node, drain: Drain, ctx: Context) -> list[Blocker]:
    found = failure(state.attempt(node.uid, WriteDeadline.TYPE), "write the deadline") if drain.guarded else []
    if (drain.guarded or drain.queued) and (skew := skew_blocker(state)):
        return [*found, skew]
    if drain.queued:
        ctx.depend_on(Topic.POOL, node.policy.uid)
        pool, busy = state.pools[node.policy.uid], _overdue_in_hand(state, node.policy.uid, ctx)
        if len(busy) >= max_disrupted(pool):
            found.append(Blocker("guard-queue", figures={"limit": max_disrupted(pool), "usedBy": tuple(busy[:5])}))
    return found


def enforce(state: State, node: Node, drain: Drain, awaited: list[PodFact], ctx: Context) -> list[Decision]:
    if not drain.guarded:
        return _withdraw(state, node, drain, ctx)
    actions = force.forced_deletes(state, node, drain, awaited, ctx)
    if not actions and drain.enforced and not state.skewed:  # the drain's own actor evicts all the others
        protected = [pod for pod in evictions.first_tier(drain, awaited) if protection.pod_protection(pod, ctx)]
        actions = evictions.due_evictions(state, node, drain, protected, ctx)
    return actions or write_deadline(state, node, drain, awaited, ctx)


def write_deadline(state: State, node: Node, drain: Drain, awaited: list[PodFact], ctx: Context) -> list[Decision]:
    """Puts the deadline on the NodeClaim, so that Karpenter ends the drain even if drainlog is down by then."""
    claim, deadline = node.claim, drain.deadline
    if deadline is None or not _may_guard(node):
        return _withdraw(state, node, drain, ctx)
    if claim is None or claim.deleted is None or state.skewed:
        return []
    present = deadline_on(claim)
    if node.their_deadline is not None and node.their_deadline <= deadline:
        return _withdraw(state, node, drain, ctx)
    if present is None and (theirs := their_deadline(node, ctx)) and theirs.at <= deadline:
        return []  # Karpenter is about to write that one
    # Karpenter gives a pod only the time that is left, so late pods are deleted first, and their grace is added.
    overdue = [pod for pod in awaited if pod.deleted is not None or ctx.now >= deadline - force.allowance(pod, drain)]
    if (end := force.last_allowance_ends(state, drain, overdue)) is None:
        return []
    on_time = end <= deadline + SECOND // 2
    needed = deadline if on_time else end
    if present and present.basis == deadline and present.at is not None and present.at >= needed:
        return []
    return _write(state, node, drain, ctx, -(-needed // SECOND) * SECOND, basis=deadline)


def _withdraw(state: State, node: Node, drain: Drain, ctx: Context) -> list[Decision]:
    """Puts back the deadline that drainlog's replaced, if any, once drainlog no longer stands behind its own."""
    present = deadline_on(node.claim) if node.claim else None
    if present is None or present.basis is None or drain.queued or state.stored.max_mode is Mode.OBSERVE:
        return []
    return _write(state, node, drain, ctx, node.their_deadline, basis=None)


def _write(
    state: State, node: Node, drain: Drain, ctx: Context, at: Instant | None, basis: Instant | None
) -> list[Decision]:
    assert node.claim is not None
    action = WriteDeadline(
        node=node.name,
        node_uid=node.uid,
        drain=drain.id,
        reason=drain.reason,
        rule="withdraw" if basis is None else "deadline",
        evidence={} if basis is None else {"deadline": format_instant(basis), "source": drain.deadline_source},
        claim=node.claim.name,
        claim_uid=node.claim.uid,
        deadline=at,
        basis=basis,
    )
    return [action] if may_send(state, action, ctx, URGENT_BACK_OFF, undoable=True) else []
