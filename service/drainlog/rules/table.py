"""What overrides what. The rules, `drainlog matrix` and the manual all read this one table."""

from collections.abc import Callable
from enum import StrEnum
from typing import NamedTuple

from drainlog.model.decisions import Phase
from drainlog.model.policy import Reason, Replace, Settings
from drainlog.rules.reasons import cordoned, drifted, empty, expired, interrupted, manual, underutilized, unhealthy
from drainlog.rules.reasons.spec import Cause, Period, ReasonSpec
from drainlog.state.cluster import State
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
    budget: Effect
    max_disrupted: Effect
    pending_pods: Effect  # a pod that this policy displaced has no node yet
    first_phase: Phase

    @property
    def reason(self) -> Reason:
        return self.spec.reason

    @property
    def must_fit(self) -> bool:
        return self.first_phase is not Phase.DRAINING

    @property
    def enforced(self) -> bool:
        return self.pod_do_not_disrupt is Effect.EVICTED


_S, _H, _I = Effect.STOPS, Effect.HOLDS, Effect.IGNORED

# In the order in which reasons get their turn. Of a reason's rows, the first whose variant applies counts.
# fmt: off
CASES = (
    MANUAL :=    Case(manual.SPEC,        "",                   _H, _H, _I, _I, _I, _I, Phase.DRAINING),
    INTERRUPTED := Case(interrupted.SPEC, "",                   Effect.EVICTED, _H, _I, _I, _I, _I, Phase.DRAINING),
    UNHEALTHY := Case(unhealthy.SPEC,     "", Effect.DELETED, Effect.DELETED, _I, Effect.OWN_LIMIT, _S, _I,
                      Phase.DRAINING),
    ENFORCED :=  Case(expired.SPEC,       "enforceExpireAfter", Effect.EVICTED, _H, _I, _I, _S, _I, Phase.DRAINING),
    IN_PLACE :=  Case(manual.MAINTENANCE_SPEC, "",              _H, _H, _I, _S, _S, _S, Phase.DRAINING),
    AT_RISK :=   Case(interrupted.AT_RISK_SPEC, "",             _H, _H, _I, _S, _S, _S, Phase.PREPARING),
    REPLACED :=  Case(expired.SPEC,       "OneForOne",          _H, _H, _I, _S, _S, _S, Phase.PREPARING),
    EXPIRED :=   Case(expired.SPEC,       "",                   _H, _H, _I, _S, _S, _S, Phase.DRAINING),
    BOUNDED :=   Case(drifted.SPEC,       "with a TGP",         _H, _H, _S, _S, _S, _S, Phase.PREPARING),
    DRIFTED :=   Case(drifted.SPEC,       "with no TGP",        _S, _S, _S, _S, _S, _S, Phase.PREPARING),
    ADOPTED :=   Case(cordoned.SPEC,      "",                   _H, _H, _I, _I, _S, _S, Phase.DRAINING),
    EMPTY :=     Case(empty.SPEC,         "",                   _S, _S, _S, _S, _S, _S, Phase.PROPOSED),
    UNDERUSED := Case(underutilized.SPEC, "",                   _S, _S, _S, _S, _S, _S, Phase.PROPOSED),
)
# fmt: on

_VARIANTS: dict[str, Callable[[str, Settings], bool]] = {
    "enforceExpireAfter": lambda reason, settings: settings.enforce_expire_after,
    "OneForOne": lambda reason, settings: settings.rollout.replace is Replace.ONE_FOR_ONE,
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


def grace_period(reason: str, settings: Settings) -> Period:
    spec, by_reason = SPECS[reason], settings.termination_grace_period_by_reason
    if spec.reason in by_reason:
        return spec.period(settings, (by_reason[spec.reason], "terminationGracePeriodByReason"))
    return spec.period(settings, (settings.termination_grace_period, "terminationGracePeriod"))
