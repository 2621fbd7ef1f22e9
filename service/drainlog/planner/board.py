"""The cluster as it will be once the steps chosen so far are done."""

from collections import Counter
from collections.abc import Callable, Sequence
from typing import NamedTuple

from drainlog.fit.layout import Layout
from drainlog.fit.offerings import add_machine
from drainlog.fit.packing import largest_first
from drainlog.fit.ranking import Ranking, labels_asked
from drainlog.model.decisions import Blocker, Move
from drainlog.model.facts import PodFact
from drainlog.model.plans import NEW_MACHINE, Removal, Step
from drainlog.model.policy import Offering
from drainlog.planner.snapshot import Snapshot
from drainlog.planner.worth import Source, Worth, source_of
from drainlog.rules.launches import over_limits
from drainlog.rules.reservations import vacate


class Choice(NamedTuple):
    sources: tuple[Source, ...]
    offering: Offering | None


class Board:
    def __init__(self, snapshot: Snapshot, explain: bool, pause: Callable[[], None]) -> None:
        self._pause = pause
        self.layout = layout = Layout()
        for fact in snapshot.others:
            layout.add(fact)
        for seen in snapshot.nodes.values():
            pause()
            layout.add(seen.fact)
            for pod in seen.pods:
                layout.add(pod)
        self.nodes = {name: source_of(seen, snapshot.resettled) for name, seen in snapshot.nodes.items()}
        self.worth = Worth(node for name, node in self.nodes.items() if not snapshot.nodes[name].draining)
        self.chosen: list[Choice] = []
        self.usage = {pool: Counter(used) for pool, used in snapshot.usage.items()}
        self._explain = explain
        self._taints_matter = any(s.honor_taints for n in self.nodes.values() for p in n.pods for s in p.needs.spread)
        machines = [add_machine(layout, r.offering, r.key) for r in snapshot.arriving]
        destinations = [seen.fact for seen in snapshot.nodes.values() if seen.standing.destination]
        labels = labels_asked(layout, (pod for node in self.nodes.values() for pod in node.pods))
        self.ranking = Ranking(layout, (*destinations, *machines), labels)

    def shelter(self, pods: list[PodFact]) -> None:
        """Sets room aside for pods that are on their way already. Those that find none are not the planner's doing."""
        for pod in pods:
            self.layout.remove(pod)
        for pod in largest_first(pods):
            self.ranking.place([pod])

    def movers(self, source: Source) -> list[PodFact]:
        """Its own pods, and those that earlier steps meant for it. These go elsewhere instead, and so move once."""
        return [pod for pod in self.layout.pods_on(source.name) if pod.reschedulable]

    def attempt(self, sources: Sequence[Source], offering: Offering | None = None) -> Blocker | None:
        """Chooses the step if it is worth it and all its pods find a place; otherwise changes nothing."""
        self._pause()
        policy, ranking = sources[0].policy, self.ranking
        used = self.usage.get(policy.node_pool, Counter())
        limited = over_limits(policy, used, [offering]) if offering else None
        if blocker := self.worth.objection(sources, offering) or limited:
            return blocker
        ranking.effort += 1
        with ranking.trial() as trial:
            for source in sources:
                ranking.close(source.name)
            if offering:
                ranking.open(add_machine(self.layout, offering, NEW_MACHINE + sources[0].name))
            movers = [self.movers(source) for source in sources]
            if not self._explain and ranking.surely_lacks_room([pod for pods in movers for pod in pods]):
                return Blocker("no-room")
            for source, pods in zip(sources, movers, strict=True):
                if self._taints_matter:
                    vacate(self.layout, source.fact, [])
                if blocker := ranking.rehouse(pods, self._explain):
                    return blocker
            trial.keep()
        if offering:
            used.update(offering.allocatable, nodes=1)
        self.chosen.append(Choice(tuple(sources), offering))
        return None

    def step(self, choice: Choice) -> Step:
        """Only once all are chosen, since later choices redirect pods."""
        removals = tuple(
            Removal(
                source.name,
                source.fact.uid,
                tuple(Move(pod.uid, pod.subject(), self.layout.node_of(pod.uid)) for pod in largest_first(source.pods)),
            )
            for source in choice.sources
        )
        return Step(removals, sum(source.price for source in choice.sources), choice.offering)
