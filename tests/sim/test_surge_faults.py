"""Whatever happens during a surge, it leaves no orphan, no surplus pod and no lost one, and causes no outage."""

from random import Random
from unittest.mock import patch

import pytest

from drainlog.model import names
from drainlog.model.rows import BlockerRow
from tests import scenario as s
from tests.faults.controller import FaultyController
from tests.faults.judge import Judge

# The pod is detached at 60 s, the second is Ready at 90 s, and the first is evicted at 95 s and gone at 125 s.
MOMENTS = ["60s", "61s", "90s", "92s", "95s", "96s"]
CLUSTER = [
    s.policy(),
    s.node("a"),
    s.apply("10s", s.node("b", pool=None)),
    s.drain("1m", "a"),
]
WEB = s.deployment("web", start_after="30s")
IMPLIED = s.pod("web", "a", owner="Deployment", start_after="30s")
NEVER_AGAIN = s.pod("web", "a", owner="Deployment", start_after="Never")

at_each_moment = pytest.mark.parametrize("at", MOMENTS)
with_each_pdb = pytest.mark.parametrize(
    "pdb",
    [[], [s.pdb("web", minAvailable=1)], [s.pdb("web", maxUnavailable=0)]],
    ids=["no-pdb", "min-available", "max-unavailable"],
)


def assert_whole(run, nodes):
    """`nodes` are where the workload's pods must be in the end."""
    assert [(pod.node, pod.ready, pod.active, pod.detached) for pod in run.pods.values()] == [
        (node, True, True, False) for node in nodes
    ]
    assert (run.summary.zero_ready_seconds, run.summary.forced_deletions) == (0, 0)


def change(at, **spec):
    return s.patch(at, "Deployment", "web", spec=spec)


def new_version(at, **annotations):
    return change(at, template={"metadata": {"labels": {"version": "2"}, "annotations": annotations}})


@pytest.mark.parametrize("web", [WEB, IMPLIED], ids=["given", "implied"])
def test_a_crash_around_each_commit_and_request(simulate, web):
    def run_with(crash_at):
        def controller(world, api, mode):
            judge = Judge(world, mode)
            return FaultyController(world, api, mode, random=Random(1), judge=judge, calm_at=0, crash_at=crash_at)

        with patch("drainlog.sim.simulation.Controller", controller):
            return simulate(CLUSTER, web, s.pdb("web", minAvailable=1))

    boundaries = run_with(-1).simulation.controller.boundaries
    assert boundaries > 20
    for boundary in range(boundaries):
        assert_whole(run_with(boundary), "b")


@at_each_moment
@with_each_pdb
@pytest.mark.parametrize("away", ["20s", "20m"])
def test_a_restart(simulate, at, pdb, away):
    assert_whole(simulate(CLUSTER, WEB, pdb, s.stop_controller(at, away)), "b")


@at_each_moment
@with_each_pdb
@pytest.mark.parametrize(
    "cancel",
    [
        {"metadata": {"annotations": {names.DRAIN: None}}},
        {"metadata": {"annotations": {names.HOLD: "true"}}},
        {"spec": {"unschedulable": False}, "metadata": {"annotations": {names.DRAIN: "false"}}},
    ],
    ids=["withdrawn", "held", "uncordoned"],
)
def test_a_cancel(simulate, at, pdb, cancel):
    run = simulate(CLUSTER, WEB, pdb, s.patch(at, "Node", "a", **cancel))
    assert_whole(run, "b" if at == "96s" else "a")


@with_each_pdb
def test_a_cancel_while_drainlog_is_away(simulate, pdb):
    run = simulate(CLUSTER, WEB, pdb, s.stop_controller("61s", "5m"), s.drain("2m", "a", "false"))
    assert_whole(run, "a")


@at_each_moment
@with_each_pdb
def test_a_rollout(simulate, at, pdb):
    run = simulate(CLUSTER, WEB, pdb, new_version(at))
    assert_whole(run, "b")
    assert [pod.labels["version"] for pod in run.pods.values()] == ["2"]


@with_each_pdb
def test_a_cancel_after_a_rollout_brings_no_old_pod_back(simulate, pdb):
    slow = s.deployment("web", start_after="30s", spec={"minReadySeconds": 300})
    run = simulate(CLUSTER, slow, pdb, new_version("61s"), s.drain("2m", "a", "false"))
    assert_whole(run, "b")
    assert [pod.labels["version"] for pod in run.pods.values()] == ["2"]


@at_each_moment
@with_each_pdb
@pytest.mark.parametrize(("before", "after"), [(1, 3), (3, 1), (1, 0)])
def test_a_scaling(simulate, at, pdb, before, after):
    web = s.deployment("web", before, start_after="30s")
    assert_whole(simulate(CLUSTER, web, pdb, change(at, replicas=after)), "b" * after)


@at_each_moment
@with_each_pdb
def test_a_deleted_deployment(simulate, at, pdb):
    assert_whole(simulate(CLUSTER, WEB, pdb, s.delete(at, "Deployment", "web")), "")


@with_each_pdb
@pytest.mark.parametrize(
    ("parts", "cause"),
    [
        ([WEB, s.quota(1)], "quota"),
        ([IMPLIED, s.quota(1)], "quota"),
        ([NEVER_AGAIN], "did not become Ready"),
        ([WEB, s.may_patch_pods("0s", False)], "cannot patch pods"),
        ([IMPLIED, s.service("web", {names.TEMPLATE_HASH: "5d9c7"})], "Service web selects"),
    ],
    ids=["quota", "quota-implied", "never-ready", "no-permission", "service"],
)
def test_a_surge_that_cannot_succeed_leaves_the_pod_and_says_why(simulate, pdb, parts, cause):
    run = simulate(CLUSTER, pdb, parts, duration="20m")  # before it is tried again
    assert_whole(run, "a")
    assert run.actions("evict") == []
    [blocker] = [row for row in run.rows(BlockerRow) if row.kind == "surge-timeout"]
    assert cause in str(blocker)


@pytest.mark.parametrize(
    "parts",
    [
        [s.quota(1), s.delete("5m", "ResourceQuota", "quota")],
        [s.may_patch_pods("0s", False), s.may_patch_pods("3m", True)],
    ],
    ids=["quota", "permission"],
)
def test_a_surge_goes_on_once_its_obstacle_has_gone(simulate, parts):
    assert_whole(simulate(CLUSTER, WEB, parts), "b")


def test_a_permission_that_is_missing_for_the_undoing_is_waited_for(simulate):
    run = simulate(CLUSTER, NEVER_AGAIN, s.may_patch_pods("2m", False), s.may_patch_pods("30m", True))
    assert {action.outcome for action in run.actions("unsurge")} == {"error", "ok"}
    assert_whole(run, "a")


@pytest.mark.parametrize("deadline", [5, 30], ids=["during-the-surge", "after-its-undoing"])
def test_only_the_deadline_takes_the_last_pod(simulate, deadline):
    run = simulate(CLUSTER[:-1], NEVER_AGAIN, s.drain("1m", "a", f"{deadline}m"))
    assert run.times("delete") == [deleted := s.minutes(1 + deadline) - s.seconds(30)]
    assert s.seconds(run.summary.zero_ready_seconds) == s.hours(1) - deleted
    assert [(pod.node, pod.detached) for pod in run.pods.values()] == [("b", False)]
