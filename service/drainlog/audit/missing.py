"""The pods that are missing now. A blocker names those that were when it was raised, most of which may be back."""

from collections.abc import Mapping, Sequence

from msgspec.structs import replace

from drainlog.model.decisions import Blocker
from drainlog.model.rows import DeferralRow, MissingPodRow
from drainlog.rules.limits.cooldowns import NAMED_NODES
from drainlog.state.workloads import are_daemons
from drainlog.store.database import Connection
from drainlog.store.tables import read_rows

MISSING = "missing"  # the kind of blocker


async def read_missing(conn: Connection, cluster: str, **equal: str | int) -> list[MissingPodRow]:
    """Lists them, the longest missing first."""
    return sorted(await read_rows(conn, cluster, MissingPodRow, **equal), key=lambda row: (row.since, row.pod))


def blockers_by_policy(missing: Sequence[MissingPodRow]) -> dict[str, Blocker]:
    found = {}
    for policy in {row.policy for row in missing}:
        rows = [row for row in missing if row.policy == policy]
        pods, nodes = (tuple(dict.fromkeys(getattr(row, key) for row in rows[:NAMED_NODES])) for key in ("pod", "node"))
        found[policy or ""] = Blocker(MISSING, policy or "", figures={"count": len(rows), "pods": pods, "nodes": nodes})
    return found


def up_to_date(row: DeferralRow, blockers: Mapping[str, Blocker]) -> DeferralRow:
    blocker = blockers.get(row.name or "") if row.kind == MISSING else None
    return replace(row, figures=blocker.figures) if blocker else row


def missing_text(row: MissingPodRow) -> str:
    if are_daemons(row.workload):
        return f"{row.pod} has not been Ready on {row.node} since its maintenance"
    return f"{row.pod} left {row.node}, and {row.workload} has fewer Ready pods than before"
