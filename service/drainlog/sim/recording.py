"""Stores a run as an ordinary log, which every other command can read."""

from collections.abc import Iterator

from drainlog.engine import Batch
from drainlog.errors import BadInput
from drainlog.model.units import Instant
from drainlog.store.database import connect, query
from drainlog.store.log import check_cluster_name, mark_end
from drainlog.store.migrate import migrate
from drainlog.store.writer import Writer

CLUSTER_UID = "simulated"  # no real cluster has it, so `serve` refuses to continue the log
EVENTS_PER_COMMIT = 2000  # at least, since a batch is never split

_TAKEN = "SELECT FROM drainlog.clusters WHERE cluster = $1 AND (position > 0 OR uid <> $2)"


async def record(log: list[Batch], url: str, cluster: str, ended_at: Instant | None = None) -> None:
    check_cluster_name(cluster)
    await migrate(url)
    taken = BadInput(f"cluster {cluster!r} already has a log in this database. Give the run a new name with --cluster.")
    async with connect(url) as conn:
        if await query(conn, _TAKEN, cluster, CLUSTER_UID):
            raise taken
    async with Writer.open(url, cluster, CLUSTER_UID) as writer:
        if not await writer.try_lead() or writer.head.position:
            raise taken
        for commit in _commits(log):
            await writer.append(commit.entries, commit.rows, {})
    async with connect(url) as conn:
        await mark_end(conn, cluster, ended_at)


def _commits(log: list[Batch]) -> Iterator[Batch]:
    commit = Batch([], [], None)
    for batch in log:
        commit.entries.extend(batch.entries)
        commit.rows.extend(batch.rows)
        if len(commit.entries) >= EVENTS_PER_COMMIT or batch is log[-1]:
            yield commit
            commit = Batch([], [], None)
