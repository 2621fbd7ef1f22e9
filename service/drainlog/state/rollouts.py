"""Keeps `rollouts`, and follows the pods that a canary has moved."""

from msgspec.structs import replace

from drainlog.model.blocker_catalogue import Wait
from drainlog.model.blockers import blocker_of, describe
from drainlog.model.decisions import (
    Blocker,
    CanaryJudged,
    Phase,
    PodBack,
    RolloutChanged,
    RolloutProgress,
    Stage,
)
from drainlog.model.facts import PodFact
from drainlog.model.policy import ROLLOUT_REASONS, Reason
from drainlog.model.rows import BlockerRow, RolloutRow
from drainlog.model.units import Instant
from drainlog.state.cluster import State
from drainlog.state.persistent import Breakers
from drainlog.state.policies import Policy
from drainlog.state.records import Canary, Drain, Node, RolloutState

_FAILURES = ("surge-timeout", "replacement-timeout")  # causes of a cancellation that a bad machine would give


def changed(state: State, position: int, at: Instant, event: RolloutChanged) -> None:
    rollout = state.open_rollout(event.policy_uid) or RolloutState(position, event.policy, at, event.progress, at)
    state.stored.pools.rollouts[event.policy_uid] = rollout
    policy_uid, progress, rollout.if_deleted = event.policy_uid, event.progress, event.if_deleted
    if event.outlook:
        rollout.expected_end, rollout.expected_end_unknown = event.outlook.end, event.outlook.unknown
    else:  # the rows that 0.2.0 stored must come out of its log again
        rollout.busy += at - rollout.changed_at if rollout.progress.stage is Stage.ROLLING else 0
        known, left = progress.stage is Stage.ROLLING and rollout.done, progress.draining + progress.waiting
        rollout.expected_end = at + rollout.busy * left // rollout.done if known else None
    rollout.progress, rollout.changed_at = progress, at
    if progress.stage is Stage.DONE:
        rollout.canary, rollout.strays, rollout.times_out = Canary(), {}, {}
    state.outbox.rows.append(rollout_row(policy_uid, rollout))
    state.touch_pool(policy_uid)


def rollout_row(policy_uid: str, rollout: RolloutState) -> RolloutRow:
    progress = rollout.progress
    return RolloutRow(
        id=rollout.id,
        policy=rollout.policy,
        policy_uid=policy_uid,
        stage=progress.stage,
        started_at=rollout.started_at,
        ended_at=rollout.changed_at if progress.stage is Stage.DONE else None,
        done=rollout.done,
        draining=progress.draining,
        waiting=progress.waiting,
        exempt=progress.exempt,
        domain=progress.domain or None,
        held_node=progress.node or None,
        held_by=progress.blocker.kind if progress.blocker else None,
        expected_end=rollout.expected_end,
        expected_end_unknown=rollout.expected_end_unknown or None,
    )


def canary_failed(node: str, cause: str) -> Blocker:
    return Blocker("canary-failed", node, figures={"cause": cause})


def judged(state: State, event: CanaryJudged) -> None:
    if rollout := state.open_rollout(event.policy_uid):
        rollout.canary = Canary(passed=event.passed, failure=event.failure)
        state.touch_pool(event.policy_uid)


def policies_changed(state: State, before: dict[str, Policy], at: Instant) -> None:
    """Asks for a new canary if the target has changed. After a failure, any edit or a pause does."""
    for uid, rollout in list(state.stored.pools.rollouts.items()):
        old, new = before.get(uid), state.policies.by_uid.get(uid)
        if new is None:
            if rollout.progress.stage is not Stage.DONE:
                rollout.progress = RolloutProgress(rollout.if_deleted)
                rollout.expected_end = rollout.expected_end_unknown = None
                state.outbox.rows.append(replace(rollout_row(uid, rollout), ended_at=at))
            del state.stored.pools.rollouts[uid]
        elif old:
            retargeted = (old.settings.desired_node, old.template) != (new.settings.desired_node, new.template)
            if retargeted or (rollout.canary.failure and old.settings != new.settings):
                rollout.canary = Canary()


