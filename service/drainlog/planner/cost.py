"""Whether a step is worth its disruption."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

from drainlog.model import names
from drainlog.model.decisions import Blocker
from drainlog.model.facts import NodeFact, PodFact
from drainlog.model.plans import price_of_all
from drainlog.model.policy import Consolidation, Offering
from drainlog.model.units import WHOLE, Price, format_price
from drainlog.planner.inputs import NodeInput
from drainlog.rules.consolidation.checks import saves_too_little
from drainlog.state.policies import Policy, price_of

ONE = 2**27  # the disruption of an ordinary pod; deletion cost and priority add to it in these units
_PER_PRIORITY = 4
_MOST_PER_POD = 10 * ONE
# What a replacement must save if it moves a pod again. Otherwise one follows another, each a little cheaper.
SECOND_MOVE_PERCENT = 25
SPOT = "spot"
_UNPRICED: Price = 1000
_BALANCED_PRICE = WHOLE // 2  # the price of moves that `Balanced` amounts to


class Candidate(NamedTuple):
    fact: NodeFact
    policy: Policy
    price: Price  # 0 if it is not known
    disruption: int
    pods: Sequence[PodFact]  # those that would need a new home, with the needs of their successors
    size: Counter[str]  # of those
    resettled: bool  # consolidation has moved one of them lately

    @property
    def name(self) -> str:
        return self.fact.name

    def is_among(self, machines: Iterable[Offering]) -> bool:
        """Whether one of them is its own type at no lower price, which would move its pods for nothing."""
        own = self.fact.labels.get(names.INSTANCE_TYPE)
        return any(each.instance_type == own and (each.price or 0) >= self.price for each in machines)


def candidate_of(node: NodeInput, resettled: frozenset[str]) -> Candidate:
    pods = [pod for pod in node.pods if pod.reschedulable]
    price = price_of(node.fact, node.policy.settings) or 0
    disruption = ONE + sum(map(disruption_of, pods))
    moved = not resettled.isdisjoint(pod.uid for pod in pods)
    return Candidate(node.fact, node.policy, price, disruption, node.movers, size_of(node.movers), moved)


def size_of(pods: Sequence[PodFact]) -> Counter[str]:
    size = {"pods": len(pods)}
    for pod in pods:
        for name, amount in pod.needs.requests.items():
            size[name] = size.get(name, 0) + amount
    return Counter(size)


def disruption_of(pod: PodFact) -> int:
    try:
        deletion_cost = int(pod.annotations.get(names.DELETION_COST, 0))
    except ValueError:
        deletion_cost = 0
    return max(0, min(_MOST_PER_POD, ONE + deletion_cost + _PER_PRIORITY * pod.priority))


class CostModel:
    def __init__(self, nodes: Iterable[Candidate], earlier_rates: Mapping[str, Price]) -> None:
        """A pool's rate does not fall below an earlier one. Or each saving would make further moves seem cheaper."""
        self._price: Counter[str] = Counter()  # by policy, like the others
        self._disruption: Counter[str] = Counter()
        self._size: Counter[str] = Counter()
        for node in nodes:
            self._price[node.policy.uid] += node.price
            self._disruption[node.policy.uid] += node.disruption
            self._size[node.policy.uid] += 1
        self.rates = Counter({uid: self._price[uid] * ONE // each for uid, each in self._disruption.items()})
        self.rates |= Counter(earlier_rates)

    def of_moving(self, candidate: Candidate, move_price: int | None = None) -> Price:
        """The hourly saving that the moves of a node's pods are worth."""
        policy = candidate.policy
        share = self.rates[policy.uid] * candidate.disruption // ONE
        return share * (policy.settings.move_price if move_price is None else move_price) // WHOLE

    def gain(self, candidate: Candidate) -> Price:
        """What removing a node is worth, less its moves. One with no price is worth a little, for being one fewer."""
        settings = candidate.policy.settings
        if not candidate.price:
            return _UNPRICED + _UNPRICED * ONE // candidate.disruption
        least = _BALANCED_PRICE if settings.consolidation_policy is Consolidation.BALANCED else 0
        return candidate.price - self.of_moving(candidate, max(least, settings.move_price))

    def objection(self, candidates: Sequence[Candidate], offerings: Sequence[Offering]) -> Blocker | None:
        """Why removing these candidates, all of one policy, is not worth it; None if it is."""
        policy, price = candidates[0].policy, sum(candidate.price for candidate in candidates)
        saving = price - price_of_all(offerings)
        if offerings:
            if saving <= 0 or any(candidate.is_among(offerings) for candidate in candidates):
                return Blocker("no-cheaper")
            if blocker := saves_too_little(policy.settings, saving, price):
                return blocker
            if saving * 100 < SECOND_MOVE_PERCENT * price and any(candidate.resettled for candidate in candidates):
                return Blocker("moved-before", figures={"saving": format_price(saving), "of": format_price(price)})
        if price and saving < (needed := sum(map(self.of_moving, candidates))):
            return Blocker("move-price", figures={"saving": format_price(saving), "needed": format_price(needed)})
        if policy.settings.consolidation_policy is Consolidation.BALANCED:
            total = self._price[policy.uid]
            if not total:  # with no prices, every node is worth the same
                saving, total = len(candidates), self._size[policy.uid]
            gain = saving * self._disruption[policy.uid]
            pain = total * sum(candidate.disruption for candidate in candidates)
            if 2 * gain < pain:
                return Blocker("balanced", figures={"score": f"0.{100 * gain // pain:02}"})
        return None
