"""A drain's deadline, which follows the live policy, and the extra reasons that can bring it forward."""

from typing import NamedTuple

from drainlog.model.decisions import CircuitBreaker, ClocksStopped, DeadlineSet, Decision, DrainEscalated
from drainlog.model.notices import Notice, emergencies
from drainlog.model.policy import Reason
from drainlog.model.units import Duration, Instant, format_duration, format_instant
from drainlog.rules.drain.context import Visit
from drainlog.rules.limits import in_force
from drainlog.rules.reasons.manual import requested
from drainlog.rules.start.eligibility import node_blocker, paused
from drainlog.rules.subjects import on_node
from drainlog.rules.table import ADOPTED, AT_RISK, IN_PLACE, SPECS, Case, case_of, grace_period
from drainlog.state.cluster import State
from drainlog.state.limits import LimitKind
from drainlog.state.queue import Context, Topic
from drainlog.state.records import Drain, Node


class Deadline(NamedTuple):
    at: Instant
    source: str
    period: Duration


def escalate(visit: Visit) -> list[Decision] | None:
    """Records the extra reasons that apply to a running drain, if they have changed."""
    node, drain, settings = visit.node, visit.drain, visit.node.policy.settings
    extra = {
        str(reason): drain.extra_reasons.get(reason, visit.ctx.now)
        for reason in visit.reasons
        if reason != drain.reason and _counts(visit.state, node, drain, case_of(reason, settings), visit.ctx)
    }
    enforced = any(case_of(reason, settings).enforced for reason in (drain.reason, *extra))
    if (extra, enforced) == (drain.extra_reasons, drain.enforced):
        return None
    evidence = {key: value for reason in extra for key, value in visit.reasons[reason].evidence.items()}
    return [
        DrainEscalated(
            **on_node(node), rule="further-reason", evidence=evidence, extra_reasons=extra, enforced=enforced
        )
    ]


def _counts(state: State, node: Node, drain: Drain, case: Case, ctx: Context) -> bool:
    """Whether an extra reason may bring the deadline forward, which it may if it could start a drain here."""
    if case is AT_RISK:
        return stated_time(node) is not None and not node.held
    if case.consolidates or case in (IN_PLACE, ADOPTED):  # these are never in a hurry
        return False
    reason = case.reason
    if state.skewed:  # nothing new is believed, and nothing is taken back
        return reason in drain.extra_reasons
    pool = state.pools[node.policy.uid]
    if case.repairs:
        ctx.depend_on(Topic.POOL, node.policy.uid)
        if in_force.too_many_unhealthy(pool) or CircuitBreaker.REPAIR in state.breakers(node.policy.uid).on:
            return False
    closed = in_force.forbidding(state, pool, case, (LimitKind.WINDOW, LimitKind.BUDGET))
    return not (closed and reason not in drain.extra_reasons) and node_blocker(state, node, case, ctx) is None


def stated_time(node: Node) -> Instant | None:
    """When the cloud takes the machine down for maintenance, if its notice says."""
    return notice.at if (notice := node.notice) and not notice.urgent else None


def policy_deadline(node: Node, reason: str, since: Instant) -> Deadline | None:
    period, field = grace_period(reason, node.policy.settings)
    source = f"{node.policy.title} {field}"
    annotation = SPECS[reason].annotation
    if annotation and (request := requested(node.fact, annotation)) and request.valid and request.replaces_period:
        period, source = request.period, f"Node/{node.name} {annotation}"
        if node.drain and reason in (clock := node.drain.deadline).asked_at:
            since = max(since, clock.asked_at[reason] + clock.lost.get(reason, 0))
    usual = None if period is None else Deadline(since + period, source, period)
    if reason == Reason.AT_RISK and node.notice and (at := stated_time(node)) and at > since:
        stated = Deadline(at, f"Node/{node.name} {node.notice.sign}", at - since)
        return min(stated, usual or stated)
    if usual is None:
        return None
    notices = emergencies(node.fact) if reason == Reason.INTERRUPTED else []
    return min((_by_notice(node, notice, since, usual) for notice in notices), default=usual)


def _by_notice(node: Node, notice: Notice, since: Instant, usual: Deadline) -> Deadline:
    """Gives the notice's own time, or else the usual period, counted from no earlier than when it appeared."""
    since = max(since, node.notices_seen.get(notice.key, since))
    # A time that had passed already is a typo or an old notice, since the machine is still here.
    if notice.at is None or notice.at <= since:
        return usual._replace(at=since + usual.period)
    return Deadline(notice.at, f"Node/{node.name} {notice.sign}", notice.at - since)


def follow_policy(visit: Visit) -> list[Decision] | None:
    """Keeps the deadline at the earliest that any of the drain's reasons gives."""
    node, drain, began = visit.node, visit.drain, visit.drain.draining_at
    assert began is not None
    clocks = [(drain.reason, began), *drain.extra_reasons.items()]
    if stopped := stop_clocks(visit.state, node, drain, {reason: reason for reason, _ in clocks}):
        return stopped
    options = (
        policy_deadline(node, reason, max(since, began) + drain.deadline.lost.get(reason, 0))
        for reason, since in clocks
        if reason not in drain.deadline.stopped
    )
    return record_deadline(node, drain, min(filter(None, options), default=None)) or None


def stop_clocks(state: State, node: Node, drain: Drain, clocks: dict[str, str]) -> list[Decision]:
    """Records which clocks, given with their reasons, stand still: all in a pause, and some outside their windows."""
    settings = node.policy.settings
    if not (node.paused or settings.windows or drain.deadline.stopped):
        return []

    def stands(clock: str, reason: str) -> bool:
        limit = None if settings.force_outside_windows else in_force.window_limit(state.pools[node.policy.uid], reason)
        if state.skewed:  # a wrong clock can tell neither whether a window is open nor how long a stop has lasted
            return limit is not None or clock in drain.deadline.stopped
        return in_force.closed(state, limit) is not None

    stopped = tuple(clock for clock, reason in sorted(clocks.items()) if node.paused or stands(clock, reason))
    if set(stopped) == drain.deadline.stopped.keys() and node.paused == (drain.deadline.paused_at is not None):
        return []
    rule = "running" if not stopped else "paused" if node.paused else "clock-skew" if state.skewed else "window"
    return [ClocksStopped(**on_node(node), rule=rule, reasons=stopped)]


def wait_while_paused(visit: Visit) -> list[Decision] | None:
    if (blocker := paused(visit.node)) is None:
        return None
    stopping = follow_policy(visit) if visit.drain.draining_at is not None else None
    return stopping or visit.blocked_by([blocker])


def record_deadline(
    node: Node, drain: Drain, deadline: Deadline | None, guarded: bool = False, queued: bool = False
) -> list[Decision]:
    """Records the deadline if it is not the one on record."""
    at, source, period = deadline or (None, "", None)
    recorded = (drain.deadline.at, drain.deadline.source, drain.deadline.period, drain.guard.on, drain.guard.queued)
    if (at, source, period, guarded, queued) == recorded:
        return []
    return [
        DeadlineSet(
            **on_node(node),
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
