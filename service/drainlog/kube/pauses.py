"""The annotations that pause and resume, and the report on the leader's Lease of each policy's pause and rollout."""

from collections.abc import Callable, Mapping
from heapq import nlargest
from typing import NamedTuple

import msgspec

from drainlog.errors import Unreachable
from drainlog.kube.answers import Rejected, Stored
from drainlog.kube.client import Api
from drainlog.kube.lease import read_lease
from drainlog.kube.outcomes import MAX_CONFLICT_ATTEMPTS
from drainlog.kube.resources import member
from drainlog.manifests.builtin import paused_names
from drainlog.model import names
from drainlog.model.facts import Kind, NodeFact
from drainlog.model.inputs import STUCK_AFTER
from drainlog.model.notices import emergencies
from drainlog.model.scheduling import Selector, selects
from drainlog.model.units import MINUTE, Duration

ABANDONED_AFTER: Duration = 2 * MINUTE  # more than any clock skew under which a leader acts
RESUMES_KEPT = 100  # an entry has done its work once a leader has seen it


class PolicyReport(msgspec.Struct, rename="camel", omit_defaults=True):
    name: str
    paused: bool = False
    is_node_pool: bool = False
    selector: Selector | None = None
    beyond: list[str] = []  # a sentence for each node that the pause does not stop
    interrupts: bool = False  # it drains a node with an urgent notice, paused or not
    missing: int = 0  # pods that its drains have moved and that are not back
    not_back: str = ""  # a sentence about those that left for maintenance
    waits: str = ""  # why its rollout starts no drain, while none is open
    canary_failure: str = ""
    stopped: bool = False  # its rollout is


class PauseReport(msgspec.Struct):
    listed: tuple[str, ...]  # the annotation, as the leader last saw it
    policies: list[PolicyReport]
    resumed: tuple[str, ...] = ()  # that annotation, likewise
    stuck_after: Duration = STUCK_AFTER

    def pauses(self, labels: Mapping[str, str]) -> bool:
        """Whether a node with these labels is paused."""
        return names.EVERYTHING in self.listed or any(policy.paused for policy in self.policies_of(labels))

    def stops(self, node: NodeFact) -> bool:
        """Whether a pause holds the node's drain, which it does unless the node is interrupted."""
        interrupts = any(policy.interrupts for policy in self.policies_of(node.labels))
        return self.pauses(node.labels) and not (interrupts and emergencies(node))

    def policies_of(self, labels: Mapping[str, str]) -> list[PolicyReport]:
        own = [p for p in self.policies if not p.is_node_pool and selects(p.selector, labels)]
        return own or [p for p in self.policies if p.is_node_pool and p.name == labels.get(names.NODE_POOL)]


class Sighting(NamedTuple):
    version: str = ""  # of the Lease
    report: PauseReport | None = None
    recent: bool = False


async def edit_pauses(api: Api, edit: Callable[[set[str]], set[str]]) -> set[str]:
    """Changes the names that are paused, and returns those from before."""
    return (await _edit(api, {names.PAUSED: edit}))[names.PAUSED]


async def ask_to_resume(api: Api, name: str, entry: str) -> set[str]:
    """Lifts a pause, and adds the entry NAME=TIME that writes off missing pods. Returns the names that were paused."""

    def without(listed: set[str]) -> set[str]:
        return set() if name == names.EVERYTHING else {each for each in listed if each.partition("=")[0] != name}

    def renewed(entries: set[str]) -> set[str]:
        return {*nlargest(RESUMES_KEPT - 1, without(entries), key=lambda each: each.partition("=")[2]), entry}

    return (await _edit(api, {names.PAUSED: without, names.RESUMED: renewed}))[names.PAUSED]


async def forget_resume(api: Api, entry: str) -> None:
    await _edit(api, {names.RESUMED: lambda entries: entries - {entry}})


async def _edit(api: Api, edits: Mapping[str, Callable[[set[str]], set[str]]]) -> dict[str, set[str]]:
    """Changes annotations that are lists, and returns them as they were. Starts over if someone else got in between."""
    target = member(Kind.NAMESPACE, names.PAUSE_NAMESPACE)
    with api.explained():
        for _ in range(MAX_CONFLICT_ATTEMPTS):
            metadata = (await api.get(target)).decode(Stored).metadata
            before = {key: set(paused_names(metadata.annotations.get(key, ""))) for key in edits}
            if (after := {key: edit(before[key]) for key, edit in edits.items()}) == before:
                return before
            annotations = {key: ",".join(sorted(listed)) or None for key, listed in after.items()}
            try:
                await api.patch(target, metadata.resource_version, {"annotations": annotations})
                return before
            except Rejected as error:
                if not error.status.conflict:
                    raise
    raise Unreachable(f"the namespace {names.PAUSE_NAMESPACE} keeps changing, and was not annotated. Try again.")


async def read_report(api: Api) -> Sighting:
    with api.explained():
        lease = await read_lease(api)
    try:
        report = msgspec.json.decode(lease.report, type=PauseReport)
    except ValueError:  # there is no leader, or it is still syncing
        return Sighting(lease.version)
    return Sighting(lease.version, report, lease.silent_for < ABANDONED_AFTER)
