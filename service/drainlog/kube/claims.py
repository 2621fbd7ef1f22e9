"""Writes annotations on NodeClaims. Finalizers are Karpenter's, and are never touched."""

from collections.abc import Mapping
from typing import NamedTuple

import msgspec
import structlog

from drainlog.errors import Unreachable
from drainlog.kube.answers import Rejected
from drainlog.kube.client import Api
from drainlog.kube.outcomes import REPLACED, never_raises
from drainlog.kube.reads import target_node
from drainlog.kube.resources import member
from drainlog.manifests.objects import decode_fact
from drainlog.model import names
from drainlog.model.actions import WriteDeadline
from drainlog.model.claims import deadline_patch
from drainlog.model.decisions import Mark
from drainlog.model.facts import Kind, NodeClaimFact, NodeFact
from drainlog.model.inputs import Outcome, Result
from drainlog.model.marks import ANNOTATIONS

log = structlog.get_logger()


class _Metadata(msgspec.Struct, rename="camel"):
    resource_version: str
    annotations: dict[str, str] = {}


class _Stored(msgspec.Struct):
    metadata: _Metadata


class Claim(NamedTuple):
    fact: NodeClaimFact
    version: str
    shielded: bool  # by drainlog


async def read_claim(api: Api, name: str) -> Claim:
    body = (await api.get(member(Kind.NODE_CLAIM, name))).body
    fact = decode_fact(Kind.NODE_CLAIM, body)
    if not isinstance(fact, NodeClaimFact):
        raise Unreachable("the API server sent a NodeClaim that cannot be read.")
    metadata = msgspec.json.decode(body, type=_Stored).metadata
    return Claim(fact, metadata.resource_version, names.OWNS_DO_NOT_DISRUPT in metadata.annotations)


async def find_claim(api: Api, node: NodeFact) -> NodeClaimFact | None:
    if not node.provider_id or not await api.serves(Kind.NODE_CLAIM):
        return None
    async for item in api.items(Kind.NODE_CLAIM):
        fact = decode_fact(Kind.NODE_CLAIM, item)
        if isinstance(fact, NodeClaimFact) and fact.provider_id == node.provider_id:
            return fact
    return None


async def _annotate(api: Api, claim: Claim, annotations: Mapping[str, str | None]) -> int:
    patch = {"metadata": {"resourceVersion": claim.version, "annotations": annotations}}
    return (await api.write("PATCH", member(Kind.NODE_CLAIM, claim.fact.name), patch)).status


@never_raises
async def write_deadline(api: Api, action: WriteDeadline) -> Outcome:
    claim = await read_claim(api, action.claim)
    if claim.fact.uid != action.claim_uid:
        return REPLACED
    if not (annotations := deadline_patch(claim.fact, action)):
        return Outcome(Result.OK, message="the NodeClaim needed no change")
    if action.basis is not None:  # it cannot be taken back, so a hold that the watch has yet to show must count
        await target_node(api, action, unless_held=True)
    return Outcome(Result.OK, await _annotate(api, claim, annotations))


async def unshield_claim(api: Api, key: str) -> None:
    """Takes drainlog's do-not-disrupt off the claim of a launch, if there is one. Raises if a retry may help."""
    try:
        claim = await read_claim(api, key)
        if claim.shielded:
            await _annotate(api, claim, dict.fromkeys(ANNOTATIONS[Mark.SHIELD]))
    except Rejected as error:
        # Only the Node's mark keeps Karpenter off, so a lasting refusal here must not keep that one on.
        if error.status.code >= 500 or error.status.code in (409, 429):
            raise
        if error.status.code != 404:
            log.warning("cannot take do-not-disrupt off a NodeClaim", claim=key, cause=str(error))
