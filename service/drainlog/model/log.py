"""How events are stored: their bytes, their versions and the hash chain."""

import hashlib
from collections.abc import Callable, Iterable
from types import ModuleType
from typing import Any, NamedTuple

import msgspec

from drainlog.errors import BadInput
from drainlog.model import actions, decisions, inputs, plans
from drainlog.model.base import Event
from drainlog.model.facts import FACTS, Kind
from drainlog.model.storable import indexable, to_json
from drainlog.model.units import Instant

GENESIS = bytes(32)  # the hash before position 1

Upcast = Callable[[dict[str, Any]], dict[str, Any]]


class Entry(NamedTuple):
    """An event at its place in the log. A batch is named by the position of its first event."""

    position: int
    batch: int
    at: Instant
    event: Event


class Record(NamedTuple):
    """An entry as it is stored. An empty node or subject is NULL in SQL, and a very long one is shortened."""

    position: int
    batch: int
    at: Instant
    type: str
    version: int
    node: str
    subject: str
    payload: bytes
    hash: bytes


def _named_by_type(module: ModuleType) -> list[type[Event]]:
    """Lists its events whose `TYPE` is their whole name."""
    events = (each for each in vars(module).values() if isinstance(each, type) and issubclass(each, Event))
    return [event for event in events if hasattr(event, "TYPE") and not issubclass(event, inputs.ObjectEvent)]


# Every event that can be stored. One that is left out could be written, and never read back.
EVENT_TYPES: dict[str, type[Event]] = {
    **{f"{kind}.observed": fact for kind, fact in FACTS.items()},
    **{f"{kind}.removed": inputs.Removed for kind in Kind},
    **{f"{kind}.condition": inputs.ConditionChanged for kind in (Kind.NODE, Kind.POD, Kind.NODE_CLAIM)},
    **{event.TYPE: event for module in (inputs, decisions, plans, actions) for event in _named_by_type(module)},
}


def _policy_from_1(policy: dict[str, Any]) -> dict[str, Any]:
    settings = policy.get("settings", {})
    # Its rows in policy_history lack this key, and a rebuild must give the same rows.
    if settings.get("spotToSpot") is False:
        policy["unrecorded"] = ["spotToSpot"]
    # A budget or window that named no reasons was stored as naming these four, in this order.
    for limit in (*settings.get("budgets", ()), *settings.get("windows", ())):
        if limit["reasons"] == ["Empty", "Underutilized", "Drifted", "Expired"]:
            del limit["reasons"]
    return policy


def _drain_from_1(drain: dict[str, Any]) -> dict[str, Any]:
    return drain | {"rollout": drain["actor"] == "drainlog" and drain["reason"] in ("Drifted", "Expired")}


# Stored bytes are never rewritten. When a type's VERSION rises, add here what turns the payload of
# (type, old version) into that of the next version.
UPCASTS: dict[tuple[str, int], Upcast] = {
    **{(f"{kind}.observed", 1): _policy_from_1 for kind in (Kind.POLICY, Kind.POLICY_FILE, Kind.NODE_POOL)},
    (decisions.DrainStarted.TYPE, 1): _drain_from_1,
}

_encode = msgspec.json.Encoder().encode
_DECODERS = {(name, event.VERSION): msgspec.json.Decoder(event).decode for name, event in EVENT_TYPES.items()}


def link(previous: bytes, record: Record) -> bytes:
    """The hash that `record` must carry if it follows `previous`. It covers every stored column."""
    return hashlib.sha256(previous + _encode(record[:7]) + record.payload).digest()


def seal(entries: list[Entry], previous: bytes) -> list[Record]:
    records = []
    for position, batch, at, event in entries:
        node, subject = indexable(event.node_name()), indexable(event.subject())
        head = (position, batch, at, event.type_name(), event.VERSION, node, subject)
        payload = to_json(event)
        previous = link(previous, Record(*head, payload, b""))
        records.append(Record(*head, payload, previous))
    return records


class UnreadableEvent(BadInput):
    """A stored event is damaged, or was written by a later release."""


def unseal(record: Record) -> Entry:
    try:
        decode = _DECODERS.get((record.type, record.version))
        event = decode(record.payload) if decode else _upcast(record)
    except msgspec.DecodeError as error:
        raise UnreadableEvent(f"event {record.position} ({record.type}) is damaged: {error}") from None
    return Entry(record.position, record.batch, record.at, event)


def _upcast(record: Record) -> Event:
    if (record.type, record.version) not in UPCASTS:
        raise UnreadableEvent(
            f"event {record.position} is a {record.type} of version {record.version}, which this release "
            "does not know. Upgrade drainlog."
        )
    event = EVENT_TYPES[record.type]
    steps = (UPCASTS[record.type, version] for version in range(record.version, event.VERSION))
    return msgspec.convert(upcast(record.payload, record.version, steps), event)


def upcast(encoded: bytes, version: int, steps: Iterable[Upcast]) -> dict[str, Any]:
    """Decodes the JSON of an old version and takes it through these steps. Raises DecodeError if it is damaged."""
    decoded: dict[str, Any] = msgspec.json.decode(encoded)
    try:
        for step in steps:
            decoded = step(decoded)
    except (AttributeError, LookupError, TypeError) as error:
        raise msgspec.DecodeError(f"it is not of version {version}: {error!r}") from None
    return decoded
