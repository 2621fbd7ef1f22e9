"""How many more of a pool's nodes may go, and which limit says so."""

from collections.abc import Callable, Collection
from dataclasses import dataclass
from functools import cached_property
from heapq import nsmallest
from typing import NamedTuple

from drainlog.model import names
from drainlog.model.decisions import Blocker, CircuitBreaker, Evidence
from drainlog.model.policy import Offering
from drainlog.rules.limits import cooldowns, in_force
from drainlog.rules.limits.cooldowns import NAMED_NODES
from drainlog.rules.table import Case
from drainlog.state.cluster import State
from drainlog.state.limits import Limit, LimitKind
from drainlog.state.pools import Pool
from drainlog.state.queue import Context, Topic
from drainlog.state.records import Node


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
) -> Allowed:
    """Says how many more nodes may be drained for this case, and names the tightest limit.

    `node` is the one that would go next, which never counts against itself. `coming` is a machine that will be Ready
    before it goes.
    """
    count, is_open = _Count(state, pool, case, ctx, node, coming, Allowed()), in_force.open_windows(state)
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


def start_figures(state: State, pool: Pool, case: Case) -> Evidence:
    """Gives the figures of the budget and of `maxDisrupted`, as evidence for a start."""
    figures: Evidence = {"poolSize": len(pool.counted), "unavailable": len(pool.unavailable)}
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
    least: Allowed  # of the limits that have been counted so far

    def repairs(self, limit: Limit) -> _Left | None:
        if not in_force.too_many_unhealthy(self.pool):
            return None
        figures: Evidence = {"unhealthy": len(self.pool.sick), "poolSize": len(self.pool.members)}
        return _Left(0, lambda: Blocker(CircuitBreaker.REPAIR, self.pool.policy.name, figures=figures))

    def window(self, limit: Limit) -> _Left:
        return _Left(0, lambda: in_force.closed(self.state, limit))

    def budget(self, limit: Limit) -> _Left:
        pool = self.pool
        if self.node and self.node.name in pool.unavailable:
            # Its drain takes no further node out, so dead nodes take turns. `maxDisrupted` still stops at an outage.
            out = self._with_proposals(pool.disrupted, pool.proposed)
        else:
            out = self._with_proposals(pool.unavailable, pool.going)

        def why() -> Blocker:
            name = f"{limit.nodes} in {limit.during.schedule}" if limit.during else str(limit.nodes)
            figures = self._figures(limit, out) | in_force.next_change(self.state, limit.during)
            return Blocker("budget", name, figures=figures)

        return _Left(in_force.size(pool, limit) - self._others_in(out), why)

    def max_disrupted(self, limit: Limit) -> _Left:
        pool, removed = self.pool, list(self._unreplaced.values())
        out = pool.disrupted if self.case.repairs else self._with_proposals(pool.unavailable, pool.going)

        def why() -> Blocker:
            figures, not_ready = self._figures(limit, out, removed), (out & pool.unavailable) - pool.disrupted
            for key, nodes in (("notReady", not_ready), ("removed", removed)):
                if nodes:
                    figures[key] = tuple(nsmallest(NAMED_NODES, nodes))
            # Under a name of its own it is recorded anew, once there is no drain left to wait for.
            stuck = figures["used"] and out == not_ready
            name = f"{limit.nodes} (no drain is open)" if stuck else str(limit.nodes)
            return Blocker("max-disrupted", name, figures=figures)

        return _Left(in_force.size(pool, limit) - self._others_in(out) - len(removed), why)

    def cooldown(self, limit: Limit) -> _Left | None:
        if (places := self.least.nodes) is None:
            return None
        own = self.node and self.node.uid
        taken = cooldowns.cooling(self.state, self.pool, self.ctx)
        taken = [each for each in taken if each.node_uid != own and each.drain not in self._unreplaced]
        return _Left(places - len(taken), lambda: cooldowns.cooldown_blocker(self.pool, taken, len(taken) - places))

    def pending_pod(self, limit: Limit) -> _Left | None:
        rows = (displaced.row for displaced in self.state.stranded(self.pool.policy.uid))
        if not (first := min(((row.at, row.namespace, row.replacement_pod) for row in rows), default=None)):
            return None
        pod = f"{first[1]}/{first[2]}"
        return _Left(0, lambda: Blocker("pending-pod", self.pool.policy.name, figures={"pod": pod}))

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
    def _unreplaced(self) -> dict[int | None, str]:
        """Names, by drain, the removed nodes whose displaced pods have no node yet.

        Where one pending pod stops a drain, counting the nodes that they came from would only hide that.
        """
        if self.case.repairs or self.case.keeps_to(LimitKind.PENDING_POD):
            return {}
        rows = (displaced.row for displaced in self.state.stranded(self.pool.policy.uid))
        nodes = self.state.nodes
        return {r.disruption_id: r.node for r in rows if r.node not in nodes or nodes[r.node].fact.created > r.at}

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

    def _figures(self, limit: Limit, out: set[str], removed: Collection[str] = ()) -> Evidence:
        return {
            "limit": in_force.size(self.pool, limit),
            "poolSize": len(self.pool.counted),
            "used": len(out) + len(removed),
            "usedBy": tuple(nsmallest(NAMED_NODES, out.union(removed))),
        }


_LEFT: dict[LimitKind, Callable[[_Count, Limit], _Left | None]] = {
    LimitKind.REPAIRS: _Count.repairs,
    LimitKind.WINDOW: _Count.window,
    LimitKind.BUDGET: _Count.budget,
    LimitKind.MAX_DISRUPTED: _Count.max_disrupted,
    LimitKind.COOLDOWN: _Count.cooldown,
    LimitKind.PENDING_POD: _Count.pending_pod,
    LimitKind.MIN_NODES: _Count.min_nodes,
    LimitKind.MIN_NODES_PER_ZONE: _Count.min_nodes_per_zone,
}
