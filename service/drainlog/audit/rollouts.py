"""What `rollout status` shows, read from the projected tables."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping
from datetime import datetime
from enum import StrEnum

from sqlalchemy import and_, or_, select

from drainlog.audit.listings import LiveNode, list_nodes
from drainlog.audit.lookup import require_policy
from drainlog.audit.reports import MissingPod, OpenDrain, Shown, Status, Waiting, moment, read_status, within
from drainlog.audit.schedules import Schedule
from drainlog.model import names
from drainlog.model.blocker_catalogue import CEILINGS
from drainlog.model.blockers import blocker_text, describe, importance, left_pool
from drainlog.model.decisions import Blocker, Phase, Stage
from drainlog.model.facts import VITAL
from drainlog.model.policy import ROLLOUT_REASONS, Mode, Reason
from drainlog.model.rows import DrainRow, PolicyHistoryRow, RolloutRow
from drainlog.model.units import SECOND, Instant, format_second, to_datetime, to_instant
from drainlog.model.wording import roughly
from drainlog.rules.external.attribution import UNKNOWN_REASON
from drainlog.rules.start.rollouts import exempt
from drainlog.state.stalls import FOR_A_PLACE
from drainlog.store import schema
from drainlog.store.database import Connection
from drainlog.store.missing import MISSING, blockers_by_policy, read_missing
from drainlog.store.selects import fetch
from drainlog.store.tables import read_rows


class Outcome(StrEnum):
    DONE = "done"
    STOPPED = "stopped"  # it goes on only once someone has acted
    UNFINISHED = "unfinished"


class Turn(StrEnum):
    """Where a node stands in a rollout."""

    DONE = "done"
    DRAINING = "draining"
    WAITING = "waiting"
    EXEMPT = "exempt"
    NOT_DUE = "not-due"


class RolloutNode(Shown):
    node: str
    zone: str | None
    state: Turn
    drain_id: int | None = None
    held_by: str | None = None  # the kind of blocker
    why: str | None = None
    remedy: str | None = None


class Rollout(Shown):
    """A policy's latest rollout. If it has had none, `id` is null."""

    policy: str
    stage: Stage
    paused: bool
    nodes: list[RolloutNode]
    schedules: list[Schedule]
    id: int | None = None
    started_at: datetime | None = None
    ended_at: datetime | None = None
    expected_end: datetime | None = None
    expected_end_unknown: str | None = None  # why, if it is under way and has none
    done: int = 0
    draining: int = 0
    waiting: int = 0
    exempt: int = 0
    domain: str | None = None
    held: RolloutNode | None = None  # the node to look at first
    problem: str | None = None  # with the policy itself
    missing: list[MissingPod] = []  # their nodes count as out
    resume: str | None = None  # what lifts its pause

    @property
    def total(self) -> int:
        return self.done + self.draining + self.waiting + self.exempt

    @property
    def held_label(self) -> str:
        """What to call the node in `held`. One that has yet to start is seldom the cause."""
        return "Next in line" if self.held and self.held.state is Turn.WAITING else "Held by"

    def outlook(self, at: datetime) -> str | None:
        """Words the expected end."""
        if self.expected_end is None:
            return self.expected_end_unknown and f"not known {self.expected_end_unknown}"
        end = to_instant(self.expected_end)
        left = end - to_instant(at)
        return "at any moment" if left < SECOND else f"in about {roughly(left)}, at {format_second(end)}"


class Rollouts(Shown):
    cluster: str
    at: datetime  # now, or where the record ends
    running: bool
    mode: Mode | None  # None for a simulated or imported log
    outcome: Outcome
    rollouts: list[Rollout]


async def read_rollouts(
    conn: Connection, cluster: str, now: Instant, name: str | None = None, followed: Collection[str] = ()
) -> Rollouts:
    """Reports on the named policy, or else on every one but the NodePools that Karpenter runs.

    Those that are `followed` are reported even once they have been deleted.
    """
    async with conn.transaction(isolation="repeatable_read"):
        return await _read(conn, await read_status(conn, cluster, now), name, followed)


async def open_rollouts(conn: Connection, status: Status) -> list[Rollout]:
    if not await read_rows(conn, status.cluster, RolloutRow, ended_at=None):
        return []
    return [each for each in (await _read(conn, status, None, ())).rollouts if each.id and not each.ended_at]


