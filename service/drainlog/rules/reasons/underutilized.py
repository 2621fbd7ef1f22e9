"""Underutilized: the planner has found a cheaper cluster without the node."""

from drainlog.model.decisions import Evidence
from drainlog.model.policy import Consolidation, Reason
from drainlog.model.units import format_instant, format_price
from drainlog.rules.reasons import empty
from drainlog.rules.reasons.spec import Cause, ReasonSpec
from drainlog.state.cluster import State
from drainlog.state.policies import Policy
from drainlog.state.queue import Context
from drainlog.state.records import Node


def _detect(state: State, node: Node, ctx: Context) -> Cause | None:
    step = state.planned_step(node.name)
    if step is None or not node.policy.consolidates or not ctx.reached(step.since) or not empty.quiet(state, node, ctx):
        return None
    evidence: Evidence = {"step": step.id, "lastPodEventTime": format_instant(state.last_pod_event_time(node))}
    if step.price:
        evidence |= {"price": format_price(step.price), "saving": format_price(step.saving)}
    return Cause(Reason.UNDERUTILIZED, (*step.order, step.nodes.index(node.name)), evidence)


def _why_off(policy: Policy) -> str | None:
    only_empty = policy.settings.consolidation_policy is Consolidation.WHEN_EMPTY
    return empty.SPEC.why_off(policy) or ("consolidationPolicy is WhenEmpty" if only_empty else None)


SPEC = ReasonSpec(
    Reason.UNDERUTILIZED,
    _detect,
    _why_off,
    clauses=("no pod {had} come or gone since {lastPodEventTime}",),
    planned=True,
)
