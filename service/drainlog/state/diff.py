"""Turns what a watch or a worker reports into events, leaving out all that changes no fact."""

from collections.abc import Iterator

from msgspec.structs import replace

from drainlog.model.base import Event
from drainlog.model.facts import Condition, Fact, Kind, NodeClaimFact, NodeFact, PodFact
from drainlog.model.inputs import (
    Answered,
    ConditionChanged,
    Input,
    Listed,
    Removed,
    WatchLost,
    WatchSynced,
    WatchUnavailable,
    WindowChanged,
)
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
            if item.kind in stored.stale or item.kind in stored.unreadable:
                yield WatchSynced(item.kind, relisted=item.kind is not Kind.POLICY_FILE)
        case WatchUnavailable():
            if (
                item.kind in stored.stale
                or state.facts[item.kind]
                or item.cause != stored.unreadable.get(item.kind, "")
            ):
                yield item
                yield from _vanished(state, item.kind, frozenset())
        case Answered():
            if action := state.pending.get(item.action):
                yield replace(item, node=action.node_name(), name=action.subject())
        case WatchLost() if item.kind in stored.stale and stored.stale[item.kind].cause != "start":
            pass
        case WatchSynced() if item.kind not in stored.stale and item.kind not in stored.unreadable:
            pass
        case WindowChanged() if item.window not in state.policies.windows or (item.window, item.open) in stored.windows:
            pass
        case _:
            yield item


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
        if state.facts[fact.KIND][fact.uid] != fact:
            yield fact


def _vanished(state: State, kind: Kind, present: frozenset[str]) -> Iterator[Removed]:
    known = state.facts[kind]
    for uid in sorted(known.keys() - present):
        yield _removal(known[uid], missed=True)


def _removal(fact: Fact, missed: bool) -> Removed:
    return Removed(fact.KIND, fact.uid, fact.subject(), fact.node_name(), missed)
