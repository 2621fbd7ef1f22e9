"""Volumes in a drain: how long they are waited for, and the pods that must stay to detach them."""

import pytest

from drainlog.audit.timeline import decision_text
from drainlog.model.decisions import PhaseChanged
from tests.rules.incidents import UNLIMITED, blockers, deletes, expiring, readiness
from tests.scenario import delete, minutes, pod, seconds, stop_kubelet, volume

T = minutes(10)  # when the drain starts
CRITICAL = {"priorityClassName": "system-node-critical"}
AGENTS = {"daemon": {"owner": "DaemonSet"}, "critical": CRITICAL, "both": {"owner": "DaemonSet", **CRITICAL}}
AGENT = pod("csi", "a", stop_after="2s", **AGENTS["both"])


def given_up(run):
    return [(at, event.evidence) for at, event in run.events(PhaseChanged) if event.rule == "volume-timeout"]


@pytest.mark.parametrize("failure", [stop_kubelet("1m", "a"), readiness("1m", "a", "False")])
def test_volume_wait_ends_after_six_minutes_on_a_node_that_is_not_ready(simulate, failure):
    run = simulate(expiring(**UNLIMITED), volume("data", "a"), failure, duration="1h")
    end = T + seconds(5) + minutes(6)
    assert run.times("terminate") == [end]
    assert blockers(run) == [("volume", None, T + seconds(5), end)]
    assert given_up(run) == [(end, {"volumes": ("pv-data",)})]
    [(_, decision)] = [found for found in run.events(PhaseChanged) if found[1].rule == "volume-timeout"]
    assert decision_text(decision, end)[0].endswith("the wait for its volumes timed out (volumes pv-data)")


def test_volume_wait_goes_on_while_the_node_is_ready(simulate):
    run = simulate(expiring(), volume("data", "a"), readiness("40m", "a", "False"), duration="1h")
    assert run.times("terminate") == [minutes(40 + 6)]


@pytest.mark.parametrize("kind", AGENTS.values(), ids=AGENTS)
def test_agent_stays_until_the_volumes_have_detached(simulate, kind):
    run = simulate(
        expiring(), volume("data", "a"), pod("csi", "a", **kind), delete("14m", "VolumeAttachment", "va-data")
    )
    assert run.times("evict") == [minutes(14)]
    assert blockers(run) == [("volume", None, T, minutes(14))]


def test_ordinary_pods_wait_for_no_volume(simulate):
    run = simulate(expiring(), volume("data", "a"), pod("web", "a"), duration="20m")
    assert run.times("evict") == [T]


def test_agent_does_not_wait_for_its_own_volume(simulate):
    run = simulate(expiring(), volume("data", "a"), pod("csi", "a", claim="data", **AGENTS["both"]))
    assert (run.times("evict"), run.times("terminate")) == ([T], [T + seconds(30)])


def test_agent_does_not_wait_for_the_volume_of_a_later_tier(simulate):
    parts = [pod("logs", "a", owner="DaemonSet"), pod("dns", "a", claim="data", **CRITICAL)]
    assert simulate(expiring(), volume("data", "a"), parts).times("terminate") == [T + seconds(60)]


def test_agent_outlasts_a_pod_of_its_own_tier_that_has_a_volume(simulate):
    run = simulate(expiring(), volume("data", "a"), AGENT, pod("metrics", "a", claim="data", **AGENTS["both"]))
    assert (run.times("evict", pod="metrics"), run.times("evict", pod="csi")) == ([T], [T + seconds(30)])


def test_agent_that_waits_for_a_volume_keeps_the_deadline(simulate):
    run = simulate(expiring("5m"), volume("data", "a"), AGENT)
    assert (run.times("evict"), deletes(run)) == ([], [(minutes(14.5), 30)])
    assert run.times("terminate") == [minutes(15)]


def test_agent_and_machine_share_one_wait_on_a_node_that_is_not_ready(simulate):
    run = simulate(expiring(**UNLIMITED), volume("data", "a"), AGENT, readiness("9m", "a", "False"), duration="1h")
    assert [at for at, _ in given_up(run)] == run.times("terminate")
    assert run.times("terminate")[0] <= minutes(16) + seconds(2)
