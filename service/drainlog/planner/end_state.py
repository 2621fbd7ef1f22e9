"""Improves a plan as a whole: which nodes stay and which machines are bought, for the least price and moves.

It is a local search. Sums of CPU and memory suggest an exchange, and the whole plan is then placed again from the
start, in the order in which it would be carried out.
"""

from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import combinations, combinations_with_replacement
from typing import NamedTuple

from drainlog.model import names
from drainlog.model.policy import Offering
from drainlog.model.units import Price
from drainlog.planner.cost import Candidate
from drainlog.planner.plan_state import Choice, PlanState
from drainlog.planner.replacing import ReplacementSearch, Size, size_of
from drainlog.rules.placement.launches import MAX_REPLACEMENTS

EFFORT = 250_000
MAX_FAILURES = 40  # in a row
MAX_TYPES = 12  # of a zone's offerings: those that cost least for their room
_WHOLE = 10**6


class _Unit(NamedTuple):
    """A node that may stay, or a machine that may be bought."""

    cost: Price  # of having it in the end state. Keeping a node spares its pods their moves
    cpu: int
    memory: int
    zone: str
    node: Candidate | None = None
    offering: Offering | None = None


class _Exchange(NamedTuple):
    out: tuple[int, ...]  # indexes of units
    into: tuple[int, ...]


def improve(
    plan: PlanState,
    fixed: list[Choice],
    start: list[Choice],
    candidates: list[Candidate],
    shop: ReplacementSearch | None,
) -> list[Choice] | None:
    """Finds better steps than `start` for candidates of one policy, if it can. `plan` is left as it was."""
    return _Search(plan, fixed, candidates, shop).run(start)


def in_order(steps: list[Choice]) -> list[Choice]:
    """Sorts steps as the rules take them up: those with machines first, since others may need their room."""
    return sorted(steps, key=lambda step: (not step.begun, not step.offerings))


