"""The options of the commands that record who asks, and why."""

from typing import TYPE_CHECKING, Annotated

from typer import Option

from drainlog.cli.options import now, parse_length
from drainlog.errors import BadInput
from drainlog.model.units import SECOND, Duration, Instant

if TYPE_CHECKING:
    from drainlog.kube.client import Api

MAX_REASON_CHARS = 200


def _checked(reason: str | None) -> str | None:
    if reason and len(reason) > MAX_REASON_CHARS:
        raise BadInput(f"--reason has {len(reason)} characters, and may have at most {MAX_REASON_CHARS}. Shorten it.")
    return reason


_REASON_HELP = f"Why, in at most {MAX_REASON_CHARS} characters. It is recorded with your Kubernetes user."
ReasonOption = Annotated[str | None, Option("--reason", metavar="TEXT", help=_REASON_HELP, callback=_checked)]
ForOption = Annotated[
    str | None, Option("--for", metavar="DURATION", help="Lift it after this long. Default: it stays until lifted.")
]


def parse_for(text: str | None) -> Duration | None:
    if (length := None if text is None else parse_length("--for", text)) == 0:
        raise BadInput("--for needs a length of time, such as 2h.")
    return length


async def end_of(api: "Api", length: Duration | None) -> Instant | None:
    """When that long will have passed, to the second, and by the API server's clock since this one may be wrong."""
    if length is None:
        return None
    end = await api.clock_skew(now) + now() + length
    return end + -end % SECOND
