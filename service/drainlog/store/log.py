"""Reads a cluster's log: its head, events and checkpoints."""

import asyncio
import re
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from itertools import repeat
from typing import NamedTuple, TypeVar

import msgspec

from drainlog.errors import BadInput
from drainlog.model.facts import Kind
from drainlog.model.log import Record
from drainlog.model.policy import Mode
from drainlog.model.storable import indexable
from drainlog.model.units import Instant
from drainlog.store.database import Connection, query
from drainlog.store.instants import as_instant, as_timestamp

T = TypeVar("T")

PAGE_EVENTS = 5000
MAX_CLUSTER_NAME_CHARS = 253

_MAX_POSITION = 2**63 - 1
_CLUSTER_NAME = re.compile(r"[A-Za-z0-9][A-Za-z0-9._:/@-]*")

_HEAD = f"""
SELECT epoch, position, hash, cursors, uid, {as_instant("seen_at")}, mode, log_id::text
FROM drainlog.clusters WHERE cluster = $1
"""
_PARTS = """
SELECT part FROM drainlog.log_parts
WHERE cluster = $1 AND part <= $3
  AND part >= (SELECT coalesce(max(part), 0) FROM drainlog.log_parts WHERE cluster = $1 AND part - 1 <= $2)
ORDER BY part
"""
_RECORD = f"""
position, batch, {as_instant("at")}, type, version, coalesce(node, ''), coalesce(subject, ''), json_send(payload), hash
"""
_FIELDS = ", ".join(Record._fields)
_ARRAYS = ", ".join(f"array_agg({field})" for field in Record._fields)
# Materialized, lest the planner walk the whole log backwards in the hope of an early match.
_LAST_ABOUT = f"""
WITH about AS MATERIALIZED (SELECT * FROM drainlog.events WHERE subject = $2 AND cluster = $1)
SELECT {_RECORD} FROM about WHERE type = $3 AND position <= $4 ORDER BY position DESC LIMIT 1
"""
# For each subject, its last event of the type $3, and those of the type $4 that follow it.
_SINCE_LAST = f"""
WITH about AS MATERIALIZED (
    SELECT *, max(position) FILTER (WHERE type = $3) OVER (PARTITION BY subject) AS last FROM drainlog.events
    WHERE subject = ANY($2) AND cluster = $1 AND type IN ($3, $4) AND position <= $5)
SELECT {_RECORD} FROM about WHERE position >= coalesce(last, 0) ORDER BY position
"""
# The page is bounded by positions, not LIMIT: with no statistics on a young partition, Postgres
# may sort all of the remaining events for every page. It comes as one row of arrays, which Postgres
# can finish while the client is busy, where single rows would soon fill the socket.
_PAGE = f"""
WITH first AS MATERIALIZED (
    SELECT min(position) AS position FROM drainlog.events WHERE cluster = $1 AND part = $2 AND position > $3)
SELECT {_ARRAYS} FROM (
    SELECT {_RECORD} FROM drainlog.events WHERE cluster = $1 AND part = $2
    AND position BETWEEN (TABLE first) AND least((TABLE first) + $5::int - 1, $4) ORDER BY position
) AS page({_FIELDS})
"""
_CHECKPOINTS = f"position, {as_instant('at')}, version, hash, state FROM drainlog.checkpoints WHERE cluster = $1"
_CHECKPOINT = f"SELECT {_CHECKPOINTS} AND position <= $2 ORDER BY position DESC LIMIT 1"
_BEFORE_UPGRADES = f"SELECT DISTINCT ON (version) {_CHECKPOINTS} AND version < $2 ORDER BY version, position DESC"
# Where the events have been pruned, a checkpoint still tells how far the log had come.
_POSITION_AT = f"""
SELECT coalesce(
    (SELECT position FROM drainlog.events WHERE cluster = $1 AND at <= {as_timestamp("$2")}
     ORDER BY at DESC, position DESC LIMIT 1),
    (SELECT max(position) FROM drainlog.checkpoints WHERE cluster = $1 AND at <= {as_timestamp("$2")}),
    0)
"""


