"""Going back: a node on which a missing pod's successor is not Ready, and that has become due since, goes first.

A node that was due already does not. Its drain would be the next step of the very change that did the harm.
"""

from drainlog.model.decisions import Phase
from drainlog.model.policy import Reason
from drainlog.model.units import DAY, Duration, Instant
from drainlog.state.cluster import State
from drainlog.state.node_pods import NodePods
from drainlog.state.queue import Context, Topic
from drainlog.state.records import Node
from drainlog.state.workloads import daemons_of

PATCHED_WITHIN: Duration = DAY  # a node that is due for maintenance again so soon is having its patch undone


def going_back(state: State, node: Node, reason: str, ctx: Context) -> Instant | None:
    """Says since when, if the node is going back."""
    last = node.last_drain
    if reason == Reason.DRIFTED:
        since = node.drifted_since if node.conformed else None
    elif reason == Reason.MAINTENANCE and last and last.reason == reason and last.phase is Phase.DONE:
        since = None if ctx.reached((last.ended_at or 0) + PATCHED_WITHIN) else node.requested_at
    else:
        since = None
    if since is None:
        return None
    for workload in (daemons_of(node.name), *state.index.node_pods(node.name).derive(_unready)):
        ctx.depend_on(Topic.WORKLOAD, workload)
        if any(entry.since < since for entry in state.missing(workload).values()):
            return since
    return None


def _unready(pods: NodePods) -> list[str]:
    return [pod.workload for pod in pods.active if not pod.ready and pod.comes_back]
