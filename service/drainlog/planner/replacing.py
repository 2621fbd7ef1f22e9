"""Finds one new machine that could take the place of one node or of several."""

from collections.abc import Sequence
from typing import NamedTuple

from drainlog.fit.offerings import add_machine
from drainlog.model.decisions import Blocker
from drainlog.model.facts import PodFact
from drainlog.model.policy import Offering
from drainlog.planner.board import Board
from drainlog.planner.worth import SPOT, SPOT_CHOICES, Source, spot_to_spot
from drainlog.rules.offerings import offerings_of
from drainlog.state.policies import Policy

MAX_COMPANIONS = 12  # nodes that are considered for sharing one node's replacement
_OVERFLOW_PERCENT = 25  # of a machine's room: what the nodes that stay may be hoped to take besides
_HOPEFUL_TRIES = 3
_SAFE_TRIES = 3


class Size(NamedTuple):
    cpu: int
    memory: int
    pods: int


class _Option(NamedTuple):
    loss: int  # the saving, negated so that the best sorts first
    disruption: int
    offer: int
    sources: tuple[Source, ...]


def size_of(pods: Sequence[PodFact]) -> Size:
    requests = [pod.needs.requests for pod in pods]
    return Size(sum(r.get("cpu", 0) for r in requests), sum(r.get("memory", 0) for r in requests), len(pods))


class Shop:
    """One policy's offerings that have a price, with the room that DaemonSets leave on each."""

    def __init__(self, board: Board, policy: Policy) -> None:
        self._board, self._policy = board, policy
        self._offers = [(o, self._room(o)) for o in offerings_of(policy) if o.price is not None]
        self._sizes: dict[str, tuple[int, Size]] = {}

    def _room(self, offering: Offering) -> Size:
        layout = self._board.layout
        with layout.trial():
            machine = add_machine(layout, offering, "(sample)")
            used = layout.requested(machine.name)
            return Size(*(machine.allocatable.get(resource, 0) - used.get(resource, 0) for resource in Size._fields))

    def _size(self, source: Source) -> Size:
        count = self._board.layout.requested(source.name).get("pods", 0)  # a node that stays only ever gains pods
        known = self._sizes.get(source.name)
        if known is None or known[0] != count:
            known = self._sizes[source.name] = count, size_of(self._board.movers(source))
        return known[1]

    def replace(self, source: Source, companions: Sequence[Source]) -> Blocker | None:
        """Chooses a step that removes the source, if it finds one. Otherwise it gives the objection to the best."""
        board, objection = self._board, None
        sized = [(other, self._size(other)) for other in (source, *companions[:MAX_COMPANIONS])]
        tried = set()
        for overflow, tries in ((_OVERFLOW_PERCENT, _HOPEFUL_TRIES), (0, _SAFE_TRIES)):
            for option in sorted(self._options(sized, overflow)):
                offering = self._offers[option.offer][0]
                key = option.offer, tuple(other.name for other in option.sources)
                blocker = board.worth.objection(option.sources, offering) or self._spot_objection(option, sized[0][1])
                if blocker is None and key not in tried:
                    tried.add(key)
                    if (blocker := board.attempt(option.sources, offering)) is None:
                        return None
                    tries -= 1
                objection = objection or blocker
                if not tries:
                    break
        return objection or Blocker("no-cheaper")

    def _options(self, sized: list[tuple[Source, Size]], overflow_percent: int) -> list[_Option]:
        """For each offering, the source by itself, and with as many companions as seem to fit."""
        ranking, options = self._board.ranking, []
        ranking.effort += len(self._offers)
        for index, (offering, room) in enumerate(self._offers):
            cpu = room.cpu + min(ranking.free_cpu, room.cpu * overflow_percent // 100)
            memory = room.memory + min(ranking.free_memory, room.memory * overflow_percent // 100)
            pods = room.pods + room.pods * overflow_percent // 100
            group: list[Source] = []
            for source, size in sized:
                if size.cpu <= cpu and size.memory <= memory and size.pods <= pods:
                    group.append(source)
                    cpu, memory, pods = cpu - size.cpu, memory - size.memory, pods - size.pods
                elif not group:
                    break
            for sources in (group[:1], group)[: len(group)]:
                if (loss := (offering.price or 0) - sum(source.price for source in sources)) < 0:
                    options.append(_Option(loss, sum(source.disruption for source in sources), index, tuple(sources)))
        return options

    def _spot_objection(self, option: _Option, size: Size) -> Blocker | None:
        if not spot_to_spot(option.sources, self._offers[option.offer][0]):
            return None
        if not self._policy.settings.spot_to_spot:
            return Blocker("spot-to-spot-off")
        cheaper = {
            offering.instance_type
            for offering, room in self._offers
            if offering.capacity_type == SPOT and (offering.price or 0) < option.sources[0].price
            if all(need <= have for need, have in zip(size, room, strict=True))
        }
        if len(option.sources) == 1 and len(cheaper) < SPOT_CHOICES:
            return Blocker("spot-to-spot", figures={"cheaperTypes": len(cheaper), "needed": SPOT_CHOICES})
        return None
