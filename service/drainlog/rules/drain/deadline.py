"""A drain's deadline, which follows the live policy, and the extra reasons that can bring it forward."""

from typing import NamedTuple

from drainlog.model import names
from drainlog.model.decisions import DeadlineSet, Decision, DrainEscalated, Phase
from drainlog.model.policy import Reason
from drainlog.model.units import Duration, Instant, format_duration, format_instant
from drainlog.rules.reasons.manual import requested
from drainlog.rules.reasons.spec import Cause
from drainlog.rules.start.budgets import tightest_budget, too_many_unhealthy
from drainlog.rules.start.eligibility import node_blocker
from drainlog.rules.table import ENFORCED, SPECS, Effect, case_of, grace_period
from drainlog.state.cluster import State
from drainlog.state.queue import Context, Topic
from drainlog.state.records import Drain, Node


class Deadline(NamedTuple):
    at: Instant
    source: str
    period: Duration


def escalate(state: State, node: Node, drain: Drain, causes: list[Cause], ctx: Context) -> list[Decision]:
    settings = node.policy.settings
    extra_reasons = {
        str(cause.reason): drain.extra_reasons.get(cause.reason, ctx.now)
        for cause in causes
        if cause.reason != drain.reason and case_of(cause.reason, settings).first_phase is not Phase.PROPOSED
        if _counts(state, node, drain, cause.reason, ctx)
    }
    enforced = Reason.EXPIRED in (drain.reason, *extra_reasons) and case_of(Reason.EXPIRED, settings) is ENFORCED
    if (extra_reasons, enforced) == (drain.extra_reasons, drain.enforced):
        return []
    evidence = {
        key: value for cause in causes if cause.reason in extra_reasons for key, value in cause.evidence.items()
    }
    return [
        DrainEscalated(
            node=node.name,
            node_uid=node.uid,
            rule="further-reason",
            evidence=evidence,
            extra_reasons=extra_reasons,
            enforced=enforced,
        )
    ]


def _counts(state: State, node: Node, drain: Drain, reason: Reason, ctx: Context) -> bool:
    """Whether an extra reason may bring the deadline forward, which it may if it could start a drain here."""
    if state.skewed:  # nothing new is believed, and nothing is taken back
        return reason in drain.extra_reasons
    case = case_of(reason, node.policy.settings)
    if case.budget is Effect.OWN_LIMIT:
        ctx.depend_on(Topic.POOL, node.policy.uid)
        if too_many_unhealthy(state.pools[node.policy.uid]) or case.spec.breaker in state.breakers(node.policy.uid).on:
            return False
    budget = tightest_budget(state, state.pools[node.policy.uid], reason) if case.budget is Effect.STOPS else None
    closed = budget is not None and budget.nodes.amount == 0 and reason not in drain.extra_reasons
    return not closed and node_blocker(state, node, case, ctx) is None


def policy_deadline(node: Node, reason: str, since: Instant) -> Deadline | None:
    period, field = grace_period(reason, node.policy.settings)
    source = f"{node.policy.title} {field}"
    if SPECS[reason].by_hand and (request := requested(node.fact)) and request.valid and request.replaces_period:
        period, source = request.period, f"Node/{node.name} {names.DRAIN}"
    return None if period is None else Deadline(since + period, source, period)


def own_deadline(node: Node, drain: Drain) -> Deadline | None:
    if drain.draining_at is None:
        return None
    clocks = [(drain.reason, drain.draining_at), *drain.extra_reasons.items()]
    options = (policy_deadline(node, reason, max(since, drain.draining_at)) for reason, since in clocks)
    return min(filter(None, options), default=None)


def record_deadline(
    node: Node, drain: Drain, deadline: Deadline | None, guarded: bool = False, queued: bool = False
) -> list[Decision]:
    """Records the deadline if it is not the one on record."""
    at, source, period = deadline or (None, "", None)
    recorded = (drain.deadline, drain.deadline_source, drain.period, drain.guarded, drain.queued)
    if (at, source, period, guarded, queued) == recorded:
        return []
    return [
        DeadlineSet(
            node=node.name,
            node_uid=node.uid,
            rule="grace-period",
            evidence={
                "deadline": None if at is None else format_instant(at),
                "period": format_duration(period),
                "source": source or None,
            },
            deadline=at,
            source=source,
            period=period,
            guarded=guarded,
            queued=queued,
        )
    ]
