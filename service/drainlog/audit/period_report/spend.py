"""What the nodes cost in a period, and at each end of it. It also puts a saving in proportion."""

from decimal import Decimal

from drainlog.audit.period_report.period import Period, seconds
from drainlog.audit.period_report.prices import former_prices
from drainlog.audit.reports import Shown
from drainlog.model.units import HOUR, MONEY, to_datetime, to_instant
from drainlog.store.database import Connection, query

HOURS_A_MONTH = 730  # a twelfth of a year, as clouds count it


def _total(amount: str, weight: str, nodes: str) -> str:
    """Sums an amount over those nodes, and the weight of the unpriced ones. The sum is null if all are unpriced."""
    return f"""
    CASE WHEN bool_or({nodes}) THEN round(sum({amount}) FILTER (WHERE {nodes}), 6) ELSE 0 END,
    coalesce(sum({weight}) FILTER (WHERE {nodes} AND hourly_price IS NULL), 0)
    """


_ALIVE = "since <= {0} AND (until IS NULL OR until > {0})"
# A node's life is cut at each change of its price.
_SPEND = f"""
WITH former AS (SELECT * FROM unnest($4::text[], $5::timestamptz[], $6::bigint[]) AS former(node_uid, until, price)),
nodes AS (
    SELECT * FROM drainlog.node_history
    WHERE cluster = $1 AND created_at <= $3 AND (removed_at IS NULL OR removed_at > $2)),
spans AS (
    SELECT coalesce(lag(until) OVER (PARTITION BY node_uid ORDER BY until), created_at) AS since, until, hourly_price
    FROM (SELECT node_uid, created_at, removed_at AS until, hourly_price FROM nodes UNION ALL
          SELECT node_uid, created_at, until, price::numeric / {MONEY} FROM former JOIN nodes USING (node_uid)
          WHERE until > created_at AND (removed_at IS NULL OR until < removed_at)) ends)
SELECT {_total("hourly_price * lived / 3600", "lived", "lived > 0")},
    {_total("hourly_price", "1", _ALIVE.format("$2"))}, {_total("hourly_price", "1", _ALIVE.format("$3"))}
FROM spans, LATERAL (SELECT extract(epoch FROM least(until, $3) - greatest(since, $2)) AS lived) clipped
"""


class Bill(Shown):
    """An amount covers the nodes that have a price, and is null if none has."""

    spend: Decimal | None
    unpriced_node_seconds: Decimal
    hourly_before: Decimal | None
    unpriced_nodes_before: int
    hourly_after: Decimal | None
    unpriced_nodes_after: int
    saved_share: Decimal | None  # of the spend and the saving together, from 0 to 1
    saved_monthly: Decimal | None  # at the period's pace


async def read_bill(conn: Connection, period: Period, saved: Decimal | None) -> Bill:
    former = await former_prices(conn, period)
    columns = [uid for uid, _ in former], [to_datetime(until) for _, until in former], list(former.values())
    [(spend, unpriced, *rates)] = await query(conn, _SPEND, *period.intervals, *columns)
    share = monthly = None
    if saved is not None and spend is not None:
        share = round(saved / (spend + saved), 6) if saved else Decimal(0)
        monthly = round(saved * HOURS_A_MONTH * HOUR / (to_instant(period.until) - to_instant(period.since)), 6)
    before, unpriced_before, after, unpriced_after = rates
    return Bill(spend, seconds(unpriced), before, unpriced_before, after, unpriced_after, share, monthly)
