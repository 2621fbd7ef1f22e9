"""Options that several commands share, and the database that they lead to."""

from collections.abc import AsyncIterator, Callable
from contextlib import AbstractAsyncContextManager, asynccontextmanager, nullcontext
from dataclasses import dataclass, fields
from enum import StrEnum
from functools import wraps
from inspect import Signature, signature
from pathlib import Path
from time import time
from typing import TYPE_CHECKING, Annotated

from typer import Option

from drainlog.errors import BadInput
from drainlog.model.policy import Mode
from drainlog.model.units import SECOND, Duration, Instant, format_duration, parse_duration, parse_moment

if TYPE_CHECKING:
    from drainlog.kube.client import Api
    from drainlog.store.database import Connection


class Format(StrEnum):
    TABLE = "table"
    JSON = "json"


TIME_HELP = "A date or a time, in UTC unless it has a zone, or how long ago: 2h, 3d."

_LOG, _KUBE = "The log", "The cluster"

DatabaseUrl = Annotated[
    str | None,
    Option(
        envvar="DRAINLOG_DATABASE_URL",
        metavar="URL",
        help="postgresql://USER:PASSWORD@HOST/DATABASE. Without it, an embedded Postgres under --data-dir serves.",
        rich_help_panel=_LOG,
    ),
]
DataDir = Annotated[
    Path | None,
    Option(
        envvar="DRAINLOG_DATA_DIR",
        help="Where the embedded Postgres lives.",
        show_default="~/.local/share/drainlog",
        rich_help_panel=_LOG,
    ),
]
ClusterName = Annotated[
    str, Option("--cluster", envvar="DRAINLOG_CLUSTER", help="The cluster's name in the log.", rich_help_panel=_LOG)
]
Kubeconfig = Annotated[
    Path | None,
    Option(envvar="DRAINLOG_KUBECONFIG", help="As for kubectl; in a pod, the service account.", rich_help_panel=_KUBE),
]
Context = Annotated[
    str | None, Option(envvar="DRAINLOG_CONTEXT", help="A context of the kubeconfig.", rich_help_panel=_KUBE)
]
Output = Annotated[Format, Option("--output", "-o", envvar="DRAINLOG_OUTPUT", case_sensitive=False, help="The format.")]
ModeOption = Annotated[
    Mode, Option("--mode", envvar="DRAINLOG_MODE", case_sensitive=False, help="The most that any policy may do.")
]
PolicyFiles = Annotated[
    list[Path] | None,
    Option("--policy", envvar="DRAINLOG_POLICY", help="A file or folder of DisruptionPolicies or NodePools."),
]
Dump = Annotated[
    list[Path] | None,
    Option("--file", "-f", envvar="DRAINLOG_FILE", help="A `kubectl get -o yaml` or JSON dump, instead of the log."),
]
From = Annotated[str | None, Option("--from", envvar="DRAINLOG_FROM", metavar="TIME", help=TIME_HELP)]
To = Annotated[str | None, Option("--to", envvar="DRAINLOG_TO", metavar="TIME", help="Likewise.")]
NodeName = Annotated[str | None, Option("--node", envvar="DRAINLOG_NODE", help="Only this node.")]


def now() -> Instant:
    return int(time() * SECOND)


def parse_time(flag: str, text: str | None) -> Instant | None:
    try:
        return None if text is None else parse_moment(text, now())
    except ValueError as error:
        raise BadInput(f"{flag} {error}.") from None


def parse_length(flag: str, text: str, parse: Callable[[str], Duration | None] = parse_duration) -> Duration | None:
    try:
        return parse(text)
    except ValueError as error:
        raise BadInput(f"{flag}: {error}.") from None


def parse_pickup(text: str) -> float:
    """Reads --pickup, in seconds."""
    if not (patience := parse_length("--pickup", text)):
        raise BadInput("--pickup needs a length of time, such as 15s.")
    return patience / SECOND


def parse_span(start: str | None, end: str | None) -> tuple[Instant | None, Instant | None]:
    since, until = parse_time("--from", start), parse_time("--to", end)
    if since is not None and until is not None and since > until:
        raise BadInput(f"--from {start} is later than --to {end}.")
    return since, until


def parse_deadline(text: str | None) -> str:
    """Turns --deadline into the value of the annotation that asks for a drain."""
    return "true" if text is None else format_duration(parse_length("--deadline", text))


@dataclass(frozen=True)
class Log:
    """The options that say which log is meant."""

    database_url: DatabaseUrl = None
    data_dir: DataDir = None
    cluster: ClusterName = "default"

    def database(self, *, create: bool = False) -> AbstractAsyncContextManager[str]:
        """Yields the given URL, or else that of the embedded Postgres, which runs as long as the block does."""
        if self.database_url:
            return nullcontext(self.database_url)
        from drainlog.sandbox.postgres import default_data_dir, embedded_postgres

        return embedded_postgres(self.data_dir or default_data_dir(), create=create)

    @asynccontextmanager
    async def reader(self) -> AsyncIterator["Connection"]:
        from drainlog.store.database import reading

        async with self.database() as url, reading(url) as conn:
            yield conn


@dataclass(frozen=True)
class Kube:
    """The options that say which Kubernetes cluster is meant."""

    kubeconfig: Kubeconfig = None
    context: Context = None

    def connect(self, *, read_only: bool = False) -> AbstractAsyncContextManager["Api"]:
        from drainlog.kube.client import connect

        return connect(self.kubeconfig, self.context, read_only=read_only)


def with_options(command: Callable[..., None]) -> Callable[..., None]:
    """Makes each parameter of the type `Log` or `Kube` look to Typer, which has no such groups, like its options."""
    own = signature(command).parameters.values()
    groups = {each.name: each.annotation for each in own if each.annotation in (Log, Kube)}
    shown = [each for each in own if each.name not in groups]
    shown += [option for group in groups.values() for option in signature(group).parameters.values()]

    @wraps(command)
    def run(**given: object) -> None:
        for name, group in groups.items():
            given[name] = group(*(given.pop(option.name) for option in fields(group)))
        command(**given)

    run.__signature__ = Signature(shown)  # type: ignore[attr-defined]
    run.__annotations__ = {each.name: each.annotation for each in shown}
    return run
