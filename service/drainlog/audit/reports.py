"""What `status` and `history` show, read from the projected tables."""

from collections.abc import Iterable
from datetime import datetime
from decimal import Decimal
from functools import cache
from operator import ge, le
from typing import Any, TypeVar

import msgspec
from sqlalchemy import ColumnElement, FromClause, Select, func, or_, select

from drainlog.audit.cordons import adoption_times
from drainlog.audit.schedules import Schedule, schedules_of
from drainlog.errors import BadInput
from drainlog.model import names
from drainlog.model.blockers import blocker_of, blocker_text, describe, importance, stall_text
from drainlog.model.decisions import Blocker, Evidence, Phase
from drainlog.model.facts import Kind, NamespaceFact
from drainlog.model.inputs import REWOUND
from drainlog.model.log import unseal
from drainlog.model.policy import Mode, Reason
from drainlog.model.rows import (
    HOLD,
    PAUSE,
    BlockerRow,
    DeferralRow,
    DrainStateRow,
    NodeActivityRow,
    PolicyHistoryRow,
    StallRow,
    StopRow,
    WatchGapRow,
)
from drainlog.model.units import DAY, Instant, Price, format_price, to_datetime
from drainlog.model.wording import UNTIMED_PHASES, rewound_text, stop_text
from drainlog.rules.external.attribution import UNKNOWN_REASON
from drainlog.state.stalls import FOR_A_PLACE
from drainlog.store import schema
from drainlog.store.database import Connection
from drainlog.store.log import Head, last_record_about, read_head, read_records
from drainlog.store.missing import MISSING, missing_text, read_missing
from drainlog.store.selects import fetch
from drainlog.store.tables import read_rows
from drainlog.store.waits import OpenRows, recount, recounted
from drainlog.store.writer import LEASE

REASONS = (*Reason, UNKNOWN_REASON)


class Shown(msgspec.Struct, rename="camel"):
    """The JSON of a report. Scripts rely on its names."""


S = TypeVar("S", bound=Shown)


def shown(kind: type[S], source: msgspec.Struct, **given: object) -> S:
    """Makes a report's struct. Fields that are not given are copied from their namesakes, with instants as times."""
    values = {name: getattr(source, name) for name in kind.__struct_fields__ if name in source.__struct_fields__}
    values |= given
    times = {name: to_datetime(values[name]) for name in _times(kind) if isinstance(values.get(name), int)}
    return kind(**values | times)


@cache
def _times(kind: type[Shown]) -> list[str]:
    return [field.name for field in msgspec.structs.fields(kind) if field.type in (datetime, datetime | None)]


class Obstacle(Shown):
    kind: str
    name: str | None
    namespace: str | None
    pod: str | None
    since: datetime
    until: datetime | None
    figures: Evidence
    text: str

    def blocker(self) -> Blocker:
        return Blocker(self.kind, self.name or "", self.namespace or "", self.pod or "", self.figures)


class ShownDrain(Shown):
    """What every report of a drain has."""

    id: int
    node: str
    reason: str
    actor: str
    phase: str
    started_at: datetime
    deadline: datetime | None
    deadline_source: str | None
    requested_by: str | None
    request_reason: str | None
    request_signed: bool | None


class OpenDrain(ShownDrain):
    policy: str | None
    pods_waiting: int
    pods_blocking: int
    daemon_pods_waiting: int
    blockers: list[Obstacle]  # the one that matters most comes first

    def is_overdue(self, at: datetime) -> bool:
        return self.phase not in UNTIMED_PHASES and self.deadline is not None and self.deadline < at

    def urgency(self) -> tuple[object, ...]:
        """A sort key: the nearest deadline comes first."""
        return self.phase == Phase.DRAINED, self.deadline is None, self.deadline, self.started_at


class Waiting(Shown):
    node: str
    reason: str
    blocker: Obstacle


class Cordoned(Shown):
    node: str
    since: datetime
    adopt_at: datetime | None  # from when `adoptCordonsAfter` has it drained, if it has pods to move


class MissingPod(Shown):
    pod: str
    workload: str
    node: str
    policy: str | None
    drain_id: int
    since: datetime
    text: str


class Stuck(Shown):
    node: str  # the one that has waited longest
    nodes: int
    policy: str | None
    drain_id: int | None
    kind: str  # of the blocker
    since: datetime
    text: str
    remedy: str | None


class HoldOrPause(Shown):
    name: str  # of the node or the policy
    since: datetime
    expires_at: datetime | None
    requested_by: str | None
    request_reason: str | None
    request_signed: bool | None
    text: str


