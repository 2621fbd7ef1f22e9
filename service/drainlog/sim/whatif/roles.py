"""Divides the work on a recorded cluster's NodePools between the simulated drainlog and the model of Karpenter."""

from collections.abc import Sequence

from msgspec.structs import asdict, replace

from drainlog.model import names
from drainlog.model.facts import NodePoolFact, PolicyFact, PolicyFileFact
from drainlog.model.policy import KARPENTER_REASONS, Budget, Mode, Offering, OnDrain, PodRule, Reason, Settings, Share
from drainlog.model.scheduling import selects
from drainlog.model.units import Duration
from drainlog.rules.placement.launchable import offerings_of
from drainlog.scheduling.new_nodes import node_from
from drainlog.sim.karpenter.commands import Pool
from drainlog.sim.whatif.script import SetPolicies
from drainlog.state.policies import Policies, price_of

_CONSOLIDATION = (Reason.EMPTY, Reason.UNDERUTILIZED)
_GUARDS = ("termination_grace_period", "termination_grace_period_by_reason", "enforce_expire_after", "offerings")
_HANDED_OVER = (Budget(Share(0), KARPENTER_REASONS),)
_AS_KARPENTER = (PodRule("karpenter", OnDrain.EVICT),)


class Roles:
    """Given policies replace those from files, and their namesakes. They run in their own mode."""

    def __init__(self, recorded: SetPolicies, given: Sequence[PolicyFileFact], shapes: Sequence[Offering]) -> None:
        self._recorded, self._given, self._shapes = recorded, given, shapes
        self._pools = {fact.name: fact for fact in recorded.facts if isinstance(fact, NodePoolFact)}
        edits = {fact.name: fact for fact in given if fact.template is not None}
        self._edited = {name: edits.get(name, pool) for name, pool in self._pools.items()}

    def left_to_karpenter(self) -> dict[str, tuple[Reason, ...]]:
        """By NodePool, the kinds of consolidation that it has not handed over, unless a given policy takes them all."""
        policies = Policies(self._pools.values(), Mode.MANAGE)
        kept = {
            name: tuple(reason for reason in _CONSOLIDATION if reason in policies.left_to_karpenter(name))
            for name, pool in self._pools.items()
            if not pool.error and not any(_takes_over(fact) and self._covers(fact, name) for fact in self._given)
        }
        return {name: reasons for name, reasons in kept.items() if reasons}

    def karpenters_lifetimes(self) -> dict[str, Duration]:
        """By NodePool, the age at which Karpenter deletes a node. Where a policy enforces it, drainlog does that."""
        enforcing = [fact for fact in self._given or self._recorded.facts if fact.settings.enforce_expire_after]
        return {
            name: pool.settings.expire_after
            for name, pool in self._edited.items()
            if pool.settings.expire_after is not None and not any(self._covers(fact, name) for fact in enforcing)
        }

    def karpenters_pools(self, prices: Sequence[Offering]) -> list[Pool]:
        """The NodePools that Karpenter consolidates, by which settings, and what it can buy for them."""
        price_list, pools = Settings(offerings=tuple(prices)), []
        for name, kept in self.left_to_karpenter().items():
            fact = self._edited[name]
            policy = Policies([fact], Mode.MANAGE).by_uid[fact.uid]
            seen = [_priced(shape, price_list) for shape in self._shapes_of(name)]
            offerings = offerings_of(replace(policy, settings=replace(price_list, offerings=(*prices, *seen))))
            settings = _without(fact, tuple(reason for reason in _CONSOLIDATION if reason not in kept)).settings
            pools.append(Pool({names.NODE_POOL: name}, replace(settings, offerings=offerings)))
        return pools

    def drainlogs_policies(self) -> list[PolicyFact]:
        """The policies that make the simulated drainlog do its own part, and Karpenter's drift."""
        recorded, given, pools = self._recorded, self._given, self._pools
        replaced = {(fact.name, fact.template is None) for fact in given}
        kept = [
            replace(fact, settings=replace(fact.settings, mode=fact.settings.mode.capped(recorded.max_mode)))
            for fact in recorded.facts
            if not isinstance(fact, NodePoolFact)
            if not (given and (isinstance(fact, PolicyFileFact) or (fact.name, fact.template is None) in replaced))
        ]
        policies: list[PolicyFact] = []
        for fact in (*kept, *given):
            pool = pools.get(fact.node_pool if fact.template is None else fact.name)
            if pool and fact.settings.mode is Mode.OBSERVE:
                continue  # Karpenter went on as if it were not there
            policies.append(_beside_karpenter(fact, pool) if pool else fact)
        stand_ins = {fact.name: fact for fact in policies if fact.template is not None and fact.name in pools}
        policies = [fact for fact in policies if stand_ins.get(fact.name) is not fact]
        left, lifetimes = self.left_to_karpenter(), self.karpenters_lifetimes()
        for name, pool in pools.items():
            source = stand_ins.get(name, pool)
            settings = replace(source.settings, offerings=self._shapes_of(name), max_disrupted=Share(100, percent=True))
            if name in lifetimes:
                settings = replace(settings, expire_after=None)
            if source is pool or name in left:
                settings = replace(settings, pod_rules=_AS_KARPENTER)
            # The rules leave a node to Karpenter unless its NodePool hands it over. A file's copy then counts in full.
            policies.append(replace(pool, settings=replace(pool.settings, budgets=_HANDED_OVER)))
            policies.append(replace(PolicyFileFact(**asdict(source)), uid=f"file:NodePool/{name}", settings=settings))
        for name, reasons in left.items():
            policies = [_without(fact, reasons) if self._covers(fact, name) else fact for fact in policies]
        return policies

    def _shapes_of(self, pool: str) -> tuple[Offering, ...]:
        return tuple(shape for shape in self._shapes if shape.labels.get(names.NODE_POOL) == pool)

    def _covers(self, policy: PolicyFact, pool: str) -> bool:
        """Whether a policy is for a NodePool's nodes."""
        if policy.template is not None:
            return policy.name == pool
        return policy.node_pool == pool or any(selects(policy.selector, each.labels) for each in self._shapes_of(pool))


def _takes_over(given: PolicyFileFact) -> bool:
    """An edited NodePool is still Karpenter's, unless it asks for a grace period, which only drainlog keeps."""
    if given.template is None:
        return given.settings.mode is Mode.MANAGE
    return given.settings.consolidation_grace_period > 0


def _priced(shape: Offering, price_list: Settings) -> Offering:
    price = price_of(node_from(shape, "", 0), price_list)
    return shape if price is None else replace(shape, price=price)


def _without(fact: PolicyFact, reasons: tuple[Reason, ...]) -> PolicyFact:
    return replace(fact, settings=replace(fact.settings, budgets=(*fact.settings.budgets, Budget(Share(0), reasons))))


def _beside_karpenter(fact: PolicyFact, pool: NodePoolFact) -> PolicyFact:
    """It governs the pool's nodes, so it has to do Karpenter's part as well as its own."""
    settings = replace(fact.settings, mode=Mode.MANAGE)
    if fact.template is not None:
        return replace(fact, settings=settings)
    if fact.settings.mode is Mode.GUARD:
        return replace(fact, settings=settings, given=tuple(field for field in fact.given if field in _GUARDS))
    handed_over = any(budget.window is None and budget.nodes.amount == 0 for budget in pool.settings.budgets)
    own = ("pod_rules", "budgets") if handed_over else ("pod_rules",)
    return replace(fact, given=tuple(dict.fromkeys((*fact.given, *own))))
