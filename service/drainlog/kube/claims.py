"""Writes annotations on NodeClaims. Finalizers are Karpenter's, and are never touched."""

from collections.abc import Mapping

import structlog

from drainlog.kube.answers import Rejected, StoredMetadata
from drainlog.kube.client import Api
from drainlog.kube.outcomes import stop_if_replaced
from drainlog.kube.reads import read_all, read_stored, target_node
from drainlog.kube.resources import member
from drainlog.model import names
from drainlog.model.actions import WriteDeadline
from drainlog.model.claims import deadline_patch
from drainlog.model.decisions import Mark
from drainlog.model.facts import Kind, NodeClaimFact, NodeFact
from drainlog.model.inputs import Outcome, Result
from drainlog.model.marks import ANNOTATIONS

log = structlog.get_logger()


async def find_claim(api: Api, node: NodeFact) -> NodeClaimFact | None:
    if not node.provider_id:
        return None
    return await anext((c async for c in read_all(api, NodeClaimFact) if c.provider_id == node.provider_id), None)


async def _annotate(api: Api, read: StoredMetadata, annotations: Mapping[str, str | None]) -> int:
    reply = await api.patch(member(Kind.NODE_CLAIM, read.name), read.resource_version, {"annotations": annotations})
    return reply.status


async def write_deadline(api: Api, action: WriteDeadline) -> Outcome:
    claim, metadata = await read_stored(api, NodeClaimFact, action.claim)
    stop_if_replaced(claim.uid, action.claim_uid)
    if not (annotations := deadline_patch(claim, action)):
        return Outcome(Result.OK, message="the NodeClaim needed no change")
    if action.basis is not None:  # it cannot be taken back, so a hold that the watch has yet to show must count
        await target_node(api, action, unless_held=True)
    return Outcome(Result.OK, await _annotate(api, metadata, annotations))


async def unshield_claim(api: Api, key: str) -> Outcome:
    """Takes drainlog's do-not-disrupt off the claim of a launch."""
    _, metadata = await read_stored(api, NodeClaimFact, key)
    if names.OWNS_DO_NOT_DISRUPT in metadata.annotations:
        await _annotate(api, metadata, dict.fromkeys(ANNOTATIONS[Mark.SHIELD]))
    return Outcome(Result.OK)


async def try_to_unshield_claim(api: Api, key: str) -> None:
    """Raises only if a retry may help."""
    try:
        await unshield_claim(api, key)
    except Rejected as error:
        # Only the Node's mark keeps Karpenter off, so a lasting refusal here must not keep that one on.
        if error.status.code >= 500 or error.status.code in (409, 429):
            raise
        if error.status.code != 404:
            log.warning("cannot take do-not-disrupt off a NodeClaim", claim=key, cause=str(error))
