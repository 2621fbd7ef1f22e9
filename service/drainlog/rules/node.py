"""All that is decided about one node by itself."""

from drainlog.model.decisions import (
    Decision,
    Deferred,
    DrainAttributed,
    DrainEnded,
    DrainStarted,
    DueChanged,
    PodSurvived,
)
from drainlog.model.facts import Kind
from drainlog.model.policy import Reason
from drainlog.rules.blockers import add_blocker
from drainlog.rules.consolidation.status import consolidation_status
from drainlog.rules.drain.hooks import remove_hooks
from drainlog.rules.drain.marks import correct_marks, report_progress
from drainlog.rules.drain.phases import advance
from drainlog.rules.drain.reopening import reopen
from drainlog.rules.drain.replacements import discard_replacements
from drainlog.rules.external.attribution import UNKNOWN_REASON
from drainlog.rules.external.cordons import ask_provider
from drainlog.rules.external.tracking import notice_drain, track_drain
from drainlog.rules.pods.detaching import undo_surges
from drainlog.rules.reasons.spec import Cause
from drainlog.rules.retry import fault
from drainlog.rules.staleness import drain_waits, start_waits
from drainlog.rules.stalls import is_old
from drainlog.rules.start.eligibility import node_blocker
from drainlog.rules.start.going_back import going_back
from drainlog.rules.subjects import on_node
from drainlog.rules.table import CASES, case_for, causes
from drainlog.state.assessments import Assessment, Due
from drainlog.state.cluster import State
from drainlog.state.queue import Context
from drainlog.state.records import Node

_RECORDS = (DrainStarted, DrainAttributed, DrainEnded, Deferred, DueChanged, PodSurvived)  # none changes the cluster


def decide_node(state: State, node: Node, ctx: Context) -> tuple[list[Decision], Assessment]:
    decisions, found = _decide(state, node, ctx)
    # These must not delay a deadline, and must come before the end.
    if not decisions or any(isinstance(decision, DrainEnded) for decision in decisions):
        decisions = _note_due(state, node, ctx) + _note_survivors(state, node) + decisions
    if state.stored.leader.leaves(node.name) and (state.stored.leader.only or (node.drain and node.drain.own)):
        decisions = [decision for decision in decisions if isinstance(decision, _RECORDS)]
    return decisions, found


def _decide(state: State, node: Node, ctx: Context) -> tuple[list[Decision], Assessment]:
    if first := undo_surges(state, node, ctx) or reopen(state, node, ctx):
        return first, Assessment()
    if drain := node.drain:
        if blocker := drain_waits(state, node, drain):
            return [] if state.syncing else add_blocker(node, drain, blocker), Assessment()
        decisions = (advance if drain.own else track_drain)(state, node, drain, ctx)
        return decisions or _tidy(state, node, ctx), Assessment()
    if state.stored.watches.stale and state.syncing:
        return [], Assessment()
    if noticed := notice_drain(state, node, ctx):
        return noticed, Assessment()
    if node.removed_at is not None:
        return _no_longer_due(node) or discard_replacements(state, node, ctx), Assessment()

    dues = tuple(_due(state, node, cause, ctx) for cause in causes(state, node, ctx))
    found = Assessment(dues, consolidation_status(state, node, dues, ctx) if state.policies.consolidating else None)
    waits = node.fact.in_turn and node.deferral is not None
    if not waits and any(due.reason is Reason.MANUAL and due.blocker is None for due in dues):
        return [], found  # it starts in this batch, and takes over any marks rather than opening the node for a moment
    decisions = [] if dues else _no_longer_due(node)
    planned = found.status is not None and found.status.stays
    return decisions or correct_marks(state, node, ctx, planned) or _tidy(state, node, ctx), found


def set_aside(node: Node, error: Exception, ctx: Context) -> list[Decision]:
    """Records that the rules cannot deal with the node."""
    blocker = fault(error, ctx)
    if node.drain:
        return add_blocker(node, node.drain, blocker)
    if node.removed_at is not None or (node.deferral and node.deferral.kind == blocker.kind):
        return []
    return [Deferred(**on_node(node), rule=blocker.kind, reason=UNKNOWN_REASON, blocker=blocker)]


def _due(state: State, node: Node, cause: Cause, ctx: Context) -> Due:
    case = case_for(state, node, cause.reason)
    blocker = start_waits(state, node, case) or node_blocker(state, node, case, ctx)
    back_since = going_back(state, node, cause.reason, ctx)
    return Due(cause.reason, CASES.index(case), (back_since is None, *cause.order), blocker, back_since)


def _tidy(state: State, node: Node, ctx: Context) -> list[Decision]:
    steps = report_progress(state, node, ctx) + remove_hooks(state, node, ctx) + discard_replacements(state, node, ctx)
    return steps + ask_provider(state, node, ctx)


def _note_due(state: State, node: Node, ctx: Context) -> list[Decision]:
    if (drain := node.drain) is None or drain.rollout or state.syncing or (due := is_old(node, ctx)) == drain.due:
        return []
    return [DueChanged(**on_node(node), rule="due" if due else "not-due", due=due)]


def _note_survivors(state: State, node: Node) -> list[Decision]:
    """Finds the pods that have outlived a Node of this name."""
    if node.removed_at is not None or Kind.POD in state.stored.watches.stale:
        return []
    pods, displaced = state.index.pods_on.get(node.name, {}), state.stored.pods.displaced
    rows = [displaced[uid].row for uid in sorted(pods.keys() & displaced.keys()) if pods[uid].active]
    return [
        PodSurvived(**on_node(node), rule="registered-again", pod_uid=row.pod_uid, pod=pods[row.pod_uid].subject())
        for row in rows
        if row.method == "abandoned" and not row.overrode
    ]


def _no_longer_due(node: Node) -> list[Decision]:
    return [Deferred(**on_node(node), rule="not-due")] if node.deferral else []
