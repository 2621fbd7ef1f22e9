"""Works out the state and the table rows again from stored events."""

import zlib
from collections.abc import AsyncIterator, Iterator
from dataclasses import dataclass
from itertools import groupby
from operator import attrgetter

from msgspec.structs import replace

from drainlog.errors import BadInput
from drainlog.model.log import GENESIS, Record, link, unseal
from drainlog.model.rows import Deletion, Row
from drainlog.state import checkpoint
from drainlog.state.cluster import State
from drainlog.state.fold import apply
from drainlog.state.missing import missing_rows
from drainlog.state.projection import drop_rows, take_rows
from drainlog.state.rollouts import rollout_row
from drainlog.state.stalls import stall_rows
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


@dataclass
class Chain:
    """Follows the hash chain, and refuses an event that does not belong next."""

    position: int
    hash: bytes

    @classmethod
    def after(cls, start: Checkpoint | None) -> "Chain":
        return cls(start.position, start.hash) if start else cls(0, GENESIS)

    def follow(self, record: Record) -> None:
        if record.position != self.position + 1:
            raise BadInput(f"the hash chain is broken: event {self.position + 1} is missing.")
        if link(self.hash, record) != record.hash:
            raise BadInput(f"the hash chain is broken: event {record.position} does not match its hash.")
        self.position, self.hash = record.position, record.hash

    def end_at(self, position: int, last_hash: bytes) -> None:
        if (self.position, self.hash) != (position, last_hash):
            raise BadInput(f"the hash chain is broken: it does not lead to event {position}, where the log ends.")


def fold_batch(state: State, chain: Chain, batch: list[Record]) -> list[Row | Deletion]:
    """Applies a batch to the state, and returns the rows that the leader committed with it."""
    for record in batch:
        chain.follow(record)
        try:
            apply(state, unseal(record))
        except (LookupError, ValueError, TypeError, AttributeError, OverflowError) as error:
            raise BadInput(f"event {record.position} does not fit the state before it: {error!r}.") from None
    return take_rows(state)


def held_rows(state: State) -> list[Row | Deletion]:
    """The rows of what is live or under way. With a checkpoint, they stand in for the events before it."""
    drop_rows(state)
    memory = state.stored
    rows: list[Row | Deletion] = [
        *memory.watches.stale.values(),
        *memory.pools.policy_rows.values(),
        *memory.workloads.shortfalls.values(),
        *memory.stops.values(),
        *missing_rows(state),
        *stall_rows(state),
    ]
    rows += [replace(displaced.row) for displaced in memory.pods.displaced.values()]
    rows += [rollout_row(uid, rollout) for uid, rollout in memory.pools.rollouts.items() if state.open_rollout(uid)]
    state.outbox.nodes = dict.fromkeys(state.nodes)
    state.outbox.machines = {node.uid: node for node in state.nodes.values()}
    for node in (*state.departed.values(), *state.nodes.values()):
        if node.deferral:
            rows.append(node.deferral)
        if node.drain:
            rows += node.drain.blockers.values()
            state.outbox.drains[node.uid] = node
    return rows + take_rows(state)
