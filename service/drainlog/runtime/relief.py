"""When a leader makes way for a standby. One that cannot reach the API server stays if no other can."""

import asyncio

import structlog

from drainlog.errors import DrainlogError
from drainlog.kube.client import Api
from drainlog.state.cluster import State
from drainlog.store.writer import Writer

log = structlog.get_logger()

PROBE_EVERY_SECONDS = 3.0
PROBE_TIMEOUT_SECONDS = 5.0
RANK_POLL_SECONDS = 0.5
FAILED_PROBES = 3  # in a row; by then a standby has noticed an outage that is everybody's


async def _reaches(api: Api) -> bool:
    try:
        await asyncio.wait_for(api.cluster_uid(), PROBE_TIMEOUT_SECONDS)
    except (DrainlogError, TimeoutError):
        return False
    return True


async def follow_contact(api: Api, in_contact: asyncio.Event) -> None:
    """Probes the API server for a standby, and keeps `in_contact` set while it answers."""
    while True:
        (in_contact.set if await _reaches(api) else in_contact.clear)()
        await asyncio.sleep(PROBE_EVERY_SECONDS)


async def until_outranked(writer: Writer, stands_in: bool) -> None:
    """Returns once a standby would do more than this observer or command. Any other leader stays."""
    while not (stands_in and await writer.outranked()):
        await asyncio.sleep(RANK_POLL_SECONDS)
    log.info("stepping down: a standby has a higher mode")


async def until_relieved(api: Api, writer: Writer, state: State) -> None:
    """Returns once the leader has lost the API server for several probes, while a standby reaches it."""
    failed = 0
    while failed < FAILED_PROBES:
        await asyncio.sleep(PROBE_EVERY_SECONDS)
        outdone = not state.current and not await _reaches(api) and await writer.relief_offered()
        failed = failed + 1 if outdone else 0
