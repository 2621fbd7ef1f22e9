"""The whole state as bytes, so that start-up and seeking need not fold the log from its beginning."""

import zlib
from collections.abc import Iterable, Iterator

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
_FACTS_AT_A_TIME = 500  # the encoder holds the GIL, for about a millisecond


class Checkpoint(msgspec.Struct):
    stored: PersistentState = msgspec.field(name="memory")
    facts: dict[Kind, msgspec.Raw]
    nodes: list[Node]
    pending: list[tuple[int, str, msgspec.Raw]]


def events_between(state: State) -> int:
    """How many events pass between checkpoints: more in a large cluster, where a checkpoint is large."""
    return max(FEWEST_EVENTS_BETWEEN, sum(map(len, state.facts.values())) // 2)


def encode(state: State) -> Iterator[bytes]:
    """Gives the JSON of a `Checkpoint` of the state as it is now, in pieces.

    Facts never change, and are most of it. So they are encoded only as the pieces are taken, which another thread may
    do while the state moves on.
    """
    facts = {kind: list(of_kind.values()) for kind, of_kind in state.facts.items()}
    stored, no_policy = to_json(state.stored), Policy()
    nodes = to_json([*state.departed.values(), *(replace(node, policy=no_policy) for node in state.nodes.values())])
    pending = to_json([(position, action.TYPE, action) for position, action in state.pending.items()])

    def pieces() -> Iterator[bytes]:
        yield from (b'{"memory":', stored, b',"facts":{')
        for number, (kind, of_kind) in enumerate(facts.items()):
            yield (b"," if number else b"") + to_json(kind) + b":["
            for first in range(0, len(of_kind), _FACTS_AT_A_TIME):
                yield (b"," if first else b"") + to_json(of_kind[first : first + _FACTS_AT_A_TIME])[1:-1]
            yield b"]"
        yield from (b'},"nodes":', nodes, b',"pending":', pending, b"}")

    return pieces()


def compress(pieces: Iterable[bytes]) -> bytes:
    deflater = zlib.compressobj(1)
    return b"".join([*map(deflater.compress, pieces), deflater.flush()])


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
    for node in checkpoint.nodes:
        if node.removed_at is None:
            state.nodes[node.name] = node
        else:
            state.departed[node.uid] = node
            membership.file_node(state, node)
            if node.fact.provider_id:
                state.index.machines[node.fact.provider_id] = node
    for pod in state.of(PodFact).values():
        state.count_pod(pod.workload, None, pod)
        if pod.uid in state.stored.attempts:
            state.index.evicting.put(pod)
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
