"""Keeps `pod_disruptions`: who ended a pod and how, and where its replacement went.

The pod's own change and the answer to drainlog's request arrive in either order. Whichever is
first writes the row.
"""

from msgspec.structs import replace

from drainlog.model import names
from drainlog.model.actions import Delete, Evict, PodAction, Surge, Unsurge
from drainlog.model.decisions import Phase
from drainlog.model.facts import Kind, PodFact, find_condition
from drainlog.model.inputs import Result
from drainlog.model.policy import Reason
from drainlog.model.rows import Deletion, PodDisruptionRow
from drainlog.model.units import HOUR, SECOND, Duration, Instant
from drainlog.state import missing, rollouts, stalls
from drainlog.state.cluster import MAX_CLOCK_SKEW, WATCH_LAG, State
from drainlog.state.pod_rules import rule_for
from drainlog.state.queue import Context, Topic
from drainlog.state.records import Displaced, Drain, Node

REPLACEMENT_WAIT: Duration = HOUR  # after this, a new pod of the same owner is not taken for the replacement
_FORCE_TOLERANCE: Duration = 2 * SECOND  # others' deadlines are in whole seconds, by another clock
UNKNOWN = names.UNKNOWN_ACTOR

# The reason of a pod's DisruptionTarget condition, as a method and an actor.
_TARGET_REASONS = {
    "EvictionByEvictionAPI": ("evicted", UNKNOWN),
    "PreemptionByScheduler": ("preempted", "kube-scheduler"),
    "DeletionByTaintManager": ("taint-evicted", "kube-controller-manager"),
    "DeletionByDeviceTaintManager": ("taint-evicted", "kube-controller-manager"),
    "DeletionByPodGC": ("garbage-collected", "kube-controller-manager"),
    "TerminationByKubelet": ("kubelet-evicted", "kubelet"),
}


def pod_ended(state: State, pod: PodFact, at: Instant) -> None:
    """Records a running pod's turning terminating, terminal or gone, if that is a disruption."""
    stalls.pod_ended(state, pod, at)
    if not pod.node:
        if not (drained := _asked_to_leave(state, pod)):
            return
        pod = replace(pod, node=drained)
    target = find_condition(pod.conditions, "DisruptionTarget")
    method, actor = _TARGET_REASONS.get(target.reason, ("", "")) if target and target.status == "True" else ("", "")
    forget_if_misplaced(state, pod)
    if known := state.stored.pods.displaced.get(pod.uid):
        if (known.row.method, method) == ("abandoned", "evicted"):  # the node's watch was ahead of the pod's
            known.row.method, known.row.grace_seconds = method, pod.deletion_grace_seconds
            state.outbox.rows.append(known.row)
        return
    node = state.nodes.get(pod.node)
    drain = node.drain if node and node.drain and node.drain.phase is not Phase.PROPOSED else None
    delete, evict = state.attempt(pod.uid, Delete.TYPE), state.attempt(pod.uid, Evict.TYPE)
    finished_by_itself = pod.terminal and pod.deleted is None

    if method == "evicted" and evict and evict.may_have_landed:
        _record(state, pod, node, at, method, names.DRAINLOG, evict.overrode)
    elif not method and not finished_by_itself and delete and delete.may_have_landed:
        _record(state, pod, node, at, "forced", names.DRAINLOG, delete.overrode, delete.grace_seconds)
    elif not method and pod.active and evict and (evict.doubtful or evict.unanswered):
        # A list found it gone, so the condition that an eviction leaves was never seen.
        _record(state, pod, node, at, "evicted", names.DRAINLOG, evict.overrode)
    elif method:
        theirs = drain is not None and not drain.own and actor == UNKNOWN
        if node and method == "evicted" and not (drain and drain.own):
            node.evicted_at = at
        _record(state, pod, node, at, method, drain.actor if drain and theirs else actor)
    elif pod.detached and not finished_by_itself and _given_back(state, pod):
        _record(state, pod, node, at, "deleted", names.DRAINLOG)  # its ReplicaSet had gone
    elif drain and not finished_by_itself:
        if drain.phase is Phase.TERMINATING and pod.deleted is None:
            _record(state, pod, node, at, "abandoned", drain.actor)
        elif _forced_by_its_actor(drain, pod, at):
            _record(state, pod, node, at, "forced", drain.actor)
        else:
            _record(state, pod, node, at, "deleted", UNKNOWN)