class Status(Shown):
    cluster: str
    at: datetime  # now, or where the record ends
    running: bool  # whether a leader has been heard from just now
    mode: Mode | None
    last_seen: datetime | None
    events: int
    nodes: int
    stale: dict[str, str]  # kinds that are not being watched, and why
    drains: list[OpenDrain]
    waiting: list[Waiting]
    cordoned: list[Cordoned]
    only_observed: dict[str, str]  # nodes whose policy is broken, or that two select, and the problem
    paused: list[str]  # policies, after * if nodes that have none are paused too
    schedules: list[Schedule]
    other_leader: str | None  # one with another database that acts on the cluster now
    rewound: str | None  # what the log has lost, if it went backwards in the last day
    missing: list[MissingPod]  # the longest first
    stuck: list[Stuck]  # likewise, but for nodes that only wait behind others, which come last
    holds: list[HoldOrPause]
    pauses: list[HoldOrPause]  # by `drainlog pause`, and not by a policy's own field

    def way_to_resume(self, policy: str) -> str:
        """Says what lifts the pause of a policy, and as little else as can be."""
        if names.EVERYTHING in self.paused:
            return "`drainlog resume` lifts every pause"
        by_command = any(pause.name == policy for pause in self.pauses)
        return f"`drainlog resume {policy}` lifts it" + ("" if by_command else ", unless the policy has paused: true")

    @property
    def pause_notices(self) -> list[str]:
        if names.EVERYTHING in self.paused:
            return [f"Paused: everything. {self.way_to_resume(names.EVERYTHING)}."]
        return [f"Paused: {policy}. {self.way_to_resume(policy)}." for policy in self.paused]


class Disruption(ShownDrain):
    policy: str | None
    inferred: bool
    ended_at: datetime | None
    end_cause: str | None
    hourly_saving: Decimal | None
    policy_uid: str | None
    nodeclaim: str | None
    evicted: int
    forced: int


def obstacle(row: BlockerRow | DeferralRow, now: Instant | None = None) -> Obstacle:
    since, until = to_datetime(row.since), moment(row.until)
    blocker = blocker_of(row, now if until is None else None)
    return Obstacle(row.kind, row.name, row.namespace, row.pod, since, until, blocker.figures, blocker_text(blocker))


def moment(instant: Instant | None) -> datetime | None:
    return None if instant is None else to_datetime(instant)


def money(price: Price) -> Decimal | None:
    return Decimal(format_price(price)) if price else None


def is_live(head: Head, now: Instant) -> bool:
    """Whether a leader has been heard from just now. A simulated or imported log has never had one."""
    return head.mode is not None and head.seen_at is not None and now - head.seen_at < LEASE


async def present(conn: Connection, cluster: str, now: Instant) -> tuple[Head, Instant, bool]:
    """The head, the latest time of which the log can speak, and whether that is now."""
    head = await read_head(conn, cluster)
    if is_live(head, now):
        return head, now, True
    last = [page[-1].at async for page in read_records(conn, cluster, head.position - 1, head.position)]
    heard = [] if head.seen_at is None else [head.seen_at]
    return head, max([*last, *heard], default=now), False


async def read_status(conn: Connection, cluster: str, now: Instant) -> Status:
    async with conn.transaction(isolation="repeatable_read"):
        head, at, live = await present(conn, cluster, now)
        open_drains = await read_rows(conn, cluster, DrainStateRow)
        blockers = await read_rows(conn, cluster, BlockerRow, until=None)
        deferrals = await read_rows(conn, cluster, DeferralRow, until=None)
        missing = await read_missing(conn, cluster)
        stalls = await read_rows(conn, cluster, StallRow)
        stops = await read_rows(conn, cluster, StopRow, until=None)
        gaps = await read_rows(conn, cluster, WatchGapRow, until=None)
        rewinds = await read_rows(conn, cluster, WatchGapRow, cause=REWOUND)
        nodes = await read_rows(conn, cluster, NodeActivityRow)
        policies = await read_rows(conn, cluster, PolicyHistoryRow, until=None)
        everything = await _everything_is_paused(conn, cluster, head, stops)
        clusters = schema.clusters.c
        [(other_leader,)] = await fetch(conn, select(clusters.other_leader).where(clusters.cluster == cluster))
        adoptions = await adoption_times(conn, cluster, nodes, policies, at)
        figures = await recount(conn, cluster, at, OpenRows(open_drains, deferrals, missing))
    stalls.sort(key=lambda row: (row.kind in FOR_A_PLACE and row.kind != MISSING, row.since))
    policies.sort(key=lambda row: row.policy)
    paused = dict.fromkeys(row.policy for row in policies if row.settings.get("paused"))
    held: dict[int, list[BlockerRow]] = {}
    for blocker in blockers:
        held.setdefault(blocker.disruption_id, []).append(blocker)
    draining = {row.node for row in open_drains}
    return Status(
        cluster=cluster,
        at=to_datetime(at),
        running=live,
        mode=head.mode,
        last_seen=moment(head.seen_at),
        events=head.position,
        nodes=len(nodes),
        stale={gap.kind: "syncing" if gap.cause == "start" else gap.cause for gap in gaps},
        drains=sorted((open_drain(row, held.get(row.id, []), at) for row in open_drains), key=OpenDrain.urgency),
        waiting=[waiting(recounted(row, figures), at) for row in deferrals],
        cordoned=[
            Cordoned(row.node, to_datetime(row.cordoned_since), moment(adoptions.get(row.node)))
            for row in nodes
            if row.cordoned_since is not None and row.node not in draining
        ],
        only_observed={row.node: row.problem for row in nodes if row.problem},
        paused=[*([names.EVERYTHING] if everything else []), *paused],
        schedules=[found for row in policies for found in schedules_of(row.policy, row.settings, at)],
        other_leader=other_leader if live else None,
        rewound=next((rewound_text(g.since, g.until) for g in rewinds[::-1] if g.until and at < g.until + DAY), None),
        missing=[shown(MissingPod, row, drain_id=row.disruption_id, text=missing_text(row)) for row in missing],
        stuck=[_stuck(recounted(row, figures)) for row in stalls],
        holds=[shown_stop(row) for row in stops if row.kind == HOLD],
        pauses=[shown_stop(row) for row in stops if row.kind == PAUSE],
    )


