"""Reads objects as they are now, past the watches. Each function raises if it cannot tell."""

import asyncio
from collections.abc import AsyncIterator

from drainlog.kube.answers import Stored, StoredMetadata
from drainlog.kube.client import Api, F, fact_in
from drainlog.kube.outcomes import Stop, stop_if_replaced
from drainlog.kube.resources import member
from drainlog.kube.stream import read_items
from drainlog.kube.transport import Reply
from drainlog.model.actions import NodeAction
from drainlog.model.facts import Fact, Kind, NodeClaimFact, NodeFact
from drainlog.model.inputs import Result
from drainlog.model.units import SECOND

DECIDED_BY = tuple(kind for kind in Kind if kind not in (Kind.POLICY_FILE, Kind.KUBE_EVENT))


async def read_stored(api: Api, kind: type[F], name: str, namespace: str = "") -> tuple[F, StoredMetadata]:
    """Reads an object that is about to be patched."""
    reply = await api.get(member(kind.KIND, name, namespace=namespace))
    return fact_in(reply.body, kind), reply.decode(Stored).metadata


async def target_node(api: Api, action: NodeAction, *, unless_held: bool) -> tuple[NodeFact, Reply]:
    """Reads an action's node. It ends the action if a namesake has taken its place, or if a hold stops it."""
    reply = await api.get(member(Kind.NODE, action.node))
    node = fact_in(reply.body, NodeFact)
    stop_if_replaced(node.uid, action.node_uid)
    if unless_held and node.held and node.held_at(reply.server_time() + SECOND):  # that time is rounded down
        raise Stop(Result.WITHDRAWN, "", "the node has a hold")
    return node, reply


async def read_fact(api: Api, kind: type[F], name: str, namespace: str = "") -> F | None:
    reply = await api.find(member(kind.KIND, name, namespace=namespace))
    return fact_in(reply.body, kind) if reply else None


async def read_node(api: Api, name: str) -> NodeFact | None:
    return await read_fact(api, NodeFact, name)


async def read_cluster(api: Api) -> list[Fact]:
    """Lists all that the rules decide by."""

    async def read(kind: Kind) -> list[Fact]:
        pages = [page async for page in api.pages(kind)] if await api.serves(kind) else []
        return [fact for page in pages for fact in read_items(kind, page.items or ())[0]]

    with api.explained():
        found = await asyncio.gather(*map(read, DECIDED_BY))
    return [fact for facts in found for fact in facts]


async def read_all(api: Api, kind: type[F], field_selector: str = "") -> AsyncIterator[F]:
    """Lists the readable objects of a kind. A cluster without Karpenter has no NodeClaims."""
    if kind is NodeClaimFact and not await api.serves(kind.KIND):
        return
    async for page in api.pages(kind.KIND, field_selector):
        for fact in read_items(kind.KIND, page.items or ())[0]:
            if isinstance(fact, kind):
                yield fact
