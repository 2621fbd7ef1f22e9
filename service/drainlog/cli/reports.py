"""`drainlog status`, `history` and `explain`."""

from collections import Counter
from dataclasses import replace
from datetime import datetime
from functools import partial
from typing import TYPE_CHECKING, Annotated

from typer import Argument

from drainlog.cli import options
from drainlog.cli.options import Format, From, Log, NodeName, Output, To, setting
from drainlog.cli.output import emit, emit_json, notice, print_details, print_table, say
from drainlog.cli.signals import run_tidily, run_with
from drainlog.model.units import Instant, format_second, to_instant
from drainlog.model.wording import TIME_HELP, between, count, other_leader_text, request_text, roughly, time_left

if TYPE_CHECKING:
    from drainlog.audit.fleet import Fleet
    from drainlog.audit.reports import Disruption, Status

_LISTED = 20  # of blockers and of waiting nodes, in a table; JSON has them all
_REMARKS = 5  # on each cluster of the fleet, likewise
_MAX_HISTORY = 1_000_000


def status(
    log: Log,
    all_clusters: Annotated[bool, setting("--all-clusters", "Sum up every cluster in the database instead.")] = False,
    output: Output = Format.TABLE,
) -> bool:
    """The drains that are open now, what holds them, the nodes that are due but wait, and holds and pauses.

    Example: `drainlog status --output json`
    """
    from drainlog.audit.fleet import read_fleet
    from drainlog.audit.reports import read_status

    if all_clusters:
        fleet = run_with(replace(log, assumed=False).reader(), lambda conn: read_fleet(conn, options.now()))
        emit(output, fleet, _print_fleet)
        return not fleet.unreadable
    report = run_with(log.reader(), lambda conn: read_status(conn, log.cluster, options.now()))
    emit(output, report, _print_status)
    return True


def _print_fleet(fleet: "Fleet") -> None:
    from drainlog.audit.fleet import COLUMNS

    rows = [(each.cluster, each.mode if each.running else "no", *each.counts) for each in fleet.clusters]
    if rows:
        print_table(("CLUSTER", "RECORDING", *map(str.upper, COLUMNS)), rows)
    elif not fleet.unreadable:
        say("The database has no cluster yet; `drainlog serve` records one.")
    for broken in fleet.unreadable:
        say(f"Cluster {broken.cluster} cannot be read: {broken.error}", "red")
    for each in fleet.clusters:
        if remarks := list(each.remarks()):
            say()
            say(each.cluster, "bold")
        for text, bad in remarks[:_REMARKS]:
            say(f"  {text}", "red" if bad else "")
        if len(remarks) > _REMARKS:
            say(f"  ... and {len(remarks) - _REMARKS:,} more; --output json lists them all.")


def _print_status(report: "Status") -> None:
    now = to_instant(report.at)
    age = partial(between, report.at)
    leader = f"drainlog is running in mode {report.mode}"
    if not report.running:
        leader = f"drainlog is not running, so this is as of {format_second(now)}"
    say(f"Cluster {report.cluster}: {count(report.nodes, 'node')}, {count(report.events, 'event')}; {leader}.")
    if report.other_leader:
        say(other_leader_text(report.other_leader), "red")
    if report.rewound:
        say(report.rewound, "yellow")
    for kind, cause in report.stale.items():
        say(f"Not watching {kind}s: {cause}", "yellow")
    for problem, nodes in Counter(report.only_observed.values()).items():
        say(f"Only observing {count(nodes, 'node')}: {problem}", "yellow")
    for paused in report.pause_notices:
        say(paused, "yellow")
    for pause in report.pauses:
        say(f"{'Everything' if pause.name == '*' else f'Policy {pause.name}'} is paused {pause.text}.", "yellow")
    for schedule in report.schedules:
        say(f"Policy {schedule.policy}: {schedule.text}.")
    for stuck in report.stuck[:_LISTED]:
        remedy = f" To go on, {stuck.remedy}." if stuck.remedy else ""
        say(f"Stuck for {age(stuck.since)}: {stuck.text}.{remedy}", "red")
    if len(report.stuck) > _LISTED:
        say(f"{len(report.stuck) - _LISTED:,} more are stuck, which --output json lists.", "red")
    say()
    if not report.drains:
        say("No node is draining.")
    else:
        rows = [
            (d.node, d.reason, d.actor, d.phase, age(d.started_at), time_left(d.deadline, d.phase, now), d.pods_waiting)
            for d in report.drains
        ]
        print_table(("NODE", "REASON", "ACTOR", "PHASE", "AGE", "DEADLINE", "PODS"), rows)
    _print_list(
        "Asked for", [(d.node, age(d.started_at), f"by {who}") for d in report.drains if (who := request_text(d))]
    )
    _print_list("Held", [(d.node, age(b.since), b.text) for d in report.drains for b in d.blockers])
    _print_list("Missing pods", [(m.node, age(m.since), m.text) for m in report.missing])
    _print_list(
        "Due, not drained", [(w.node, age(w.blocker.since), f"{w.reason}; {w.blocker.text}") for w in report.waiting]
    )
    _print_list("On hold", [(hold.name, age(hold.since), hold.text) for hold in report.holds])
    _print_list("Cordoned", [(c.node, age(c.since), _cordon_text(c.adopt_at, now)) for c in report.cordoned])