def waiting(row: DeferralRow, at: Instant) -> Waiting:
    return Waiting(row.node, row.reason, obstacle(row, at))


def shown_stop(row: StopRow) -> HoldOrPause:
    return shown(HoldOrPause, row, text=stop_text(row))


def _stuck(row: StallRow) -> Stuck:
    remedy = describe(blocker_of(row), row.node).remedy or None
    return shown(Stuck, row, drain_id=row.disruption_id, text=stall_text(row), remedy=remedy)


async def _everything_is_paused(conn: Connection, cluster: str, head: Head, stops: list[StopRow]) -> bool:
    """Asks the log too, since a pause that an earlier release recorded has no row."""
    if any((row.kind, row.name) == (PAUSE, names.EVERYTHING) for row in stops):
        return True
    seen = await last_record_about(conn, cluster, names.PAUSE_NAMESPACE, f"{Kind.NAMESPACE}.observed", head.position)
    fact = unseal(seen).event if seen else None
    return isinstance(fact, NamespaceFact) and names.EVERYTHING in fact.paused and not fact.signatures


def open_drain(row: DrainStateRow, blockers: Iterable[BlockerRow], at: Instant) -> OpenDrain:
    return shown(OpenDrain, row, blockers=sorted((obstacle(each, at) for each in blockers), key=precedence))


def precedence(each: Obstacle) -> tuple[object, ...]:
    """A sort key: those that last come first, in the order in which `explain` names them."""
    return each.until is not None, each.until is None and importance(each.blocker()), each.since


def known_reason(parameter: str, text: str) -> str:
    if (reason := next((known for known in REASONS if known.lower() == text.lower()), None)) is None:
        raise BadInput(f"{parameter} {text[:80]!r} is not a reason. Write one of {', '.join(REASONS)}.")
    return str(reason)


def matching(table: FromClause, **equal: str | int | None) -> list[ColumnElement[bool]]:
    """The conditions that these columns have these values. A value of None asks for nothing."""
    given = {name: value for name, value in equal.items() if value is not None}
    return [  # unlike Kubernetes' names, an actor's may have capitals
        func.lower(table.c[name]) == str(value).lower() if name == "actor" else table.c[name] == value
        for name, value in given.items()
    ]


def within(time: ColumnElement[Any], since: Instant | None, until: Instant | None) -> list[ColumnElement[bool]]:
    """The conditions that a time is in a span, either end of which may be open."""
    return [holds(time, to_datetime(end)) for holds, end in ((ge, since), (le, until)) if end is not None]


def selecting(kind: type[Shown], table: FromClause, **equal: str | int | None) -> Select[Any]:
    """Selects the columns that have the names of a struct's fields, in their order, from the matching rows."""
    return select(*(table.c[name] for name in kind.__struct_fields__ if name in table.c)).where(
        *matching(table, **equal)
    )


async def read_history(
    conn: Connection,
    cluster: str,
    *,
    limit: int,
    since: Instant | None = None,
    until: Instant | None = None,
    started: bool = False,
    before: int | None = None,
    **equal: str | int | None,
) -> list[Disruption]:
    """Lists drains, the newest first. Filters that are None are ignored.

    A drain is in a span if any part of it is, or with `started`, if its start is.
    """
    await read_head(conn, cluster)
    table = schema.disruptions.c
    statement = selecting(Disruption, schema.disruptions, cluster=cluster, **equal)
    statement = statement.where(*within(table.started_at, since if started else None, until))
    if since is not None and not started:
        statement = statement.where(or_(table.ended_at.is_(None), table.ended_at >= to_datetime(since)))
    if before is not None:
        statement = statement.where(table.id < before)
    return [Disruption(*row) for row in await fetch(conn, statement.order_by(table.id.desc()).limit(limit))]
