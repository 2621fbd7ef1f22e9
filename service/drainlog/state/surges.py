"""Follows each surge, from its decision until the old pod goes or the drain ends."""

from drainlog.model.actions import Surge
from drainlog.model.facts import PodFact
from drainlog.model.units import Instant
from drainlog.state import displaced
from drainlog.state.cluster import State
from drainlog.state.records import Drain, OpenSurge


def begun(state: State, action: Surge) -> None:
    node, pod = state.node(action.node, action.node_uid), state.of(PodFact).get(action.pod_uid)
    if not (node and node.drain and pod):
        return
    displaced.forget_if_misplaced(state, pod)  # or the second pod would be taken for that end's replacement
    last = state.stored.workloads.surges.get(pod.workload)
    if pod.uid not in node.drain.pods.surged:
        node.drain.pods.surged.append(pod.uid)
    elif last and last.pod == pod.uid and action.until <= last.until:
        return  # the request is repeated
    tries = last.tries + 1 if last else 1
    state.stored.workloads.surges[pod.workload] = OpenSurge(pod.uid, action.until, action.ready, tries=tries)


def drain_ended(state: State, drain: Drain) -> None:
    for workload in [name for name, surge in state.stored.workloads.surges.items() if surge.pod in drain.pods.surged]:
        del state.stored.workloads.surges[workload]
        state.workload_changed(workload)


def pod_changed(state: State, workload: str, pod: PodFact, at: Instant, *, created: bool, gone: bool) -> None:
    """Call it after `pod_disruptions` has been kept, which takes the second pod from here."""
    state.workload_changed(workload)
    if (surge := state.stored.workloads.surges.get(workload)) is None:
        return
    running = pod.active and not gone
    if pod.uid == surge.pod and not running:
        del state.stored.workloads.surges[workload]
    elif created and running and not surge.second and pod.uid not in state.index.replacing:
        surge.second = pod.uid
    if pod.uid == surge.second:
        surge.second, surge.homeless = pod.uid if running else "", not pod.node
        surge.ready_at = (surge.ready_at or at) if running and pod.ready else None
