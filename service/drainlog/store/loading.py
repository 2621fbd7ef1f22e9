"""Stores a finished log, from a simulation or an archive, as a new cluster. All of it, or nothing."""

from collections.abc import Iterable
from typing import NamedTuple

import asyncpg

from drainlog.errors import BadInput, Unreachable
from drainlog.model.log import Record
from drainlog.model.rows import Deletion, Row
from drainlog.model.units import MINUTE, Duration, Instant
from drainlog.state import checkpoint
from drainlog.state.cluster import State
from drainlog.store import parts
from drainlog.store.database import Connection, connect, describe
from drainlog.store.instants import as_timestamp
from drainlog.store.log import Checkpoint, check_cluster_name
from drainlog.store.migrate import migrate
from drainlog.store.refold import Chain, fold_batch, held_rows
from drainlog.store.states import checkpoint_of
from drainlog.store.tables import write_rows
from drainlog.store.writer import SAVE_CHECKPOINT, copy_records, send_json_as_bytes

EVENTS_PER_COPY = 5000  # at least, since a batch is never split

_LOCK_WAIT: Duration = MINUTE  # for another log that is being loaded
_REGISTER = """
INSERT INTO drainlog.clusters (cluster, uid, epoch, position, hash, cursors) VALUES ($1, $2, 0, $3, $4, '{}')
ON CONFLICT DO NOTHING RETURNING id
"""
_ADVANCE = f"UPDATE drainlog.clusters SET position = $2, hash = $3, seen_at = {as_timestamp('$4')} WHERE cluster = $1"


class FinishedLog(NamedTuple):
    uid: str  # one that no real cluster has, so that `serve` refuses to continue the log
    batches: Iterable[list[Record]]
    ended_at: Instant | None = None  # up to when it speaks, if that is later than its last event
    start: Checkpoint | None = None
    history: Iterable[list[Row]] = ()  # from before the start; it is read before the batches


async def load_log(url: str, cluster: str, log: FinishedLog) -> None:
    check_cluster_name(cluster)
    await migrate(url)
    async with connect(url) as conn:
        await send_json_as_bytes(conn)
        try:
            async with conn.transaction():
                await _load(conn, cluster, log)
        except (asyncpg.DataError, asyncpg.IntegrityConstraintViolationError, asyncpg.ProgramLimitExceededError) as bad:
            raise BadInput(f"Postgres refused a value in the log: {describe(bad)}. Nothing was stored.") from None
        except (asyncpg.LockNotAvailableError, asyncpg.InsufficientResourcesError) as error:
            raise Unreachable(f"Postgres cannot take the log now: {describe(error)}. Nothing was stored.") from None


async def _load(conn: Connection, cluster: str, log: FinishedLog) -> None:
    start = log.start
    state = checkpoint.restore(start.version, start.state) if start else State()
    chain = Chain.after(start)
    if state.stored.position != chain.position:
        raise BadInput(f"the starting checkpoint is of event {state.stored.position}, not {chain.position}.")
    await conn.execute(f"SET LOCAL lock_timeout = {_LOCK_WAIT}")
    if not await conn.fetch(_REGISTER, cluster, log.uid, chain.position, chain.hash):
        raise BadInput(f"cluster {cluster!r} already has a log in this database. Give a new name with --cluster.")
    part = await parts.start_part(conn, cluster, chain.position, _LOCK_WAIT)
    for rows in log.history:
        await write_rows(conn, cluster, rows)
    if start:
        await conn.execute(SAVE_CHECKPOINT, cluster, *start)
        await write_rows(conn, cluster, held_rows(state))
    records: list[Record] = []
    changes: list[Row | Deletion] = []

    async def flush() -> None:
        await copy_records(conn, cluster, part, records)
        await write_rows(conn, cluster, changes)
        await conn.execute(_ADVANCE, cluster, chain.position, chain.hash, max(log.ended_at or 0, state.stored.now))
        del records[:], changes[:]

    saved_position, saved_at = chain.position, state.stored.now
    for batch in log.batches:
        records += batch
        changes += fold_batch(state, chain, batch)
        now, saved_at = state.stored.now, saved_at or state.stored.now
        if chain.position - saved_position >= checkpoint.events_between(state) or now >= saved_at + parts.MIN_PART_AGE:
            await flush()
            await conn.execute(SAVE_CHECKPOINT, cluster, *checkpoint_of(state, chain.hash))
            part = await parts.part_after_checkpoint(conn, cluster, part, chain.position, now, None)
            saved_position, saved_at = chain.position, now
        elif len(records) >= EVENTS_PER_COPY:
            await flush()
    await flush()
