"""Prunes a log: whole partitions, oldest first, so that it always starts at a checkpoint."""

import asyncio
from collections import deque
from typing import NamedTuple

import asyncpg

from drainlog.errors import Unreachable
from drainlog.model.decisions import Phase
from drainlog.model.units import DAY, SECOND, Duration, Instant
from drainlog.store.database import Connection, connect, describe, query, require_schema
from drainlog.store.instants import as_instant
from drainlog.store.log import latest_checkpoint, read_head
from drainlog.store.states import expanded_sizes

LOCK_WAIT: Duration = 30 * SECOND  # for queries and exports that are reading the log
LONGEST_HOLD: Duration = 7 * DAY  # by which an open drain delays pruning. The checkpoint and the tables carry it on

_LOCK = f"({int.from_bytes(b'drlp')}, id) FROM drainlog.clusters WHERE cluster = $1"
_PARTS = f"""
SELECT p.part, {as_instant("c.at")} FROM drainlog.log_parts p
LEFT JOIN drainlog.checkpoints c ON c.cluster = p.cluster AND c.position = p.part - 1
WHERE p.cluster = $1 ORDER BY p.part
"""
_UNDER_WAY = f"""
SELECT id, {as_instant("started_at")}, node FROM drainlog.drain_state
WHERE cluster = $1 AND phase <> '{Phase.DRAINED}' ORDER BY id
"""
# SKIP LOCKED, since the leader thins out checkpoints too, and a deadlock could end its term.
_FORGET = """
WITH parts AS (DELETE FROM drainlog.log_parts WHERE cluster = $1 AND part < $2)
DELETE FROM drainlog.checkpoints WHERE cluster = $1 AND position IN (
    SELECT position FROM drainlog.checkpoints WHERE cluster = $1 AND position < $2 - 1 FOR UPDATE SKIP LOCKED)
"""
# Found by name, so that a table is dropped even if an earlier run was cut off after forgetting or detaching it.
_TABLES_BEFORE = """
SELECT t.relname, 'events_' || c.id AS parent, i.inhdetachpending, pg_total_relation_size(t.oid) AS size
FROM drainlog.clusters c, pg_class t LEFT JOIN pg_inherits i ON i.inhrelid = t.oid
WHERE c.cluster = $1 AND t.relnamespace = 'drainlog'::regnamespace AND t.relkind = 'r'
  AND substring(t.relname FROM '^events_' || c.id || '_([0-9]+)$')::bigint < $2
ORDER BY t.oid
"""


class Pruned(NamedTuple):
    partitions: int
    events: int
    freed_bytes: int
    starts_at: Instant | None  # of the checkpoint at which the log now starts; None if it is whole
    held_by: str | None  # the node whose open drain kept more from being pruned


async def keep_from_pruning(conn: Connection, cluster: str) -> None:
    """Keeps the cluster's log from being pruned for as long as the connection lasts."""
    await read_head(conn, cluster)
    await query(conn, f"SELECT pg_advisory_lock_shared{_LOCK}", cluster)


async def prune(url: str, cluster: str, before: Instant, dry_run: bool = False) -> Pruned:
    """Drops the partitions that ended by `before`. It takes no lock that a leader's commit needs."""
    async with connect(url) as conn:
        await require_schema(conn, url)
        await read_head(conn, cluster)
        try:
            await conn.execute(f"SET lock_timeout = {LOCK_WAIT}")
            if not dry_run:
                await query(conn, f"SELECT pg_advisory_lock{_LOCK}", cluster)
            return await _prune(conn, cluster, before, dry_run)
        except asyncpg.InsufficientPrivilegeError:
            raise
        except asyncpg.LockNotAvailableError:
            raise Unreachable("a long query or an export is reading the log. Prune again when it has ended.") from None
        except asyncpg.PostgresError as error:
            raise Unreachable(f"cannot prune the log of cluster {cluster}: {describe(error)}") from None


async def _prune(conn: Connection, cluster: str, before: Instant, dry_run: bool) -> Pruned:
    parts, drains = await query(conn, _PARTS, cluster), await query(conn, _UNDER_WAY, cluster)
    if not parts:
        return Pruned(0, 0, 0, None, None)
    starts, held_by = [parts[0]], None
    for part in parts[1:]:
        first, at = part
        if at is None:  # its leader stopped before it had saved the checkpoint, so the log cannot start here
            continue
        if at > before:
            break
        holders = (node for drain, began, node in drains if drain < first or began < at)
        if at > before - LONGEST_HOLD and (held_by := next(holders, None)):
            break
        starts.append(part)
    first, starts_at = starts[-1]
    if len(starts) > 1 and (stored := await latest_checkpoint(conn, cluster, first - 1)):
        # It is about to be all that is left of those events. Restoring it would hold up the loop of `serve`.
        await asyncio.to_thread(deque, expanded_sizes(stored), 0)
    tables = await query(conn, _TABLES_BEFORE, cluster, first)
    if not dry_run:
        for part, _ in starts[1:]:
            await query(conn, _FORGET, cluster, part)
        for table, parent, pending, _ in tables:
            if pending is not None:
                how = "FINALIZE" if pending else "CONCURRENTLY"
                await conn.execute(f"ALTER TABLE drainlog.{parent} DETACH PARTITION drainlog.{table} {how}")
            await conn.execute(f"DROP TABLE drainlog.{table}")
    return Pruned(len(tables), first - starts[0][0], sum(table["size"] or 0 for table in tables), starts_at, held_by)
