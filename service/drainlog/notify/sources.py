"""Finds what there is to tell. What lasts comes from the leader's outlook, and what has happened from the tables."""

from collections import defaultdict
from collections.abc import Iterator
from itertools import groupby
from types import SimpleNamespace
from typing import Any
from urllib.parse import urlencode

import msgspec
from sqlalchemy import and_, any_, literal, or_, select
from sqlalchemy.dialects.postgresql import ARRAY

from drainlog.model.actions import AnnounceOutage
from drainlog.model.blockers import blocker_of, blocker_text, describe, held_text, importance
from drainlog.model.decisions import Blocker, Stage
from drainlog.model.inputs import REWOUND
from drainlog.model.names import EVERYTHING
from drainlog.model.outlook import DrainOutlook, Outage, Outlook, PodOutlook, StoppedRollout
from drainlog.model.rows import HOLD, PAUSE, BlockerRow, DrainStateRow, StallRow, StopRow
from drainlog.model.storable import clean, indexable
from drainlog.model.units import MINUTE, Duration, Instant, format_instant, to_datetime, to_instant
from drainlog.model.wording import Requested, count, printable, request_text, rewound_text, roughly, stop_text
from drainlog.notify.notification import Kind, Notification
from drainlog.state.shortfalls import AFTERMATH, ZERO_READY
from drainlog.store import schema
from drainlog.store.database import Connection
from drainlog.store.selects import fetch
from drainlog.store.tables import read_rows

