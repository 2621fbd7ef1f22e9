"""The cluster as it will be once the steps chosen so far are done."""

from collections import Counter
from collections.abc import Callable, Sequence
from typing import NamedTuple

from drainlog.model.decisions import Blocker, Move
from drainlog.model.facts import PodFact
from drainlog.model.plans import NEW_MACHINE, Removal, Step
from drainlog.model.policy import Offering
from drainlog.planner.cost import Candidate, CostModel, candidate_of
from drainlog.planner.inputs import PlanInput
from drainlog.rules.placement.launches import over_limits
from drainlog.rules.placement.reservations import vacate
from drainlog.scheduling.offerings import add_machine
from drainlog.scheduling.packing import largest_first
from drainlog.scheduling.ranking import Ranking, labels_asked
from drainlog.scheduling.snapshot import ClusterSnapshot


class Choice(NamedTuple):
    sources: tuple[Candidate, ...]
    offering: Offering | None


class PlanState:
    def __init__(self, given: PlanInput, explain: bool, pause: Callable[[], None]) -> None:
        self._pause = pause
        self.snapshot = snapshot = ClusterSnapshot()
        for fact in given.others:
            snapshot.add(fact)
        for seen in given.nodes.values():
            pause()
            snapshot.add(seen.fact)
            for pod in seen.pods:
                snapshot.add(pod)
        self.nodes = {name: candidate_of(seen, given.resettled) for name, seen in given.nodes.items()}
        self.cost = CostModel(node for name, node in self.nodes.items() if not given.nodes[name].draining)
        self.chosen: list[Choice] = []
        self.usage = {pool: Counter(used) for pool, used in given.usage.items()}
        self._explain = explain
        self._taints_matter = any(s.honor_taints for n in self.nodes.values() for p in n.pods for s in p.needs.spread)
        machines = [add_machine(snapshot, r.offering, r.key) for r in given.arriving]
        destinations = [seen.fact for seen in given.nodes.values() if seen.status.destination]
        labels = labels_asked(snapshot, (pod for node in self.nodes.values() for pod in node.pods))
        self.ranking = Ranking(snapshot, (*destinations, *machines), labels)

    def reserve(self, pods: list[PodFact]) -> None:
        """Sets room aside for pods that are on their way already. Those that find none are not the planner's doing."""
        for pod in pods:
            self.snapshot.remove(pod)
        for pod in largest_first(pods):
            self.ranking.place([pod])

    def movers(self, source: Candidate) -> list[PodFact]:
        """Its own pods, and those that earlier steps meant for it. These go elsewhere instead, and so move once."""
        return [pod for pod in self.snapshot.pods_on(source.name) if pod.reschedulable]

    def attempt(self, sources: Sequence[Candidate], offering: Offering | None = None) -> Blocker | None:
        """Chooses the step if it is worth it and all its pods find a place; otherwise changes nothing."""
        self._pause()
        policy, ranking = sources[0].policy, self.ranking
        used = self.usage.get(policy.node_pool, Counter())
        limited = over_limits(policy, used, [offering]) if offering else None
        if blocker := self.cost.objection(sources, offering) or limited:
            return blocker
        ranking.effort += 1
        with ranking.trial() as trial:
            for source in sources:
                ranking.close(source.name)
            if offering:
                ranking.open(add_machine(self.snapshot, offering, NEW_MACHINE + sources[0].name))
            movers = [self.movers(source) for source in sources]
            if not self._explain and ranking.surely_lacks_room([pod for pods in movers for pod in pods]):
                return Blocker("no-room")
            for source, pods in zip(sources, movers, strict=True):
                if self._taints_matter:
                    vacate(self.snapshot, source.fact, [])
                if blocker := ranking.reschedule(pods, self._explain):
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
                tuple(
                    Move(pod.uid, pod.subject(), self.snapshot.node_of(pod.uid)) for pod in largest_first(source.pods)
                ),
            )
            for source in choice.sources
        )
        return Step(removals, sum(source.price for source in choice.sources), choice.offering)
