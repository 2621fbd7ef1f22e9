import msgspec

from drainlog import engine
from drainlog.model.inputs import Removed
from drainlog.model.storable import to_json
from drainlog.state import checkpoint
from tests.scenario import simulate


def test_a_checkpoint_is_of_the_moment_when_it_was_taken_however_late_it_is_encoded(monkeypatch):
    state = simulate("incident.yaml").state
    at_once = b"".join(checkpoint.encode(state))
    assert to_json(msgspec.json.decode(at_once, type=checkpoint.Checkpoint)) == at_once

    monkeypatch.setattr(checkpoint, "_FACTS_AT_A_TIME", 2)
    pieces = checkpoint.encode(state)
    engine.step(state, [Removed(kind, uid) for kind in state.facts for uid in state.facts[kind]], state.stored.now)
    assert not state.nodes
    assert b"".join(pieces) == at_once
