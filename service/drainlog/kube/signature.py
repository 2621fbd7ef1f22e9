"""The annotations by which a command says who asks for something, and why."""

import msgspec

from drainlog.kube.answers import Rejected, clean
from drainlog.kube.client import Api
from drainlog.kube.resources import Target
from drainlog.model import names

_GROUP = "authentication.k8s.io"
_REVIEWS = Target(f"/apis/{_GROUP}/v1/selfsubjectreviews", _GROUP, "selfsubjectreviews")


class _Review(msgspec.Struct):
    class Status(msgspec.Struct, rename="camel"):
        class User(msgspec.Struct):
            username: str = ""

        user_info: User

    status: Status


async def caller(api: Api) -> str:
    """The user as whom the API server knows this connection. Empty if it will not say, which must stop no request."""
    with api.explained():
        try:
            reply = await api.write("POST", _REVIEWS, {"apiVersion": f"{_GROUP}/v1", "kind": "SelfSubjectReview"})
        except Rejected as error:
            if error.status.code in (403, 404):
                return ""
            raise
        return reply.decode(_Review).status.user_info.username


async def signature(api: Api, request: str, reason: str | None) -> dict[str, str | None]:
    """The annotations to set in the same patch as the annotation `request`, on any number of nodes.

    They count only while the request was last changed by drainlog's field manager, so nothing that is left behind
    is credited with a later `kubectl annotate`. The question is a POST, which a read-only connection withholds.
    """
    return {request + names.BY: await caller(api) or None, request + names.WHY: clean(reason or "") or None}


def unsigned(request: str) -> dict[str, None]:
    """The annotations to patch when a request is withdrawn, or set back to what someone else had asked for."""
    return dict.fromkeys((request + names.BY, request + names.WHY))
