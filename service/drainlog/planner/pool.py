"""One policy's part of the planning: the nodes that may go, the machines on sale, and how a proposal is tried."""

from collections import Counter
from collections.abc import Hashable, Iterable, Iterator, Mapping, Sequence
from types import MappingProxyType
from typing import NamedTuple

from drainlog.model import names
from drainlog.model.decisions import Blocker
from drainlog.model.facts import NodeFact, PodFact
from drainlog.model.plans import machine_name
from drainlog.model.units import WHOLE, Price, Resources
from drainlog.planner.cost import Candidate
from drainlog.planner.offers import Offer, room_on
from drainlog.planner.plan_state import PlanState
from drainlog.planner.solver import Amounts, Room, Solution
from drainlog.rules.placement.launches import MAX_REPLACEMENTS
from drainlog.scheduling.headroom import RESOURCES

MAX_REFUSALS = 20  # for one step's machines, each of which costs placing all its pods
_TIE = 0.002


class Proposal(NamedTuple):
    going: Sequence[Candidate] = ()
    machines: Sequence[Offer] = ()
    homes: Mapping[str, str | int] = MappingProxyType({})  # by pod UID: a node's name, or an index of `machines`
    gain: Price = 0  # if all of it can be done
    bound: Price = 0  # on that of any proposal for the same problem


class Tried(NamedTuple):
    gain: Price  # the hourly saving, less the price of the moves
    refused: dict[str, Blocker]  # by node
    bought_all: bool


