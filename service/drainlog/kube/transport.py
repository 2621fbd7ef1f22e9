"""Sends requests through kubernetes-asyncio's client, adding time-outs, fresh credentials and the gate for writes.

Answers stay bytes: the library's models are slow to build, and drop the unknown fields that a patch must keep.
"""

import asyncio
import copy
import ssl
import tempfile
from collections.abc import AsyncIterator, Callable, Iterator, Mapping
from contextlib import asynccontextmanager, contextmanager
from email.utils import parsedate_to_datetime
from typing import NamedTuple, Self, TypeVar

import aiohttp
import msgspec
from kubernetes_asyncio.client import ApiClient

from drainlog import __version__
from drainlog.errors import BadInput, DrainlogError, Unreachable
from drainlog.kube.answers import Rejected, clean
from drainlog.kube.credentials import Credential, Credentials
from drainlog.kube.kubeconfig import Access
from drainlog.kube.proxies import proxy_for, through
from drainlog.kube.resources import Target
from drainlog.model.units import Instant, to_instant

CONNECT_TIMEOUT_SECONDS = 10.0
READ_TIMEOUT_SECONDS = 15.0
WRITE_TIMEOUT_SECONDS = 35.0  # an admission webhook may take 30
_VERBS = {"GET": "get", "POST": "create", "PUT": "update", "PATCH": "patch", "DELETE": "delete"}

T = TypeVar("T")


class Withheld(DrainlogError):
    """A write was not sent."""


class Reply(NamedTuple):
    status: int
    body: bytes
    date: str

    def decode(self, shape: type[T]) -> T:
        return msgspec.json.decode(self.body, type=shape)

    def server_time(self) -> Instant:
        """Returns when the server answered, by its own clock and rounded down to a second."""
        try:
            return to_instant(parsedate_to_datetime(self.date))
        except (ValueError, TypeError):
            raise Unreachable("the API server's answer has no Date header. Does a proxy remove it?") from None


