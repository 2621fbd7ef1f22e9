"""The life of a replica: stand by, lead, and after any doubt about the log start over from it."""

import asyncio
from contextlib import suppress

import structlog

from drainlog.errors import DrainlogError, Unreachable
from drainlog.model.units import SECOND
from drainlog.runtime.leader import HEARTBEAT, Leader, Shared, leased
from drainlog.state.cluster import State
from drainlog.store.database import reading
from drainlog.store.log import checkpoint_position
from drainlog.store.migrate import migrate
from drainlog.store.states import load_state
from drainlog.store.writer import LEASE, Writer

log = structlog.get_logger()

STANDBY_POLL_SECONDS = 0.25
RECONNECT_SECONDS = 0.5


async def run_service(shared: Shared, url: str, cluster: str) -> None:
    """Until `shared.stop` is set. A dependency that is down at the start is an error; later it is waited for."""

    def stop_if_failed(task: asyncio.Task[None]) -> None:
        if not task.cancelled() and task.exception():
            shared.stop.set()

    watching = asyncio.create_task(shared.policy_files.watch())
    watching.add_done_callback(stop_if_failed)
    try:
        await _terms(shared, url, cluster)
    finally:
        watching.cancel()
        with suppress(asyncio.CancelledError):
            await watching  # raises what made it fail


async def _terms(shared: Shared, url: str, cluster: str) -> None:
    health = shared.health
    shared.api.may_write = lambda: health.state is not None and health.leased
    uid = await shared.api.cluster_uid()
    await migrate(url)
    while not shared.stop.is_set():
        try:
            await _term(shared, url, cluster, uid)
        except Unreachable as error:
            if str(error) != health.problem:
                log.error("doing nothing until the log can be written", cause=str(error))
            health.problem = str(error)
        finally:
            health.state, health.standing_by = None, False
        await _pause(shared, RECONNECT_SECONDS)


async def _term(shared: Shared, url: str, cluster: str, uid: str) -> None:
    health = shared.health
    async with Writer.open(url, cluster, uid) as writer:
        while not await writer.try_lead():
            if not health.standing_by:
                log.info("standing by: another replica leads", cluster=cluster)
            health.standing_by, health.lease_until = True, health.clock.elapsed() + LEASE
            if await _pause(shared, STANDBY_POLL_SECONDS):
                return
        health.standing_by, health.problem = False, "loading the log"
        try:
            state, checkpointed = await _load(shared, writer, url)
            log.info("leading", cluster=cluster, mode=shared.mode, epoch=writer.head.epoch, events=writer.head.position)
            await Leader(shared, writer, state, checkpointed or (0, health.clock.now())).run()
        except ExceptionGroup as group:
            known, unknown = group.split(DrainlogError)
            if unknown or not known:
                raise
            raise known.exceptions[0] from None
        finally:
            health.state = None  # before the lock is freed


async def _load(shared: Shared, writer: Writer, url: str) -> tuple[State, tuple[int, int] | None]:
    async def load() -> tuple[State, tuple[int, int] | None]:
        async with reading(url) as conn:
            state = await load_state(conn, writer.cluster, writer.head.position)
            return state, await checkpoint_position(conn, writer.cluster)

    # On a thread of its own, since restoring a large checkpoint would hold up the heartbeats for seconds.
    loading = asyncio.ensure_future(asyncio.to_thread(asyncio.run, load()))
    try:
        while True:
            await leased(shared.health, writer.heartbeat(writer.head.cursors, shared.mode))
            if loading.done():
                return loading.result()
            await asyncio.wait([loading], timeout=HEARTBEAT / SECOND)
    finally:
        loading.cancel()


async def _pause(shared: Shared, seconds: float) -> bool:
    """Whether the service was told to stop meanwhile."""
    with suppress(TimeoutError):
        await asyncio.wait_for(shared.stop.wait(), seconds)
    return shared.stop.is_set()
