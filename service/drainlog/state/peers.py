"""Remembers what other drainers leave on a node and its claim, since they take it off again when they give up."""

from drainlog.model import names
from drainlog.model.claims import deadline_on
from drainlog.model.facts import Condition, NodeClaimFact, NodeFact, find_condition
from drainlog.model.notices import emergencies
from drainlog.model.units import Instant
from drainlog.state.records import Node


def peer_taint(node: NodeFact) -> str | None:
    return next((taint.key for taint in node.taints if taint.key in names.PEER_TAINTS), None)


def stated_cause(claim: NodeClaimFact) -> Condition | None:
    condition = find_condition(claim.conditions, "DisruptionReason")
    return condition if condition and condition.status == "True" else None


def node_seen(node: Node, at: Instant) -> None:
    if node.peer_taint is None and (key := peer_taint(node.fact)):
        node.peer_taint = key, at
    node.notices_seen = {notice.key: node.notices_seen.get(notice.key, at) for notice in emergencies(node.fact)}


def claim_seen(node: Node, claim: NodeClaimFact, at: Instant) -> None:
    if condition := stated_cause(claim):
        node.claim_cause = condition.reason, condition.since or at
    deadline = deadline_on(claim)
    if deadline is None or deadline.basis is None:
        node.their_deadline = deadline.at if deadline else None


def drain_ended(node: Node, at: Instant) -> None:
    if node.removed_at is None:
        node.peer_taint = node.claim_cause = None
        node.aborted_at = at
        node.evicted_at = None
        node_seen(node, at)