async def _read(conn: Connection, status: Status, name: str | None, followed: Collection[str]) -> Rollouts:
    cluster = status.cluster
    policies = await _policies(conn, cluster, name)
    for deleted in sorted({*followed} - {policy.policy for policy in policies}):
        policies += await _policies(conn, cluster, deleted)
    latest = {row.policy_uid: row for row in await read_rows(conn, cluster, RolloutRow)}
    members: defaultdict[str | None, list[LiveNode]] = defaultdict(list)
    for node in await list_nodes(conn, cluster, status.nodes, None, name, None):
        members[node.policy].append(node)
    due = {drain.id for drain in await read_rows(conn, cluster, DrainRow, ended_at=None, due=True)}
    drains, waits = {d.node: d for d in status.drains}, {w.node: w for w in status.waiting}
    found, lacking = [], blockers_by_policy(await read_missing(conn, cluster))
    for policy in policies:
        row = latest.get(policy.policy_uid)
        finished = await _finished(conn, cluster, row) if row else []
        live = [_live(n, drains.get(n.node), waits.get(n.node), n.drain_id in due) for n in members[policy.policy]]
        found.append(rollout := _rollout(status, policy, row, finished, live))
        if row and row.held_by == MISSING:
            rollout.held = _held_by_missing(rollout, lacking.get(policy.policy)) or rollout.held
    draining = any(each.draining and p.mode != Mode.MANAGE for p, each in zip(policies, found, strict=True))
    outcome = outcome_of((each.stage for each in found), status.stale if status.running else (), draining)
    return Rollouts(cluster, status.at, status.running, status.mode, outcome, found)


def outcome_of(stages: Iterable[Stage], stale: Iterable[str], draining: bool) -> Outcome:
    """While a kind that the rules need is `stale`, more may be due than the log says.

    `draining` is whether a due node has a drain outside Manage, where no rollout begins to count it.
    """
    left = set(stages) - {Stage.DONE}
    if Stage.STOPPED in left:
        return Outcome.STOPPED
    return Outcome.UNFINISHED if left or draining or not VITAL.isdisjoint(stale) else Outcome.DONE


def stage_of(policy: PolicyHistoryRow, row: RolloutRow | None, due: bool) -> Stage:
    """How a policy stands, given its latest rollout and whether any of its nodes waits for one."""
    stage = Stage(row.stage) if row else Stage.DONE
    # No rollout begins under a policy that is not in Manage, and that must not pass for one that is finished.
    unmanaged = stage is Stage.DONE and due and policy.mode != Mode.MANAGE
    return Stage.STOPPED if unmanaged or policy.until is not None or policy.problem else stage


async def _policies(conn: Connection, cluster: str, name: str | None) -> list[PolicyHistoryRow]:
    """Of a DisruptionPolicy and a NodePool with one name, it takes the first."""
    if name is None:
        rows = await read_rows(conn, cluster, PolicyHistoryRow, until=None)
        rows = [row for row in rows if row.kind != "NodePool" or row.mode == Mode.MANAGE]
    else:
        await require_policy(conn, cluster, name)
        rows = await read_rows(conn, cluster, PolicyHistoryRow, policy=name)
    rows.sort(key=lambda row: (row.policy, row.until is None, row.kind != "NodePool", row.since))
    return list({row.policy: row for row in rows}.values())


async def _finished(conn: Connection, cluster: str, row: RolloutRow) -> list[RolloutNode]:
    """The drains that a rollout counts as done: its own, and any other that took a due node away."""
    drains, machines = schema.drains.c, schema.node_history.c
    own = and_(drains.policy_uid == row.policy_uid, drains.actor == names.DRAINLOG, drains.reason.in_(ROLLOUT_REASONS))
    taken = and_(drains.due, machines.policy == row.policy, machines.removed_at <= drains.ended_at)
    statement = (
        select(drains.node, machines.zone, drains.id)
        .outerjoin(schema.node_history, and_(machines.cluster == drains.cluster, machines.node_uid == drains.node_uid))
        .where(drains.cluster == cluster, drains.phase == Phase.DONE, or_(own, taken))
        .where(*within(drains.ended_at, row.started_at + 1, row.ended_at))
    )
    found = await fetch(conn, statement.order_by(drains.id))
    return [RolloutNode(node, zone, Turn.DONE, drain) for node, zone, drain in found]


def awaits_rollout(reason: str, mode: str) -> bool:
    """Only a node's first reason is on record. Outside Manage an urgent one stays, and may hide drift or expiry."""
    if mode == Mode.MANAGE:
        return reason in (*ROLLOUT_REASONS, UNKNOWN_REASON)
    return reason not in (Reason.EMPTY, Reason.UNDERUTILIZED)