def _asked_to_leave(state: State, pod: PodFact) -> str:
    """Names the node from which a request is sending the pod. A restore of etcd may have unbound it meanwhile."""
    attempts = state.stored.attempts.get(pod.uid, {})
    return next((attempt.node for attempt in attempts.values() if attempt.may_have_landed and attempt.node), "")


def forget_if_misplaced(state: State, pod: PodFact) -> None:
    """Forgets that a pod went with its node, if the drain of a node of the same name has asked it to leave.

    Its kubelet registered again in time, or the watch on pods was ahead and showed it before the new node.
    """
    known, node = state.stored.pods.displaced.get(pod.uid), state.nodes.get(pod.node)
    if not (known and known.row.method == "abandoned" and node and node.drain and node.removed_at is None):
        return
    asked = any(state.attempt(pod.uid, slot) for slot in (Evict.TYPE, Delete.TYPE, Surge.SLOT))
    if asked and node.drain.id != known.row.disruption_id:
        pod_returned(state, pod)


def _given_back(state: State, pod: PodFact) -> bool:
    attempt = state.attempt(pod.uid, Unsurge.SLOT)
    return attempt is not None and attempt.request == Unsurge.TYPE and attempt.may_have_landed


def _forced_by_its_actor(drain: Drain, pod: PodFact, at: Instant) -> bool:
    if drain.own or drain.deadline.at is None:
        return False
    return at >= drain.deadline.at - pod.grace_seconds * SECOND - _FORCE_TOLERANCE


def action_answered(state: State, action: PodAction, result: Result, at: Instant) -> None:
    method = "forced" if isinstance(action, Delete) else "evicted"
    grace = action.grace_seconds if isinstance(action, Delete | Evict) else None
    if (pod := state.of(PodFact).get(action.pod_uid)) and result is Result.OK:
        forget_if_misplaced(state, pod)
    displaced = state.stored.pods.displaced.get(action.pod_uid)
    if displaced is None:
        if result is Result.OK and pod:
            node = state.node(action.node, action.node_uid)
            _record(state, pod, node, at, method, names.DRAINLOG, action.overrode, grace)
        return
    row = displaced.row
    if result is Result.OK and "grace" in action.overrode:
        row.overrode = ",".join(sorted({*filter(None, (row.overrode or "").split(",")), "grace"}))
        row.grace_seconds = grace
    elif result is Result.OK and row.method in ("deleted", "abandoned"):
        row.method, row.actor, row.overrode = method, names.DRAINLOG, ",".join(action.overrode) or None
        row.grace_seconds = grace or row.grace_seconds
        if pod and (node := state.node(action.node, action.node_uid)) and (drain := node.drain or node.last_drain):
            missing.pod_disrupted(state, node, drain, pod, action.ready, method == "forced", at)
    elif result in (Result.REFUSED, Result.WITHDRAWN) and (row.method, row.actor) == (method, names.DRAINLOG):
        attempt = state.attempt(action.pod_uid, action.slot())
        same_drain = row.disruption_id == action.drain  # a restore brings back pods that an earlier one removed
        if attempt and attempt.tries == 1 and same_drain and "grace" not in action.overrode:
            # Someone else got there while this request was on its way.
            row.method, row.actor, row.overrode = "deleted" if method == "forced" else method, UNKNOWN, None
    state.outbox.rows.append(row)


def node_gone(state: State, node: Node, at: Instant) -> None:
    for pod in state.pods(node.name):
        if not pod.active or pod.uid in state.stored.pods.displaced:
            continue
        delete = state.attempt(pod.uid, Delete.TYPE)
        if delete and (delete.doubtful or delete.unanswered):  # the watch on pods is behind, and the answer was lost
            _record(state, pod, node, at, "forced", names.DRAINLOG, delete.overrode, delete.grace_seconds)
        else:
            _record(state, pod, node, at, "abandoned", node.drain.actor if node.drain else UNKNOWN)


def adopt(state: State, node: Node, drain: Drain, former_actor: str = UNKNOWN) -> None:
    """Gives another's drain the disruptions that were seen before it, or before its actor was known."""
    for displaced in state.stored.pods.displaced.values():
        row = displaced.row
        unclaimed = row.disruption_id is None and row.node == node.name and row.at >= drain.started_at - WATCH_LAG
        if unclaimed or row.disruption_id == drain.id:
            row.disruption_id, displaced.policy_uid = drain.id, drain.policy_uid
            if row.actor in (UNKNOWN, former_actor) and row.method != "deleted":
                row.actor = drain.actor
            state.outbox.rows.append(row)


