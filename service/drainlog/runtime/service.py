"""The life of a replica: stand by, lead, and after any doubt about the log start over from it."""

import asyncio
import threading
from contextlib import suppress

import structlog

from drainlog.errors import BadInput, DrainlogError, Unreachable
from drainlog.kube.transport import WRITE_TIMEOUT_SECONDS
from drainlog.model.policy import Mode
from drainlog.model.units import MINUTE, SECOND, Duration
from drainlog.model.versions import RULES_VERSION
from drainlog.runtime.leader import HEARTBEAT, Leader, Shared, leased
from drainlog.runtime.presence import release
from drainlog.runtime.relief import follow_contact
from drainlog.state.cluster import State
from drainlog.store.database import reading, reading_again
from drainlog.store.log import checkpoint_position, log_bytes
from drainlog.store.migrate import migrate
from drainlog.store.parts import PARTS_PER_RETENTION
from drainlog.store.states import load_state
from drainlog.store.upkeep import prune
from drainlog.store.writer import LEASE, Writer

log = structlog.get_logger()

STANDBY_POLL_SECONDS = 0.25
RECONNECT_SECONDS = 0.5
MAX_RELOAD_PAUSE_SECONDS = 16.0  # short, since deadlines wait this long once the log can be written again
STOP_SECONDS = 5.0  # for a leader to record its last answers; the next one decides again what is left
ABANDON_POLL_SECONDS = 0.1
HOUSEKEEPING_PAUSE: Duration = 5 * MINUTE  # at most
WAY_OUT = "Bring the database back. If it needs a node that drainlog has closed, `drainlog unmark` opens that."


async def run_service(shared: Shared, url: str, cluster: str) -> None:
    """Runs a replica until `shared.stop` is set. A dependency that is down is an error only at the start."""

    def stop_if_failed(task: asyncio.Task[None]) -> None:
        if not task.cancelled() and task.exception():
            shared.stop.set()

    async def cut_short() -> None:
        await shared.stop.wait()
        await asyncio.sleep(0 if shared.health.state is None else STOP_SECONDS)
        limit.reschedule(0)

    limit = asyncio.timeout(None)
    watching = asyncio.create_task(shared.policy_files.watch())
    watching.add_done_callback(stop_if_failed)
    try:
        async with limit:
            cutting = asyncio.create_task(cut_short())
            try:
                await _terms(shared, url, cluster)
            finally:
                cutting.cancel()
    except TimeoutError:
        if not limit.expired():
            raise
    finally:
        watching.cancel()
        await release(shared.api, shared.memory.holder, shared.health.clock.now())  # if it is between two terms
        if shared.in_flight:
            log.info("waiting for the answers to requests in flight", actions=len(shared.in_flight))
            await asyncio.wait(shared.in_flight, timeout=WRITE_TIMEOUT_SECONDS)
        with suppress(asyncio.CancelledError):
            await watching  # raises what made it fail


async def _terms(shared: Shared, url: str, cluster: str) -> None:
    health = shared.health
    uid = await shared.api.cluster_uid()
    await migrate(url)
    opened_before, reload_pause = False, RECONNECT_SECONDS
    while not shared.stop.is_set():
        writer: Writer | None = None
        try:
            async with Writer.open(url, cluster, uid) as writer:
                opened_before = True
                await _term(shared, writer, url)
        except (Unreachable, BadInput) as error:
            # A database that was right once and is now missing or empty is likely being restored, so it is waited
            # for. Migrating it would begin a new log in the backup's way.
            if isinstance(error, BadInput) and (writer or not opened_before):
                raise
            if str(error) != health.failure:
                log.error("doing nothing until the log can be written", cause=str(error), remedy=WAY_OUT)
            health.problem = health.failure = str(error)
        finally:
            health.state, health.standing_by = None, False
        # On a full disk it can still win the lock and load the whole log, only to fail again.
        if writer and writer.led_in_vain:
            await _pause(shared, reload_pause)
            reload_pause = min(2 * reload_pause, MAX_RELOAD_PAUSE_SECONDS)
        else:
            await _pause(shared, reload_pause := RECONNECT_SECONDS)