def node_strayed(state: State, node: Node) -> None:
    """Call it before the node gets another policy. The rules tell whether it is still due."""
    if (node.drain or node.deferral) and (rollout := state.open_rollout(node.policy.uid)):
        rollout.strays[node.uid] = node.name


def drain_started(state: State, node: Node, drain: Drain) -> None:
    if not drain.own or drain.enforced or drain.reason not in ROLLOUT_REASONS:
        return
    settings = node.policy.settings.rollout
    if settings.one_domain_at_a_time:
        state.stored.pools.breakers.setdefault(node.policy.uid, Breakers()).domain = node.domain
    rollout = state.open_rollout(node.policy.uid)
    if rollout and settings.canary and drain.rollout and not rollout.canary.passed:
        rollout.canary.in_place |= drain.reason == Reason.MAINTENANCE
        rollout.canary.drains[node.uid] = False
        rollout.canary.expected |= {
            pod.uid: pod.subject()
            for pod in state.pods(node.name)
            if pod.reschedulable and pod.ready and pod.comes_back
        }


def is_futile(row: BlockerRow) -> bool:
    return describe(blocker_of(row)).wait is Wait.FUTILE


def blocker_changed(state: State, node: Node, row: BlockerRow) -> None:
    """While a drain is held for good, its rollout has no expected end."""
    if state.open_rollout(node.policy.uid) and is_futile(row):
        state.touch_pool(node.policy.uid)


def pod_back(state: State, event: PodBack, at: Instant) -> None:
    """Call it while the pod is still filed as missing."""
    entry = state.missing(event.workload).get(event.key)
    for rollout in state.stored.pools.rollouts.values():
        if entry and (times := rollout.times_out.get(entry.drain)):
            rollout.times_out[entry.drain] = times[0], at


def phase_entered(state: State, node: Node, drain: Drain, at: Instant) -> None:
    # A drain that the rollout did not begin is over for it only if it has taken the node away.
    taken = drain.due and drain.phase is Phase.DONE and node.removed_at is not None
    if taken and (rollout := state.open_rollout(node.policy.uid)):
        rollout.done += 1
    rollout = state.open_rollout(drain.policy_uid)
    if rollout is None or not drain.rollout:
        return
    canary = rollout.canary
    if drain.phase is Phase.DONE:
        rollout.done += 1
        rollout.times_out[drain.id] = drain.started_at, at
    state.touch_pool(drain.policy_uid)
    if node.uid not in canary.drains:
        return
    if drain.phase is Phase.CANCELLED:
        del canary.drains[node.uid]
        if drain.end_cause in _FAILURES:
            cause = f"its drain was cancelled for {drain.end_cause}"
            canary.trouble = canary.trouble or canary_failed(node.name, cause)
    elif drain.reason == Reason.MAINTENANCE:
        if drain.phase is Phase.DONE:
            canary.drains[node.uid], canary.emptied_at = True, at
            canary.machines += [node.name] if node.removed_at is None else []
    elif drain.phase in (Phase.DRAINED, Phase.DONE) and not canary.drains[node.uid]:
        canary.drains[node.uid], canary.emptied_at = True, at
        canary.machines += [state.destination(replacement.key) for replacement in drain.machines.replacements]


def replaced(state: State, policy_uid: str | None, uid: str, successor: PodFact) -> None:
    rollout = state.stored.pools.rollouts.get(policy_uid or "")
    if rollout and uid in rollout.canary.expected:
        rollout.canary.successors[successor.uid] = None


def pod_changed(state: State, pod: PodFact, gone: bool, at: Instant) -> None:
    for policy_uid, rollout in state.stored.pools.rollouts.items():
        canary = rollout.canary
        if pod.uid not in canary.successors:
            continue
        if pod.phase == "Failed" and pod.deleted is None:
            canary.trouble = canary.trouble or canary_failed(pod.node, f"{pod.subject()} failed")
        if gone or not pod.active:  # it was scaled or rolled away, or is followed by another
            del canary.successors[pod.uid]
        elif pod.ready:
            canary.successors[pod.uid] = canary.successors[pod.uid] or at
        elif canary.successors[pod.uid] is not None:
            canary.trouble = canary.trouble or canary_failed(pod.node, f"{pod.subject()} did not stay Ready")
        state.touch_pool(policy_uid)
