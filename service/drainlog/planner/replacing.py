"""Finds one new machine that could take the place of one node or of several."""

from collections.abc import Sequence
from typing import NamedTuple

from drainlog.model import names
from drainlog.model.decisions import Blocker
from drainlog.model.facts import NodeFact, PodFact
from drainlog.model.policy import Offering
from drainlog.planner.cost import SPOT, SPOT_CHOICES, Candidate, spot_to_spot
from drainlog.planner.plan_state import PlanState
from drainlog.scheduling.new_nodes import add_machine
from drainlog.scheduling.shapes import shape_key
from drainlog.state.policies import Policy

MAX_COMPANIONS = 12  # nodes that are considered for sharing one node's replacement
_OVERFLOW_PERCENT = 25  # of a machine's room: what the nodes that stay may be hoped to take besides
_OVERFLOW_TRIES = 6
_SAFE_TRIES = 2
# Free room that is scattered in slivers takes no overflow. A search stops counting on it after this many failures.
_OVERFLOW_FAILURES = 80
_FAILURES_FORGIVEN_PER_SUCCESS = 1


class Size(NamedTuple):
    cpu: int
    memory: int
    pods: int


class _Offer(NamedTuple):
    offering: Offering
    room: Size
    sample: NodeFact


class _DisplacedPods(NamedTuple):
    """The pods that would leave one node."""

    pods_there: int
    size: Size
    unfit: set[int]  # the offers whose machine would refuse one of them


class _Option(NamedTuple):
    loss: int  # the saving, negated so that the best sorts first
    disruption: int
    offer: int
    candidates: tuple[Candidate, ...]


def size_of(pods: Sequence[PodFact]) -> Size:
    requests = [pod.needs.requests for pod in pods]
    return Size(sum(r.get("cpu", 0) for r in requests), sum(r.get("memory", 0) for r in requests), len(pods))


