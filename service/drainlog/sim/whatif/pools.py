"""Which NodePools Karpenter consolidates in a simulation, by which settings, and what it can buy for them."""

from collections.abc import Sequence

from msgspec.structs import replace

from drainlog.model import names
from drainlog.model.facts import NodePoolFact, PolicyFact, PolicyFileFact
from drainlog.model.policy import Budget, Mode, Offering, Reason, Settings, Share
from drainlog.model.scheduling import selects
from drainlog.model.units import Duration
from drainlog.rules.placement.launchable import offerings_of
from drainlog.scheduling.new_nodes import node_from
from drainlog.sim.karpenter.commands import Pool
from drainlog.sim.whatif.script import SetPolicies
from drainlog.state.policies import Policies, price_of

CONSOLIDATION = (Reason.EMPTY, Reason.UNDERUTILIZED)


def covers(policy: PolicyFact, pool: str, shapes: Sequence[Offering]) -> bool:
    """Whether a policy is for a NodePool's nodes."""
    if policy.template is not None:
        return policy.name == pool
    own = (shape for shape in shapes if shape.labels.get(names.NODE_POOL) == pool)
    return policy.node_pool == pool or any(selects(policy.selector, shape.labels) for shape in own)


def left_to_karpenter(
    recorded: SetPolicies, given: Sequence[PolicyFileFact], shapes: Sequence[Offering]
) -> dict[str, tuple[Reason, ...]]:
    """By NodePool, the kinds of consolidation that it has not handed over, unless a given policy takes them all."""
    pools = [fact for fact in recorded.facts if isinstance(fact, NodePoolFact) and not fact.error]
    policies = Policies(pools, Mode.MANAGE)
    kept = {
        pool.name: tuple(reason for reason in CONSOLIDATION if reason in policies.left_to_karpenter(pool.name))
        for pool in pools
        if not any(_takes_over(policy) and covers(policy, pool.name, shapes) for policy in given)
    }
    return {name: reasons for name, reasons in kept.items() if reasons}


def _takes_over(given: PolicyFileFact) -> bool:
    """An edited NodePool is still Karpenter's, unless it asks for a grace period, which only drainlog keeps."""
    if given.template is None:
        return given.settings.mode is Mode.MANAGE
    return given.settings.consolidation_grace_period > 0


def karpenters_lifetimes(
    recorded: SetPolicies, given: Sequence[PolicyFileFact], shapes: Sequence[Offering]
) -> dict[str, Duration]:
    """By NodePool, the age at which Karpenter deletes a node. Where a policy enforces it, drainlog's rules do that."""
    pools: dict[str, PolicyFact] = {fact.name: fact for fact in recorded.facts if isinstance(fact, NodePoolFact)}
    pools |= {fact.name: fact for fact in given if fact.template is not None and fact.name in pools}
    enforcing = [fact for fact in given or recorded.facts if fact.settings.enforce_expire_after]
    return {
        name: pool.settings.expire_after
        for name, pool in pools.items()
        if pool.settings.expire_after is not None and not any(covers(fact, name, shapes) for fact in enforcing)
    }


def karpenters_pools(
    recorded: SetPolicies, given: Sequence[PolicyFileFact], shapes: Sequence[Offering], prices: Sequence[Offering]
) -> list[Pool]:
    facts: dict[str, PolicyFact] = {fact.name: fact for fact in recorded.facts if isinstance(fact, NodePoolFact)}
    facts |= {fact.name: fact for fact in given if fact.template is not None}
    price_list, pools = Settings(offerings=tuple(prices)), []
    for name, kept in left_to_karpenter(recorded, given, shapes).items():
        fact = facts[name]
        policy = Policies([fact], Mode.MANAGE).by_uid[fact.uid]
        seen = [_priced(shape, price_list) for shape in shapes if shape.labels.get(names.NODE_POOL) == name]
        offerings = offerings_of(replace(policy, settings=replace(price_list, offerings=(*prices, *seen))))
        handed_over = Budget(Share(0), tuple(reason for reason in CONSOLIDATION if reason not in kept))
        settings = replace(fact.settings, offerings=offerings, budgets=(*fact.settings.budgets, handed_over))
        pools.append(Pool({names.NODE_POOL: name}, settings))
    return pools


def _priced(shape: Offering, price_list: Settings) -> Offering:
    price = price_of(node_from(shape, "", 0), price_list)
    return shape if price is None else replace(shape, price=price)
