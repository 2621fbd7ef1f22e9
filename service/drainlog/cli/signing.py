"""The options of the commands that record who asks, and why."""

from typing import Annotated

from typer import Option

from drainlog.errors import BadInput

MAX_REASON_CHARS = 200


def _checked(reason: str | None) -> str | None:
    if reason and len(reason) > MAX_REASON_CHARS:
        raise BadInput(f"--reason has {len(reason)} characters, and may have at most {MAX_REASON_CHARS}. Shorten it.")
    return reason


_REASON_HELP = f"Why, in at most {MAX_REASON_CHARS} characters. It is recorded with your Kubernetes user."
ReasonOption = Annotated[str | None, Option("--reason", metavar="TEXT", help=_REASON_HELP, callback=_checked)]
