"""Lets only one leader act on a cluster, whatever its database, and notices when a log has gone backwards.

A leader above Observe acts only once it has taken the cluster's Lease. On it, it notes how far its log has come and
what it is launching. That outlives the database and every replica, so the next leader can tell what its own log lacks.
"""

import asyncio
import os
import socket
from collections.abc import Awaitable, Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from time import monotonic
from urllib.parse import urlsplit

import msgspec
import structlog
from msgspec.structs import replace

from drainlog.errors import DrainlogError, Unreachable
from drainlog.kube.answers import Rejected, clean
from drainlog.kube.client import Api
from drainlog.kube.lease import RENEW_SECONDS, RULE, Lease, LogEnd, Note, Term, pack, read_lease, unpack, write_lease
from drainlog.model.base import Event
from drainlog.model.inputs import LaunchesFound, LaunchingDrain, LogRewound
from drainlog.model.units import MINUTE, Duration, Instant
from drainlog.model.wording import other_leader_text
from drainlog.runtime.health import Health
from drainlog.runtime.pauses import pause_report
from drainlog.state.cluster import State
from drainlog.state.found import launching
from drainlog.store.log import Head
from drainlog.store.url import redact
from drainlog.store.writer import LeadershipLost, Writer

log = structlog.get_logger()

LOOK_SECONDS = 0.25  # for a change of policies, pauses or rollouts, which is written at once
WAIT_SECONDS = 0.5  # between looks at a Lease that another holds
PARTING_SECONDS = 2.0
RIVAL_RENEWALS = 4  # more than a leader makes before it knows that it has lost its database
GONE_AFTER: Duration = 15 * MINUTE  # a rival that has crashed would be back by then, if it were to come back

Record = Callable[[list[Event]], Awaitable[None]]  # returns once they are committed
_FAILURES = (DrainlogError, msgspec.DecodeError)


@dataclass
class Memory:
    """What a replica knows from one term to the next."""

    head: Head | None = None  # as it last wrote or saw it, which is all that an observer has to go by
    holder: str = ""  # under which it has left the Lease, meaning to go on
    renewals: int = 0  # that it has seen others make since it last took the Lease

    @property
    def rival(self) -> bool:
        return self.renewals >= RIVAL_RENEWALS


def identity(database_url: str, cluster: str) -> str:
    """Names this leader. The process is part of it, since two databases can have the same address in two places."""
    url = urlsplit(redact(database_url))
    database = url.netloc.rpartition("@")[2] + url.path
    return clean(f"database {database}, cluster {cluster}, process {os.getpid()} on {socket.gethostname()}")


def may_take(lease: Lease, log_id: str, server: str, rival: bool) -> bool:
    """Whether a leader may take the Lease. `rival` says that it has seen another one act beside it."""
    note = lease.note
    if not lease.holder or (note and note.server == server):  # then that holder's lock is this leader's now
        return True
    given_up = note is not None and (note.log.id == log_id or note.term is Term.RELEASED)
    if rival:  # which must not lose the cluster by an outage or a restart
        crashed = note is None or note.term is Term.ACTING
        return (given_up and lease.expired) or (crashed and lease.silent_for >= GONE_AFTER)
    return lease.expired or (given_up and not lease.acting)


async def release(api: Api, holder: str, now: Instant, note: Note | None = None) -> None:
    """Leaves a last note on the Lease, if it is still the holder's. By default, that the holder has been stopped."""
    with suppress(*_FAILURES, TimeoutError):
        async with asyncio.timeout(PARTING_SECONDS):
            if holder and (lease := await read_lease(api)).holder == holder and lease.note:
                await write_lease(api, lease, holder, note or replace(lease.note, term=Term.RELEASED), "", now)


