"""Nodes that look unused and are not: those that are starting, and those that hold local data."""

from drainlog.model import names
from drainlog.model.decisions import Blocker
from drainlog.model.facts import NodeFact, find_condition
from drainlog.model.units import MINUTE, Duration, format_instant
from drainlog.rules.machine import local_volume
from drainlog.state.cluster import State
from drainlog.state.queue import Context, Topic
from drainlog.state.records import Node

YOUNG_FOR: Duration = 15 * MINUTE
_NOT_READY_TAINT = "node.kubernetes.io/not-ready"


def spared(state: State, node: Node, ctx: Context) -> Blocker | None:
    """Finds why consolidation must leave the node alone."""
    return local_volume(state, node, ctx) or _start_up_taint(node.fact, ctx) or _awaited(state, node.fact, ctx)


def _start_up_taint(node: NodeFact, ctx: Context) -> Blocker | None:
    for taint in node.taints:
        if not taint.key.endswith(names.START_UP_TAINTS):
            continue
        if taint.key == _NOT_READY_TAINT:  # a node that has broken down gets this one too, and keeps it
            ready = find_condition(node.conditions, "Ready")
            if ctx.reached(min(node.created, (ready and ready.since) or node.created) + YOUNG_FOR):
                continue
        return Blocker("starting", taint.key)
    return None


def _awaited(state: State, node: NodeFact, ctx: Context) -> Blocker | None:
    if ctx.now >= (until := node.created + YOUNG_FOR):
        return None
    ctx.depend_on(Topic.UNSCHEDULABLE)
    if any(demand.may_be_met_by(node) for demand in state.index.unschedulable.demands) and not ctx.reached(until):
        return Blocker("awaited", figures={"until": format_instant(until)})
    return None
