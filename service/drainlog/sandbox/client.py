"""A plain client for the local API server. It shares no code with the controller, so it can judge it."""

import asyncio
import json
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping
from typing import Any, NamedTuple, TypeAlias, TypeVar

import aiohttp

T = TypeVar("T")
Manifest: TypeAlias = dict[str, Any]

JSON = "application/json"
MERGE = "application/merge-patch+json"
STRATEGIC = "application/strategic-merge-patch+json"
APPLY = "application/apply-patch+yaml"
POLL_SECONDS = 0.05
SLOWEST_POLL_SECONDS = 0.25


class ApiError(RuntimeError):
    """The API server answered with an error status."""


class Reply(NamedTuple):
    status: int
    headers: Mapping[str, str]
    body: Any

    def ok(self) -> Any:
        """The body of a 2xx reply; anything else raises."""
        if self.status >= 300:
            raise ApiError(f"HTTP {self.status}: {self.body}")
        return self.body


async def wait_for(probe: Callable[[], Awaitable[T | None]], timeout: float = 30, what: str = "condition") -> T:
    """Poll until `probe` returns something truthy, and return that. A long wait polls less often, to spare the CPU."""
    clock = asyncio.get_running_loop().time
    began = clock()
    while not (value := await probe()):
        if (waited := clock() - began) > timeout:
            raise TimeoutError(f"{what}: not met within {timeout:g}s")
        await asyncio.sleep(min(max(POLL_SECONDS, waited / 10), SLOWEST_POLL_SECONDS))
    return value


def api_path(api_version: str) -> str:
    return "/api/v1" if api_version == "v1" else f"/apis/{api_version}"


class Client:
    def __init__(self, url: str, tokens: Mapping[str, str], http: aiohttp.ClientSession) -> None:
        self.url, self.tokens, self.http = url, tokens, http

    async def request(
        self,
        method: str,
        path: str,
        body: object = None,
        *,
        user: str = "admin",
        content_type: str = JSON,
        accept: str = "*/*",
    ) -> Reply:
        """One API call. Never retries, and never raises for an HTTP status."""
        headers = {"Authorization": f"Bearer {self.tokens[user]}", "Content-Type": content_type, "Accept": accept}
        data = None if body is None else json.dumps(body, ensure_ascii=False)
        async with self.http.request(method, self.url + path, data=data, headers=headers) as reply:
            content = await (reply.json() if reply.content_type == JSON else reply.text())
            return Reply(reply.status, reply.headers, content)

    async def get(self, path: str) -> Any:
        """The object at `path`, or None if there is none."""
        reply = await self.request("GET", path)
        return None if reply.status == 404 else reply.ok()

    async def patch(self, path: str, body: object, *, user: str = "admin", content_type: str = MERGE) -> Any:
        return (await self.request("PATCH", path, body, user=user, content_type=content_type)).ok()

    async def delete(self, path: str, *, grace_seconds: int | None = None, user: str = "admin") -> None:
        """Delete an object. One that is already gone is no error."""
        options = {"gracePeriodSeconds": grace_seconds, "propagationPolicy": "Background"}
        reply = await self.request("DELETE", path, options, user=user)
        if reply.status != 404:
            reply.ok()

    async def apply(self, *objects: Manifest) -> list[Manifest]:
        """Server-side apply each object, in the namespace `default` unless it names one."""
        return [await self._apply(manifest) for manifest in objects]

    async def _apply(self, manifest: Manifest) -> Any:
        base, kind, meta = api_path(manifest["apiVersion"]), manifest["kind"], manifest["metadata"]

        async def discover() -> Manifest | None:  # a new CRD takes a moment to be served
            served = (await self.get(base) or {}).get("resources", [])
            return next((entry for entry in served if entry["kind"] == kind and "/" not in entry["name"]), None)

        resource = await wait_for(discover, what=f"kind {kind} served")
        scope = f"/namespaces/{meta.get('namespace', 'default')}" if resource["namespaced"] else ""
        path = f"{base}{scope}/{resource['name']}/{meta['name']}?fieldManager=sandbox&force=true"
        return await self.patch(path, manifest, content_type=APPLY)

    async def watch(self, path: str, user: str = "admin") -> AsyncIterator[Manifest]:
        """The events of one watch request; `path` includes `?watch=true`."""
        headers = {"Authorization": f"Bearer {self.tokens[user]}"}
        async with self.http.get(self.url + path, headers=headers, timeout=aiohttp.ClientTimeout()) as reply:
            reply.raise_for_status()
            rest = b""
            async for chunk in reply.content.iter_any():  # readline() limits the length of a line
                *lines, rest = (rest + chunk).split(b"\n")
                for line in lines:
                    yield json.loads(line)
