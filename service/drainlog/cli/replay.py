"""`drainlog replay`."""

from typing import TYPE_CHECKING

import msgspec

from drainlog.audit.timeline import Teller
from drainlog.cli import options
from drainlog.cli.options import Format, From, Log, NodeName, Output, To
from drainlog.cli.output import emit_json, notice, print_timeline, progress_bar, say
from drainlog.model.base import Event
from drainlog.model.log import Entry
from drainlog.model.units import format_instant
from drainlog.model.versions import RULES_VERSION
from drainlog.model.wording import count

if TYPE_CHECKING:
    from drainlog.audit.replay import Release, Report

_SHOWN_CHARS = 2000  # of one decision; a plan can be megabytes


async def replay(
    log: Log, start: From = None, end: To = None, node: NodeName = None, output: Output = Format.TABLE
) -> bool:
    """Decide again at every batch of the log, compare with the record, and check the hash chain.

    For a node or a span of time it also tells the story. Decisions made under another release's rules count as
    unchecked. Exits with 1 on a mismatch or a broken chain.

    Example: `drainlog replay --node node-a --from 3d`
    """
    from drainlog.audit.replay import replay_log

    since, until = options.parse_span(start, end)
    teller = Teller(evidence=True, node=node)

    def tell(entries: list[Entry]) -> None:
        if output is Format.TABLE and (node or start or end):
            print_timeline(line for entry in entries if (line := teller.tell(entry)))

    async with log.reader() as conn:
        if node:
            from drainlog.audit.lookup import require_node

            await require_node(conn, log.cluster, node)
        with progress_bar("Replaying") as advance:
            report = await replay_log(
                conn, log.cluster, since=since, until=until, node=node, on_batch=tell, on_progress=advance
            )
    if output is Format.JSON:
        counts = {name: getattr(report, name) for name in ("events", "decisions", "mismatches", "unchecked")}
        others = [{"release": by.version, "rules": by.rules, "decisions": n} for by, n in report.unchecked_by.items()]
        emit_json(counts | {"uncheckedBy": others, "chainIntact": report.chain_intact})
        for finding in findings(report):
            notice(finding)
    else:
        print_report(report)
    return report.chain_intact and not report.mismatches


def findings(report: "Report") -> list[str]:
    found = [f"Broken chain: {text}." for text in report.breaks]
    for kind, position, at, recorded, replayed in report.listed:
        found.append(f"Mismatch at event {position}, {format_instant(at)}: {kind} decision")
        found += [f"  recorded  {_decision(recorded)}", f"  replayed  {_decision(replayed)}"]
    if unlisted := report.mismatches - len(report.listed):
        found.append(f"... and {unlisted:,} more.")
    return found


def _decision(decision: Event | None) -> str:
    return f"{decision.TYPE} {msgspec.json.encode(decision).decode()[:_SHOWN_CHARS]}" if decision else "nothing"


def print_report(report: "Report") -> None:
    for finding in findings(report):
        say(finding, "red")
    if report.chain_intact and not (report.events or report.mismatches):
        say("No event was recorded in that span, so nothing was checked.")
        return
    verdict = "all match" if report.decisions else "nothing to compare"
    if report.mismatches:
        verdict = f"{report.mismatches:,} do not match"
    chain = "intact" if report.chain_intact else "BROKEN"
    say(
        f"Replayed {count(report.events, 'event')} and {count(report.decisions, 'decision')}: {verdict}. "
        f"The hash chain is {chain}.",
        "bold green" if report.chain_intact and not report.mismatches else "bold red",
    )
    for release, decisions in report.unchecked_by.items():
        say(f"{count(decisions, 'decision')} made under other rules went unchecked. {_how_to_check(release)}")


def _how_to_check(release: "Release") -> str:
    name = (
        f"drainlog {release.version}" if release.version else f"the release with version {release.rules} of the rules"
    )
    if release.rules > RULES_VERSION:
        return f"To check them, upgrade to {name}."
    return f"To check them, run {name} on a backup or an archive from before the upgrade."
