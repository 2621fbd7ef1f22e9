"""Pods of other schedulers than the default one."""

import pytest

from drainlog.audit.lint.findings import Code
from drainlog.errors import BadInput
from drainlog.model import names
from drainlog.model.blockers import blocker_of, describe
from drainlog.model.rows import DeferralRow
from tests import scenario as s
from tests.audit.test_lint import lint
from tests.rules.incidents import starts

GKE = "gke.io/optimize-utilization-scheduler"
KINDS = pytest.mark.parametrize(
    ("scheduler", "named", "moves"),
    [(GKE, [], True), ("packer", ["packer"], True), ("packer", [], False), ("volcano", ["packer"], False)],
)


def drifted(scheduler, **spec):
    policy = s.policy(desiredNode={"matchLabels": {"image": "v2"}}, **spec)
    return [policy, s.node("a"), s.node("b", labels={"image": "v2"}), s.pod("web", "a", schedulerName=scheduler)]


@KINDS
def test_a_roll_moves_only_the_pods_of_known_schedulers(scheduler, named, moves):
    run = s.simulate(drifted(scheduler, schedulers=named))
    assert [pod.node for pod in run.pods.values()] == ["b" if moves else "a"]


@KINDS
def test_so_does_consolidation(scheduler, named, moves):
    pods = [s.pod(name, name, cpu=1, schedulerName=scheduler) for name in "ab"]
    run = s.simulate(s.policy(consolidateAfter="0s", schedulers=named), s.node("a"), s.node("b"), pods)
    assert len(run.nodes) == (1 if moves else 2)


@KINDS
def test_lint_warns_of_the_same_pods(scheduler, named, moves):
    found = [
        finding for finding in lint(*drifted(scheduler, schedulers=named)) if finding.code is Code.UNKNOWN_SCHEDULER
    ]
    assert [finding.figures for finding in found] == ([] if moves else [{"scheduler": scheduler}])


def test_the_remedy_names_the_scheduler_and_works():
    follow = s.patch("10m", "DisruptionPolicy", "web", spec={"schedulers": ["packer"]})
    run = s.simulate(drifted("packer"), follow)
    [deferral] = run.rows(DeferralRow)
    assert "add packer to the policy's schedulers" in describe(blocker_of(deferral), "a").remedy
    assert starts(run) == [(s.minutes(10), "a")]


def test_a_named_scheduler_lifts_no_other_constraint():
    claiming = s.pod("gpu", "a", schedulerName="packer", resourceClaims=[{"name": "gpu"}])
    [deferral] = s.simulate(drifted("packer", schedulers=["packer"]), claiming).rows(DeferralRow)
    assert deferral.figures["detail"] == "resourceClaims"
    assert "scheduler" not in describe(blocker_of(deferral), "a").remedy


@pytest.mark.parametrize("name", ["", "two words", "x" * 254])
def test_what_is_no_name_is_refused(name):
    with pytest.raises(BadInput, match=r"spec.schedulers\[0\]"):
        s.simulate(s.policy(schedulers=[name]))


CLAIMING = {
    "a claim": {"resourceClaims": [{"name": "gpu"}]},
    "an extended resource": {
        "containers": [{"name": "main", "image": "model", "resources": {"limits": {"example.com/gpu": 1}}}],
        "status": {"extendedResourceClaimStatus": {"requestMappings": [{"resourceName": "example.com/gpu"}]}},
    },
    "another scheduler": {"schedulerName": "packer"},
}


@pytest.mark.parametrize("replace", ["OneForOne", "AsNeeded"])
@pytest.mark.parametrize("needs", CLAIMING.values(), ids=CLAIMING)
def test_a_twin_of_the_node_is_room_for_a_pod_that_drainlog_cannot_place(simulate, needs, replace):
    offerings = [s.offering("cheap", 0.01), s.offering("gpu", 3)]
    policy = s.policy(desiredNode={"matchLabels": {"image": "v2"}}, offerings=offerings, rollout={"replace": replace})
    nodes = s.node("a", labels={names.INSTANCE_TYPE: "gpu"}), s.node("b", None, unschedulable=True)
    run = simulate(policy, *nodes, s.pod("model", "a", owner="Deployment", **needs), duration="30m")
    [model] = run.pods.values()
    assert ("a" in run.nodes, run.nodes[model.node].labels[names.INSTANCE_TYPE]) == (False, "gpu")
    assert [request.action for request in run.actions(pod="model")] == ["surge", "evict"]
