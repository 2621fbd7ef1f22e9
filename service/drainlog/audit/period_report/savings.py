"""What consolidation saved in a period.

Adding up each drain's saving until the end would count a node that goes every evening and is back every morning
seven times over by Sunday. So a pool's saving is capped by how much cheaper the pool still is.
"""

from collections import Counter, defaultdict
from decimal import Decimal
from itertools import pairwise
from typing import NamedTuple

from drainlog.audit.period_report.period import Period
from drainlog.model.units import HOUR, MONEY, Instant, Price, to_datetime, to_instant
from drainlog.store.database import Connection, query
from drainlog.store.instants import as_instant

# Removing an empty node saves its price, which older releases and other actors did not record as a saving.
_REMOVALS = f"""
SELECT policy, {as_instant("started_at")}, {as_instant("ended_at")},
    (coalesce(hourly_saving, CASE WHEN reason = 'Empty' OR hourly_price = 0 THEN hourly_price END) * {MONEY})::bigint
FROM drainlog.drains
WHERE cluster = $1 AND ended_at >= $2 AND ended_at < $3 AND reason IN ('Empty', 'Underutilized') AND phase = 'Done'
  AND coalesce(end_cause, '') NOT IN ('returned', 'emptied')
"""
_NODES = f"""
SELECT policy, {as_instant("created_at")}, {as_instant("removed_at")}, (hourly_price * {MONEY})::bigint
FROM drainlog.node_history WHERE cluster = $1 AND created_at < $3 AND (removed_at IS NULL OR removed_at >= $2)
"""


class Savings(NamedTuple):
    saved: Decimal | None  # None if nodes were removed, and the saving of none of them is known
    removals: int
    unpriced_removals: int
    unpriced_arrivals: int  # nodes that joined a pool after a saving, and may have undone it


class _Removal(NamedTuple):
    started: Instant
    ended: Instant
    saving: Price


class _Node(NamedTuple):
    created: Instant
    removed: Instant | None
    price: Price


async def read_savings(conn: Connection, period: Period) -> Savings:
    rows = await query(conn, _REMOVALS, *period.moments)
    pools: defaultdict[str | None, list[_Removal]] = defaultdict(list)
    for policy, started, ended, saving in rows:
        if saving is not None:
            pools[policy].append(_Removal(started, ended, saving))
    if not pools:
        return Savings(None if rows else Decimal(0), len(rows), len(rows), 0)

    earliest = to_datetime(min(removal.started for removals in pools.values() for removal in removals))
    first_saving = {policy: min(removal.ended for removal in removals) for policy, removals in pools.items()}
    nodes: defaultdict[str | None, list[_Node]] = defaultdict(list)
    unpriced_arrivals = 0
    for policy, created, removed, price in await query(conn, _NODES, period.cluster, earliest, period.until):
        if price is None:
            unpriced_arrivals += policy in pools and created >= first_saving[policy]
        else:
            nodes[policy].append(_Node(created, removed, price))
    total = sum(_saved(removals, nodes[policy], to_instant(period.until)) for policy, removals in pools.items())
    unpriced = len(rows) - sum(map(len, pools.values()))
    return Savings(round(Decimal(total) / (HOUR * MONEY), 6), len(rows), unpriced, unpriced_arrivals)


def _saved(removals: list[_Removal], nodes: list[_Node], until: Instant) -> int:
    """Returns one pool's saving, as price times milliseconds."""
    joining: Counter[Instant] = Counter()
    leaving: Counter[Instant] = Counter()
    for node in nodes:
        joining[node.created] += node.price
        leaving[until if node.removed is None else node.removed] += node.price
    ending: defaultdict[Instant, list[_Removal]] = defaultdict(list)
    for removal in removals:
        ending[removal.ended].append(removal)
    times = {*joining, *leaving, *ending, *(removal.started for removal in removals)}
    price_at: dict[Instant, Price] = {}  # of the pool, with any node that leaves at that moment
    total = price = expected = highest = 0
    for at, following in pairwise([*sorted(at for at in times if at < until), until]):
        price_at[at] = price + joining[at]
        price = price_at[at] - leaving[at]
        for removal in ending.get(at, ()):
            expected += removal.saving
            # Someone else's drain is dated by their clock, and may seem to start after it ended.
            highest = max(highest, price_at[min(removal.started, at)])
        total += max(0, min(expected, highest - price)) * (following - at)
    return total
