"""Which policy governs a node, with inheritance and the limit of --mode applied."""

from collections.abc import Collection, Iterable, Mapping

from msgspec.structs import replace

from drainlog.model import names
from drainlog.model.base import Value
from drainlog.model.decisions import Evidence
from drainlog.model.facts import NodeFact, NodePoolFact, PolicyFact
from drainlog.model.fields import in_words
from drainlog.model.policy import KARPENTER_REASONS, Budget, Consolidation, Mode, PoolTemplate, Reason, Settings
from drainlog.model.scheduling import Selector, selects
from drainlog.model.units import Price, parse_price

_KARPENTER_KEEPS = ("budgets", "expire_after")


class Policy(Value, frozen=True):
    uid: str = ""  # empty for the policy of nodes that have none, or two
    name: str = ""
    kind: str = ""
    generation: int = 0
    selector: Selector | None = None
    mode: Mode = Mode.MANAGE
    mode_source: str = ""  # what keeps it below Manage: flag, policy, karpenter, broken or conflict
    problem: str = ""
    settings: Settings = Settings()
    node_pool: str = ""
    template: PoolTemplate | None = None
    unrecorded: tuple[str, ...] = ()

    @property
    def consolidates(self) -> bool:
        """Whether it removes nodes that are not empty."""
        only_empty = self.settings.consolidation_policy is Consolidation.WHEN_EMPTY
        return self.mode is Mode.MANAGE and self.settings.consolidate_after is not None and not only_empty

    @property
    def static(self) -> bool:
        """Whether its machines are Karpenter's, which keeps their number fixed and would remove one more at once."""
        provider = self.settings.provider
        return bool(self.template and self.template.static) and (provider is None or provider.capabilities.needs_claim)

    @property
    def shown(self) -> tuple[object, ...]:
        """All of it that shows in `node_activity`. Any other edit need not write thousands of rows again."""
        s = self.settings
        waits = s.expire_after, s.consolidate_after, s.consolidation_grace_period, s.ignore_jobs_shorter_than
        return self.name, self.mode, self.mode_source, self.problem, waits, s.offerings

    @property
    def recorded(self) -> Evidence:
        """Its settings as `policy_history` holds them."""
        return {key: words for key, words in in_words(self.settings).items() if key not in self.unrecorded}

    @property
    def title(self) -> str:
        return f"{self.kind}/{self.name}"


class Policies:
    def __init__(self, facts: Iterable[PolicyFact], max_mode: Mode, paused: Collection[str] = ()) -> None:
        ordered = sorted(facts, key=lambda fact: (isinstance(fact, NodePoolFact), fact.name, fact.uid))
        pools: dict[str, PolicyFact] = {}
        for fact in ordered:
            if fact.template is not None:
                pools.setdefault(fact.name, fact)  # a file's NodePool stands in for its namesake in the cluster
        self.max_mode = max_mode

        def limited(policy: Policy) -> Policy:
            if policy.name in paused or names.EVERYTHING in paused:
                policy = replace(policy, settings=replace(policy.settings, paused=True))
            return _cap(policy, max_mode)

        self._own = [limited(_resolve(fact, pools)) for fact in ordered if fact.template is None]
        self._pools = {name: limited(_resolve(fact, {})) for name, fact in pools.items()}
        self._none = limited(Policy())
        self.by_uid = {policy.uid: policy for policy in (self._none, *self._own, *self._pools.values())}
        self._karpenter_budgets: dict[str, tuple[Budget, ...]] = {
            fact.name: fact.settings.budgets for fact in reversed(ordered) if fact.template is not None
        } | {fact.name: fact.settings.budgets for fact in ordered if isinstance(fact, NodePoolFact)}
        self.consolidating = any(policy.consolidates for policy in self.by_uid.values())
        # How a scheduler filters holds for the whole cluster, and pods move between pools.
        self.schedulers = frozenset(name for policy in self.by_uid.values() for name in policy.settings.schedulers)
        self.windows = tuple(
            dict.fromkeys(window for policy in self.by_uid.values() for window in policy.settings.schedules)
        )

    def left_to_karpenter(self, node_pool: str) -> set[Reason]:
        """The reasons that a NodePool has not handed over, which it does by an unscheduled budget of 0."""
        closed = [b for b in self._karpenter_budgets.get(node_pool, ()) if b.window is None and b.nodes.amount == 0]
        return {reason for reason in KARPENTER_REASONS if not any(budget.covers(reason) for budget in closed)}

    def governing(self, labels: Mapping[str, str]) -> Policy:
        matches = [policy for policy in self._own if selects(policy.selector, labels)]
        if len(matches) > 1:
            problem = f"selected by {' and '.join(policy.name for policy in matches)}"
            return Policy(mode=Mode.OBSERVE, mode_source="conflict", problem=problem)
        return matches[0] if matches else self._pools.get(labels.get(names.NODE_POOL, ""), self._none)


def _resolve(fact: PolicyFact, pools: Mapping[str, PolicyFact]) -> Policy:
    settings, template, problem = fact.settings, fact.template, fact.error
    if pool := pools.get(fact.node_pool):
        own = ("mode", *fact.given, *(_KARPENTER_KEEPS if isinstance(pool, NodePoolFact) else ()))
        settings = replace(pool.settings, **{field: getattr(fact.settings, field) for field in own})
        template = pool.template
        problem = problem or (pool.error and f"NodePool {pool.name}: {pool.error}")
    if problem:
        mode, source, settings = Mode.OBSERVE, "broken", Settings()
    elif isinstance(fact, NodePoolFact):
        mode, source = Mode.GUARD, "karpenter"
    else:
        mode, source = settings.mode, "" if settings.mode is Mode.MANAGE else "policy"
    is_pool = fact.template is not None
    return Policy(
        uid=fact.uid,
        name=fact.name,
        kind="NodePool" if is_pool else "DisruptionPolicy",
        generation=fact.generation,
        selector=fact.selector,
        mode=mode,
        mode_source=source,
        problem=problem,
        settings=settings,
        node_pool=fact.name if is_pool else fact.node_pool,
        template=template,
        unrecorded=fact.unrecorded,
    )


def _cap(policy: Policy, max_mode: Mode) -> Policy:
    return policy if max_mode.allows(policy.mode) else replace(policy, mode=max_mode, mode_source="flag")


def price_of(node: NodeFact, settings: Settings) -> Price | None:
    labels = node.labels
    instance_type = labels.get(names.INSTANCE_TYPE)
    matches = [
        offering
        for offering in settings.offerings
        if offering.instance_type == instance_type
        and offering.zone in ("", labels.get(names.ZONE))
        and offering.capacity_type == labels.get(names.CAPACITY_TYPE, "on-demand")
        and offering.price is not None
    ]
    if matches:
        return max(matches, key=lambda offering: bool(offering.zone)).price
    try:
        return parse_price(node.annotations[names.HOURLY_PRICE])
    except (KeyError, ValueError):
        return None
