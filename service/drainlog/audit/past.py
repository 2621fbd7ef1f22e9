"""The cluster as it stood at one moment. This folds the log from the nearest checkpoint, which may take seconds."""

from datetime import datetime

from drainlog.audit.explain.answer import Gap
from drainlog.audit.explain.moment import Moment
from drainlog.audit.lookup import require_node
from drainlog.audit.reports import OpenDrain, Shown, Waiting, moment, open_drain, waiting
from drainlog.model import names
from drainlog.model.facts import PodFact
from drainlog.model.rows import WatchGapRow
from drainlog.model.units import Instant, to_datetime
from drainlog.state.cluster import State
from drainlog.state.records import Node
from drainlog.store.database import Connection
from drainlog.store.waits import open_rows, recount, recounted

MAX_PODS = 500  # at a time


class PastNode(Shown):
    node: str
    policy: str | None
    instance_type: str | None
    zone: str | None
    created_at: datetime
    ready: bool
    cordoned: bool
    pods: int
    cpu_requested: int  # in thousandths of a core, like the next
    cpu_allocatable: int
    drain_id: int | None
    phase: str | None


class PastPod(Shown):
    namespace: str
    pod: str
    workload: str
    phase: str
    ready: bool
    terminating: bool


class Past(Shown):
    cluster: str
    at: datetime
    position: int
    stale: list[str]  # kinds that were not being watched
    gap: Gap | None  # from when the first of those was lost until the last had caught up
    node_count: int
    pod_count: int
    unscheduled_count: int
    drains: list[OpenDrain]
    waiting: list[Waiting]
    nodes: list[PastNode]
    more_nodes_after: str | None
    pods: list[PastPod]  # those of the node that was asked for, or else those with no node
    more_pods_after: str | None


async def read_past(
    conn: Connection,
    cluster: str,
    now: Instant,
    at: Instant,
    *,
    limit: int,
    after: str | None,
    node: str | None,
    pods_after: str | None,
) -> Past:
    """Reads the cluster, or one node. The list of nodes is empty if that one did not exist then."""
    then = await Moment.open(conn, cluster, now, at)
    if node:
        await require_node(conn, cluster, node)
    state = await then.state()
    # The state cannot know that drainlog was about to stop. Only the next start records that gap.
    gaps = sorted(then.current(await then.rows(WatchGapRow)), key=lambda row: row.since)
    everything = [state.nodes[name] for name in sorted(state.nodes)]
    chosen = [each for each in everything if node in (None, each.name)]
    listed = [each for each in chosen if each.name > (after or "")]
    held = {each.name: each.drain.blockers.values() for each in chosen if each.drain}
    rows = open_rows(state)
    drains = [open_drain(row, held[row.node], then.at) for row in rows.drains if row.node in held]
    figures = await recount(conn, cluster, then.at, rows)
    pods = sorted((pod for pod in state.pods(node or "") if pod.subject() > (pods_after or "")), key=PodFact.subject)
    return Past(
        cluster=cluster,
        at=to_datetime(then.at),
        position=then.position,
        stale=sorted({*map(str, state.stored.watches.stale), *(row.kind for row in gaps)}),
        gap=_joined(gaps) if gaps else None,
        node_count=len(everything),
        pod_count=len(state.of(PodFact)),
        unscheduled_count=len(state.index.pods_on.get("", ())),
        drains=sorted(drains, key=OpenDrain.urgency),
        waiting=[waiting(recounted(row, figures), then.at) for row in rows.waits if node in (None, row.node)],
        nodes=[_node(state, each) for each in listed[:limit]],
        more_nodes_after=listed[limit - 1].name if len(listed) > limit else None,
        pods=[
            PastPod(pod.namespace, pod.name, pod.workload, pod.phase, pod.ready, pod.deleted is not None)
            for pod in pods[:MAX_PODS]
        ],
        more_pods_after=pods[MAX_PODS - 1].subject() if len(pods) > MAX_PODS else None,
    )


def _joined(gaps: list[WatchGapRow]) -> Gap:
    ends = [row.until for row in gaps if row.until is not None]
    until = max(ends) if len(ends) == len(gaps) else None
    return Gap(to_datetime(gaps[0].since), moment(until), any(row.blind for row in gaps), gaps[0].cause)


def _node(state: State, node: Node) -> PastNode:
    pods = [pod for pod in state.index.pods_on.get(node.name, {}).values() if not pod.terminal]
    return PastNode(
        node=node.name,
        policy=node.policy.name or None,
        instance_type=node.fact.labels.get(names.INSTANCE_TYPE),
        zone=node.fact.labels.get(names.ZONE),
        created_at=to_datetime(node.born),
        ready=node.fact.ready,
        cordoned=node.fact.unschedulable,
        pods=len(pods),
        cpu_requested=sum(pod.needs.requests.get("cpu", 0) for pod in pods),
        cpu_allocatable=node.fact.allocatable.get("cpu", 0),
        drain_id=node.drain.id if node.drain else None,
        phase=node.drain.phase if node.drain else None,
    )
