"""Folds what a provider with groups has said, and matches its launches to their nodes by provider id."""

from drainlog.model.actions import CheckGroup, Terminate
from drainlog.model.inputs import BEING_REMOVED, Outcome, Result
from drainlog.model.units import Instant
from drainlog.state import membership
from drainlog.state.cluster import State
from drainlog.state.records import Drain, LaunchState, Node


def check_answered(state: State, action: CheckGroup, outcome: Outcome, at: Instant) -> None:
    node = state.node(action.node, action.node_uid)
    if node and outcome.cause == BEING_REMOVED and action.provider.capabilities.drainer and node.fact.unschedulable:
        node.removal_seen = node.removal_seen or at


def launch_answered(state: State, key: str, launch: LaunchState, outcome: Outcome) -> None:
    launch.accepted = launch.accepted or outcome.result is Result.OK or bool(outcome.provider_id)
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
    """Has a machine marked again that came for an earlier drain of the node."""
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
