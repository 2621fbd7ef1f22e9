import re
from pathlib import Path

import pytest
import yaml

from drainlog.errors import BadInput
from drainlog.manifests.crd import policy_crd
from drainlog.manifests.files import parse_documents
from drainlog.manifests.objects import fact_of
from drainlog.manifests.policy import policy_of
from drainlog.model.facts import Kind
from drainlog.sandbox.client import MERGE
from tests import scenario as s

REFERENCE = (Path(__file__).parents[2] / "docs/policy.md").read_text()
EXAMPLE = re.search(r"```yaml\n(.*?)```", REFERENCE, re.DOTALL)[1]
POLICY = "/apis/drainlog.dev/v1alpha1/disruptionpolicies/web"


async def test_the_api_server_keeps_a_policy_its_typos_and_its_status(cluster):
    await cluster.apply(policy_crd())
    [stored] = await cluster.apply(yaml.safe_load(EXAMPLE))
    [document] = parse_documents(EXAMPLE, "example")
    fact, from_file = fact_of(Kind.POLICY, stored), policy_of(document)
    assert (fact.error, fact.settings, fact.given) == ("", from_file.settings, from_file.given)

    fact = fact_of(Kind.POLICY, await cluster.patch(POLICY, {"spec": {"budgets": [{"node": 1}]}}))
    assert fact.error == "unknown field spec.budgets[0].node. Did you mean nodes?"

    ready = {"type": "Ready", "status": "False", "message": fact.error}
    status = {"observedGeneration": fact.generation, "conditions": [ready]}
    reported = fact_of(Kind.POLICY, await cluster.patch(f"{POLICY}/status", {"status": status}))
    assert (reported.reported_generation, reported.reported_error) == (2, fact.error)


async def test_a_selector_that_is_left_with_no_value_takes_in_no_node(cluster):
    await cluster.apply(policy_crd())
    [stored] = await cluster.apply(s.policy("blank") | {"spec": {"nodeSelector": {"matchLabels": None}}})
    fact = fact_of(Kind.POLICY, stored)
    assert (fact.selector, fact.error) == (
        None,
        "spec.nodeSelector.matchLabels has no value. Fill it in, or remove it.",
    )

    await cluster.apply(s.policy())
    emptied, meant = ({"spec": {"nodeSelector": {"matchLabels": labels}}} for labels in (None, {"pool": None}))
    assert (await cluster.request("PATCH", POLICY, emptied, content_type=MERGE)).status == 422
    assert fact_of(Kind.POLICY, await cluster.patch(POLICY, meant)).selector == ()
    with pytest.raises(BadInput, match="would select every node"):
        s.simulate(s.policy(), s.patch("1m", "DisruptionPolicy", "web", **emptied))
