"""`drainlog lint`."""

from itertools import groupby
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

from drainlog.cli.options import Format, KeepNamespaces, Log, Output, PolicyFiles, setting
from drainlog.cli.output import emit, notice, say
from drainlog.cli.present import present_state
from drainlog.errors import BadInput
from drainlog.model.policy import Mode
from drainlog.model.wording import count

if TYPE_CHECKING:
    from drainlog.audit.lint import LintReport
    from drainlog.audit.lint.findings import Finding

_LISTED_PER_CODE = 10  # JSON has them all


def lint(
    log: Log,
    more: Annotated[list[Path] | None, Argument(metavar="[FILE]...", help="Further files, as for -f.")] = None,
    file: Annotated[
        list[Path] | None,
        setting("--file -f", "Manifests, a dump or a folder of them, instead of the log. - is stdin."),
    ] = None,
    namespace: Annotated[
        str, Option("--namespace", "-n", help="For manifests that name none.", show_default="the one that most name")
    ] = "",
    policy: PolicyFiles = None,
    keep_namespace: KeepNamespaces = None,
    strict: Annotated[bool, setting("--strict", "Exit with 1 on warnings too.")] = False,
    output: Output = Format.TABLE,
) -> bool:
    """What will go wrong at the next drain, and how to fix it. Exits with 1 on an error, and 0 on warnings alone.

    Example: `helm template . | drainlog lint -f -`
    """
    from drainlog.audit.lint import lint_cluster
    from drainlog.manifests.chart import Chart

    files = (file or []) + (more or [])
    if namespace and not files:
        raise BadInput("--namespace is only for manifests. Give them with -f, or leave it out to judge the cluster.")
    chart = Chart(namespace) if files else None
    state, now, idle = present_state(files, policy, Mode.MANAGE, log, keep_namespace, chart=chart)
    report = lint_cluster(state, now, chart=chart, idle=idle, notify=notice)
    emit(output, report, _print)
    return not (report.errors or (strict and report.warnings))


def _print(report: "LintReport") -> None:
    if others := [finding for finding in report.findings if not finding.decides]:
        say(f"The dump has {count(len(others), 'more finding')}, not about the manifests:", "dim")
        for finding in others[:_LISTED_PER_CODE]:
            say(f"  {_headline(finding)}", "dim")
        say("  Lint it alone, or use --output json, to see them all in full.", "dim")
        say()
    for code, group in groupby((each for each in report.findings if each.decides), lambda finding: finding.code):
        findings = list(group)
        for finding in findings[:_LISTED_PER_CODE]:
            say(_headline(finding), "red" if finding.severity == "error" else "yellow")
            say(f"  Problem {finding.problem}")
            if finding.examples not in ([], [finding.subject], [finding.subject.partition("/")[2]]):
                more = finding.count - len(finding.examples)
                say(f"  Affects {', '.join(finding.examples)}" + (f" and {more:,} more" if more else ""))
            say(f"  Fix     {finding.fix}")
            say()
        if len(findings) > _LISTED_PER_CODE:
            say(f"... and {len(findings) - _LISTED_PER_CODE:,} more {code}; --output json lists them all.")
            say()
    scope = f"{count(report.nodes, 'node')} and {count(report.pods, 'pod')}"
    scope = scope if report.nodes and not others else "the manifests"
    ignored = f"; lint-ignore passes over {report.ignored:,} more" if report.ignored else ""
    say(f"{count(report.errors, 'error')} and {count(report.warnings, 'warning')} in {scope}{ignored}.", "bold")


def _headline(finding: "Finding") -> str:
    return f"{finding.severity:<8} {finding.code}  {finding.subject}"
