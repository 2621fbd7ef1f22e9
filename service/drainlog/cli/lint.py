"""`drainlog lint`."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from itertools import groupby
from typing import TYPE_CHECKING

import typer

from drainlog.cli import options
from drainlog.cli.options import ClusterName, DatabaseUrl, DataDir, Dump, Format, Output, PolicyFiles
from drainlog.cli.output import emit_json, say
from drainlog.cli.present import present_state
from drainlog.model.policy import Mode
from drainlog.model.wording import count

if TYPE_CHECKING:
    from drainlog.audit.lint import LintReport
    from drainlog.store.database import Connection

_LISTED_PER_CODE = 10  # JSON has them all


def lint(
    dump: Dump = None,
    policy: PolicyFiles = None,
    output: Output = Format.TABLE,
    database_url: DatabaseUrl = None,
    data_dir: DataDir = None,
    cluster: ClusterName = "default",
) -> None:
    """What will go wrong at the next drain, and how to fix it. Exits with 1 on an error, and 0 on warnings alone.

    Example: `drainlog lint -f dump.json --policy policy.yaml`
    """
    from drainlog.audit.lint import lint_cluster
    from drainlog.audit.reports import is_live
    from drainlog.store.log import read_head

    idle = ""

    @asynccontextmanager
    async def reader() -> AsyncIterator["Connection"]:
        nonlocal idle
        async with options.log_reader(database_url, data_dir) as conn:
            head = await read_head(conn, cluster)
            if head.mode not in (None, Mode.MANAGE):
                idle = f"drainlog runs with --mode {str(head.mode).lower()}"
            elif head.mode and not is_live(head, options.now()):
                idle = "drainlog is not running"
            yield conn

    state, now = present_state(dump, policy, Mode.MANAGE, reader, cluster)
    report = lint_cluster(state, now, from_dump=bool(dump), idle=idle)
    if output is Format.JSON:
        emit_json(report)
    else:
        _print(report)
    if report.errors:
        raise typer.Exit(1)


def _print(report: "LintReport") -> None:
    for code, group in groupby(report.findings, lambda finding: finding.code):
        findings = list(group)
        for finding in findings[:_LISTED_PER_CODE]:
            say(f"{finding.severity:<8} {code}  {finding.subject}", "red" if finding.severity == "error" else "yellow")
            say(f"  Problem {finding.problem}")
            if finding.examples and [finding.subject.partition("/")[2]] != finding.examples:
                more = finding.count - len(finding.examples)
                say(f"  Affects {', '.join(finding.examples)}" + (f" and {more:,} more" if more else ""))
            say(f"  Fix     {finding.fix}\n")
        if len(findings) > _LISTED_PER_CODE:
            say(f"... and {len(findings) - _LISTED_PER_CODE:,} more {code}; --output json lists them all.\n")
    scope = f"{count(report.nodes, 'node')} and {count(report.pods, 'pod')}"
    say(f"{count(report.errors, 'error')} and {count(report.warnings, 'warning')} in {scope}.", "bold")
