"""Keeps the time for which each node has made no progress, and `stalls`. `rules/stalls.py` says what has stalled.

Progress is a drain's start, a new phase, or the end of a pod that it found there. Trying again after a cancellation is
none. A node that waits in line shares in the progress of its pool.
"""

from drainlog.model import decisions as d
from drainlog.model.blocker_catalogue import CEILINGS, Wait
from drainlog.model.blockers import blocker_of, describe
from drainlog.model.facts import PodFact
from drainlog.model.policy import Reason
from drainlog.model.rows import DeferralRow, Deletion, StallRow
from drainlog.model.units import MINUTE, Duration, Instant
from drainlog.state.cluster import State
from drainlog.state.limits import LimitKind
from drainlog.state.records import Node

# The kinds of blocker that the end of other drains lifts. Missing pods cause them too.
FOR_A_PLACE = ("missing", *CEILINGS, "canary", "domain", "force-cooldown")
_BEHIND_OTHERS = (*FOR_A_PLACE, "kept-replacement", "launches-in-flight", "quorum", "mode", "karpenter")
_STILL_DUE_WITHIN: Duration = MINUTE  # a node that waits again so soon after a cancellation has never ceased to


def excused(state: State, node: Node) -> bool:
    """Whether the node stays as its policy intends, as in a pause, a closed window or a canary's soak."""
    if node.paused:
        return True
    if node.drain or node.deferral is None:
        return node.drain is not None and node.drain.reason in node.drain.deadline.stopped
    is_open = dict(state.stored.clock.windows)
    return (
        node.deferral.kind == "canary"
        or _meant_to_stay(node.deferral)
        or any(
            (limit.kind is LimitKind.WINDOW or (limit.during and not limit.nodes.amount)) and limit.in_force(is_open)
            for limit in state.pools[node.policy.uid].limits.get(node.deferral.reason, ())
        )
    )


def _meant_to_stay(row: DeferralRow) -> bool:
    """Whether consolidation passes the node over as it should, for a minimum, a budget of 0 or what is on the node."""
    if row.reason not in (Reason.EMPTY, Reason.UNDERUTILIZED):
        return False
    if row.kind in FOR_A_PLACE:
        return row.figures.get("limit") == 0
    return row.kind == "group-at-minimum" or not describe(blocker_of(row)).systemic


def _in_line(row: DeferralRow) -> bool:
    if row.kind in _BEHIND_OTHERS:
        return row.figures.get("limit") != 0
    return describe(blocker_of(row)).wait is Wait.BRIEF


def idle_since(state: State, node: Node) -> Instant:
    shared = state.stored.pools.progress_at.get(node.policy.uid, 0)
    return shared if shared > node.idle_since and node.deferral and _in_line(node.deferral) else node.idle_since


def _count(state: State, node: Node, at: Instant) -> None:
    if node.removed_at is None and (node.drain or node.deferral):
        since = idle_since(state, node)
        node.idle_since = since + (at - max(since, node.idle_counted_at) if excused(state, node) else 0)
        node.idle_counted_at = at


def count_idle_time(state: State, at: Instant) -> None:
    """Call it before a change of the policies or the windows, which may change what is excused."""
    for node in state.nodes.values():
        _count(state, node, at)


def before_decision(state: State, node: Node, decision: d.Decision, at: Instant) -> None:
    if not isinstance(decision, d.Deferred | d.DrainStarted | d.PhaseChanged | d.DrainEnded | d.ClocksStopped):
        if node.drain and (node.drain.phase is d.Phase.DRAINED or state.stored.pools.stalls.get(node.policy.uid)):
            state.touch_pool(node.policy.uid)  # it may change a cause
        return
    _count(state, node, at)
    last = node.last_drain
    cancelled_at = last.ended_at or 0 if last and last.phase is d.Phase.CANCELLED else 0
    if not (node.drain or node.deferral or at < cancelled_at + _STILL_DUE_WITHIN):
        node.idle_since = at
    if cancelled_at < node.idle_since and not isinstance(decision, d.Deferred | d.ClocksStopped):
        _progressed(state, node, at)
    if not isinstance(decision, d.Deferred) or decision.rule in ("not-due", "internal-error"):  # others are the pool's
        state.touch_pool(node.policy.uid)


def pod_ended(state: State, pod: PodFact, at: Instant) -> None:
    """A pod that came during the drain does not count, or one that keeps coming back would hide a stall."""
    node = state.nodes.get(pod.node)
    if node and node.drain and not (pod.uid in state.stored.pods.bound_at and state.arrived_during(node.drain, pod)):
        _progressed(state, node, at)
        if state.stored.pools.stalls.get(node.policy.uid):
            state.touch_pool(node.policy.uid)


def _progressed(state: State, node: Node, at: Instant) -> None:
    progress_at = state.stored.pools.progress_at
    node.idle_since = max(node.idle_since, at)
    progress_at[node.policy.uid] = max(progress_at.get(node.policy.uid, 0), at)


def changed(state: State, event: d.Stalled) -> None:
    stalls = state.stored.pools.stalls.setdefault(event.policy_uid, {})
    if event.stall:
        stalls[event.key] = event.stall
        state.outbox.rows.append(_row(event.policy_uid, event.policy, event.key, event.stall))
    elif stalls.pop(event.key, None):
        state.outbox.rows.append(Deletion(StallRow, (event.policy_uid, event.key)))


def forget_policy(state: State, uid: str) -> None:
    state.stored.pools.progress_at.pop(uid, None)
    state.outbox.rows += [Deletion(StallRow, (uid, key)) for key in state.stored.pools.stalls.pop(uid, ())]


def _row(policy_uid: str, policy: str, key: str, stall: d.Stall) -> StallRow:
    blocker = stall.blocker
    why = blocker.namespace or None, blocker.pod or None, blocker.kind, blocker.name or None, blocker.figures
    who = policy or None, stall.drain, stall.node, stall.nodes, stall.reason or None
    return StallRow(policy_uid, key, *(*who, *why), stall.since)


def stall_rows(state: State) -> list[StallRow]:
    return [
        _row(uid, policy.name, key, stall)
        for uid, policy in state.policies.by_uid.items()
        for key, stall in state.stored.pools.stalls.get(uid, {}).items()
    ]
