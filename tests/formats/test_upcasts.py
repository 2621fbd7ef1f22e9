"""What version 1 of events and checkpoints stored otherwise than today."""

import json
import re
import zlib
from pathlib import Path

import pytest
from msgspec.structs import fields, replace

from drainlog import engine
from drainlog.errors import BadInput
from drainlog.model.facts import PolicyFact
from drainlog.model.log import Record, unseal
from drainlog.model.policy import Mode
from drainlog.model.rows import PolicyHistoryRow
from drainlog.state import checkpoint, upcasts
from drainlog.state.cluster import State
from drainlog.state.persistent import PersistentState
from drainlog.state.projection import drain_row
from drainlog.state.records import Drain

FOUR = ["Empty", "Underutilized", "Drifted", "Expired"]
LISTS = [FOUR, FOUR[::-1], FOUR[:3], []]
POLICY = {
    "uid": "u",
    "name": "web",
    "settings": {
        "budgets": [{"nodes": {"amount": 1}, "reasons": reasons} for reasons in LISTS],
        "windows": [{"window": {"schedule": "@daily", "duration": 1}, "reasons": reasons} for reasons in LISTS],
    },
}


def from_event(policy, kind="policy"):
    return unseal(Record(1, 1, 0, f"{kind}.observed", 1, "", "web", json.dumps(policy).encode(), b"")).event


def from_checkpoint(policy):
    stored = {"memory": {}, "facts": {"policy": [policy]}, "nodes": [], "pending": []}
    return checkpoint.restore(1, zlib.compress(json.dumps(stored).encode())).of(PolicyFact)["u"]


def from_file_event(policy):
    return from_event(policy, "policyfile")


def from_departed_node(policy):
    node = {"fact": {"uid": "n", "name": "a", "created": 0}, "removedAt": 1, "policy": policy}
    stored = {"memory": {}, "facts": {}, "nodes": [node], "pending": []}
    return checkpoint.restore(1, zlib.compress(json.dumps(stored).encode())).departed["n"].policy


@pytest.mark.parametrize("read", [from_event, from_file_event, from_checkpoint, from_departed_node])
def test_only_the_four_in_their_order_stood_for_none(read):
    settings = read(POLICY).settings
    for limits in (settings.budgets, settings.windows):
        assert [limit.reasons for limit in limits] == [None, *map(tuple, LISTS[1:])]


@pytest.mark.parametrize("read", [from_event, from_checkpoint])
@pytest.mark.parametrize("settings", [[], {"budgets": 1}, {"budgets": [{}]}])
def test_a_damaged_policy_is_named(read, settings):
    with pytest.raises(BadInput, match="is damaged"):
        read(POLICY | {"settings": settings})


@pytest.mark.parametrize("read", [from_event, from_checkpoint])
def test_old_rows_stay_without_spot_to_spot_and_the_next_observation_has_it(read):
    def history(*inputs, at):
        rows = engine.step(state, list(inputs), at).rows
        return [(r.since, r.until, r.settings.get("spotToSpot")) for r in rows if isinstance(r, PolicyHistoryRow)]

    state, old = State(), read(POLICY | {"selector": [], "settings": {"spotToSpot": False}})
    assert history(engine.started(Mode.MANAGE), old, at=1) == [(1, None, None)]
    assert history(replace(old, unrecorded=()), at=2) == [(1, 2, None), (2, None, "false")]


def drain_of_0_1_0(key, **fields):
    drain = {"id": 7, "actor": "drainlog", "inferred": False, "policy": "", "phase": "Detaching", "startedAt": 0}
    node = {"fact": {"uid": "n", "name": "a", "created": 0}, key: drain | {"policyUid": "", "phaseAt": 0, **fields}}
    stored = {"memory": {}, "facts": {}, "nodes": [node], "pending": []}
    node = checkpoint.restore(1, zlib.compress(json.dumps(stored).encode())).nodes["a"]
    return node, node.drain or node.last_drain


@pytest.mark.parametrize("key", ["drain", "lastDrain"])
@pytest.mark.parametrize(("reason", "saving"), [("Empty", 100), ("Expired", None)])
def test_an_empty_drain_of_0_1_0_saves_its_price_as_its_migrated_row_does(key, reason, saving):
    assert drain_row(*drain_of_0_1_0(key, reason=reason, price=100)).hourly_saving == saving


def test_a_drain_of_0_1_0_has_awaited_its_volumes_since_the_first_held_it():
    row = {"position": 8, "disruption_id": 7, "node": "a", "namespace": None, "pod": None, "name": "v", "figures": {}}
    blockers = {
        f"{kind} {at}": row | {"kind": kind, "since": at} for kind, at in [("pdb", 1), ("volume", 5), ("volume", 3)]
    }
    node, _ = drain_of_0_1_0("drain", reason="Expired", blockers=blockers)
    assert node.drain.progress.volumes_awaited_at == 3


def test_no_field_of_a_drain_or_of_the_state_is_lost_when_they_are_grouped():
    """A decoder passes over a name that it does not know, so a slip in the upcast would lose the field in silence."""
    pinned = Path(__file__).with_name("wire.txt").read_text()
    for path, groups, record in (
        ("memory", upcasts._STATE_GROUPS, PersistentState),
        (r"nodes\[\]\.drain", upcasts._DRAIN_GROUPS, Drain),
    ):
        stored = {name: name for name in re.findall(rf"^checkpoint(?:@1)?\.{path}\.(\w+)", pinned, re.MULTILINE)}
        upcasts._group(stored, groups)
        known = {field.encode_name: field.type for field in fields(record)}
        assert len(stored) > len(groups) and stored.keys() <= known.keys()
        for group in groups:
            assert stored[group] and stored[group].keys() <= set(known[group].__struct_encode_fields__)


def test_an_open_drain_of_an_earlier_release_took_its_node_out_of_load_balancers_as_it_began():
    node, _ = drain_of_0_1_0("drain", reason="Expired", drainingAt=7, taintedAt=2)
    assert node.drain.progress.unbalanced_at == 7
