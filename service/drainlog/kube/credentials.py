"""Credentials that change while drainlog runs: token files and exec plugins.

kubernetes-asyncio renews nothing after a 401. It reads a kubeconfig's token file only once. It does reread a service
account's, but then fails every request while the file is unreadable. It runs a plugin with no time-out, logs the
stderr of one that fails, stops refreshing at that failure, and leaves a plugin's key on disk until the process ends.
"""

import asyncio
import contextlib
import math
import os
import signal
import time
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field
from datetime import datetime
from pathlib import Path

import msgspec
import structlog

from drainlog.errors import BadInput

PLUGIN_TIMEOUT_SECONDS = 30.0
REFRESH_MARGIN_SECONDS = 60.0
TOKEN_FILE_REREAD_SECONDS = 60.0
RETRY_PAUSE_SECONDS = 1.0  # so that a dozen failing watches do not run a plugin back to back

log = structlog.get_logger()


@dataclass(frozen=True, repr=False)
class Credential:
    authorization: str = ""
    key_pair: str = ""  # a client certificate and its key, in PEM
    refresh_at: float = field(default=math.inf, compare=False)  # seconds since 1970, as is `expires`
    expires: float = field(default=math.inf, compare=False)


Source = Callable[[], Awaitable[Credential]]


class Credentials:
    """Keeps a credential fresh, asking its source once at a time."""

    def __init__(self, source: Source) -> None:
        self._source = source
        self._held: Credential | None = None
        self._failure = ""
        self._run: asyncio.Task[None] | None = None
        self._paused_until = 0.0

    async def current(self) -> Credential:
        if self._held and time.time() < self._held.expires:
            if time.time() >= self._held.refresh_at:
                self._refresh()  # in the background, since a slow plugin must not delay a forced delete
            return self._held
        return await self._refreshed()

    async def replace(self, rejected: Credential) -> Credential:
        """Returns a credential to try after a 401. It equals `rejected` if the source has nothing newer."""
        if self._held and self._held is not rejected:
            return self._held
        fresh = await self._refreshed()
        if fresh == rejected:
            self._pause()
        return fresh

    async def close(self) -> None:
        if self._run:
            self._run.cancel()
            await asyncio.wait([self._run])

    async def _refreshed(self) -> Credential:
        await asyncio.shield(self._refresh())
        if self._failure or self._held is None:
            raise BadInput(self._failure)
        return self._held

    def _refresh(self) -> asyncio.Task[None]:
        if self._run is None or (self._run.done() and time.monotonic() >= self._paused_until):
            self._run = asyncio.create_task(self._ask())
        return self._run

    async def _ask(self) -> None:
        try:
            self._held, self._failure = await self._source(), ""
        except BadInput as error:
            self._failure = str(error)
            if self._held:
                log.warning("credentials were not refreshed", cause=self._failure)
        if self._failure or (self._held and self._held.refresh_at <= time.time()):
            self._pause()

    def _pause(self) -> None:
        if time.monotonic() >= self._paused_until:  # never prolonged, or steady callers would keep it paused for ever
            self._paused_until = time.monotonic() + RETRY_PAUSE_SECONDS


def bearer(token: str, origin: str) -> str:
    token = token.strip()
    if not (token and token.isascii() and token.isprintable()):
        raise BadInput(f"{origin} holds no usable token: it must be one line of ASCII.")
    return f"Bearer {token}"


async def read_token_file(path: Path) -> Credential:
    try:
        token = path.read_text(errors="replace")
    except OSError as error:
        raise BadInput(f"cannot read the token file {path}: {error.strerror}.") from None
    return Credential(bearer(token, f"the token file {path}"), refresh_at=time.time() + TOKEN_FILE_REREAD_SECONDS)


class _Variable(msgspec.Struct):
    name: str
    value: str


class Plugin(msgspec.Struct, rename="camel"):
    """The `exec` section of a kubeconfig's user."""

    command: str
    api_version: str
    args: list[str] | None = None
    env: list[_Variable] | None = None
    install_hint: str = ""
    provide_cluster_info: bool = False


class _Issued(msgspec.Struct, rename="camel"):
    token: str = ""
    client_certificate_data: str = ""
    client_key_data: str = ""
    expiration_timestamp: datetime | None = None


class _ExecCredential(msgspec.Struct):
    status: _Issued


async def run_plugin(plugin: Plugin, cluster: dict[str, object]) -> Credential:
    """Gets a credential from an exec plugin. Errors are logged, so none quotes its output or its arguments."""
    title = f"the credential plugin {plugin.command}"
    try:
        issued = msgspec.json.decode(await _output(plugin, cluster, title), type=_ExecCredential).status
    except (msgspec.DecodeError, UnicodeError):
        raise BadInput(f"{title} printed no ExecCredential. Run it by hand to see what it prints.") from None
    has_pair = issued.client_certificate_data and issued.client_key_data
    if not (issued.token or has_pair):
        raise BadInput(f"{title} gave neither a token nor a certificate with its key.")
    expires = issued.expiration_timestamp.timestamp() if issued.expiration_timestamp else math.inf
    return Credential(
        bearer(issued.token, f"the output of {title}") if issued.token else "",
        f"{issued.client_certificate_data}\n{issued.client_key_data}" if has_pair else "",
        refresh_at=expires - min(REFRESH_MARGIN_SECONDS, (expires - time.time()) / 2),
        expires=expires,
    )


async def _output(plugin: Plugin, cluster: dict[str, object], title: str) -> bytes:
    spec = {"interactive": False, **({"cluster": cluster} if plugin.provide_cluster_info else {})}
    request = msgspec.json.encode({"apiVersion": plugin.api_version, "kind": "ExecCredential", "spec": spec})
    variables = {variable.name: variable.value for variable in plugin.env or ()}
    try:
        process = await asyncio.create_subprocess_exec(
            plugin.command,
            *plugin.args or (),
            env={**os.environ, **variables, "KUBERNETES_EXEC_INFO": request.decode()},
            stdin=asyncio.subprocess.DEVNULL,
            stdout=asyncio.subprocess.PIPE,
            stderr=asyncio.subprocess.DEVNULL,
            start_new_session=True,  # so that its children can be ended with it
        )
    except (OSError, ValueError) as error:
        cause = error.strerror if isinstance(error, OSError) else error
        raise BadInput(f"cannot run {title}: {cause}. {' '.join(plugin.install_hint.split())}".strip()) from None
    try:
        output, _ = await asyncio.wait_for(process.communicate(), PLUGIN_TIMEOUT_SECONDS)
    except (TimeoutError, asyncio.CancelledError) as error:
        with contextlib.suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
        await process.wait()
        if isinstance(error, asyncio.CancelledError):
            raise
        raise BadInput(f"{title} did not finish in {PLUGIN_TIMEOUT_SECONDS:g}s. Is it waiting for a login?") from None
    if process.returncode:
        raise BadInput(f"{title} exited with status {process.returncode}. Run it by hand to see why.")
    return output
