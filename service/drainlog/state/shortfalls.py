"""Keeps `shortfalls`: when a workload had no Ready pod, and when one was below its PDB."""

from msgspec.structs import replace

from drainlog.model.facts import ControllerFact, Kind, PdbFact, PodFact
from drainlog.model.rows import Deletion, ShortfallRow
from drainlog.model.units import MINUTE, SECOND, Duration, Instant
from drainlog.state.cluster import State
from drainlog.state.workloads import is_replica, replaced_once_gone

ZERO_READY, BELOW_PDB = "zero-ready", "below-pdb"
AFTERMATH: Duration = 10 * MINUTE  # an outage that begins this soon after a disruption is put down to it
SCALED_TO_ZERO_AFTER: Duration = MINUTE  # a workload that has had no pod at all for this long wants none
_SEEN_APART: Duration = 5 * SECOND  # by which a workload's pods may be seen to end before it is seen to want none


def pod_changed(state: State, name: str, old: PodFact | None, new: PodFact | None, at: Instant) -> None:
    """Follows the named workload through the change of one pod, which its view already counts."""
    workload, lost = state.index.workloads[name], state.stored.workloads.lost_ready
    if (workload.serving and name not in lost) or name in state.stored.workloads.ended_unseen:
        return
    if old and not new and replaced_once_gone(old) and name in lost:
        lost[name] = (lost[name][0], at)
    (was_replica, was_serving), now = _counts_as(old), _counts_as(new)
    if (was_replica, was_serving) == now or not (was_serving or name in lost):
        return
    stopping = new.grace_seconds * SECOND if new and new.deleted is not None and replaced_once_gone(new) else 0
    only_replica_is_new = workload.replicas == 1 and not was_replica and not _outage(state, name)
    if workload.serving or (only_replica_is_new and at > lost[name][1] + SCALED_TO_ZERO_AFTER):
        del lost[name]
    else:
        lost[name] = (lost[name][0] if name in lost else at, at + stopping)
    note_outage(state, name, at)


def serving_changed(state: State, name: str, at: Instant) -> None:
    """Follows the workload when the node of one of its Ready pods has gone, or come back."""
    if state.index.workloads[name].serving:
        state.stored.workloads.lost_ready.pop(name, None)
    elif name not in state.stored.workloads.ended_unseen:
        state.stored.workloads.lost_ready[name] = at, at
    note_outage(state, name, at)


def controller_changed(state: State, fact: ControllerFact, old: ControllerFact | None, at: Instant) -> None:
    """A workload that wants no pod is not down, and one that wants some again starts afresh."""
    name = fact.workload
    controller, outage = state.index.workloads[name].controller, _outage(state, name)
    wants_none = controller is None or controller.uid != fact.uid or not controller.replicas
    scaled_up = old is not None and not old.replicas
    created = old is None and outage is None and fact.KIND not in state.stored.watches.stale
    if wants_none and Kind.POD in state.stored.watches.stale:
        state.stored.workloads.ended_unseen[name] = None
    if wants_none or scaled_up or created:
        start_afresh(state, name, wants_none, at)


def start_afresh(state: State, name: str, wants_none: bool, at: Instant) -> None:
    state.stored.workloads.lost_ready.pop(name, None)
    if outage := _outage(state, name):
        real = wants_none and (at > outage.since + _SEEN_APART or state.missing(name))
        _set(state, ZERO_READY, name, None, at if real else outage.since)  # one of no length is deleted


def note_outage(state: State, name: str, at: Instant) -> None:
    """A workload is down if it has lost its last Ready pod and wants one, even if none can be made."""
    workload, lost = state.index.workloads[name], state.stored.workloads.lost_ready
    controller = workload.controller
    trusted = controller is not None and (controller.KIND not in state.stored.watches.stale or _outage(state, name))
    # Where the owner's word is not to be had, it wants back the pods that drainlog has taken.
    wanted = workload.wanted if trusted else workload.replicas or state.missing(name)
    _set(state, ZERO_READY, name, lost[name][0] if wanted and name in lost else None, at)


def _outage(state: State, name: str) -> ShortfallRow | None:
    """The workload's open one."""
    return state.stored.workloads.shortfalls.get(f"{ZERO_READY} {name}")


def _counts_as(pod: PodFact | None) -> tuple[bool, bool]:
    """Whether the pod is among its workload's `replicas`, and whether it is `serving`."""
    return (True, pod.active and pod.ready) if pod and is_replica(pod) else (False, False)


def pdb_changed(state: State, pdb: PdbFact, gone: bool, at: Instant) -> None:
    if gone or not pdb.stale:
        short = not gone and pdb.expected > 0 and pdb.healthy < pdb.desired
        _set(state, BELOW_PDB, pdb.subject(), at if short else None, at)


def _set(state: State, kind: str, name: str, since: Instant | None, at: Instant) -> None:
    opened, key = state.stored.workloads.shortfalls, f"{kind} {name}"
    if since is not None and key not in opened:
        opened[key] = ShortfallRow(kind, name, since)
        state.outbox.rows.append(opened[key])
    elif since is None and key in opened:
        row = opened.pop(key)
        state.outbox.rows.append(replace(row, until=at) if at > row.since else Deletion(ShortfallRow, (kind, name, at)))


def sweep(state: State, at: Instant) -> None:
    lost = state.stored.workloads.lost_ready
    for workload, (_, last_change) in list(lost.items()):
        idle = not (state.index.workloads[workload].replicas or _outage(state, workload))
        if idle and last_change + 10 * SCALED_TO_ZERO_AFTER <= at:
            del lost[workload]
