"""The single writer of a cluster's log. Every write is conditional on the head that it last saw."""

import asyncio
from collections.abc import AsyncIterator, Callable, Iterable, Mapping
from contextlib import asynccontextmanager
from typing import Self

import asyncpg
import msgspec

from drainlog.errors import BadInput, Unreachable
from drainlog.model.facts import Kind
from drainlog.model.log import GENESIS, Entry, Record, seal
from drainlog.model.policy import Mode
from drainlog.model.rows import Deletion, Row
from drainlog.model.units import SECOND, Duration, Instant, to_datetime
from drainlog.store import parts
from drainlog.store.database import Connection, connect, describe, query, require_schema
from drainlog.store.election import SILENCE_LIMIT, Candidate
from drainlog.store.instants import as_timestamp
from drainlog.store.log import Head, check_cluster_name, has_event, read_head
from drainlog.store.tables import plan_changes

# For this long after the start of the last successful call, no time-out can have made another the leader.
LEASE: Duration = SILENCE_LIMIT - SECOND
CALL_TIMEOUT: Duration = LEASE

# An action follows its commit, so a commit must be on disk even where the server's default says otherwise.
_SESSION = f"""
SET idle_session_timeout = {SILENCE_LIMIT};
SET idle_in_transaction_session_timeout = {SILENCE_LIMIT};
SET statement_timeout = {SILENCE_LIMIT};
SET default_transaction_isolation = 'read committed';
SELECT set_config('synchronous_commit', 'on', false) WHERE current_setting('synchronous_commit') = 'off';
"""
# ON CONFLICT alone would wait for the transaction of a leader that is frozen.
_REGISTER = """
INSERT INTO drainlog.clusters (cluster, uid, epoch, position, hash, cursors)
SELECT $1, $2, 0, 0, $3, '{}' WHERE NOT EXISTS (SELECT FROM drainlog.clusters WHERE cluster = $1)
ON CONFLICT DO NOTHING
"""
_RAISE_EPOCH = "UPDATE drainlog.clusters SET epoch = epoch + 1, seen_at = clock_timestamp() WHERE cluster = $1"
_SET_EPOCH = "UPDATE drainlog.clusters SET epoch = $3 WHERE cluster = $1 AND epoch = $2"
_SERVER = """
SELECT concat(extract(epoch FROM pg_postmaster_start_time()), '/', oid)
FROM pg_database WHERE datname = current_database()
"""
_ADVANCE = """
UPDATE drainlog.clusters
SET position = $5, hash = $6, cursors = $7, mode = $8, other_leader = nullif($9, ''), seen_at = clock_timestamp()
WHERE cluster = $1 AND epoch = $2 AND position = $3 AND hash = $4
"""
SAVE_CHECKPOINT = f"""
INSERT INTO drainlog.checkpoints (cluster, position, at, version, hash, state)
VALUES ($1, $2, {as_timestamp("$3")}, $4, $5, $6) ON CONFLICT (cluster, position)
DO UPDATE SET at = excluded.at, version = excluded.version, hash = excluded.hash, state = excluded.state
"""
_EVENT_COLUMNS = ("cluster", "part", *Record._fields)


class LeadershipLost(Unreachable):
    """The session has ended, and its last write may or may not be committed. Open a new writer and reload the state."""


