"""Finds what there is to tell. What lasts comes from the leader's outlook, and what has happened from the tables."""

from collections import defaultdict
from collections.abc import Iterator
from itertools import groupby

import msgspec
from sqlalchemy import and_, any_, literal, or_, select
from sqlalchemy.dialects.postgresql import ARRAY

from drainlog.model.actions import AnnounceOutage
from drainlog.model.inputs import REWOUND
from drainlog.model.outlook import DrainOutlook, Outage, Outlook, PodOutlook
from drainlog.model.rows import HOLD, PAUSE, DeferralRow, DrainStateRow, StopRow
from drainlog.model.storable import clean
from drainlog.model.units import MINUTE, Duration, Instant, to_datetime, to_instant
from drainlog.notify.notification import Notification
from drainlog.notify.wording import Joined, Wording
from drainlog.state.shortfalls import AFTERMATH, ZERO_READY
from drainlog.store import schema
from drainlog.store.database import Connection
from drainlog.store.missing import read_missing
from drainlog.store.selects import fetch
from drainlog.store.tables import read_rows
from drainlog.store.waits import RECOUNTED, OpenRows, Recounts, recount, recounted

# A pod that may yet leave by itself is warned of once its drain has run this long, or for half of the pod's time.
PATIENCE: Duration = 5 * MINUTE
_OF_A_DRAIN = "policy", "reason", "requested_by", "request_reason", "request_signed", "deadline", "deadline_source"


class View:
    """The leader's outlooks, added up."""

    def __init__(self) -> None:
        self.drains: dict[int, DrainOutlook] = {}
        self.latest = Outlook()

    def add(self, outlook: Outlook) -> None:
        self.drains |= {drain.id: drain for drain in outlook.drains}
        for drain_id in outlook.ended:
            self.drains.pop(drain_id, None)
        self.latest = outlook


