"""Whether a node is to be drained in a rollout, whatever may hold that up."""

from drainlog.model import names
from drainlog.rules.reasons.manual import requested
from drainlog.state.cluster import State
from drainlog.state.drift import drift
from drainlog.state.records import Node


def waits_its_turn(state: State, node: Node) -> bool:
    """Whether the node is to be drained itself, so that a pod sent there would move twice."""
    if drift(node) is not None:
        return True
    expired = node.expires_at is not None and node.expires_at <= state.stored.now
    return expired or node.fact.in_turn or requested(node.fact, names.MAINTENANCE) is not None
