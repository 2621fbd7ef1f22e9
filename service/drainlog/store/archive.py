"""Exports a span of a log to a file, and imports one."""

from collections.abc import AsyncIterator, Callable, Iterator
from itertools import chain as concatenated
from pathlib import Path
from typing import NamedTuple

import msgspec

from drainlog.errors import BadInput
from drainlog.model.log import Record
from drainlog.model.rows import Row
from drainlog.model.units import MAX_INSTANT, Instant, format_instant
from drainlog.state.cluster import State
from drainlog.store.archive_file import End, Events, Header, History, check_expansion, damaged, read_frames, writing
from drainlog.store.database import Connection
from drainlog.store.instants import as_timestamp
from drainlog.store.loading import FinishedLog, load_log
from drainlog.store.log import Head, first_position, latest_checkpoint, positions_between, read_head, read_records
from drainlog.store.refold import Chain
from drainlog.store.states import checkpoint_of, expanded_sizes, load_state, read_batches
from drainlog.store.tables import ROW_CLASSES, select_json
from drainlog.store.upkeep import keep_from_pruning

_PAGE_ROWS = 2000

# A span's events and its checkpoint rebuild all that is under way at its start. These are the rows that were
# finished by then and still belong to it: the earlier parts of its drains, and the history of what was pruned.
_BOUNDS = f"""
WITH span AS (SELECT $2::bigint AS after, {as_timestamp("$3")} AS began, {as_timestamp("$4")} AS wanted),
d AS (
    SELECT id, node, node_uid, started_at FROM drainlog.drains, span
    WHERE cluster = $1 AND id <= after AND (ended_at IS NULL OR ended_at >= wanted OR id = ANY ($5)))
"""
_ENDED = "until BETWEEN wanted AND began"
_CARRIED = {
    "drains": "id IN (SELECT id FROM d)",
    "blockers": "until <= began AND disruption_id IN (SELECT id FROM d)",
    "pod_disruptions": "at <= began AND (at >= wanted OR disruption_id IN (SELECT id FROM d))",
    "decisions": "position <= after AND (at >= wanted OR position >= (SELECT min(id) FROM d WHERE d.node = t.node))",
    "node_history": "removed_at <= began AND (removed_at >= wanted OR node_uid IN (SELECT node_uid FROM d))",
    "rollouts": "ended_at BETWEEN wanted AND began",
    "deferrals": _ENDED,
    "shortfalls": _ENDED,
    "policy_history": "until <= began",
    "watch_gaps": "until <= began",
}


class Span(NamedTuple):
    cluster: str
    events: int
    since: Instant
    until: Instant


async def export_log(
    conn: Connection,
    cluster: str,
    path: Path,
    since: Instant | None = None,
    until: Instant | None = None,
    on_progress: Callable[[int, int], None] = lambda done, total: None,
) -> Span:
    await keep_from_pruning(conn, cluster)
    async with conn.transaction(isolation="repeatable_read", readonly=True):
        head = await read_head(conn, cluster)
        after, upto = await positions_between(conn, cluster, head, since, until)
        if upto <= after:
            raise await _nothing_to_export(conn, cluster, head)
        with writing(path) as write:
            state = await load_state(conn, cluster, after)
            start = checkpoint_of(state, await _hash_at(conn, cluster, after)) if after else None
            first, last = await _record(conn, cluster, after + 1), await _record(conn, cluster, upto)
            heard = max(last.at, head.seen_at or 0)
            ended_at = heard if until is None else until if upto < head.position else min(until, heard)
            write(Header(cluster, head.uid, ended_at, start))
            if start:
                async for history in _carried(conn, cluster, state, since or 0):
                    write(history)
            chain = Chain.after(start)
            async for batches in read_batches(conn, cluster, after, upto):
                for record in concatenated.from_iterable(batches):
                    chain.follow(record)
                write(Events(batches))
                on_progress(chain.position - after, upto - after)
            chain.end_at(upto, head.hash if upto == head.position else last.hash)
            write(End(upto, chain.hash))
    return Span(cluster, upto - after, first.at, ended_at)


