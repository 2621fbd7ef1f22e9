"""What the nodes cost in a period, and at each end of it. It also puts a saving in proportion."""

from decimal import Decimal

from drainlog.audit.entries import RECORD, read_entries
from drainlog.audit.explain.moment import Moment
from drainlog.audit.period_report.period import Period, seconds
from drainlog.audit.reports import Shown
from drainlog.model import names
from drainlog.model.facts import Kind, NodeFact, PolicyFact
from drainlog.model.inputs import Removed
from drainlog.model.policy import Mode
from drainlog.model.units import HOUR, MONEY, Instant, Price, to_datetime, to_instant
from drainlog.state.policies import Policies, price_of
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
_KINDS = (Kind.POLICY, Kind.POLICY_FILE, Kind.NODE_POOL)
_TYPES = [f"{kind}.{what}" for kind in _KINDS for what in ("observed", "removed")]
# All of a node that its price depends on. It is matched as text, since Postgres cannot parse JSON that has a NUL.
_PRICING = " || ".join(
    f"coalesce(substring(payload::text FROM '{pattern}'), '')"
    for pattern in ('"uid":"[^"]*', '"labels":[^}]*', f'"{names.HOURLY_PRICE}":"[^"]*')
)
_EDITS = f"""
WITH policies AS MATERIALIZED (
    SELECT * FROM drainlog.events WHERE cluster = $1
    AND subject = ANY(ARRAY(SELECT DISTINCT policy FROM drainlog.policy_history WHERE cluster = $1))),
nodes AS MATERIALIZED (
    SELECT *, {_PRICING} AS pricing FROM drainlog.events WHERE cluster = $1 AND type = '{Kind.NODE}.observed'
    AND subject = ANY(ARRAY(
        SELECT node FROM drainlog.node_history
        WHERE cluster = $1 AND created_at <= $3 AND (removed_at IS NULL OR removed_at > $2))))
SELECT {RECORD} FROM (
    SELECT *, '', true AS changed FROM policies WHERE type = ANY($4) UNION ALL
    SELECT *, pricing IS DISTINCT FROM lag(pricing) OVER (PARTITION BY subject ORDER BY position) FROM nodes
) edits WHERE changed ORDER BY position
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
    former = await _former_prices(conn, period)
    columns = [uid for uid, _ in former], [to_datetime(until) for _, until in former], list(former.values())
    [(spend, unpriced, *rates)] = await query(conn, _SPEND, *period.intervals, *columns)
    share = monthly = None
    if saved is not None and spend is not None:
        share = round(saved / (spend + saved), 6) if saved else Decimal(0)
        monthly = round(saved * HOURS_A_MONTH * HOUR / (to_instant(period.until) - to_instant(period.since)), 6)
    before, unpriced_before, after, unpriced_after = rates
    return Bill(spend, seconds(unpriced), before, unpriced_before, after, unpriced_after, share, monthly)


async def _former_prices(conn: Connection, period: Period) -> dict[tuple[str, Instant], Price]:
    """What nodes cost before an edit of them or of a policy changed it. `node_history` has only their last prices.

    Each is filed by the node's UID and the time when it ceased to hold. One that was unknown is left out.
    """
    since = to_instant(period.since)
    edits = await read_entries(conn, _EDITS, *period.intervals, _TYPES)
    if not edits or edits[-1].at <= since:
        return {}
    end = await Moment.open(conn, period.cluster, to_instant(period.record_end), None)
    starting = (await end.starting()).values()
    nodes = {fact.uid: fact for fact in starting if isinstance(fact, NodeFact)}
    facts = {fact.uid: fact for fact in starting if isinstance(fact, PolicyFact)}
    policies, found = Policies(list(facts.values()), Mode.MANAGE), dict[tuple[str, Instant], Price]()
    for edit in edits:
        event, before = edit.event, policies
        if isinstance(event, NodeFact):
            affected = [nodes[event.uid]] if event.uid in nodes else []
            nodes[event.uid] = event
        else:
            assert isinstance(event, PolicyFact | Removed)
            old, new = facts.pop(event.uid, None), event if isinstance(event, PolicyFact) else None
            facts |= {new.uid: new} if new else {}
            if _pricing(old) == _pricing(new):
                continue
            affected, policies = list(nodes.values()), Policies(list(facts.values()), Mode.MANAGE)
        for node in affected if edit.at > since else ():
            if (price := _price(node, before)) is not None and price != _price(nodes[node.uid], policies):
                found.setdefault((node.uid, edit.at), price)
    return found


def _price(node: NodeFact, policies: Policies) -> Price | None:
    return price_of(node, policies.governing(node.labels).settings)


def _pricing(fact: PolicyFact | None) -> object:
    return fact and (fact.selector, fact.error, fact.settings.offerings)
