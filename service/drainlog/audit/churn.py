"""How many drains and pod disruptions each stretch of time had."""

from typing import Any, NamedTuple

from sqlalchemy import BigInteger, Column, ColumnElement, func, literal_column, select

from drainlog.audit import listings
from drainlog.audit.reports import matching, within
from drainlog.model.units import DAY, HOUR, MINUTE, Duration, Instant, to_instant
from drainlog.store import schema
from drainlog.store.database import Connection
from drainlog.store.instants import as_instant
from drainlog.store.selects import fetch

DEFAULT_SPAN: Duration = 30 * DAY
MAX_BUCKETS = 48
MIN_BUCKETS = 12
TOP_WORKLOADS = 6

_WIDTHS = (MINUTE, 5 * MINUTE, 15 * MINUTE, HOUR, 3 * HOUR, 6 * HOUR, 12 * HOUR, DAY, 7 * DAY, 30 * DAY)


class Churn(NamedTuple):
    since: Instant  # the span that was counted, which the first and last buckets may overhang
    until: Instant
    start: Instant
    width: Duration
    drains: list[dict[str, int]]  # for each bucket, by reason
    pods: list[dict[str, int]]  # by method
    workloads: list[tuple[str, int, int]]  # those that lost the most pods: name, pods, and how many by force


async def read_churn(
    conn: Connection, cluster: str, since: Instant | None, until: Instant, node: str | None, **equal: str | None
) -> Churn:
    """Counts drains and disrupted pods over a span. With a filter in `equal`, only those drains' pods count."""
    drains, pods = schema.drains.c, schema.pod_disruptions.c
    of_drains = matching(schema.drains, cluster=cluster, node=node, **equal)
    of_pods = [*matching(schema.pod_disruptions, cluster=cluster, node=node), *listings.of_drains(cluster, equal)]
    if since is None:
        firsts = select(func.min(drains.started_at)).where(*of_drains), select(func.min(pods.at)).where(*of_pods)
        [(first,)] = await fetch(conn, select(func.least(*(each.scalar_subquery() for each in firsts))))
        since = max(until - DEFAULT_SPAN, to_instant(first) if first else 0)
    since = min(since, until)
    width = next((w for w in _WIDTHS if (until - since) // w < MAX_BUCKETS), (until - since) // MAX_BUCKETS + 1)
    buckets = max(MIN_BUCKETS, until // width - since // width + 1)
    start = (until // width + 1 - buckets) * width
    of_drains += within(drains.started_at, since, until)
    of_pods += within(pods.at, since, until)

    async def tally(time: Column[Any], kind: Column[Any], where: list[ColumnElement[bool]]) -> list[dict[str, int]]:
        bucket = literal_column(f"({as_instant(time.name)} - ({start})) / {width}", BigInteger)
        counts: list[dict[str, int]] = [{} for _ in range(buckets)]
        counted = select(bucket, kind, func.count()).where(*where).group_by(bucket, kind)
        for index, name, number in await fetch(conn, counted):
            counts[index][name] = number
        return counts

    worst = select(pods.workload, func.count(), func.count().filter(pods.method == "forced")).where(*of_pods)
    worst = worst.group_by(pods.workload).order_by(func.count().desc(), pods.workload).limit(TOP_WORKLOADS)
    started = await tally(drains.started_at, drains.reason, of_drains)
    disrupted = await tally(pods.at, pods.method, of_pods)
    workloads = [(name, lost, forced) for name, lost, forced in await fetch(conn, worst)]
    return Churn(since, until, start, width, started, disrupted, workloads)
