"""Reads nodes as `drainlog maintain` needs them: with how far a Maintenance drain has got."""

from collections.abc import Collection
from typing import NamedTuple

import msgspec

from drainlog.kube.answers import Stored
from drainlog.kube.client import Api, node_fact
from drainlog.kube.resources import member
from drainlog.kube.writes import for_the_reason
from drainlog.model import names
from drainlog.model.actions import Progress
from drainlog.model.decisions import Mark
from drainlog.model.facts import Kind, NodeFact
from drainlog.model.marks import marks_on, progress_on
from drainlog.model.policy import Reason


class Seen(NamedTuple):
    node: NodeFact
    progress: Progress | None  # None unless its drain is one for Maintenance


async def read_nodes(api: Api, selector: str | None, named: Collection[str]) -> dict[str, Seen]:
    """Reads the nodes that match the selector, and those of the named ones that exist."""
    found: dict[str, Seen] = {}
    with api.explained():
        if selector:
            async for item in api.items(Kind.NODE, label_selector=selector):
                seen = _seen(bytes(item))
                found[seen.node.name] = seen
        for name in named:
            if name not in found and (reply := await api.find(member(Kind.NODE, name))):
                found[name] = _seen(reply.body)
    return found


def _seen(body: bytes) -> Seen:
    node, conditions = node_fact(body), msgspec.json.decode(body, type=Stored).status.conditions or ()
    messages = (str(c.get("message")) for c in conditions if c.get("reason") == names.CONDITION_REASON)
    ours = any(for_the_reason(Reason.MAINTENANCE) in message for message in messages)
    # The conditions trail the taint when a drain ends.
    return Seen(node, progress_on(node) if ours and Mark.TAINT in marks_on(node) else None)