class ReplacementSearch:
    """Searches one policy's priced offerings for a machine to replace candidates, allowing for DaemonSets."""

    def __init__(self, plan: PlanState, policy: Policy, offerings: Sequence[Offering]) -> None:
        self._plan, self._policy = plan, policy
        priced = (offering for offering in offerings if offering.price is not None)
        self._offers = [self._offer(offering, f"(sample {index})") for index, offering in enumerate(priced)]
        self._failures_left = _OVERFLOW_FAILURES
        self._by_zone: dict[str, list[int]] = {}
        self._known_displaced: dict[str, _DisplacedPods] = {}

    def _offer(self, offering: Offering, name: str) -> _Offer:
        snapshot = self._plan.snapshot
        with snapshot.trial():
            machine = add_machine(snapshot, offering, name)
            used = snapshot.requested(name)
            room = Size(*(machine.allocatable.get(resource, 0) - used.get(resource, 0) for resource in Size._fields))
        return _Offer(offering, room, machine)

    def offers_in(self, zone: str) -> list[tuple[Offering, Size]]:
        """The offerings that a node of this zone could be exchanged for there, each with its room for pods."""
        return [(offer.offering, offer.room) for offer in self._offers if offer.offering.zone in (zone, "")]

    def _offers_near(self, candidate: Candidate) -> list[int]:
        """The offers in the candidate's zone, and those elsewhere that beat it: pods are often tied to a zone."""
        zone = candidate.fact.labels.get(names.ZONE, "")
        if zone not in self._by_zone:
            offerings = [offer.offering for offer in self._offers]
            here = {(o.instance_type, o.capacity_type): o.price or 0 for o in offerings if o.zone == zone}
            self._by_zone[zone] = [
                index
                for index, o in enumerate(offerings)
                if o.zone == zone
                or (price := here.get((o.instance_type, o.capacity_type))) is None
                or (o.price or 0) < price
            ]
        return self._by_zone[zone]

    def _displaced(self, candidate: Candidate) -> _DisplacedPods:
        snapshot = self._plan.snapshot
        count = snapshot.requested(candidate.name).get("pods", 0)  # a node that stays only ever gains pods
        known = self._known_displaced.get(candidate.name)
        if known is None or known.pods_there != count:
            pods = self._plan.movers(candidate)
            picky = {(shape_key(pod.needs), pod.needs.claims): pod for pod in pods}
            filters = [snapshot.filter_for(pod) for pod in picky.values()]
            near = self._offers_near(candidate)
            unfit = {i for i in near if any(f.local_refusal(self._offers[i].sample) for f in filters)}
            known = self._known_displaced[candidate.name] = _DisplacedPods(count, size_of(pods), unfit)
        return known

    def replace(self, candidate: Candidate, companions: Sequence[Candidate]) -> Blocker | None:
        """Chooses a step that replaces the candidate, or else returns the objection to the best option."""
        plan, objection = self._plan, None
        loaded = [(other, self._displaced(other)) for other in (candidate, *companions[:MAX_COMPANIONS])]
        tried = set()
        for overflow, tries in ((_OVERFLOW_PERCENT, _OVERFLOW_TRIES), (0, _SAFE_TRIES)):
            if overflow and self._failures_left <= 0:
                continue
            for option in sorted(self._options(loaded, overflow)):
                offering = self._offers[option.offer].offering
                key = option.offer, tuple(other.name for other in option.candidates)
                size = loaded[0][1].size
                blocker = plan.cost.objection(option.candidates, [offering])
                blocker = blocker or self.spot_objection(option.candidates, offering, size)
                if blocker is None and key not in tried:
                    tried.add(key)
                    blocker = plan.attempt(option.candidates, (offering,))
                    if overflow:
                        self._failures_left += -1 if blocker else _FAILURES_FORGIVEN_PER_SUCCESS
                    if blocker is None:
                        return None
                    tries -= 1
                objection = objection or blocker
                if not tries:
                    break
        return objection or Blocker("no-cheaper")

    def _options(self, loaded: list[tuple[Candidate, _DisplacedPods]], overflow_percent: int) -> list[_Option]:
        """Lists, for each offering, the candidate alone and with more and more companions that seem to fit."""
        ranking, options, offers = self._plan.ranking, [], self._offers_near(loaded[0][0])
        ranking.effort += len(offers)
        for index in offers:
            offering, room, _ = self._offers[index]
            cpu = room.cpu + min(ranking.free_cpu, room.cpu * overflow_percent // 100)
            memory = room.memory + min(ranking.free_memory, room.memory * overflow_percent // 100)
            pods = room.pods + room.pods * overflow_percent // 100
            group: list[Candidate] = []
            for candidate, (_, size, unfit) in loaded:
                # Pods that the machine refuses may yet find room elsewhere, but only one node's are hoped to.
                suits = index not in unfit or (overflow_percent and not group)
                if suits and size.cpu <= cpu and size.memory <= memory and size.pods <= pods:
                    group.append(candidate)
                    cpu, memory, pods = cpu - size.cpu, memory - size.memory, pods - size.pods
                elif not group:
                    break
            loss, disruption = offering.price or 0, 0
            for count, candidate in enumerate(group, 1):
                loss, disruption = loss - candidate.price, disruption + candidate.disruption
                if loss < 0:
                    options.append(_Option(loss, disruption, index, tuple(group[:count])))
        return options

    def spot_objection(self, candidates: Sequence[Candidate], chosen: Offering, size: Size) -> Blocker | None:
        spot = (offer for offer in self._offers if offer.offering.capacity_type == SPOT)
        roomy = [o.offering for o in spot if all(need <= has for need, has in zip(size, o.room, strict=True))]
        # By way of an on-demand machine the pods would reach a cheaper spot one all the same, and move twice.
        detour = len(candidates) == 1 and any(
            spot_to_spot(candidates, o) and (o.price or 0) < (chosen.price or 0) for o in roomy
        )
        if not (detour or spot_to_spot(candidates, chosen)):
            return None
        if not self._policy.settings.spot_to_spot:
            return Blocker("spot-to-spot-off")
        price = candidates[0].price
        cheaper = {o.instance_type for o in roomy if (o.price or 0) < price}
        if len(candidates) == 1 and len(cheaper) < SPOT_CHOICES:
            return Blocker("spot-to-spot", figures={"cheaperTypes": len(cheaper), "needed": SPOT_CHOICES})
        return None
