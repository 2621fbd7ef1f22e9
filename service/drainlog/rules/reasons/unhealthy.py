"""Unhealthy: a condition that the policy repairs has lasted too long."""

from drainlog.model.decisions import Evidence
from drainlog.model.facts import find_condition
from drainlog.model.policy import Reason
from drainlog.model.units import format_duration, format_instant
from drainlog.rules.reasons.spec import Cause, ReasonSpec
from drainlog.state.cluster import State
from drainlog.state.queue import Context
from drainlog.state.records import Node


def _detect(state: State, node: Node, ctx: Context) -> Cause | None:
    for repair in node.policy.settings.repair:
        condition = find_condition(node.fact.conditions, repair.condition)
        if condition is None or condition.status != repair.status:
            continue
        since = node.condition_since(condition)
        if ctx.reached(max(since, state.breakers(node.policy.uid).repair_resumed) + repair.after):
            evidence: Evidence = {
                "condition": f"{repair.condition}={repair.status}",
                "since": format_instant(since),
                "after": format_duration(repair.after),
            }
            return Cause(Reason.UNHEALTHY, (since,), evidence)
    return None


SPEC = ReasonSpec(
    Reason.UNHEALTHY,
    _detect,
    why_off=lambda policy: None if policy.settings.repair else "repair is not set",
    clauses=("it {had} been {condition} since {since}, and repair waits {after}",),
    period=lambda settings, given: (0, "repair"),
    urgent=True,
)
