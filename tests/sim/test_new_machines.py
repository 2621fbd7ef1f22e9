"""A real node is Ready a moment before the taints that it registered with are lifted."""

import pytest

from tests.scenario import apply, node, offering, patch, pod, policy, seconds


@pytest.mark.parametrize(
    "key",
    ["node.cilium.io/agent-not-ready", "node.cloudprovider.kubernetes.io/uninitialized", "karpenter.sh/unregistered"],
)
def test_a_drain_waits_until_its_replacement_has_lost_its_start_up_taint(simulate, key):
    parts = [policy(desiredNode={"matchLabels": {"image": "v2"}}, offerings=[offering()]), node("a"), pod("api", "a")]
    [launch] = simulate(*parts, duration="1s").actions("launch")
    name, labels = launch.answer.launched, launch.decision.replacement.offering.labels
    born = node(name, labels=labels, taints=[{"key": key, "effect": "NoSchedule"}])

    run = simulate(*parts, apply("30s", born), patch("45s", "Node", name, spec={"taints": []}), duration="2m")

    assert (run.times("untaint"), run.times("evict")) == ([], [seconds(45)])
