"""Applies one recorded event. It takes decisions as given, so a log written under other rules always loads."""

from itertools import chain

from msgspec.structs import replace

from drainlog.model.base import Event
from drainlog.model.decisions import Decision
from drainlog.model.facts import Fact, Kind, NodeFact, PodFact
from drainlog.model.inputs import (
    CONTRADICTED,
    REWOUND,
    Answered,
    ClockSkew,
    ConditionChanged,
    ControllerStarted,
    Lapsed,
    LaunchesFound,
    Lifelines,
    LogRewound,
    PodWindow,
    Removed,
    TurnCut,
    WatchEvent,
    WatchLost,
    WatchSynced,
    WatchUnavailable,
    WindowChanged,
)
from drainlog.model.log import Entry
from drainlog.model.plans import PlanMade
from drainlog.model.policy import Mode
from drainlog.model.rows import WatchGapRow
from drainlog.model.units import DAY, HOUR, MINUTE, Duration, Instant
from drainlog.state import (
    actions,
    cooldowns,
    displaced,
    drains,
    found,
    membership,
    objects,
    plans,
    pod_windows,
    pods,
    shortfalls,
    sold_out,
    stalls,
    steering,
)
from drainlog.state.cluster import State
from drainlog.state.queue import Context

SWEEP_EVERY: Duration = 10 * MINUTE
DEPARTED_KEPT: Duration = HOUR
DISCARD_TRIED_FOR: Duration = DAY


def apply(state: State, entry: Entry) -> None:
    position, _, at, event = entry
    stored = state.stored
    room_version = stored.room_version
    if isinstance(event, Fact):
        objects.observed(state, event, at)
    elif isinstance(event, ConditionChanged):
        objects.condition_changed(state, event, at)
    elif isinstance(event, Removed):
        objects.removed(state, event, at)
    elif isinstance(event, Decision):
        drains.decided(state, position, at, event)
    elif isinstance(event, PlanMade):
        plans.made(state, at, event, plans.NODES_PER_SECOND)
    elif isinstance(event, Answered):
        actions.answered(state, at, event)
    elif isinstance(event, PodWindow):
        pod_windows.worked_out(state, event)
    elif isinstance(event, Lapsed):
        objects.lapsed(state, event, at)
    elif not isinstance(event, TurnCut):
        _surroundings_changed(state, position, at, event)
        state.review_everything()
        stored.room_changed_at = at  # for all that is known
    if stored.room_version != room_version:
        stored.room_changed_at = at
    if position > stored.position:  # replay folds a decision that the rules left out after those that they made
        stored.position, stored.now = position, at
    if at >= stored.sweep_at:
        stored.sweep_at = at + SWEEP_EVERY
        _sweep(state, at)


def _surroundings_changed(state: State, position: int, at: Instant, event: Event) -> None:
    stored = state.stored
    match event:
        case ControllerStarted():
            _restarted(state, position, at, event)
        case WatchLost() if event.kind not in stored.watches.stale:
            _open_gap(state, WatchGapRow(position, event.kind, event.cause, at if event.since is None else event.since))
        case WatchLost():
            _open_gap(state, replace(stored.watches.stale[event.kind], cause=event.cause))
        case WatchSynced() | WatchUnavailable():
            _close_gap(state, at, event)
        case ClockSkew():
            if state.skewed and stored.clock.skew > 0:
                _postpone_waits(state, stored.clock.skew, at)
            stored.clock.skew = event.skew
        case LogRewound():
            since = gap.since if (gap := stored.watches.stale.get(Kind.NODE)) else at
            kinds = Kind.NODE, Kind.POD, Kind.PDB
            state.outbox.rows += [WatchGapRow(position, kind, REWOUND, since, at, blind=True) for kind in kinds]
        case LaunchesFound():
            found.launches_found(state, event, at)
        case Lifelines():
            stored.leader.lifelines = event
        case WindowChanged():
            stalls.count_idle_time(state, at)
            others = [(window, is_open) for window, is_open in stored.clock.windows if window != event.window]
            stored.clock.windows = [*others, (event.window, event.open)]
            stored.clock.windows_until = [
                (window, until) for window, until in stored.clock.windows_until if window != event.window
            ]
            stored.clock.windows_until += [] if event.until is None else [(event.window, event.until)]


def _postpone_waits(state: State, lag: Duration, at: Instant) -> None:
    """Keeps running waits from being cut short when a clock that was slow by `lag` is set right."""
    stored = state.stored
    for cooldown in chain(*stored.pools.cooldowns.values()):
        cooldown.since = min(cooldown.since + lag, at)
    stored.pods.terminating_at = {uid: min(since + lag, at) for uid, since in stored.pods.terminating_at.items()}
    for node in state.nodes.values():  # the wait before a cordon is adopted begins again
        node.cordoned_since = node.cordoned_since and at


