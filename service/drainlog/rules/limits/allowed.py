"""How many more of a pool's nodes may go, and which limit says so."""

from collections.abc import Callable, Collection
from dataclasses import dataclass
from functools import cached_property
from heapq import nsmallest
from typing import NamedTuple

from drainlog.model import names
from drainlog.model.decisions import Blocker, CircuitBreaker, Evidence
from drainlog.model.policy import Offering, Settings
from drainlog.model.units import Instant
from drainlog.rules.limits import cooldowns, in_force
from drainlog.rules.limits.cooldowns import NAMED_NODES
from drainlog.rules.limits.out import KEPT, StillOut, missing_blocker, still_out
from drainlog.rules.table import IN_PLACE, Case
from drainlog.state.cluster import State
from drainlog.state.limits import Limit, LimitKind
from drainlog.state.pools import Pool
from drainlog.state.queue import Context, Topic
from drainlog.state.records import Node

[DEFAULT_BUDGET] = Settings().budgets


class Allowed(NamedTuple):
    nodes: int | None = None  # how many more may go; None if nothing limits them
    limit: Limit | None = None  # the tightest
    blocker: Blocker | None = None  # if none may


def disruptions_allowed(
    state: State,
    pool: Pool,
    case: Case,
    ctx: Context,
    node: Node | None = None,
    coming: Offering | None = None,
    kinds: Collection[LimitKind] = frozenset(LimitKind),
    back_since: Instant | None = None,
    uses_kept: bool = False,
) -> Allowed:
    """Says how many more nodes may be drained for this case, and names the tightest limit.

    `node` is the one that would go next, which never counts against itself. `coming` is a machine that will be Ready
    before it goes. One that has been going back since `back_since` passes any budget but 0, and what was out before.
    Kept replacements do not count against a drain that `uses_kept` ones.
    """
    count = _Count(state, pool, case, ctx, node, coming, back_since, uses_kept, Allowed())
    is_open = in_force.open_windows(state)
    limits = [limit for limit in case.limits(pool.limits, kinds) if limit.in_force(is_open)]
    budget = in_force.tightest(pool, case, is_open, (LimitKind.BUDGET,))
    for limit in limits:
        # All budgets count the same nodes, so only the smallest matters.
        if (limit.kind is LimitKind.BUDGET and limit is not budget) or not (left := _LEFT[limit.kind](count, limit)):
            continue
        if left.nodes <= 0:
            return Allowed(0, limit, left.why())
        if count.least.nodes is None or left.nodes < count.least.nodes:
            count.least = Allowed(left.nodes, limit)
    return count.least


def not_its_turn(state: State, pool: Pool, node: Node, ctx: Context) -> Blocker | None:
    """Holds a drain by hand in turn. A node that rests at Drained gives up its place once its pods are back."""
    ctx.depend_on(Topic.NODES)  # its request may cease to be one that takes turns
    missing = {name: pods for name, pods in still_out(state, pool, ctx).missing.items() if name != node.name}
    going, most = {name for name in pool.emptying if not state.stored.leader.leaves(name)}, _places(state, pool)
    if len(going | missing.keys()) < most:
        return None
    if not going:
        return missing_blocker([entry for entries in missing.values() for entry in entries.values()])
    figures: Evidence = {"limit": most, "usedBy": tuple(nsmallest(NAMED_NODES, going | missing.keys()))}
    return Blocker("in-turn", figures=figures)


def _places(state: State, pool: Pool) -> int:
    """How many go in turn at once: the default budget, or the policy's if less. Even a budget of 0 lets one go."""
    own = in_force.tightest(pool, IN_PLACE, in_force.open_windows(state), (LimitKind.BUDGET, LimitKind.MAX_DISRUPTED))
    most = DEFAULT_BUDGET.nodes.of(pool.size)
    return max(1, min(most, in_force.size(pool, own)) if own else most)


