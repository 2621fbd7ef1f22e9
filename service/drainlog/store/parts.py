"""When a cluster's log moves on to a new partition, and which checkpoints are kept."""

from contextlib import suppress
from typing import NamedTuple

import asyncpg

from drainlog.model.units import DAY, SECOND, Duration, Instant
from drainlog.store.database import Connection
from drainlog.store.instants import as_instant
from drainlog.store.log import first_position

MAX_PART_EVENTS = 5_000_000
MIN_PART_AGE: Duration = DAY
# A query locks every partition that it cannot rule out, so a log that is never pruned must not gain
# one a day for years. A partition stays open until it spans this fraction of the log, inverted.
PARTS_PER_LOG_AGE = 32
PARTS_PER_RETENTION = 8  # only whole partitions are pruned, so each must be small beside the retention
SEEK_EVENTS = 100_000  # a checkpoint is kept in each such stretch, which takes a few seconds to fold

_FIRST_PART_LOCK_WAIT: Duration = 3 * SECOND
_NEXT_PART_LOCK_WAIT: Duration = 50

_CURRENT = "SELECT part, relation FROM drainlog.log_parts WHERE cluster = $1 ORDER BY part DESC LIMIT 1"
_BEGAN = f"SELECT {as_instant('at')} FROM drainlog.events WHERE cluster = $1 AND part = $2 ORDER BY position LIMIT 1"
_START = "SELECT drainlog.start_part($1, $2)"
_THIN = """
DELETE FROM drainlog.checkpoints c
WHERE cluster = $1
  AND NOT EXISTS (SELECT FROM drainlog.log_parts p WHERE p.cluster = $1 AND p.part = c.position + 1)
  AND position NOT IN (
      SELECT min(position) FROM drainlog.checkpoints WHERE cluster = $1
      GROUP BY floor(log(2, greatest($2 - position, 0) + 1)))
  AND position NOT IN (SELECT min(position) FROM drainlog.checkpoints WHERE cluster = $1 GROUP BY position / $3)
  AND position NOT IN (SELECT max(position) FROM drainlog.checkpoints WHERE cluster = $1 GROUP BY version)
"""


class Part(NamedTuple):
    first_position: int
    relation: str


async def current_part(conn: Connection, cluster: str) -> Part:
    """The partition that takes new events. It is made if the cluster has none."""
    row = await conn.fetchrow(_CURRENT, cluster)
    return Part._make(row) if row else await start_part(conn, cluster, 0, _FIRST_PART_LOCK_WAIT)


async def start_part(conn: Connection, cluster: str, head: int, lock_wait: Duration) -> Part:
    return Part(head + 1, await conn.fetchval(_START, cluster, lock_wait))


def least_part_age(retention: Duration | None) -> Duration:
    return MIN_PART_AGE if retention is None else min(MIN_PART_AGE, retention // PARTS_PER_RETENTION)


async def part_after_checkpoint(
    conn: Connection, cluster: str, part: Part, position: int, at: Instant, retention: Duration | None
) -> Part:
    """Starts a new partition if `part` is old or large. If a lock is in the way, the next checkpoint tries again."""
    began = await conn.fetchval(_BEGAN, cluster, part.first_position)
    if began is None:
        return part
    log_began = await conn.fetchval(_BEGAN, cluster, await first_position(conn, cluster))
    old = at - began >= max(least_part_age(retention), (at - (log_began or began)) // PARTS_PER_LOG_AGE)
    if old or position - part.first_position + 1 >= MAX_PART_EVENTS:
        with suppress(asyncpg.LockNotAvailableError):
            return await start_part(conn, cluster, position, _NEXT_PART_LOCK_WAIT)
    return part


async def thin_checkpoints(conn: Connection, cluster: str, head: int) -> None:
    """Deletes checkpoints, except the first of each partition, stretch and doubling of the distance to the head.

    The last of each version stays too, since replay needs the one from which an upgraded leader started.
    """
    await conn.execute(_THIN, cluster, head, SEEK_EVENTS)
