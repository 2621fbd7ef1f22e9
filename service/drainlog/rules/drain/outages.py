"""Announces the outage of a workload that has no other way to move, once its pod's successor has room."""

from drainlog.model.actions import AnnounceOutage
from drainlog.model.decisions import Blocker
from drainlog.model.inputs import Result
from drainlog.rules.pods import successors, surge
from drainlog.rules.pods.fate import Fate
from drainlog.rules.pods.verdict import Verdict
from drainlog.rules.retry import may_send
from drainlog.rules.subjects import on_pod
from drainlog.state.cluster import State
from drainlog.state.queue import Context
from drainlog.state.records import Drain, Node


def due_announcements(
    state: State, node: Node, drain: Drain, pods: list[Verdict], ctx: Context
) -> tuple[list[AnnounceOutage], list[Blocker]]:
    """Gives the announcements that are due, and a blocker for each pod that waits for room."""
    due = [verdict for verdict in pods if verdict.fate is Fate.ANNOUNCE]
    # Waiting helps neither where the machine goes regardless, nor a pod whose successor exists or has only this node.
    choosy = [pod for pod, *_ in due if not (node.interrupted or pod.detached or surge.confined(state, node, pod, ctx))]
    going = (verdict.pod for verdict in pods if verdict.fate in (Fate.EVICT, Fate.SURGE))
    homeless = successors.homeless(state, node, choosy, going, ctx) if choosy else set()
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
