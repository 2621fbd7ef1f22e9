"""What a node waits for now. Its blocker names the nodes and pods that stood in the way when the wait began."""

from collections.abc import Collection
from typing import NamedTuple, TypeVar

from msgspec.structs import replace
from sqlalchemy import or_, select

from drainlog.model import names
from drainlog.model.blocker_catalogue import CEILINGS
from drainlog.model.blockers import blocker_of
from drainlog.model.decisions import Evidence, Phase
from drainlog.model.facts import NodeFact
from drainlog.model.log import unseal
from drainlog.model.policy import ROLLOUT_REASONS
from drainlog.model.rows import DeferralRow, DrainStateRow, MissingPodRow, StallRow
from drainlog.model.units import Instant, to_datetime
from drainlog.rules.limits.cooldowns import NAMED_NODES
from drainlog.rules.start.rollouts import exempt
from drainlog.state.cluster import State
from drainlog.state.drains import BY_CORDON
from drainlog.state.missing import missing_rows
from drainlog.state.projection import drain_state_row
from drainlog.store import schema
from drainlog.store.database import Connection
from drainlog.store.log import position_at, records_since_observed
from drainlog.store.missing import MISSING, blockers_by_policy
from drainlog.store.selects import fetch

W = TypeVar("W", DeferralRow, StallRow)
Recounts = dict[tuple[str, str], Evidence]  # figures, by the node that waits and the kind of its blocker

DOMAIN = "domain"  # a kind of blocker
RECOUNTED = (DOMAIN, MISSING, *CEILINGS)


class OpenRows(NamedTuple):
    drains: list[DrainStateRow]
    waits: list[DeferralRow]
    missing: list[MissingPodRow]


def open_rows(state: State) -> OpenRows:
    """What the tables held when this was the state."""
    nodes = [state.nodes[name] for name in sorted(state.nodes)]
    drains = [drain_state_row(state, node, node.drain) for node in nodes if node.drain]
    return OpenRows(drains, [node.deferral for node in nodes if node.deferral], missing_rows(state))


def recounted(row: W, found: Recounts) -> W:
    return replace(row, figures=row.figures | found.get((row.node, row.kind), {}))


async def recount(conn: Connection, cluster: str, at: Instant, rows: OpenRows) -> Recounts:
    """Gives the figures that have changed by `at`."""
    if not (waits := [row for row in rows.waits if row.kind in RECOUNTED]):
        return {}
    policies, lacking = await _of_live_nodes(conn, cluster, at, "policy"), blockers_by_policy(rows.missing)
    found: dict[tuple[str | None, str, str | None], Evidence] = {}
    for (policy, kind, name), row in {(policies.get(row.node), row.kind, row.name): row for row in waits}.items():
        if kind == MISSING:
            figures = blocker.figures if (blocker := lacking.get(name or "")) else {}
        elif kind == DOMAIN:
            own = [node for node in _unfinished(rows) if policies.get(node) == policy]
            domains = await domains_of(conn, cluster, at, own, str(row.figures["label"]))
            left = [node for node in own if domains.get(node, name or "") == (name or "")]
            figures = {"left": len(left), "nodes": tuple(left[:NAMED_NODES])} if left else {}
        else:
            drains = [each for each in rows.drains if policies.get(each.node) == policy]
            out = await _taking_places(conn, cluster, drains) | {m.node for m in rows.missing if m.policy == policy}
            # No table has the nodes that are not Ready, so these are named only if they are cause enough.
            enough = isinstance(limit := row.figures.get("limit"), int) and 0 < limit <= len(out)
            figures = {"usedNow": len(out), "outNow": tuple(sorted(out)[:NAMED_NODES])} if enough else {}
        found[policy, kind, name] = figures
    return {(row.node, row.kind): found[policies.get(row.node), row.kind, row.name] for row in waits}


def _unfinished(rows: OpenRows) -> list[str]:
    """The nodes that a rollout has yet to deal with in their domain. Those that drain come first."""
    drains = [row.node for row in sorted(rows.drains, key=lambda row: row.id) if row.reason in ROLLOUT_REASONS]
    waits = (row for row in rows.waits if row.reason in ROLLOUT_REASONS and row.kind != DOMAIN)
    return drains + sorted(row.node for row in waits if not exempt(blocker_of(row)))


async def _taking_places(conn: Connection, cluster: str, drains: list[DrainStateRow]) -> set[str]:
    """A proposed drain takes no place yet, and another's drain by cordon never does."""
    starts, theirs = schema.decisions.c, [row.id for row in drains if row.actor != names.DRAINLOG]
    by_cordon = select(starts.position).where(starts.cluster == cluster, starts.rule.in_(BY_CORDON))
    free = {position for (position,) in await fetch(conn, by_cordon.where(starts.position.in_(theirs)))}
    return {row.node for row in drains if row.phase != Phase.PROPOSED and row.id not in free}


async def domains_of(conn: Connection, cluster: str, at: Instant, nodes: Collection[str], label: str) -> dict[str, str]:
    """Each node's value of the label. Only the zone is in a table, so pruning may have taken a node's other labels."""
    if label == names.ZONE:
        return await _of_live_nodes(conn, cluster, at, "zone")
    records = await records_since_observed(conn, cluster, list(nodes), await position_at(conn, cluster, at))
    facts = (unseal(record).event for record in records)
    return {fact.name: fact.labels.get(label, "") for fact in facts if isinstance(fact, NodeFact)}


async def _of_live_nodes(conn: Connection, cluster: str, at: Instant, column: str) -> dict[str, str]:
    nodes, then = schema.node_history.c, to_datetime(at)
    live = select(nodes.node, nodes[column]).where(or_(nodes.removed_at.is_(None), nodes.removed_at > then))
    rows = await fetch(conn, live.where(nodes.cluster == cluster).order_by(nodes.created_at.desc()))
    return {node: value or "" for node, value in rows}  # of namesakes, the earliest that had not gone
