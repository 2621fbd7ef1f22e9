"""The whole state as bytes, so that start-up and seeking need not fold the log from its beginning."""

import zlib

import msgspec
from msgspec.structs import replace

from drainlog.errors import BadInput
from drainlog.model.actions import Action
from drainlog.model.facts import FACTS, Kind, PodFact
from drainlog.model.log import EVENT_TYPES, upcast
from drainlog.model.storable import to_json
from drainlog.state import membership, missing
from drainlog.state.cluster import State
from drainlog.state.persistent import PersistentState
from drainlog.state.policies import Policy
from drainlog.state.records import Node
from drainlog.state.upcasts import UPCASTS

# Pruning makes a checkpoint the start of a log, so every version must stay readable: see `upcasts`.
VERSION = 2
FEWEST_EVENTS_BETWEEN = 20_000


class Checkpoint(msgspec.Struct):
    stored: PersistentState = msgspec.field(name="memory")
    facts: dict[Kind, msgspec.Raw]
    nodes: list[Node]
    pending: list[tuple[int, str, msgspec.Raw]]


def events_between(state: State) -> int:
    """How many events pass between checkpoints: more in a large cluster, where a checkpoint is large."""
    return max(FEWEST_EVENTS_BETWEEN, sum(map(len, state.facts.values())) // 2)


def encode(state: State) -> bytes:
    """Serializes the state, which must not change meanwhile. `compress` may then run on another thread."""
    checkpoint = Checkpoint(
        stored=state.stored,
        facts={kind: _raw(list(facts.values())) for kind, facts in state.facts.items()},
        nodes=[*state.departed.values(), *(replace(node, policy=Policy()) for node in state.nodes.values())],
        pending=[(position, action.TYPE, _raw(action)) for position, action in state.pending.items()],
    )
    return to_json(checkpoint)


def compress(encoded: bytes) -> bytes:
    return zlib.compress(encoded, 1)


def restore(version: int, stored: bytes) -> State:
    if version != VERSION and version not in UPCASTS:
        raise BadInput(f"a checkpoint has version {version}, which this release does not know. Upgrade drainlog.")
    try:
        encoded = zlib.decompress(stored)
        if version != VERSION:
            encoded = to_json(upcast(encoded, version, (UPCASTS[old] for old in range(version, VERSION))))
        return _restore(msgspec.json.decode(encoded, type=Checkpoint))
    except (zlib.error, msgspec.DecodeError) as error:
        raise BadInput(f"a checkpoint is damaged: {error}") from None


def _restore(checkpoint: Checkpoint) -> State:
    state = State()
    state.stored = checkpoint.stored
    for kind, facts in checkpoint.facts.items():
        for fact in msgspec.json.decode(facts, type=list[FACTS[kind]]):  # type: ignore[valid-type]
            state.index.put(fact)
    for pod in state.of(PodFact).values():
        state.index.workloads.pod_changed(pod.workload, None, pod, state.stored.attempts)
        if pod.uid in state.stored.attempts:
            state.index.evicting.put(pod)
    for node in checkpoint.nodes:
        if node.removed_at is None:
            state.nodes[node.name] = node
        else:
            state.departed[node.uid] = node
            membership.file_node(state, node)
            if node.fact.provider_id:
                state.index.machines[node.fact.provider_id] = node
    for position, name, payload in checkpoint.pending:
        action = msgspec.json.decode(payload, type=EVENT_TYPES[name])
        assert isinstance(action, Action)
        state.pending[position] = action
    for uid, displaced in state.stored.pods.displaced.items():
        if displaced.replacement:
            state.index.replacing[displaced.replacement] = displaced
        elif displaced.owner:
            state.index.awaiting.setdefault(displaced.owner, []).append(uid)
    for by_key in state.stored.workloads.missing.values():
        for key, entry in by_key.items():
            missing.index(state, key, entry)
    membership.resolve_policies(state)
    return state


def _raw(value: object) -> msgspec.Raw:
    return msgspec.Raw(to_json(value))