def _live(
    node: LiveNode, drain: OpenDrain | None, wait: Waiting | None, due: bool
) -> tuple[RolloutNode, Blocker | None]:
    found, blocker = RolloutNode(node.node, node.zone, Turn.NOT_DUE, node.drain_id), None
    if drain:
        own = drain.actor == names.DRAINLOG and drain.reason in ROLLOUT_REASONS
        rests = Blocker("phase", Phase.DRAINED) if drain.phase == Phase.DRAINED and not own else None
        blocker = drain.blockers[0].blocker() if drain.blockers else rests
        if own or due:
            found.state = Turn.DRAINING
    elif wait and awaits_rollout(wait.reason, node.mode):
        blocker = wait.blocker.blocker()
        found.state = Turn.EXEMPT if node.mode == Mode.MANAGE and exempt(blocker) else Turn.WAITING
    if blocker:
        found.held_by, found.why = blocker.kind, blocker_text(blocker)
        found.remedy = describe(blocker, node.node).remedy or None
    return found, blocker


def _rollout(
    status: Status,
    policy: PolicyHistoryRow,
    row: RolloutRow | None,
    finished: list[RolloutNode],
    live: list[tuple[RolloutNode, Blocker | None]],
) -> Rollout:
    name, returned = policy.policy, {node.node for node in finished}  # from maintenance
    nodes = finished + [node for node, _ in live if node.state is not Turn.NOT_DUE or node.node not in returned]
    blockers = {node.node: blocker for node, blocker in live if blocker}
    schedules = [schedule for schedule in status.schedules if schedule.policy == name]
    waiting = sum(node.state is Turn.WAITING for node in nodes)
    found = Rollout(name, stage_of(policy, row, waiting > 0), name in status.paused, nodes, schedules)
    found.missing = [pod for pod in status.missing if pod.policy == name]
    found.resume = status.way_to_resume(name) if found.paused else None
    if row:
        found.id, found.domain = row.id, row.domain
        found.started_at, found.ended_at = to_datetime(row.started_at), moment(row.ended_at)
        found.done, found.draining, found.waiting, found.exempt = row.done, row.draining, row.waiting, row.exempt
        found.expected_end, found.expected_end_unknown = moment(row.expected_end), row.expected_end_unknown
    if status.mode and not status.running and (found.expected_end or found.expected_end_unknown):
        found.expected_end, found.expected_end_unknown = None, "while drainlog is not running"
    if row is None or row.stage == Stage.DONE:
        found.waiting, found.draining = waiting, sum(node.state is Turn.DRAINING for node in nodes)
    if policy.until is not None:
        found.problem = "the policy has been deleted"
    elif policy.problem:
        found.problem = f"the policy cannot be used: {policy.problem}"
    elif not nodes:
        found.problem = "the policy governs no node; `drainlog lint` checks its selector"
    turn = Turn.DRAINING if found.draining else Turn.WAITING if found.waiting else Turn.EXEMPT
    found.held = _first_held(nodes, turn, blockers, row.held_node if row else None)
    if row and row.held_node and row.held_by in ("phase", "left-pool", "mode") and not found.held:
        blocker = (
            Blocker("phase", Phase.DRAINED) if row.draining else left_pool(status.only_observed.get(row.held_node))
        )
        entry = describe(blocker, row.held_node)
        found.held = RolloutNode(row.held_node, None, turn, None, blocker.kind, entry.sentence, entry.remedy)
    return found


def _first_held(
    nodes: list[RolloutNode], turn: Turn, blockers: Mapping[str, Blocker], named: str | None
) -> RolloutNode | None:
    """Picks the node whose blocker matters most. If all wait for a place, that is a node which takes one."""

    def order(node: RolloutNode) -> tuple[object, ...]:
        blocker = blockers.get(node.node)
        return (
            not blocker,
            node.held_by in FOR_A_PLACE,
            blocker and importance(blocker),
            node.node != named,
            node.drain_id or 0,
        )

    held = [node for node in nodes if node.state is turn and node.why]
    places = [blockers[node.node].figures.get("limit") for node in held if node.held_by in CEILINGS]
    if any(places) and all(node.held_by in FOR_A_PLACE for node in held):
        held += [node for node in nodes if node.state is Turn.NOT_DUE and node.why]
    return min(held, key=order, default=None)


def _held_by_missing(rollout: Rollout, blocker: Blocker | None) -> RolloutNode | None:
    """Names the node that the pods left. No other may be left to wait for them."""
    if blocker is None or not rollout.missing:
        return None
    first, entry = rollout.missing[0], describe(blocker)
    known = next((node for node in rollout.nodes if node.node == first.node), RolloutNode(first.node, None, Turn.DONE))
    return RolloutNode(first.node, known.zone, known.state, first.drain_id, MISSING, entry.sentence, entry.remedy)
