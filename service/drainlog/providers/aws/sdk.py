"""Calls AWS with the SDK's own credentials, and turns its errors into ours, with no secret in them."""

import asyncio
import logging
import re
import threading
from enum import Enum, auto
from functools import cache
from typing import Any, TypeVar

import msgspec

from drainlog import __version__
from drainlog.kube.outcomes import Stop
from drainlog.model.inputs import Outcome, Result
from drainlog.model.units import SECOND, Duration

CONNECT_TIMEOUT_SECONDS = 10
READ_TIMEOUT_SECONDS = 60  # LaunchInstances answers only when EC2 has
THROTTLED_WAIT: Duration = 10 * SECOND

_DENIED = ("AccessDenied", "AccessDeniedException", "UnauthorizedOperation")
_BAD_CREDENTIALS = (
    "AuthFailure",
    "ExpiredToken",
    "ExpiredTokenException",
    "IncompleteSignature",
    "InvalidClientTokenId",
    "InvalidSignatureException",
    "RequestExpired",
    "SignatureDoesNotMatch",
    "UnrecognizedClientException",
)
_THROTTLED = ("RequestLimitExceeded", "Throttling", "ThrottlingException")
_INVALID = ("UnsupportedOperation", "ValidationError")
_DENIED_ACTION = re.compile(r"not authorized to perform:? ([a-z0-9-]+:[A-Za-z]+)")
_GIVE_CREDENTIALS = "Give drainlog's service account an IAM role, or set AWS_PROFILE."

T = TypeVar("T")

_loading = threading.Lock()


class Failure(Enum):
    ACCESS = auto()  # the SDK, credentials or a permission is missing
    THROTTLED = auto()
    INVALID = auto()  # AWS understood the request and turned it down
    OTHER = auto()  # the request may or may not have been carried out


class AwsError(Stop):
    def __init__(self, failure: Failure, message: str, status: int = 0) -> None:
        super().__init__(Result.ERROR, "provider-access" if failure is Failure.ACCESS else "", message, status)
        self.failure = failure
        if failure is Failure.THROTTLED:
            self.outcome = Outcome(Result.ERROR, status, "throttled", self.outcome.message, THROTTLED_WAIT)


async def call(service: str, region: str, operation: str, answer: type[T], **parameters: object) -> T:
    """Sends one request and reads its answer as `answer`, or raises `AwsError`. It never sends a request twice."""
    session = await asyncio.to_thread(_session, service)
    from botocore import xform_name

    try:
        async with session.create_client(service, region_name=region) as client:
            reply = await getattr(client, xform_name(operation))(**parameters)
        return msgspec.convert(reply, answer)
    except Exception as error:  # credential providers raise errors of every kind, and their texts may hold secrets
        raise _explained(error, service, region, operation) from None


def _session(service: str) -> Any:
    with _loading:
        return _load(service)


@cache
def _load(service: str) -> Any:
    """Imports the SDK and reads a service's model, which takes a second. The session then keeps its credentials."""
    try:
        from aiobotocore.config import AioConfig
        from aiobotocore.session import get_session
        from botocore import UNSIGNED
    except ImportError:
        message = "the AWS SDK is not installed. Use drainlog's image, or run pip install '.[aws]' in a checkout."
        raise AwsError(Failure.ACCESS, message) from None
    for name in ("aiobotocore", "botocore"):  # their warnings quote what a source of credentials said
        logging.getLogger(name).setLevel(logging.CRITICAL)

    async def prepared() -> Any:
        session = get_session()
        # The SDK would send a request again when its answer is lost, and some change a group's size each time.
        config = AioConfig(
            retries={"mode": "standard", "total_max_attempts": 1},
            connect_timeout=CONNECT_TIMEOUT_SECONDS,
            read_timeout=READ_TIMEOUT_SECONDS,
            user_agent_extra=f"drainlog/{__version__}",
        )
        session.set_default_client_config(config)
        # A client that is never used and needs no credentials fills the session's caches.
        async with session.create_client(service, "us-east-1", config=AioConfig(signature_version=UNSIGNED)):
            return session

    try:
        return asyncio.run(prepared())
    except Exception as error:
        raise _unusable(error) from None


def _explained(error: Exception, service: str, region: str, operation: str) -> AwsError:
    from botocore import exceptions, parsers

    request = f"{service}:{operation} in {region}"
    if isinstance(error, exceptions.ClientError):
        code, said = (str(error.response.get("Error", {}).get(key, "")) for key in ("Code", "Message"))
        status = error.response.get("ResponseMetadata", {}).get("HTTPStatusCode", 0)
        if error.operation_name != operation:
            message = f"{error.operation_name} gave no credentials ({code}). Check the IAM role and its trust policy."
            return AwsError(Failure.ACCESS, message, status)
        return AwsError(*_judge(code, said, request), status)
    if isinstance(error, exceptions.ConnectionError | exceptions.HTTPClientError | TimeoutError):
        return AwsError(Failure.OTHER, f"no answer to {request} ({type(error).__name__}).")
    if isinstance(error, parsers.ResponseParserError | msgspec.ValidationError):
        return AwsError(Failure.OTHER, f"the answer to {request} cannot be read. Check the proxy and the endpoint.")
    if isinstance(error, exceptions.NoCredentialsError):
        return AwsError(Failure.ACCESS, f"the AWS SDK found no credentials. {_GIVE_CREDENTIALS}")
    return _unusable(error)


def _judge(code: str, said: str, request: str) -> tuple[Failure, str]:
    """Repeats AWS's words only where they are about the request's content. Others quote its headers."""
    if code in _DENIED:
        missing = match[1] if (match := _DENIED_ACTION.search(said)) else request.split()[0]
        return Failure.ACCESS, f"AWS denied {request}. Allow {missing} in drainlog's IAM policy."
    if code in _BAD_CREDENTIALS:
        return Failure.ACCESS, f"AWS does not accept the credentials ({code}). {_GIVE_CREDENTIALS}"
    if code in _THROTTLED:
        return Failure.THROTTLED, f"AWS limits the rate of {request} ({code})."
    if code in _INVALID:
        return Failure.INVALID, f"AWS turned down {request}: {said}"
    return Failure.OTHER, f"AWS answered {request} with {code or 'an error'}."


def _unusable(error: Exception) -> AwsError:
    advice = "Check the AWS_ variables, and the profile and files that they name."
    return AwsError(Failure.ACCESS, f"the AWS SDK cannot be set up ({type(error).__name__}). {advice}")
