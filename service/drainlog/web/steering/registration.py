"""Keeps this replica's certificate fresh and trusted by the API server, and finds the leader.

Each replica has an authority of its own, whose key never leaves it. So there is no Secret to share or to lose.
"""

import asyncio
import ssl
from datetime import UTC, datetime, timedelta
from typing import NamedTuple

import msgspec
import structlog
import trustme

from drainlog.errors import DrainlogError
from drainlog.kube.answers import Rejected
from drainlog.kube.client import Api
from drainlog.kube.webhook_configuration import Configuration, note_replica, read_configuration
from drainlog.runtime.health import Health

log = structlog.get_logger()

POLL_SECONDS = 2.0
VALID_FOR, RENEWED_AFTER = timedelta(days=90), timedelta(days=30)


class _Certificate(NamedTuple):
    host: str
    renew_at: datetime
    authority: bytes
    leaf: trustme.LeafCert


def _issue(host: str) -> _Certificate:
    authority, now = trustme.CA(organization_name="drainlog", organization_unit_name="steering"), datetime.now(UTC)
    leaf = authority.issue_cert(host, not_after=now + VALID_FOR)
    return _Certificate(host, now + RENEWED_AFTER, authority.cert_pem.bytes(), leaf)


class Peer(NamedTuple):
    url: str
    host: str  # the name in its certificate
    tls: ssl.SSLContext


class Registration:
    def __init__(self, api: Api, name: str, health: Health) -> None:
        self._api, self._name, self._health = api, name, health
        self.tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        self.leader: Peer | None = None  # if it is another replica
        self._issued: _Certificate | None = None
        self._served: _Certificate | None = None
        self._followed: tuple[str, bytes] | None = None
        self._problem = ""

    async def keep(self, url: str) -> None:
        """Runs for ever. `url` is where the other replicas reach this one."""
        while True:
            try:
                await self.refresh(url)
                self._problem = ""
            except (DrainlogError, OSError, ValueError, msgspec.DecodeError) as error:
                if isinstance(error, Rejected) and error.status.conflict:
                    continue
                if str(error) != self._problem:
                    log.warning("pods may not be steered", configuration=self._name, cause=str(error))
                self._problem = str(error)
            await self._pause()

    async def _pause(self) -> None:
        """Ends early if this replica takes over, since it is about to evict."""
        leading = self._health.acting
        for _ in range(10):
            if self._health.acting == leading:
                await asyncio.sleep(POLL_SECONDS / 10)

    async def refresh(self, url: str) -> None:
        found, issued = await read_configuration(self._api, self._name), self._issued
        if issued is None or issued.host != found.host or issued.renew_at <= datetime.now(UTC):
            issued = self._issued = _issue(found.host)
        await note_replica(self._api, found, issued.authority, url if self._health.acting else found.leader)
        # A certificate that works is replaced only once the others have had time to learn of the next.
        if self._served is None or (self._served is not issued and issued.authority in found.authorities):
            issued.leaf.configure_cert(self.tls)
            self._served = issued
        self._follow(found, url)

    def _follow(self, found: Configuration, url: str) -> None:
        if found.leader in ("", url) or not found.authorities:
            self.leader = self._followed = None
        elif self._followed != (found.leader, found.authorities):
            trusting = ssl.create_default_context(cadata=found.authorities.decode())
            self.leader, self._followed = Peer(found.leader, found.host, trusting), (found.leader, found.authorities)
