"""The policies that make the simulated drainlog do its own part, and Karpenter's drift."""

from collections.abc import Sequence

from msgspec.structs import asdict, replace

from drainlog.model import names
from drainlog.model.facts import NodePoolFact, PolicyFact, PolicyFileFact
from drainlog.model.policy import KARPENTER_REASONS, Budget, Mode, Offering, OnDrain, PodRule, Reason, Share
from drainlog.sim.whatif.pools import covers, karpenters_lifetimes, left_to_karpenter
from drainlog.sim.whatif.script import SetPolicies

_GUARDS = ("termination_grace_period", "termination_grace_period_by_reason", "enforce_expire_after", "offerings")
_HANDED_OVER = (Budget(Share(0), KARPENTER_REASONS),)
_AS_KARPENTER = (PodRule("karpenter", OnDrain.EVICT),)


def policies_for(
    recorded: SetPolicies, given: Sequence[PolicyFileFact], shapes: Sequence[Offering]
) -> list[PolicyFact]:
    """Given policies replace those from files, and their namesakes. They run in their own mode."""
    replaced = {(fact.name, fact.template is None) for fact in given}
    pools = {fact.name: fact for fact in recorded.facts if isinstance(fact, NodePoolFact)}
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
    left, lifetimes = left_to_karpenter(recorded, given, shapes), karpenters_lifetimes(recorded, given, shapes)
    for name, pool in pools.items():
        source = stand_ins.get(name, pool)
        offerings = tuple(shape for shape in shapes if shape.labels.get(names.NODE_POOL) == name)
        settings = replace(source.settings, offerings=offerings, max_disrupted=Share(100, percent=True))
        if name in lifetimes:
            settings = replace(settings, expire_after=None)
        if source is pool or name in left:
            settings = replace(settings, pod_rules=_AS_KARPENTER)
        # The rules leave a node to Karpenter unless its NodePool hands it over. The copy in a file then counts in full.
        policies.append(replace(pool, settings=replace(pool.settings, budgets=_HANDED_OVER)))
        policies.append(replace(PolicyFileFact(**asdict(source)), uid=f"file:NodePool/{name}", settings=settings))
    for name, reasons in left.items():
        policies = [_without(fact, reasons) if covers(fact, name, shapes) else fact for fact in policies]
    return policies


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
