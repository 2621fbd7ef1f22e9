"""What overrides what. The rules, `drainlog matrix` and the manual all read this one table."""

from enum import StrEnum
from typing import NamedTuple

from drainlog.model.decisions import Phase
from drainlog.model.policy import Reason, Settings
from drainlog.model.units import MINUTE, Duration

ENFORCED_GRACE_PERIOD: Duration = 10 * MINUTE  # under enforceExpireAfter, if the policy gives none


class Effect(StrEnum):
    STOPS = "stops"
    HOLDS = "holds"
    IGNORED = "ignored"
    EVICTED = "evicted at once"
    DELETED = "deleted at once"
    OWN_LIMIT = "own 20% limit"


class Case(NamedTuple):
    reason: Reason
    variant: str
    pod_do_not_disrupt: Effect
    pdb: Effect
    node_do_not_disrupt: Effect
    budget: Effect
    max_disrupted: Effect
    pending_pods: Effect  # the brake: a pod that this policy displaced has no node yet
    first_phase: Phase

    @property
    def must_fit(self) -> bool:
        return self.first_phase is not Phase.DRAINING


_S, _H, _I = Effect.STOPS, Effect.HOLDS, Effect.IGNORED

# In the order in which reasons get their turn.
# fmt: off
CASES = (
    MANUAL :=    Case(Reason.MANUAL,        "",                   _H, _H, _I, _I, _I, _I, Phase.DRAINING),
    UNHEALTHY := Case(Reason.UNHEALTHY,     "", Effect.DELETED, Effect.DELETED, _I, Effect.OWN_LIMIT, _S, _I,
                      Phase.DRAINING),
    ENFORCED :=  Case(Reason.EXPIRED,       "enforceExpireAfter", Effect.EVICTED, _H, _I, _I, _S, _I, Phase.DRAINING),
    EXPIRED :=   Case(Reason.EXPIRED,       "",                   _H, _H, _I, _S, _S, _S, Phase.DRAINING),
    BOUNDED :=   Case(Reason.DRIFTED,       "with a TGP",         _H, _H, _S, _S, _S, _S, Phase.PREPARING),
    DRIFTED :=   Case(Reason.DRIFTED,       "with no TGP",        _S, _S, _S, _S, _S, _S, Phase.PREPARING),
    EMPTY :=     Case(Reason.EMPTY,         "",                   _S, _S, _S, _S, _S, _S, Phase.PROPOSED),
    UNDERUSED := Case(Reason.UNDERUTILIZED, "",                   _S, _S, _S, _S, _S, _S, Phase.PROPOSED),
)
# fmt: on

_PLAIN = {case.reason: case for case in (MANUAL, UNHEALTHY, EXPIRED, DRIFTED, EMPTY, UNDERUSED)}


def case_of(reason: Reason, settings: Settings) -> Case:
    if reason is Reason.EXPIRED and settings.enforce_expire_after:
        return ENFORCED
    if reason is Reason.DRIFTED and grace_period(reason, settings)[0] is not None:
        return BOUNDED
    return _PLAIN[reason]


def grace_period(reason: Reason, settings: Settings) -> tuple[Duration | None, str]:
    """How long a drain for this reason may take, and the policy's field that says so."""
    if reason is Reason.UNHEALTHY:
        return 0, "repair"
    period, field = settings.termination_grace_period, "terminationGracePeriod"
    if reason in settings.termination_grace_period_by_reason:
        period, field = settings.termination_grace_period_by_reason[reason], "terminationGracePeriodByReason"
    if period is None and reason is Reason.EXPIRED and settings.enforce_expire_after:
        return ENFORCED_GRACE_PERIOD, "enforceExpireAfter"
    return period, field
