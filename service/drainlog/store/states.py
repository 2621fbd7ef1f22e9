"""Rebuilds the state at a position of the log."""

import zlib
from collections.abc import AsyncIterator, Iterator
from itertools import groupby
from operator import attrgetter

from drainlog.errors import BadInput
from drainlog.model.log import GENESIS, Record, unseal
from drainlog.state import checkpoint
from drainlog.state.cluster import State
from drainlog.state.fold import apply
from drainlog.state.projection import drop_rows
from drainlog.store.database import Connection
from drainlog.store.log import Checkpoint, first_position, latest_checkpoint, read_records, reading_ahead

_CHUNK_BYTES = 64 * 1024


def expanded_sizes(stored: Checkpoint) -> Iterator[int]:
    """Verifies a checkpoint's version and checksum in little memory, and tells its size so far as it goes."""
    if stored.version > checkpoint.VERSION:
        raise BadInput(f"a checkpoint has version {stored.version}, which is a later release's. Upgrade drainlog.")
    inflater, size, cause = zlib.decompressobj(), 0, "it is cut short"
    try:
        for offset in range(0, len(stored.state), _CHUNK_BYTES):
            size += len(inflater.decompress(stored.state[offset : offset + _CHUNK_BYTES]))
            yield size
    except zlib.error as error:
        cause = str(error)
    if not inflater.eof:
        raise BadInput(f"the checkpoint at event {stored.position} is damaged: {cause}.")


def checkpoint_of(state: State, last_hash: bytes) -> Checkpoint:
    packed = checkpoint.compress(checkpoint.encode(state))
    return Checkpoint(state.stored.position, state.stored.now, checkpoint.VERSION, last_hash, packed)


async def nearest_state(conn: Connection, cluster: str, position: int | None) -> tuple[State, bytes]:
    """The last checkpoint at or before the position, or else the empty state, and the chain's hash there."""
    if stored := await latest_checkpoint(conn, cluster, position):
        return checkpoint.restore(stored.version, stored.state), stored.hash
    if await first_position(conn, cluster) > 1:
        raise BadInput("that time has been pruned from the log. `drainlog history` still lists its drains.")
    return State(), GENESIS


async def load_state(conn: Connection, cluster: str, upto: int | None = None) -> State:
    state, _ = await nearest_state(conn, cluster, upto)
    async with reading_ahead(read_records(conn, cluster, state.stored.position, upto)) as pages:
        async for page in pages:
            for record in page:
                if record.position != (due := state.stored.position + 1):
                    raise BadInput(f"event {due} is missing from the log. Run `drainlog replay`.")
                apply(state, unseal(record))
            drop_rows(state)
    return state


async def read_batches(conn: Connection, cluster: str, after: int, upto: int) -> AsyncIterator[list[list[Record]]]:
    """Yields the events in (after, upto] as pages of whole batches."""
    rest: list[Record] = []
    async for page in read_records(conn, cluster, after, upto):
        *whole, rest = [list(batch) for _, batch in groupby(rest + page, attrgetter("batch"))]
        yield whole
    if rest:
        yield [rest]
