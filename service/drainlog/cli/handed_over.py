"""Tells someone who holds a node what Karpenter will do to it all the same."""

from drainlog.errors import DrainlogError
from drainlog.kube.claims import find_claim
from drainlog.kube.client import Api
from drainlog.model import names
from drainlog.model.claims import karpenters_deadline
from drainlog.model.facts import NodeFact
from drainlog.model.units import format_instant


async def beyond_a_hold(api: Api, node: NodeFact) -> str:
    """Gives a warning if Karpenter is deleting the node, and otherwise nothing. A failed read is part of the answer."""
    if node.deleted is None and names.NODE_POOL not in node.labels:
        return ""
    try:
        claim = await find_claim(api, node)
    except DrainlogError as error:
        if node.deleted is None:
            return ""
        return (
            f"{node.name} is already being deleted, which a hold does not stop. Karpenter keeps any deadline that "
            f"its NodeClaim has had, and that cannot be read: {error}"
        )
    if claim is None or claim.deleted is None:
        return ""
    lead = f"Karpenter is already deleting {node.name}, and a hold does not stop its evictions."
    if (deadline := karpenters_deadline(claim)) is None:
        return f"{lead} NodeClaim {claim.name} has no deadline now, but Karpenter keeps any that it had before."
    return (
        f"{lead} The deadline {format_instant(deadline)} on NodeClaim {claim.name} cannot be taken back: "
        "Karpenter deletes the remaining pods by then, despite PDBs and do-not-disrupt."
    )
