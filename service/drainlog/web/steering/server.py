"""Answers the API server. A standby has no state, so it asks the leader."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress

import aiohttp
import msgspec
import structlog
from aiohttp import web

from drainlog.kube.client import Api
from drainlog.runtime.health import Health
from drainlog.runtime.steering import Steering
from drainlog.web.server import listening
from drainlog.web.steering import review
from drainlog.web.steering.registration import Peer, Registration

FLAG = "--steering-listen"
LEADER_SECONDS = 0.8  # the API server waits for one second
_PATH, _FROM_STANDBY = "/steer", "/steer/here"


@asynccontextmanager
async def steering(api: Api, health: Health, configuration: str, host: str, port: int) -> AsyncIterator[str]:
    """Serves the webhook of this MutatingWebhookConfiguration inside the block, and yields its URL."""
    registration, moves = Registration(api, configuration, health), Steering()

    async def admit(call: web.Request) -> web.Response:
        try:
            request = review.read(body := await call.read())
        except (msgspec.DecodeError, UnicodeError) as error:
            raise web.HTTPBadRequest(text=f"this is not an AdmissionReview of a pod: {error}\n") from None
        node, answer = "", None
        if request.owner and health.acting and health.state:
            name, now = request.pod.metadata.name, health.clock.now()
            node = moves.node_for(health.state, request.owner, name, request.uid, now, request.dry_run)
        elif request.owner and registration.leader and call.path == _PATH:
            answer = await _ask(http, registration.leader, body)
        return web.Response(body=answer or review.answer(request, node), content_type="application/json")

    app = web.Application()
    app.add_routes([web.post(_PATH, admit), web.post(_FROM_STANDBY, admit)])
    async with (
        aiohttp.ClientSession(timeout=aiohttp.ClientTimeout(total=LEADER_SECONDS), raise_for_status=True) as http,
        listening(app, host, port, registration.tls, FLAG) as url,
    ):
        structlog.get_logger().info("steering", url=url + _PATH, configuration=configuration)
        keeping = asyncio.create_task(registration.keep(url))
        try:
            yield url + _PATH
        finally:
            keeping.cancel()
            with suppress(asyncio.CancelledError):
                await keeping


async def _ask(http: aiohttp.ClientSession, leader: Peer, body: bytes) -> bytes | None:
    with suppress(aiohttp.ClientError, TimeoutError):
        url = leader.url + _FROM_STANDBY
        async with http.post(url, data=body, ssl=leader.tls, server_hostname=leader.host) as reply:
            return await reply.read()
    return None
