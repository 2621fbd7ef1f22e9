"""Keeps `shortfalls`: when a workload had no Ready pod, and when one was below its PDB."""

from msgspec.structs import replace

from drainlog.model.facts import PdbFact, PodFact, is_true
from drainlog.model.rows import Deletion, ShortfallRow
from drainlog.model.units import MINUTE, SECOND, Duration, Instant
from drainlog.state.cluster import State

ZERO_READY, BELOW_PDB = "zero-ready", "below-pdb"
SCALED_TO_ZERO_AFTER: Duration = MINUTE  # a workload that has had no pod at all for this long wants none


def _serving(pod: PodFact | None) -> tuple[bool, bool]:
    """Whether it counts as a replica, and as a Ready one. A Job's pods are meant to end."""
    if pod is None or pod.owner is None or pod.owner.kind in ("Job", "Node") or pod.terminal:
        return False, False
    if pod.deleted is None:
        return True, is_true(pod.conditions, "Ready")
    # One that was evicted is still wanted, whereas one that was simply deleted may have been scaled away.
    return _keeps_names(pod) and is_true(pod.conditions, "DisruptionTarget"), False


def count(state: State, pod: PodFact) -> None:
    _add(state, pod.workload, *_serving(pod))


def _add(state: State, workload: str, active: int, ready: int) -> tuple[int, int]:
    had_active, had_ready = state.index.replicas.pop(workload, (0, 0))
    counts = had_active + active, had_ready + ready
    if counts[0]:
        state.index.replicas[workload] = counts
    return counts


def pod_changed(state: State, old: PodFact | None, new: PodFact | None, at: Instant) -> None:
    if old and new and (old.owner != new.owner or old.labels != new.labels) and old.workload != new.workload:
        pod_changed(state, old, None, at)  # it has been adopted, or released
        old = None
    was, now, lost = _serving(old), _serving(new), state.stored.lost_ready
    if old and not new and _keeps_names(old) and old.workload in lost:
        lost[old.workload] = (lost[old.workload][0], at)
    if was == now or (pod := new or old) is None:
        return
    workload = pod.workload
    stopping = new is not None and new.deleted is not None and _keeps_names(new)
    successor_due = at + pod.grace_seconds * SECOND * stopping
    active, ready = _add(state, workload, now[0] - was[0], now[1] - was[1])
    if workload not in lost and (ready or not was[1]):
        return
    if ready:
        lost.pop(workload, None)
    elif was[1]:
        lost[workload] = (at, successor_due)
    else:
        since, last_change = lost[workload]
        if now[0] and active == 1 and not was[0] and at > last_change + SCALED_TO_ZERO_AFTER:
            del lost[workload]
        else:
            lost[workload] = (since, successor_due)
    _set(state, ZERO_READY, workload, lost[workload][0] if active and workload in lost else None, at)


def _keeps_names(pod: PodFact) -> bool:
    """Whether the pod's successor is made only once it has stopped, however long that takes."""
    return pod.owner is not None and pod.owner.kind in ("StatefulSet", "DaemonSet")


def pdb_changed(state: State, pdb: PdbFact, gone: bool, at: Instant) -> None:
    if gone or not pdb.stale:
        short = not gone and pdb.expected > 0 and pdb.healthy < pdb.desired
        _set(state, BELOW_PDB, pdb.subject(), at if short else None, at)


def _set(state: State, kind: str, name: str, since: Instant | None, at: Instant) -> None:
    opened, key = state.stored.shortfalls, f"{kind} {name}"
    if since is not None and key not in opened:
        opened[key] = ShortfallRow(kind, name, since)
        state.outbox.rows.append(opened[key])
    elif since is None and key in opened:
        row = opened.pop(key)
        state.outbox.rows.append(replace(row, until=at) if at > row.since else Deletion(ShortfallRow, (kind, name, at)))


def sweep(state: State, at: Instant) -> None:
    lost = state.stored.lost_ready
    for workload, (_, last_change) in list(lost.items()):
        if workload not in state.index.replicas and last_change + 10 * SCALED_TO_ZERO_AFTER <= at:
            del lost[workload]
