"""All that is on record about one drain. It comes from the tables and the node's own events, never from a fold."""

from datetime import datetime

import msgspec
from sqlalchemy import select

from drainlog.audit.entries import RECORD, read_entries
from drainlog.audit.explain.answer import Explanation
from drainlog.audit.explain.drains import explain_drain
from drainlog.audit.explain.moment import Moment
from drainlog.audit.listings import PodDisruption, list_pod_disruptions
from drainlog.audit.lookup import UnknownName
from drainlog.audit.reports import Disruption, Obstacle, Shown, obstacle, read_history, shown
from drainlog.audit.timeline import decision_text
from drainlog.model.actions import Action
from drainlog.model.base import Event
from drainlog.model.decisions import BlockerCleared, Decision, Evidence
from drainlog.model.facts import Kind
from drainlog.model.inputs import Answered, Outcome, Removed
from drainlog.model.rows import BlockerRow, DrainRow
from drainlog.model.units import Instant, to_datetime, to_instant
from drainlog.rules.actions import spec_of
from drainlog.store import schema
from drainlog.store.database import Connection
from drainlog.store.log import position_at
from drainlog.store.selects import fetch

MAX_DECISIONS = 1000  # at a time
MAX_PODS = 2000  # of one drain; a node holds a few hundred at most

_MAX_EVENTS = 5000
_POD_GONE = f"{Kind.POD}.removed"
_NEAREST_DRAINS = 1000
_NODE_EVENTS = f"""
SELECT {RECORD} FROM drainlog.events WHERE cluster = $1 AND node = $2 AND position BETWEEN $3 AND $4 AND type = ANY($5)
ORDER BY position LIMIT {_MAX_EVENTS}
"""


class DrainedPod(PodDisruption):
    gone_at: datetime | None  # None while it terminates, and once the log has been pruned


class DrainDecision(Shown):
    position: int
    at: datetime
    type: str
    subject: str | None
    rule: str
    evidence: Evidence
    text: str
    tone: str
    outcome: str | None  # of an action that has been answered
    message: str | None


class Dossier(Shown):
    drain: Disruption
    explanation: Explanation
    blockers: list[Obstacle]
    pods: list[DrainedPod]
    decisions: list[DrainDecision]
    more_decisions_after: int | None


async def read_dossier(conn: Connection, cluster: str, drain_id: int, now: Instant, after: int = 0) -> Dossier:
    async with conn.transaction(isolation="repeatable_read"):
        moment = await Moment.open(conn, cluster, now, None)
        found = await read_history(conn, cluster, limit=1, id=drain_id)
        if not found:
            ids = select(schema.drains.c.id).where(schema.drains.c.cluster == cluster)
            newest = await fetch(conn, ids.order_by(schema.drains.c.id.desc()).limit(_NEAREST_DRAINS))
            raise UnknownName("drain", str(drain_id), (str(other) for (other,) in newest))
        [row] = await moment.rows(DrainRow, id=drain_id)
        explanation = Explanation(f"node/{row.node}", to_datetime(moment.at))
        await explain_drain(moment, explanation, row)
        if moment.note and row.ended_at is None:
            explanation.add("As of", moment.note)
        blockers = [obstacle(blocker) for blocker in await moment.rows(BlockerRow, disruption_id=drain_id)]
        last = await _last_position(moment, row)
        decisions = await _decisions(moment, row, max(after + 1, row.id), last)
        more = decisions[MAX_DECISIONS - 1].position if len(decisions) > MAX_DECISIONS else None
        return Dossier(found[0], explanation, blockers, await _pods(moment, row, last), decisions[:MAX_DECISIONS], more)


async def _last_position(moment: Moment, row: DrainRow) -> int:
    """The drain's last position: before the node's next drain, which may start in the batch that ends this one."""
    drains = schema.drains.c
    later = select(drains.id).where(drains.cluster == moment.cluster, drains.node == row.node, drains.id > row.id)
    return min((other - 1 for (other,) in await fetch(moment.conn, later)), default=moment.position)


async def _pods(moment: Moment, row: DrainRow, last: int) -> list[DrainedPod]:
    pods = await list_pod_disruptions(moment.conn, moment.cluster, limit=MAX_PODS, disruption_id=row.id)
    if not pods:
        return []
    first = await position_at(moment.conn, moment.cluster, to_instant(pods[-1].at) - 1)
    removals = await read_entries(moment.conn, _NODE_EVENTS, moment.cluster, row.node, first, last, [_POD_GONE])
    gone = {entry.event.uid: to_datetime(entry.at) for entry in removals if isinstance(entry.event, Removed)}
    return [shown(DrainedPod, pod, gone_at=gone.get(pod.pod_uid)) for pod in reversed(pods)]


async def _decisions(moment: Moment, row: DrainRow, first: int, last: int) -> list[DrainDecision]:
    table = schema.decisions.c
    statement = select(table.position, table.at, table.type, table.subject, table.rule, table.evidence).where(
        table.cluster == moment.cluster, table.node == row.node, table.position.between(first, last)
    )
    if row.ended_at is not None:
        statement = statement.where(table.at <= to_datetime(row.ended_at))
    rows = await fetch(moment.conn, statement.order_by(table.position).limit(MAX_DECISIONS + 1))
    types = [Answered.TYPE, *{found["type"] for found in rows}]
    entries = await read_entries(moment.conn, _NODE_EVENTS, moment.cluster, row.node, first, last, types)
    events = {entry.position: entry.event for entry in entries}
    outcomes: dict[int, Outcome] = {e.action: e.outcome for e in events.values() if isinstance(e, Answered)}
    decisions = []
    for position, at, kind, subject, rule, evidence in rows:
        text, tone = _words(events.get(position), to_instant(at)) or (f"{kind} {subject or ''}".strip(), "minor")
        figures, outcome = msgspec.json.decode(evidence, type=Evidence), outcomes.get(position)
        result, message = (str(outcome.result), outcome.message or None) if outcome else (None, None)
        decisions.append(DrainDecision(position, at, kind, subject, rule, figures, text, tone, result, message))
    return decisions


def _words(event: Event | None, at: Instant) -> tuple[str, str] | None:
    """A decision's text and style, or None if pruning has removed its event."""
    if isinstance(event, Action):
        return spec_of(event).text(event), spec_of(event).tone or ""
    if isinstance(event, BlockerCleared):
        kind, namespace, pod, name = event.blocker.split("/", 3)
        return f"no longer held by {f'{namespace}/{pod}: ' if pod else ''}{kind} {name}".strip(), "minor"
    if isinstance(event, Decision):
        return decision_text(msgspec.structs.replace(event, evidence={}), at)  # the evidence is shown beside it
    return None
