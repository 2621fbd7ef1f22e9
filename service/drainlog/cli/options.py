"""Options that several commands share, and the database that they lead to."""

import re
from collections.abc import AsyncIterator, Callable
from contextlib import AbstractAsyncContextManager, asynccontextmanager, nullcontext
from dataclasses import KW_ONLY, dataclass, replace
from enum import StrEnum
from functools import wraps
from inspect import Parameter, Signature, iscoroutine, signature
from pathlib import Path
from time import time
from typing import TYPE_CHECKING, Annotated, Any

from typer import Context as CommandContext
from typer import Exit, Option

from drainlog.cli.signals import run_tidily
from drainlog.errors import BadInput
from drainlog.model.policy import Mode
from drainlog.model.units import (
    SECOND,
    Duration,
    Instant,
    format_duration,
    parse_duration,
    parse_moment,
    span_of_moment,
)
from drainlog.model.wording import TIME_HELP, some

if TYPE_CHECKING:
    from drainlog.kube.client import Api
    from drainlog.store.database import Connection


class Format(StrEnum):
    TABLE = "table"
    JSON = "json"


KUBECTL_PLUGIN = "kubectl drainlog"
DEFAULT_CLUSTER = "default"
MAX_REASON_CHARS = 200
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


def parse_span(start: str | None, end: str | None, *, whole: bool = False) -> tuple[Instant | None, Instant | None]:
    """With `whole`, the span runs to the end of the day or second that `end` names."""
    since, until = parse_time("--from", start), parse_time("--to", end)
    if end and until is not None and whole:
        until += span_of_moment(end) - 1
    if since is not None and until is not None and since > until:
        raise BadInput(f"--from {start} is later than --to {end}.")
    return since, until


def parse_deadline(text: str | None) -> str:
    """Turns --deadline into the value of the annotation that asks for a drain."""
    return "true" if text is None else format_duration(parse_length("--deadline", text))


def _checked_reason(reason: str | None) -> str | None:
    if reason and len(reason) > MAX_REASON_CHARS:
        raise BadInput(f"--reason has {len(reason)} characters, and may have at most {MAX_REASON_CHARS}. Shorten it.")
    return reason


_REASON_HELP = f"Why, in at most {MAX_REASON_CHARS} characters. It is recorded with your Kubernetes user."
ReasonOption = Annotated[str | None, Option("--reason", metavar="TEXT", help=_REASON_HELP, callback=_checked_reason)]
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


@dataclass(frozen=True)
class Kube:
    """The options that say which Kubernetes cluster is meant."""

    kubeconfig: Kubeconfig = None
    context: Context = None

    def connect(self, *, read_only: bool = False) -> AbstractAsyncContextManager["Api"]:
        from drainlog.kube.client import connect

        return connect(self.kubeconfig, self.context, read_only=read_only)


@dataclass(frozen=True)
class Log:
    """The options that say which log is meant."""

    database_url: DatabaseUrl = None
    data_dir: DataDir = None
    cluster: ClusterName = DEFAULT_CLUSTER
    _: KW_ONLY  # the rest are not options of its own
    named: bool = False  # by --cluster
    assumed: bool = False  # nothing has said which of a laptop's clusters is meant
    kube: Kube = Kube()

    @property
    def has_database(self) -> bool:
        from drainlog.sandbox.postgres import default_data_dir, has_database

        return bool(self.database_url) or has_database(self.data_dir or default_data_dir())

    def database(self, *, create: bool = False) -> AbstractAsyncContextManager[str]:
        """Yields the given URL, or else that of the embedded Postgres, which runs as long as the block does."""
        if self.database_url:
            return nullcontext(self.database_url)
        from drainlog.sandbox.postgres import default_data_dir, embedded_postgres

        return embedded_postgres(self.data_dir or default_data_dir(), create=create)

    @asynccontextmanager
    async def reader(self) -> AsyncIterator["Connection"]:
        from drainlog.cli.output import notice
        from drainlog.store.database import reading
        from drainlog.store.log import cluster_names

        async with self.database() as url, reading(url) as conn:
            if self.assumed and (others := [name for name in await cluster_names(conn) if name != self.cluster]):
                notice(f"This is the log of cluster {self.cluster}. For {some(others)}, give --context or --cluster.")
            yield conn

    async def name_for(self, api: "Api", conn: "Connection") -> str:
        """The name under which the database has this cluster, or would record it."""
        from drainlog.store.log import name_for

        if self.named:
            return self.cluster
        return await name_for(conn, await api.cluster_uid(), [DEFAULT_CLUSTER, api.context])

    async def of_context(self) -> "Log":
        async with self.kube.connect(read_only=True) as api, self.reader() as conn:
            return replace(self, cluster=await self.name_for(api, conn))


def as_command(command: Callable[..., object]) -> Callable[..., None]:
    """Fits a function to Typer. It may be a coroutine, which is run tidily, and returns False to exit with 1.

    Each parameter of the type `Log` or `Kube` looks to Typer, which has no such groups, like its options. A command
    that only reads a log takes those of `Kube` as well, and then reads the log of that cluster.
    """
    own = signature(command).parameters
    groups = {each.annotation: name for name, each in own.items() if each.annotation in (Log, Kube)}
    kube_options, log_options = (
        [each for each in signature(group).parameters.values() if each.kind is not each.KEYWORD_ONLY]
        for group in (Kube, Log)
    )
    shown = [Parameter("ctx", Parameter.POSITIONAL_OR_KEYWORD, annotation=CommandContext)]
    shown += [each for name, each in own.items() if name not in (*groups.values(), "ctx")]
    shown += [*(kube_options if groups else ()), *(log_options if Log in groups else ())]

    @wraps(command)
    def run(ctx: CommandContext, **given: Any) -> None:
        kube = Kube(*(given.pop(each.name, None) for each in kube_options))
        if Kube in groups:
            given[groups[Kube]] = kube
        if Log in groups:
            named = _source(ctx, "cluster") != "DEFAULT"
            log = Log(*(given.pop(each.name) for each in log_options), named=named, kube=kube)
            # A variable alone does not count, or no log could be read while its API server is down.
            flagged = any(_source(ctx, each.name) == "COMMANDLINE" for each in kube_options)
            by_context = flagged or ctx.find_root().info_name == KUBECTL_PLUGIN
            if by_context and not (named or Kube in groups or given.get("dump")) and log.has_database:
                log = run_tidily(log.of_context())
            assumed = not (named or by_context or Kube in groups or log.database_url)
            given[groups[Log]] = replace(log, assumed=assumed)
        result = command(**given, **({"ctx": ctx} if "ctx" in own else {}))
        if (run_tidily(result) if iscoroutine(result) else result) is False:
            raise Exit(1)

    run.__signature__ = Signature(shown)  # type: ignore[attr-defined]
    run.__annotations__ = {each.name: each.annotation for each in shown}
    return run


def _source(ctx: CommandContext, option: str) -> str:
    return source.name if (source := ctx.get_parameter_source(option)) else "DEFAULT"
