"""Folds the decisions that are actions, and the answers to them."""

from drainlog.model import actions as a
from drainlog.model import decisions as d
from drainlog.model import names
from drainlog.model.facts import PodFact
from drainlog.model.inputs import Answered, Result
from drainlog.model.units import MINUTE, Duration, Instant
from drainlog.state import (
    displaced,
    groups,
    steering,
    surges,
)
from drainlog.state.cluster import State
from drainlog.state.queue import Topic
from drainlog.state.records import Attempt, Drain, HookState, LaunchState

_SENDING = (a.Evict, a.Delete, a.Surge)  # after which the pod's owner makes a successor
_UNBROKEN_WITHIN: Duration = MINUTE  # after a longer pause between tries drainlog was away, and is simply late


def decided(state: State, position: int, at: Instant, action: a.Action) -> None:
    state.pending[position] = action
    attempts = state.stored.attempts.setdefault(action.target(), {})
    last, attempt = attempts.get(action.slot()), Attempt(position, action.request(), at, decided_at=at)
    if last and last.request == attempt.request:
        attempt.tries, attempt.outcome = last.tries + 1, last.outcome
        attempt.doubtful = last.doubtful or last.unanswered
        if last.turned_down and not last.lost and at - last.decided_at <= _UNBROKEN_WITHIN:
            attempt.trying_since = last.trying_since
    attempts[action.slot()] = attempt
    node = state.node(action.node, action.node_uid) if isinstance(action, d.NodeDecision) else None
    drain = node.drain if node else None
    if isinstance(action, a.PodAction):
        attempt.overrode, attempt.node, attempt.ready = action.overrode, action.node, action.ready
        attempt.grace_seconds = action.grace_seconds if isinstance(action, a.Delete) else None
        if pod := state.of(PodFact).get(action.pod_uid):
            attempt.counted = state.index.workloads[pod.workload].controller is not None
            _sent_away(state, drain, pod, action)
    elif isinstance(action, a.SetHook) and node and drain and drain.id == action.drain:
        hook = drain.progress.hooks.setdefault(action.hook, HookState(at))
        hook.seen, hook.over = hook.seen or names.HOOK_PREFIX + action.hook in node.fact.annotations, not action.on
    elif isinstance(action, a.Surge):
        surges.begun(state, action)
        if drain and (pod := state.of(PodFact).get(action.pod_uid)):
            _expect_return(state, drain, pod)
    elif isinstance(action, a.Terminate) and drain:
        drain.pods.abandoned = action.ready
        if last and last.succeeded and drain.machines.accepted_at is None:
            drain.machines.accepted_at = last.answered_at
    elif isinstance(action, a.Launch) and action.drain is not None:
        launch = LaunchState(action.provider, action.node, action.node_uid, action.drain, at)
        if action.group:
            launch.group, launch.zone = action.group, action.replacement.offering.zone
        if state.stored.machines.launches.setdefault(action.replacement.key, launch) is launch and drain:
            drain.machines.launched_at = at
    if drain and isinstance(action, _SENDING) and (pod := state.of(PodFact).get(action.pod_uid)):
        steering.pod_sent(state, drain, pod, at)
    groups.decided(state, action, drain)
    _revisit(state, action)


def _sent_away(state: State, drain: Drain | None, pod: PodFact, action: a.PodAction) -> None:
    """Notes an eviction or a delete when it is decided, since its answer may be lost."""
    if isinstance(action, a.Evict):
        state.index.evicting.put(pod)
    if drain and isinstance(action, a.Delete | a.Evict):
        drain.pods.cut_grace |= action.grace_seconds is not None and action.grace_seconds < pod.grace_seconds
        _expect_return(state, drain, pod)


def _expect_return(state: State, drain: Drain, pod: PodFact) -> None:
    """Notes an owner whose next pod on the node would show that sending them away is futile."""
    late = pod.tolerates_drain or state.arrived_during(drain, pod)
    if pod.owner and late and pod.owner.uid not in drain.pods.late_owners:
        drain.pods.late_owners.append(pod.owner.uid)


def answered(state: State, at: Instant, event: Answered) -> None:
    action, outcome = state.pending.pop(event.action, None), event.outcome
    if action is None:
        return
    attempt = state.attempt(action.target(), action.slot())
    if attempt and attempt.action == event.action:
        attempt.pending, attempt.answered_at = False, at
        # A withdrawn request says nothing about the blocker that the one before it met.
        attempt.outcome = attempt.outcome if outcome.result is Result.WITHDRAWN and attempt.failed else outcome
        if isinstance(action, _SENDING) and not attempt.may_have_landed:
            steering.pod_stays(state, action.pod_uid)
    if isinstance(action, a.PodAction):
        displaced.action_answered(state, action, outcome.result, at)
    elif isinstance(action, a.Launch) and (launch := state.stored.machines.launches.get(action.replacement.key)):
        launch.node = outcome.launched or launch.node
        if launch.group:
            groups.launch_answered(state, action.replacement.key, launch, outcome)
        state.queue.notify(Topic.MACHINE, action.replacement.key)
        state.queue.notify(Topic.NODES)
    elif isinstance(action, a.CheckGroup):
        groups.check_answered(state, action, outcome, at)
    elif isinstance(action, a.Discard) and outcome.result in (Result.OK, Result.GONE):
        state.stored.machines.launches.pop(action.key, None)
        state.stored.attempts.pop(action.key, None)
    elif (
        isinstance(action, a.Discard)
        and outcome.provider_id
        and (launch := state.stored.machines.launches.get(action.key))
    ):
        groups.launch_answered(state, action.key, launch, outcome)
    _revisit(state, action)


def _revisit(state: State, action: a.Action) -> None:
    state.recount_pod(action.target())
    if isinstance(action, d.NodeDecision):
        if node := state.node(action.node, action.node_uid):
            state.touch_node(node)
    else:
        state.touch_pool(action.target())
