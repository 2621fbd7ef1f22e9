"""The cluster as it will be once the steps chosen so far are done."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import NamedTuple

from drainlog.model.decisions import Blocker, Move
from drainlog.model.facts import PodFact
from drainlog.model.plans import Removal, Step, machine_name
from drainlog.model.policy import Offering
from drainlog.planner.cost import Candidate, CostModel, candidate_of
from drainlog.planner.inputs import PlanInput
from drainlog.rules.placement.launches import over_limits
from drainlog.rules.pods.successors import vacate
from drainlog.scheduling.new_nodes import add_machine
from drainlog.scheduling.packing import largest_first
from drainlog.scheduling.ranking import Ranking, labels_asked
from drainlog.scheduling.snapshot import ClusterSnapshot


class Choice(NamedTuple):
    candidates: tuple[Candidate, ...]
    offerings: tuple[Offering, ...] = ()
    begun: bool = False  # its machines have been asked for, so it stays as it is


class PlanState:
    def __init__(self, given: PlanInput, explain: bool, pause: Callable[[], None]) -> None:
        self._given, self._pause = given, pause
        self.snapshot = snapshot = ClusterSnapshot(lambda *_: pause())  # which indexes all pods at its first need
        snapshot.schedulers = given.schedulers
        for fact in given.others:
            snapshot.add(fact)
        self.nodes: dict[str, Candidate] = {}
        for name, node in given.nodes.items():
            pause()
            self.nodes[name] = candidate_of(node, given.resettled)
            snapshot.add(node.fact)
            for pod in node.pods:
                snapshot.add(pod)
        staying = (node for name, node in self.nodes.items() if not given.nodes[name].draining)
        self.cost = CostModel(staying)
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

    def close_invisible(self) -> None:
        for name, node in self._given.nodes.items():
            if not node.status.visible:
                self.ranking.close(name)

    def reserve_for_drains(self) -> None:
        """Sets room aside for pods that are on their way already, and passes over those that find none."""
        given = self._given
        draining = sorted((node.drain, name) for name, node in given.nodes.items() if node.draining)
        for pods in (given.waiting, *(self.nodes[name].pods for _, name in draining)):
            for pod in pods:
                self.snapshot.remove(pod)
            for pod in largest_first(pods):
                self.ranking.place([pod])
        self.snapshot.keep_preferences()

    @contextmanager
    def trial(self) -> Iterator[None]:
        """Undoes the steps that are chosen inside."""
        count, usage = len(self.chosen), {pool: Counter(used) for pool, used in self.usage.items()}
        with self.ranking.trial():
            yield
        del self.chosen[count:]
        self.usage = usage

    @staticmethod
    def going(choices: Iterable[Choice]) -> list[str]:
        return [node.name for choice in choices for node in choice.candidates]

    def movers(self, candidate: Candidate) -> list[PodFact]:
        """The pods to move off it: its own, and those that earlier steps meant for it, which so move only once."""
        own = {pod.uid: pod for pod in candidate.pods}
        return [
            own.get(pod.uid, pod) for pod in self.snapshot.pods_on(candidate.name) if pod.owner and pod.reschedulable
        ]

    def attempt(self, candidates: Sequence[Candidate], offerings: tuple[Offering, ...] = ()) -> Blocker | None:
        """Chooses the step if it is worth it and all its pods find a place; otherwise changes nothing."""
        self._pause()
        policy, ranking = candidates[0].policy, self.ranking
        used = self.usage.get(policy.node_pool, Counter())
        limited = over_limits(policy, used, offerings) if offerings else None
        if blocker := self.cost.objection(candidates, offerings) or limited:
            return blocker
        ranking.effort += 1
        with ranking.trial() as trial:
            for candidate in candidates:
                ranking.close(candidate.name)
            for index, offering in enumerate(offerings):
                ranking.open(add_machine(self.snapshot, offering, machine_name(candidates[0].name, index)))
            movers = [self.movers(candidate) for candidate in candidates]
            if not self._explain and ranking.surely_lacks_room([pod for pods in movers for pod in pods]):
                return Blocker("no-room")
            surged: list[PodFact] = []
            for candidate, pods in zip(candidates, movers, strict=True):
                if self._taints_matter:
                    vacate(self.snapshot, candidate.fact, [])
                for pod in self._given.nodes[candidate.name].surged:
                    self.snapshot.add(pod)
                    surged.append(pod)
                if blocker := ranking.reschedule(pods, self._explain):
                    return blocker
            for pod in surged:
                self.snapshot.remove(pod)
            trial.keep()
        for offering in offerings:
            used.update(offering.allocatable, nodes=1)
        self.chosen.append(Choice(tuple(candidates), offerings))
        return None

    def step(self, choice: Choice) -> Step:
        """Turns a choice into a step. Call it once all are chosen, since later choices redirect pods."""
        removals, node_of = [], self.snapshot.node_of
        for candidate in choice.candidates:
            placed = (pod for pod in largest_first(candidate.pods) if node_of(pod.uid) != candidate.name)
            moves = tuple(Move(pod.uid, pod.subject(), node_of(pod.uid)) for pod in placed)
            removals.append(Removal(candidate.name, candidate.fact.uid, moves))
        price = sum(candidate.price for candidate in choice.candidates)
        return Step(tuple(removals), price, next(iter(choice.offerings), None), choice.offerings[1:])
