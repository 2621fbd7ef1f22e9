"""Helm and `serve` agree on which policies are sound."""

import re

import pytest
import yaml

from deploy.policy_schema import FORMS
from deploy.render import VALUES_SCHEMA, values_schema_text
from drainlog.errors import BadInput
from drainlog.manifests.files import Document, iter_documents
from drainlog.manifests.policy import load_policies, policy_of
from drainlog.manifests.settings import PolicySpec
from drainlog.model.fields import Form
from tests.deploy.shipped import ROOT, one

SOUND = """
nodeSelector: null, nodePool: web, mode: Guard, expireAfter: never, enforceExpireAfter: "no", minDrainTime: 0
terminationGracePeriod: 1.5h30m, consolidateAfter: " 7d ", paused: null, rollout: null, provider: null
terminationGracePeriodByReason: {Underutilized: Never, Expired: 0}, minSavings: 2.5%, maxDisrupted: 3
minSavings: 0, maxDisrupted: 100 %, minNodes: "2", adoptCordonsAfter: Never, interruption: {}
budgets: [{}, {nodes: 0, reasons: []}, {schedule: "*/5 0-23 ? JAN-dec mon-fri,0", duration: 1h, timeZone: Etc/GMT+1}]
windows: [{schedule: "@daily", duration: 0.5h, reasons: [AtRisk, Drifted]}], adoptCordonsAfter: 10m
desiredNode: {matchLabels: {a.b/c: 1, d: true, e: null}, kubeletVersion: 1.34}
desiredNode: {matchExpressions: [{key: a, operator: Exists}]}
repair: [{condition: Ready, status: false, after: 30m}, {condition: Disk, status: "true", after: 0}]
provider: {type: Webhook, url: "https://machines.example:8443/v1"}, schedulers: [batch]
offerings: [{instanceType: m5.large, price: 0.1, allocatable: {cpu: 0.5, memory: 15Gi}}]
offerings: [{instanceType: a, allocatable: {cpu: 1}, taints: [{key: a, effect: NoSchedule}]}]
podRules: [{name: a, action: Surge, timeout: 10m, order: -1, ownerKinds: [Job], selector: null}, {name: b}]
rollout: {replace: OneForOne, canary: 1, soak: 0, oneDomainAtATime: a/b}, hooks: [{name: a, before: Drain, timeout: ""}]
"""
UNSOUND = """
expiresAfter: 1h
expireAfter: 168
expireAfter: -1h
expireAfter: 1 week
expireAfter: true
minDrainTime: Never
mode: manage
nodePool: web
nodeSelector: null
nodeSelector: {pool: web}
nodeSelector: {matchLabels: null}
nodeSelector: {matchExpressions: null}
desiredNode: {matchLabels: null}
podRules: [{name: a, selector: {matchLabels: null}}]
nodeSelector: {matchLabels: {pool: a b}}
nodeSelector: {matchExpressions: [{key: a, operator: In}]}
nodeSelector: {matchExpressions: [{key: a, operator: Exists, values: [b]}]}
nodeSelector: {matchExpressions: [{key: a, operator: Equals, values: [b]}]}
paused: maybe
minNodes: -1
minSavings: 5
minSavings: 101%
maxDisrupted: 0.5
adoptCordonsAfter: 0s
interruption: {deadline: 0}
terminationGracePeriodByReason: {Drift: 1h}
terminationGracePeriodByReason: {Interrupted: 1h}
budgets: {nodes: 1}
budgets: [null]
budgets: [{nodes: 101%}]
budgets: [{reasons: [Manual]}]
budgets: [{schedule: "@daily"}]
budgets: [{timeZone: UTC}]
budgets: [{schedule: 0 0 8 * * *, duration: 1h}]
budgets: [{schedule: 0 24 * * *, duration: 1h}]
windows: [{schedule: "@daily", duration: 0s}]
windows: [{schedule: "@daily", duration: 1h, timeZone: "+02:00"}]
windows: [{schedule: "@daily", duration: 1h, reasons: []}]
desiredNode: {kubeletVersion: latest}
repair: [{condition: Ready, status: true, after: 1m}]
repair: [{condition: Ready, status: "False"}]
provider: {type: Webhook}
provider: {type: Simulated}
provider: {type: DeleteNode, url: "http://machines.example"}
provider: {type: Webhook, url: "https://me:secret@machines.example"}
offerings: [{instanceType: a}]
offerings: [{instanceType: a, allocatable: {memory: 15GB}}]
offerings: [{instanceType: a, allocatable: {cpu: 1}, price: $1}]
offerings: [{instanceType: a, allocatable: {cpu: 1}, capacityType: Spot}]
podRules: [{action: Surge}]
podRules: [{name: a, timeout: 1m}]
podRules: [{name: a, ownerKinds: [CronJob]}]
rollout: {soak: 10m}
hooks: [{name: a}]
"""


def specs(lines):
    return [{"nodeSelector": {}} | yaml.safe_load(f"{{{line}}}") for line in lines.strip().splitlines()]


def named(policies):
    return {f"policy-{number:03}": spec for number, spec in enumerate(policies)}


def test_the_schema_is_current():
    assert VALUES_SCHEMA.read_text() == values_schema_text(), "run `make manifests`"


def test_every_form_has_a_pattern():
    assert set(FORMS) == set(Form)


def test_helm_accepts_what_serve_does(render, tmp_path):
    documents = (document for document in iter_documents(ROOT / "examples") if document.kind == "DisruptionPolicy")
    policies = named([*specs(SOUND), *(document.body["spec"] for document in documents)])
    written = one(render(policies=policies), "ConfigMap", "drainlog-policies")["data"]["policies.yaml"]
    (tmp_path / "policies.yaml").write_text(written)
    assert [policy.name for policy in load_policies([tmp_path])[0]] == list(policies)


def test_helm_refuses_what_serve_does(render):
    nonsense = [{"nodeSelector": {}, field: "no such!"} for field in PolicySpec.__struct_encode_fields__]
    policies = named([*specs(UNSOUND), *nonsense])
    for name, spec in policies.items():
        body = {"apiVersion": "drainlog.dev/v1alpha1", "kind": "DisruptionPolicy", "metadata": {"name": name}}
        with pytest.raises(BadInput):
            policy_of(Document("test", None, body | {"spec": spec}))
    with pytest.raises(ValueError, match="schema") as refusal:
        render(policies=policies)
    refused = set(re.findall(r"policy-\d+", str(refusal.value)))
    assert [spec for name, spec in policies.items() if name not in refused] == []
    with pytest.raises(ValueError, match="Web_1"):
        render(policies={"Web_1": {"nodeSelector": {}}})
