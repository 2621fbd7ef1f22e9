"""Posts JSON to a receiver. No error quotes its URL, its host or its answer, which may echo the request."""

import re
from email.utils import mktime_tz, parsedate_tz
from http import HTTPStatus

from drainlog.kube import outbound
from drainlog.kube.answers import read_retry_after
from drainlog.model.units import MINUTE, SECOND, Duration, Instant
from drainlog.notify.settings import Endpoint

TIMEOUT_SECONDS = 10.0
MAX_RETRY_AFTER: Duration = 10 * MINUTE

_SLACK_CODE = re.compile(rb"[a-z]{1,20}(_[a-z]{1,20}){1,4}")  # such as channel_is_archived


class NotDelivered(Exception):
    def __init__(self, cause: str, retry_after: Duration = 0) -> None:
        super().__init__(cause)
        self.retry_after = retry_after


async def post(endpoint: Endpoint, body: object) -> Instant | None:
    """Returns the time by the receiver's clock, rounded down to a second, if its answer has that."""
    try:
        async with outbound.post(endpoint.url, body, endpoint.token, TIMEOUT_SECONDS) as response:
            if 200 <= response.status < 300:
                date = parsedate_tz(response.headers.get("Date", ""))
                return mktime_tz(date) * SECOND if date else None
            answer = await response.content.read(200)
    except outbound.NoAnswer as error:
        raise NotDelivered(str(error)) from None
    status = response.status
    cause = f"it answered {status} {HTTPStatus(status).phrase if status in set(HTTPStatus) else ''}".strip()
    if _SLACK_CODE.fullmatch(answer) and answer.decode() not in endpoint.url + endpoint.token:
        cause += f" ({answer.decode()})"
    if status < 400:
        cause += ", and redirects are not followed"
    raise NotDelivered(cause, read_retry_after(response.headers.get("Retry-After"), MAX_RETRY_AFTER))
