"""Drifted: the node differs from `desiredNode`, or Karpenter says that its NodeClaim has drifted."""

from drainlog.model.decisions import CircuitBreaker
from drainlog.model.policy import Reason
from drainlog.rules.reasons.empty import is_empty
from drainlog.rules.reasons.spec import Cause, ReasonSpec
from drainlog.state.cluster import State
from drainlog.state.drift import drift
from drainlog.state.policies import Policy
from drainlog.state.queue import Context
from drainlog.state.records import Node


def _detect(state: State, node: Node, ctx: Context) -> Cause | None:
    if (evidence := drift(node)) is None:
        return None
    # Where a bad image has broken pods, moving those first frees their PDBs for the rest.
    broken = any(
        pod.comes_back and pod.phase == "Running" and not pod.ready and pod.uid not in state.index.replacing
        for pod in state.index.node_pods(node.name).active
    )
    return Cause(Reason.DRIFTED, (not is_empty(state, node), not broken, node.born), evidence)


def _why_off(policy: Policy) -> str | None:
    if policy.settings.desired_node is None and not policy.node_pool:
        return "desiredNode is not set, so only a NodeClaim's Drifted condition counts"
    return None


SPEC = ReasonSpec(
    Reason.DRIFTED,
    _detect,
    _why_off,
    clauses=(
        "its label {label} {was} {has}, and the policy asks for {wanted}",
        "its kubelet {was} {kubeletVersion}, and the policy asks for {wanted}",
    ),
    breaker=CircuitBreaker.DRIFT,
    lapses=True,
)
