"""Reads objects as they are now, past the watches. Each function raises if it cannot tell."""

from collections.abc import AsyncIterator
from typing import NamedTuple

import msgspec

from drainlog.kube.answers import Head
from drainlog.kube.client import Api, node_fact
from drainlog.kube.outcomes import HELD, REPLACED, Settled
from drainlog.kube.resources import member
from drainlog.kube.stream import read_items
from drainlog.kube.transport import Reply
from drainlog.manifests.objects import decode_fact
from drainlog.model.actions import NodeAction
from drainlog.model.facts import Kind, NodeFact, PodFact


class StoredNode(NamedTuple):
    fact: NodeFact
    reply: Reply

    @property
    def version(self) -> str:
        return msgspec.json.decode(self.reply.body, type=Head).metadata.resource_version


async def target_node(api: Api, action: NodeAction, *, unless_held: bool) -> StoredNode:
    """Reads an action's node. It ends the action if a namesake has taken its place, or if a hold stops it."""
    reply = await api.get(member(Kind.NODE, action.node))
    node = node_fact(reply.body)
    if node.uid != action.node_uid:
        raise Settled(REPLACED)
    if unless_held and node.held:
        raise Settled(HELD)
    return StoredNode(node, reply)


async def read_node(api: Api, name: str) -> NodeFact | None:
    reply = await api.find(member(Kind.NODE, name))
    return node_fact(reply.body) if reply else None


async def read_pod(api: Api, namespace: str, name: str) -> PodFact | None:
    reply = await api.find(member(Kind.POD, name, namespace=namespace))
    pod = decode_fact(Kind.POD, reply.body) if reply else None
    return pod if isinstance(pod, PodFact) else None


async def read_pods(api: Api, field_selector: str = "") -> AsyncIterator[PodFact]:
    async for page in api.pages(Kind.POD, field_selector):
        for fact in read_items(Kind.POD, page.items or ())[0]:
            if isinstance(fact, PodFact):
                yield fact
