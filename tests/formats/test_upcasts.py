"""Version 1 stored a budget or window that named no reasons as naming four."""

import json
import zlib

import pytest

from drainlog.errors import BadInput
from drainlog.model.facts import PolicyFact
from drainlog.model.log import Record, unseal
from drainlog.state import checkpoint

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