class Pool:
    def __init__(self, plan: PlanState, nodes: Sequence[Candidate]) -> None:
        self.plan, self.policy, self.nodes = plan, nodes[0].policy, sorted(nodes, key=_hardest_first)
        self.index = {node.name: index for index, node in enumerate(self.nodes)}
        # Of two that gain the same, the solver is to take the lighter node, and the fewer machines.
        loads = [node.size["cpu"] for node in self.nodes]
        heaviest = max(loads) or 1
        self.gains = [
            plan.cost.gain(n) * (1 - _TIE * load / heaviest) for n, load in zip(self.nodes, loads, strict=True)
        ]
        self._per_machine = _TIE * sum(node.price for node in nodes) / len(nodes)
        self.homes = [node for name, node in sorted(plan.snapshot.nodes.items()) if plan.ranking.is_open(name)]
        buys = any(node.price and plan.given.nodes[node.name].can_launch for node in nodes)
        self.offers = self._undominated(plan.offers(self.policy)) if buys else []

    def _undominated(self, offers: Iterable[Offer]) -> list[Offer]:
        """Leaves out each that a cheaper one of its kind would do for."""
        kinds: dict[object, list[Offer]] = {}
        for offer in offers:
            cheaper = kinds.setdefault((self.plan.ranking.class_of(offer.sample), offer.offering.capacity_type), [])
            if not any(other.holds(offer.room) for other in cheaper):
                cheaper.append(offer)
        return [offer for kind in kinds.values() for offer in kind]

    def prices(self, offers: Iterable[Offer]) -> list[float]:
        return [offer.price + self._per_machine for offer in offers]

    def has(self, node: NodeFact) -> bool:
        return node.name not in self.plan.nodes or self.plan.nodes[node.name].policy.uid == self.policy.uid

    def headroom(self, bins: Iterable[int], offers: Mapping[int, Offer]) -> Room:
        """What the pool's own nodes may take before less than `headroom` of it is free."""
        share = self.policy.settings.headroom / WHOLE

        def spare(node: NodeFact, free: Resources) -> Amounts:
            return {name: free.get(name, 0) - share * node.allocatable.get(name, 0) for name in RESOURCES}

        left = self.plan.spare.of(self.policy).usage.spare(self.policy.settings.headroom)
        total = {name: max(0, amount) for name, amount in zip(RESOURCES, left, strict=True)} if share else {}
        parts = {n: spare(node.fact, room_on(self.plan.snapshot, node.fact)) for n, node in enumerate(self.nodes)}
        return Room(list(bins), total, parts, {n: spare(offer.sample, offer.room) for n, offer in offers.items()})

    def proposal(self, found: Solution | None, offers: Sequence[Offer]) -> Proposal:
        if found is None:
            return Proposal()
        machines = [offers[index] for index in found.machines]
        going = [self.nodes[index] for index in found.going]
        gain = sum(map(self.plan.cost.gain, going)) - sum(offer.price for offer in machines)
        return Proposal(going, machines, {}, gain, max(gain, round(found.bound)))

    def carry_out(self, proposal: Proposal) -> Tried:
        """Chooses its steps, in the order in which they would be taken. A node whose pods do not fit stays."""
        plan, queue, refused = self.plan, list(proposal.going), dict[str, Blocker]()
        earlier, bought = len(plan.steps), 0
        homes = {uid: to for uid, to in proposal.homes.items() if isinstance(to, str)}
        for node in queue:
            plan.ranking.close(node.name)

        def stays(node: Candidate, blocker: Blocker) -> None:
            refused[node.name] = blocker
            plan.ranking.open(node.fact)

        # Each step gets its share of every zone's machines, as pods that spread need room in all of them.
        by_zone = sorted(enumerate(proposal.machines), key=lambda pair: pair[1].offering.zone)
        steps = -(-len(by_zone) // MAX_REPLACEMENTS)
        for step in range(steps):
            indexes, offers = zip(*by_zone[step::steps], strict=True)
            line, least, more_come = list(queue), len(queue) - MAX_REFUSALS, step < steps - 1
            while len(line) > least and (payers := self._payers(line, offers)):
                named = {index: machine_name(payers[0].name, n) for n, index in enumerate(indexes)}
                new = {uid: named[to] for uid, to in proposal.homes.items() if to in named}
                if refusal := plan.attempt(payers, tuple(offer.offering for offer in offers), homes | new):
                    line.remove(refusal.node)
                    if not more_come:  # or those may yet make room for it
                        queue.remove(refusal.node)
                        stays(*refusal)
                    continue
                paid = {node.name for node in payers}
                queue, homes, bought = [n for n in queue if n.name not in paid], homes | new, bought + len(offers)
                break
            else:  # the nodes that have used up its refusals must not use up those of every later step
                unrefused = {node.name for node in line}
                queue = line + [node for node in queue if node.name not in unrefused]
        for node in queue:
            if refusal := plan.attempt([node], (), homes):
                stays(*refusal)
        return Tried(sum(map(plan.gain_of, plan.steps[earlier:])), refused, bought == len(proposal.machines))

    def _payers(self, queue: Sequence[Candidate], offers: Sequence[Offer]) -> list[Candidate]:
        """Gives the first nodes that the machines have room to stand in for, or as many as it takes to pay for them."""
        machines, price = [offer.offering for offer in offers], sum(offer.price for offer in offers)
        room = sum((Counter(offer.room) for offer in offers), Counter[str]())
        nodes, payers = list[Candidate](), list[Candidate]()
        for node in queue:
            if node.price and self.plan.given.nodes[node.name].can_launch and not node.is_among(machines):
                room.subtract(node.size)
                if payers and min(room.values()) < 0:
                    break
                nodes.append(node)
                price -= node.price
                if price < 0 and not self.plan.objection(nodes, machines):
                    payers = list(nodes)
        return payers


def kind_of(pod: PodFact) -> Hashable:
    """A key shared by pods that can stand in for each other."""
    return (pod.owner or pod).uid, pod.needs.claims, *pod.needs.requests.items()


def keeps_its_zone(pod: PodFact) -> bool:
    """Whether it cares how its like are spread over zones. It is then planned to stay in its own."""
    return any(topology != names.HOSTNAME for topology in _topologies(pod))


def keeps_apart(pod: PodFact) -> bool:
    return bool(pod.needs.ports) or names.HOSTNAME in _topologies(pod)


def _topologies(pod: PodFact) -> Iterator[str]:
    needs = pod.needs
    yield from (spread.topology for spread in (*needs.spread, *needs.soft_spread))
    yield from (term.topology for term in (*needs.anti_affinity, *needs.soft_anti_affinity, *needs.affinity))


def _hardest_first(node: Candidate) -> tuple[bool, int, int, str]:
    """Sorts nodes into the order of their drains. Other pods would take the room that tied and large ones need."""
    requests = [pod.needs.requests for pod in node.pods]
    return (
        not any(pod.needs.node_selector or pod.needs.node_affinity or pod.needs.claims for pod in node.pods),
        -max((r.get("cpu", 0) for r in requests), default=0),
        -max((r.get("memory", 0) for r in requests), default=0),
        node.name,
    )
