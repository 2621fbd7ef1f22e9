"""Hands the launches of open drains from one leader to the next, where the log between them is lost.

A launch's key is idempotent at every provider. So a drain that is opened again with the same keys gets the machines
that are already there, and if it is cancelled, they are given up like any others.
"""

from drainlog.model.facts import Kind
from drainlog.model.inputs import LaunchesFound, LaunchingDrain
from drainlog.model.policy import Reason
from drainlog.model.units import Instant
from drainlog.state.cluster import State
from drainlog.state.records import Drain, LaunchState, Node


def launching(state: State) -> list[LaunchingDrain]:
    """Lists the drains with replacements that are open or have yet to give one up, the latest last."""
    launches = state.stored.machines.launches
    sources = (state.node(launch.source, launch.source_uid) for launch in launches.values())
    nodes = {node.uid: node for node in (*state.index.draining.values(), *sources) if node and node.removed_at is None}
    drains = [(drain, node) for node in nodes.values() if (drain := node.drain or node.last_drain)]
    listed = list(state.stored.machines.found.values())
    for drain, node in sorted(drains, key=lambda pair: pair[0].id):
        if replacements := drain.machines.replacements:
            named = {r.key: launch.node for r in replacements if (launch := launches.get(r.key)) and launch.node}
            listed.append(
                LaunchingDrain(node.name, node.uid, Reason(drain.reason), replacements, drain.machines.group, named)
            )
    return listed


def launches_found(state: State, event: LaunchesFound, at: Instant) -> None:
    state.stored.machines.found = {found.node_uid: found for found in event.drains}
    for found in event.drains:
        node = state.node(found.node, found.node_uid)
        drain = node and (node.drain or node.last_drain)
        if node and drain and drain.machines.replacements == found.replacements:
            take_up(state, node, drain, at)


def take_up(state: State, node: Node, drain: Drain, at: Instant) -> None:
    """Files what was found for the node as this drain's launches."""
    found = state.stored.machines.found.pop(node.uid, None)
    if found is None or found.replacements != drain.machines.replacements:
        return
    if found.group and not drain.machines.group:  # a second check would count its machines twice
        drain.machines.group, drain.machines.cleared_at = found.group, at
    for replacement in found.replacements:
        launch = LaunchState(state.provider(node), node.name, node.uid, drain.id, at, group=found.group)
        launch.zone = replacement.offering.zone if found.group else ""
        launch = state.stored.machines.launches.setdefault(replacement.key, launch)
        launch.node = launch.node or found.named.get(replacement.key, "")


def sweep(state: State) -> None:
    machines = state.stored.machines
    if Kind.NODE not in state.stored.watches.stale:
        machines.found = {uid: found for uid, found in machines.found.items() if uid in state.facts[Kind.NODE]}
