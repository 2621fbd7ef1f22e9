"""Expired: the node has outlived `expireAfter`."""

from drainlog.model.policy import Reason, Settings
from drainlog.model.units import MINUTE, Duration, format_duration, format_instant
from drainlog.rules.reasons.spec import Cause, Period, ReasonSpec
from drainlog.state.cluster import State
from drainlog.state.queue import Context
from drainlog.state.records import Node

ENFORCED_GRACE_PERIOD: Duration = 10 * MINUTE  # under enforceExpireAfter, if the policy gives none


def _detect(state: State, node: Node, ctx: Context) -> Cause | None:
    if (expires_at := node.expires_at) is None or not ctx.reached(expires_at):
        return None
    lifetime = format_duration(node.policy.settings.expire_after)
    return Cause(Reason.EXPIRED, (node.born,), {"created": format_instant(node.born), "expireAfter": lifetime})


def _period(settings: Settings, given: Period) -> Period:
    return (
        (ENFORCED_GRACE_PERIOD, "enforceExpireAfter") if given[0] is None and settings.enforce_expire_after else given
    )


SPEC = ReasonSpec(
    Reason.EXPIRED,
    _detect,
    why_off=lambda policy: "expireAfter is Never" if policy.settings.expire_after is None else None,
    clauses=("it was created at {created}, and expireAfter {was} {expireAfter}",),
    period=_period,
    lapses=True,
)
