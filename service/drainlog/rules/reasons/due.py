"""Whether a node is to be drained in a rollout, whatever may hold that up."""

from drainlog.model import names
from drainlog.model.units import Instant
from drainlog.rules.reasons.manual import requested
from drainlog.state.cluster import State
from drainlog.state.drift import drift
from drainlog.state.records import Node


def waits_its_turn(state: State, node: Node) -> bool:
    """Whether the node is to be drained itself, so that a pod sent there would move twice."""
    return (since := due_from(node)) is not None and since <= state.stored.now


def all_waiting(state: State) -> set[str]:
    """Names every node that waits its turn."""
    now = state.stored.now
    return {name for name, since in state.index.node_table(state.nodes, due_from).items() if since <= now}


def due_from(node: Node) -> Instant | None:
    asked = node.fact.in_turn or requested(node.fact, names.MAINTENANCE) is not None
    return 0 if asked or drift(node) is not None else node.expires_at