async def _stand_by(shared: Shared, writer: Writer) -> bool:
    """Waits as a standby. Returns True once this replica leads, and False if it is told to stop."""
    health, in_contact = shared.health, asyncio.Event()
    probing: asyncio.Task[None] | None = None
    try:
        rank = Mode.GUARD if shared.only else shared.mode  # a command is above an observer, and below Manage
        while not await writer.try_lead(rank, able=in_contact.is_set()):
            if probing is None:
                log.info("standing by: another replica leads", cluster=writer.cluster)
                probing = asyncio.create_task(follow_contact(shared.api, in_contact))
            shared.memory.head, shared.memory.renewals = writer.seen, 0
            health.standing_by, health.failure, health.lease_until = True, "", health.clock.elapsed() + LEASE
            if await _pause(shared, STANDBY_POLL_SECONDS):
                return False
        return True
    finally:
        if probing:
            probing.cancel()


async def _term(shared: Shared, writer: Writer, url: str) -> None:
    health = shared.health
    if not await _stand_by(shared, writer):
        return
    health.standing_by = False
    health.problem = f"loading the log, after: {health.failure}" if health.failure else "loading the log"
    writer.retention, writer.other_leader = shared.retention, lambda: health.other_leader
    housekeeping = asyncio.create_task(_keep_house(shared, url, writer.cluster))
    try:
        state, checkpointed = await _load(shared, writer, url)
        await Leader(shared, writer, state, checkpointed or (0, health.clock.now()), url).run()
    except ExceptionGroup as group:
        known, unknown = group.split(DrainlogError)
        if unknown or not known:
            raise
        raise known.exceptions[0] from None
    finally:
        housekeeping.cancel()
        health.state = None  # before the lock is freed


async def _load(shared: Shared, writer: Writer, url: str) -> tuple[State, tuple[int, int] | None]:
    async def load() -> tuple[State, tuple[int, int] | None]:
        async with reading_again(url) as conn:
            state = await load_state(conn, writer.cluster, writer.head.position)
            if state.stored.leader.rules > RULES_VERSION:
                raise BadInput("a later release has led this cluster. Upgrade drainlog, or restore a backup.")
            return state, await checkpoint_position(conn, writer.cluster)

    async def load_unless_abandoned() -> tuple[State, tuple[int, int] | None]:
        task = asyncio.create_task(load())
        while not (task.done() or abandoned.is_set()):
            await asyncio.wait([task], timeout=ABANDON_POLL_SECONDS)
        task.cancel()
        return await task

    abandoned = threading.Event()  # a thread cannot be cancelled, and the process would wait for it at exit
    # On a thread of its own, since restoring a large checkpoint would hold up the heartbeats for seconds.
    loading = asyncio.ensure_future(asyncio.to_thread(asyncio.run, load_unless_abandoned()))
    try:
        while True:
            await leased(shared.health, writer.heartbeat(writer.head.cursors, shared.mode))
            if loading.done():
                return loading.result()
            await asyncio.wait([loading], timeout=HEARTBEAT / SECOND)
    finally:
        abandoned.set()
        loading.cancel()


async def _keep_house(shared: Shared, url: str, cluster: str) -> None:
    """Does the leader's slow chores, on connections of their own: pruning the log, and measuring it."""
    health, retention, pause = shared.health, shared.retention, HOUSEKEEPING_PAUSE
    if retention is not None:
        pause = min(pause, max(SECOND, retention // PARTS_PER_RETENTION))
    while True:
        try:
            if retention is not None and (pruned := await prune(url, cluster, health.clock.now() - retention)).events:
                log.info("pruned the log", events=pruned.events)
            async with reading(url) as conn:
                health.log_bytes = await log_bytes(conn, cluster)
        except DrainlogError as error:
            log.warning("cannot look after the log just now", cause=str(error))
        await asyncio.sleep(pause / SECOND)


async def _pause(shared: Shared, seconds: float) -> bool:
    """Sleeps, and returns True at once if the service is told to stop."""
    with suppress(TimeoutError):
        await asyncio.wait_for(shared.stop.wait(), seconds)
    return shared.stop.is_set()
