"""Stores a run as an ordinary log, which every other command can read."""

from collections.abc import Iterator

from drainlog.engine import Batch
from drainlog.model.log import GENESIS, Record, seal
from drainlog.model.units import Instant
from drainlog.store.loading import FinishedLog, load_log

CLUSTER_UID = "simulated"


async def record(log: list[Batch], url: str, cluster: str, ended_at: Instant | None = None) -> None:
    await load_log(url, cluster, FinishedLog(CLUSTER_UID, _sealed(log), ended_at))


def _sealed(log: list[Batch]) -> Iterator[list[Record]]:
    previous = GENESIS
    for batch in log:
        if records := seal(batch.entries, previous):
            previous = records[-1].hash
            yield records
