"""Folds a log again, and compares its rows with the tables or puts them there."""

from collections.abc import Callable
from typing import NamedTuple

from drainlog.errors import BadInput
from drainlog.store.database import Connection, connect, require_schema
from drainlog.store.election import lock_out_leaders
from drainlog.store.instants import as_timestamp
from drainlog.store.log import first_position, read_head
from drainlog.store.refold import Chain, fold_batch, held_rows
from drainlog.store.states import nearest_state, read_batches
from drainlog.store.tables import ROW_CLASSES, column_list, write_rows
from drainlog.store.upkeep import keep_from_pruning

# The rows that must come out of a log that starts after position `after`, at the time `began`. Others are
# the history of what was pruned, and stay.
_LASTED = "until IS NULL OR until > began"
_COVERED = {
    "drain_state": "true",
    "node_activity": "true",
    "missing_pods": "true",
    "stalls": "true",
    "decisions": "position > after",
    "drains": "id > after OR ended_at IS NULL",
    "rollouts": "id > after OR ended_at IS NULL",
    "pod_disruptions": "at > began",
    "node_history": "removed_at IS NULL OR removed_at > began",
    "blockers": f"position > after OR {_LASTED}",
    "deferrals": f"position > after OR {_LASTED}",
    "watch_gaps": f"position > after OR {_LASTED}",
    "policy_history": _LASTED,
    "shortfalls": _LASTED,
    "holds_and_pauses": _LASTED,
}


class Difference(NamedTuple):
    """Counts of a table's rows, as against what the log gives."""

    table: str
    missing: int
    extra: int
    different: int


class Rebuilt(NamedTuple):
    events: int
    differences: list[Difference]


async def rebuild(
    url: str, cluster: str, *, check: bool = False, on_progress: Callable[[int, int], None] = lambda done, total: None
) -> Rebuilt:
    """Makes the tables agree with the log. With `check` it only compares them, and may run beside a leader."""
    async with connect(url) as conn:
        await require_schema(conn, url)
        await keep_from_pruning(conn, cluster)
        if not check and not await lock_out_leaders(conn, cluster):
            raise BadInput(f"`drainlog serve` is leading cluster {cluster}. Stop it first, or compare with --check.")
        async with conn.transaction(isolation="repeatable_read"):
            head, after = await read_head(conn, cluster), await first_position(conn, cluster) - 1
            state, last_hash = await nearest_state(conn, cluster, after)
            chain, began = Chain(after, last_hash), state.stored.now
            for table, row_class in ROW_CLASSES.items():
                columns = column_list(row_class.__struct_fields__)
                await conn.execute(
                    f"CREATE TEMP TABLE {table} AS SELECT {columns} FROM drainlog.{table} WITH NO DATA; "
                    f"ALTER TABLE pg_temp.{table} ADD PRIMARY KEY ({column_list(row_class.KEY)})"
                )
            await write_rows(conn, cluster, held_rows(state), "pg_temp")
            async for batches in read_batches(conn, cluster, after, head.position):
                rows = [row for batch in batches for row in fold_batch(state, chain, batch)]
                await write_rows(conn, cluster, rows, "pg_temp")
                on_progress(chain.position - after, head.position - after)
            chain.end_at(head.position, head.hash)
            found = [await _compare(conn, cluster, table, after, began, mend=not check) for table in ROW_CLASSES]
    return Rebuilt(head.position - after, [difference for difference in found if any(difference[1:])])


async def _compare(conn: Connection, cluster: str, table: str, after: int, began: int, *, mend: bool) -> Difference:
    live, folded = f"drainlog.{table} l", f"pg_temp.{table} f"
    fields = ROW_CLASSES[table].__struct_fields__
    same_key = " AND ".join(f"l.{name} = f.{name}" for name in ("cluster", *ROW_CLASSES[table].KEY))
    span = f"(SELECT {after} AS after, {as_timestamp(str(began))} AS began) span"
    covered = f"EXISTS (SELECT FROM {span} WHERE after = 0 OR {_COVERED[table]})"
    missing = f"FROM {folded} WHERE NOT EXISTS (SELECT FROM {live} WHERE {same_key})"
    extra = f"FROM {live} WHERE cluster = $1 AND {covered} AND NOT EXISTS (SELECT FROM {folded} WHERE {same_key})"
    changed = f"ROW({column_list(fields, 'l.')})::text <> f::text"
    different = f"FROM {live} WHERE EXISTS (SELECT FROM {folded} WHERE {same_key} AND {changed})"
    await conn.execute(f"ANALYZE pg_temp.{table}")
    counts = ", ".join(f"(SELECT count(*) {rows})" for rows in (missing, extra, different))
    [found] = await conn.fetch(f"SELECT {counts}", cluster)
    if mend and any(found):
        await conn.execute(f"DELETE {extra}", cluster)
        await conn.execute(f"DELETE {different}")
        await conn.execute(f"INSERT INTO drainlog.{table} ({column_list(fields)}) SELECT * {missing}")
    return Difference(table, *found)
