"""Sends requests: with credentials, with a time-out, and only if they are allowed."""

import asyncio
import copy
import ssl
import tempfile
from collections.abc import AsyncIterator, Callable, Iterator, Mapping
from contextlib import asynccontextmanager, contextmanager
from email.utils import parsedate_to_datetime
from typing import NamedTuple, cast
from urllib.parse import urlsplit

import aiohttp
from kubernetes_asyncio.client.rest import RESTClientObject

from drainlog import __version__
from drainlog.errors import BadInput, DrainlogError, Unreachable
from drainlog.kube.answers import Rejected, clean
from drainlog.kube.credentials import Credential, Credentials
from drainlog.kube.kubeconfig import Access
from drainlog.kube.resources import Target
from drainlog.model.units import Instant, to_instant

CONNECT_TIMEOUT_SECONDS = 10.0
READ_TIMEOUT_SECONDS = 15.0
WRITE_TIMEOUT_SECONDS = 35.0  # an admission webhook may take 30
_VERBS = {"GET": "get", "POST": "create", "PATCH": "patch", "DELETE": "delete"}
_LOOPBACK = ("localhost", "127.0.0.1", "::1")


class Withheld(DrainlogError):
    """A write was not sent."""


class Reply(NamedTuple):
    status: int
    body: bytes
    date: str

    def server_time(self) -> Instant:
        """Rounded down to a second."""
        try:
            return to_instant(parsedate_to_datetime(self.date))
        except (ValueError, TypeError):
            raise Unreachable("the API server's answer has no Date header. Does a proxy remove it?") from None


