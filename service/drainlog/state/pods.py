"""Folds changes to pods, and with them each node's lastPodEventTime."""

from bisect import insort

from drainlog.model.actions import Evict
from drainlog.model.facts import Kind, PodFact, find_condition
from drainlog.model.units import HOUR, SECOND, Duration, Instant
from drainlog.state import displaced, pod_windows, rollouts, shortfalls, steering, surges
from drainlog.state.cluster import MAX_CLOCK_SKEW, State
from drainlog.state.queue import Topic
from drainlog.state.workloads import daemons_of, readiness_since

_LONG_READY: Duration = HOUR  # a pod that a list shows to have been Ready this long is relied on


def pod_changed(state: State, old: PodFact | None, pod: PodFact, at: Instant) -> None:
    stored, ended_at = state.stored, None
    if pod.node and (old is None or not old.node):
        scheduled = find_condition(pod.conditions, "PodScheduled")
        own = scheduled.since if scheduled and scheduled.status == "True" and scheduled.since else pod.created
        # A watch that resumes after a restore of etcd can show a pod that was bound long ago.
        restored = old is None and own < at - MAX_CLOCK_SKEW and not state.skewed
        bound_at = stored.pods.bound_at[pod.uid] = own if restored else _moment(state, own, at)
        _pod_event(state, pod, bound_at)
        _note_arrival(state, pod, was_pending=old is not None)
    if pod.terminal and (old is None or not old.terminal):
        ended_at = _moment(state, pod.finished or pod.started or pod.created, at)
        _pod_event(state, pod, ended_at)
    if pod.deleted is not None and (old is None or old.deleted is None or _deleted_anew(state, old, pod)):
        asked_at = pod.deleted - pod.deletion_grace_seconds * SECOND
        ended_at = stored.pods.terminating_at[pod.uid] = _moment(state, asked_at, at)
        _pod_event(state, pod, ended_at)
    elif old is not None and old.deleted is not None and pod.deletion_grace_seconds < old.deletion_grace_seconds:
        stored.pods.first_grace.setdefault(pod.uid, old.deletion_grace_seconds)

    if ended_at is not None and (old is None or old.active):
        displaced.pod_ended(state, pod, ended_at)
    if pod.active and (old is None or not old.active):
        displaced.pod_returned(state, pod)
    if old is None:
        displaced.pod_created(state, pod)
    steering.pod_changed(state, pod, at, created=old is None)
    if old is None or _footprint(old) != _footprint(pod):
        state.room_changed()
    pod_windows.pod_changed(state, pod.namespace, old, pod)
    if old and old.node != pod.node:
        stored.pods.stranded.pop(pod.uid, None)
        state.touch(old.node)
    pod_touched(state, pod, at)
    join_workload(state, old, pod, at)


def join_workload(state: State, old: PodFact | None, pod: PodFact, at: Instant) -> None:
    """Counts a new or changed pod in its workload, and tells what follows that."""
    name, created = pod.workload, old is None
    if old and old.workload != name:  # it has been adopted, or released
        _leave_workload(state, old, at)
        old = None
    state.count_pod(name, old, pod)
    if created:
        state.stored.workloads.unreplaced.pop(name, None)
    if pod.ready and pod.owner and not (old and old.ready and readiness_since(old) == readiness_since(pod)):
        since = _moment(state, readiness_since(pod), at)
        if since > at - _LONG_READY:
            insort(state.stored.workloads.turned_ready.setdefault(name, []), (since, pod.uid))
    if pod.daemon or pod.mirror:
        state.queue.notify(Topic.WORKLOAD, daemons_of(pod.node))
    if pod.detached and (node := state.nodes.get(pod.node)):
        state.touch_pool(node.policy.uid)
    shortfalls.pod_changed(state, name, old, pod, at)
    surges.pod_changed(state, name, pod, at, created=created, gone=False)


def _leave_workload(state: State, pod: PodFact, at: Instant) -> None:
    state.count_pod(name := pod.workload, pod, None)
    state.queue.notify(Topic.WORKLOAD, daemons_of(pod.node))
    shortfalls.pod_changed(state, name, pod, None, at)
    surges.pod_changed(state, name, pod, at, created=False, gone=True)


def node_gone(state: State, node: str, at: Instant) -> None:
    state.stored.pods.stranded.update(dict.fromkeys(sorted(state.index.pods_on.get(node, ()))))
    machine_changed(state, node, at)


def listed(state: State, at: Instant) -> None:
    """Finds the pods whose node had gone before they were first seen."""
    for node in sorted(state.index.pods_on.keys() - state.nodes.keys() - {""}):
        node_gone(state, node, at)


def node_joined(state: State, node: str, at: Instant) -> None:
    """A kubelet that registers again in time keeps its pods."""
    stranded, pods = state.stored.pods.stranded, state.index.pods_on.get(node, {})
    if back := [uid for uid in stranded if uid in pods]:
        for uid in back:
            del stranded[uid]
        machine_changed(state, node, at)


def machine_changed(state: State, node: str, at: Instant) -> None:
    """Counts the node's pods again, since it has gone or come back, or its removal has begun or been given up."""
    for pod in state.index.pods_on.get(node, {}).values():
        if pod.active and pod.ready:
            serving = state.index.workloads[name := pod.workload].serving
            state.recount_pod(pod.uid)
            if state.index.workloads[name].serving != serving:
                shortfalls.serving_changed(state, name, at)


