"""What in a pool as a whole stops a drain from starting: budgets, `maxDisrupted` and the circuit breakers."""

from collections.abc import Collection
from heapq import nsmallest

from drainlog.model.blockers import NO_OPEN_DRAIN
from drainlog.model.decisions import Blocker, CircuitBreaker, Evidence, Phase
from drainlog.model.policy import Budget, Reason, Share
from drainlog.rules import windows
from drainlog.rules.start import places
from drainlog.rules.table import Case, Effect
from drainlog.state.cluster import State
from drainlog.state.pools import Pool
from drainlog.state.queue import Context
from drainlog.state.records import Node

REPAIR_LIMIT = Share(20, percent=True)


def windows_known(state: State, pool: Pool) -> bool:
    """Whether the log says of each window if it is open. That follows a new policy by a moment."""
    known = dict(state.stored.windows)
    return all(window in known for window in pool.policy.settings.schedules)


def tightest_budget(state: State, pool: Pool, reason: Reason) -> Budget | None:
    in_force = dict(state.stored.windows)
    active = [
        budget
        for budget in pool.policy.settings.budgets
        if budget.covers(reason) and (budget.window is None or in_force.get(budget.window, True))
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


def _has_place(pool: Pool, node: Node, ctx: Context) -> bool:
    """Whether the limits count the node already."""
    if node.name in pool.unavailable:
        return True
    if node.cooling is None or node.cooling[0] != pool.policy.title:
        return False
    return not ctx.reached(node.cooling[1] + pool.policy.settings.force_cooldown)


def standing(pool: Pool, node: Node, ctx: Context) -> tuple[bool, bool]:
    """Whether the node has a place, and whether it is out already. `pool_blocker` asks nothing else of a node."""
    return _has_place(pool, node, ctx), node.name in pool.unavailable


def pool_blocker(state: State, pool: Pool, node: Node, case: Case, ctx: Context, proposing: bool) -> Blocker | None:
    """Finds the limit of the pool that stops one more drain. No more are proposed than could go ahead."""
    name = pool.policy.name
    if (breaker := case.spec.breaker) and breaker in state.breakers(pool.policy.uid).on:
        counts: Evidence = {"unhealthy": len(pool.sick), "poolSize": len(pool.members)}
        return Blocker(breaker, name, figures=counts if breaker is CircuitBreaker.REPAIR else {})
    if blocker := windows.closed(state, pool.policy.settings, case.reason):
        return blocker
    waiting: set[str] = set()
    if proposing and case.first_phase is Phase.PROPOSED:
        waiting = pool.going
    # Repairs count only drains, or dead nodes would keep each other from being replaced.
    if case.budget is not Effect.OWN_LIMIT:
        blocker = _limit_reached(state, pool, node, case, ctx, waiting)
    else:
        blocker = _budget_spent(state, pool, case, pool.unavailable, waiting) or _too_many_drains(pool, case, waiting)
    if blocker or case.pending_pods is not Effect.STOPS:
        return blocker
    stranded = min(
        ((d.row.at, d.row.namespace, d.row.replacement_pod) for d in state.stranded(pool.policy.uid)), default=None
    )
    return Blocker("pending-pod", name, figures={"pod": f"{stranded[1]}/{stranded[2]}"}) if stranded else None


def _limit_reached(state: State, pool: Pool, node: Node, case: Case, ctx: Context, waiting: set[str]) -> Blocker | None:
    """Checks the budget and `maxDisrupted` against all that is out, but for the node itself."""
    cooldowns = places.cooling(state, pool, ctx)
    own, down = standing(pool, node, ctx)
    out = len(pool.unavailable) + len(waiting) - own
    users, proposed, discount = pool.unavailable, waiting, int(own)
    if down:  # its drain takes no further node out, so dead nodes take turns. `maxDisrupted` still stops at an outage
        users, discount = pool.disrupted, int(node.name in pool.disrupted)
        proposed = pool.proposed if case.first_phase is Phase.PROPOSED and not node.drain else set()
    if blocker := _budget_spent(state, pool, case, users, proposed, discount):
        return blocker
    room = []
    if budget := _budget(state, pool, case):
        room.append(budget.nodes.of(len(pool.counted)) - len(users) - len(proposed) + discount)
    if case.max_disrupted is Effect.STOPS:
        # Where one pending pod stops a drain, counting the nodes that they came from would only hide that.
        removed = {} if case.pending_pods is Effect.STOPS else places.unreplaced(state, pool)
        room.append(max_disrupted(pool) - out - len(removed))
        if room[-1] <= 0 or not max_disrupted(pool):
            return _too_many_out(pool, waiting, list(removed.values()))
        cooldowns = [cooldown for cooldown in cooldowns if cooldown.drain not in removed]
    if room and len(cooldowns) >= min(room):
        return places.cooldown_blocker(pool, cooldowns, len(cooldowns) - min(room))
    return None


def _budget(state: State, pool: Pool, case: Case) -> Budget | None:
    return tightest_budget(state, pool, case.reason) if case.budget is Effect.STOPS else None


def _budget_spent(
    state: State, pool: Pool, case: Case, users: set[str], waiting: set[str], discount: int = 0
) -> Blocker | None:
    if (budget := _budget(state, pool, case)) is None:
        return None
    limit = budget.nodes.of(len(pool.counted))
    if max(0, len(users) + len(waiting) - discount) < limit:
        return None
    window = f" in {budget.window.schedule}" if budget.window else ""
    figures = _figures(limit, pool, users, waiting) | windows.next_change(state, budget.window)
    return Blocker("budget", f"{budget.nodes}{window}", figures=figures)


def _too_many_drains(pool: Pool, case: Case, waiting: set[str]) -> Blocker | None:
    if case.max_disrupted is not Effect.STOPS or len(pool.disrupted) + len(waiting) < max_disrupted(pool):
        return None
    figures = _figures(max_disrupted(pool), pool, pool.disrupted, waiting)
    return Blocker("max-disrupted", str(pool.policy.settings.max_disrupted), figures=figures)


def _too_many_out(pool: Pool, waiting: set[str], removed: list[str]) -> Blocker:
    figures = _figures(max_disrupted(pool), pool, pool.unavailable, waiting, removed)
    for key, nodes in (("notReady", pool.unavailable - pool.disrupted), ("removed", removed)):
        if nodes:
            figures[key] = tuple(nsmallest(places.NAMED_NODES, nodes))
    # Under a name of its own it is recorded anew, once there is no drain left to wait for.
    stuck = figures["used"] and not pool.disrupted and not waiting
    share = pool.policy.settings.max_disrupted
    return Blocker("max-disrupted", f"{share}{NO_OPEN_DRAIN}" if stuck else str(share), figures=figures)


def _figures(limit: int, pool: Pool, users: set[str], waiting: set[str], removed: Collection[str] = ()) -> Evidence:
    named = tuple(nsmallest(places.NAMED_NODES, users.union(waiting, removed)))
    used = len(users) + len(waiting) + len(removed)
    return {"limit": limit, "poolSize": len(pool.counted), "used": used, "usedBy": named}
