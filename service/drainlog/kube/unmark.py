"""Finds and removes all that drainlog has left in a cluster, by the marks alone and with no log."""

from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import suppress
from functools import partial
from time import time
from typing import NamedTuple, TypeVar

import msgspec

from drainlog.kube.answers import Rejected, Stored
from drainlog.kube.claims import unshield_claim, write_deadline
from drainlog.kube.client import Api, fact_in
from drainlog.kube.outcomes import outcome_of
from drainlog.kube.reads import read_all, read_stored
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

A = TypeVar("A")


class Cleaned(NamedTuple):
    subject: str
    marks: list[str]
    failures: list[str]
    requests: list[str]  # people's annotations, which stay
    note: str = ""


async def unmark(api: Api, dry_run: bool) -> AsyncIterator[Cleaned]:
    with api.explained():
        # Listed first and cleaned after, since a long clean-up would outlast the list's continue token.
        nodes = [_read_node(bytes(item)) async for item in api.items(Kind.NODE)]
        cleanings = [partial(_clean_node, api, *node) for node in nodes]
        cleanings += [partial(_clean_claim, api, claim) async for claim in read_all(api, NodeClaimFact)]
        for clean in cleanings:
            if (cleaned := await clean(dry_run)).marks or cleaned.requests:
                yield cleaned
        for pod in [pod async for pod in read_all(api, PodFact) if pod.detached and pod.deleted is None]:
            yield await _give_back(api, pod, dry_run)


async def _detached_on(api: Api, node: NodeFact) -> list[PodFact]:
    pods = read_all(api, PodFact, f"spec.nodeName={node.name}")
    return [pod async for pod in pods if pod.detached and pod.deleted is None]


async def has_leftovers(api: Api, node: NodeFact) -> bool:
    """Whether a drain has left anything on the node, as far as the caller may see."""
    if marks_on(node) or progress_on(node) or hooks_on(node):
        return True
    with suppress(Rejected):
        return bool(await _detached_on(api, node))
    return False


async def unmark_node(api: Api, node: NodeFact) -> list[str]:
    """Cleans one node and its pods, and returns what failed."""
    with api.explained():
        cleaned = [await _give_back(api, pod, False) for pod in await _detached_on(api, node)]
    return [failure for each in (*cleaned, await _clean_node(api, node, [], False)) for failure in each.failures]


async def _send(write: Callable[[Api, A], Awaitable[Outcome]], api: Api, action: A, dry_run: bool) -> Outcome:
    return Outcome(Result.OK) if dry_run else await outcome_of(partial(write, api, action))


async def _give_back(api: Api, pod: PodFact, dry_run: bool) -> Cleaned:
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
    outcome = await _send(unsurge, api, action, dry_run)
    note = outcome.message if outcome.result is Result.OK else ""
    return Cleaned(f"pod/{action.subject()}", [f"the surge from {pod.owner.name}"], _failures([outcome]), [], note)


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


async def _clean_node(api: Api, node: NodeFact, spent: list[str], dry_run: bool) -> Cleaned:
    marks, outcomes = marks_on(node), []
    found: list[str] = [*marks]
    if marks:
        removal = SetMarks(node=node.name, node_uid=node.uid, rule=_RULE, remove=marks)
        outcomes.append(await _send(set_marks, api, removal, dry_run))
    if progress_on(node):
        found.append("conditions")
        clearing = SetConditions(node=node.name, node_uid=node.uid, rule=_RULE, progress=None)
        outcomes.append(await _send(set_conditions, api, clearing, dry_run))
    for hook in hooks_on(node):
        found.append(f"the hook {hook}")
        unhooking = SetHook(node=node.name, node_uid=node.uid, rule=_RULE, hook=hook, on=False)
        outcomes.append(await _send(set_hook, api, unhooking, dry_run))
    if spent:
        found += spent
        outcomes.append(await _send(_remove_spent, api, node.name, dry_run))
    requests = [key for key in _REQUESTS if key in node.annotations and key not in spent]
    return Cleaned(f"node/{node.name}", found, _failures(outcomes), requests)


async def _clean_claim(api: Api, claim: NodeClaimFact, dry_run: bool) -> Cleaned:
    marks, outcomes = list[str](), []

    async def unshield() -> Outcome:
        _, metadata = await read_stored(api, NodeClaimFact, claim.name)
        if names.OWNS_DO_NOT_DISRUPT in metadata.annotations:
            marks[:] = [Mark.SHIELD]
            if not dry_run:
                await unshield_claim(api, claim.name)
        return Outcome(Result.OK)

    if names.LAUNCH in claim.labels:
        outcomes.append(await outcome_of(unshield))
    if (deadline := deadline_on(claim)) and deadline.basis is not None:
        marks.append("deadline")
        action = WriteDeadline(
            node=claim.node, node_uid="", rule=_RULE, claim=claim.name, claim_uid=claim.uid, deadline=None, basis=None
        )
        outcomes.append(await _send(write_deadline, api, action, dry_run))
    return Cleaned(f"nodeclaim/{claim.name}", marks, _failures(outcomes), [])


def _failures(outcomes: list[Outcome]) -> list[str]:
    return [outcome.message for outcome in outcomes if outcome.result not in (Result.OK, Result.GONE)]
