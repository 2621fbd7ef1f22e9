"""Announces the outage of a workload that has no other way to move, once its pod's successor has room."""

from drainlog.model.actions import AnnounceOutage
from drainlog.model.decisions import Blocker
from drainlog.model.facts import PodFact
from drainlog.model.inputs import Result
from drainlog.rules.placement import reservations
from drainlog.rules.pods import surge
from drainlog.rules.pods.fate import Fate
from drainlog.rules.pods.verdict import Verdict
from drainlog.rules.retry import may_send, under_way
from drainlog.rules.subjects import on_pod
from drainlog.scheduling.packing import largest_first
from drainlog.scheduling.ranking import Ranking, labels_asked
from drainlog.state.cluster import State
from drainlog.state.node_pods import successor
from drainlog.state.queue import Context, Topic
from drainlog.state.records import Drain, Node

_MOST_AHEAD = 100  # of the successors that wait for a node


def due_announcements(
    state: State, node: Node, drain: Drain, pods: list[Verdict], ctx: Context
) -> tuple[list[AnnounceOutage], list[Blocker]]:
    """Gives the announcements that are due, and a blocker for each pod that waits for room."""
    due = [verdict for verdict in pods if verdict.fate is Fate.ANNOUNCE]
    # Waiting helps neither where the machine goes regardless, nor a pod whose successor exists or has only this node.
    choosy = [pod for pod, *_ in due if not (node.interrupted or pod.detached or surge.confined(state, node, pod, ctx))]
    homeless = _homeless(state, node, _ahead(state, pods), choosy, ctx) if choosy else set()
    decisions, blockers = [], []
    for verdict in due:
        pod = verdict.pod
        assert verdict.wait is not None
        cause = str(verdict.wait.figures["cause"])
        action = AnnounceOutage(
            **on_pod(node, drain, pod), workload=pod.workload, cause=cause, rule="only-pod", evidence={"cause": cause}
        )
        if pod.uid in homeless:
            blockers.append(Blocker("successor-room", pod.workload, pod.namespace, pod.name, {"obstacle": cause}))
        elif _unsaid(state, action) and may_send(state, action, ctx):
            decisions.append(action)
    return decisions, blockers


def _unsaid(state: State, action: AnnounceOutage) -> bool:
    """A write that failed is not repeated, since that would put the eviction off."""
    attempt = state.attempt(action.pod_uid, action.slot())
    said = attempt and attempt.request == action.request() and attempt.outcome
    return not said or said.result is Result.WITHDRAWN


def _ahead(state: State, pods: list[Verdict]) -> list[PodFact]:
    """Lists the pods that are leaving this node or another, and whose successors have yet to be made."""
    found = {verdict.pod.uid: verdict.pod for verdict in pods if verdict.fate in (Fate.EVICT, Fate.SURGE)}
    for other in state.index.draining.values():
        for pod in state.index.node_pods(other.name).movers:
            if pod.deleted is not None or under_way(state, pod, AnnounceOutage.TYPE):
                found[pod.uid] = pod
    announcing = {verdict.pod.uid for verdict in pods if verdict.fate is Fate.ANNOUNCE}
    return [pod for uid, pod in sorted(found.items()) if pod.reschedulable and pod.owner and uid not in announcing]


def _homeless(state: State, node: Node, ahead: list[PodFact], pods: list[PodFact], ctx: Context) -> set[str]:
    """Finds the pods that fit nowhere once those ahead have a place. What drainlog cannot check is taken to fit."""
    ctx.depend_on(Topic.ROOM)
    snapshot = state.snapshot

    def successors(pods: list[PodFact]) -> list[PodFact]:
        return reservations.in_need(state, (successor(pod, state.index.workloads) for pod in pods))

    first = successors(ahead) + state.index.unscheduled_replacements()[:_MOST_AHEAD]
    queue = largest_first(first) + largest_first(successors(pods))
    homes = [n.fact for n in state.nodes.values() if not n.drain and n.fact.ready and not n.fact.closed]
    with snapshot.trial():
        reservations.vacate(snapshot, node.fact, queue)
        labels, leaving = labels_asked(snapshot, queue), reservations.leaving(state, homes)
        ranking = Ranking(snapshot, homes, labels, leaving, lenient=True)
        return {pod.uid for pod in queue if ranking.place([pod])}
