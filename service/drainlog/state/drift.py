"""How a node differs from `desiredNode`, or from what Karpenter says that it should be."""

from drainlog.model.decisions import Evidence
from drainlog.model.facts import find_condition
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
