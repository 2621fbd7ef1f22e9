"""Works out the table rows again from stored events."""

from dataclasses import dataclass

from msgspec.structs import replace

from drainlog.errors import BadInput
from drainlog.model.log import GENESIS, Record, link, unseal
from drainlog.model.rows import Deletion, Row
from drainlog.state.cluster import State
from drainlog.state.fold import apply
from drainlog.state.missing import missing_rows
from drainlog.state.projection import drop_rows, take_rows
from drainlog.state.rollouts import rollout_row
from drainlog.state.stalls import stall_rows
from drainlog.store.log import Checkpoint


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
