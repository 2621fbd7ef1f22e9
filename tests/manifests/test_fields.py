"""A field is declared once, and all else follows from that."""

import re
from pathlib import Path
from typing import Annotated

import pytest
import yaml

from deploy.policy_reference import with_tables
from deploy.render import REFERENCE
from drainlog.manifests.meanings import default_text, meaning
from drainlog.manifests.objects import fact_of
from drainlog.manifests.reshape import reshape
from drainlog.manifests.settings import reader_of
from drainlog.manifests.values import BadField
from drainlog.model import policy
from drainlog.model.facts import Kind
from drainlog.model.fields import Field, Form, Part, declared, in_words
from drainlog.model.storable import to_json
from drainlog.model.units import MINUTE, Duration
from tests import scenario as s

EVERYTHING = """
mode: Guard
expireAfter: 7d
enforceExpireAfter: true
terminationGracePeriod: 1h
terminationGracePeriodByReason: {Expired: 90s, Empty: Never}
minDrainTime: 0
consolidationPolicy: Balanced
consolidateAfter: 0
consolidationGracePeriod: 1m
ignoreJobsShorterThan: 2m
workloadCooldown: 3m
minSavings: 2.5%
movePrice: 0
spotToSpot: false
budgets: [{}, {nodes: 0, reasons: [Drifted, Empty], schedule: "@daily", duration: 1h}, {reasons: []}]
maxDisrupted: 3
forceCooldown: 0
desiredNode: {matchLabels: {image: v2}, kubeletVersion: "1.34"}
repair: [{condition: Ready, status: unknown, after: 30m}]
provider: {type: Webhook, url: "https://machines.example"}
offerings: [{instanceType: m5, allocatable: {cpu: 1}}]
cordon: false
podRules: [{name: web, action: Surge}]
paused: true
windows: [{schedule: "@daily", duration: 1h}, {schedule: "@weekly", duration: 2h, reasons: [AtRisk]}]
forceOutsideWindows: false
minNodes: 2
minNodesPerZone: 1
rollout: {replace: OneForOne, oneDomainAtATime: zone, canary: 1, soak: 5m}
hooks: [{name: a, before: Drain}, {name: b, before: Terminate, timeout: 1m}]
interruption: {}
adoptCordonsAfter: 1h
schedulers: [batch]
"""


def settings_of(text):
    fact = fact_of(Kind.POLICY, s.policy(**yaml.safe_load(text)))
    assert fact.error == ""
    return fact.settings


def test_the_words_in_policy_history_are_those_of_the_stored_rows():
    assert in_words(policy.Settings()) == {"minDrainTime": "5s", "budgets": ("10%",), "maxDisrupted": "25%"}
    assert in_words(settings_of("{budgets: [], desiredNode: {}, consolidationPolicy: Balanced}")) == {
        "minDrainTime": "5s",
        "budgets": ("none",),
        "maxDisrupted": "25%",
    }
    assert in_words(settings_of(EVERYTHING)) == {
        "expireAfter": "168h",
        "enforceExpireAfter": True,
        "terminationGracePeriod": "1h",
        "terminationGracePeriodByReason": ("Empty Never", "Expired 1m30s"),
        "minDrainTime": "0s",
        "consolidationPolicy": "Balanced",
        "consolidateAfter": "0s",
        "consolidationGracePeriod": "1m",
        "ignoreJobsShorterThan": "2m",
        "workloadCooldown": "3m",
        "minSavings": "2.5%",
        "movePrice": "0%",
        "spotToSpot": "false",
        "budgets": ("10%", "0 for Drifted/Empty from '@daily' UTC for 1h", "10% for no reason"),
        "maxDisrupted": "3",
        "forceCooldown": "0s",
        "desiredNode": ("image In v2", "v1.34"),
        "repair": ("Ready=Unknown after 30m",),
        "provider": "Webhook",
        "offerings": 1,
        "cordon": "false",
        "podRules": ("web (Surge)",),
        "paused": True,
        "windows": ("from '@daily' UTC for 1h", "for AtRisk from '@weekly' UTC for 2h"),
        "forceOutsideWindows": "false",
        "minNodes": 2,
        "minNodesPerZone": 1,
        "rollout": ("replace OneForOne", "oneDomainAtATime zone", "canary 1", "soak 5m"),
        "hooks": ("a before Drain", "b before Terminate for at most 1m"),
        "interruption": "deadline 1m40s",
        "adoptCordonsAfter": "1h",
        "schedulers": ("batch",),
    }


def test_a_stored_offering_spells_out_its_capacity_type():
    assert b'"capacityType":"on-demand"' in to_json(settings_of(EVERYTHING).offerings)


def test_the_reference_is_current():
    assert REFERENCE.read_text() == with_tables(REFERENCE.read_text()), "run `make manifests`"


def test_no_field_is_accepted_and_ignored():
    service = Path(policy.__file__).parents[1]
    source = "".join(path.read_text() for path in service.rglob("*.py") if path.parent.name != "manifests")
    used = set(re.findall(r"\.(\w+)", source))
    parts = [part for part in Part.__subclasses__() if part.__module__ == policy.__name__]
    assert [each.key for part in parts for each in declared(part) if each.name not in used] == []


class Novel(Part, frozen=True):
    rest_between: Annotated[Duration, Field(Form.FINITE, not_zero="it is no rest. Write 1m")] = MINUTE
    """How long to rest."""
    tries: Annotated[tuple[int, ...], Field(bounds=(0, 9), most=2)] = ()
    """How often
    to try."""


def read_novel(body):
    reader = reader_of(Novel, Field())
    written, flaws = reshape(body, reader.shape)
    assert flaws == []
    return reader.read("spec", written)


def test_a_new_field_is_read_recorded_and_described_from_its_declaration():
    assert read_novel({}) == Novel()
    assert in_words(read_novel({"restBetween": "90s", "tries": [0, 9]})) == {
        "restBetween": "1m30s",
        "tries": ("0", "9"),
    }
    assert [(default_text(each), meaning(each)) for each in declared(Novel)] == [
        ("`1m`", "How long to rest. It may not be 0."),
        ("none", "How often to try. Up to 2. From 0 to 9."),
    ]


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ({"restBetween": 0}, "spec.restBetween is 0, so it is no rest. Write 1m."),
        ({"tries": [1, 10]}, "spec.tries[1] is out of range. Write a number from 0 to 9."),
        ({"tries": [1, 2, 3]}, "spec.tries has 3 entries. The limit is 2."),
    ],
)
def test_a_new_field_is_checked_from_its_declaration(body, message):
    with pytest.raises(BadField, match=re.escape(message)):
        read_novel(body)


def test_a_duration_without_a_form_is_not_read_as_milliseconds():
    with pytest.raises(TypeError, match="needs a form"):
        reader_of(Duration, Field())
