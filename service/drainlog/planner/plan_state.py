"""The cluster as it will be once the steps chosen so far are done."""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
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
    candidates: tuple[Candidate, ...]
    offering: Offering | None


class PlanState:
    def __init__(self, given: PlanInput, explain: bool, pause: Callable[[], None]) -> None:
        self._pause = pause
        self.snapshot = snapshot = ClusterSnapshot(lambda *_: pause())  # which indexes all pods at its first need
        snapshot.rules, snapshot.schedulers = given.rules, given.schedulers
        for fact in given.others:
            snapshot.add(fact)
        self.nodes: dict[str, Candidate] = {}
        for name, node in given.nodes.items():
            pause()
            self.nodes[name] = candidate_of(node, given.resettled)
            snapshot.add(node.fact)
            for pod in node.pods:
                snapshot.add(pod)
        self.cost = CostModel(node for name, node in self.nodes.items() if not given.nodes[name].draining)
        self.chosen: list[Choice] = []
        self.usage = {pool: Counter(used) for pool, used in given.usage.items()}
        self._explain = explain
        self._taints_matter = any(s.honor_taints for n in self.nodes.values() for p in n.pods for s in p.needs.spread)
        machines = [add_machine(snapshot, r.offering, r.key) for r in given.arriving]
        destinations = [node.fact for node in given.nodes.values() if node.status.destination]
        labels = labels_asked(snapshot, self._pods())
        self.ranking = Ranking(snapshot, (*destinations, *machines), labels)

    def _pods(self) -> Iterator[PodFact]:
        for node in self.nodes.values():
            self._pause()
            yield from node.pods

    def reserve(self, pods: list[PodFact]) -> None:
        """Sets room aside for pods that are on their way already, and passes over those that find none."""
        for pod in pods:
            self.snapshot.remove(pod)
        for pod in largest_first(pods):
            self.ranking.place([pod])

    def movers(self, candidate: Candidate) -> list[PodFact]:
        """The pods to move off it: its own, and those that earlier steps meant for it, which so move only once."""
        return [pod for pod in self.snapshot.pods_on(candidate.name) if pod.reschedulable]

    def attempt(self, candidates: Sequence[Candidate], offering: Offering | None = None) -> Blocker | None:
        """Chooses the step if it is worth it and all its pods find a place; otherwise changes nothing."""
        self._pause()
        policy, ranking = candidates[0].policy, self.ranking
        used = self.usage.get(policy.node_pool, Counter())
        limited = over_limits(policy, used, [offering]) if offering else None
        if blocker := self.cost.objection(candidates, offering) or limited:
            return blocker
        ranking.effort += 1
        with ranking.trial() as trial:
            for candidate in candidates:
                ranking.close(candidate.name)
            if offering:
                ranking.open(add_machine(self.snapshot, offering, NEW_MACHINE + candidates[0].name))
            movers = [self.movers(candidate) for candidate in candidates]
            if not self._explain and ranking.surely_lacks_room([pod for pods in movers for pod in pods]):
                return Blocker("no-room")
            for candidate, pods in zip(candidates, movers, strict=True):
                if self._taints_matter:
                    vacate(self.snapshot, candidate.fact, [])
                if blocker := ranking.reschedule(pods, self._explain):
                    return blocker
            trial.keep()
        if offering:
            used.update(offering.allocatable, nodes=1)
        self.chosen.append(Choice(tuple(candidates), offering))
        return None

    def step(self, choice: Choice) -> Step:
        """Turns a choice into a step. Call it once all are chosen, since later choices redirect pods."""
        removals, node_of = [], self.snapshot.node_of
        for candidate in choice.candidates:
            moves = tuple(Move(pod.uid, pod.subject(), node_of(pod.uid)) for pod in largest_first(candidate.pods))
            removals.append(Removal(candidate.name, candidate.fact.uid, moves))
        return Step(tuple(removals), sum(candidate.price for candidate in choice.candidates), choice.offering)
