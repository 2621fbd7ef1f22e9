"""HTTP to services other than the API server: a provider's webhook, receivers of notifications, OpenCost."""

import os
import ssl
from collections.abc import AsyncIterator, Mapping
from contextlib import asynccontextmanager
from functools import cache

import aiohttp

from drainlog import __version__
from drainlog.errors import BadInput
from drainlog.kube.proxies import proxy_for
from drainlog.model.storable import to_json

CONNECT_TIMEOUT_SECONDS = 10.0


class NoAnswer(Exception):
    """Its text is the cause. It quotes neither the URL nor a header, since either may be a secret."""


def read_token(variable: str) -> str:
    """The bearer token in an environment variable, or "" if there is none."""
    token = os.environ.get(variable, "").strip()
    if not (token.isascii() and token.isprintable()):
        raise BadInput(f"{variable} has a character that no HTTP header can carry. Set it to one line of ASCII.")
    return token


@cache
def tls_context() -> ssl.SSLContext:
    """Trusts the system's CAs. Like kubectl, and unlike Python from 3.13, it accepts one with no key identifier."""
    context = ssl.create_default_context()
    context.verify_flags &= ~ssl.VERIFY_X509_STRICT
    return context


@asynccontextmanager
async def post(
    url: str, body: object, token: str, seconds: float, headers: Mapping[str, str] = {}
) -> AsyncIterator[aiohttp.ClientResponse]:
    """Posts JSON, and follows no redirect and inflates no answer. A failure while reading is `NoAnswer` too."""
    sent = {"Content-Type": "application/json", "User-Agent": f"drainlog/{__version__}", **headers}
    if token:
        sent["Authorization"] = f"Bearer {token}"
    proxy = proxy_for(url)
    try:
        async with (
            aiohttp.ClientSession(
                connector=aiohttp.TCPConnector(ssl=tls_context()),
                proxy=proxy,
                timeout=aiohttp.ClientTimeout(total=seconds, connect=CONNECT_TIMEOUT_SECONDS),
                auto_decompress=False,
                skip_auto_headers=["Accept-Encoding"],
            ) as http,
            http.post(url, data=to_json(body), headers=sent, allow_redirects=False) as response,
        ):
            yield response
    except Exception as error:
        raise NoAnswer(_cause(error)) from None


def _cause(error: Exception) -> str:
    if isinstance(error, aiohttp.ClientConnectorCertificateError):
        why = getattr(error.certificate_error, "verify_message", "it is not valid")  # after a comma, the host
        return f"its certificate is not trusted: {why.partition(',')[0]}. Check SSL_CERT_FILE"
    if isinstance(error, aiohttp.ClientSSLError):
        return "the TLS handshake failed"
    if isinstance(error, aiohttp.ClientConnectorDNSError):
        return "its host name cannot be resolved"
    if isinstance(error, TimeoutError):
        return "no answer in time"
    if isinstance(error, OSError) and error.errno:
        return os.strerror(error.errno)
    return type(error).__name__
