"""Takes from pods the owners that the cluster shows to be made up. See `manifests/owners.py` for why."""

import asyncio
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from typing import NoReturn

import msgspec
from msgspec.structs import replace

from drainlog.errors import DrainlogError
from drainlog.kube.client import Api
from drainlog.model.facts import Kind, PodFact, StatefulSetFact
from drainlog.model.inputs import Input, Rechecked
from drainlog.model.units import MINUTE, Duration, Instant
from drainlog.state.cluster import State

LOOK_SECONDS = 3.0  # it takes two looks to disown a pod, since one API server may learn of a CRD after another
YOUNG: Duration = 10 * MINUTE  # an older pod may name a version of its owner that has since been retired


class Owners:
    def __init__(self, api: Api, state: State, clock: Callable[[], Instant]) -> None:
        self._api, self._state, self._clock = api, state, clock
        pods = [pod for pod in state.of(PodFact).values() if pod.unproven or _awaits_stateful_set(pod)]
        self._in_question = {pod.uid for pod in pods}
        self._suspected = self._made_up = {pod.uid for pod in pods if pod.disowned}
        self._changed: set[str] = set()

    def vet(self, inputs: Iterable[Input]) -> Iterator[Input]:
        """Gives the pods whose verdict has changed, and then a step's inputs, as the verdicts have them."""
        changed, self._changed = self._changed, set()
        for pod in filter(None, map(self._state.of(PodFact).get, sorted(changed))):
            yield self._vetted(replace(pod, owner=pod.owner or pod.disowned, disowned=None))
        for item in inputs:
            if isinstance(item, Rechecked) and item.kind is Kind.POD:
                yield replace(item, facts=tuple(self._vetted(pod) for pod in item.facts if isinstance(pod, PodFact)))
            else:
                yield self._vetted(item) if isinstance(item, PodFact) else item

    def _vetted(self, pod: PodFact) -> PodFact:
        if pod.owner is None or pod.detached or not (pod.unproven or _awaits_stateful_set(pod)):
            return pod
        self._in_question.add(pod.uid)
        return replace(pod, owner=None, disowned=pod.owner) if pod.uid in self._made_up else pod

    async def run(self) -> NoReturn:
        while True:
            await asyncio.sleep(LOOK_SECONDS)
            with suppress(DrainlogError, msgspec.DecodeError):  # in doubt, a pod keeps its owner
                await self.look()

    async def look(self) -> None:
        known, born_after = self._state.of(PodFact), self._clock() - YOUNG
        pods = [known[uid] for uid in self._in_question if uid in known]
        pods = [pod for pod in pods if pod.disowned or pod.created > born_after or _awaits_stateful_set(pod)]
        self._in_question = {pod.uid for pod in pods}
        kinds = {kind for pod in pods for kind in pod.unproven}
        unserved = await self._api.unserved(kinds) if kinds else set()
        suspected = {pod.uid for pod in pods if unserved.intersection(pod.unproven) or self._is_stranded(pod)}
        made_up = suspected & self._suspected
        self._changed |= made_up ^ self._made_up
        self._suspected, self._made_up = suspected, made_up

    def _is_stranded(self, pod: PodFact) -> bool:
        watches, owner = self._state.stored.watches, pod.owner or pod.disowned
        if not (owner and _awaits_stateful_set(pod)) or Kind.STATEFUL_SET in (*watches.stale, *watches.unreadable):
            return False
        return owner.uid not in self._state.of(StatefulSetFact)


def _awaits_stateful_set(pod: PodFact) -> bool:
    """Such a pod needs room although it has been deleted, and its own grace period says for how long."""
    owner = pod.owner or pod.disowned
    return pod.deleted is not None and not pod.unproven and owner is not None and owner.kind == "StatefulSet"
