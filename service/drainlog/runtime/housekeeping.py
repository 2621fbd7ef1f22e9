"""The leader's slow chores, on connections of their own: pruning the log, and measuring it."""

import asyncio

import structlog

from drainlog.errors import DrainlogError
from drainlog.model.units import MINUTE, SECOND, Duration
from drainlog.runtime.health import Health
from drainlog.store.database import reading
from drainlog.store.log import log_bytes
from drainlog.store.parts import PARTS_PER_RETENTION
from drainlog.store.upkeep import prune

log = structlog.get_logger()

LONGEST_PAUSE: Duration = 5 * MINUTE


async def keep_house(health: Health, url: str, cluster: str, retention: Duration | None) -> None:
    pause = LONGEST_PAUSE if retention is None else min(LONGEST_PAUSE, max(SECOND, retention // PARTS_PER_RETENTION))
    while True:
        try:
            if retention is not None and (pruned := await prune(url, cluster, health.clock.now() - retention)).events:
                log.info("pruned the log", events=pruned.events)
            async with reading(url) as conn:
                health.log_bytes = await log_bytes(conn, cluster)
        except DrainlogError as error:
            log.warning("cannot look after the log just now", cause=str(error))
        await asyncio.sleep(pause / SECOND)
