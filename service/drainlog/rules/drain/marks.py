"""Keeps drainlog's marks on a node equal to what its drain calls for, which is none if it has no drain."""

from drainlog.model.actions import Progress, SetConditions, SetMarks
from drainlog.model.blockers import blocker_of
from drainlog.model.decisions import Decision, Mark, Phase
from drainlog.model.marks import marks_on, others_report_progress, progress_on, set_by_others
from drainlog.model.policy import ROLLOUT_REASONS, Mode
from drainlog.rules.drain.context import Visit
from drainlog.rules.drain.emptying import spared
from drainlog.rules.drain.preparing import PROPOSAL_WAIT
from drainlog.rules.retry import LONGEST_BACK_OFF, URGENT_BACK_OFF, may_send
from drainlog.rules.start.rollouts import exempt
from drainlog.rules.subjects import in_drain
from drainlog.state.cluster import State
from drainlog.state.queue import Context, Topic
from drainlog.state.records import Node


def mark_drain(visit: Visit) -> list[Decision] | None:
    return correct_marks(visit.state, visit.node, visit.ctx, serving=_keeps_serving(visit)) or None


def correct_marks(
    state: State, node: Node, ctx: Context, planned: bool = False, serving: bool = False
) -> list[Decision]:
    """Adds and removes marks. `planned` says that the node is in the plan, and `serving` that it stays in balancers."""
    if state.stored.leader.max_mode is Mode.OBSERVE:
        return []
    present, wanted = marks_on(node.fact), _wanted(state, node, ctx, planned, serving)
    add = tuple(mark for mark in wanted if mark not in present and mark not in set_by_others(node.fact))
    # Whoever has deleted the machine found the node cordoned, and counts on that.
    kept = (Mark.CORDON,) if node.removal_seen is not None and not node.held else ()
    remove = tuple(mark for mark in present if mark not in (*wanted, *kept))
    if not add and not remove:
        return []
    if Mark.TAINT in add and progress_on(node.fact) is Progress.DRAINED:  # together, they would say that this is done
        withdrawing = state.attempt(node.uid, SetConditions.TYPE)
        if (first := report_progress(state, node, ctx)) or (withdrawing and withdrawing.pending):
            return first
    drain = node.drain if node.drain and node.drain.own else None
    # Marks with no drain behind them are what a cancelled one left, or one that this log never knew.
    about = drain or (node.last_drain if Mark.TAINT in remove else None)
    action = SetMarks(
        **in_drain(node, about),
        rule="drain-marks" if drain else "planned" if Mark.PLANNED in add else "no-drain",
        add=add,
        remove=remove,
    )
    longest = URGENT_BACK_OFF if drain and drain.deadline.at is not None else LONGEST_BACK_OFF
    return [action] if may_send(state, action, ctx, longest, undoable=True) else []


def report_progress(state: State, node: Node, ctx: Context) -> list[Decision]:
    """Keeps the node conditions DrainInProgress and Drained true to the drain. Nothing waits for them."""
    drain = node.drain if _marked_drain(node) and node.drain and node.drain.draining_at is not None else None
    if (marking := state.attempt(node.uid, SetMarks.TYPE)) and marking.pending:  # two writes at once would conflict
        return []
    resting = drain is not None and drain.phase is Phase.DRAINED
    progress = None if drain is None else Progress.DRAINED if resting else Progress.DRAINING
    if progress is progress_on(node.fact) or state.stored.leader.max_mode is Mode.OBSERVE:
        return []
    if progress and (node.held or others_report_progress(node.fact)):
        return []
    action = SetConditions(**in_drain(node, drain), rule="progress", progress=progress)
    return [action] if may_send(state, action, ctx, undoable=True) else []


def _marked_drain(node: Node) -> bool:
    """Whether its drain is one that marks the node. One that adopts a cordon also runs in Guard, which may not."""
    return node.drain is not None and node.drain.own and not node.drain.by_cordon


def _awaited_by_its_source(state: State, node: Node) -> bool:
    source = state.index.draining.get(node.launched_for)
    return bool(source and source.drain and any(r.key == node.launch_key for r in source.drain.machines.replacements))


def _waits_its_turn(node: Node) -> bool:
    row = node.deferral
    return row is not None and (row.reason in ROLLOUT_REASONS or node.fact.in_turn) and not exempt(blocker_of(row))


def _keeps_serving(visit: Visit) -> bool:
    """Whether the node stays in load balancers, since a pod is still kept there and the deadline is not near.

    Under `externalTrafficPolicy: Local`, a pod gets traffic only through its own node. A DaemonSet's pod is not moved,
    so its traffic must go elsewhere before it does.
    """
    drain = visit.drain
    if drain.phase is not Phase.DRAINING or drain.progress.unbalanced_at is not None:
        return False
    if not any(pod.active and not pod.daemon for pod, *_ in visit.awaited):
        return False
    return not visit.past_deadline(-visit.node.policy.settings.min_drain_time) or bool(visit.once(spared))


def _wanted(state: State, node: Node, ctx: Context, planned: bool, serving: bool) -> tuple[Mark, ...]:
    if node.held:
        return ()
    drain = node.drain
    if drain and _marked_drain(node) and drain.phase is not Phase.PROPOSED:
        shield = (Mark.SHIELD,) if node.claim else ()
        if drain.phase is Phase.PREPARING:
            return (Mark.TAINT, *shield)
        # What is left of a cordon that was lifted before this drain is taken off first.
        lifted = Mark.CORDON in marks_on(node.fact) and not node.fact.unschedulable
        cordon = (Mark.CORDON,) if node.policy.settings.cordon and not lifted else ()
        unbalanced = () if serving else (Mark.UNBALANCED,)
        return (Mark.TAINT, *unbalanced, *shield, *cordon)
    if Mark.SHIELD in marks_on(node.fact):  # a replacement is born with it, and keeps it while its source drains
        ctx.depend_on(Topic.NODES)
        for source in state.index.draining.values():
            if source.drain and any(state.destination(r.key) == node.name for r in source.drain.machines.replacements):
                return (Mark.SHIELD,)
    if node.launch_key and _awaited_by_its_source(state, node):
        return (Mark.NO_SCALE_DOWN,)
    if drain is None and _waits_its_turn(node):
        # Whoever asked for it has seen its pods, and agreed to what becomes of those alone.
        return (Mark.PLANNED, Mark.CORDON) if node.fact.in_turn and node.policy.settings.cordon else (Mark.PLANNED,)
    marked = Mark.PLANNED in marks_on(node.fact)
    if drain is not None and not (drain.own and drain.phase is Phase.PROPOSED):
        return (Mark.PLANNED,) if drain.own and marked else ()
    if drain and marked:
        return (Mark.PLANNED,)
    # A young plan writes nothing. Later, a node in Proposed is marked too, or other drains' pods would land on it.
    step = state.planned_step(node.name) if planned or drain else None
    return (Mark.PLANNED,) if step and (marked or ctx.reached(step.since + PROPOSAL_WAIT)) else ()