def _record(
    state: State,
    pod: PodFact,
    node: Node | None,
    at: Instant,
    method: str,
    actor: str,
    overrode: tuple[str, ...] = (),
    grace: int | None = None,
) -> None:
    drain = node and (node.drain or (node.last_drain if actor == names.DRAINLOG else None))
    if drain and drain.phase is Phase.PROPOSED:
        drain = None
    if grace is None and method != "abandoned":
        grace = pod.grace_seconds if pod.deleted is None else pod.deletion_grace_seconds
    rule = rule_for(state, node, pod, Context(at)) if node and drain else None
    if earlier := state.stored.pods.undone_overrides.pop(pod.uid, None):
        overrode = tuple(sorted({*overrode, *earlier.split(",")}))
    row = PodDisruptionRow(
        pod_uid=pod.uid,
        disruption_id=drain.id if drain else None,
        at=at,
        node=pod.node,
        namespace=pod.namespace,
        pod=pod.name,
        workload=pod.workload,
        method=method,
        actor=actor,
        overrode=",".join(overrode) or None,
        grace_seconds=grace,
        planned_node=next((state.destination(m.to) for m in drain.pods.moves if m.uid == pod.uid), None)
        if drain
        else None,
        rule=rule.name or None if rule else None,
        surged=pod.detached,
    )
    displaced = state.stored.pods.displaced[pod.uid] = Displaced(row, policy_uid=drain.policy_uid if drain else None)
    if pod.owner and not pod.daemon and not pod.mirror:
        displaced.owner, displaced.keeps_name = pod.owner.uid, pod.owner.kind == "StatefulSet"
        state.index.awaiting.setdefault(displaced.owner, []).append(pod.uid)
        if drain and not pod.detached and Kind.POD in state.stored.watches.stale:
            _find_listed_replacement(state, displaced, drain)
        if drain and drain.own and drain.reason == Reason.UNDERUTILIZED:
            displaced.consolidated = True
            state.stored.workloads.moved_at[row.workload] = at
            state.queue.notify(Topic.MOVED, row.workload)
        if pod.detached:
            _take_second(state, displaced, at)
        # One whose delete was refused is forced all the same, if it then goes with its node.
        attempt = state.attempt(pod.uid, Evict.TYPE if method == "evicted" else Delete.TYPE)
        if node and drain and actor == names.DRAINLOG:
            ready = attempt.ready if attempt else drain.pods.abandoned.get(pod.uid, 0)
            missing.pod_disrupted(state, node, drain, pod, ready, method != "evicted", at)
    state.outbox.rows.append(row)


def _take_second(state: State, displaced: Displaced, at: Instant) -> None:
    """Takes the pod that a surge started for the replacement. No other will be made."""
    surge = state.stored.workloads.surges.get(displaced.row.workload)
    if surge and surge.pod == displaced.row.pod_uid and (second := state.of(PodFact).get(surge.second)):
        if mistaken := state.index.replacing.pop(second.uid, None):
            _await_again(state, mistaken)
        _replaced_by(state, displaced, second)
        pod_progressed(state, second, surge.ready_at or at)
        rollouts.pod_changed(state, second, False, surge.ready_at or at)
    else:
        _stop_awaiting(state, displaced)
        displaced.owner = ""


def _find_listed_replacement(state: State, displaced: Displaced, drain: Drain) -> None:
    """Finds a replacement with no node that a list showed before the pod's end, so that room is kept for it."""
    earliest = drain.started_at - MAX_CLOCK_SKEW
    unscheduled = (pod for uid, pod in state.index.pods_on.get("", {}).items() if uid not in state.index.replacing)
    candidates = (pod for pod in unscheduled if pod.created >= earliest and _may_replace(pod, displaced))
    if found := min(candidates, key=lambda pod: (pod.created, pod.uid), default=None):
        pod_created(state, found)