class Sources:
    def __init__(self, cluster: str, stuck_after: Duration) -> None:
        self._cluster, self._stuck_after, self._words = cluster, stuck_after, Wording(cluster)
        pods, drains = schema.pod_disruptions.c, schema.drains.c
        self._disrupted = (
            select(schema.pod_disruptions, *drains[_OF_A_DRAIN])
            .outerjoin(schema.drains, and_(drains.cluster == pods.cluster, drains.id == pods.disruption_id))
            .where(pods.cluster == cluster)
        )

    async def recount(self, conn: Connection, view: View, now: Instant) -> Recounts:
        """A stall names the nodes that stood in its way when the wait began, and those may be long done."""
        if not any(row.kind in RECOUNTED for row in view.latest.stalls):
            return {}
        drains, missing = await read_rows(conn, self._cluster, DrainStateRow), await read_missing(conn, self._cluster)
        waits = await read_rows(conn, self._cluster, DeferralRow, until=None)
        return await recount(conn, self._cluster, now, OpenRows(drains, waits, missing))

    def lasting(self, view: View, figures: Recounts, now: Instant) -> Iterator[Notification]:
        words, stalls = self._words, {row.disruption_id: row for row in view.latest.stalls}
        for drain in view.drains.values():
            yield from words.stuck(drain, stalls.get(drain.id), now)
            began = now if drain.draining_at is None else drain.draining_at
            for pod in drain.pods:
                due = pod.forecast
                if due and not due.lapses and (due.held or began + min(PATIENCE, (due.at - began) // 2) <= now):
                    yield words.will_be_forced(drain, pod, due, now)
                if pod.unavoidable:
                    yield words.ahead(drain.id, drain.node, drain.policy, pod, now, None)
        for rollout in view.latest.stopped:
            yield words.stopped(rollout, now)
        told = {(rollout.policy, rollout.blocker.kind) for rollout in view.latest.stopped if rollout.blocker}
        for row in view.latest.stalls:
            if row.disruption_id is None and (row.policy, row.kind) not in told:
                yield words.waiting(recounted(row, figures), now)
        if view.latest.all_paused:
            yield words.paused("", "*", now, None)

    async def recorded(self, conn: Connection, since: Instant) -> list[Notification]:
        """Call it before `lasting`, for which it reads who has asked for what."""
        stops = await read_rows(conn, self._cluster, StopRow, kind=PAUSE)
        stops += await read_rows(conn, self._cluster, StopRow, kind=HOLD, until=None)
        self._words = Wording(self._cluster, await read_rows(conn, self._cluster, DrainStateRow), stops)
        finders = self._announced, self._forced, self._ended_rollouts, self._pauses, self._rewinds
        return [notification for find in finders for notification in await find(conn, since)]

    async def outages(self, conn: Connection, view: View, since: Instant, now: Instant) -> list[Notification]:
        """Tells at once of those that a disruption or a lost node explains, and of any other once it has lasted.

        The table adds those that were over too soon for an outlook to show them.
        """
        table = schema.shortfalls.c
        recent = select(table.name, table.since, table.until).where(table.cluster == self._cluster)
        recent = recent.where(table.kind == ZERO_READY, table.since >= to_datetime(since), table.until.is_not(None))
        spans: list[tuple[Outage, Instant | None]] = [(outage, None) for outage in view.latest.outages]
        spans += [(Outage(name, to_instant(began)), to_instant(end)) for name, began, end in await fetch(conn, recent)]
        if not spans:
            return []
        pods, earliest = schema.pod_disruptions.c, min(outage.since for outage, _ in spans) - AFTERMATH
        workloads = literal(sorted({clean(outage.workload) for outage, _ in spans}), ARRAY(schema.TEXT))
        around = self._disrupted.where(pods.workload == any_(workloads), pods.at >= to_datetime(earliest))
        disruptions: defaultdict[str, list[Joined]] = defaultdict(list)
        for record in await fetch(conn, around):
            disruptions[record["workload"]].append(dict(record))
        found = []
        for outage, until in spans:
            began, end = outage.since, until or now
            near = [row for row in disruptions[outage.workload] if began - AFTERMATH <= to_instant(row["at"]) <= end]
            row = min(near, key=lambda row: abs(to_instant(row["at"]) - began), default=None)
            if row or outage.lost_node or began + self._stuck_after <= end:
                found.append(self._words.outage(outage, until, row))
        return found

    async def _announced(self, conn: Connection, since: Instant) -> list[Notification]:
        """Finds the outages that were announced, since one that is due at once may be in no outlook."""
        decisions, events, drains = schema.decisions.c, schema.events.c, schema.drains.c
        statement = (
            select(decisions.at, events.payload)
            .join(schema.events, and_(events.cluster == decisions.cluster, events.position == decisions.position))
            .where(decisions.cluster == self._cluster, decisions.type == AnnounceOutage.TYPE)
            .where(decisions.at >= to_datetime(since))
        )
        rows = [
            (to_instant(at), msgspec.json.decode(text, type=AnnounceOutage))
            for at, text in await fetch(conn, statement)
        ]
        if not rows:
            return []
        ids = literal(sorted({action.drain or 0 for _, action in rows}), ARRAY(schema.INT))
        governed = select(drains.id, drains.policy).where(drains.cluster == self._cluster, drains.id == any_(ids))
        policies = {row["id"]: row["policy"] for row in await fetch(conn, governed)}
        found = []
        for at, action in rows:
            pod = PodOutlook(action.pod_uid, action.namespace, action.pod, action.workload, unavoidable=action.cause)
            found.append(self._words.ahead(action.drain or 0, action.node, policies.get(action.drain), pod, at, at))
        return found

    async def _forced(self, conn: Connection, since: Instant) -> list[Notification]:
        pods, drains, decisions = schema.pod_disruptions.c, schema.drains.c, schema.decisions.c
        statement = self._disrupted.where(or_(pods.method == "forced", pods.overrode.is_not(None)))
        # A row keeps the time of the eviction, and its grace period may be cut long after that.
        cut = (
            statement.add_columns(decisions.at.label("cut_at"))
            .join(schema.decisions, and_(decisions.cluster == pods.cluster, decisions.node == pods.node))
            .where(decisions.subject == pods.namespace + "/" + pods.pod, decisions.rule == "outlasts-deadline")
            .where(decisions.at >= to_datetime(since), decisions.at >= pods.at, pods.overrode.contains("grace"))
            .where(or_(drains.ended_at.is_(None), drains.ended_at >= decisions.at))
        )
        rows = [*await fetch(conn, statement.where(pods.at >= to_datetime(since))), *await fetch(conn, cut)]
        return [self._words.forced(dict(row)) for row in rows]

    async def _ended_rollouts(self, conn: Connection, since: Instant) -> list[Notification]:
        table = schema.rollouts.c
        ended = select(schema.rollouts).where(table.cluster == self._cluster, table.ended_at >= to_datetime(since))
        return [self._words.ended(dict(row)) for row in await fetch(conn, ended)]

    async def _rewinds(self, conn: Connection, since: Instant) -> list[Notification]:
        gaps = schema.watch_gaps.c
        statement = select(gaps.since, gaps.until).distinct().where(gaps.cluster == self._cluster)
        rows = await fetch(conn, statement.where(gaps.cause == REWOUND, gaps.until >= to_datetime(since)))
        return [self._words.rewound(*map(to_instant, row)) for row in rows]

    async def _pauses(self, conn: Connection, since: Instant) -> list[Notification]:
        """An edit of a paused policy begins a new row, and is the same pause."""
        table, found = schema.policy_history.c, []
        statement = select(table.policy_uid, table.policy, table.since, table.until)
        statement = statement.where(table.cluster == self._cluster, table.settings.has_key("paused"))
        rows = await fetch(conn, statement.order_by(table.policy_uid, table.since))
        for (uid, policy), intervals in groupby(rows, lambda row: (row[0], row[1])):
            starts: dict[Instant | None, Instant] = {}  # by end
            for _, _, began, ended in intervals:
                starts[ended and to_instant(ended)] = starts.pop(to_instant(began), to_instant(began))
            found += [
                self._words.paused(policy, f"{uid}/{start}", start, end)
                for end, start in starts.items()
                if end is None or end >= since
            ]
        return found