def _cordon_text(adopt_at: datetime | None, now: Instant) -> str:
    if adopt_at is None:
        return "no drain: a cordon starts no clock"
    if (left := to_instant(adopt_at) - now) > 0:
        return f"no drain yet: it is adopted in {roughly(left)}, if it has pods to move"
    return "no drain: it has no pod to move, or is among those that are due"


def _print_list(title: str, rows: list[tuple[str, str, str]]) -> None:
    if rows:
        say()
        print_table((title.upper(), "FOR", "WHY"), rows, _LISTED)


def history(
    log: Log,
    node: NodeName = None,
    start: From = None,
    end: To = None,
    reason: Annotated[str | None, setting("--reason", "Only this reason, such as Expired.")] = None,
    limit: Annotated[int, setting("--limit", "The most to show.", min=1, max=_MAX_HISTORY)] = 100,
    output: Output = Format.TABLE,
) -> None:
    """Drains past and present, whoever started them, the newest first.

    Example: `drainlog history --from 3d --reason Expired`
    """
    from drainlog.audit.lookup import require_node
    from drainlog.audit.reports import known_reason, read_history

    since, until = options.parse_span(start, end, whole=True)
    wanted = reason and known_reason("--reason", reason)

    async def run() -> list["Disruption"]:
        async with log.reader() as conn:
            if node:
                await require_node(conn, log.cluster, node)
            return await read_history(
                conn, log.cluster, limit=limit + 1, since=since, until=until, node=node, reason=wanted
            )

    drains = run_tidily(run())
    if output is Format.JSON:
        emit_json(drains[:limit])
    elif drains:
        headings = ("ID", "STARTED", "NODE", "REASON", "ACTOR", "PHASE", "TOOK", "EVICTED", "FORCED", "ASKED BY")
        print_table(headings, map(_history_row, drains[:limit]))
    else:
        say("No drain matches." if node or start or end or reason else "No node has been drained yet.")
    if len(drains) > limit:
        notice(f"These are the newest {limit:,}. Raise --limit for more.")


def _history_row(drain: "Disruption") -> tuple[object, ...]:
    reason = f"{drain.reason} (inferred)" if drain.inferred else drain.reason
    unusual = drain.phase == "Cancelled" or drain.end_cause in ("returned", "emptied")
    phase = f"{drain.phase} ({drain.end_cause})" if unusual else drain.phase
    began = format_second(to_instant(drain.started_at))
    took = between(drain.started_at, drain.ended_at) if drain.ended_at else None
    asked = request_text(drain) or None
    return drain.id, began, drain.node, reason, drain.actor, phase, took, drain.evicted, drain.forced, asked


def explain(
    log: Log,
    subject: Annotated[str, Argument(help="A name or a part of one, node/NAME or KIND/NAMESPACE/NAME.")],
    at: Annotated[str | None, setting("--at", TIME_HELP, "TIME")] = None,
    output: Output = Format.TABLE,
) -> None:
    """Why a node, pod or workload was disrupted, or is not being; long after it has gone, too.

    Example: `drainlog explain deployment/default/api --at 3d`
    """
    from drainlog.audit import explain as audit
    from drainlog.audit.explain.subjects import parse_subject

    parse_subject(subject)
    instant = options.parse_time("--at", at)
    answer = run_with(log.reader(), lambda conn: audit.explain(conn, log.cluster, subject, options.now(), instant))
    if output is Format.JSON:
        emit_json(answer)
    else:
        say(answer.summary, "bold")
        print_details([(detail.label, detail.text) for detail in answer.details])
