"""Holds and pauses: which are in force, who has asked for them, and when they lift themselves."""

from msgspec.structs import replace

from drainlog.model import names
from drainlog.model.facts import Kind, NamespaceFact, Signature
from drainlog.model.rows import HOLD, PAUSE, StopRow
from drainlog.model.units import Instant
from drainlog.state.cluster import State
from drainlog.state.records import Node


def note_hold(state: State, node: Node, at: Instant) -> None:
    fact = node.fact
    node.hold_lapsed = fact.held and _is_over(state, fact.held_until, at)
    if state.nodes.get(node.name, node) is node:  # else a namesake has taken its place
        signature = fact.signatures.get(names.HOLD, None if fact.held_until is None else Signature())
        note(state, HOLD, node.name, signature if node.held and node.removed_at is None else None, fact.held_until, at)


def note_pauses(state: State, fact: NamespaceFact, at: Instant) -> tuple[str, ...]:
    """Returns the names that are paused."""
    paused = tuple(name for name in fact.paused if not _is_over(state, fact.paused_until.get(name), at))
    for name in sorted({*paused, *state.stored.pools.paused}):
        signature = fact.signatures.get(name) if name in paused else None
        note(state, PAUSE, name, signature, fact.paused_until.get(name), at)
    return paused


def lapses_at(state: State, expires_at: Instant) -> Instant:
    """The time by drainlog's clock. One that is far ahead of the API server's must not cut a hold short."""
    return expires_at - (state.stored.clock.skew if state.skewed else 0)


def _is_over(state: State, expires_at: Instant | None, at: Instant) -> bool:
    return expires_at is not None and lapses_at(state, expires_at) <= at


def note(state: State, kind: str, name: str, asked: Signature | None, expires_at: Instant | None, at: Instant) -> None:
    """Ends the open interval and begins the next, unless the request is still the same one."""
    stops, key = state.stored.stops, f"{kind}/{name}"
    new = asked and StopRow(kind, name, at, None, expires_at, *asked.columns)
    if old := stops.get(key):
        # A field changes its manager when someone edits another entry of it. Unseen, that may have been anything.
        watched = (Kind.NODE if kind == HOLD else Kind.NAMESPACE) not in state.stored.watches.stale
        reowned = new and watched and not new.request_signed and expires_at == old.expires_at
        if reowned or (new and replace(new, since=old.since) == old):
            return
        until = at if old.expires_at is None else min(at, max(old.since, lapses_at(state, old.expires_at)))
        state.outbox.rows.append(replace(stops.pop(key), until=until))
    if new:
        stops[key] = new
        state.outbox.rows.append(new)
