"""What in a pool as a whole stops a drain from starting: budgets, `maxDisrupted` and the circuit breakers."""

from heapq import nsmallest

from drainlog.model.decisions import Blocker, CircuitBreaker, Evidence, Phase
from drainlog.model.policy import Budget, Reason, Share
from drainlog.rules.table import Case, Effect
from drainlog.state.cluster import State
from drainlog.state.pools import Pool
from drainlog.state.queue import Context
from drainlog.state.records import Node

REPAIR_LIMIT = Share(20, percent=True)
_NAMED_NODES = 5  # in a blocker's figures


def windows_known(state: State, pool: Pool) -> bool:
    """Whether the log says of each window if it is open. That follows a new policy by a moment."""
    known = dict(state.stored.windows)
    return all(budget.window is None or budget.window in known for budget in pool.policy.settings.budgets)


def tightest_budget(state: State, pool: Pool, reason: Reason) -> Budget | None:
    windows = dict(state.stored.windows)
    active = [
        budget
        for budget in pool.policy.settings.budgets
        if budget.covers(reason) and (budget.window is None or windows.get(budget.window, True))
    ]
    return min(active, key=lambda budget: budget.nodes.of(len(pool.counted)), default=None)


def budget_figures(state: State, pool: Pool, case: Case) -> Evidence:
    """Gives the figures of the budget and of `maxDisrupted`, as evidence for a start."""
    figures: Evidence = {"poolSize": len(pool.counted), "unavailable": len(pool.unavailable)}
    if case.budget is Effect.STOPS and (budget := tightest_budget(state, pool, case.reason)):
        figures |= {"budget": str(budget.nodes), "limit": budget.nodes.of(len(pool.counted))}
    if case.max_disrupted is Effect.STOPS:
        figures |= {"disrupted": len(pool.disrupted), "maxDisrupted": max_disrupted(pool)}
    return figures


def max_disrupted(pool: Pool) -> int:
    return pool.policy.settings.max_disrupted.of(max(1, len(pool.counted)))


def too_many_unhealthy(pool: Pool) -> bool:
    """Whether so many nodes are sick that new machines would be no cure, as in a network partition."""
    return len(pool.sick) > REPAIR_LIMIT.of(len(pool.members))


def has_place(pool: Pool, node: Node) -> bool:
    """Whether the limits count the node already. `pool_blocker` asks nothing else of a node."""
    return node.name in pool.unavailable


def pool_blocker(state: State, pool: Pool, node: Node, case: Case, ctx: Context, proposing: bool) -> Blocker | None:
    """Finds the limit of the pool that stops one more drain. No more are proposed than could go ahead."""
    waiting = len(pool.proposed) if proposing and case.first_phase is Phase.PROPOSED else 0
    size, name = len(pool.counted), pool.policy.name
    if (breaker := case.spec.breaker) and breaker in state.breakers(pool.policy.uid).on:
        counts: Evidence = {"unhealthy": len(pool.sick), "poolSize": len(pool.members)}
        return Blocker(breaker, name, figures=counts if breaker is CircuitBreaker.REPAIR else {})
    budget = tightest_budget(state, pool, case.reason) if case.budget is Effect.STOPS else None
    if budget and len(pool.unavailable) + waiting >= budget.nodes.of(size):
        window = f" in {budget.window.schedule}" if budget.window else ""
        return _spent("budget", f"{budget.nodes}{window}", budget.nodes.of(size), pool, pool.unavailable, waiting)
    if case.max_disrupted is Effect.STOPS and len(pool.disrupted) + waiting >= max_disrupted(pool):
        share = str(pool.policy.settings.max_disrupted)
        return _spent("max-disrupted", share, max_disrupted(pool), pool, pool.disrupted, waiting)
    if case.pending_pods is Effect.STOPS:
        stranded = min(
            ((d.row.at, d.row.namespace, d.row.replacement_pod) for d in state.stranded(pool.policy.uid)), default=None
        )
        if stranded:
            return Blocker("pending-pod", name, figures={"pod": f"{stranded[1]}/{stranded[2]}"})
    return None


def _spent(kind: str, name: str, limit: int, pool: Pool, users: set[str], waiting: int) -> Blocker:
    named = tuple(nsmallest(_NAMED_NODES, users | pool.proposed if waiting else users))
    figures: Evidence = {"limit": limit, "poolSize": len(pool.counted), "used": len(users) + waiting, "usedBy": named}
    return Blocker(kind, name, figures=figures)