class UnknownCluster(BadInput):
    pass


class Head(NamedTuple):
    """Where a cluster's log ends, and what its leader last said. `seen_at` is by the database's clock."""

    epoch: int
    position: int
    hash: bytes
    cursors: dict[Kind, str]
    uid: str
    seen_at: Instant | None
    mode: Mode | None
    log_id: str


class Checkpoint(NamedTuple):
    position: int
    at: Instant
    version: int
    hash: bytes
    state: bytes


def _is_cluster_name(name: str) -> bool:
    return len(name) <= MAX_CLUSTER_NAME_CHARS and bool(_CLUSTER_NAME.fullmatch(name))


def check_cluster_name(cluster: str) -> None:
    if not _is_cluster_name(cluster):
        raise BadInput(
            f"{cluster[:MAX_CLUSTER_NAME_CHARS]!r} is not a cluster name. Use up to {MAX_CLUSTER_NAME_CHARS} "
            "letters, digits and . _ : / @ -, starting with a letter or digit."
        )


async def cluster_names(conn: Connection) -> list[str]:
    return [name for (name,) in await query(conn, "SELECT cluster FROM drainlog.clusters ORDER BY 1")]


async def name_for(conn: Connection, uid: str, preferred: list[str]) -> str:
    """The name under which a cluster was last recorded. For a new one: the first of these that is free, or its UID."""
    known = await query(conn, "SELECT cluster, uid FROM drainlog.clusters ORDER BY seen_at DESC NULLS LAST, cluster")
    taken = {name for name, _ in known}
    free = (name for name in preferred if name not in taken and _is_cluster_name(name))
    return next((name for name, its_uid in known if its_uid == uid), None) or next(free, uid)


async def read_head(conn: Connection, cluster: str) -> Head:
    check_cluster_name(cluster)
    rows = await query(conn, _HEAD, cluster)
    if not rows:
        known = ", ".join(await cluster_names(conn))
        advice = f"Give --cluster one of: {known}." if known else "It has none yet; `drainlog serve` records one."
        raise UnknownCluster(f"the database has no cluster named {cluster!r}. {advice}")
    epoch, position, last_hash, stored, uid, seen_at, mode, log_id = rows[0]
    cursors = msgspec.json.decode(stored, type=dict[str, str])
    known_cursors = {kind: cursors[kind] for kind in Kind if kind in cursors}
    return Head(epoch, position, last_hash, known_cursors, uid, seen_at, Mode(mode) if mode else None, log_id)


async def read_records(
    conn: Connection, cluster: str, after: int = 0, upto: int | None = None
) -> AsyncIterator[list[Record]]:
    """The events in (after, upto], in pages that may split a batch. The connection is free between pages."""
    upto = _MAX_POSITION if upto is None else upto
    for (part,) in await query(conn, _PARTS, cluster, after, upto):
        done = after  # anew for each, so that a row in the wrong partition shows up as damage
        while done < upto:
            [columns] = await query(conn, _PAGE, cluster, part, done, upto, PAGE_EVENTS)
            if columns[0] is None:
                break
            done = columns[0][-1]
            yield list(map(tuple.__new__, repeat(Record), zip(*columns, strict=True)))  # `_make`, with no Python call


@asynccontextmanager
async def reading_ahead(pages: AsyncIterator[T]) -> AsyncIterator[AsyncIterator[T]]:
    """Has Postgres work on the next page while the caller works on one. The connection is busy inside the block."""
    coming = asyncio.ensure_future(anext(pages, None))

    async def ahead() -> AsyncIterator[T]:
        nonlocal coming
        while (page := await coming) is not None:
            coming = asyncio.ensure_future(anext(pages, None))
            await asyncio.sleep(0)  # for it to send its query
            yield page

    try:
        yield ahead()
    finally:
        await asyncio.gather(coming, return_exceptions=True)  # to cancel a query would abort its transaction