async def _nothing_to_export(conn: Connection, cluster: str, head: Head) -> BadInput:
    if head.position < (first := await first_position(conn, cluster)):
        return BadInput(f"the log of cluster {cluster} has no events to export.")
    ends = [format_instant((await _record(conn, cluster, end)).at) for end in (first, head.position)]
    return BadInput(f"no event was recorded in that span. The log runs from {ends[0]} to {ends[1]}.")


async def _record(conn: Connection, cluster: str, position: int) -> Record:
    found = [page[0] async for page in read_records(conn, cluster, position - 1, position)]
    if not found:
        raise BadInput(f"event {position} is missing from the log. Run `drainlog replay`.")
    return found[0]


async def _hash_at(conn: Connection, cluster: str, position: int) -> bytes:
    if position < await first_position(conn, cluster) and (pruned := await latest_checkpoint(conn, cluster, position)):
        return pruned.hash
    return (await _record(conn, cluster, position)).hash


async def _carried(conn: Connection, cluster: str, state: State, wanted: Instant) -> AsyncIterator[History]:
    memory = state.stored
    # Drains that have ended, but to which the span may still add.
    lately = [drain.id for node in (*state.nodes.values(), *state.departed.values()) if (drain := node.last_drain)]
    lately += filter(None, (displaced.row.disruption_id for displaced in memory.pods.displaced.values()))
    for table, condition in _CARRIED.items():
        rows = f"SELECT {select_json(table)} FROM drainlog.{table} t, span WHERE cluster = $1 AND {condition}"
        cursor = await conn.cursor(f"{_BOUNDS} {rows}", cluster, memory.position, memory.now, wanted, lately)
        while page := await cursor.fetch(_PAGE_ROWS):
            yield History(table, f"[{','.join(row[0] for row in page)}]".encode())


def verify_archive(path: Path) -> Span:
    """Checks a whole archive and its hash chain. That is quick beside storing it, and needs no database."""
    archive = _Archive(path)
    for _ in archive.history():
        pass
    events, since = 0, archive.header.ended_at
    for batch in archive.batches():
        events, since = events + len(batch), min(since, batch[0].at)
    return Span(archive.header.cluster, events, since, archive.header.ended_at)


async def import_log(url: str, cluster: str, path: Path, on_events: Callable[[int], None] = lambda done: None) -> None:
    archive = _Archive(path)
    header, batches = archive.header, archive.batches(on_events)
    log = FinishedLog(f"imported:{header.uid}", batches, header.ended_at, header.start, archive.history())
    await load_log(url, cluster, log)


class _Archive:
    """Reads an archive in one pass. Call `history` first, then `batches`."""

    def __init__(self, path: Path) -> None:
        self._path, self._frames = path, read_frames(path)
        header = next(self._frames)
        if not isinstance(header, Header) or not 0 <= header.ended_at <= MAX_INSTANT:
            raise damaged(path, "it has no usable header")
        if start := header.start:
            for size in expanded_sizes(start):
                check_expansion(path, len(start.state), size)
        self.header = header
        self._frame = next(self._frames)

    def history(self) -> Iterator[list[Row]]:
        while isinstance(frame := self._frame, History):
            if frame.table not in _CARRIED:
                raise damaged(self._path, f"it has rows of an unknown table, {frame.table[:80]!r}")
            row_class = ROW_CLASSES[frame.table]
            try:
                yield msgspec.json.decode(frame.rows, type=list[row_class])  # type: ignore[valid-type]
            except (msgspec.DecodeError, UnicodeError) as error:
                raise damaged(self._path, f"a row of {frame.table}: {error}") from None
            self._frame = next(self._frames)

    def batches(self, on_events: Callable[[int], None] = lambda done: None) -> Iterator[list[Record]]:
        chain = Chain.after(self.header.start)
        after = chain.position
        while isinstance(frame := self._frame, Events):
            for batch in filter(None, frame.batches):
                for record in batch:
                    chain.follow(record)
                    if record.batch != batch[0].position or not 0 <= record.at <= self.header.ended_at:
                        raise damaged(self._path, f"event {record.position} is outside its batch or span")
                yield batch
            on_events(chain.position - after)
            self._frame = next(self._frames)
        if not isinstance(frame, End):
            raise damaged(self._path, "its parts are out of order")
        chain.end_at(frame.position, frame.hash)
