"""Turns what a watch or a worker reports into events, leaving out all that changes no fact."""

from collections.abc import Iterator

from msgspec.structs import replace

from drainlog.model.actions import Delete, Evict
from drainlog.model.base import Event
from drainlog.model.facts import Condition, Fact, Kind, NodeClaimFact, NodeFact, PodFact
from drainlog.model.inputs import (
    CONTRADICTED,
    Answered,
    ConditionChanged,
    Input,
    Lapsed,
    Listed,
    PodWindow,
    Rechecked,
    Removed,
    WatchLost,
    WatchSynced,
    WatchUnavailable,
    WindowChanged,
)
from drainlog.model.storable import to_json
from drainlog.state.cluster import State


def diff_input(state: State, item: Input) -> Iterator[Event]:
    """Yields the events by which an input changes the state. Fold each before taking the next."""
    stored = state.stored
    match item:
        case Fact():
            yield from _differences(state, item)
        case Removed():
            if known := state.facts[item.kind].get(item.uid):
                yield _removal(known, item.missed)
        case Listed():
            yield from _vanished(state, item.kind, item.uids)
            if item.kind in stored.watches.stale or item.kind in stored.watches.unreadable:
                yield WatchSynced(item.kind, relisted=item.kind is not Kind.POLICY_FILE)
        case Rechecked():
            yield from _rechecked(state, item)
        case WatchUnavailable():
            if (
                item.kind in stored.watches.stale
                or state.facts[item.kind]
                or item.cause != stored.watches.unreadable.get(item.kind, "")
            ):
                yield item
                yield from _vanished(state, item.kind, frozenset())
        case Answered():
            if action := state.pending.get(item.action):
                yield replace(item, node=action.node_name(), name=action.subject())
        case WatchLost() if item.kind in stored.watches.stale:
            cause = stored.watches.stale[item.kind].cause
            if cause == "start" or (item.cause == CONTRADICTED and cause != CONTRADICTED):
                yield item
        case WatchSynced() if item.kind not in stored.watches.stale and item.kind not in stored.watches.unreadable:
            pass
        case WindowChanged() if item.window not in state.policies.windows or (
            (item.window, item.open) in stored.clock.windows
            and dict(stored.clock.windows_until).get(item.window) == item.until
        ):
            pass
        case Lapsed():
            if (row := stored.stops.get(f"{item.kind}/{item.name}")) and row.expires_at == item.expires_at:
                yield item
        case PodWindow():
            if (used := stored.clock.pod_windows.get(item.namespace, {}).get(item.window)) and used.known != item:
                yield item
        case _:
            yield item


def _rechecked(state: State, part: Rechecked) -> Iterator[Event]:
    """From the first difference to the end of the list, the view of that kind is stale."""
    known = state.facts[part.kind]
    different = [fact for fact in part.facts if _differs(known.get(fact.uid), fact)]
    if different or (part.uids is not None and (known.keys() - part.uids or _revived(state, part))):
        yield from diff_input(state, WatchLost(part.kind, CONTRADICTED, part.since))
    for fact in different:
        yield from _differences(state, fact)
    if part.uids is not None:
        yield from _vanished(state, part.kind, part.uids)
        yield from diff_input(state, WatchSynced(part.kind))


def _revived(state: State, part: Rechecked) -> bool:
    """Whether a pod runs that was evicted or deleted before the watch was resumed, and never seen to stop."""
    pods = state.of(PodFact)
    return part.kind is Kind.POD and any(
        attempt.succeeded and attempt.answered_at < part.since
        for uid, attempts in state.stored.attempts.items()
        if uid in pods and pods[uid].active
        for slot, attempt in attempts.items()
        if slot in (Evict.TYPE, Delete.TYPE)
    )


def _differences(state: State, fact: Fact) -> Iterator[Event]:
    old = state.facts[fact.KIND].get(fact.uid)
    if old is None:
        if isinstance(fact, NodeFact) and (namesake := state.nodes.get(fact.name)):
            yield _removal(namesake.fact, missed=True)
        yield fact
    elif old != fact:
        if isinstance(fact, PodFact | NodeFact | NodeClaimFact) and old.conditions != fact.conditions:
            kept = {condition.type for condition in fact.conditions}
            changes = [Condition(c.type, "") for c in old.conditions if c.type not in kept]
            changes += [condition for condition in fact.conditions if condition not in old.conditions]
            for condition in changes:
                yield ConditionChanged(fact.KIND, fact.uid, fact.subject(), fact.node_name(), condition=condition)
        if _differs(state.facts[fact.KIND][fact.uid], fact):
            yield fact


def _differs(known: Fact | None, fact: Fact) -> bool:
    return known != fact and to_json(known) != to_json(fact)  # the log cannot hold half a surrogate pair


def _vanished(state: State, kind: Kind, present: frozenset[str]) -> Iterator[Removed]:
    known = state.facts[kind]
    for uid in sorted(known.keys() - present):
        yield _removal(known[uid], missed=True)


def _removal(fact: Fact, missed: bool) -> Removed:
    return Removed(fact.KIND, fact.uid, fact.subject(), fact.node_name(), missed)
