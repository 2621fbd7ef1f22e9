"""Opens a drain again whose start the log has lost, so that the machines it has launched are used or given up."""

from drainlog.model import names
from drainlog.model.decisions import Decision, DrainEnded, DrainStarted, Phase
from drainlog.model.policy import ROLLOUT_REASONS
from drainlog.rules.staleness import start_waits
from drainlog.rules.subjects import on_node
from drainlog.rules.table import case_for
from drainlog.state.cluster import State
from drainlog.state.queue import Context
from drainlog.state.records import Node


def reopen(state: State, node: Node, ctx: Context) -> list[Decision]:
    """It asks no budget, since the node is out already. If the node is going, its replacements are simply wanted."""
    found = state.stored.machines.found.get(node.uid)
    if found is None or node.removed_at is not None or node.deleting or (node.drain and not node.drain.own):
        return []
    case = case_for(state, node, found.reason)
    if state.syncing or start_waits(state, node, case):
        return []
    if node.drain:
        return [DrainEnded(**on_node(node), rule="superseded", evidence={"by": (found.reason,)}, phase=Phase.CANCELLED)]
    cause = case.spec.detect(state, node, ctx)
    started = DrainStarted(
        **on_node(node),
        rule=found.reason.lower(),
        evidence=(cause.evidence if cause else {}) | {"launchesFound": tuple(r.key for r in found.replacements)},
        reason=found.reason,
        actor=names.DRAINLOG,
        phase=Phase.DRAINING if cause and not case.must_fit else Phase.PREPARING,
        policy=node.policy.name,
        enforced=case.enforced,
        replacements=found.replacements,
        rollout=found.reason in ROLLOUT_REASONS,
    )
    return [started] if cause else [started, DrainEnded(**on_node(node), rule="no-longer-due", phase=Phase.CANCELLED)]
