"""Whether consolidation may take pods from a node, and whether it may count on the node's room."""

from drainlog.model.blocker_catalogue import Wait
from drainlog.model.blockers import describe
from drainlog.model.decisions import Blocker, CircuitBreaker
from drainlog.model.policy import Reason
from drainlog.model.units import HOUR, Duration, format_instant
from drainlog.rules.limits import in_force
from drainlog.rules.placement.reservations import is_destination
from drainlog.rules.reasons.empty import holds_buffer, is_empty
from drainlog.rules.start.eligibility import mode_blocker, node_blocker
from drainlog.rules.table import UNDERUSED
from drainlog.state.assessments import ConsolidationStatus, Due
from drainlog.state.cluster import State
from drainlog.state.limits import LimitKind
from drainlog.state.queue import Context
from drainlog.state.records import Node

PLAN_PATIENCE: Duration = HOUR  # how long a node stays in the plan while something passing holds it up


def consolidation_status(state: State, node: Node, dues: tuple[Due, ...], ctx: Context) -> ConsolidationStatus:
    """Says what consolidation may do with a node that has no drain."""
    visible_at = state.visible_at(node)
    visible = ctx.reached(visible_at)
    step = state.planned_step(node.name)
    blocker = _off(state, node)
    if node.policy.consolidates and holds_buffer(state, node, ctx):
        blocker = Blocker("capacity-buffer")
    if blocker is None and (visible or step):  # a node that is busy anyway is not worth a look at its pods
        blocker = node_blocker(state, node, UNDERUSED, ctx)
    if blocker is None and not visible:
        blocker = Blocker("recent-pod-event", figures={"until": format_instant(visible_at)})
    # The drains of a plan disturb its other nodes: they use up PDBs, and start cooldowns.
    stays = step is not None and (
        blocker is None or (describe(blocker).wait is Wait.BRIEF and not ctx.reached(step.since + PLAN_PATIENCE))
    )
    leaving = any(due.blocker is None and due.reason is not Reason.UNDERUTILIZED for due in dues)
    return ConsolidationStatus(blocker, stays, destination=is_destination(node) and not leaving, visible=visible)


def _off(state: State, node: Node) -> Blocker | None:
    policy = node.policy
    if not policy.consolidates:
        return mode_blocker(node) or Blocker("not-consolidated", policy.title if policy.uid else "")
    breakers = state.breakers(policy.uid)
    if CircuitBreaker.UNDONE in breakers.on:
        return Blocker(CircuitBreaker.UNDONE, policy.name, figures={"until": format_instant(breakers.undone_until)})
    pool = state.pools[policy.uid]
    if zero := in_force.forbidding(state, pool, UNDERUSED, (LimitKind.BUDGET, LimitKind.MAX_DISRUPTED)):
        schedule = zero.during.schedule if zero.during else ""
        return Blocker("budget-closed", schedule, figures=in_force.next_change(state, zero.during))
    if blocker := in_force.closed(state, in_force.window_limit(pool, Reason.UNDERUTILIZED)):
        return blocker
    return Blocker("empty") if is_empty(state, node) else None
