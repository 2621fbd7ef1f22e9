"""Which of a pool's limits apply to a drain now, and how large they are, whatever is out."""

from collections.abc import Collection, Mapping

from drainlog.model.decisions import Blocker, Evidence
from drainlog.model.policy import Window
from drainlog.model.units import format_instant
from drainlog.rules.table import Case
from drainlog.state.cluster import State
from drainlog.state.limits import REPAIR_LIMIT, Limit, LimitKind
from drainlog.state.pools import Pool

# These say how many nodes may be out at once.
CEILINGS = (LimitKind.WINDOW, LimitKind.BUDGET, LimitKind.MAX_DISRUPTED)


def open_windows(state: State) -> dict[Window, bool]:
    return dict(state.stored.clock.windows)


def windows_known(state: State, pool: Pool) -> bool:
    """Whether the log says of each window if it is open. That follows a new policy by a moment."""
    return open_windows(state).keys() >= set(pool.policy.settings.schedules)


def size(pool: Pool, limit: Limit) -> int:
    """The limit in nodes. A share of `maxDisrupted` is at least one, even before any node is initialized."""
    if limit.kind is LimitKind.REPAIRS:
        return limit.nodes.of(len(pool.members))
    return limit.nodes.of(max(pool.size, limit.kind is LimitKind.MAX_DISRUPTED))


def tightest(pool: Pool, case: Case, is_open: Mapping[Window, bool], kinds: Collection[LimitKind]) -> Limit | None:
    """The smallest ceiling of these kinds that is in force while these windows are open."""
    found = (limit for limit in case.limits(pool.limits, kinds) if limit.in_force(is_open))
    return min(found, key=lambda limit: size(pool, limit), default=None)


def forbidding(state: State, pool: Pool, case: Case, kinds: Collection[LimitKind]) -> Limit | None:
    """Finds a ceiling of 0, under which no drain starts however many others end."""
    limit = tightest(pool, case, open_windows(state), kinds)
    return limit if limit and not limit.nodes.amount else None


def max_disrupted(pool: Pool) -> int:
    return size(pool, Limit(LimitKind.MAX_DISRUPTED, pool.policy.settings.max_disrupted))


def too_many_unhealthy(pool: Pool) -> bool:
    """Whether so many nodes are sick that new machines would be no cure, as in a network partition."""
    return len(pool.sick) > size(pool, REPAIR_LIMIT)


def window_limit(pool: Pool, reason: str) -> Limit | None:
    """The windows of a reason, which may be that of someone else's drain."""
    return next((limit for limit in pool.limits.get(reason, ()) if limit.kind is LimitKind.WINDOW), None)


def closed(state: State, limit: Limit | None) -> Blocker | None:
    """Says that none of a limit's windows is open, and which opens first."""
    if limit is None or not limit.in_force(open_windows(state)):
        return None
    until = dict(state.stored.clock.windows_until)
    first = min(limit.outside, key=lambda window: (window not in until, until.get(window, 0)))
    return Blocker("window", first.schedule, figures=next_change(state, first))


def next_change(state: State, window: Window | None) -> Evidence:
    until = dict(state.stored.clock.windows_until).get(window) if window else None
    return {} if until is None else {"until": format_instant(until)}
