"""Begins surges, and undoes those that no drain wants any more."""

from drainlog.model.actions import Delete, Evict, Surge, Unsurge
from drainlog.model.decisions import Decision
from drainlog.model.policy import Mode
from drainlog.model.units import MINUTE, format_instant
from drainlog.rules.pods.evictions import in_planned_order
from drainlog.rules.pods.fate import Fate
from drainlog.rules.pods.verdict import Verdict, verdicts
from drainlog.rules.retry import may_send, under_way
from drainlog.rules.subjects import on_pod
from drainlog.state.cluster import State
from drainlog.state.queue import Context
from drainlog.state.records import Drain, Node

# A pod that is given back while one of these is under way could make its ReplicaSet delete the second pod as well.
_ENDINGS = (Evict.TYPE, Delete.TYPE)


def due_surges(state: State, node: Node, drain: Drain, pods: list[Verdict], ctx: Context) -> list[Decision]:
    """Detaches at most one pod of each workload, since the verdicts of the others then change."""
    decisions: dict[str, Decision] = {}
    for verdict in in_planned_order(drain, pods):
        pod, rule = verdict.pod, verdict.rule
        if verdict.fate is not Fate.SURGE or rule is None or pod.owner is None or under_way(state, pod, *_ENDINGS):
            continue
        ready = len(state.index.workloads[pod.workload].ready)
        surge = state.stored.workloads.surges.get(pod.workload)
        until = surge.until if surge and surge.pod == pod.uid and ctx.now < surge.until else ctx.now + rule.timeout
        action = Surge(
            **on_pod(node, drain, pod),
            replica_set=pod.owner.name,
            until=until,
            ready=ready,
            rule="pdb-never-allows" if verdict.refusals else "last-ready",
            evidence={"podRule": rule.name or None, "ready": ready, "until": format_instant(until)},
        )
        if may_send(state, action, ctx, undoable=True):
            decisions.setdefault(pod.workload, action)
    return list(decisions.values())


def undo_surges(state: State, node: Node, ctx: Context) -> list[Decision]:
    """Gives back the node's detached pods, but for those that its drain is moving. This log need not know them."""
    detached = state.index.workloads.detached.get(node.name)
    if not detached or node.removed_at is not None or state.stored.leader.max_mode is Mode.OBSERVE:
        return []
    drain = node.drain
    judged = {verdict.pod.uid: verdict for verdict in verdicts(state, node, ctx)} if drain else {}
    decisions: list[Decision] = []
    for pod in state.pods(node.name):
        if pod.uid not in detached or pod.owner is None or under_way(state, pod, *_ENDINGS):
            continue
        verdict = judged.get(pod.uid) if drain and pod.uid in drain.pods.surged else None
        if verdict and verdict.fate in (Fate.WAITING, Fate.ANNOUNCE, Fate.EVICT):
            continue
        timed_out = verdict.wait if verdict else None
        action = Unsurge(
            **on_pod(node, drain or node.last_drain, pod),
            replica_set=pod.owner.name,
            rule="timeout" if timed_out else "not-wanted",
            evidence=timed_out.figures if timed_out else {},
        )
        if may_send(state, action, ctx, MINUTE, undoable=True):
            decisions.append(action)
    return decisions
