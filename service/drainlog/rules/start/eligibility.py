"""What on a node itself stops a drain from starting. Budgets and breakers, which belong to the pool, come after."""

from drainlog.model import names
from drainlog.model.actions import SetMarks
from drainlog.model.decisions import Blocker, Mark
from drainlog.model.facts import Kind
from drainlog.model.marks import marks_on
from drainlog.model.policy import Mode, Reason
from drainlog.model.units import MINUTE, Duration, format_duration, format_instant
from drainlog.rules.machine import kept_for_its_data, removes_machine
from drainlog.rules.pods import protection
from drainlog.rules.pods.filters import start_blocker
from drainlog.rules.reasons.manual import requested
from drainlog.rules.reasons.spec import ReasonSpec
from drainlog.rules.staleness import unknown
from drainlog.rules.start.control_plane import is_control_plane
from drainlog.rules.start.going_back import going_back
from drainlog.rules.start.spared import spared
from drainlog.rules.table import IN_PLACE, INTERRUPTED, Case, Effect
from drainlog.state.cluster import State
from drainlog.state.queue import Context
from drainlog.state.records import Node

POLICY_WAIT: Duration = 5 * MINUTE  # for a policy that is being replaced, since its limits are gone meanwhile


def node_blocker(state: State, node: Node, case: Case, ctx: Context) -> Blocker | None:
    return (
        _not_ours(state, node, case.spec)
        or _not_now(state, node, case, ctx)
        or _node_refuses(node, case)
        or _pod_refuses(state, node, case, ctx)
        or (spared(state, node, ctx) if case.consolidates else _data_stays(state, node, case, ctx))
    )


def _pod_refuses(state: State, node: Node, case: Case, ctx: Context) -> Blocker | None:
    # A PDB that the harm itself has spent must not stop its undoing.
    if case.pdb is Effect.STOPS and going_back(state, node, case.reason, ctx) is not None:
        case = case._replace(pdb=Effect.HOLDS)
    return start_blocker(state, node, case, ctx)


def _data_stays(state: State, node: Node, case: Case, ctx: Context) -> Blocker | None:
    """Spares the pods of a machine that would be kept in any case. An enforced expiry stops them all the same."""
    if case.spec.by_hand or case.enforced or not removes_machine(state, node, case.reason):
        return None
    return kept_for_its_data(state, node, (case.reason,), ctx)


def mode_blocker(node: Node, needed: Mode = Mode.MANAGE) -> Blocker | None:
    policy = node.policy
    if policy.mode.allows(needed):
        return None
    return Blocker("mode", policy.mode_source, figures={"mode": policy.mode, "problem": policy.problem or None})


def leader_blocker(state: State, node: Node, spec: ReasonSpec) -> Blocker | None:
    """A command that leads drains only the nodes that it was given, and only by hand."""
    if (only := state.stored.leader.only) and not (spec.by_hand and node.name in only):
        return Blocker("mode", "command", figures={"mode": Mode.OBSERVE, "problem": None})
    return mode_blocker(node, spec.mode)


def paused(node: Node) -> Blocker | None:
    return Blocker("paused", node.policy.name) if node.paused else None


def skew_blocker(state: State) -> Blocker | None:
    return Blocker("clock-skew", figures={"skew": format_duration(state.stored.clock.skew)}) if state.skewed else None


def _not_ours(state: State, node: Node, spec: ReasonSpec) -> Blocker | None:
    if blocker := leader_blocker(state, node, spec):
        return blocker
    if node.held:
        return Blocker("hold", names.HOLD)
    if spec.by_hand:
        request = requested(node.fact, spec.annotation)
        if request and not request.valid:
            return Blocker("bad-annotation", spec.annotation, figures={"value": node.fact.annotations[spec.annotation]})
        return None
    if spec.reason is Reason.INTERRUPTED and not node.interrupted:
        value = node.fact.annotations.get(names.INTERRUPT_AT)
        return Blocker("bad-notice", names.INTERRUPT_AT, figures={"value": value})
    if is_control_plane(node):
        return Blocker("control-plane")
    pool = node.fact.labels.get(names.NODE_POOL)
    if pool and Kind.NODE_CLAIM in state.stored.watches.unreadable:
        return unknown(state, Kind.NODE_CLAIM)
    if pool and node.claim and spec.reason in state.policies.left_to_karpenter(pool):
        return Blocker("karpenter", pool)
    return None


def _not_now(state: State, node: Node, case: Case, ctx: Context) -> Blocker | None:
    if blocker := skew_blocker(state):
        return blocker
    if node.drain and node.drain.own:  # checked again in Proposed and Preparing, where the marks are its own
        return None
    if blocker := paused(node):
        return blocker
    if case is IN_PLACE and node.orphaned_at is not None and not ctx.reached(until := node.orphaned_at + POLICY_WAIT):
        return Blocker("policy-gone", figures={"until": format_instant(until)})
    if _backs_off(node, case) and not ctx.reached(node.left_alone_until):
        return node.refusal or Blocker(
            "back-off", figures={"until": format_instant(node.left_alone_until), "setbacks": node.backoff_count}
        )
    if _still_marked(node) and (not case.spec.by_hand or state.attempt(node.uid, SetMarks.TYPE) is not None):
        return Blocker("marks")
    return None


def _still_marked(node: Node) -> bool:
    """A mark that is about to be removed would be taken for the new drain's, and its removal for a cancellation."""
    marks = marks_on(node.fact)
    lifting = Mark.CORDON in marks and node.fact.unschedulable and node.removal_seen is None and not node.fact.in_turn
    return Mark.TAINT in marks or lifting


def _backs_off(node: Node, case: Case) -> bool:
    """An interruption waits only after a person has called off its own drain, which would else begin again at once."""
    if case is INTERRUPTED:
        return node.last_drain is not None and node.last_drain.own and node.last_drain.reason == case.reason
    return not case.spec.by_hand


def _node_refuses(node: Node, case: Case) -> Blocker | None:
    if case.node_do_not_disrupt is Effect.STOPS and (blocker := protection.node_protection(node.fact)):
        return blocker
    if case.must_fit and not node.initialized:
        return Blocker("uninitialized")
    if case.consolidates:
        if node.fact.unschedulable:
            return Blocker("cordoned")
        for annotation in (names.DRAIN, names.MAINTENANCE):
            if requested(node.fact, annotation):
                return Blocker("manual", annotation)
        if node.policy.template and node.policy.template.static:
            return Blocker("static-pool", node.policy.node_pool)
    return None
