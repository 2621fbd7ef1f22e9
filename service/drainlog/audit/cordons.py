"""When `adoptCordonsAfter` runs out for cordoned nodes: it gives the rule what the tables hold."""

from collections.abc import Iterable

from sqlalchemy import select

from drainlog.model import names
from drainlog.model.policy import Mode
from drainlog.model.rows import NodeActivityRow, PolicyHistoryRow
from drainlog.model.units import Instant, parse_duration, to_datetime, to_instant
from drainlog.rules.reasons.cordoned import adopted_at
from drainlog.store import schema
from drainlog.store.database import Connection
from drainlog.store.selects import fetch


async def adoption_times(
    conn: Connection, cluster: str, nodes: Iterable[NodeActivityRow], policies: Iterable[PolicyHistoryRow], at: Instant
) -> dict[str, Instant]:
    """Gives the time, which may have passed, for each of the nodes whose policy and mode adopt its cordon."""
    waits = {row.policy_uid: row.settings.get("adoptCordonsAfter") for row in policies}
    cordoned = [node for node in nodes if node.cordoned_since is not None and waits.get(node.policy_uid or "")]
    if not cordoned:
        return {}
    drains, oldest = schema.disruptions.c, min(node.cordoned_since or 0 for node in cordoned)
    ended = select(drains.node, drains.actor, drains.ended_at).order_by(drains.id)
    ended = ended.where(drains.cluster == cluster, drains.ended_at.between(to_datetime(oldest), to_datetime(at)))
    own = {node: to_instant(end) if actor == names.DRAINLOG else 0 for node, actor, end in await fetch(conn, ended)}
    times = {}
    for node in cordoned:
        wait = parse_duration(str(waits[node.policy_uid or ""]))
        times[node.node] = adopted_at(Mode(node.mode), wait, node.cordoned_since, own.get(node.node, 0))
    return {node: time for node, time in times.items() if time is not None}
