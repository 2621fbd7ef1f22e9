"""Notices a leader of another database that acts on the same cluster.

Every leader above Observe keeps writing its name into one Lease. Whoever finds that another has written since it
last looked is not alone. A name that was merely left behind, as by a failover or a move, counts for nothing, and no
clocks are compared. The Lease locks nothing. It also carries the leader's report of pauses and rollouts.
"""

import asyncio
import os
import socket
from datetime import UTC, datetime
from time import monotonic
from urllib.parse import urlsplit

import msgspec
import structlog

from drainlog.errors import DrainlogError
from drainlog.kube.answers import Rejected, clean
from drainlog.kube.client import Api
from drainlog.kube.pauses import LEASE, LEASE_GROUP, LEASE_NAME, REPORT, Lease
from drainlog.runtime.health import Health
from drainlog.runtime.pauses import pause_report
from drainlog.store.url import redact

log = structlog.get_logger()

RENEW_SECONDS = 5.0
LOOK_SECONDS = 0.25  # for a change of policies, pauses or rollouts, which is written at once
FORGET_SECONDS = 30.0
VERBS = ("get", "create", "update")

_RULE = (
    f"{{apiGroups: [{LEASE_GROUP}], resources: [leases], resourceNames: [{LEASE_NAME}], verbs: [{', '.join(VERBS)}]}}"
)


def identity(database_url: str, cluster: str) -> str:
    """Names this leader. The process is part of it, since two databases can have the same address in two places."""
    url = urlsplit(redact(database_url))
    database = url.netloc.rpartition("@")[2] + url.path
    return f"database {database}, cluster {cluster}, process {os.getpid()} on {socket.gethostname()}"


async def watch_for_other_leaders(api: Api, health: Health, holder: str) -> None:
    """Keeps the Lease and `health.other_leader` up to date. No failure ends it, or holds up anything else."""
    version: str | None = None  # of the Lease, at the last look
    seen_at, warned = 0.0, False
    try:
        while True:
            reported = _news(health)
            try:
                lease = reply.decode(Lease) if (reply := await api.find(LEASE)) else Lease()
                changed = version not in (None, lease.metadata.resource_version)
                version = lease.metadata.resource_version
                if changed and lease.spec.holder_identity not in ("", holder):
                    _raise_alarm(health, clean(lease.spec.holder_identity))
                    seen_at = monotonic()
                await _write(api, holder, version, health)
            except Rejected as error:
                if not warned and (error.status.code == 403 or error.status.denied_by_admission):
                    warned = True
                    cause = clean(error.status.message)
                    log.warning("cannot notice another database on this cluster", needs=_RULE, cause=cause)
            except (DrainlogError, msgspec.DecodeError):
                pass  # the watches report an API server that is in trouble
            if health.other_leader and monotonic() - seen_at > FORGET_SECONDS:
                log.info("no other database is seen on this cluster any more", other=health.other_leader)
                health.other_leader = ""
            renew_at = monotonic() + RENEW_SECONDS
            while (left := renew_at - monotonic()) > 0:
                await asyncio.sleep(min(left, LOOK_SECONDS))
                if _news(health) != reported:
                    break
    finally:
        health.other_leader = ""


def _news(health: Health) -> tuple[object, ...] | None:
    """Stands for what commands wait to read in the report, once it is known. It is cheaper to make than the report."""
    if (state := health.state) is None or state.syncing:
        return None
    stages = [(each.progress.stage, each.canary.failure) for each in state.stored.pools.rollouts.values()]
    # The fold makes new policies for each change, a pause included.
    return state.policies, state.stored.pools.resumed, stages, set(state.index.missing)


def _raise_alarm(health: Health, other: str) -> None:
    if not health.other_leader:
        remedy = "Each undoes the other's work. Stop one, or run it with --mode observe."
        log.error("a drainlog with another database acts on this cluster", other=other, remedy=remedy)
    health.other_leader = other


async def _write(api: Api, holder: str, version: str, health: Health) -> None:
    state = health.state
    annotations = {REPORT: msgspec.json.encode(pause_report(state)).decode()} if state and _news(health) else {}
    # A PUT creates a Lease that is missing. Unlike a POST, RBAC can allow it for one name alone.
    lease = {
        "metadata": {"name": LEASE_NAME, "resourceVersion": version, "annotations": annotations},
        "spec": {"holderIdentity": holder, "renewTime": f"{datetime.now(UTC):%Y-%m-%dT%H:%M:%S.%fZ}"},
    }
    await api.write("PUT", LEASE, lease)
