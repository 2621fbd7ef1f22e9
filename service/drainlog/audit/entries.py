"""Reads chosen events of the log, where the whole of it would take too long."""

from collections.abc import Collection

from drainlog.model.facts import Kind, PodFact
from drainlog.model.inputs import Removed
from drainlog.model.log import Entry, Record, unseal
from drainlog.state.cluster import State
from drainlog.state.fold import apply
from drainlog.state.projection import drop_rows
from drainlog.store.database import Connection, query
from drainlog.store.instants import as_instant

RECORD = f"""
position, batch, {as_instant("at")}, type, version, coalesce(node, ''), coalesce(subject, ''), json_send(payload), hash
"""

# The bounds are hidden from the planner, which would scan a whole partition for a tenth of it.
_BETWEEN = "drainlog.events WHERE cluster = $1 AND position > (SELECT $2::bigint) AND position <= (SELECT $3::bigint)"
# Each pod's last fact, and all events that are not a pod's fact or condition.
_NOT_SUPERSEDED = f"""
SELECT {RECORD} FROM drainlog.events WHERE cluster = $1 AND position = ANY(ARRAY(
    SELECT max(position) FROM {_BETWEEN} AND type <> '{Kind.POD}.condition'
    GROUP BY subject, CASE WHEN type <> '{Kind.POD}.observed' THEN position END))
"""
_ABOUT = f"SELECT {RECORD} FROM {_BETWEEN} AND subject = ANY($4)"


async def read_entries(conn: Connection, statement: str, *arguments: object) -> list[Entry]:
    """Runs a statement that selects `RECORD`."""
    return [unseal(Record._make(row)) for row in await query(conn, statement, *arguments)]


async def skim(conn: Connection, cluster: str, state: State, upto: int, workloads: Collection[str]) -> None:
    """Folds on to a position. Of the pods of other workloads it learns only where they are and what they need.

    Most events are steps in the lives of pods, and those are left out.
    """
    span = cluster, state.stored.position, upto
    last = await read_entries(conn, _NOT_SUPERSEDED, *span)
    pods = (*state.of(PodFact).values(), *(entry.event for entry in last if isinstance(entry.event, PodFact)))
    own = await read_entries(conn, _ABOUT, *span, [pod.subject() for pod in pods if pod.workload in workloads])
    gone = {entry.event.uid: entry.position for entry in last if isinstance(entry.event, Removed)}
    kept = (e for e in last if not (isinstance(e.event, PodFact) and e.position < gone.get(e.event.uid, 0)))
    for _, entry in sorted({entry.position: entry for entry in (*kept, *own)}.items()):
        apply(state, entry)
    drop_rows(state)
