"""Posts JSON to a receiver. No error quotes its URL, its host or its answer, which may echo the request."""

import os
import re
from http import HTTPStatus

import aiohttp

from drainlog import __version__
from drainlog.kube.proxies import proxy_for
from drainlog.model.storable import to_json
from drainlog.model.units import MINUTE, SECOND, Duration
from drainlog.notify.settings import Endpoint
from drainlog.providers.webhook import tls_context

TIMEOUT_SECONDS = 10.0
MAX_RETRY_AFTER: Duration = 10 * MINUTE

_SLACK_CODE = re.compile(rb"[a-z]{1,20}(_[a-z]{1,20}){1,4}")  # such as channel_is_archived


class NotDelivered(Exception):
    def __init__(self, cause: str, retry_after: Duration = 0) -> None:
        super().__init__(cause)
        self.retry_after = retry_after


async def post(endpoint: Endpoint, body: object) -> None:
    headers = {"Content-Type": "application/json", "User-Agent": f"drainlog/{__version__}"}
    if endpoint.token:
        headers["Authorization"] = f"Bearer {endpoint.token}"
    try:
        async with (
            aiohttp.ClientSession(
                connector=aiohttp.TCPConnector(ssl=tls_context()),
                proxy=proxy_for(endpoint.url),
                timeout=aiohttp.ClientTimeout(total=TIMEOUT_SECONDS),
            ) as http,
            http.post(endpoint.url, data=to_json(body), headers=headers, allow_redirects=False) as response,
        ):
            if 200 <= response.status < 300:
                return
            answer = await response.content.read(200)
    except Exception as error:
        raise NotDelivered(_cause(error)) from None
    status = response.status
    cause = f"it answered {status} {HTTPStatus(status).phrase if status in set(HTTPStatus) else ''}".strip()
    if _SLACK_CODE.fullmatch(answer) and answer.decode() not in endpoint.url + endpoint.token:
        cause += f" ({answer.decode()})"
    if status < 400:
        cause += ", and redirects are not followed"
    wait = response.headers.get("Retry-After", "")
    raise NotDelivered(cause, min(int(wait[:9]) * SECOND, MAX_RETRY_AFTER) if wait.isdecimal() else 0)


def _cause(error: Exception) -> str:
    if isinstance(error, aiohttp.ClientConnectorCertificateError):
        return "its certificate is not trusted, or is for another name. Check SSL_CERT_FILE"
    if isinstance(error, aiohttp.ClientSSLError):
        return "the TLS handshake failed"
    if isinstance(error, aiohttp.ClientConnectorDNSError):
        return "its host name cannot be resolved"
    if isinstance(error, TimeoutError):
        return "no answer in time"
    if isinstance(error, OSError) and error.errno:
        return os.strerror(error.errno)
    return type(error).__name__