class Presence:
    """One term's hold on the cluster. An observer has no `holder`, and leaves the Lease alone."""

    def __init__(
        self,
        api: Api,
        health: Health,
        memory: Memory,
        writer: Writer,
        state: State,
        holder: str,
        only: tuple[str, ...] = (),
    ) -> None:
        self._api, self._health, self._memory = api, health, memory
        self._writer, self._state, self._holder = writer, state, holder
        self._only = pack(only)
        self.settled = asyncio.Event()  # once it may go ahead, and its epoch is final
        self._ended = False
        self._kept = writer.head.position
        self._taken_from: str | None = None  # the version of the Lease that it has succeeded to
        self._seen = ""  # that of another's, at the last look
        self._noted: set[str] = set()  # the keys of the launches on the Lease
        self._complaint = 0
        self._watching_since = health.clock.elapsed()  # since it last failed to use the Lease
        self._turn = asyncio.Lock()

    def may_act(self) -> bool:
        """Once this term is over it stays false, even if the replica leads again."""
        return self.settled.is_set() and self._leads()

    def _leads(self) -> bool:
        return not self._ended and self._writer.connected and self._health.leased

    async def run(self, record: Record) -> None:
        """Takes the Lease and keeps it, and returns if another leader takes it."""
        while not await self._take(record):
            await asyncio.sleep(WAIT_SECONDS)
        self._memory.renewals, self._health.other_leader = 0, ""
        self.settled.set()
        while not self._ended:
            renew_at, reported = monotonic() + RENEW_SECONDS, _news(self._state)
            while monotonic() < renew_at and _news(self._state) == reported:
                await asyncio.sleep(min(LOOK_SECONDS, RENEW_SECONDS))
            try:
                await self._renew()
            except _FAILURES as error:  # it acts on: a deadline must not wait for the Lease
                self._complain(error)

    async def note_launch(self, key: str) -> None:
        """Has the key on the Lease before its machine is asked for, unless the Lease is forbidden. Or it raises."""
        try:
            await self._renew(unless_noted=key)
        except (Rejected, msgspec.DecodeError) as error:
            if not _forbids(error):
                raise Unreachable(f"the launch cannot be noted on the Lease: {error}") from None

    async def leave(self, stopping: bool) -> None:
        """Notes where the log has ended, and spares the next leader the wait. It changes no Lease but its own."""
        self._ended, self._health.other_leader = True, ""
        if self._taken_from is None:
            return
        self._memory.head, self._memory.holder = self._writer.head, "" if stopping else self._holder
        note = self._note(Term.RELEASED if stopping else Term.INTERRUPTED, launching(self._state))
        with suppress(TimeoutError):
            async with asyncio.timeout(PARTING_SECONDS), self._turn:
                await release(self._api, self._holder, self._health.clock.now(), note)

    async def _take(self, record: Record) -> bool:
        """Returns whether it may go ahead. One that is forbidden the Lease does, if it sees no other holder."""
        try:
            lease = await read_lease(self._api) if self._holder else Lease()
            if self._held(lease):
                return False
            if lease.version != self._taken_from:
                await self._succeed_to(lease, record)
            if self._holder:
                await self._write(lease)
            if lease.acting and lease.by_command and lease.note and lease.note.server != self._writer.server:
                await asyncio.sleep(RENEW_SECONDS + WAIT_SECONDS)  # until that command has seen it, and stopped
        except LeadershipLost:
            raise
        except _FAILURES as error:
            self._complain(error)
            self._watching_since = self._health.clock.elapsed()
            if not _forbids(error) or (self._seen and self._taken_from is None):
                return False
            if self._taken_from is None:
                await self._succeed_to(Lease(), record)
        return True

    def _held(self, lease: Lease) -> bool:
        memory, watched = self._memory, self._health.clock.elapsed() - self._watching_since
        # While the API server was down the holder could not renew, so a rival counts only the silence that it saw.
        heard = lease._replace(silent_for=min(lease.silent_for, watched)) if memory.rival else lease
        if may_take(heard, self._writer.head.log_id, self._writer.server, memory.rival):
            return False
        if lease.by_command:  # it only stands in for `serve`, and is nobody's rival
            return bool(self._only) and lease.acting
        if not self._seen:
            log.info("waiting for another leader's Lease", holder=lease.holder)
        memory.renewals += lease.acting and self._seen not in ("", lease.version)
        self._seen = lease.version
        if memory.rival:
            if not self._health.other_leader:
                log.error("another database acts on this cluster", detail=other_leader_text(lease.holder))
            self._health.other_leader = lease.holder
        return True

    async def _succeed_to(self, lease: Lease, record: Record) -> None:
        """Puts in the log what the Lease or this replica knows and the log lacks, before either is overwritten."""
        writer, note, events = self._writer, lease.note, list[Event]()
        known = [*([note.log] if note else []), *([_end_of(self._memory.head)] if self._memory.head else [])]
        await writer.raise_epoch(above=max((end.epoch for end in known), default=0))
        ours = [end for end in known if end.id == writer.head.log_id]
        lost = [end for end in ours if not await writer.has_event(end.position, end.hash)]
        if lost:
            reached, epoch = max((end.position, end.epoch) for end in lost)
            events.append(LogRewound(self._kept, reached, epoch))
            log.error("the log has gone backwards", kept=self._kept, reached=reached)
        elif note and note.log not in ours:
            log.info("taking over from the leader of another log", holder=lease.holder)
        if note and (note.log in lost or note.log not in ours) and (drains := unpack(note.launches, LaunchingDrain)):
            events.append(LaunchesFound(drains))
        if events:
            await record(events)
        self._taken_from, self._memory.head = lease.version, None

    async def _renew(self, unless_noted: str = "") -> None:
        async with self._turn:
            if self._ended or not self._holder or unless_noted in self._noted:
                return
            lease = await read_lease(self._api)
            if lease.version == self._taken_from or lease.holder in ("", self._holder):
                return await self._write(lease)
            log.warning("stepping down: another leader has taken the Lease", holder=lease.holder)
            # A restore of etcd can bring back a holder that has long gone.
            self._ended, self._memory.renewals = True, RIVAL_RENEWALS if lease.acting else 0

    def _note(self, term: Term, drains: Sequence[LaunchingDrain]) -> Note:
        return Note(term, _end_of(self._writer.head), self._writer.server, pack(drains), self._only)

    async def _write(self, lease: Lease) -> None:
        state, api, drains = self._state, self._api.only_while(self._leads), launching(self._state)
        report = msgspec.json.encode(pause_report(state)).decode() if self.settled.is_set() and _news(state) else ""
        await write_lease(api, lease, self._holder, self._note(Term.ACTING, drains), report, self._health.clock.now())
        self._noted = {replacement.key for drain in drains for replacement in drain.replacements}

    def _complain(self, error: Exception) -> None:
        """Says a refusal once. The watches report an API server that is out of reach."""
        if isinstance(error, Rejected) and not error.status.conflict and error.status.code != self._complaint:
            self._complaint = error.status.code
            log.warning("cannot use the Lease", cause=clean(error.status.message), needs=RULE)


def _forbids(error: Exception) -> bool:
    return isinstance(error, Rejected) and (error.status.code == 403 or error.status.denied_by_admission)


def _end_of(head: Head) -> LogEnd:
    return LogEnd(head.log_id, head.epoch, head.position, head.hash)


def _news(state: State) -> tuple[object, ...] | None:
    """Stands for what commands wait to read in the report, once it is known. It is cheaper to make than the report."""
    if state.syncing:
        return None
    stages = [(each.progress.stage, each.canary.failure) for each in state.stored.pools.rollouts.values()]
    # The fold makes new policies for each change, a pause included.
    return state.policies, state.stored.pools.resumed, stages, set(state.index.missing)