class Transport:
    def __init__(self, access: Access, *, read_only: bool) -> None:
        self.server = str(access.configuration.host)
        self.may_write: Callable[[], bool] = lambda: True
        self._read_only = read_only
        self._access = access
        self._credentials = Credentials(access.source)
        self._pools: dict[str, RESTClientObject] = {}  # by client certificate

    async def authenticate(self) -> None:
        await self._pool(await self._credentials.current())

    async def close(self) -> None:
        await self._credentials.close()
        for pool in self._pools.values():
            await pool.close()

    def check_write(self, request: str) -> None:
        """The gate for every write, to a provider too. Call it just before sending."""
        if self._read_only:
            raise Withheld(f"{request} was not sent: this connection is read-only.")
        if not self.may_write():
            raise Withheld(f"{request} was not sent: this process is no longer the leader.")

    async def get(
        self, target: Target, query: Mapping[str, str] | None = None, *, seconds: float | None = None
    ) -> Reply:
        return await self._exchange("GET", target, query or {}, None, seconds or READ_TIMEOUT_SECONDS)

    async def write(self, method: str, target: Target, body: Mapping[str, object]) -> Reply:
        """A PATCH is a merge patch."""
        return await self._exchange(method, target, {"fieldManager": "drainlog"}, body, WRITE_TIMEOUT_SECONDS)

    @asynccontextmanager
    async def stream(
        self, target: Target, query: Mapping[str, str], silence_seconds: float
    ) -> AsyncIterator[AsyncIterator[bytes]]:
        limits = aiohttp.ClientTimeout(connect=CONNECT_TIMEOUT_SECONDS, sock_read=silence_seconds)
        with self._reaching(min(READ_TIMEOUT_SECONDS, silence_seconds)):
            response = await self._open("GET", target, query, None, limits, READ_TIMEOUT_SECONDS)

        async def chunks() -> AsyncIterator[bytes]:
            with self._reaching(silence_seconds):
                async for chunk in response.content.iter_any():
                    yield chunk

        try:
            yield chunks()
        finally:
            response.close()

    async def _exchange(
        self, method: str, target: Target, query: Mapping[str, str], body: object, seconds: float
    ) -> Reply:
        limits = aiohttp.ClientTimeout(total=seconds, connect=CONNECT_TIMEOUT_SECONDS)
        with self._reaching(seconds):
            async with await self._open(method, target, query, body, limits, seconds) as response:
                return Reply(response.status, await response.read(), response.headers.get("Date", ""))

    async def _open(
        self,
        method: str,
        target: Target,
        query: Mapping[str, str],
        body: object,
        limits: aiohttp.ClientTimeout,
        seconds_to_answer: float,
    ) -> aiohttp.ClientResponse:
        async def send(credential: Credential) -> aiohttp.ClientResponse:
            pool = await self._pool(credential)
            headers = {
                "Accept": "application/json",
                "Content-Type": "application/merge-patch+json" if method == "PATCH" else "application/json",
                "User-Agent": f"drainlog/{__version__}",
                **({"Authorization": credential.authorization} if credential.authorization else {}),
            }
            if method != "GET":
                self.check_write(f"{method} {target.path}")
            async with asyncio.timeout(seconds_to_answer):
                url = self.server + target.path
                sent = await pool.request(
                    method, url, dict(query), headers, body, _preload_content=False, _request_timeout=limits
                )
                return cast(aiohttp.ClientResponse, sent)

        credential = await self._credentials.current()
        response = await send(credential)
        if response.status == 401:
            await response.read()
            fresh = await self._credentials.replace(credential)
            if fresh != credential:
                response = await send(fresh)
        if response.status >= 300:
            verbs = "watch" if "watch" in query else "list" if "limit" in query else _VERBS[method]
            retry_after = response.headers.get("Retry-After", "")
            raise Rejected(response.status, await response.read(), target.rule(verbs), retry_after)
        return response

    async def _pool(self, credential: Credential) -> RESTClientObject:
        pool = self._pools.get(credential.key_pair)
        if pool is None:
            pool = self._pools[credential.key_pair] = self._new_pool(credential.key_pair)
            if len(self._pools) > 2:  # the one before may still carry watches
                await self._pools.pop(next(iter(self._pools))).close()
        return pool

    def _new_pool(self, key_pair: str) -> RESTClientObject:
        configuration = copy.copy(self._access.configuration)
        configuration.trust_env = urlsplit(self.server).hostname not in _LOOPBACK  # kubectl proxies no loopback either
        try:
            # No limit on connections: workers bound their own number, and watches must not starve them.
            if not key_pair:
                return RESTClientObject(configuration, maxsize=0)
            with tempfile.NamedTemporaryFile("w") as file:  # the ssl module loads keys only from files
                file.write(key_pair)
                file.flush()
                configuration.cert_file = configuration.key_file = file.name
                return RESTClientObject(configuration, maxsize=0)
        except OSError as error:
            cause = "it is not PEM, or the key is another's" if isinstance(error, ssl.SSLError) else error.strerror
            raise BadInput(f"{self._access.origin}: cannot load a certificate or key: {cause}.") from None

    @contextmanager
    def _reaching(self, seconds: float) -> Iterator[None]:
        try:
            yield
        except aiohttp.ClientConnectorCertificateError as error:
            cause = getattr(error.certificate_error, "verify_message", "it is not valid")
            raise BadInput(
                f"the certificate of {self.server} is not trusted: {cause}. Check the CA in {self._access.origin}."
            ) from None
        except TimeoutError as error:
            waited = CONNECT_TIMEOUT_SECONDS if isinstance(error, aiohttp.ConnectionTimeoutError) else seconds
            raise Unreachable(f"the API server at {self.server} was silent for {waited:g}s.") from None
        except (aiohttp.ClientPayloadError, aiohttp.ServerDisconnectedError):
            raise Unreachable(f"the connection to the API server at {self.server} broke.") from None
        except (aiohttp.ClientError, OSError) as error:
            # Other errors' texts may hold the URL of a proxy, password and all.
            cause = (error.strerror if isinstance(error, OSError) else None) or type(error).__name__
            raise Unreachable(clean(f"no answer from the API server at {self.server}: {cause}.")) from None
