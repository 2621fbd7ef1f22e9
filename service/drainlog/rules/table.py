"""What overrides what. The rules, `drainlog matrix` and the manual all read this one table."""

from collections.abc import Callable, Collection
from enum import StrEnum
from typing import NamedTuple

from drainlog.model.decisions import Phase
from drainlog.model.policy import Reason, Replace, Settings
from drainlog.rules.reasons import cordoned, drifted, empty, expired, interrupted, manual, underutilized, unhealthy
from drainlog.rules.reasons.spec import Cause, Period, ReasonSpec
from drainlog.state.cluster import State
from drainlog.state.limits import Limit, LimitKind, Limits
from drainlog.state.queue import Context
from drainlog.state.records import Node


class Effect(StrEnum):
    STOPS = "stops"
    HOLDS = "holds"
    IGNORED = "ignored"
    EVICTED = "evicted at once"
    DELETED = "deleted at once"
    OWN_LIMIT = "own 20% limit"


class Case(NamedTuple):
    spec: ReasonSpec
    variant: str
    pod_do_not_disrupt: Effect
    pdb: Effect
    node_do_not_disrupt: Effect
    first_phase: Phase
    passes: frozenset[LimitKind] = frozenset()  # it keeps to every other limit

    @property
    def reason(self) -> Reason:
        return self.spec.reason

    @property
    def must_fit(self) -> bool:
        return self.first_phase is not Phase.DRAINING

    @property
    def consolidates(self) -> bool:
        return self.first_phase is Phase.PROPOSED

    @property
    def enforced(self) -> bool:
        return self.pod_do_not_disrupt is Effect.EVICTED

    @property
    def repairs(self) -> bool:
        """Whether it removes dead nodes. These then do not count as out, or they would keep each other in place."""
        return self.reason is Reason.UNHEALTHY

    def keeps_to(self, kind: LimitKind) -> bool:
        return kind not in self.passes

    def limits(self, table: Limits, kinds: Collection[LimitKind]) -> list[Limit]:
        """Picks from a policy's table those of these kinds that it keeps to."""
        return [limit for limit in table[self.reason] if limit.kind in kinds and limit.kind not in self.passes]


def _all_but(*kept: LimitKind) -> frozenset[LimitKind]:
    return frozenset(LimitKind).difference(kept)


_S, _H, _I, _E, _D = Effect.STOPS, Effect.HOLDS, Effect.IGNORED, Effect.EVICTED, Effect.DELETED
_MAX = (LimitKind.MAX_DISRUPTED, LimitKind.COOLDOWN)
MINIMUMS = frozenset((LimitKind.MIN_NODES, LimitKind.MIN_NODES_PER_ZONE))

# In the order in which reasons get their turn. Of a reason's rows, the first whose variant applies counts.
# fmt: off
CASES = (
    MANUAL :=    Case(manual.SPEC,        "",                   _H, _H, _I, Phase.DRAINING, passes=_all_but()),
    INTERRUPTED := Case(interrupted.SPEC, "",                   _E, _H, _I, Phase.DRAINING, passes=_all_but()),
    UNHEALTHY := Case(unhealthy.SPEC,     "",                   _D, _D, _I, Phase.DRAINING,
                      passes=_all_but(LimitKind.REPAIRS, LimitKind.MAX_DISRUPTED)),
    ENFORCED :=  Case(expired.SPEC,       "enforceExpireAfter", _E, _H, _I, Phase.DRAINING,
                      passes=_all_but(LimitKind.WINDOW, *_MAX)),
    IN_PLACE :=  Case(manual.MAINTENANCE_SPEC, "",              _H, _H, _I, Phase.DRAINING, passes=MINIMUMS),
    AT_RISK :=   Case(interrupted.AT_RISK_SPEC, "",             _H, _H, _I, Phase.PREPARING, passes=MINIMUMS),
    REPLACED :=  Case(expired.SPEC,       "with launches",      _H, _H, _I, Phase.PREPARING),
    EXPIRED :=   Case(expired.SPEC,       "",                   _H, _H, _I, Phase.DRAINING),
    BOUNDED :=   Case(drifted.SPEC,       "with a TGP",         _H, _H, _S, Phase.PREPARING),
    DRIFTED :=   Case(drifted.SPEC,       "with no TGP",        _S, _S, _S, Phase.PREPARING),
    ADOPTED :=   Case(cordoned.SPEC,      "",                   _H, _H, _I, Phase.DRAINING,
                      passes=_all_but(*_MAX)),
    EMPTY :=     Case(empty.SPEC,         "",                   _S, _S, _S, Phase.PROPOSED),
    UNDERUSED := Case(underutilized.SPEC, "",                   _S, _S, _S, Phase.PROPOSED),
)
# fmt: on

_VARIANTS: dict[str, Callable[[str, Settings], bool]] = {
    "enforceExpireAfter": lambda reason, settings: settings.enforce_expire_after,
    "with launches": lambda reason, settings: settings.rollout.replace is Replace.ONE_FOR_ONE or _launches(settings),
    "with a TGP": lambda reason, settings: grace_period(reason, settings)[0] is not None,
    "with no TGP": lambda reason, settings: grace_period(reason, settings)[0] is None,
}
SPECS: dict[str, ReasonSpec] = {case.reason: case.spec for case in CASES}
_ROWS = {reason: [case for case in CASES if case.reason == reason] for reason in SPECS}


def causes(state: State, node: Node, ctx: Context) -> list[Cause]:
    """Finds the reasons that apply to a node, in the order of the table."""
    return [cause for spec in SPECS.values() if (cause := spec.detect(state, node, ctx))]


def case_of(reason: str, settings: Settings) -> Case:
    for case in _ROWS[reason]:
        if not case.variant or _VARIANTS[case.variant](reason, settings):
            return case
    raise AssertionError(f"no row of {reason} applies")


def case_for(state: State, node: Node, reason: str) -> Case:
    """Gives the row for one node, whose NodeClaim may give it a provider that the settings do not name."""
    case, settings = case_of(reason, node.policy.settings), node.policy.settings
    if case is EXPIRED and (node.claim or settings.offerings) and state.provider(node).can_launch:
        return EXPIRED if node.policy.static else REPLACED
    return case


def _launches(settings: Settings) -> bool:
    return settings.grouped or bool(settings.provider and settings.provider.can_launch and settings.offerings)


def cases_of(settings: Settings) -> list[Case]:
    """Gives the row that applies to each reason under these settings."""
    return [case_of(reason, settings) for reason in Reason]


def grace_period(reason: str, settings: Settings) -> Period:
    spec, by_reason = SPECS[reason], settings.termination_grace_period_by_reason
    if spec.reason in by_reason:
        return spec.period(settings, (by_reason[spec.reason], "terminationGracePeriodByReason"))
    return spec.period(settings, (settings.termination_grace_period, "terminationGracePeriod"))