def pod_returned(state: State, pod: PodFact) -> None:
    """Forgets an end that a restore of etcd has undone, so that the next is recorded. An override stays on record."""
    displaced = state.stored.pods.displaced.get(pod.uid)
    if displaced is None:
        return
    if displaced.row.overrode:
        state.stored.pods.undone_overrides[pod.uid] = displaced.row.overrode
    _forget(state, displaced)
    _replacement_changed(state, displaced)


def survived(state: State, uid: str) -> None:
    """Takes back the row of a pod that did not go with its node after all."""
    if pod := state.of(PodFact).get(uid):
        pod_returned(state, pod)
        state.outbox.rows.append(Deletion(PodDisruptionRow, (uid,)))
        state.touch(pod.node)


def _may_replace(pod: PodFact, displaced: Displaced) -> bool:
    same_owner = pod.owner is not None and pod.owner.uid == displaced.owner
    return same_owner and pod.active and (not displaced.keeps_name or pod.name == displaced.row.pod)


def pod_created(state: State, pod: PodFact) -> None:
    awaiting = state.index.awaiting.get(pod.owner.uid, ()) if pod.owner else ()
    if candidates := [each for uid in awaiting if _may_replace(pod, each := state.stored.pods.displaced[uid])]:
        _replaced_by(state, min(candidates, key=lambda d: (d.row.at, d.row.pod, d.row.pod_uid)), pod)


def _replaced_by(state: State, displaced: Displaced, pod: PodFact) -> None:
    _stop_awaiting(state, displaced)
    displaced.replacement, displaced.row.replacement_pod = pod.uid, pod.name
    state.index.replacing[pod.uid] = displaced
    rollouts.replaced(state, displaced.policy_uid, displaced.row.pod_uid, pod)
    if displaced.consolidated:
        state.stored.pods.resettled[pod.uid] = displaced.row.at
    _replacement_changed(state, displaced)


def pod_progressed(state: State, pod: PodFact, at: Instant) -> None:
    displaced = state.index.replacing.get(pod.uid)
    if displaced is None:
        return
    if pod.node and displaced.row.replacement_node is None:
        displaced.row.replacement_node = pod.node
        _replacement_changed(state, displaced)
    if pod.ready or pod.terminal:
        displaced.row.replacement_ready_at = at if pod.ready else None
        displaced.owner = displaced.replacement = ""
        del state.index.replacing[pod.uid]
        _replacement_changed(state, displaced)


def pod_gone(state: State, pod: PodFact, at: Instant) -> None:
    state.stored.pods.resettled.pop(pod.uid, None)
    state.stored.pods.undone_overrides.pop(pod.uid, None)
    if displaced := state.stored.pods.displaced.get(pod.uid):
        displaced.gone_at = at
    if (displaced := state.index.replacing.pop(pod.uid, None)) is None:
        return
    if pod.uid in state.stored.pods.displaced:  # the story goes on in its own row
        displaced.owner = displaced.replacement = ""
        _replacement_changed(state, displaced)
    else:  # it never became Ready, so its successor takes its place
        _await_again(state, displaced)


def _await_again(state: State, displaced: Displaced) -> None:
    displaced.replacement = ""
    displaced.row.replacement_pod = displaced.row.replacement_node = None
    state.index.awaiting.setdefault(displaced.owner, []).append(displaced.row.pod_uid)
    _replacement_changed(state, displaced)


def sweep(state: State, at: Instant) -> None:
    for displaced in list(state.stored.pods.displaced.values()):
        if displaced.gone_at is not None and displaced.gone_at + REPLACEMENT_WAIT <= at and not displaced.replacement:
            _forget(state, displaced)


def _forget(state: State, displaced: Displaced) -> None:
    if displaced.replacement:
        del state.index.replacing[displaced.replacement]
    elif displaced.owner:
        _stop_awaiting(state, displaced)
    del state.stored.pods.displaced[displaced.row.pod_uid]


def _stop_awaiting(state: State, displaced: Displaced) -> None:
    state.index.awaiting[displaced.owner].remove(displaced.row.pod_uid)
    if not state.index.awaiting[displaced.owner]:
        del state.index.awaiting[displaced.owner]


def _replacement_changed(state: State, displaced: Displaced) -> None:
    state.outbox.rows.append(displaced.row)
    if displaced.policy_uid is not None and (pool := state.pools.get(displaced.policy_uid)):
        state.queue.add(pool.key)
        state.queue.notify(Topic.POOL, displaced.policy_uid)
