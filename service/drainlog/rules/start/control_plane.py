"""Keeps maintenance from costing the control plane its quorum."""

from drainlog.model import names
from drainlog.model.decisions import Blocker
from drainlog.state.cluster import State
from drainlog.state.queue import Context, Topic
from drainlog.state.records import Node
from drainlog.state.workloads import daemons_of


def is_control_plane(node: Node) -> bool:
    return any(label in node.fact.labels for label in names.CONTROL_PLANE)


def peer_down(state: State, node: Node, ctx: Context) -> Blocker | None:
    """Finds, for a control-plane node, another that is out or has a static pod that is not Ready."""
    if not is_control_plane(node):
        return None
    ctx.depend_on(Topic.NODES)
    for name in sorted(name for name, other in state.nodes.items() if other is not node and is_control_plane(other)):
        other = state.nodes[name]
        ctx.depend_on(Topic.WORKLOAD, daemons_of(name))
        # Its kubelet deletes a pod that only claims to be static, but a finalizer can keep that in sight.
        static = (pod for pod in state.pods(name) if pod.mirror and pod.deleted is None)
        down = [pod.subject() for pod in static if not (pod.active and pod.ready)]
        if other.drain or not other.fact.ready:
            return Blocker("quorum", name, figures={"cause": "it is draining" if other.drain else "it is not Ready"})
        if down := down or sorted(state.missing(daemons_of(name))):
            return Blocker("quorum", name, figures={"cause": f"{down[0]} is not Ready"})
    return None
