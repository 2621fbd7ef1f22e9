"""All that is decided about one node by itself."""

from drainlog.model.decisions import Decision, Deferred
from drainlog.model.policy import Reason
from drainlog.rules.consolidation.status import consolidation_status
from drainlog.rules.drain.marks import correct_marks, report_progress
from drainlog.rules.drain.phases import advance, conclude
from drainlog.rules.drain.preparing import discard_replacements
from drainlog.rules.external.tracking import notice_drain, track_drain
from drainlog.rules.reasons import causes
from drainlog.rules.start.eligibility import node_blocker
from drainlog.rules.table import case_of
from drainlog.state.cluster import State
from drainlog.state.queue import Context, Due
from drainlog.state.records import Node


def decide_node(state: State, node: Node, ctx: Context) -> list[Decision]:
    if drain := node.drain:
        state.queue.set_standing(node.uid, None)
        if node.removed_at is None:
            _post(state, node, ())
        elif drain.own:
            return [conclude(state, node, drain, ctx)]
        return (advance if drain.own else track_drain)(state, node, drain, ctx) or _tidy(state, node, ctx)
    if noticed := notice_drain(state, node, ctx):
        return noticed
    if node.removed_at is not None:
        state.queue.set_standing(node.uid, None)
        return _no_longer_due(node) or discard_replacements(state, node, ctx)

    dues = tuple(
        Due(cause.reason, cause.order, node_blocker(state, node, case_of(cause.reason, node.policy.settings), ctx))
        for cause in causes(state, node, ctx)
    )
    _post(state, node, dues)
    if state.policies.consolidating:
        state.queue.set_standing(node.uid, consolidation_status(state, node, dues, ctx))
    if any(due.reason is Reason.MANUAL and due.blocker is None for due in dues):
        return []  # it starts in this batch, and takes over any marks rather than opening the node for a moment
    decisions = [] if dues else _no_longer_due(node)
    return decisions or correct_marks(state, node, ctx) or _tidy(state, node, ctx)


def _tidy(state: State, node: Node, ctx: Context) -> list[Decision]:
    return report_progress(state, node, ctx) + discard_replacements(state, node, ctx)


def _post(state: State, node: Node, dues: tuple[Due, ...]) -> None:
    """Leaves the node's reasons for its pool to choose among."""
    posted = state.queue.due.setdefault(node.policy.uid, {})
    if dues or node.name in posted:
        before = posted.pop(node.name, ())
        if dues:
            posted[node.name] = dues
        if before != dues:
            state.queue.add(state.pools[node.policy.uid].key)


def _no_longer_due(node: Node) -> list[Decision]:
    return [Deferred(node=node.name, node_uid=node.uid, rule="not-due")] if node.deferral else []
