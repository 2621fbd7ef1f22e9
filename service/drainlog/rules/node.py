"""All that is decided about one node by itself."""

from drainlog.model.decisions import Decision, Deferred
from drainlog.rules.consolidation.status import consolidation_status
from drainlog.rules.drain.marks import correct_marks, report_progress
from drainlog.rules.drain.phases import advance
from drainlog.rules.drain.replacements import discard_replacements
from drainlog.rules.external.tracking import notice_drain, track_drain
from drainlog.rules.start.eligibility import node_blocker
from drainlog.rules.subjects import on_node
from drainlog.rules.table import SPECS, case_of, causes
from drainlog.state.assessments import Assessment, Due
from drainlog.state.cluster import State
from drainlog.state.queue import Context
from drainlog.state.records import Node


def decide_node(state: State, node: Node, ctx: Context) -> tuple[list[Decision], Assessment]:
    if drain := node.drain:
        decisions = (advance if drain.own else track_drain)(state, node, drain, ctx)
        return decisions or _tidy(state, node, ctx), Assessment()
    if noticed := notice_drain(state, node, ctx):
        return noticed, Assessment()
    if node.removed_at is not None:
        return _no_longer_due(node) or discard_replacements(state, node, ctx), Assessment()

    dues = tuple(
        Due(cause.reason, cause.order, node_blocker(state, node, case_of(cause.reason, node.policy.settings), ctx))
        for cause in causes(state, node, ctx)
    )
    found = Assessment(dues, consolidation_status(state, node, dues, ctx) if state.policies.consolidating else None)
    if any(SPECS[due.reason].by_hand and due.blocker is None for due in dues):
        return [], found  # it starts in this batch, and takes over any marks rather than opening the node for a moment
    decisions = [] if dues else _no_longer_due(node)
    planned = found.status is not None and found.status.stays
    return decisions or correct_marks(state, node, ctx, planned) or _tidy(state, node, ctx), found


def _tidy(state: State, node: Node, ctx: Context) -> list[Decision]:
    return report_progress(state, node, ctx) + discard_replacements(state, node, ctx)


def _no_longer_due(node: Node) -> list[Decision]:
    return [Deferred(**on_node(node), rule="not-due")] if node.deferral else []