class _Search:
    def __init__(
        self, plan: PlanState, fixed: list[Choice], candidates: list[Candidate], shop: ReplacementSearch | None
    ) -> None:
        self._plan, self._fixed, self._shop = plan, fixed, shop
        self._limit = plan.ranking.effort + EFFORT
        self._units = [self._unit(node) for node in sorted(candidates, key=_hardest_first)]
        self._total = [sum(unit.cpu for unit in self._units) or 1, sum(unit.memory for unit in self._units) or 1]
        zones = sorted({unit.zone for unit in self._units})
        self._on_sale = {zone: self._offer(zone) for zone in zones}
        self._failed: set[_Exchange] = set()
        moved = size_of([pod for choice in fixed for node in choice.candidates for pod in node.pods])
        free = plan.ranking.free_cpu - moved.cpu, plan.ranking.free_memory - moved.memory
        # What the units of the end state must provide, the other nodes' free room being used up.
        self._needed = self._total[0] - free[0], self._total[1] - free[1]

    def _unit(self, node: Candidate) -> _Unit:
        room, used, pods = node.fact.allocatable, self._plan.snapshot.requested(node.name), size_of(node.pods)
        cpu = max(0, room.get("cpu", 0) - used.get("cpu", 0)) + pods.cpu
        memory = max(0, room.get("memory", 0) - used.get("memory", 0)) + pods.memory
        cost = node.price - self._plan.cost.of_moving(node)
        return _Unit(cost, cpu, memory, node.fact.labels.get(names.ZONE, ""), node=node)

    def _offer(self, zone: str) -> list[int]:
        def price_for_room(offer: tuple[Offering, Size]) -> int:
            return (offer[0].price or 0) * _WHOLE // max(1, self._size(offer[1].cpu, offer[1].memory))

        offers = sorted(self._shop.offers_in(zone) if self._shop else (), key=price_for_room)
        return [self._add(offering, room, zone) for offering, room in offers[:MAX_TYPES]]

    def _add(self, offering: Offering, room: Size, zone: str) -> int:
        self._units.append(_Unit(offering.price or 0, room.cpu, room.memory, zone, offering=offering))
        return len(self._units) - 1

    def _size(self, cpu: int, memory: int) -> int:
        return cpu * _WHOLE // self._total[0] + memory * _WHOLE // self._total[1]

    def run(self, start: list[Choice]) -> list[Choice] | None:
        units, best = self._units, None
        nodes = {unit.node.name: index for index, unit in enumerate(units) if unit.node}
        to_beat = sum(units[index].cost for index in nodes.values()) - sum(
            sum(units[nodes[node.name]].cost for node in choice.candidates)
            - sum(o.price or 0 for o in choice.offerings)
            for choice in start
        )
        for end in self._beginnings(start, nodes):
            end, steps = self._descend(end)
            if steps is not None and (cost := self._cost(end)) < to_beat:
                best, to_beat = steps, cost
        return best

    def _beginnings(self, start: list[Choice], nodes: dict[str, int]) -> Iterator[Counter[int]]:
        """Gives end states to search from: the plain removals of the plan so far, and that plan whole."""
        for choices in ([choice for choice in start if not choice.offerings], start):
            going = {node.name for choice in choices for node in choice.candidates}
            end = Counter(index for name, index in nodes.items() if name not in going)
            for offering in (offering for choice in choices for offering in choice.offerings):
                assert self._shop
                room = next(room for each, room in self._shop.offers_in(offering.zone) if each == offering)
                end[self._add(offering, room, offering.zone)] += 1
            self._failed = set()
            yield end
            if not any(choice.offerings for choice in start):
                return

    def _cost(self, end: Counter[int]) -> Price:
        return sum(self._units[index].cost for index in end.elements())

    def _descend(self, end: Counter[int]) -> tuple[Counter[int], list[Choice] | None]:
        while isinstance(steps := self._place(end), int):  # in this order a node's pods do not fit, so it stays
            if steps < 0 or self._spent():
                return end, None
            end[steps] += 1
        improved = True
        while improved:
            improved, failures = False, 0
            for exchange in self._exchanges(end):
                if failures >= MAX_FAILURES or self._spent():
                    break
                if (changed := self._changed(end, exchange)) is None:
                    continue
                if isinstance(found := self._place(changed), int):
                    self._failed.add(exchange)
                    failures += 1
                else:
                    end, steps, improved, failures = changed, found, True, 0
        return end, steps

    def _spent(self) -> bool:
        return self._plan.ranking.effort >= self._limit

    def _exchanges(self, end: Counter[int]) -> list[_Exchange]:
        """Lists the exchanges that would cost less: first those that save most for the room that they give up."""
        units, present = self._units, sorted(end)
        gone = [index for index, unit in enumerate(units) if unit.node and index not in end]
        spare, found = self._spare(end), []
        for index in present:
            on_sale = self._on_sale.get(units[index].zone, [])
            found.append(_Exchange((index,), ()))
            found += [_Exchange((index,), (other,)) for other in gone + on_sale]
            found += [_Exchange((index,), pair) for pair in combinations_with_replacement(on_sale, 2)]
            for other in on_sale:
                if 2 < (count := self._enough(units[other], units[index], spare)) <= MAX_REPLACEMENTS:
                    found.append(_Exchange((index,), (other,) * count))
        for pair in combinations(present, 2):
            if (zone := units[pair[0]].zone) == units[pair[1]].zone:
                near = [other for other in gone if units[other].zone == zone] + self._on_sale.get(zone, [])
                found += [_Exchange(pair, (other,)) for other in near]
        self._plan.ranking.effort += len(found) // 8
        ranked = []
        for exchange in found:
            saved, cpu, memory = self._difference(exchange)
            if saved > 0 and cpu <= spare[0] and memory <= spare[1] and exchange not in self._failed:
                # Room counts for more where little of it is left.
                lost = sum(
                    taken * _WHOLE // (left + 1) for taken, left in zip((cpu, memory), spare, strict=True) if taken > 0
                )
                ranked.append((-saved * _WHOLE // (lost + _WHOLE // 20), exchange))
        return [exchange for _, exchange in sorted(ranked)]

    @staticmethod
    def _enough(small: _Unit, large: _Unit, spare: tuple[int, int]) -> int:
        """How many small units make up for the room of a large one."""
        return max(-((spare[0] - large.cpu) // max(1, small.cpu)), -((spare[1] - large.memory) // max(1, small.memory)))

    def _difference(self, exchange: _Exchange) -> tuple[Price, int, int]:
        cost = cpu = memory = 0
        for sign, indexes in ((1, exchange.out), (-1, exchange.into)):
            for index in indexes:
                unit = self._units[index]
                cost, cpu, memory = cost + sign * unit.cost, cpu + sign * unit.cpu, memory + sign * unit.memory
        return cost, cpu, memory

    def _spare(self, end: Counter[int]) -> tuple[int, int]:
        units = [self._units[index] for index in end.elements()]
        return sum(unit.cpu for unit in units) - self._needed[0], sum(unit.memory for unit in units) - self._needed[1]

    def _changed(self, end: Counter[int], exchange: _Exchange) -> Counter[int] | None:
        """Makes the exchange, unless one made since it was listed has ruled it out."""
        if any(index not in end for index in exchange.out):
            return None
        if any(index in end and self._units[index].node for index in exchange.into):
            return None
        changed = end - Counter(exchange.out) + Counter(exchange.into)
        return changed if min(self._spare(changed)) >= 0 else None

    def _place(self, end: Counter[int]) -> list[Choice] | int:
        """Gives the steps that lead to an end state; or else the node whose pods do not fit, or -1."""
        plan = self._plan
        going = {unit.node.name: index for index, unit in enumerate(self._units) if unit.node and index not in end}
        machines = tuple(offering for index in sorted(end.elements()) if (offering := self._units[index].offering))
        steps = self._steps([node for index in going.values() if (node := self._units[index].node)], machines)
        if steps is None:
            return -1
        with plan.trial():
            for name in going:
                plan.ranking.close(name)
            for step in in_order([*self._fixed, *steps]):
                if plan.attempt(step.candidates, step.offerings):
                    return going.get(step.candidates[-1].name, -1)
        return steps

    def _steps(self, going: Sequence[Candidate], machines: tuple[Offering, ...]) -> list[Choice] | None:
        """Has as few of the first nodes as are needed pay for all the machines. Each of the others is a step."""
        if not machines:
            return [Choice((node,)) for node in going]
        assert self._shop
        for count in range(1, len(going) + 1) if len(machines) <= MAX_REPLACEMENTS else ():
            payers = tuple(going[:count])
            if not self._plan.cost.objection(payers, machines):
                size = size_of(payers[0].pods)
                if any(self._shop.spot_objection(payers, machine, size) for machine in machines):
                    return None
                return [Choice(payers, machines), *(Choice((node,)) for node in going[count:])]
        return None


def _hardest_first(node: Candidate) -> tuple[bool, int, int, str]:
    """Sorts nodes into the order of their drains. Other pods would take the room that tied and large ones need."""
    requests = [pod.needs.requests for pod in node.pods]
    return (
        not any(pod.needs.node_selector or pod.needs.node_affinity or pod.needs.claims for pod in node.pods),
        -max((r.get("cpu", 0) for r in requests), default=0),
        -max((r.get("memory", 0) for r in requests), default=0),
        node.name,
    )
