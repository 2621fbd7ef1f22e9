"""The deadline rule: when a pod is deleted past whatever protects it, with how much grace, and when waiting ends."""

from drainlog.model.decisions import Decision, Delete, Evict, Evidence
from drainlog.model.facts import PodFact
from drainlog.model.units import SECOND, Duration, Instant, format_duration, format_instant
from drainlog.rules.pods import protection
from drainlog.rules.pods.evictions import refused_by_pdb
from drainlog.rules.retry import URGENT_BACK_OFF, may_send
from drainlog.state.cluster import State
from drainlog.state.queue import Context
from drainlog.state.records import Drain, Node

# A pod is seen to turn terminating a moment after the request, which is no reason to shorten its grace.
_OVERRUN_TOLERATED: Duration = SECOND


def allowance(pod: PodFact, drain: Drain) -> Duration:
    return allowance_within(pod, drain.period)


def allowance_within(pod: PodFact, period: Duration | None) -> Duration:
    own = pod.grace_seconds * SECOND
    return own if period is None else min(own, period)


def forced_deletes(state: State, node: Node, drain: Drain, awaited: list[PodFact], ctx: Context) -> list[Decision]:
    deadline = drain.deadline
    if deadline is None or state.skewed:
        return []
    decisions: list[Decision] = []
    for pod in awaited:
        # One that keeps coming back is stopped once, in time. Its successors would only be deleted in a loop.
        if pod.uid in drain.returning and state.stored.bound_at[pod.uid] >= deadline - allowance(pod, drain):
            continue
        evidence: Evidence = {"deadline": format_instant(deadline), "allowance": format_duration(allowance(pod, drain))}
        overrode: tuple[str, ...]
        if pod.deleted is None:
            if not ctx.reached(due_at := deadline - allowance(pod, drain)):
                continue
            grace, rule, overrode = (
                _grace(state, pod, drain, deadline, ctx.now),
                "deadline",
                _overrides(state, pod, ctx),
            )
            evidence["late"] = format_duration(ctx.now - max(due_at, state.stored.bound_at[pod.uid]))
        else:
            since = state.stored.terminating_at[pod.uid]
            grace, rule, overrode = _grace(state, pod, drain, deadline, since), "outlasts-deadline", ("grace",)
            ends_at = since + pod.deletion_grace_seconds * SECOND
            if grace >= pod.deletion_grace_seconds or ends_at <= deadline + _OVERRUN_TOLERATED:
                continue
            evidence["terminatingSince"] = format_instant(since)
        action = Delete(
            node=node.name,
            node_uid=node.uid,
            drain=drain.id,
            reason=drain.reason,
            namespace=pod.namespace,
            pod=pod.name,
            pod_uid=pod.uid,
            overrode=overrode,
            grace_seconds=grace,
            rule=rule,
            evidence=evidence,
        )
        if may_send(state, action, ctx, URGENT_BACK_OFF):
            decisions.append(action)
    return decisions


def _arrived_during(state: State, pod: PodFact, drain: Drain) -> bool:
    if pod.uid in drain.returning:
        return True
    return drain.draining_at is not None and state.stored.bound_at[pod.uid] > drain.draining_at


def _grace(state: State, pod: PodFact, drain: Drain, deadline: Instant, counted_from: Instant) -> int:
    """Never 0, which would drop the pod's object while its containers still run."""
    left = deadline - counted_from
    if pod.deleted is not None:
        granted = left if _arrived_during(state, pod, drain) else max(left, allowance(pod, drain))
    else:
        granted = min(left, allowance(pod, drain)) if _arrived_during(state, pod, drain) else allowance(pod, drain)
    return max(1, granted // SECOND)


def _overrides(state: State, pod: PodFact, ctx: Context) -> tuple[str, ...]:
    pdbs, eviction = state.index.pdbs.selecting(pod), state.attempt(pod.uid, Evict.TYPE)
    found = {
        protection.DO_NOT_DISRUPT: protection.pod_protection(pod, ctx) is not None,
        protection.PDB: protection.would_refuse(pod, pdbs) if pdbs else refused_by_pdb(eviction),
    }
    return tuple(name for name, overridden in found.items() if overridden)


def last_allowance_ends(state: State, drain: Drain, awaited: list[PodFact]) -> Instant | None:
    """The deadline, or later if a pod was deleted late. None while some pod has yet to be given its allowance."""
    deadline = drain.deadline
    if deadline is None:
        return None
    end = deadline
    for pod in awaited:
        if _arrived_during(state, pod, drain):
            continue
        attempt = state.attempt(pod.uid, Delete.TYPE)
        if pod.deleted is not None:
            since = state.stored.terminating_at[pod.uid]
            grace = min(pod.deletion_grace_seconds, _grace(state, pod, drain, deadline, since))
        elif attempt and (attempt.succeeded or attempt.turned_down):
            # A webhook that refuses the delete buys the pod its allowance, and no more.
            since = attempt.answered_at if attempt.succeeded else attempt.trying_since
            grace = attempt.grace_seconds or 1
        else:
            return None
        end = max(end, since + grace * SECOND, attempt.trying_since + SECOND if attempt else end)
    return end
