"""The Webhook provider: asks a service of the operator's to launch and terminate machines."""

import os
import re
from urllib.parse import unquote, urlsplit

import aiohttp
import msgspec

from drainlog.errors import Unreachable
from drainlog.kube.answers import StoredMetadata, clean, read_retry_after
from drainlog.kube.client import Api
from drainlog.kube.outbound import NoAnswer, post, read_token
from drainlog.kube.proxies import proxy_for, through
from drainlog.model import names
from drainlog.model.actions import Discard, Launch, Terminate
from drainlog.model.facts import NodeFact
from drainlog.model.inputs import Outcome, Result
from drainlog.model.units import format_instant

TOKEN_VARIABLE = "DRAINLOG_WEBHOOK_TOKEN"
URLS_VARIABLE = "DRAINLOG_WEBHOOK_URLS"
PROTOCOL = 1
TIMEOUT_SECONDS = 30.0
MAX_ANSWER_BYTES = 64 * 1024

_NODE_NAME = re.compile(r"[a-z0-9]([-.a-z0-9]{0,251}[a-z0-9])?")
_TRY_LATER = (408, 429)


class _Answer(msgspec.Struct):
    node: str | None = None
    message: str | None = None


async def launch(api: Api, action: Launch) -> Outcome:
    key, offering = action.replacement.key, action.replacement.offering
    request: dict[str, object] = {
        "action": "launch",
        "key": key,
        "policy": action.policy,
        "reason": action.reason,
        "replaces": action.node,
        "instanceType": offering.instance_type,
        "capacityType": offering.capacity_type,
        "zone": offering.zone,
        "labels": offering.labels | {names.LAUNCH: key},
        "taints": [{"key": taint.key, "value": taint.value, "effect": taint.effect} for taint in offering.taints],
    }
    return await _post(api, action.provider.url, f"launch-{key}", request)


async def discard(api: Api, action: Discard) -> Outcome:
    return await _post(api, action.provider.url, f"discard-{action.key}", {"action": "discard", "key": action.key})


async def terminate(api: Api, action: Terminate, node: NodeFact, stored: StoredMetadata) -> Outcome:
    request: dict[str, object] = {
        "action": "terminate",
        "node": node.name,
        "uid": node.uid,
        "providerID": node.provider_id,
        "reason": action.reason,
        "deadline": None if action.deadline is None else format_instant(action.deadline),
    }
    return await _post(api, action.provider.url, f"terminate-{node.uid}", request)


def allowed(url: str) -> bool:
    """Checks a URL against the allowed prefixes, which cover only whole hosts and whole path segments."""
    prefixes = os.environ.get(URLS_VARIABLE, "").replace(",", " ").split()
    if not prefixes:
        return True
    if ".." in unquote(urlsplit(url).path):
        return False
    return any(f"{url}/".startswith(prefix.rstrip("/") + "/") for prefix in prefixes)


async def _post(api: Api, url: str, idempotency_key: str, request: dict[str, object]) -> Outcome:
    api.check_write(f"the request to {url}")
    if not allowed(url):
        message = f"{url} is not under {URLS_VARIABLE}. Add it there, or change the policy's provider.url."
        return Outcome(Result.REFUSED, cause="provider", message=clean(message))
    token = read_token(TOKEN_VARIABLE)
    headers = {"Accept": "application/json", "Idempotency-Key": idempotency_key}
    try:
        async with post(url, {"version": PROTOCOL, **request}, token, TIMEOUT_SECONDS, headers) as response:
            body = b""
            while len(body) <= MAX_ANSWER_BYTES and (chunk := await response.content.read(MAX_ANSWER_BYTES)):
                body += chunk
    except NoAnswer as cause:
        raise Unreachable(f"no answer from the provider at {url}{through(proxy_for(url))}: {cause}.") from None
    return _outcome(response, body, token, launching=request["action"] == "launch")


def _outcome(response: aiohttp.ClientResponse, body: bytes, token: str, launching: bool) -> Outcome:
    status = response.status
    try:
        answer = msgspec.json.decode(body, type=_Answer)
    except (msgspec.DecodeError, UnicodeError, RecursionError):
        answer = _Answer()
    if 300 <= status < 400:
        message = f"the provider answered {status}, and redirects are not followed. Put the final URL in the policy."
        return Outcome(Result.ERROR, status, message=message)
    if status < 300:
        name = (answer.node or "") if launching else ""
        if len(body) > MAX_ANSWER_BYTES:
            return Outcome(Result.ERROR, status, message=f"the provider's answer is over {MAX_ANSWER_BYTES} bytes.")
        if name and not _NODE_NAME.fullmatch(name):
            return Outcome(Result.ERROR, status, message="`node` in the provider's answer is not a node's name.")
        return Outcome(Result.OK, status, launched=name)

    said = answer.message or body.decode(errors="replace") or f"the provider answered {status}"
    message = clean(said.replace(token, "[token]") if token else said)  # error pages tend to echo the request
    if status < 500 and status not in _TRY_LATER:
        return Outcome(Result.REFUSED, status, "provider", message)
    wait = read_retry_after(response.headers.get("Retry-After"))
    return Outcome(Result.ERROR, status, message=message, retry_after=wait)
