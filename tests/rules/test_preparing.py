"""Proposed and Preparing: nothing is evicted until the pods have somewhere to go."""

import pytest

from drainlog.model import names
from drainlog.model.decisions import BreakerSet
from drainlog.model.rows import PodDisruptionRow
from tests.rules.incidents import SPARE, UNLIMITED, change_policy, deferrals, drifting, endings, guarded, phases, starts
from tests.scenario import DO_NOT_DISRUPT, annotate, apply, minutes, node, offering, pod, policy, seconds


def test_empty_node_is_proposed_for_fifteen_seconds_with_no_write(simulate):
    run = simulate(policy(consolidateAfter="1m"), node("a"))
    assert phases(run)[:3] == [(seconds(60), "Proposed"), (seconds(75), "Preparing"), (seconds(80), "Draining")]
    assert min(run.times()) == seconds(75)


def test_proposal_is_dropped_without_a_write_when_a_pod_arrives(simulate):
    run = simulate(policy(consolidateAfter="1m"), node("a"), apply("70s", pod("job", "a")))
    assert endings(run) == [(seconds(75), "no-longer-due")]
    assert run.actions() == []


def test_protected_pod_bound_just_after_the_taint_calls_the_drain_off(simulate):  # karpenter#3185
    late = apply("77s", pod("job", "a", annotations=DO_NOT_DISRUPT))
    run = simulate(policy(consolidateAfter="1m"), node("a"), late)
    assert [(r.at, r.action) for r in run.actions()] == [(seconds(75), "taint"), (seconds(80), "untaint")]


def test_replacement_is_ready_before_the_first_eviction_and_the_deadline_counts_from_then(simulate):
    run = simulate(drifting(terminationGracePeriod="10m"), node("a"), pod("web", "a"), guarded(), launchTime="3m")
    assert (run.times("launch"), run.times("evict", outcome="ok")) == ([0], [minutes(3)])
    assert run.times("terminate") == [minutes(13)]
    assert {(row.planned_node, row.replacement_node) for row in run.rows(PodDisruptionRow)} == {(*run.nodes,) * 2}


def test_nothing_is_launched_for_pods_that_fit_elsewhere(simulate):
    run = simulate(drifting(), node("a"), SPARE, pod("web", "a"))
    assert (run.times("launch"), run.times("evict")) == ([], [seconds(5)])


def test_drift_waits_for_room_when_nothing_can_be_launched(simulate):
    run = simulate(drifting(offerings=None), node("a"), pod("web", "a"), apply("20m", SPARE))
    assert [interval[1:] for interval in deferrals(run)] == [(0, minutes(20))]
    assert starts(run) == [(minutes(20), "a")]


@pytest.mark.parametrize("launch_time", ["Never", "16m"])
def test_missing_replacement_rolls_back_with_a_growing_back_off(simulate, launch_time):  # karpenter#1293
    run = simulate(drifting(), node("a"), pod("web", "a"), launchTime=launch_time, duration="65m")
    assert run.times("taint") == [0, minutes(20), minutes(45)]
    assert run.times("untaint") == run.times("discard") == [minutes(15), minutes(35), minutes(60)]
    assert run.actions("evict") == []
    assert list(run.nodes) == ["a"]


def test_blocker_that_appears_while_preparing_cancels(simulate):
    run = simulate(drifting(), node("a"), pod("web", "a"), annotate("30s", "web", DO_NOT_DISRUPT, kind="Pod"))
    assert endings(run) == [(minutes(1), "do-not-disrupt")]
    assert run.actions("evict") == []
    assert [kind for kind, *_ in deferrals(run)] == ["back-off", "do-not-disrupt"]


def test_hold_while_preparing_gives_up_the_machine(simulate):
    run = simulate(drifting(), node("a"), pod("web", "a"), annotate("30s", "a", {names.HOLD: "true"}))
    assert run.times("discard") == [seconds(30)]
    assert list(run.nodes) == ["a"]


def test_replacement_that_is_born_drifted_stops_drift_until_the_policy_changes(simulate):
    unmet = {"matchExpressions": [{"key": "image", "operator": "Exists"}]}
    mended = change_policy("40m", offerings=[offering(labels={"image": "v2"})])
    run = simulate(drifting(desiredNode=unmet), node("a"), pod("web", "a"), mended, duration="2h")
    assert [(at, brake.on) for at, brake in run.events(BreakerSet)] == [(minutes(1), True), (minutes(40), False)]
    assert [at for at in run.times() if minutes(1) < at < minutes(40)] == []
    assert min(run.times("evict")) > minutes(40)
    assert [fact.labels.get("image") for fact in run.nodes.values()] == ["v2"]


def test_a_replacement_that_was_asked_for_before_the_policy_changed_does_not_stop_drift(simulate):
    def wants(image):
        return {"desiredNode": {"matchLabels": {"image": image}}, "offerings": [offering(labels={"image": image})]}

    parts = policy(**wants("v2"), **UNLIMITED), node("a"), pod("web", "a"), change_policy("30s", **wants("v3"))
    late = apply("20s", node("b", labels={"image": "v2"}))
    run = simulate(*parts, late, duration="1h")
    assert (run.events(BreakerSet), {fact.labels.get("image") for fact in run.nodes.values()}) == ([], {"v3"})


@pytest.mark.parametrize(("version", "drifted"), [("v1.34.3", False), ("v1.340.0", True), ("v1.33.9", True)])
def test_kubelet_version_is_matched_by_whole_components(simulate, version, drifted):
    a = node("a", status={"nodeInfo": {"kubeletVersion": version}})
    assert bool(starts(simulate(policy(desiredNode={"kubeletVersion": "v1.34"}), a))) == drifted
