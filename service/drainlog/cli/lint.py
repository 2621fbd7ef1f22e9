"""`drainlog lint`."""

from itertools import groupby
from typing import TYPE_CHECKING

from drainlog.cli.options import Dump, Format, KeepNamespaces, Log, Output, PolicyFiles
from drainlog.cli.output import emit, say
from drainlog.cli.present import present_state
from drainlog.model.policy import Mode
from drainlog.model.wording import count

if TYPE_CHECKING:
    from drainlog.audit.lint import LintReport

_LISTED_PER_CODE = 10  # JSON has them all


def lint(
    log: Log,
    dump: Dump = None,
    policy: PolicyFiles = None,
    keep_namespace: KeepNamespaces = None,
    output: Output = Format.TABLE,
) -> bool:
    """What will go wrong at the next drain, and how to fix it. Exits with 1 on an error, and 0 on warnings alone.

    Example: `drainlog lint -f dump.json --policy policy.yaml`
    """
    from drainlog.audit.lint import lint_cluster

    state, now, idle = present_state(dump, policy, Mode.MANAGE, log, keep_namespace)
    report = lint_cluster(state, now, from_dump=bool(dump), idle=idle)
    emit(output, report, _print)
    return not report.errors


def _print(report: "LintReport") -> None:
    for code, group in groupby(report.findings, lambda finding: finding.code):
        findings = list(group)
        for finding in findings[:_LISTED_PER_CODE]:
            say(f"{finding.severity:<8} {code}  {finding.subject}", "red" if finding.severity == "error" else "yellow")
            say(f"  Problem {finding.problem}")
            if finding.examples and [finding.subject.partition("/")[2]] != finding.examples:
                more = finding.count - len(finding.examples)
                say(f"  Affects {', '.join(finding.examples)}" + (f" and {more:,} more" if more else ""))
            say(f"  Fix     {finding.fix}")
            say()
        if len(findings) > _LISTED_PER_CODE:
            say(f"... and {len(findings) - _LISTED_PER_CODE:,} more {code}; --output json lists them all.")
            say()
    scope = f"{count(report.nodes, 'node')} and {count(report.pods, 'pod')}"
    say(f"{count(report.errors, 'error')} and {count(report.warnings, 'warning')} in {scope}.", "bold")
