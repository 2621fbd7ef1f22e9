"""Which of several blockers matters most, and what an operator can do about it."""

from drainlog.model import names
from drainlog.model.decisions import Blocker

# What holds every pod comes before what holds one, and what will never pass before what may.
_SYSTEMIC = ("clock-skew", "bad-deadline", "guard-queue", "admission", "provider", "error")

_REMEDIES = {
    "node-do-not-disrupt": "take {name} off the node",
    "hold": "run `drainlog hold {node} --off`",
    "volume": "find out why the CSI driver does not detach {name}",
    "admission": "mend the webhook or policy that refuses, or exempt drainlog from it",
    "unseen-pdb": "look for that PDB with `kubectl get pdb --all-namespaces`",
    "provider": "look into the provider's refusal",
    "error": "mend the cause of the failure; drainlog retries by itself",
    "not-ready": f"once the machine is off, taint the node {names.OUT_OF_SERVICE_TAINT}:NoExecute",
    "no-nodeclaim": "give the policy another provider, or remove the node by hand",
    "returning": "stop {name} from pinning its pods to this node",
    "clock-skew": "set the clocks right",
    "bad-deadline": f"correct or remove the annotation {names.CLAIM_DEADLINE} on NodeClaim {{name}}",
    "guard-queue": "wait for the drains ahead of it, or raise maxDisrupted",
    "budget": "wait for the nodes that are out, or raise the budget",
    "max-disrupted": "wait for the drains in progress, or raise maxDisrupted",
    "too-many-unhealthy": "find the common cause; repairs resume once a fifth of the pool or less is unhealthy",
    "born-drifted": "make new nodes match desiredNode, then edit the policy",
    "pending-pod": "make room for the pending pod",
    "control-plane": "drain it by hand with `drainlog drain {node}`",
    "keep": "drain it by hand with `drainlog drain {node}`",
    "karpenter": "to hand it to drainlog, give NodePool {name} a budget of 0 nodes for this reason",
    "bad-annotation": "set {name} to true, or to a duration such as 30m",
    "no-room": "add room, or give the policy offerings; `drainlog plan --node {node}` says what stops each pod",
    "limits": "raise the limits of NodePool {name}",
    "no-owner": f"annotate the pod {names.SAFE_TO_EVICT}=true if it may be lost",
}
_MODE_REMEDIES = {
    "flag": "run with --mode manage",
    "policy": "set the policy's mode to Manage",
    "karpenter": "leave it to Karpenter, or write a DisruptionPolicy that names the NodePool",
    "broken": "mend the policy",
    "conflict": "narrow one of the policies' selectors",
}


def never_passes(blocker: Blocker) -> bool:
    figures = blocker.figures
    if blocker.kind == "pdb":
        needs, expected = figures.get("needs"), figures.get("expected")
        return "overlaps" in figures or (isinstance(needs, int) and isinstance(expected, int) and needs >= expected)
    return blocker.kind == "do-not-disrupt" and "for" not in figures


def weight(blocker: Blocker) -> tuple[bool, bool]:
    """The least comes first."""
    return blocker.kind not in _SYSTEMIC, not never_passes(blocker)


def remedy(blocker: Blocker, node: str, workload: str | None = None) -> str:
    pod, pdb = f"{blocker.namespace}/{blocker.pod}", f"PDB {blocker.namespace}/{blocker.name}"
    if blocker.kind == "do-not-disrupt":
        return f"take {blocker.name} off {pod}"
    if blocker.kind == "pdb":
        needs = blocker.figures.get("needs")
        if "overlaps" in blocker.figures:
            return f"make only one PDB select {pod}"
        if blocker.figures.get("podReady") is False:
            return f"set unhealthyPodEvictionPolicy: AlwaysAllow on {pdb}"
        if never_passes(blocker) and isinstance(needs, int):
            scalable = workload and not workload.startswith("pod/")
            return f"relax {pdb}" + (f", or scale {workload} to {needs + 1}" if scalable else "")
        return f"get the other pods under {pdb} healthy"
    template = _MODE_REMEDIES.get(blocker.name) if blocker.kind == "mode" else _REMEDIES.get(blocker.kind)
    return template.format(name=blocker.name, node=node) if template else ""
