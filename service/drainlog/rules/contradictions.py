"""Compares what the API server says now with the log. They differ if a watch is behind, or after a restore."""

from collections.abc import Iterable

from drainlog.model import actions as a
from drainlog.model import names
from drainlog.model.facts import NodeClaimFact, NodeFact, PodFact
from drainlog.model.inputs import Outcome, Result
from drainlog.state.cluster import State

_REQUESTS = (names.DRAIN, names.MAINTENANCE, names.TERMINATE)


def overrides(action: a.Action) -> bool:
    """Whether the action can take a pod past its protections, so that its node must be read afresh first."""
    if isinstance(action, a.WriteDeadline):
        return action.basis is not None
    return isinstance(action, a.Delete | a.Terminate) or (isinstance(action, a.Evict) and bool(action.overrode))


def node_differs(state: State, action: a.NodeAction, fresh: NodeFact | None) -> str | None:
    """Says what the log has missed about the action's node, of all that its drain rests on."""
    logged = state.of(NodeFact).get(action.node_uid)
    if logged is None:
        return None
    if fresh is None or fresh.uid != logged.uid:
        return "the node has gone"
    if fresh.held and fresh.annotations[names.HOLD] != logged.annotations.get(names.HOLD):
        return "the node has a hold"
    if logged.has_taint(names.DISRUPTED_TAINT) and not fresh.has_taint(names.DISRUPTED_TAINT):
        return "the node has lost its taint"
    if logged.unschedulable and not fresh.unschedulable:
        return "the node was uncordoned"
    if logged.deleted is not None and fresh.deleted is None:
        return "the node is not being deleted"
    if changed := [key for key in _REQUESTS if fresh.annotations.get(key) != logged.annotations.get(key)]:
        return f"the node's {changed[0]} has changed"
    if _policy_labels(fresh) != _policy_labels(logged):
        return "the node's labels have changed"
    return None


def claim_relied_on(state: State, action: a.NodeAction) -> NodeClaimFact | None:
    """Gives the node's NodeClaim if its deletion is the log's only sign that the node is being deleted."""
    node = state.node(action.node, action.node_uid)
    return node.claim if node and node.deleting and node.fact.deleted is None else None


def claim_differs(state: State, action: a.NodeAction, fresh: NodeClaimFact | None) -> str | None:
    undone = fresh is not None and fresh.deleted is None and claim_relied_on(state, action)
    return "the NodeClaim is not being deleted" if undone else None


def _policy_labels(node: NodeFact) -> dict[str, str]:
    """The labels that may choose its policy, which are all but the one that a drain sets."""
    return {key: value for key, value in node.labels.items() if key != names.EXCLUDE_FROM_BALANCERS}


def pods_differ(state: State, fresh: Iterable[PodFact]) -> str | None:
    """Says which running pod the log lacks, takes for stopping, or knows with other protections."""
    for pod in fresh:
        if not (pod.active and pod.evictable):
            continue
        logged = state.of(PodFact).get(pod.uid)
        if logged is None or not logged.active or (logged.node, logged.annotations) != (pod.node, pod.annotations):
            return f"pod {pod.subject()} is not as the log has it"
    return None


def answer_differs(state: State, action: a.Action, outcome: Outcome) -> str | None:
    """Says what an answer has revealed that the log still lacks."""
    if outcome.result is Result.GONE and isinstance(action, a.PodAction):
        return f"pod {action.subject()} has gone" if action.pod_uid in state.of(PodFact) else None
    if outcome.result is Result.GONE and isinstance(action, a.SetMarks | a.SetConditions):
        return node_differs(state, action, None)
    if outcome.cause == "unseen-pod" and isinstance(action, a.Terminate):
        seen_since = state.index.pods_on.get(action.node, {}).keys() - set(action.known_pods or ())
        return None if seen_since else outcome.message
    return None
