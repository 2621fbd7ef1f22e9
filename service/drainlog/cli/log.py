"""`drainlog migrate`, and `drainlog log`: export, import, prune and rebuild."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument

from drainlog.cli import options
from drainlog.cli.options import Format, From, Log, Output, To, setting
from drainlog.cli.output import emit_json, print_table, progress_bar, say
from drainlog.cli.signals import run_tidily
from drainlog.errors import BadInput
from drainlog.model.units import Instant, format_instant
from drainlog.model.wording import count

if TYPE_CHECKING:
    from drainlog.store.archive import Span


async def migrate(log: Log) -> None:
    """Bring the schema, which all clusters in a database share, up to date. `serve` does so too when it starts.

    Example: `drainlog migrate --database-url postgresql://drainlog@db/drainlog`
    """
    from drainlog.store.migrate import migrate as upgrade

    async with log.database(create=True) as url:
        before, after = await upgrade(url)
    say(f"The schema is up to date (revision {after})." if before == after else f"Migrated to revision {after}.")


async def export(
    log: Log,
    file: Annotated[Path, Argument(help="The archive to write.")],
    start: From = None,
    end: To = None,
    output: Output = Format.TABLE,
) -> None:
    """Write the log, or a span of it, to one compressed file.

    Example: `drainlog log export incident.drainlog --from 3d --to 2d`
    """
    from drainlog.store.archive import export_log
    from drainlog.store.database import connect, require_schema

    since, until = options.parse_span(start, end)
    if str(file) == "-":
        raise BadInput("an archive is not written to stdout. Give the name of a file.")
    async with log.database() as url, connect(url) as conn:
        await require_schema(conn, url)
        with progress_bar("Exporting") as advance:
            span = await export_log(conn, log.cluster, file, since, until, advance)
    _tell_span(span, output, "Exported", f"to {file}")


def import_(
    log: Log,
    file: Annotated[Path, Argument(help="An archive from `drainlog log export`.")],
    output: Output = Format.TABLE,
) -> None:
    """Store an archive under a cluster name that has no log yet. Every command that reads a log then works on it.

    Example: `drainlog log import incident.drainlog --cluster incident`
    """
    from drainlog.store.archive import import_log, verify_archive
    from drainlog.store.log import check_cluster_name

    check_cluster_name(log.cluster)
    span = verify_archive(file)

    async def run() -> None:
        async with log.database(create=True) as url:
            with progress_bar("Importing") as advance:
                await import_log(url, log.cluster, file, lambda done: advance(done, span.events))

    run_tidily(run())
    _tell_span(span._replace(cluster=log.cluster), output, "Imported", f"as cluster {log.cluster}")


def _tell_span(span: "Span", output: Format, verb: str, where: str) -> None:
    since, until = format_instant(span.since), format_instant(span.until)
    if output is Format.JSON:
        emit_json({"cluster": span.cluster, "events": span.events, "from": since, "to": until})
    else:
        say(f"{verb} {count(span.events, 'event')} ({since} to {until}) {where}.")


async def prune(
    log: Log,
    retention: Annotated[str | None, setting("--retention", "Keep at least this much: 30d.", "DURATION")] = None,
    before: Annotated[str | None, setting("--before", "Or keep all from this time on.", "TIME")] = None,
    dry_run: Annotated[bool, setting("--dry-run", "Only say what would go.")] = False,
    output: Output = Format.TABLE,
) -> None:
    """Drop old events, in whole partitions. A drain under way keeps its own 7 days longer. The history tables stay.

    Example: `drainlog log prune --retention 90d --dry-run`
    """
    from drainlog.store import upkeep

    limit = _limit(retention, before)
    async with log.database() as url:
        pruned = await upkeep.prune(url, log.cluster, limit, dry_run)
    starts_at = None if pruned.starts_at is None else format_instant(pruned.starts_at)
    if output is Format.JSON:
        counts = {"partitions": pruned.partitions, "events": pruned.events, "bytes": pruned.freed_bytes}
        emit_json(counts | {"startsAt": starts_at, "heldBy": pruned.held_by, "dryRun": dry_run})
        return
    if pruned.partitions:
        dropped, starts = ("Would drop", "would start") if dry_run else ("Dropped", "now starts")
        say(
            f"{dropped} {count(pruned.events, 'event')} in {count(pruned.partitions, 'partition')} "
            f"({pruned.freed_bytes / 2**20:,.1f} MiB). The log {starts} at {starts_at}."
        )
    elif not pruned.held_by:
        say("Nothing to prune: only whole partitions are dropped, and none had ended by then.")
    if pruned.held_by:
        say(f"The open drain of {pruned.held_by} keeps {'the rest' if pruned.partitions else 'all'} of the log.")


def _limit(retention: str | None, before: str | None) -> Instant:
    if retention is not None and before is not None:
        raise BadInput("give --retention (or DRAINLOG_RETENTION) or --before, not both.")
    if (instant := options.parse_time("--before", before)) is not None:
        return instant
    if retention is None:
        raise BadInput("say what to keep, with --retention 30d or --before 2026-01-05T00:00:00Z.")
    kept = options.parse_length("--retention", retention)
    return 0 if kept is None else options.now() - kept


async def rebuild(
    log: Log,
    check: Annotated[bool, setting("--check", "Only compare, and exit with 1 on a difference.")] = False,
    output: Output = Format.TABLE,
) -> bool:
    """Work out the tables again from the log. History from before its start stays. Stop `serve` first, or --check.

    Example: `drainlog log rebuild --check`
    """
    from drainlog.store import rebuild as tables

    async with log.database() as url:
        with progress_bar("Folding") as advance:
            events, differences = await tables.rebuild(url, log.cluster, check=check, on_progress=advance)
    if output is Format.JSON:
        emit_json({"events": events, "differences": [difference._asdict() for difference in differences]})
    elif differences:
        print_table(("TABLE", "MISSING", "EXTRA", "DIFFERENT"), differences)
        outcome = "`drainlog log rebuild` mends these rows" if check else "These rows have been mended"
        say(f"Folded {count(events, 'event')}. {outcome}.")
    else:
        say(f"Folded {count(events, 'event')}: the tables match the log.")
    return not (check and differences)
