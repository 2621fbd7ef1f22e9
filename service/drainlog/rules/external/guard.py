"""Makes a deletion that someone else began end on time. It never taints, terminates or removes a finalizer."""

from drainlog.model.actions import WriteDeadline
from drainlog.model.decisions import Blocker, Decision, DrainEscalated, Phase
from drainlog.model.policy import KARPENTER_REASONS, Reason
from drainlog.model.units import SECOND, Duration, Instant
from drainlog.rules.drain import claim
from drainlog.rules.drain.deadline import Deadline, policy_deadline, record_deadline, stop_clocks
from drainlog.rules.external.attribution import UNKNOWN_REASON
from drainlog.rules.limits.cooldowns import cooldown_blocker, cooling
from drainlog.rules.limits.in_force import max_disrupted
from drainlog.rules.pods import detaching, evictions, force
from drainlog.rules.pods.fate import Fate
from drainlog.rules.pods.verdict import Verdict
from drainlog.rules.retry import failure
from drainlog.rules.start.eligibility import skew_blocker
from drainlog.rules.subjects import on_node
from drainlog.rules.table import grace_period
from drainlog.state.cluster import STUCK_AFTER, State
from drainlog.state.pools import Pool
from drainlog.state.queue import Context, Topic
from drainlog.state.records import Drain, Node

REASON_WAIT: Duration = 5 * SECOND  # after a deletion, for the watch that tells why
_CLOCK = "Guard"  # one for the whole drain, whose reason may yet be corrected


def note_their_deadline(node: Node, drain: Drain, ctx: Context) -> list[Decision]:
    """Records Karpenter's deadline for a node that went before the last of its claim was seen."""
    theirs = claim.their_deadline(node, ctx)
    if theirs is None or theirs.at == drain.deadline.at:
        return []
    sooner = drain.deadline.at is None or theirs.at < drain.deadline.at
    return record_deadline(node, drain, theirs) if sooner or drain.deadline.source.startswith("NodeClaim/") else []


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
    deletion = claim.deletion_time(node, node.claim)
    if deletion is None and node.claim is None and drain.deadline.at is not None and claim.last_claim(node, ctx):
        # The node's removal may be on its way, so the deadline stays on record. But nothing is being deleted now.
        return record_deadline(
            node, drain, Deadline(drain.deadline.at, drain.deadline.source, drain.deadline.period or 0)
        )
    guarding = node.guardable
    if deletion and (stopped := stop_clocks(state, node, drain, {_CLOCK: drain.reason})):
        return stopped
    enforced = guarding and node.policy.settings.enforce_expire_after and _expired(node, drain, ctx)
    if enforced != drain.enforced:
        return [DrainEscalated(**on_node(node), rule="enforce", extra_reasons={}, enforced=enforced)]
    ours = _policy_deadlines(node, drain, deletion, ctx) if guarding and deletion and not drain.deadline.stopped else []
    ours = [option._replace(at=option.at + drain.deadline.lost.get(_CLOCK, 0)) for option in ours if option]
    if guarding and deletion and node.hurried:
        ours.append(policy_deadline(node, Reason.INTERRUPTED, deletion))
    deadline = min(filter(None, [claim.their_deadline(node, ctx), *ours]), key=lambda option: option.at, default=None)
    if deadline is None or not guarding:
        return record_deadline(node, drain, deadline)
    # Deleting the pods of every stuck node at once, on the day that Guard is switched on, would be an outage.
    taken_on = drain.guard.on and drain.deadline.at is not None and drain.deadline.at <= max(ctx.now, deadline.at)
    at_once = taken_on or (
        ctx.now < deadline.at and not state.skewed and (drain.guard.on or not _cooling_down(state, node, ctx))
    )
    return record_deadline(node, drain, deadline, guarded=at_once, queued=not at_once)


def _cooling_down(state: State, node: Node, ctx: Context) -> bool:
    """Whether cool-downs fill `maxDisrupted`, as after a mistyped grace period. Then even a new drain queues."""
    ctx.depend_on(Topic.POOL, node.policy.uid)
    pool = state.pools[node.policy.uid]
    return len(cooling(state, pool, ctx)) >= max(1, max_disrupted(pool))


def _overdue_in_hand(state: State, policy_uid: str, ctx: Context) -> list[str]:
    """Names the overdue drains that Guard works on. One that outlasts every allowance gives up its place."""
    ctx.depend_on(Topic.NODES)
    return sorted(
        node.name
        for node in state.index.draining.values()
        if node.policy.uid == policy_uid and (drain := node.drain) and drain.guard.on and drain.phase is Phase.DRAINING
        if drain.deadline.at is not None and ctx.reached(drain.deadline.at)
        if not ctx.reached(max(drain.deadline.at, drain.guard.since) + (drain.deadline.period or 0) + STUCK_AFTER)
    )


def take_on(state: State, pool: Pool, ctx: Context) -> list[Decision]:
    """Takes on the oldest of the overdue drains that wait, if `maxDisrupted` allows one more."""
    queued = [
        (drain.deadline.at, node.name, node, drain)
        for name in pool.disrupted
        if (drain := (node := state.nodes[name]).drain) and drain.guard.queued and drain.deadline.at is not None
    ]
    if not queued or state.skewed:
        return []
    if len(_overdue_in_hand(state, pool.policy.uid, ctx)) + len(cooling(state, pool, ctx)) >= max_disrupted(pool):
        return []
    at, _, node, drain = min(queued, key=lambda entry: entry[:2])
    return record_deadline(node, drain, Deadline(at, drain.deadline.source, drain.deadline.period or 0), guarded=True)


def blockers(state: State, node: Node, drain: Drain, ctx: Context) -> list[Blocker]:
    found = failure(state.attempt(node.uid, WriteDeadline.TYPE), "write the deadline") if drain.guard.on else []
    if (drain.guard.on or drain.guard.queued) and (skew := skew_blocker(state)):
        return [*found, skew]
    if drain.guard.queued:
        ctx.depend_on(Topic.POOL, node.policy.uid)
        pool, busy = state.pools[node.policy.uid], _overdue_in_hand(state, node.policy.uid, ctx)
        if len(busy) >= max_disrupted(pool):
            found.append(Blocker("guard-queue", figures={"limit": max_disrupted(pool), "usedBy": tuple(busy[:5])}))
        elif (excess := len(busy) + len(cooldowns := cooling(state, pool, ctx)) - max_disrupted(pool)) >= 0:
            found.append(cooldown_blocker(pool, cooldowns, excess))
    return found


def enforce(state: State, node: Node, drain: Drain, awaited: list[Verdict], ctx: Context) -> list[Decision]:
    # The drain's own actor evicts a pod as soon as it can, so a surge helps only one that it cannot.
    stuck = [verdict for verdict in awaited if verdict.fate is Fate.SURGE and (verdict.refusals or verdict.protections)]
    surges = detaching.due_surges(state, node, drain, stuck, ctx)
    if not drain.guard.on:
        return claim.withdraw_deadline(state, node, drain, ctx) or surges
    actions = force.forced_deletes(state, node, drain, awaited, ctx) or surges
    if not actions and drain.enforced and not state.skewed:  # the drain's own actor evicts all the others
        protected = [verdict for verdict in evictions.first_tier(drain, awaited) if verdict.protections]
        actions = evictions.due_evictions(state, node, drain, protected, ctx)
    return actions or claim.write_deadline(state, node, drain, awaited, ctx)
