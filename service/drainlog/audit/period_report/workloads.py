"""What workloads suffered in a period: disrupted pods, time with no Ready pod, and lost Jobs."""

from collections import defaultdict
from datetime import datetime
from decimal import Decimal

from drainlog.audit.period_report.period import Period, seconds
from drainlog.audit.reports import Shown
from drainlog.store.database import Connection, query

_OF_PODS = "cluster = $1 AND at >= $2 AND at < $3 AND ($4::text IS NULL OR namespace = $4)"
_DISRUPTED = f"""
SELECT workload, namespace, count(*) AS disrupted, count(*) FILTER (WHERE method = 'evicted'),
    count(*) FILTER (WHERE method = 'forced'), count(*) FILTER (WHERE method = 'abandoned')
FROM drainlog.pod_disruptions WHERE {_OF_PODS} GROUP BY 1, 2
"""
_OUTAGES = """
SELECT name, split_part(name, '/', 2), count(*), extract(epoch FROM sum(lasted)), extract(epoch FROM max(lasted)),
    bool_or(until IS NULL OR until > $3)
FROM drainlog.shortfalls, LATERAL (SELECT least(until, $3) - greatest(since, $2) AS lasted) clipped
WHERE cluster = $1 AND kind = 'zero-ready' AND greatest(since, $2) < least(until, $3)
  AND ($4::text IS NULL OR split_part(name, '/', 2) = $4)
GROUP BY 1
"""
# Jobs are not watched, so a failed one shows only in that it starts no other pod. It may wait for the old pod to stop,
# and then back off for up to 10 minutes. A plain delete is left out: a Job that is suspended or removed does that.
_LOST_JOBS = f"""
SELECT job, at, pod, node, method, known_by <= $5 AND NOT EXISTS (
    SELECT FROM drainlog.watch_gaps
    WHERE cluster = $1 AND kind = 'pod' AND (blind OR until IS NULL) AND since < known_by
      AND (until IS NULL OR until >= at))
FROM (
    SELECT DISTINCT ON (workload) substr(workload, length('job/') + 1) AS job, at, pod, node, method,
        at + make_interval(mins => 10, secs => least(coalesce(grace_seconds, 0), 1e9)) AS known_by
    FROM drainlog.pod_disruptions
    WHERE {_OF_PODS} AND workload LIKE 'job/%' AND method <> 'deleted' AND replacement_pod IS NULL
    ORDER BY workload, at, pod
) unreplaced ORDER BY at DESC, job
"""
_DRAINS = f"""
SELECT count(*) FROM drainlog.drains
WHERE cluster = $1 AND started_at < $3 AND (ended_at IS NULL OR ended_at >= $2)
  AND ($4::text IS NULL OR id IN (SELECT disruption_id FROM drainlog.pod_disruptions WHERE {_OF_PODS}))
"""


class WorkloadPods(Shown):
    workload: str
    namespace: str
    disrupted: int
    evicted: int
    forced: int
    abandoned: int


class WorkloadOutages(Shown):
    workload: str
    namespace: str
    outages: int
    zero_ready_seconds: Decimal
    longest_seconds: Decimal
    ongoing: bool  # at the end of the period


class LostJob(Shown):
    job: str  # namespace/name
    at: datetime
    pod: str
    node: str
    method: str
    settled: bool  # false if another pod may yet come, or may have come unseen


class Harm(Shown):
    disrupted: int = 0
    evicted: int = 0
    forced: int = 0
    abandoned: int = 0
    zero_ready_seconds: Decimal = Decimal(0)
    jobs_lost: int = 0


class NamespaceHarm(Harm, kw_only=True):
    namespace: str


async def count_drains(conn: Connection, period: Period, namespace: str | None) -> int:
    [(drains,)] = await query(conn, _DRAINS, *period.moments, namespace)
    return int(drains)


async def read_disrupted(conn: Connection, period: Period, namespace: str | None) -> list[WorkloadPods]:
    found = [WorkloadPods(*row) for row in await query(conn, _DISRUPTED, *period.moments, namespace)]
    return sorted(found, key=lambda each: (-each.disrupted, -each.forced, each.workload))


async def read_outages(conn: Connection, period: Period, namespace: str | None) -> list[WorkloadOutages]:
    rows = await query(conn, _OUTAGES, *period.intervals, namespace)
    found = [
        WorkloadOutages(workload, its_namespace, outages, seconds(total), seconds(longest), ongoing)
        for workload, its_namespace, outages, total, longest, ongoing in rows
    ]
    return sorted(found, key=lambda each: (-each.zero_ready_seconds, each.workload))


async def read_lost_jobs(conn: Connection, period: Period, namespace: str | None) -> list[LostJob]:
    return [LostJob(*row) for row in await query(conn, _LOST_JOBS, *period.moments, namespace, period.record_end)]


def by_namespace(pods: list[WorkloadPods], outages: list[WorkloadOutages], jobs: list[LostJob]) -> list[NamespaceHarm]:
    sums: defaultdict[str, NamespaceHarm] = defaultdict(lambda: NamespaceHarm(namespace=""))
    for each in pods:
        harm = sums[each.namespace]
        harm.disrupted += each.disrupted
        harm.evicted += each.evicted
        harm.forced += each.forced
        harm.abandoned += each.abandoned
    for outage in outages:
        sums[outage.namespace].zero_ready_seconds += outage.zero_ready_seconds
    for job in jobs:
        sums[job.job.partition("/")[0]].jobs_lost += job.settled
    for namespace, harm in sums.items():
        harm.namespace = namespace
    return sorted(sums.values(), key=lambda harm: (-harm.disrupted, -harm.zero_ready_seconds, harm.namespace))
