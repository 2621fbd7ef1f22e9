"""Asks the provider to remove a drained machine, and waits until it has."""

from drainlog.model import names
from drainlog.model.decisions import Blocker, Decision, Terminate, WriteDeadline
from drainlog.rules.blockers import record_blockers
from drainlog.rules.drain import deadline, emptying
from drainlog.rules.drain.claim import write_deadline
from drainlog.rules.drain.context import Trigger, Visit
from drainlog.rules.retry import failure, may_send
from drainlog.rules.start.eligibility import mode_blocker
from drainlog.rules.subjects import in_drain


def node_gone(visit: Visit) -> Trigger | None:
    return None if visit.node.removed_at is None else Trigger("node-gone")


def await_provider(visit: Visit) -> list[Decision] | None:
    """Waits for a termination that is on its way or was accepted. Nothing can call it off any more."""
    node, drain, termination = visit.node, visit.drain, visit.attempt(Terminate.TYPE)
    if termination is None or not (termination.pending or termination.succeeded):
        return None
    blockers = failure(termination, "terminate") + failure(visit.attempt(WriteDeadline.TYPE), "write the deadline")
    # Karpenter goes by the deadline on the claim, so there it still has to follow the policy.
    return (
        (node.claim and deadline.follow_policy(visit))
        or record_blockers(node, drain, blockers)
        or write_deadline(visit.state, node, drain, visit.awaited, visit.ctx)
    )


def held_back(visit: Visit) -> list[Decision] | None:
    """Sends no further termination while the node is on hold, or its policy is not in mode Manage."""
    blocker = mode_blocker(visit.node) or (Blocker("hold", names.HOLD) if visit.node.fact.held else None)
    return record_blockers(visit.node, visit.drain, [blocker]) if blocker else None


def terminate(visit: Visit) -> list[Decision]:
    state, node, drain = visit.state, visit.node, visit.drain
    overdue, pods = visit.past_deadline(), state.pods(node.name)
    action = Terminate(
        **in_drain(node, drain),
        rule="deadline" if overdue else "drained",
        evidence=emptying.pods_left([pod for pod in pods if not pod.terminal]),
        provider=state.provider(node),
        provider_id=node.fact.provider_id,
        claim=node.claim.name if node.claim else "",
        claim_uid=node.claim.uid if node.claim else "",
        deadline=drain.deadline,
        known_pods=None if overdue else tuple(pod.uid for pod in pods),
    )
    return emptying.wait(visit) + ([action] if may_send(state, action, visit.ctx) else [])
