"""All that is decided about one node by itself."""

from drainlog.model.decisions import Decision, Deferred
from drainlog.model.policy import Reason
from drainlog.rules.drain import advance, conclude
from drainlog.rules.eligibility import node_blocker
from drainlog.rules.marks import correct_marks, report_progress
from drainlog.rules.others import follow_drain, notice_drain
from drainlog.rules.preparing import discard_replacements
from drainlog.rules.reasons import causes
from drainlog.rules.standing import standing_of
from drainlog.rules.table import case_of
from drainlog.state.agenda import Due, When
from drainlog.state.cluster import State
from drainlog.state.records import Node


def decide_node(state: State, node: Node, when: When) -> list[Decision]:
    if drain := node.drain:
        state.agenda.set_standing(node.uid, None)
        if node.removed_at is None:
            _post(state, node, ())
        elif drain.own:
            return [conclude(state, node, drain, when)]
        return (advance if drain.own else follow_drain)(state, node, drain, when) or _tidy(state, node, when)
    if noticed := notice_drain(state, node, when):
        return noticed
    if node.removed_at is not None:
        state.agenda.set_standing(node.uid, None)
        return _no_longer_due(node) or discard_replacements(state, node, when)

    dues = tuple(
        Due(cause.reason, cause.order, node_blocker(state, node, case_of(cause.reason, node.policy.settings), when))
        for cause in causes(state, node, when)
    )
    _post(state, node, dues)
    if state.policies.consolidating:
        state.agenda.set_standing(node.uid, standing_of(state, node, dues, when))
    if any(due.reason is Reason.MANUAL and due.blocker is None for due in dues):
        return []  # it starts in this batch, and takes over any marks rather than opening the node for a moment
    decisions = [] if dues else _no_longer_due(node)
    return decisions or correct_marks(state, node, when) or _tidy(state, node, when)


def _tidy(state: State, node: Node, when: When) -> list[Decision]:
    return report_progress(state, node, when) + discard_replacements(state, node, when)


def _post(state: State, node: Node, dues: tuple[Due, ...]) -> None:
    """Leaves the node's reasons for its pool to choose among."""
    posted = state.agenda.due.setdefault(node.policy.uid, {})
    if dues or node.name in posted:
        before = posted.pop(node.name, ())
        if dues:
            posted[node.name] = dues
        if before != dues:
            state.agenda.add(state.pools[node.policy.uid].subject)


def _no_longer_due(node: Node) -> list[Decision]:
    return [Deferred(node=node.name, node_uid=node.uid, rule="not-due")] if node.deferral else []
