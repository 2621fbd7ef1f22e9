"""Asks the provider to remove a drained machine, and waits until it has."""

from drainlog.model import names
from drainlog.model.actions import Terminate, WriteDeadline
from drainlog.model.decisions import Blocker, Decision, Mark, Phase
from drainlog.model.marks import marks_on
from drainlog.model.units import MINUTE, Duration, format_instant
from drainlog.rules.drain import cancel, deadline, emptying, groups, replacements
from drainlog.rules.drain.claim import delete_latecomers, write_deadline
from drainlog.rules.drain.context import Trigger, Visit
from drainlog.rules.drain.marks import correct_marks
from drainlog.rules.machine import removes_machine
from drainlog.rules.pods.evictions import ready_before
from drainlog.rules.retry import failure, may_send
from drainlog.rules.start.eligibility import mode_blocker, paused
from drainlog.rules.subjects import in_drain
from drainlog.rules.table import SPECS
from drainlog.state.queue import Topic
from drainlog.state.records import Attempt

TERMINATION_WAIT: Duration = 10 * MINUTE  # for a node to go, once its provider has agreed


def node_gone(visit: Visit) -> Trigger | None:
    return None if visit.node.removed_at is None else Trigger("node-gone")


def abandoned(visit: Visit) -> Trigger | None:
    """Gives up a termination that was accepted and has not happened, if its drain has been undone meanwhile."""
    return _undone(visit) if _came_to_nothing(visit) else None


def machine_spared(visit: Visit) -> Trigger | None:
    """Gives up a termination that was accepted and has not happened, if only the drain is still wanted."""
    spared = _came_to_nothing(visit) and not removes_machine(visit.state, visit.node, visit.drain.reason)
    return Trigger("not-terminated") if spared else None


def _came_to_nothing(visit: Visit) -> bool:
    termination = visit.attempt(Terminate.TYPE)
    if termination is None or termination.pending or visit.node.deleting or not _overdue(visit, termination):
        return False
    return not _may_yet_happen(visit, termination)


def _undone(visit: Visit) -> Trigger | None:
    """The machine may still go, so a change of policy alone does not put its node back in service."""
    trigger = cancel.unwanted(visit)
    untainted = Mark.TAINT not in marks_on(visit.node.fact)
    return trigger if untainted or SPECS[visit.drain.reason].by_hand else None


def await_provider(visit: Visit) -> list[Decision] | None:
    """Waits for a termination that is on its way or was accepted. A hold cannot call it off any more."""
    node, drain, termination = visit.node, visit.drain, visit.attempt(Terminate.TYPE)
    accepted = drain.machines.accepted_at is not None
    if termination is None or not (termination.pending or termination.succeeded or accepted):
        return None
    overdue = _overdue(visit, termination)
    blockers = failure(termination, "terminate") + failure(visit.attempt(WriteDeadline.TYPE), "write the deadline")
    barred = _barred(visit) if overdue else []
    # Karpenter goes by the deadline on the claim, so there it still has to follow the policy.
    return (
        (node.claim and deadline.follow_policy(visit))
        or visit.blocked_by(blockers + overdue + barred)
        or delete_latecomers(visit.state, node, drain, visit.awaited, visit.ctx)
        or write_deadline(visit.state, node, drain, visit.awaited, visit.ctx)
        or (_repeat(visit, termination) if overdue and not barred and not node.deleting else [])
    )


def _overdue(visit: Visit, termination: Attempt) -> list[Blocker]:
    accepted_at = visit.drain.machines.accepted_at
    if accepted_at is None and termination.succeeded:
        accepted_at = termination.answered_at
    if accepted_at is None or not visit.ctx.reached(accepted_at + TERMINATION_WAIT):
        return []
    return [Blocker("not-terminated", figures={"accepted": format_instant(accepted_at)})]


def _may_yet_happen(visit: Visit, termination: Attempt) -> bool:
    return termination.succeeded and not visit.ctx.reached(termination.answered_at + TERMINATION_WAIT)


def _repeat(visit: Visit, termination: Attempt) -> list[Decision]:
    """Asks again. A pod that has come meanwhile stays until the deadline takes it."""
    if _undone(visit):
        return []
    if Mark.TAINT not in marks_on(visit.node.fact):  # an accepted termination cannot be cancelled by taking it off
        return correct_marks(visit.state, visit.node, visit.ctx)
    if steps := deadline.follow_policy(visit) or emptying.force_pods(visit):
        return steps
    if _may_yet_happen(visit, termination) or visit.once(emptying.target_phase)[0] is not Phase.TERMINATING:
        return []
    action = _request(visit)
    return [action] if may_send(visit.state, action, visit.ctx, undoable=True) else []


def _barred(visit: Visit) -> list[Blocker]:
    blocker = mode_blocker(visit.node) or (Blocker("hold", names.HOLD) if visit.node.held else paused(visit.node))
    return [blocker] if blocker else []


def held_back(visit: Visit) -> list[Decision] | None:
    """Sends no further termination while the node is on hold, or its policy is not in mode Manage."""
    barred = _barred(visit)
    if not barred:
        return None
    return (deadline.follow_policy(visit) if paused(visit.node) else None) or visit.blocked_by(barred)


def terminate(visit: Visit) -> list[Decision]:
    # Whether the group is to shrink depends on whether it has grown.
    if doubts := [r for r in replacements.missing(visit) if groups.in_doubt(visit, r.key)]:
        return visit.blocked_by(replacements.failures(visit, doubts))
    action = _request(visit)
    return emptying.wait(visit) + ([action] if may_send(visit.state, action, visit.ctx) else [])


def _request(visit: Visit) -> Terminate:
    state, node, drain = visit.state, visit.node, visit.drain
    overdue, pods = visit.past_deadline(), state.pods(node.name)
    if node.last_drain and node.last_drain.machines.group:  # its machines, and where the pods went, decide `shrink`
        visit.ctx.depend_on(Topic.NODES)
        visit.ctx.depend_on(Topic.ROOM)
    return Terminate(
        **in_drain(node, drain),
        rule="deadline" if overdue else "drained",
        evidence=emptying.pods_left([pod for pod in pods if not pod.terminal]),
        provider=state.provider(node),
        provider_id=node.fact.provider_id,
        claim=node.claim.name if node.claim else "",
        claim_uid=node.claim.uid if node.claim else "",
        deadline=drain.deadline.at,
        known_pods=None if overdue else tuple(pod.uid for pod in pods),
        shrink=groups.shrinks(state, node, drain),
        size_before=drain.machines.size_before if drain.machines.size_of else None,
        ready={pod.uid: ready for pod in pods if (ready := ready_before(state, pod))},
    )
