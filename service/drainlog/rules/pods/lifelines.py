"""The pods that drainlog cannot work without: its database's, and the last Ready one of its own or of a pooler.

Nothing would finish or undo a drain that left one with nowhere to go. So they go last, alone and only into room.
"""

from operator import itemgetter

from drainlog.model.actions import Delete, Evict
from drainlog.model.decisions import Blocker, Evidence
from drainlog.model.facts import PodFact
from drainlog.model.units import SECOND
from drainlog.rules.pods.successors import homeless
from drainlog.state.cluster import State
from drainlog.state.node_pods import NodePods
from drainlog.state.queue import Context, Topic
from drainlog.state.records import Drain, Node


def lifelines(state: State, node: Node, ctx: Context) -> dict[str, PodFact]:
    """Gives the node's, by UID and in the order in which they go."""
    needed, pods = state.stored.leader.lifelines, state.index.node_pods(node.name).active
    found = [pod for pod in pods if pod.workload in needed.workloads and not _backed_up(state, pod, ctx)]
    found += [pod for pod in pods if pod.subject() in needed.database]
    return {pod.uid: pod for pod in found}


def _backed_up(state: State, pod: PodFact, ctx: Context) -> bool:
    ctx.depend_on(Topic.WORKLOAD, pod.workload)
    workload = state.index.workloads[pod.workload]
    unsure = workload.leaving | workload.doomed | state.unsettled(pod.workload, ctx)
    return any(node != pod.node and uid not in unsure for uid, node in workload.ready.items())


def obstacle(state: State, node: Node, drain: Drain, pod: PodFact, overdue: bool, ctx: Context) -> Blocker | None:
    """Says why it cannot go, once the node's other pods have gone."""

    def blocker(name: str, **figures: str) -> Blocker:
        database = pod.subject() in state.stored.leader.lifelines.database
        role: Evidence = {"role": "serves drainlog's database" if database else f"is the last pod of {pod.workload}"}
        return Blocker("lifeline", name, pod.namespace, pod.name, role | figures)

    # Its successor may need one of those, such as an admission webhook.
    for workload, entries in sorted(state.stored.workloads.missing.items()):
        needed = workload in state.stored.leader.lifelines.workloads
        for uid, entry in sorted(entries.items()):
            if entry.drain == drain.id and uid != pod.uid and (needed or not overdue):
                ctx.depend_on(Topic.WORKLOAD, workload)
                return blocker("missing", missing=entry.pod)
    if not pod.comes_back or pod.needs.pinned or homeless(state, node, [pod], (), ctx):
        return blocker("room")
    return None


def database_moving(state: State, node: Node, ctx: Context) -> Blocker | None:
    """Holds the other nodes while the database's pod is on its way, since a drain could close or fill its room."""
    database = state.stored.leader.lifelines.database
    if not database or node.interrupted:
        return None
    missing = (
        (workload, entry.pod)
        for workload, entries in state.stored.workloads.missing.items()
        for entry in entries.values()
        if entry.pod in database and entry.node_uid != node.uid
    )
    if first := min(missing, key=itemgetter(0), default=None):
        workload, subject = first
        ctx.depend_on(Topic.WORKLOAD, workload)
        return Blocker("lifeline", "moving", figures={"database": subject})
    for other in state.index.draining.values():
        for pod in state.index.node_pods(other.name).derive(_named, database) if other is not node else ():
            if any((sent := state.attempt(pod.uid, slot)) and sent.pending for slot in (Evict.TYPE, Delete.TYPE)):
                ctx.reached(ctx.now + SECOND)  # its answer wakes only its own node
                return Blocker("lifeline", "moving", figures={"database": pod.subject()})
    return None


def _named(pods: NodePods, subjects: tuple[str, ...]) -> list[PodFact]:
    return [pod for pod in pods.active if pod.subject() in subjects]
