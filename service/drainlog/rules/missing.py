"""When a missing pod is back. Until then its node counts as out, and no deadline forces one of its siblings."""

from drainlog.model.decisions import Evidence, PodBack
from drainlog.model.facts import DaemonSetFact, Kind
from drainlog.model.units import MINUTE, SECOND, Duration, format_duration
from drainlog.scheduling.shapes import Shape, shape_key
from drainlog.state.cluster import State
from drainlog.state.queue import Context, Topic
from drainlog.state.records import Missing, Node
from drainlog.state.workloads import SETTLE, are_daemons, daemon_name

UNREPLACED_FOR: Duration = 10 * MINUTE  # then an owner that cannot be read is taken to want no successor


def decide_workload(state: State, workload: str, ctx: Context) -> list[PodBack]:
    if not (entries := state.missing(workload)):
        return []
    ctx.depend_on(Topic.WORKLOAD, workload)
    ready = 0 if are_daemons(workload) else _ready(state, workload, ctx)
    decisions = []
    for key, entry in sorted(entries.items()):
        evidence: Evidence = {"after": format_duration(ctx.now - entry.since)}
        if entry.written_off:
            rule = "written-off"
        elif are_daemons(workload):
            rule = _daemon_back(state, key, entry, ctx)
        else:
            rule = "ready" if ready >= entry.ready else _not_wanted(state, workload, key, entry, ready, ctx)
            evidence |= {"ready": ready, "before": entry.ready}
        if rule:
            about = {"node": entry.node, "node_uid": entry.node_uid, "workload": workload, "pod": entry.pod}
            decisions.append(PodBack(**about, key=key, rule=rule, evidence=evidence))
    return decisions


def _ready(state: State, workload: str, ctx: Context) -> int:
    """Counts the pods that can be relied on. The watch may still show the missing ones as Ready."""
    view = state.index.workloads[workload]
    unsure = state.unsettled(workload, ctx) | (view.leaving & state.missing(workload).keys())
    return len(view.alive) - len(unsure - view.stranded)


def _not_wanted(state: State, workload: str, uid: str, entry: Missing, ready: int, ctx: Context) -> str:
    view = state.index.workloads[workload]
    if view.controller:
        return "scaled-down" if ready >= view.controller.replicas else ""
    if entry.counted and Kind(workload.partition("/")[0]) not in state.stored.watches.unreadable:
        return "owner-gone"
    gone_at = entry.since
    if displaced := state.stored.pods.displaced.get(uid):
        gone_at = displaced.gone_at or entry.since + (displaced.row.grace_seconds or 0) * SECOND
    coming = view.unready or state.unsettled(workload, ctx)
    return "no-successor" if not coming and ctx.reached(gone_at + UNREPLACED_FOR) else ""


def _daemon_back(state: State, name: str, entry: Missing, ctx: Context) -> str:
    ctx.depend_on(Topic.NODES)
    if (node := state.nodes.get(entry.node)) is None or node.uid != entry.node_uid:
        return "node-gone"
    pods = [pod for pod in state.pods(node.name) if (pod.daemon or pod.mirror) and daemon_name(pod) == name]
    if not pods:
        unwanted = name.startswith("daemonset/") and not _wants(state, name, node, ctx)
        return "no-successor" if unwanted and ctx.reached(entry.since + UNREPLACED_FOR) else ""
    ready = any(pod.active and pod.ready and pod.uid not in state.unsettled(pod.workload, ctx) for pod in pods)
    # A pod that stayed on the node may show as Ready until its kubelet has reported.
    return "ready" if ready and ctx.reached(entry.since + SETTLE) else ""


def _wants(state: State, daemon_set: str, node: Node, ctx: Context) -> bool:
    """Whether the DaemonSet is known to select the node."""
    ctx.depend_on(Topic.ROOM)
    named = (each for each in state.of(DaemonSetFact).values() if f"daemonset/{each.subject()}" == daemon_set)
    return any(Shape(shape_key(each.needs)).label_refusal(node.fact) is None for each in named)
