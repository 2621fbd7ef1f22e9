"""When one of drainlog's own drains is called off."""

from drainlog.model import names
from drainlog.model.actions import Terminate
from drainlog.model.decisions import Evidence, Mark, Phase
from drainlog.model.marks import marks_on
from drainlog.model.policy import Reason
from drainlog.rules.drain.claim import last_claim
from drainlog.rules.drain.context import Trigger, Visit
from drainlog.rules.limits.allowed import disruptions_allowed
from drainlog.rules.placement.launchable import one_for_one
from drainlog.rules.pods.filters import is_kept
from drainlog.rules.reasons.manual import requested
from drainlog.rules.start.eligibility import leader_blocker
from drainlog.rules.table import DRIFTED, MINIMUMS, SPECS
from drainlog.state.cluster import State
from drainlog.state.records import Drain, Node


def _termination_asked(state: State, node: Node, drain: Drain) -> bool:
    termination = state.attempt(node.uid, Terminate.TYPE)
    return drain.machines.accepted_at is not None or (termination is not None and termination.may_have_landed)


def _unasked(visit: Visit) -> bool:
    """Whether a deletion now would be someone else's. A node that rests at Drained is waiting for just that."""
    return visit.drain.phase is not Phase.DRAINED and not _termination_asked(visit.state, visit.node, visit.drain)


def yields_to_drainer(state: State, node: Node) -> bool:
    """Whether its drain would end if someone else deleted the machine, which only the provider can tell.

    A person's request and an interruption go on, since their deadlines still count.
    """
    if (drain := node.drain) is None or not drain.machines.group or not state.provider(node).capabilities.drainer:
        return False
    if _termination_asked(state, node, drain):
        return False
    return not any(SPECS[r].by_hand or r == Reason.INTERRUPTED for r in (drain.reason, *drain.extra_reasons))


def gone_unasked(visit: Visit) -> Trigger | None:
    """Yields to a deletion that was seen in the same batch as the node's removal."""
    if (node := visit.node).removed_at is None:
        return None
    claim = last_claim(node, visit.ctx)
    deleted = node.deleting or (claim is not None and claim.deleted is not None) or yields_to_drainer(visit.state, node)
    return Trigger("yielded") if visit.drain.draining_at is None or (deleted and _unasked(visit)) else None


def deleted_unasked(visit: Visit) -> Trigger | None:
    node = visit.node
    # Cluster Autoscaler shrinks the group itself, and deletes no Node first.
    scaled_down = node.fact.has_taint(names.AUTOSCALER_TAINT) and visit.state.provider(node).capabilities.grouped
    deleted = node.deleting or (node.removal_seen is not None and yields_to_drainer(visit.state, node))
    return Trigger("yielded") if (deleted or scaled_down) and _unasked(visit) else None


def called_off(visit: Visit) -> Trigger | None:
    state, node, drain = visit.state, visit.node, visit.drain
    if node.held:
        return Trigger("hold")
    if not state.stored.leader.leaves(node.name) and (blocker := leader_blocker(state, node, SPECS[drain.reason])):
        return Trigger("mode", blocker.figures | {"source": blocker.name})
    if drain.by_cordon:
        # It has no marks and removes no machine, so it makes way for a drain that does.
        return make_way(drain) if overtaken(drain) else unwanted(visit)
    if drain.progress.tainted_at is not None and Mark.TAINT not in marks_on(node.fact):
        # Whoever took the taint off meant it, so a request that is still there must not put it straight back.
        return Trigger("taint-removed", back_off=True, dismissed=node.fact.request)
    if drain.progress.cordoned and node.policy.settings.cordon and not node.fact.unschedulable:
        return Trigger("uncordoned", back_off=True, dismissed=node.fact.request)
    return unwanted(visit)


def given_back(visit: Visit) -> Trigger | None:
    """Ends a drain by hand that has done all that was asked, once someone takes the node back into service."""
    drain = visit.drain
    if drain.reason != Reason.MANUAL or any(row.kind != "paused" for row in drain.blockers.values()):
        return None
    if (trigger := called_off(visit)) and trigger.rule in ("withdrawn", "taint-removed", "uncordoned"):
        return trigger._replace(rule="returned", evidence={"how": trigger.rule})
    return None


def unwanted(visit: Visit) -> Trigger | None:
    """Whether the request or the reason behind the drain has gone."""
    node, drain, spec = visit.node, visit.drain, SPECS[visit.drain.reason]
    if spec.by_hand:
        request = requested(node.fact, spec.annotation)
        return None if request and request.valid else Trigger("withdrawn")
    if not node.policy.uid:
        return Trigger("policy-gone")
    kept = next((pod for pod in visit.state.pods(node.name) if is_kept(visit.state, pod)), None)
    if kept and not asked_by_hand(drain) and not node.interrupted:
        return Trigger("keep", {"pod": kept.subject()})
    # A policy that was mended in a hurry stops the drains that the mistake began.
    lapsed = spec.lapses and drain.reason not in visit.reasons
    if drain.reason == Reason.INTERRUPTED:
        lapsed = not node.interrupted
    elif node.interrupted and not drain.by_cordon:  # the machine goes all the same
        lapsed = False
    return Trigger("no-longer-due") if lapsed else None


def pod_cannot_move(visit: Visit) -> Trigger | None:
    """Gives up a consolidation, or a drift with no deadline, once a pod rule has found no way to move a pod."""
    if visit.drain.extra_reasons or not (visit.case.consolidates or visit.case is DRIFTED):
        return None
    for verdict in visit.awaited:
        if visit.case.consolidates and verdict.pod.tolerates_drain and verdict.pod.uid in visit.drain.pods.returning:
            return Trigger("returning", {"pod": verdict.pod.subject(), "name": verdict.pod.workload}, back_off=True)
        if verdict.given_up and verdict.wait:
            about: Evidence = {"pod": verdict.pod.subject(), "name": verdict.wait.name}
            return Trigger(verdict.wait.kind, about | verdict.wait.figures, back_off=True)
    return None


def outdated(visit: Visit) -> Trigger | None:
    """Gives up a drain that the policy, as edited since, would not have started. The next one follows the edit."""
    state, node, drain, case = visit.state, visit.node, visit.drain, visit.case
    if drain.enforced or overtaken(drain) or Reason.UNHEALTHY in drain.reasons:
        return None
    if one_for_one(node, case) and not drain.machines.replacements:
        return Trigger("needs-replacement")
    if drain.progress.minimums_edited and drain.draining_at is not None:
        pool = state.pools[node.policy.uid]
        if blocker := disruptions_allowed(state, pool, case, visit.ctx, node, kinds=MINIMUMS).blocker:
            return Trigger(blocker.kind, {"name": blocker.name} | blocker.figures)
    return None


def called_off_late(visit: Visit) -> Trigger | None:
    """Stops asking for a termination that was not accepted, as when a restore of etcd has undone the drain."""
    return None if visit.node.deleting else called_off(visit)


def asked_by_hand(drain: Drain) -> bool:
    """Whether a person has asked for a drain of the node since this one began."""
    return any(SPECS[reason].by_hand for reason in drain.extra_reasons)


def overtaken(drain: Drain) -> bool:
    """Whether a person's request or an interruption has come since the drain began."""
    return asked_by_hand(drain) or Reason.INTERRUPTED in drain.extra_reasons


def make_way(drain: Drain) -> Trigger:
    """Cancels a drain so that one for its extra reasons can start."""
    return Trigger("superseded", {"by": tuple(drain.extra_reasons)})
