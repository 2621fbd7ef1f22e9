"""Nodes that consolidation leaves alone though no pod protects them, and pods that must not keep a node."""

import pytest

from drainlog.model import names
from drainlog.model.rows import PodDisruptionRow
from tests.rules.incidents import SPARE, TOLERATE_ALL, deferrals, expiring, readiness, starts
from tests.scenario import (
    DO_NOT_DISRUPT,
    apply,
    daemon_set,
    delete,
    local_volume,
    manifest,
    minutes,
    node,
    patch,
    pdb,
    pod,
    policy,
    seconds,
)

CONSOLIDATING = policy(consolidateAfter="30s", consolidationPolicy="WhenEmptyOrUnderutilized")
AGENT_NOT_READY = [{"key": "net.example/agent-not-ready", "effect": "NoSchedule"}]
GPU = [{"key": "gpu", "effect": "NoSchedule"}]


@pytest.mark.parametrize("pods", [[], [pod("web", "a", tolerations=TOLERATE_ALL)]], ids=["empty", "underused"])
def test_node_with_a_start_up_taint_stays_until_it_is_lifted(simulate, pods):
    lifted = patch("40m", "Node", "a", spec={"taints": None})
    run = simulate(CONSOLIDATING, node("a", taints=AGENT_NOT_READY), SPARE, pods, lifted, duration="1h")
    assert starts(run) == [(minutes(40), "a")]


@pytest.mark.parametrize(("age", "at"), [(None, minutes(15)), ("1h", seconds(0))])
def test_only_a_young_node_is_starting_because_it_is_not_ready(simulate, age, at):
    unready = node("a", age=age, status={"conditions": [{"type": "Ready", "status": "False"}]})
    run = simulate(policy(consolidateAfter="30s", budgets=[], maxDisrupted="100%"), unready, node("b", age="1h"))
    assert (at, "a") in starts(run)


@pytest.mark.parametrize(
    ("options", "at"),
    [
        ({}, minutes(15)),
        ({"nodeSelector": {"pool": "web", "label-to-come": "true"}}, minutes(15)),
        ({"nodeSelector": {"pool": "other"}}, seconds(30)),
        ({"cpu": 100}, seconds(30)),
    ],
)
def test_young_node_stays_while_a_pending_pod_may_be_waiting_for_it(simulate, options, at):
    run = simulate(CONSOLIDATING, node("a", taints=GPU), pod("train", **options))
    assert starts(run) == [(at, "a")]


def test_young_node_goes_once_no_pod_is_pending(simulate):
    run = simulate(CONSOLIDATING, node("a", taints=GPU), pod("train", owner=None), delete("5m", "Pod", "train"))
    assert starts(run) == [(minutes(5), "a")]
    assert deferrals(run) == [("awaited", seconds(30), minutes(5))]


def test_pod_that_turns_pending_calls_off_the_proposal(simulate):
    run = simulate(CONSOLIDATING, node("a", taints=GPU), apply("35s", pod("train")), duration="10m")
    assert run.actions() == []


@pytest.mark.parametrize(
    "parts",
    [
        local_volume(),
        local_volume(source="hostPath"),
        local_volume(key="metadata.name", part="matchFields"),
        local_volume("d1", key="lvm.example/node"),
        [*local_volume(None, source="hostPath"), pod("db", "a", claim="data")],
    ],
    ids=["local", "hostPath", "by name", "by a driver's label", "by its pod"],
)
def test_node_with_a_bound_local_volume_stays(simulate, parts):
    run = simulate(CONSOLIDATING, node("a", labels={"lvm.example/node": "d1"}), SPARE, parts, duration="1h")
    assert run.actions() == []


@pytest.mark.parametrize(
    "parts",
    [
        local_volume()[:1],
        local_volume("spare"),
        local_volume(owner="Pod"),
        local_volume("z1", key=names.ZONE, source="hostPath"),
    ],
    ids=["unbound", "elsewhere", "ephemeral", "of the whole zone"],
)
def test_other_volumes_keep_no_node(simulate, parts):
    run = simulate(CONSOLIDATING, node("a", labels={names.ZONE: "z1"}), SPARE, parts)
    assert starts(run) == [(seconds(30), "a")]


@pytest.mark.parametrize(("kind", "name"), [("PersistentVolumeClaim", "data"), ("PersistentVolume", "pv-data")])
def test_node_goes_once_its_local_volume_is_given_up(simulate, kind, name):
    run = simulate(CONSOLIDATING, node("a"), local_volume(), delete("20m", kind, name))
    assert deferrals(run) == [("local-volume", seconds(30), minutes(20))]
    assert starts(run) == [(minutes(20), "a")]


def test_young_node_that_fails_is_still_repaired(simulate):
    repair = policy(repair=[{"condition": "Ready", "status": "False", "after": "1m"}])
    assert starts(simulate(repair, node("a"), readiness("1m", "a", "False"))) == [(minutes(2), "a")]


@pytest.mark.parametrize("rule", [{"maxUnavailable": 1}, {"minAvailable": "50%"}])
@pytest.mark.parametrize("parts", [[CONSOLIDATING, node("a"), SPARE], expiring()], ids=["empty", "expired"])
def test_daemon_under_a_pdb_that_cannot_count_it_goes_with_its_node(simulate, parts, rule):
    run = simulate(parts, daemon_set("agent"), pdb("agent", **rule), duration="1h")
    assert [request.action for request in run.actions() if request.action != "taint"][-1:] == ["terminate"]
    assert [row.method for row in run.rows(PodDisruptionRow)] == ["abandoned"]


@pytest.mark.parametrize(
    ("rule", "annotations"),
    [
        ({"maxUnavailable": 0}, None),
        ({"minAvailable": "100%"}, None),
        ({"minAvailable": 2}, None),
        ({"maxUnavailable": 1}, DO_NOT_DISRUPT),
    ],
)
@pytest.mark.parametrize("parts", [[CONSOLIDATING, node("a"), SPARE], expiring()], ids=["empty", "expired"])
def test_daemon_that_is_meant_to_stay_keeps_its_node(simulate, parts, rule, annotations):
    run = simulate(parts, daemon_set("agent", annotations=annotations), pdb("agent", **rule), duration="1h")
    assert run.actions("terminate") == []


@pytest.mark.parametrize("pods", [[], [pod("web", "a", tolerations=TOLERATE_ALL)]], ids=["empty", "underused"])
def test_a_node_that_holds_karpenters_capacity_buffer_stays_for_as_long_as_karpenter_says_so(simulate, pods):
    about = {"involvedObject": {"kind": "Node", "name": "a"}, "source": {"component": "karpenter"}}
    event = manifest("v1", "Event", "e", **about, reason="Unconsolidatable", message='Node "a" has buffer pods')
    parts = [node("a"), SPARE, pods, apply("10s", event), delete("40m", "Event", "e")]
    assert starts(simulate(CONSOLIDATING, *parts, duration="1h")) == [(minutes(40), "a")]
