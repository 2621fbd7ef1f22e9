"""The `drainlog` command. Each command imports what it needs when it runs, so that start-up stays quick."""

import gc
import io
import os
import re
import sys
from collections.abc import Callable
from itertools import pairwise
from typing import Annotated

import typer

from drainlog import __version__
from drainlog.cli import (
    console,
    demo,
    drain,
    lint,
    log,
    maintain,
    matrix,
    offerings,
    pause,
    period_report,
    plan,
    replay,
    reports,
    rollout,
    serve,
    simulate,
    sql,
    steer,
    whatif,
)
from drainlog.cli.options import KUBECTL_PLUGIN, as_command
from drainlog.cli.output import notice
from drainlog.errors import DrainlogError

GC_THRESHOLDS = (20_000, 2, 1000)
_KUBECTL_FLAGS = ("--context", "--kubeconfig", "--output", "-o")

app = typer.Typer(no_args_is_help=True, pretty_exceptions_enable=False, rich_markup_mode="markdown")

for panel, commands in {
    "Run": (serve.serve, console.console, demo.demo, simulate.simulate),
    "Look": (
        reports.status,
        reports.history,
        period_report.report,
        reports.explain,
        plan.plan,
        lint.lint,
        offerings.offerings,
        whatif.whatif,
        replay.replay,
        matrix.matrix,
        sql.sql,
    ),
    "Steer": (drain.drain, steer.hold, pause.pause, pause.resume, steer.unmark),
    "Upkeep": (log.migrate,),
}.items():
    for command in commands:
        app.command(rich_help_panel=panel)(as_command(command))
app.command(rich_help_panel="Steer", cls=maintain.WithCommand)(as_command(maintain.maintain))


def _add_group(name: str, panel: str, summary: str, *commands: Callable[..., object]) -> None:
    app.add_typer(group := typer.Typer(no_args_is_help=True, help=summary), name=name, rich_help_panel=panel)
    for command in commands:
        group.command(command.__name__.removesuffix("_"))(as_command(command))


_add_group("rollout", "Look", "Follow a pool's upgrade.", rollout.status)
_add_group(
    "log",
    "Upkeep",
    "Export, import, prune or rebuild a cluster's log.",
    log.export,
    log.import_,
    log.prune,
    log.rebuild,
)


def _print_version(asked: bool) -> None:
    if asked:
        print(f"drainlog {__version__}")
        raise typer.Exit


@app.callback()
def drainlog(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, is_eager=True, help="Print the version.")
    ] = False,
) -> None:
    """Drains Kubernetes nodes on time, and can prove why.

    Exit status: 0 fine, 1 a finding, 2 bad input, 3 a dependency is unreachable.
    """


def kubectl_plugin() -> None:
    """`kubectl drainlog`. As in kubectl, flags may come before the command, and each command means the context."""
    arguments, early = sys.argv[1:], list[str]()
    while arguments and arguments[0].partition("=")[0] in _KUBECTL_FLAGS:
        taken = 1 if "=" in arguments[0] else 2
        early, arguments = early + arguments[:taken], arguments[taken:]
    at = arguments.index("--") if "--" in arguments else len(arguments)
    own = (re.sub("^(-[a-z])=", r"\1", each) for each in (*arguments[:at], *early))  # as in -o=json
    sys.argv[1:] = *own, *arguments[at:]
    main(KUBECTL_PLUGIN)


def main(name: str = "drainlog") -> None:
    # The state is millions of objects that live long and form no cycles. Looking through them is a pause for nothing.
    gc.set_threshold(*GC_THRESHOLDS)
    if any("\ud800" <= char <= "\udfff" for argument in sys.argv for char in argument):
        notice("drainlog: an argument is not valid UTF-8.")
        sys.exit(2)
    for flag, argument in pairwise(sys.argv):  # any other error about it would quote it, password and all
        if argument.startswith(("postgres://", "postgresql://", "postgresql+")) and flag != "--database-url":
            notice("drainlog: a database URL goes after --database-url, or in DRAINLOG_DATABASE_URL.")
            sys.exit(2)
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        app(prog_name=name)
    except DrainlogError as error:
        for line in (f"drainlog: {error}", *getattr(error, "__notes__", ())):
            notice(line)
        sys.exit(error.exit_status)
    except MemoryError:
        notice(
            "drainlog: out of memory. Allow it more, or give a large dump as JSON in UTF-8, which is not held whole."
        )
        sys.exit(2)
    except BrokenPipeError:  # as in `drainlog history | head`
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
    finally:
        gc.freeze()  # or the interpreter looks through it all several times on its way out