# A pod that may yet leave by itself is warned of once its drain has run this long, or for half of the pod's time.
PATIENCE: Duration = 5 * MINUTE
MAX_TEXT_CHARS = 1500
_NAMED_BLOCKERS = 3
_OF_A_DRAIN = schema.drains.c["policy", "reason", "requested_by", "request_reason", "request_signed"]
_TOLD_AT_ONCE = ("second-blow",)  # a deadline is not being kept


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
        self._cluster, self._stuck_after = cluster, stuck_after
        self._asked: dict[int, str] = {}  # by open drain
        self._stops: list[StopRow] = []

    def lasting(self, view: View, now: Instant) -> Iterator[Notification]:
        stalls = {row.disruption_id: row for row in view.latest.stalls}
        for drain in view.drains.values():
            yield from self._stuck(drain, stalls.get(drain.id), now)
            yield from self._will_be_forced(drain, now)
            for pod in drain.pods:
                if pod.unavoidable:
                    yield self._ahead(drain.id, drain.node, drain.policy, pod, now, None)
        for rollout in view.latest.stopped:
            yield self._stopped(rollout, now)
        told = {(rollout.policy, rollout.blocker.kind) for rollout in view.latest.stopped if rollout.blocker}
        for row in view.latest.stalls:
            if row.disruption_id is None and (row.policy, row.kind) not in told:
                yield self._waiting(row, now)
        if view.latest.all_paused:
            yield self._paused("", "*", now, None)

    async def recorded(self, conn: Connection, since: Instant) -> list[Notification]:
        """Call it before `lasting`, for which it reads who has asked for what."""
        self._asked = {row.id: _asked(row) for row in await read_rows(conn, self._cluster, DrainStateRow)}
        self._stops = await read_rows(conn, self._cluster, StopRow, kind=PAUSE)
        self._stops += await read_rows(conn, self._cluster, StopRow, kind=HOLD, until=None)
        return [
            *await self._announced(conn, since),
            *await self._forced(conn, since),
            *await self._ended_rollouts(conn, since),
            *await self._pauses(conn, since),
            *await self._rewinds(conn, since),
        ]

    async def outages(self, conn: Connection, view: View, since: Instant, now: Instant) -> list[Notification]:
        """Tells at once of those that a disruption or a lost node explains, and of any other once it has lasted.

        The table adds those that were over too soon for an outlook to show them.
        """
        table = schema.shortfalls.c
        recent = select(table.name, table.since, table.until).where(table.cluster == self._cluster)
        recent = recent.where(table.kind == ZERO_READY, table.since >= to_datetime(since), table.until.is_not(None))
        spans: list[tuple[Outage, Instant | None]] = [(outage, None) for outage in view.latest.outages]
        spans += [(Outage(name, to_instant(began)), to_instant(end)) for name, began, end in await fetch(conn, recent)]
        disruptions = await self._disruptions(conn, [outage for outage, _ in spans])
        found = []
        for outage, until in spans:
            began, end = outage.since, until or now
            near = [row for row in disruptions[outage.workload] if began - AFTERMATH <= to_instant(row["at"]) <= end]
            row = min(near, key=lambda row: abs(to_instant(row["at"]) - began), default=None)
            if row or outage.lost_node or began + self._stuck_after <= end:
                found.append(self._outage(outage, until, row))
        return found

    async def _disruptions(self, conn: Connection, outages: list[Outage]) -> defaultdict[str, list[dict[str, Any]]]:
        """The pods of these workloads that were disrupted around the outages, by workload."""
        found: defaultdict[str, list[dict[str, Any]]] = defaultdict(list)
        if not outages:
            return found
        pods, drains = schema.pod_disruptions.c, schema.drains.c
        workloads = literal(sorted({clean(outage.workload) for outage in outages}), ARRAY(schema.TEXT))
        statement = (
            select(schema.pod_disruptions, *_OF_A_DRAIN)
            .outerjoin(schema.drains, and_(drains.cluster == pods.cluster, drains.id == pods.disruption_id))
            .where(pods.cluster == self._cluster, pods.workload == any_(workloads))
            .where(pods.at >= to_datetime(min(outage.since for outage in outages) - AFTERMATH))
        )
        for row in await fetch(conn, statement):
            found[row["workload"]].append(dict(row))
        return found

    def _outage(self, outage: Outage, until: Instant | None, row: dict[str, Any] | None) -> Notification:
        workload, node, policy = outage.workload, outage.lost_node, None
        why = f"Its node {node} is not Ready." if node else "No drain, eviction or lost node explains it."
        if row:
            node, policy = row["node"], row["policy"]
            why = f"Its pod {row['pod']} left node {node} at {format_instant(to_instant(row['at']))}"
            why += f" ({row['method']}, by {row['actor']})."
            why += _drain_text(row)
        if row and row["replacement_pod"] and until is None:
            where = f"is on node {row['replacement_node']}" if row["replacement_node"] else "has no node"
            why += f" Its successor {row['replacement_pod']} {where}."
        return self._new(
            Kind.OUTAGE,
            f"{workload}/{outage.since}",
            (f"{workload} lost its last Ready pod at {format_instant(outage.since)}", why),
            self._link("/explain", subject=workload),
            outage.since,
            until,
            namespace=workload.split("/")[1],
            workload=workload,
            node=node,
            policy=policy,
        )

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
            found.append(self._ahead(action.drain or 0, action.node, policies.get(action.drain), pod, at, at))
        return found

    def _ahead(
        self, drain: int, node: str, policy: str | None, pod: PodOutlook, since: Instant, until: Instant | None
    ) -> Notification:
        why = (
            f"No second pod can stand in for it, since {pod.unavoidable}. It is evicted once its successor has room, "
            f"and the outage lasts until that is Ready.{self._asked.get(drain, '')}"
        )
        return self._new(
            Kind.OUTAGE_AHEAD,
            f"{drain}/{pod.uid}",
            (f"{pod.workload} will have no Ready pod while {pod.name} leaves node {node}", why),
            self._link(f"/drains/{drain}"),
            since,
            until,
            namespace=pod.namespace,
            workload=pod.workload,
            pod=pod.name,
            node=node,
            policy=policy,
        )

    def _new(
        self,
        kind: Kind,
        key: str,
        texts: tuple[str, str],
        link: str,
        since: Instant,
        until: Instant | None = None,
        **labels: str | None,
    ) -> Notification:
        summary, description = map(_short, texts)
        named = {name: _short(value) for name, value in {"cluster": self._cluster, **labels}.items() if value}
        return Notification(
            indexable(f"{kind.name.lower()}/{key}"), kind, named, summary, description, link, since, until
        )

    def _link(self, path: str, **values: str) -> str:
        given = {name: value for name, value in {**values, "cluster": self._cluster}.items() if value}
        return f"{path}?{urlencode(given, safe=':/', errors='replace')}"

    def _started(self, drain: DrainOutlook) -> str:
        return f"The drain was started by {drain.actor}, for the reason {drain.reason}.{self._asked.get(drain.id, '')}"

    def _stopped_by(self, kind: str, names: tuple[str, ...], since: Instant = 0, until: Instant | None = None) -> str:
        """Says who has asked for the latest hold or pause that lasts, or that began in a span that is over."""
        rows = [row for row in self._stops if row.kind == kind and row.name in names]
        rows = [row for row in rows if (row.until is None if until is None else since <= row.since < until)]
        row = max(rows, key=lambda row: row.since, default=None)
        return f"The {kind} was asked for {stop_text(row)}. " if row else ""

    def _waiting(self, row: StallRow, now: Instant) -> Notification:
        nodes = f"Node {row.node}" + (f" and {row.nodes - 1:,} more have" if row.nodes > 1 else " has")
        why = f"It is due for the reason {row.reason}. " if row.reason else ""
        why += self._stopped_by(HOLD, (row.node,)) + _explained([blocker_of(row, now)], row.node)
        texts = f"{nodes} made no progress since {format_instant(row.since)}", why
        key, link = f"{row.policy_uid}/{row.key}", self._link("/explain", subject=f"node/{row.node}")
        return self._new(
            Kind.WAITING, key, texts, link, row.since, policy=row.policy, namespace=row.namespace, cause=row.kind
        )

    def _stuck(self, drain: DrainOutlook, stall: StallRow | None, now: Instant) -> Iterator[Notification]:
        """Gives one for each workload that holds the drain, and one for whatever else does."""
        workloads = {(pod.namespace, pod.name): pod.workload for pod in drain.pods}
        held: defaultdict[tuple[str, str, str], list[BlockerRow]] = defaultdict(list)
        for row in drain.blockers:
            urgent = row.kind if row.kind in _TOLD_AT_ONCE else ""  # which is news even of a drain that is stuck
            if stall or urgent:
                held[row.namespace or "", workloads.get((row.namespace or "", row.pod or ""), ""), urgent].append(row)
        found = {
            owner: (min(row.since for row in rows), _explained([blocker_of(row, now) for row in rows], drain.node))
            for owner, rows in held.items()
        }
        if stall and not found:
            found["", "", ""] = stall.since, _explained([blocker_of(stall, now)], drain.node)
        for (namespace, workload, urgent), (since, why) in found.items():
            summary = f"The drain of node {drain.node} has been stuck since {format_instant(since)}"
            deadline = "It has no deadline."
            if drain.deadline is not None:
                deadline = f"Its deadline is {format_instant(drain.deadline)}, from {drain.deadline_source}."
            yield self._new(
                Kind.STUCK,
                f"{drain.id}/{workload or namespace}{urgent and '/'}{urgent}",
                (summary, f"{self._started(drain)} {deadline} {why}"),
                self._link(f"/drains/{drain.id}"),
                since,
                namespace=namespace,
                workload=workload,
                node=drain.node,
                policy=drain.policy,
                cause=urgent,
            )

    def _will_be_forced(self, drain: DrainOutlook, now: Instant) -> Iterator[Notification]:
        began = now if drain.draining_at is None else drain.draining_at
        for pod in drain.pods:
            if not (forecast := pod.forecast) or forecast.lapses:
                continue
            if not forecast.held and now < began + min(PATIENCE, (forecast.at - began) // 2):
                continue
            at, name = format_instant(forecast.at), f"{pod.namespace}/{pod.name}"
            why = f"It {drain.warning(forecast)} {self._started(drain)} {_holding(drain, pod, now)}"
            yield self._new(
                Kind.WILL_BE_FORCED,
                f"{pod.uid}/{at}",
                (f"Pod {name} will be deleted at {at}{' or later' if drain.queued else ''}", why),
                self._link(f"/drains/{drain.id}"),
                now,
                namespace=pod.namespace,
                workload=pod.workload,
                pod=pod.name,
                node=drain.node,
                policy=drain.policy,
                delete_at=at,  # a label, since Alertmanager tells nobody that an annotation has changed
            )

    def _stopped(self, rollout: StoppedRollout, now: Instant) -> Notification:
        why = f"It has drained {count(rollout.done, 'node')}, with {rollout.waiting:,} to go. "
        why += self._stopped_by(HOLD, (rollout.node,))
        why += _explained([rollout.blocker], rollout.node) if rollout.blocker else "`drainlog rollout status` says why."
        texts = f"The rollout of policy {rollout.policy} has stopped", why
        link = self._link("/rollouts", policy=rollout.policy)
        return self._new(Kind.ROLLOUT_STOPPED, str(rollout.id), texts, link, now, policy=rollout.policy)

    def _paused(self, policy: str, key: str, since: Instant, until: Instant | None) -> Notification:
        why = self._stopped_by(PAUSE, (policy, EVERYTHING), since, until) + (
            "Nothing is started, evicted, forced or terminated, except for a cloud's interruptions, and deadlines "
            "move by the time paused. To go on, run `drainlog resume`, or take paused: true out of the policy."
        )
        texts = f"Policy {policy} is paused" if policy else "Everything is paused", why
        return self._new(Kind.PAUSED, key, texts, self._link("/rollouts", policy=policy), since, until, policy=policy)

    async def _forced(self, conn: Connection, since: Instant) -> list[Notification]:
        pods, drains, decisions = schema.pod_disruptions.c, schema.drains.c, schema.decisions.c
        statement = (
            select(schema.pod_disruptions, *_OF_A_DRAIN, drains.deadline, drains.deadline_source)
            .outerjoin(schema.drains, and_(drains.cluster == pods.cluster, drains.id == pods.disruption_id))
            .where(pods.cluster == self._cluster, or_(pods.method == "forced", pods.overrode.is_not(None)))
        )
        # A row keeps the time of the eviction, and its grace period may be cut long after that.
        cut = (
            statement.add_columns(decisions.at.label("cut_at"))
            .join(schema.decisions, and_(decisions.cluster == pods.cluster, decisions.node == pods.node))
            .where(decisions.subject == pods.namespace + "/" + pods.pod, decisions.rule == "outlasts-deadline")
            .where(decisions.at >= to_datetime(since), decisions.at >= pods.at, pods.overrode.contains("grace"))
            .where(or_(drains.ended_at.is_(None), drains.ended_at >= decisions.at))
        )
        rows = [*await fetch(conn, statement.where(pods.at >= to_datetime(since))), *await fetch(conn, cut)]
        return [self._forced_pod(dict(row)) for row in rows]

    def _forced_pod(self, row: dict[str, Any]) -> Notification:
        name, at = f"{row['namespace']}/{row['pod']}", to_instant(row.get("cut_at", row["at"]))
        verb = "evicted" if row["method"] == "evicted" else "deleted"
        why = f"It was {verb} from node {row['node']} by {row['actor']}"
        if row["grace_seconds"] is not None:
            why += f", with {row['grace_seconds']}s of grace"
        why += f", overriding {row['overrode'].replace(',', ' and ')}." if row["overrode"] else "."
        why += _drain_text(row)
        if row["deadline"]:
            why += f" Its deadline is {format_instant(to_instant(row['deadline']))}, from {row['deadline_source']}."
        texts = f"Pod {name} was forced off node {row['node']} at {format_instant(at)}", why
        # By its drain, since a StatefulSet's next pod has the same name.
        link = self._link(f"/drains/{row['disruption_id']}" if row["disruption_id"] else "/history")
        labels = {label: row[label] for label in ("namespace", "workload", "pod", "node", "policy")}
        return self._new(Kind.FORCED, row["pod_uid"], texts, link, at, at, **labels)

    async def _ended_rollouts(self, conn: Connection, since: Instant) -> list[Notification]:
        table, found = schema.rollouts.c, []
        statement = select(table.id, table.policy, table.started_at, table.ended_at, table.done, table.stage)
        statement = statement.where(table.cluster == self._cluster, table.ended_at >= to_datetime(since))
        for rollout, policy, started_at, ended_at, done, stage in await fetch(conn, statement):
            at = to_instant(ended_at)
            why = f"It drained {count(done, 'node')} in {roughly(at - to_instant(started_at))}."
            if stage != Stage.DONE:
                why += " It did not finish, since the policy was deleted."
            texts = f"The rollout of policy {policy} ended at {format_instant(at)}", why
            link = self._link("/rollouts", policy=policy)
            found.append(
                self._new(Kind.ROLLOUT_ENDED, str(rollout), texts, link, at, at, policy=policy, rollout=str(rollout))
            )
        return found

    async def _rewinds(self, conn: Connection, since: Instant) -> list[Notification]:
        gaps = schema.watch_gaps.c
        statement = select(gaps.since, gaps.until).distinct().where(gaps.cluster == self._cluster)
        rows = await fetch(conn, statement.where(gaps.cause == REWOUND, gaps.until >= to_datetime(since)))
        summary, link = "drainlog's log has gone backwards", self._link("/")
        return [
            self._new(Kind.REWOUND, str(at), (summary, rewound_text(began, at)), link, at, at)
            for began, at in (map(to_instant, row) for row in rows)
        ]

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
                self._paused(policy, f"{uid}/{start}", start, end)
                for end, start in starts.items()
                if end is None or end >= since
            ]
        return found


