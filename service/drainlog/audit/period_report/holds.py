"""Who held drains or kept them from starting, for how long, and what the held nodes cost meanwhile."""

from decimal import Decimal

from drainlog.audit.period_report.period import Period, seconds
from drainlog.audit.reports import Shown
from drainlog.store.database import Connection, query

_CLIPPED = "cluster = $1 AND greatest(since, $2) < least(until, $3) AND ($4::text IS NULL OR namespace = $4)"
_LASTED = "least(until, $3) - greatest(since, $2)"


def _held(by: str) -> str:
    """Selects how long each drain was held, and its price, for each value of the columns `by`. Overlaps count once."""
    return f"""
    SELECT held.*, hourly_price, (SELECT extract(epoch FROM sum(upper(s) - lower(s))) FROM unnest(spans) s) AS seconds
    FROM (
        SELECT {by}, range_agg(tstzrange(greatest(since, $2), least(until, $3))) AS spans
        FROM drainlog.blockers WHERE {_CLIPPED} GROUP BY {by}
    ) held LEFT JOIN drainlog.drains ON cluster = $1 AND id = disruption_id
    """


_COST = "sum(seconds * hourly_price) / 3600, coalesce(sum(seconds) FILTER (WHERE hourly_price IS NULL), 0)"
_ALL_HELD = f"SELECT coalesce(sum(seconds), 0), {_COST} FROM ({_held('disruption_id')}) drains"
# What has no namespace, such as a budget, is told apart by the policy of the node that it held.
_POLICIES = """
(SELECT DISTINCT ON (node) node, policy FROM drainlog.node_history
 WHERE cluster = $1 AND created_at <= $3 ORDER BY node, created_at DESC) policies USING (node)
"""
_HOLDER = "kind, namespace, name, CASE WHEN namespace IS NULL THEN policy END"
_HELD = f"""
SELECT {_HOLDER}, sum(seconds), {_COST}
FROM ({_held("kind, namespace, name, node, disruption_id")}) drains LEFT JOIN {_POLICIES} GROUP BY 1, 2, 3, 4
"""
# A node has one deferral at a time, so those never overlap.
_HOLDERS = f"""
WITH waits AS MATERIALIZED (
    SELECT kind, namespace, name, node, pod, sum({_LASTED}) AS lasted, false AS deferred
    FROM drainlog.blockers WHERE {_CLIPPED} GROUP BY 1, 2, 3, 4, 5
    UNION ALL
    SELECT kind, namespace, name, node, pod, sum({_LASTED}), true
    FROM drainlog.deferrals WHERE {_CLIPPED} GROUP BY 1, 2, 3, 4, 5)
SELECT {_HOLDER}, count(DISTINCT node COLLATE "C"), count(DISTINCT pod COLLATE "C"),
    (array_agg(pod ORDER BY lasted DESC, pod COLLATE "C") FILTER (WHERE pod IS NOT NULL))[1],
    coalesce(extract(epoch FROM sum(lasted) FILTER (WHERE deferred)), 0)
FROM waits LEFT JOIN {_POLICIES} GROUP BY 1, 2, 3, 4
"""


class Held(Shown):
    held_seconds: Decimal = Decimal(0)
    wasted: Decimal | None = Decimal(0)  # null if none of the held nodes has a price
    unpriced_seconds: Decimal = Decimal(0)  # the part of `held_seconds` that `wasted` leaves out


class Holder(Shown):
    kind: str
    namespace: str | None
    name: str | None
    policy: str | None  # of the held nodes, if the holder has no namespace
    nodes: int
    pods: int
    pod: str | None  # the one that was in the way longest
    deferred_seconds: Decimal
    held_seconds: Decimal
    wasted: Decimal | None
    unpriced_seconds: Decimal


def _held_of(time: Decimal, cost: Decimal | None, unpriced: Decimal) -> Held:
    return Held(seconds(time), None if cost is None else round(cost, 6), seconds(unpriced)) if time else Held()


async def read_held(conn: Connection, period: Period, namespace: str | None) -> Held:
    [row] = await query(conn, _ALL_HELD, *period.intervals, namespace)
    return _held_of(*row)


async def read_holders(conn: Connection, period: Period, namespace: str | None) -> list[Holder]:
    """Lists the holders, the longest first."""
    holds = {row[:4]: _held_of(*row[4:]) for row in await query(conn, _HELD, *period.intervals, namespace)}
    holders = []
    for row in await query(conn, _HOLDERS, *period.intervals, namespace):
        kind, where, name, policy, nodes, pods, pod, deferred = row
        held = holds.get((kind, where, name, policy)) or Held()
        times = seconds(deferred), held.held_seconds
        holders.append(Holder(kind, where, name, policy, nodes, pods, pod, *times, held.wasted, held.unpriced_seconds))
    return sorted(
        holders,
        key=lambda h: (-h.held_seconds - h.deferred_seconds, h.kind, h.namespace or h.policy or "", h.name or ""),
    )