def _restarted(state: State, position: int, at: Instant, event: ControllerStarted) -> None:
    stored = state.stored
    if event.rules != stored.leader.rules:  # a checkpoint of other rules may not say since when a node has been idle
        for node in state.nodes.values():
            node.idle_since = at
    stored.leader.max_mode, stored.leader.rules, stored.leader.simulated = event.mode, event.rules, event.simulated
    stored.leader.outage_notice, stored.leader.steering = event.outage_notice, event.steering
    stored.leader.started_at, stored.leader.surge_lacks = at, event.surge_lacks
    stored.leader.keep_namespaces, stored.leader.stuck_after = event.keep_namespaces, event.stuck_after
    stored.leader.only, stored.leader.unsteered = dict.fromkeys(event.only), event.unsteered
    stored.leader.lent = stored.leader.lent | stored.leader.only if event.only or event.mode is Mode.OBSERVE else {}
    for kind in event.watches:
        if kind not in stored.watches.stale:
            _open_gap(state, WatchGapRow(position, kind, "start", stored.now or at))
    state.pending.clear()
    if stored.plan.request is not None:
        stored.plan.request = stored.plan.searched = None
    for attempts in stored.attempts.values():
        for attempt in attempts.values():
            # A refusal from before the restart is tried again at once too: what refused may be long gone.
            if attempt.pending or attempt.failed:
                attempt.lost, attempt.pending = attempt.pending or attempt.lost, False
                attempt.answered_at = 0
    membership.policies_changed(state, at)


def _open_gap(state: State, row: WatchGapRow) -> None:
    state.stored.watches.stale[Kind(row.kind)] = row
    state.outbox.rows.append(row)


def _close_gap(state: State, at: Instant, event: WatchEvent) -> None:
    stored = state.stored
    relisted = isinstance(event, WatchSynced) and event.relisted
    if row := stored.watches.stale.pop(event.kind, None):
        relisted = relisted or row.cause == CONTRADICTED
        state.outbox.rows.append(replace(row, until=at, blind=relisted and row.since < at and row.position > 1))
    stored.watches.unreadable.pop(event.kind, None)
    if isinstance(event, WatchUnavailable) and event.cause:
        stored.watches.unreadable[event.kind] = event.cause
    if event.kind is Kind.POD:
        stored.workloads.ended_unseen.clear()
    if event.kind in (Kind.NODE, Kind.POD) and stored.watches.stale.keys().isdisjoint((Kind.NODE, Kind.POD)):
        pods.listed(state, at)
    if relisted and event.kind is Kind.POD:
        # A cluster restored from a backup brings evicted pods back to life under their old UIDs.
        for uid, attempts in stored.attempts.items():
            if (pod := state.of(PodFact).get(uid)) and pod.active:
                landed = uid in state.missing(pod.workload)  # even if the answer was lost
                stored.attempts[uid] = {k: a for k, a in attempts.items() if a.pending or not (a.succeeded or landed)}
                state.recount_pod(uid)


def _sweep(state: State, at: Instant) -> None:
    """Forgets what can no longer matter, so that memory follows the size of the cluster and not its age."""
    stored = state.stored
    displaced.sweep(state, at)
    steering.sweep(state, at)
    cooldowns.sweep(state, at)
    if not state.syncing:  # until then, `minReadySeconds` may not be known
        pods.sweep(state, at)
    stored.machines.lone_claims = {
        key: lone for key, lone in stored.machines.lone_claims.items() if at < lone[1] + DEPARTED_KEPT
    }
    shortfalls.sweep(state, at)
    sold_out.sweep(state, at)
    found.sweep(state)
    for key, launch in list(stored.machines.launches.items()):
        source = state.node(launch.source, launch.source_uid)
        wanted = source and source.drain and source.drain.id == launch.drain
        if not wanted and (state.replacement_ready(key) or launch.asked_at + DISCARD_TRIED_FOR <= at):
            del stored.machines.launches[key]
            stored.attempts.pop(key, None)
    owed = {launch.source_uid for launch in stored.machines.launches.values()}
    for uid, node in list(state.departed.items()):
        settled = node.drain is None and node.deferral is None and uid not in owed
        if settled and node.removed_at is not None and node.removed_at + DEPARTED_KEPT <= at:
            del state.departed[uid]
            state.queue.remember(node.key, Context(at))
            if state.index.machines.get(node.fact.provider_id) is node:
                del state.index.machines[node.fact.provider_id]
            if uid not in state.of(NodeFact):
                stored.attempts.pop(uid, None)
    cooldown = max(policy.settings.workload_cooldown for policy in state.policies.by_uid.values())
    stored.workloads.moved_at = {
        workload: moved for workload, moved in stored.workloads.moved_at.items() if moved + cooldown > at
    }