def _deleted_anew(state: State, old: PodFact, pod: PodFact) -> bool:
    """Whether a restore of etcd has undone its deletion unseen. Otherwise only a shorter grace moves that time."""
    later = (pod.deleted or 0) > (old.deleted or 0) + MAX_CLOCK_SKEW
    return later and pod.deletion_grace_seconds >= old.deletion_grace_seconds


def _moment(state: State, own: Instant, at: Instant) -> Instant:
    """When a change happened: by the pod's own time while the watch catches up, since it may be days old."""
    return min(own, at) if state.stored.watches.stale and Kind.POD in state.stored.watches.stale else at


def pod_touched(state: State, pod: PodFact, at: Instant) -> None:
    """Updates what depends on any change of a pod, even of a condition alone."""
    if pod.uid in state.index.replacing:
        displaced.pod_progressed(state, pod, at)
    rollouts.pod_changed(state, pod, False, at)
    if pod.uid in state.stored.attempts:
        retry_eviction(state, pod.uid)
    if state.index.unschedulable.take_change():
        state.queue.notify(Topic.UNSCHEDULABLE)
    state.touch(pod.node)


def retry_eviction(state: State, uid: str) -> None:
    """Notes that the pod or its PDB has changed, so that a refusal may be out of date."""
    state.index.evicting.discard(uid)
    if attempt := state.attempt(uid, Evict.TYPE):
        attempt.retry_now = True


def pod_removed(state: State, pod: PodFact, at: Instant) -> None:
    if pod.active:
        _pod_event(state, pod, at)
        displaced.pod_ended(state, pod, at)
    elif not pod.terminal and _ran_briefly(state, pod, state.stored.pods.terminating_at.get(pod.uid, at)):
        state.outbox.nodes[pod.node] = None
    displaced.pod_gone(state, pod, at)
    pod_windows.pod_changed(state, pod.namespace, pod, None)
    rollouts.pod_changed(state, pod, True, at)
    stored = state.stored
    for by_pod in (stored.pods.bound_at, stored.pods.terminating_at, stored.pods.first_grace, stored.attempts):
        by_pod.pop(pod.uid, None)
    stored.pods.stranded.pop(pod.uid, None)
    state.index.evicting.discard(pod.uid)
    if state.index.unschedulable.take_change():
        state.queue.notify(Topic.UNSCHEDULABLE)
    if pod.node not in state.nodes and pod.node not in state.index.pods_on:
        stored.machines.last_pod_event.pop(pod.node, None)
    elif (node := state.nodes.get(pod.node)) and node.drain and pod.uid in node.drain.pods.returning:
        node.drain.pods.returning.remove(pod.uid)
    state.room_changed()
    state.touch(pod.node)
    _leave_workload(state, pod, at)


def _footprint(pod: PodFact) -> tuple[object, ...]:
    awaited = not (pod.comes_back or pod.daemon or pod.unstarted), pod.annotations  # if so, it needs no room
    place = pod.node, pod.terminal, pod.deleted is None, pod.nominated, pod.detached
    return place, awaited, pod.owner, pod.labels, pod.needs, pod.resized


def _pod_event(state: State, pod: PodFact, at: Instant) -> None:
    last = state.stored.machines.last_pod_event
    if _ran_briefly(state, pod, at):
        state.outbox.nodes[pod.node] = None  # it counts for as long as it runs
    elif pod.node and not pod.daemon and (pod.node not in last or at > last[pod.node]):
        last[pod.node] = at
        state.outbox.nodes[pod.node] = None


def _ran_briefly(state: State, pod: PodFact, at: Instant) -> bool:
    """Whether it is a Job's pod that has run, so far, for less than its node's `ignoreJobsShorterThan`."""
    node = state.nodes.get(pod.node) if pod.of_job else None
    if node is None or not (limit := node.policy.settings.ignore_jobs_shorter_than):
        return False
    if pod.finished is not None:  # it may be deleted hours later
        return pod.finished - (pod.started or pod.created) < limit
    return at - state.stored.pods.bound_at.get(pod.uid, at) < limit


def _note_arrival(state: State, pod: PodFact, was_pending: bool) -> None:
    node = state.nodes.get(pod.node)
    if node is None or (drain := node.drain) is None:
        return
    if state.stored.pods.bound_at[pod.uid] == drain.draining_at:
        drain.pods.same_moment.append(pod.uid)
    if not state.arrived_during(drain, pod):
        return  # a list shows it late, as when a restore of etcd has brought it back
    if pod.owner and pod.owner.uid in drain.pods.late_owners:
        # A pod that the scheduler had in hand when the taint landed replaces nothing that was sent away.
        closed_at = drain.progress.tainted_at or drain.draining_at  # in another's drain, no taint may ever land
        in_flight = was_pending and (closed_at is None or pod.created - state.stored.clock.skew < closed_at)
        if not in_flight:
            drain.pods.returning.append(pod.uid)


def sweep(state: State, at: Instant) -> None:
    unreplaced = state.stored.workloads.unreplaced
    state.stored.workloads.unreplaced = {name: None for name in unreplaced if name in state.index.workloads}
    state.stored.workloads.turned_ready = {
        name: recent
        for name, turned in state.stored.workloads.turned_ready.items()
        if (recent := [entry for entry in turned if at < entry[0] + state.index.workloads[name].settle])
    }
