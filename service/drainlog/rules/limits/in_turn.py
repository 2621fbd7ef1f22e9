"""Nodes that are drained by hand in turn. One that rests at Drained gives up its place once its pods are back."""

from heapq import nsmallest

from drainlog.model.decisions import Blocker, Evidence
from drainlog.model.policy import Settings
from drainlog.rules.limits import in_force
from drainlog.rules.limits.cooldowns import NAMED_NODES
from drainlog.rules.limits.out import missing_blocker, still_out
from drainlog.rules.table import IN_PLACE
from drainlog.state.cluster import State
from drainlog.state.limits import LimitKind
from drainlog.state.pools import Pool
from drainlog.state.queue import Context, Topic
from drainlog.state.records import Node

[DEFAULT_BUDGET] = Settings().budgets


def places(state: State, pool: Pool) -> int:
    """How many go at once: the default budget, or the policy's if that is less. Even a budget of 0 lets one go."""
    own = in_force.tightest(pool, IN_PLACE, in_force.open_windows(state), (LimitKind.BUDGET, LimitKind.MAX_DISRUPTED))
    most = DEFAULT_BUDGET.nodes.of(pool.size)
    return max(1, min(most, in_force.size(pool, own)) if own else most)


def not_its_turn(state: State, pool: Pool, node: Node, ctx: Context) -> Blocker | None:
    ctx.depend_on(Topic.NODES)  # its request may cease to be one that takes turns
    missing = {name: pods for name, pods in still_out(state, pool, ctx).missing.items() if name != node.name}
    going, most = {name for name in pool.emptying if not state.stored.leader.leaves(name)}, places(state, pool)
    if len(going | missing.keys()) < most:
        return None
    if not going:
        return missing_blocker([entry for entries in missing.values() for entry in entries.values()])
    figures: Evidence = {"limit": most, "usedBy": tuple(nsmallest(NAMED_NODES, going | missing.keys()))}
    return Blocker("in-turn", figures=figures)
