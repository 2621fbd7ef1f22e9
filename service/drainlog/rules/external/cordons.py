"""Drains that others do by cordoning a node and evicting its pods, and when another's drain gives way to drainlog's."""

from drainlog.model import names
from drainlog.model.actions import CheckGroup, Terminate
from drainlog.model.decisions import Decision, Phase
from drainlog.model.inputs import BEING_REMOVED
from drainlog.model.policy import Mode
from drainlog.model.units import HOUR, Duration, Instant
from drainlog.rules.drain.cancel import yields_to_drainer
from drainlog.rules.retry import may_send
from drainlog.rules.start.eligibility import node_blocker
from drainlog.rules.subjects import in_drain
from drainlog.rules.table import ADOPTED, AT_RISK, INTERRUPTED, Case, case_of, causes
from drainlog.state.cluster import WATCH_LAG, State
from drainlog.state.limits import LimitKind
from drainlog.state.queue import Context
from drainlog.state.records import Node

ABANDONED_AFTER: Duration = HOUR  # with no eviction


def drained_since(state: State, node: Node) -> Instant | None:
    """When the drain of a cordoned node began, if someone has evicted a pod from it, or is removing its machine.

    A refused eviction leaves no trace, so a drain that has moved no pod at all cannot be seen.
    """
    since = node.cordoned_since or node.removal_seen  # the cordon may be left from a drain that yielded
    if since is None:
        return None
    if node.evicted_at is None or node.evicted_at < since - WATCH_LAG:
        return None if node.removal_seen is None else max(since, node.aborted_at)
    # A cordon that is old, or that has seen another drain, was not the start of this one.
    return since if node.aborted_at <= since and node.evicted_at - since < ABANDONED_AFTER else node.evicted_at


def ask_provider(state: State, node: Node, ctx: Context) -> list[Decision]:
    """Asks whether someone has deleted the machine of a cordoned node, where nothing else on the node would show it."""
    if not node.fact.unschedulable or node.removal_seen is not None or node.removed_at is not None:
        return []
    if (drain := node.drain) and drain.own:  # until its group is known, the drain asks by itself
        if not (drain.machines.group and (drain.phase is Phase.PREPARING or yields_to_drainer(state, node))):
            return []
    elif node.cordoned_since is None:
        return []
    if not (provider := state.provider(node)).capabilities.drainer or node.policy.mode is not Mode.MANAGE:
        return []
    action = CheckGroup(**in_drain(node, None), rule="cordoned", provider=provider, provider_id=node.fact.provider_id)
    return [action] if may_send(state, action, ctx, undoable=True) or _suspected(state, node) else []


def _suspected(state: State, node: Node) -> bool:
    """Whether a termination has been refused, as someone else's doing, since the provider was last asked."""
    check, termination = state.attempt(node.uid, CheckGroup.TYPE), state.attempt(node.uid, Terminate.TYPE)
    if check is None or check.pending or termination is None or termination.pending or termination.outcome is None:
        return False
    return termination.outcome.cause == BEING_REMOVED and check.action < termination.action


def gives_way(state: State, node: Node, ctx: Context) -> bool:
    """Whether drainlog has a reason to drain the node itself, though someone else is at it and has deleted nothing."""
    if node.deleting or node.removed_at is not None:
        return False
    taints = [taint.key for taint in node.fact.taints]
    taints += node.peer_taint[:1] if node.peer_taint else ()  # it began another's drain, and may have been taken off
    if any(names.PEER_TAINTS.get(key) in (names.KARPENTER, names.CLUSTER_AUTOSCALER) for key in taints):
        return False
    cases = (case_of(cause.reason, node.policy.settings) for cause in causes(state, node, ctx))
    return any(_outranks(node, case, ctx) and node_blocker(state, node, case, ctx) is None for case in cases)


def _outranks(node: Node, case: Case, ctx: Context) -> bool:
    if case.spec.by_hand or case in (INTERRUPTED, ADOPTED):
        return True
    if node.removal_seen is not None:  # the machine goes by itself, once it is empty
        return False
    if case is AT_RISK:
        return True
    if node.peer_taint or case.consolidates:
        return False
    return not case.keeps_to(LimitKind.BUDGET) or ctx.reached((node.evicted_at or 0) + ABANDONED_AFTER)