async def latest_checkpoint(conn: Connection, cluster: str, at_or_before: int | None = None) -> Checkpoint | None:
    """Reads the last checkpoint, or the last one up to the position `at_or_before`."""
    rows = await query(conn, _CHECKPOINT, cluster, _MAX_POSITION if at_or_before is None else at_or_before)
    return Checkpoint._make(rows[0]) if rows else None


async def checkpoints_before_upgrades(conn: Connection, cluster: str, version: int) -> list[Checkpoint]:
    """The last checkpoint of each version below this one. The next release's first leader started from it."""
    return list(map(Checkpoint._make, await query(conn, _BEFORE_UPGRADES, cluster, version)))


async def position_at(conn: Connection, cluster: str, instant: Instant) -> int:
    """The last position recorded at or before `instant`; 0 if there is none."""
    [(position,)] = await query(conn, _POSITION_AT, cluster, instant)
    return int(position)


async def first_position(conn: Connection, cluster: str) -> int:
    """Where the log starts: 1 until it is pruned, even while it is empty."""
    [(position,)] = await query(conn, "SELECT min(part) FROM drainlog.log_parts WHERE cluster = $1", cluster)
    return int(position or 1)


async def has_event(conn: Connection, cluster: str, position: int, digest: bytes) -> bool:
    """Whether the log has come by way of the event with this position and hash. A pruned one is taken on trust."""
    statement = "SELECT FROM drainlog.events WHERE cluster = $1 AND position = $2 AND hash = $3"
    pruned = position < await first_position(conn, cluster)
    return pruned or bool(await query(conn, statement, cluster, position, digest))


async def positions_between(
    conn: Connection, cluster: str, head: Head, since: Instant | None, until: Instant | None
) -> tuple[int, int]:
    """`after` and `upto`, between which the log still has the events of that span."""
    start = await first_position(conn, cluster) - 1
    after = start if since is None else max(start, await position_at(conn, cluster, since - 1))
    return after, head.position if until is None else min(head.position, await position_at(conn, cluster, until))


async def checkpoint_position(conn: Connection, cluster: str) -> tuple[int, Instant] | None:
    """Where and when the last checkpoint was taken."""
    statement = f"SELECT position, {as_instant('at')} FROM drainlog.checkpoints WHERE cluster = $1 ORDER BY 1 DESC"
    rows = await query(conn, f"{statement} LIMIT 1", cluster)
    return (rows[0][0], rows[0][1]) if rows else None


async def last_record_about(conn: Connection, cluster: str, subject: str, event_type: str, upto: int) -> Record | None:
    rows = await query(conn, _LAST_ABOUT, cluster, indexable(subject), event_type, upto)
    return Record._make(rows[0]) if rows else None


async def records_since_observed(conn: Connection, cluster: str, nodes: list[str], upto: int) -> list[Record]:
    """Each node's last whole fact and its later changes of condition, in order. Pruning may have taken the fact."""
    types = f"{Kind.NODE}.observed", f"{Kind.NODE}.condition"
    return list(map(Record._make, await query(conn, _SINCE_LAST, cluster, list(map(indexable, nodes)), *types, upto)))


async def first_instant(conn: Connection, cluster: str) -> Instant | None:
    """The time of the log's first event. The cluster cannot be shown as it was before that."""
    first = await first_position(conn, cluster)
    return min([page[0].at async for page in read_records(conn, cluster, first - 1, first)], default=None)


async def log_bytes(conn: Connection, cluster: str) -> int:
    """The size of a cluster's events on disk, indexes included."""
    size = "pg_total_relation_size(to_regclass(format('drainlog.%I', relation)))"
    [(total,)] = await query(conn, f"SELECT sum({size}) FROM drainlog.log_parts WHERE cluster = $1", cluster)
    return int(total or 0)
