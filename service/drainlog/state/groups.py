"""Folds what a provider with groups has said, and matches its launches to their nodes by provider id."""

from drainlog.model import names
from drainlog.model.actions import Action, CheckGroup, Discard, Terminate
from drainlog.model.inputs import BEING_REMOVED, Outcome, Result
from drainlog.model.units import Instant
from drainlog.state import membership
from drainlog.state.cluster import State
from drainlog.state.records import Drain, LaunchState, Node


def decided(state: State, action: Action, drain: Drain | None) -> None:
    """Follows `size_before`: what a check reads, and what is known to be done to the group that the read may not show.

    In doubt it errs low, so that a group shrinks as it has grown.
    """
    if isinstance(action, CheckGroup) and drain:
        others = (state.attempt(node.uid, Terminate.TYPE) for node in state.index.draining.values())
        unanswered = sum(each is not None and not each.succeeded for each in others)
        unanswered += sum(_scales_down(node.drain) for node in state.index.draining.values() if node.drain)
        followed = action.launches and action.provider.capabilities.size_cached
        drain.machines.size_before, drain.machines.size_of = -unanswered if followed else None, ""
    elif isinstance(action, Discard):
        _resized(state, action.group, action.drain, -1)
    elif isinstance(action, Terminate) and action.shrink and drain:
        _resized(state, drain.machines.group, drain.id, -1)


def _scales_down(drain: Drain) -> bool:
    return drain.actor == names.CLUSTER_AUTOSCALER


def _resized(state: State, group: str, by: int | None, change: int, asked_at: Instant = 0) -> None:
    for node in state.index.draining.values():
        if node.drain and node.drain.id != by and (machines := node.drain.machines).size_before is not None:
            read = state.attempt(node.uid, CheckGroup.TYPE)
            grew_since = machines.size_of == group and read is not None and read.answered_at < asked_at
            if grew_since if change > 0 else not group or machines.size_of in ("", group):
                machines.size_before += change


def check_answered(state: State, action: CheckGroup, outcome: Outcome, at: Instant) -> None:
    node = state.node(action.node, action.node_uid)
    machines = node.drain.machines if node and node.drain and node.drain.id == action.drain else None
    if machines and machines.size_before is not None and outcome.group and not machines.size_of:
        machines.size_before, machines.size_of = machines.size_before + outcome.group.size, outcome.group.name
    if node and outcome.cause == BEING_REMOVED and action.provider.capabilities.drainer and node.fact.unschedulable:
        node.removal_seen = node.removal_seen or at


def launch_answered(state: State, key: str, launch: LaunchState, outcome: Outcome) -> None:
    if not launch.accepted and (outcome.result is Result.OK or outcome.provider_id):
        launch.accepted = True
        _resized(state, launch.group, launch.drain, 1, launch.asked_at)
    launch.provider_id = outcome.provider_id or launch.provider_id
    if (node := state.index.machines.get(launch.provider_id)) and node.removed_at is None:
        node.launch_key, node.launched_for = key, launch.source_uid
        membership.file_node(state, node)
        state.touch_node(node)
        state.room_changed()


def machine_seen(state: State, node: Node) -> None:
    for key, launch in state.stored.machines.launches.items():
        if launch.provider_id and launch.provider_id == node.fact.provider_id:
            node.launch_key, node.launched_for = key, launch.source_uid


def drain_started(state: State, drain: Drain) -> None:
    """Counts a scale-down, and has a machine marked again that came for an earlier drain of the node."""
    if _scales_down(drain):
        _resized(state, "", drain.id, -1)
    for replacement in drain.machines.replacements:
        if (node := state.nodes.get(state.destination(replacement.key))) and node.launch_key:
            state.touch_node(node)


def drain_ended(state: State, node: Node, drain: Drain) -> None:
    """Leaves to their group the machines that are still to come, if it may have shrunk for the drained node."""
    termination = state.attempt(node.uid, Terminate.TYPE)
    # A drain that never left Preparing has terminated nothing, whatever an earlier one may have asked for.
    shrunk = termination is not None and termination.may_have_landed and drain.draining_at is not None
    for replacement in drain.machines.replacements if drain.machines.group else ():
        state.touch(state.destination(replacement.key))
        if shrunk and (launch := state.stored.machines.launches.get(replacement.key)) and launch.accepted:
            del state.stored.machines.launches[replacement.key]