def _asked(row: Requested) -> str:
    return f" It was asked for by {request_text(row)}." if row.requested_by else ""


def _drain_text(row: dict[str, Any]) -> str:
    return f" The drain's reason is {row['reason']}.{_asked(SimpleNamespace(**row))}" if row["reason"] else ""


def _holding(drain: DrainOutlook, pod: PodOutlook, now: Instant) -> str:
    """Names what holds the pod, or else what it waits behind."""
    own = [row for row in drain.blockers if (row.namespace, row.pod) == (pod.namespace, pod.name)]
    rows = own or drain.blockers[:_NAMED_BLOCKERS]
    return _explained([blocker_of(row, now) for row in rows], drain.node) if rows else ""


def _explained(blockers: list[Blocker], node: str) -> str:
    blockers = sorted(blockers, key=importance)
    text = "; ".join([held_text(blockers[0], "Held"), *map(blocker_text, blockers[1:_NAMED_BLOCKERS])])
    if len(blockers) > _NAMED_BLOCKERS:
        text += f"; and {len(blockers) - _NAMED_BLOCKERS:,} more"
    remedy = describe(blockers[0], node).remedy
    return f"{text}. Remedy: {remedy}." if remedy else f"{text}."


def _short(text: str) -> str:
    text = clean(printable(text.strip()))
    return text if len(text) <= MAX_TEXT_CHARS else text[: MAX_TEXT_CHARS - 1] + "…"
