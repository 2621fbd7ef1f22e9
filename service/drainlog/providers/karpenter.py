"""The Karpenter provider: creates and deletes NodeClaims, and leaves the machines to Karpenter."""

from drainlog.kube.answers import Rejected, StoredMetadata
from drainlog.kube.client import Api
from drainlog.kube.outcomes import Refused, stop_if_replaced
from drainlog.kube.reads import read_stored
from drainlog.kube.resources import collection, member
from drainlog.model import names
from drainlog.model.actions import Discard, Launch, Terminate
from drainlog.model.facts import Kind, NodeClaimFact, NodeFact
from drainlog.model.inputs import Outcome, Result
from drainlog.providers.pool_member import Pool, Unfit, claim_for

PERMISSIONS = ("get nodepools", "get nodeclaims", "create nodeclaims", "delete nodeclaims")


async def launch(api: Api, action: Launch) -> Outcome:
    key, offering = action.replacement.key, action.replacement.offering
    # First, since a claim whose answer was lost already counts against the pool's limits. A 409 leads back here too.
    try:
        earlier, _ = await read_stored(api, NodeClaimFact, key)
        if earlier.labels.get(names.LAUNCH) != key:
            raise Refused("provider", f"NodeClaim {key} exists, and is not drainlog's.")
        return Outcome(Result.OK)
    except Rejected as error:
        if not error.status.missing:
            raise
    if not (name := offering.labels.get(names.NODE_POOL)):
        message = f"policy {action.policy} does not say which NodePool its offerings join. Give it `nodePool`."
        raise Refused("provider", message)
    if (reply := await api.find(member(Kind.NODE_POOL, name))) is None:
        raise Refused("provider", f"there is no NodePool {name}.")
    try:
        claim = claim_for(reply.decode(Pool), action)
    except Unfit as error:
        raise Refused("provider", f"NodePool {name} cannot take a {offering.instance_type}: {error}") from None
    return Outcome(Result.OK, (await api.write("POST", collection(Kind.NODE_CLAIM), claim)).status)


async def discard(api: Api, action: Discard) -> Outcome:
    claim, _ = await read_stored(api, NodeClaimFact, action.key)
    stop_if_replaced(claim.labels.get(names.LAUNCH), action.key)
    return await _delete(api, claim.name, claim.uid)


async def terminate(api: Api, action: Terminate, node: NodeFact, stored: StoredMetadata) -> Outcome:
    return await _delete(api, action.claim, action.claim_uid)


async def _delete(api: Api, name: str, uid: str) -> Outcome:
    reply = await api.write("DELETE", member(Kind.NODE_CLAIM, name), {"preconditions": {"uid": uid}})
    return Outcome(Result.OK, reply.status)