class Writer:
    """Writes a cluster's log, one call at a time. After a failure or cancellation all calls raise `LeadershipLost`."""

    head: Head  # set by `try_lead`, and moved by each write
    seen: Head | None = None  # where another leader had come to at the last `try_lead`
    server: str  # this run of this database, in which no two sessions can hold the leader's lock
    retention: Duration | None = None  # a short one makes for short partitions
    _led_from: int | None = None
    _out_of_room = False
    _marked: Head | None = None
    _part: parts.Part
    _candidate: Candidate

    def __init__(self, conn: Connection, cluster: str) -> None:
        self.cluster = cluster
        self._conn = conn
        self._turn = asyncio.Lock()
        self.other_leader: Callable[[], str] = lambda: ""  # one with another database; each write reports it

    @classmethod
    @asynccontextmanager
    async def open(cls, url: str, cluster: str, cluster_uid: str) -> AsyncIterator[Self]:
        """Connects as a standby, which leads once `try_lead` succeeds. Leaving the block hands leadership over."""
        check_cluster_name(cluster)
        async with connect(url) as conn:
            writer = cls(conn, cluster)
            await writer._register(url, cluster_uid)
            yield writer

    @property
    def connected(self) -> bool:
        """Whether its session, and so any lock, still lasts as far as is known."""
        return not self._conn.is_closed()

    @property
    def checkpoint_age(self) -> Duration:
        """How often to save a checkpoint at least, since a partition can end only at one."""
        return parts.least_part_age(self.retention)

    @property
    def led_in_vain(self) -> bool:
        """Whether it has become the leader, and then committed no event or found Postgres out of disk or memory."""
        return self._led_from is not None and (self._out_of_room or self._led_from == self.head.position)

    async def try_lead(self, mode: Mode = Mode.OBSERVE, *, able: bool = False) -> bool:
        """Tries to become the leader, without waiting. A standby must keep calling it to notice a frozen leader.

        Of the names that one cluster has in the database, only one at a time may have a leader above Observe.
        `able` says that this replica is known to reach the cluster.
        """
        async with self._call():
            if not await self._candidate.try_lock(mode, able):
                self.seen = await read_head(self._conn, self.cluster)
                return False
            if mode is not Mode.OBSERVE:
                await self._candidate.become_sole_actor()
            await self._conn.execute(_RAISE_EPOCH, self.cluster)
            self._part = await parts.current_part(self._conn, self.cluster)
            self.head = await read_head(self._conn, self.cluster)
            self._led_from = self.head.position
            return True

    async def raise_epoch(self, above: int) -> None:
        """Passes an epoch that the log has forgotten, or another log's. It also proves that this one still leads."""
        async with self._call():
            epoch = max(self.head.epoch, above + 1)
            if await self._conn.execute(_SET_EPOCH, self.cluster, self.head.epoch, epoch) != "UPDATE 1":
                raise ConnectionError("another leader has taken over, or the database was restored")
            self.head = self.head._replace(epoch=epoch)

    async def has_event(self, position: int, digest: bytes) -> bool:
        async with self._call():
            return await has_event(self._conn, self.cluster, position, digest)

    async def addresses(self) -> tuple[str | None, str | None, str | None]:
        """The address that it dialled, and the client's and the server's as Postgres sees them. None is a socket."""
        async with self._call():
            [(client, server)] = await self._conn.fetch("SELECT host(inet_client_addr()), host(inet_server_addr())")
            peer = self._conn._transport.get_extra_info("peername")  # type: ignore[attr-defined]
            return peer[0] if isinstance(peer, tuple) else None, client, server

    async def relief_offered(self) -> bool:
        async with self._call():
            return await self._candidate.relief_offered()

    async def outranked(self) -> bool:
        async with self._call():
            return await self._candidate.outranked()

    async def append(self, entries: list[Entry], rows: Iterable[Row | Deletion], cursors: Mapping[Kind, str]) -> None:
        """Commits events, rows and cursors, all or none. `cursors` replaces the stored ones, even of kinds it omits."""
        changes, cursors = plan_changes(rows), dict(cursors)
        async with self._call():
            for expected, entry in enumerate(entries, self.head.position + 1):
                if entry.position != expected:
                    raise ValueError(f"event {entry.position} was given where {expected} is due")
            records = seal(entries, self.head.hash)
            head = self.head._replace(cursors=cursors)
            await self._conn.execute("BEGIN")
            if records:
                head = head._replace(position=records[-1].position, hash=records[-1].hash)
            await self._advance(head)
            if records:
                await copy_records(self._conn, self.cluster, self._part, records)
            for statement, values in changes:
                await self._conn.execute(statement, self.cluster, values)
            await self._conn.execute("COMMIT")
            self.head = head

    async def heartbeat(self, cursors: Mapping[Kind, str] | None, mode: Mode) -> None:
        """Renews the lease in one round trip, and replaces the cursors if any are given."""
        async with self._call():
            head = self.head._replace(cursors=dict(self.head.cursors if cursors is None else cursors), mode=mode)
            await self._advance(head)
            self.head = head

    async def mark_checkpoint(self, at: Instant) -> Head:
        """Makes the head the place of the next checkpoint. The log may move on to a new partition there."""
        async with self._call():
            await self._advance(self.head)
            self._part = await parts.part_after_checkpoint(
                self._conn, self.cluster, self._part, self.head.position, at, self.retention
            )
            self._marked = self.head
            return self.head

    async def save_checkpoint(self, position: int, at: Instant, version: int, state: bytes) -> None:
        """Stores the state, byte for byte, at the place that was marked for it, or else at the head."""
        place, self._marked = self._marked or await self.mark_checkpoint(at), None
        async with self._call():
            if position != place.position:
                raise ValueError(f"a checkpoint at {position} was given while one is due at {place.position}")
            await self._conn.execute("BEGIN")
            await self._advance(self.head)
            await self._conn.execute(SAVE_CHECKPOINT, self.cluster, position, at, version, place.hash, state)
            await parts.thin_checkpoints(self._conn, self.cluster, position)
            await self._conn.execute("COMMIT")

    @asynccontextmanager
    async def _call(self) -> AsyncIterator[None]:
        """Runs one call, with a time limit. Any failure drops the session, which rolls back and frees the lock."""
        try:
            async with asyncio.timeout(CALL_TIMEOUT / SECOND), self._turn:
                if self._conn.is_closed():
                    raise ConnectionError("the session has ended")
                yield
        except BaseException as error:
            self._conn.terminate()
            self._out_of_room |= isinstance(error, asyncpg.InsufficientResourcesError)
            if isinstance(error, BadInput) or not isinstance(error, Exception):
                raise
            raise LeadershipLost(f"cannot write the log of cluster {self.cluster}: {describe(error)}") from error

    async def _register(self, url: str, uid: str) -> None:
        async with self._call():
            await self._conn.execute(_SESSION)
            await require_schema(self._conn, url)
            await self._conn.execute(_REGISTER, self.cluster, uid, GENESIS)
            [(cluster_id, bound_uid)] = await query(
                self._conn, "SELECT id, uid FROM drainlog.clusters WHERE cluster = $1", self.cluster
            )
            if bound_uid != uid:
                raise BadInput(
                    f"the name {self.cluster!r} belongs to the cluster whose kube-system UID is {bound_uid}, but this "
                    f"one's is {uid}. Check the kubeconfig, or give this cluster its own name with --cluster."
                )
            self.server = await self._conn.fetchval(_SERVER)
            self._candidate = Candidate(self._conn, cluster_id)
            await send_json_as_bytes(self._conn)

    async def _advance(self, to: Head) -> None:
        fence = (self.cluster, self.head.epoch, self.head.position, self.head.hash)
        cursors = msgspec.json.encode(to.cursors).decode()
        values = (to.position, to.hash, cursors, to.mode, self.other_leader())
        if await self._conn.execute(_ADVANCE, *fence, *values) != "UPDATE 1":
            raise ConnectionError(
                f"its head is no longer at epoch {self.head.epoch}, position {self.head.position}: "
                "another leader has taken over, or the database was restored"
            )


async def send_json_as_bytes(conn: Connection) -> None:
    """Makes the connection take and give `json` as bytes, which payloads already are. `jsonb` stays text."""
    await conn.set_type_codec("json", schema="pg_catalog", format="binary", encoder=bytes, decoder=bytes)


async def copy_records(conn: Connection, cluster: str, part: parts.Part, records: list[Record]) -> None:
    first = part.first_position
    moments = {at: to_datetime(at) for at in {record.at for record in records}}
    await conn.copy_records_to_table(
        part.relation,
        schema_name="drainlog",
        columns=_EVENT_COLUMNS,
        records=[
            (cluster, first, position, batch, moments[at], kind, version, node or None, subject or None, body, link)
            for position, batch, at, kind, version, node, subject, body, link in records
        ],
    )
