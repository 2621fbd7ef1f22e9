"""Options that several commands share, and the database that they lead to."""

import re
from collections.abc import AsyncIterator, Callable
from contextlib import AbstractAsyncContextManager, asynccontextmanager, nullcontext
from dataclasses import dataclass, fields
from enum import StrEnum
from functools import wraps
from inspect import Signature, iscoroutine, signature
from pathlib import Path
from time import time
from typing import TYPE_CHECKING, Annotated, Any

from typer import Exit, Option

from drainlog.cli.signals import run_tidily
from drainlog.errors import BadInput
from drainlog.model.policy import Mode
from drainlog.model.units import SECOND, Duration, Instant, format_duration, parse_duration, parse_moment
from drainlog.model.wording import TIME_HELP

if TYPE_CHECKING:
    from drainlog.kube.client import Api
    from drainlog.store.database import Connection


class Format(StrEnum):
    TABLE = "table"
    JSON = "json"


_LOG, _KUBE = "The log", "The cluster"


def setting(flags: str, help: str, metavar: str | None = None, panel: str | None = None, **details: Any) -> Any:
    """Declares an option that the environment can give too: `--data-dir` as DRAINLOG_DATA_DIR."""
    names = flags.split()
    variable = "DRAINLOG_" + names[0].removeprefix("--").replace("-", "_").upper()
    return Option(*names, envvar=variable, help=help, metavar=metavar, rich_help_panel=panel, **details)


_URL_HELP = (
    "postgresql://USER:PASSWORD@HOST/DATABASE, or file:PATH to read that from a file at each connection. "
    "Without it, an embedded Postgres under --data-dir serves."
)
OUTPUT = setting("--output -o", "The format.", case_sensitive=False)

DatabaseUrl = Annotated[str | None, setting("--database-url", _URL_HELP, "URL", _LOG)]
DataDir = Annotated[
    Path | None,
    setting("--data-dir", "Where the embedded Postgres lives.", panel=_LOG, show_default="~/.local/share/drainlog"),
]
ClusterName = Annotated[str, setting("--cluster", "The cluster's name in the log.", panel=_LOG)]
Kubeconfig = Annotated[
    Path | None, setting("--kubeconfig", "As for kubectl; in a pod, the service account.", panel=_KUBE)
]
Context = Annotated[str | None, setting("--context", "A context of the kubeconfig.", panel=_KUBE)]
Output = Annotated[Format, OUTPUT]
ModeOption = Annotated[Mode, setting("--mode", "The most that any policy may do.", case_sensitive=False)]
PolicyFiles = Annotated[list[Path] | None, setting("--policy", "A file or folder of DisruptionPolicies or NodePools.")]
Dump = Annotated[list[Path] | None, setting("--file -f", "A `kubectl get -o yaml` or JSON dump, instead of the log.")]
KeepNamespaces = Annotated[
    list[str] | None,
    setting("--keep-namespace", "Where the label drainlog.dev/keep counts, besides drainlog's own namespace.", "NAME"),
]
From = Annotated[str | None, setting("--from", TIME_HELP, "TIME")]
To = Annotated[str | None, setting("--to", "Likewise.", "TIME")]
NodeName = Annotated[str | None, setting("--node", "Only this node.")]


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


def parse_namespaces(given: list[str] | None) -> set[str]:
    """Reads --keep-namespace. Commas separate names too."""
    found = {name for text in given or () for name in text.replace(",", " ").split()}
    for name in found:
        if not re.fullmatch("[a-z0-9]([-a-z0-9]{0,61}[a-z0-9])?", name):
            raise BadInput(f"--keep-namespace {name!r} cannot be the name of a namespace. Give each by its name.")
    return found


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


def as_command(command: Callable[..., object]) -> Callable[..., None]:
    """Fits a function to Typer. It may be a coroutine, which is run tidily, and returns False to exit with 1.

    Each parameter of the type `Log` or `Kube` looks to Typer, which has no such groups, like its options.
    """
    own = signature(command).parameters.values()
    groups = {each.name: each.annotation for each in own if each.annotation in (Log, Kube)}
    shown = [each for each in own if each.name not in groups]
    shown += [option for group in groups.values() for option in signature(group).parameters.values()]

    @wraps(command)
    def run(**given: object) -> None:
        for name, group in groups.items():
            given[name] = group(*(given.pop(option.name) for option in fields(group)))
        result = command(**given)
        if (run_tidily(result) if iscoroutine(result) else result) is False:
            raise Exit(1)

    run.__signature__ = Signature(shown)  # type: ignore[attr-defined]
    run.__annotations__ = {each.name: each.annotation for each in shown}
    return run