class Transport:
    def __init__(self, access: Access, *, read_only: bool) -> None:
        self.server = str(access.configuration.host)
        self.own_namespace, self.context = access.namespace, access.context
        self.may_write: Callable[[], bool] = lambda: True
        self._read_only = read_only
        self._access = access
        self._proxy = access.configuration.proxy or proxy_for(self.server)
        self._credentials = Credentials(access.source)
        self._clients: dict[str, ApiClient] = {}  # by client certificate, which a client loads only once

    async def authenticate(self) -> None:
        await self._client(await self._credentials.current())

    async def close(self) -> None:
        await self._credentials.close()
        for client in self._clients.values():
            await client.close()

    def only_while(self, may_write: Callable[[], bool]) -> Self:
        """Gives a view of the same connections with a gate of its own."""
        view = copy.copy(self)
        view.may_write = may_write
        return view

    def check_write(self, request: str) -> None:
        """Raises `Withheld` unless this process may write. Call it just before each write, to a provider too."""
        if self._read_only:
            raise Withheld(f"{request} was not sent: this connection is read-only.")
        if not self.may_write():
            raise Withheld(f"{request} was not sent: this process is no longer the leader.")

    async def get(
        self, target: Target, query: Mapping[str, str] | None = None, *, seconds: float | None = None
    ) -> Reply:
        return await self._exchange("GET", target, query or {}, None, seconds or READ_TIMEOUT_SECONDS)

    async def write(self, method: str, target: Target, body: Mapping[str, object]) -> Reply:
        """Sends a POST, PUT, PATCH or DELETE. A PATCH is a merge patch."""
        return await self._exchange(method, target, {"fieldManager": "drainlog"}, body, WRITE_TIMEOUT_SECONDS)

    @asynccontextmanager
    async def stream(
        self, target: Target, query: Mapping[str, str], silence_seconds: float
    ) -> AsyncIterator[AsyncIterator[bytes]]:
        limits = aiohttp.ClientTimeout(connect=CONNECT_TIMEOUT_SECONDS, sock_read=silence_seconds)
        with self._reaching(min(READ_TIMEOUT_SECONDS, silence_seconds)):
            response = await self._open("GET", target, query, None, limits)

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
            async with await self._open(method, target, query, body, limits) as response:
                return Reply(response.status, await response.read(), response.headers.get("Date", ""))

    async def _open(
        self, method: str, target: Target, query: Mapping[str, str], body: object, limits: aiohttp.ClientTimeout
    ) -> aiohttp.ClientResponse:
        async def send(credential: Credential) -> aiohttp.ClientResponse:
            client = await self._client(credential)
            headers = {"Authorization": credential.authorization} if credential.authorization else {}
            headers["Accept"] = target.accept
            if method == "PATCH":
                headers["Content-Type"] = "application/merge-patch+json"
            if method != "GET":
                self.check_write(f"{method} {target.path}")
            async with asyncio.timeout(limits.total or READ_TIMEOUT_SECONDS):  # a watch has no total, but must begin
                response: aiohttp.ClientResponse = await client.call_api(
                    target.path, method, {}, dict(query), headers, body, _preload_content=False, _request_timeout=limits
                )
            return response

        credential = await self._credentials.current()
        response = await send(credential)
        if response.status == 401:
            await response.read()
            fresh = await self._credentials.replace(credential)
            if fresh != credential:
                response = await send(fresh)
        if response.status >= 300:  # the library checks only the answers that it decodes
            verbs = "watch" if "watch" in query else "list" if "limit" in query else _VERBS[method]
            retry_after = response.headers.get("Retry-After", "")
            raise Rejected(response.status, await response.read(), target.rule(verbs), retry_after)
        return response

    async def _client(self, credential: Credential) -> ApiClient:
        client = self._clients.get(credential.key_pair)
        if client is None:
            client = self._clients[credential.key_pair] = self._new_client(credential.key_pair)
            client.default_headers = {"User-Agent": f"drainlog/{__version__}"}
            if len(self._clients) > 2:  # the one before may still carry watches
                await self._clients.pop(next(iter(self._clients))).close()
        return client

    def _new_client(self, key_pair: str) -> ApiClient:
        configuration = copy.copy(self._access.configuration)
        configuration.trust_env, configuration.proxy = False, self._proxy
        # From 3.13 Python demands key identifiers, which the CAs of older clusters lack. kubectl does not.
        configuration.disable_strict_ssl_verification = True
        configuration.connection_pool_maxsize = 0  # no limit: workers bound themselves, and watches would starve them
        try:
            if not key_pair:
                return ApiClient(configuration)
            with tempfile.NamedTemporaryFile("w") as file:  # the ssl module loads keys only from files
                file.write(key_pair)
                file.flush()
                configuration.cert_file = configuration.key_file = file.name
                return ApiClient(configuration)
        except OSError as error:
            cause = "it is not PEM, or the key is another's" if isinstance(error, ssl.SSLError) else error.strerror
            raise BadInput(f"{self._access.origin}: cannot load a certificate or key: {cause}.") from None

    @contextmanager
    def _reaching(self, seconds: float) -> Iterator[None]:
        server = f"the API server at {self.server}{through(self._proxy)}"
        try:
            yield
        except aiohttp.ClientConnectorCertificateError as error:
            cause = getattr(error.certificate_error, "verify_message", "it is not valid")
            raise BadInput(
                f"the certificate of {self.server} is not trusted: {cause}. Check the CA in {self._access.origin}."
            ) from None
        except TimeoutError as error:
            waited = CONNECT_TIMEOUT_SECONDS if isinstance(error, aiohttp.ConnectionTimeoutError) else seconds
            raise Unreachable(f"{server} was silent for {waited:g}s.") from None
        except (aiohttp.ClientPayloadError, aiohttp.ServerDisconnectedError):
            raise Unreachable(f"the connection to {server} broke.") from None
        except (aiohttp.ClientError, OSError) as error:
            # Other errors' texts may hold the URL of a proxy, password and all.
            cause = (error.strerror if isinstance(error, OSError) else None) or type(error).__name__
            raise Unreachable(clean(f"no answer from {server}: {cause}.")) from None
