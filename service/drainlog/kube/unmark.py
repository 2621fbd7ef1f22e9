"""Finds and removes all that drainlog has left in a cluster, by the marks alone and with no log."""

from collections.abc import AsyncIterator, Awaitable, Callable, Sequence
from contextlib import suppress
from functools import partial
from time import time
from typing import NamedTuple

import msgspec

from drainlog.kube.answers import Rejected, Stored
from drainlog.kube.claims import unshield_claim, write_deadline
from drainlog.kube.client import Api, fact_in
from drainlog.kube.outcomes import outcome_of
from drainlog.kube.reads import read_all
from drainlog.kube.resources import member
from drainlog.kube.signature import unsigned
from drainlog.kube.surge import unsurge
from drainlog.kube.writes import set_conditions, set_hook, set_marks
from drainlog.model import names
from drainlog.model.actions import SetConditions, SetHook, SetMarks, Unsurge, WriteDeadline
from drainlog.model.claims import deadline_on
from drainlog.model.decisions import Mark
from drainlog.model.facts import Kind, NodeClaimFact, NodeFact, PodFact
from drainlog.model.inputs import Outcome, Result
from drainlog.model.marks import hooks_on, marks_on, progress_on
from drainlog.model.units import SECOND

_RULE = "unmark"
_REQUESTS = (names.DRAIN, names.MAINTENANCE, names.MAINTAINED_BY, names.TERMINATE, names.HOLD)

Removal = tuple[Sequence[str], Callable[[], Awaitable[Outcome]]]  # marks, and the write that removes them


class Cleaned(NamedTuple):
    subject: str
    marks: list[str]
    failures: list[str]
    requests: list[str]  # people's annotations, which stay
    note: str = ""


class _Leftovers(NamedTuple):
    """What is to be removed from one object."""

    subject: str
    removals: list[Removal]
    requests: Sequence[str] = ()

    async def clean(self, dry_run: bool = False) -> Cleaned:
        outcomes = [] if dry_run else [await outcome_of(write) for _, write in self.removals]
        marks = [mark for marks, _ in self.removals for mark in marks]
        failures = [outcome.message for outcome in outcomes if outcome.result not in (Result.OK, Result.GONE)]
        note = "".join(outcome.message for outcome in outcomes if outcome.result is Result.OK)
        return Cleaned(self.subject, marks, failures, list(self.requests), note)


async def unmark(api: Api, dry_run: bool) -> AsyncIterator[Cleaned]:
    with api.explained():
        # Listed first and cleaned after, since a long clean-up would outlast the list's continue token.
        found = [_on_node(api, *_read_node(bytes(item))) async for item in api.items(Kind.NODE)]
        if await api.serves(Kind.NODE_CLAIM):
            found += [_on_claim(api, bytes(item)) async for item in api.items(Kind.NODE_CLAIM)]
        for leftovers in found:
            if leftovers.removals or leftovers.requests:
                yield await leftovers.clean(dry_run)
        for pod in await _detached(api):
            yield await _on_pod(api, pod).clean(dry_run)


async def _detached(api: Api, node: str = "") -> list[PodFact]:
    pods = read_all(api, PodFact, f"spec.nodeName={node}" if node else "")
    return [pod async for pod in pods if pod.detached and pod.deleted is None]


async def has_leftovers(api: Api, node: NodeFact) -> bool:
    """Whether a drain has left anything on the node, as far as the caller may see."""
    if marks_on(node) or progress_on(node) or hooks_on(node):
        return True
    with suppress(Rejected):
        return bool(await _detached(api, node.name))
    return False


async def unmark_node(api: Api, node: NodeFact) -> list[str]:
    """Cleans one node and its pods, and returns what failed."""
    with api.explained():
        found = [_on_pod(api, pod) for pod in await _detached(api, node.name)]
    return [failure for each in (*found, _on_node(api, node, [])) for failure in (await each.clean()).failures]


def _on_pod(api: Api, pod: PodFact) -> _Leftovers:
    assert pod.owner is not None  # a detached pod keeps its former one
    action = Unsurge(
        node=pod.node,
        node_uid="",
        rule=_RULE,
        namespace=pod.namespace,
        pod=pod.name,
        pod_uid=pod.uid,
        replica_set=pod.owner.name,
    )
    removal = [f"the surge from {pod.owner.name}"], partial(unsurge, api, action)
    return _Leftovers(f"pod/{action.subject()}", [removal])


def _read_node(body: bytes) -> tuple[NodeFact, list[str]]:
    """Gives the node, and its annotations that have ceased to count: a hold whose time is up, and stale signatures."""
    node, present = fact_in(body, NodeFact), msgspec.json.decode(body, type=Stored).metadata.annotations
    spent = [names.HOLD] if node.held and not node.held_at(int(time() * SECOND)) else []
    signed = {key for key, signature in node.signatures.items() if signature.signed or signature.reason}
    stale = [key for request in names.SIGNED if request in spent or request not in signed for key in unsigned(request)]
    return node, [key for key in spent + stale if key in present]


async def _remove_spent(api: Api, name: str) -> Outcome:
    reply = await api.get(target := member(Kind.NODE, name))
    spent = dict.fromkeys(_read_node(reply.body)[1])
    await api.patch(target, reply.decode(Stored).metadata.resource_version, {"annotations": spent})
    return Outcome(Result.OK)


def _on_node(api: Api, node: NodeFact, spent: list[str]) -> _Leftovers:
    removals: list[Removal] = []
    if marks := marks_on(node):
        unmarking = SetMarks(node=node.name, node_uid=node.uid, rule=_RULE, remove=marks)
        removals.append((marks, partial(set_marks, api, unmarking)))
    if progress_on(node):
        clearing = SetConditions(node=node.name, node_uid=node.uid, rule=_RULE, progress=None)
        removals.append((["conditions"], partial(set_conditions, api, clearing)))
    for hook in hooks_on(node):
        unhooking = SetHook(node=node.name, node_uid=node.uid, rule=_RULE, hook=hook, on=False)
        removals.append(([f"the hook {hook}"], partial(set_hook, api, unhooking)))
    if spent:
        removals.append((spent, partial(_remove_spent, api, node.name)))
    requests = [key for key in _REQUESTS if key in node.annotations and key not in spent]
    return _Leftovers(f"node/{node.name}", removals, requests)


def _on_claim(api: Api, body: bytes) -> _Leftovers:
    claim, present = fact_in(body, NodeClaimFact), msgspec.json.decode(body, type=Stored).metadata.annotations
    removals: list[Removal] = []
    if names.LAUNCH in claim.labels and names.OWNS_DO_NOT_DISRUPT in present:
        removals.append(([Mark.SHIELD], partial(unshield_claim, api, claim.name)))
    if (deadline := deadline_on(claim)) and deadline.basis is not None:
        action = WriteDeadline(
            node=claim.node, node_uid="", rule=_RULE, claim=claim.name, claim_uid=claim.uid, deadline=None, basis=None
        )
        removals.append((["deadline"], partial(write_deadline, api, action)))
    return _Leftovers(f"nodeclaim/{claim.name}", removals)