def start_figures(state: State, pool: Pool, case: Case) -> Evidence:
    """Gives the figures of the budget and of `maxDisrupted`, as evidence for a start."""
    figures: Evidence = {"poolSize": pool.size, "unavailable": len(pool.unavailable)}
    if budget := in_force.tightest(pool, case, in_force.open_windows(state), (LimitKind.BUDGET,)):
        figures |= {"budget": str(budget.nodes), "limit": in_force.size(pool, budget)}
    if case.keeps_to(LimitKind.MAX_DISRUPTED):
        figures |= {"disrupted": len(pool.disrupted), "maxDisrupted": in_force.max_disrupted(pool)}
    return figures


class _Left(NamedTuple):
    """How many more nodes one limit lets go. The blocker is made only if that is none."""

    nodes: int
    why: Callable[[], Blocker | None]


@dataclass
class _Count:
    """Counts a pool's nodes against each kind of limit, as one drain sees them."""

    state: State
    pool: Pool
    case: Case
    ctx: Context
    node: Node | None
    coming: Offering | None
    back_since: Instant | None
    uses_kept: bool
    least: Allowed  # of the limits that have been counted so far

    def repairs(self, limit: Limit) -> _Left | None:
        if not in_force.too_many_unhealthy(self.pool):
            return None
        figures: Evidence = {"unhealthy": len(self.pool.sick), "poolSize": len(self.pool.members)}
        return _Left(0, lambda: Blocker(CircuitBreaker.REPAIR, self.pool.policy.name, figures=figures))

    def window(self, limit: Limit) -> _Left:
        return _Left(0, lambda: in_force.closed(self.state, limit))

    def budget(self, limit: Limit) -> _Left | None:
        pool = self.pool
        if self.back_since is not None and limit.nodes.amount:
            return None
        if self.node and self.node.name in pool.unavailable:
            # Its drain takes no further node out, so dead nodes take turns. `maxDisrupted` still stops at an outage.
            out = self._with_proposals(pool.disrupted, pool.proposed)
        else:
            out = self._with_proposals(pool.unavailable, pool.going)

        def why(out: set[str]) -> Blocker:
            name = f"{limit.nodes} in {limit.during.schedule}" if limit.during else str(limit.nodes)
            figures = self._figures(limit, out) | in_force.next_change(self.state, limit.during)
            return Blocker("budget", name, figures=figures)

        return self._below(limit, out, why)

    def max_disrupted(self, limit: Limit) -> _Left:
        pool, nodes = self.pool, self.state.nodes
        out = pool.disrupted if self.case.repairs else self._with_proposals(pool.unavailable, pool.going)
        if self.back_since is not None:
            out = {name for name in out if (drain := nodes[name].drain) and drain.started_at >= self.back_since}

        def why(out: set[str]) -> Blocker:
            figures, not_ready = self._figures(limit, out), (out & pool.unavailable) - pool.disrupted
            if not_ready:
                figures["notReady"] = tuple(nsmallest(NAMED_NODES, not_ready))
            # Under a name of its own it is recorded anew, once there is no drain left to wait for.
            stuck = figures["used"] and out == not_ready
            name = f"{limit.nodes} (no drain is open)" if stuck else str(limit.nodes)
            return Blocker("max-disrupted", name, figures=figures)

        return self._below(limit, out, why)

    def _below(self, limit: Limit, out: set[str], why: Callable[[set[str]], Blocker]) -> _Left:
        """Adds the nodes that are still out. They are named as the cause once they alone stand in the way."""
        size, lingering = in_force.size(self.pool, limit), self._lingering

        def cause() -> Blocker:
            if not lingering or self._others_in(out) >= size or (out & self.pool.disrupted and len(lingering) < size):
                return why(out | lingering)
            missing, kept = self._still_out
            if entries := [entry for name in lingering for entry in missing.get(name, {}).values()]:
                return missing_blocker(entries)
            return Blocker(KEPT, min(lingering), figures={"source": kept[min(lingering)]})

        return _Left(size - self._others_in(out | lingering if lingering else out), cause)

    @cached_property
    def _still_out(self) -> StillOut:
        return still_out(self.state, self.pool, self.ctx)

    @cached_property
    def _lingering(self) -> set[str]:
        """The other nodes that are still out, as far as this drain could add to what went wrong with them."""
        (missing, kept), node, since = self._still_out, self.node, self.back_since
        if node and self.case.repairs and not node.fact.ready:  # it has no pod left to hurt
            return set()
        if since is not None:
            found = {name for name, entries in missing.items() if any(e.since >= since for e in entries.values())}
        elif self.case.repairs or self.uses_kept or (node and (node.name in kept or node.name in kept.values())):
            found = set(missing)
        else:
            found = {*missing, *kept}
        return found - {node.name} if node else found

    def cooldown(self, limit: Limit) -> _Left | None:
        if (places := self.least.nodes) is None or self.back_since is not None:
            return None
        own = self.node and self.node.uid
        taken = cooldowns.cooling(self.state, self.pool, self.ctx)
        counted = self.state.missing_in(self.pool.policy)
        taken = [each for each in taken if each.node_uid != own and each.node_uid not in counted]
        return _Left(places - len(taken), lambda: cooldowns.cooldown_blocker(self.pool, taken, len(taken) - places))

    def maintenance(self, limit: Limit) -> _Left | None:
        if not (due := self.pool.maintained):
            return None
        return _Left(0, lambda: Blocker("maintenance", figures={"nodes": tuple(nsmallest(NAMED_NODES, due))}))

    def min_nodes(self, limit: Limit) -> _Left | None:
        if self.coming or (self.node and not self.node.fact.ready):
            return None
        return self._above(limit, self._staying, {"poolSize": len(self.pool.counted)})

    def min_nodes_per_zone(self, limit: Limit) -> _Left | None:
        if self.node is None or not self.node.fact.ready:
            return None
        zone, nodes = self.node.fact.labels.get(names.ZONE, ""), self.state.nodes
        if self.coming and self.coming.zone == zone:
            return None
        beside = [name for name in self._staying if nodes[name].fact.labels.get(names.ZONE, "") == zone]
        return self._above(limit, beside, {"zone": zone})

    def _with_proposals(self, out: set[str], proposed: set[str]) -> set[str]:
        """No more drains are proposed than could go ahead. One that is checked again minds only those that have."""
        proposing = self.case.consolidates and not (self.node and self.node.drain)
        return out | proposed if proposing and proposed else out

    def _others_in(self, nodes: Collection[str]) -> int:
        return len(nodes) - 1 if self.node and self.node.name in nodes else len(nodes)

    @cached_property
    def _staying(self) -> set[str]:
        """The other Ready nodes. One whose drain has only been proposed counts as gone for those that would follow."""
        self.ctx.depend_on(Topic.NODES)
        pool, node = self.pool, self.node
        gone = pool.unavailable if node and node.drain else pool.unavailable | pool.going
        return pool.counted - gone - ({node.name} if node else set())

    def _above(self, limit: Limit, others: Collection[str], figures: Evidence) -> _Left:
        figures = {"minimum": limit.nodes.amount, "left": len(others)} | figures
        spare = len(others) - limit.nodes.amount
        return _Left(spare + 1 if self.node else spare, lambda: Blocker("min-nodes", limit.kind.value, figures=figures))

    def _figures(self, limit: Limit, out: set[str]) -> Evidence:
        return {
            "limit": in_force.size(self.pool, limit),
            "poolSize": self.pool.size,
            "used": len(out),
            "usedBy": tuple(nsmallest(NAMED_NODES, out)),
        }


_LEFT: dict[LimitKind, Callable[[_Count, Limit], _Left | None]] = {
    LimitKind.REPAIRS: _Count.repairs,
    LimitKind.WINDOW: _Count.window,
    LimitKind.BUDGET: _Count.budget,
    LimitKind.MAX_DISRUPTED: _Count.max_disrupted,
    LimitKind.COOLDOWN: _Count.cooldown,
    LimitKind.MAINTENANCE: _Count.maintenance,
    LimitKind.MIN_NODES: _Count.min_nodes,
    LimitKind.MIN_NODES_PER_ZONE: _Count.min_nodes_per_zone,
}
