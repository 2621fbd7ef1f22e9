"""When `adoptCordonsAfter` runs out for cordoned nodes, worked out from the tables."""

from collections.abc import Iterable

from sqlalchemy import select

from drainlog.model import names
from drainlog.model.policy import Mode
from drainlog.model.rows import NodeActivityRow, PolicyHistoryRow
from drainlog.model.units import Instant, parse_duration, to_datetime, to_instant
from drainlog.store import schema
from drainlog.store.database import Connection
from drainlog.store.selects import fetch


async def adoption_times(
    conn: Connection, cluster: str, nodes: Iterable[NodeActivityRow], policies: Iterable[PolicyHistoryRow], at: Instant
) -> dict[str, Instant]:
    """Gives the time, which may have passed, for each of the nodes whose policy and mode adopt its cordon."""
    waits = {row.policy_uid: row.settings.get("adoptCordonsAfter") for row in policies}
    cordons = {
        node.node: (node.cordoned_since, parse_duration(text) or 0)
        for node in nodes
        if node.cordoned_since is not None and node.mode != Mode.OBSERVE
        if isinstance(text := waits.get(node.policy_uid or ""), str)
    }
    if not cordons:
        return {}
    # The wait begins again if the node's last drain was drainlog's own.
    drains, oldest = schema.disruptions.c, min(since for since, _ in cordons.values())
    ended = select(drains.node, drains.actor, drains.ended_at).order_by(drains.id)
    ended = ended.where(drains.cluster == cluster, drains.ended_at.between(to_datetime(oldest), to_datetime(at)))
    restarts = {
        node: to_instant(end) if actor == names.DRAINLOG else 0 for node, actor, end in await fetch(conn, ended)
    }
    return {node: max(since, restarts.get(node, since)) + wait for node, (since, wait) in cordons.items()}
