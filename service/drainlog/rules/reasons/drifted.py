"""Drifted: the node differs from `desiredNode`, or Karpenter says that its NodeClaim has drifted."""

from drainlog.model.decisions import CircuitBreaker, Evidence
from drainlog.model.facts import find_condition
from drainlog.model.policy import Reason
from drainlog.rules.reasons.empty import is_empty
from drainlog.rules.reasons.spec import Cause, ReasonSpec
from drainlog.state.cluster import State
from drainlog.state.policies import Policy
from drainlog.state.queue import Context
from drainlog.state.records import Node


def drift(node: Node) -> Evidence | None:
    """How the node differs from what it should be."""
    if desired := node.policy.settings.desired_node:
        for requirement in desired.selector:
            if not requirement.accepts(value := node.fact.labels.get(requirement.key)):
                wanted = f"{requirement.op} {','.join(requirement.values)}".strip()
                return {"label": requirement.key, "has": value, "wanted": wanted}
        have, want = node.fact.kubelet_version, desired.kubelet_version
        if want and have and not _version_matches(have.removeprefix("v"), want.removeprefix("v")):
            return {"kubeletVersion": have, "wanted": want}
    if node.claim and (condition := find_condition(node.claim.conditions, "Drifted")) and condition.status == "True":
        return {"nodeClaim": node.claim.name, "condition": condition.reason}
    return None


def _version_matches(have: str, want: str) -> bool:
    return have == want or (have.startswith(want) and have[len(want)] in ".-+")


def _detect(state: State, node: Node, ctx: Context) -> Cause | None:
    evidence = drift(node)
    return None if evidence is None else Cause(Reason.DRIFTED, (not is_empty(state, node), node.born), evidence)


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
