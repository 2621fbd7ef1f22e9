"""When a rollout should end, or why that is not known.

Each node is out for as long as the finished ones were, and as many go at once as the limits allow.
"""

from collections import Counter
from heapq import heapreplace
from statistics import median_low

from drainlog.model.blocker_catalogue import CEILINGS, Wait
from drainlog.model.blockers import blocker_of, describe
from drainlog.model.decisions import Outlook, Phase
from drainlog.model.policy import ROLLOUT_REASONS, Reason
from drainlog.model.rows import DeferralRow
from drainlog.model.units import MINUTE, SECOND, Duration, Instant, format_instant
from drainlog.rules.limits import in_force
from drainlog.rules.limits.out import missing_pods
from drainlog.state.cluster import State
from drainlog.state.limits import Limit, LimitKind
from drainlog.state.pools import Pool
from drainlog.state.queue import Context
from drainlog.state.records import Drain, Node, RolloutState
from drainlog.state.rollouts import is_futile

_IN_LINE = (*CEILINGS, "domain", "missing", "launches-in-flight")  # kinds of blocker
_SLACK: Duration = MINUTE  # past twice the longest time so far, a node says nothing of its end


def outlook(
    state: State, pool: Pool, rollout: RolloutState, drains: list[tuple[Node, Drain]], in_line: list[Node], ctx: Context
) -> Outlook:
    waits = [node.deferral for node in in_line if node.deferral]
    settings = pool.policy.settings
    behind_canary = (row.reason != Reason.EXPIRED or not settings.enforce_expire_after for row in waits)
    if settings.rollout.canary and not rollout.canary.passed and any(behind_canary):
        return Outlook(unknown="until the canary has passed")
    held = [node.name for node, drain in drains if _is_held(drain)]
    if held := held or [row.node for row in waits if not _waits_its_turn(row)]:
        return Outlook(unknown=f"while {min(held)} is held")
    lacking = {entry.drain: entry.node for entry in missing_pods(state, pool)}
    out = [(drain.started_at, node.name) for node, drain in drains]
    out += [(since, lacking[drain]) for drain, (since, _) in rollout.times_out.items() if drain in lacking]
    lengths = [until - since for drain, (since, until) in rollout.times_out.items() if drain not in lacking]
    if not lengths:
        return Outlook(unknown="until a node is done")
    # While a node waits for a place, the places are all taken, and the rollout has only those that it holds.
    full = any(row.kind in CEILINGS for row in waits)
    if not out:
        return Outlook(unknown="while other nodes take up the budget" if full else "until the next node starts")
    earliest, slowest = min(out)
    if ctx.reached(earliest + 2 * max(lengths) + _SLACK):
        return Outlook(unknown=f"while {slowest} takes far longer than the others did")

    reasons = {row.reason for row in waits}
    limits = [limit for reason in ROLLOUT_REASONS if reason in reasons for limit in pool.limits[reason]]
    length = max(median_low(lengths), SECOND)
    idle = 0 if full else min(_places(state, pool, limits) - len(out), len(in_line))
    places, sizes = [since + length for since, _ in out] + [0] * idle, _domain_sizes(in_line)
    if ctx.reached(end := _schedule(places, sizes, length, ctx.now)[1]):
        return Outlook(unknown=f"while {slowest} takes longer than the others did")
    if any(limit.during or limit.outside for limit in limits):
        # The last start moves with the clock, and a rule's answer may change only at a time that it has asked for.
        ctx.reached((minute := ctx.now - ctx.now % MINUTE) + MINUTE)
        if change := _change_before(state, limits, _schedule(places, sizes, length, minute)[0]):
            return Outlook(unknown=f"since {change}, which is before the last node would start")
    return Outlook(end)


def _schedule(places: list[Instant], sizes: list[int], length: Duration, now: Instant) -> tuple[Instant, Instant]:
    """When the last node would start and end, given when each place is free and the size of each domain."""
    free, last_start = sorted(max(now, at) for at in places), now
    for size in sizes:
        for _ in range(size):
            last_start = heapreplace(free, free[0] + length)
        free = [max(free)] * len(free)
    return last_start, free[0]


def _is_held(drain: Drain) -> bool:
    return any(map(is_futile, drain.blockers.values())) or (drain.phase is Phase.DRAINED and not drain.rollout)


def _waits_its_turn(row: DeferralRow) -> bool:
    return row.figures.get("limit") != 0 if row.kind in _IN_LINE else describe(blocker_of(row)).wait is Wait.BRIEF


def _places(state: State, pool: Pool, limits: list[Limit]) -> int:
    is_open = in_force.open_windows(state)
    ceilings = (limit for limit in limits if limit.kind in in_force.CEILINGS and limit.in_force(is_open))
    return min((in_force.size(pool, limit) for limit in ceilings), default=0)


def _domain_sizes(in_line: list[Node]) -> list[int]:
    """How many nodes wait in the present domain, and in each later one."""
    later = Counter(node.domain for node in in_line if node.deferral and node.deferral.kind == "domain")
    return [len(in_line) - later.total(), *(later[domain] for domain in sorted(later))]


def _change_before(state: State, limits: list[Limit], time: Instant) -> str:
    """Words a window that closes by then, or a budget that comes or goes."""
    is_open = in_force.open_windows(state)
    for window, until in sorted(state.stored.clock.windows_until, key=lambda pair: (pair[1], str(pair[0]))):
        for limit in limits if until <= time else ():
            if limit.kind is LimitKind.BUDGET and limit.during == window:
                verb = "is" if is_open[window] else "is not"
                return f"the budget {limit.nodes} {window} {verb} in force until {format_instant(until)}"
            if window in limit.outside and is_open[window]:
                return f"the window {window} is open until {format_instant(until)}"
    return ""
