"""Takes from pods the owners that the cluster shows to be made up. See `manifests/owners.py` for why."""

import asyncio
from collections.abc import Callable, Iterable, Iterator
from typing import NoReturn

import msgspec
from msgspec.structs import replace

from drainlog.errors import DrainlogError
from drainlog.kube.client import Api
from drainlog.kube.served import Served, read_served
from drainlog.model.facts import Kind, PodFact, StatefulSetFact
from drainlog.model.inputs import Input, Rechecked
from drainlog.model.units import MINUTE, Duration, Instant
from drainlog.state.cluster import State

LOOK_SECONDS = 3.0  # the first pod of a CRD that is newer than the last look has no owner for this long
YOUNG: Duration = 10 * MINUTE  # the API of an older pod's owner may since have been retired, or gone down


class Owners:
    def __init__(self, api: Api, state: State, clock: Callable[[], Instant]) -> None:
        self._api, self._state, self._clock = api, state, clock
        pods = [pod for pod in state.of(PodFact).values() if pod.unproven or _awaits_stateful_set(pod)]
        self._in_question = {pod.uid for pod in pods}
        self._made_up = {pod.uid for pod in pods if pod.disowned}
        self._stranded = set(self._made_up)  # at the last look. It takes two, since one watch may lag another
        self._served: Served | None = None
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
        if self._unserved(pod):
            self._made_up.add(pod.uid)
        if self._served is None or not self._is_old(pod) or _awaits_stateful_set(pod):
            self._in_question.add(pod.uid)
        return replace(pod, owner=None, disowned=pod.owner) if pod.uid in self._made_up else pod

    async def run(self) -> NoReturn:
        while True:
            await self.look()
            await asyncio.sleep(LOOK_SECONDS)

    async def look(self) -> None:
        known = self._state.of(PodFact)
        if self._served is None or any(known[uid].unproven for uid in self._in_question if uid in known):
            try:
                self._served = await read_served(self._api)
            except (DrainlogError, msgspec.DecodeError):  # in doubt, a pod keeps its owner
                self._served = None
        pods = [known[uid] for uid in self._in_question if uid in known]
        stranded = {pod.uid for pod in pods if self._is_stranded(pod)}
        made_up = {pod.uid for pod in pods if self._unserved(pod)} | (stranded & self._stranded)
        self._in_question = made_up | {pod.uid for pod in pods if self._served is None or _awaits_stateful_set(pod)}
        self._changed |= made_up ^ self._made_up
        self._stranded, self._made_up = stranded, made_up

    def _unserved(self, pod: PodFact) -> bool:
        served, old = self._served, self._is_old(pod)
        return served is not None and any(served.lacks(*kind, lenient=old) for kind in pod.unproven)

    def _is_old(self, pod: PodFact) -> bool:
        """One that has been found out never is."""
        return pod.created <= self._clock() - YOUNG and pod.uid not in self._made_up

    def _is_stranded(self, pod: PodFact) -> bool:
        watches, owner = self._state.stored.watches, pod.owner or pod.disowned
        if not (owner and _awaits_stateful_set(pod)) or Kind.STATEFUL_SET in (*watches.stale, *watches.unreadable):
            return False
        return owner.uid not in self._state.of(StatefulSetFact)


def _awaits_stateful_set(pod: PodFact) -> bool:
    """Such a pod needs room although it has been deleted, and its own grace period says for how long."""
    owner = pod.owner or pod.disowned
    return pod.deleted is not None and not pod.unproven and owner is not None and owner.kind == "StatefulSet"
