"""The pods that are missing now."""

from collections.abc import Sequence
from operator import attrgetter

from drainlog.model.decisions import Blocker
from drainlog.model.rows import MissingPodRow
from drainlog.rules.limits.cooldowns import NAMED_NODES
from drainlog.state.workloads import are_daemons
from drainlog.store.database import Connection
from drainlog.store.tables import read_rows

MISSING = "missing"  # the kind of blocker
_LONGEST_FIRST = attrgetter("since", "pod")


async def read_missing(conn: Connection, cluster: str, **equal: str | int) -> list[MissingPodRow]:
    """Lists them, the longest missing first."""
    return sorted(await read_rows(conn, cluster, MissingPodRow, **equal), key=_LONGEST_FIRST)


def blockers_by_policy(missing: Sequence[MissingPodRow]) -> dict[str, Blocker]:
    found = {}
    for policy in {row.policy for row in missing}:
        rows = sorted((row for row in missing if row.policy == policy), key=_LONGEST_FIRST)
        pods, nodes = (tuple(dict.fromkeys(getattr(row, key) for row in rows[:NAMED_NODES])) for key in ("pod", "node"))
        found[policy or ""] = Blocker(MISSING, policy or "", figures={"count": len(rows), "pods": pods, "nodes": nodes})
    return found


def missing_text(row: MissingPodRow) -> str:
    if are_daemons(row.workload):
        return f"{row.pod} has not been Ready on {row.node} since its maintenance"
    return f"{row.pod} left {row.node}, and {row.workload} has fewer Ready pods than before"
