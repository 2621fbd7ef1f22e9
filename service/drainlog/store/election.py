"""Elects one leader per cluster with an advisory lock, and takes it from a leader that falls silent."""

import time
from contextlib import suppress

import asyncpg

from drainlog.errors import BadInput
from drainlog.model.policy import Mode
from drainlog.model.units import SECOND, Duration
from drainlog.store.database import Connection

SILENCE_LIMIT: Duration = 8 * SECOND  # a leader or standby that is silent for this long loses its session
DEFERENCE: Duration = SECOND  # how long a standby leaves the lock to one of a higher rank

_LOCK_CLASS = int.from_bytes(b"drlg")
_HOLDER = f"""
FROM drainlog.clusters c JOIN pg_locks l ON l.objid = c.id::oid
WHERE c.id = $1 AND l.locktype = 'advisory' AND l.classid = {_LOCK_CLASS} AND l.objsubid = 2 AND l.granted
  AND l.database = (SELECT oid FROM pg_database WHERE datname = current_database())
"""
# A standby shows its rank by a shared lock of this class plus that rank.
_RANK_LOCK_CLASS = int.from_bytes(b"drr\0")
_OTHERS_RANKS = f"""
SELECT classid::bigint - {_RANK_LOCK_CLASS} FROM pg_locks
WHERE locktype = 'advisory' AND classid::bigint >> 8 = {_RANK_LOCK_CLASS >> 8} AND objid = $1::int::oid AND objsubid = 2
  AND pid <> pg_backend_pid() AND database = (SELECT oid FROM pg_database WHERE datname = current_database())
"""
_ACTOR_LOCK_CLASS = int.from_bytes(b"drla")
_ACTOR_LOCK_WAIT: Duration = SECOND  # a session that is ending frees its locks one by one
_SAME_CLUSTER = "FROM drainlog.clusters WHERE uid = (SELECT uid FROM drainlog.clusters WHERE id = {:d})"
_SIGN_OF_LIFE = "concat_ws(' ', l.pid, c.epoch, c.position, c.seen_at)"


async def lock_out_leaders(conn: Connection, cluster: str) -> bool:
    """Takes the leader's lock, if it is free, for as long as the connection lasts."""
    statement = f"SELECT pg_try_advisory_lock({_LOCK_CLASS}, id) FROM drainlog.clusters WHERE cluster = $1"
    return bool(await conn.fetchval(statement, cluster))


class Candidate:
    def __init__(self, conn: Connection, cluster_id: int) -> None:
        self._conn = conn
        self._cluster_id = cluster_id
        self._last_sign: str | None = ""  # None while nobody leads
        self._last_sign_seconds = 0.0
        self._rank = 0
        self._shown: int | None = None

    async def try_lock(self, mode: Mode, able: bool) -> bool:
        """Tries for the leader's lock. Standbys rank by mode, since a lower one cancels drains, and then by `able`."""
        self._rank = 2 * list(Mode).index(mode) + able
        unchanged = await self._watch_leader()
        due = self._last_sign is None and unchanged >= DEFERENCE
        outranked = not due and any(rank > self._rank for rank in await self._others_ranks())
        take = "SELECT pg_try_advisory_lock($1, $2)"
        leads = not outranked and bool(await self._conn.fetchval(take, _LOCK_CLASS, self._cluster_id))
        await self._show(None if leads else self._rank)
        return leads

    async def relief_offered(self) -> bool:
        """Whether a standby can reach the cluster, in this mode or a higher one."""
        return any(rank % 2 and rank >= self._rank for rank in await self._others_ranks())

    async def outranked(self) -> bool:
        """Whether a standby can reach the cluster, in a higher mode."""
        return any(rank % 2 and rank > self._rank | 1 for rank in await self._others_ranks())

    async def _others_ranks(self) -> list[int]:
        return [rank for (rank,) in await self._conn.fetch(_OTHERS_RANKS, self._cluster_id)]

    async def _show(self, rank: int | None) -> None:
        if rank != self._shown:
            for function, which in (("pg_advisory_lock_shared", rank), ("pg_advisory_unlock_shared", self._shown)):
                if which is not None:
                    await self._conn.execute(f"SELECT {function}($1, $2)", _RANK_LOCK_CLASS + which, self._cluster_id)
            self._shown = rank

    async def become_sole_actor(self) -> None:
        """Locks out the cluster's other names, which would remove this one's marks and spend its budgets again."""
        names = _SAME_CLUSTER.format(self._cluster_id)
        try:
            await self._conn.execute(
                f"SET LOCAL lock_timeout = {_ACTOR_LOCK_WAIT}; "
                f"SELECT pg_advisory_lock({_ACTOR_LOCK_CLASS}, (SELECT min(id) {names}))"
            )
        except asyncpg.LockNotAvailableError:
            other = await self._conn.fetchval(
                f"SELECT cluster {names} AND id <> $1 ORDER BY mode = 'Observe', seen_at DESC NULLS LAST",
                self._cluster_id,
            )
            if other is None:
                raise
            raise BadInput(
                f"drainlog already acts on this cluster under the name {other!r}. "
                "Pass that name with --cluster to stand by for it, or run with --mode observe."
            ) from None

    async def _watch_leader(self) -> Duration:
        """Gives the time for which the leader has been silent, or absent, and drops one that is silent for too long.

        Postgres drops an idle session itself, but no time-out ends one that froze inside a COPY or a prepare.
        """
        asked = time.monotonic()
        sign = await self._conn.fetchval(f"SELECT {_SIGN_OF_LIFE} {_HOLDER}", self._cluster_id)
        if sign != self._last_sign:
            self._last_sign, self._last_sign_seconds = sign, time.monotonic()
        unchanged = max(0, int((asked - self._last_sign_seconds) * SECOND))
        if sign is not None and unchanged >= SILENCE_LIMIT:
            # Only the leader's own role, or one with pg_signal_backend, may do this.
            with suppress(asyncpg.InsufficientPrivilegeError):
                await self._conn.execute(
                    f"SELECT pg_terminate_backend(l.pid) {_HOLDER} AND {_SIGN_OF_LIFE} = $2", self._cluster_id, sign
                )
        return unchanged
