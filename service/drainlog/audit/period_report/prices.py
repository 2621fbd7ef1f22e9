"""What nodes cost before an edit of them or of a policy changed it. `node_history` has only each node's last price."""

from drainlog.audit.entries import RECORD, read_entries
from drainlog.audit.explain.moment import Moment
from drainlog.audit.period_report.period import Period
from drainlog.model import names
from drainlog.model.facts import Kind, NodeFact, PolicyFact
from drainlog.model.inputs import Removed
from drainlog.model.policy import Mode
from drainlog.model.units import Instant, Price, to_instant
from drainlog.state.policies import Policies, price_of
from drainlog.store.database import Connection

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


async def former_prices(conn: Connection, period: Period) -> dict[tuple[str, Instant], Price]:
    """Each price by the node's UID and the time when it ceased to hold. One that was unknown is left out."""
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
