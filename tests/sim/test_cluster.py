"""The simulated API server, node controller and provider, and drainlog's place among them."""

import pytest
from msgspec.structs import replace

from drainlog.model import names
from drainlog.model.actions import Evict, Launch, Terminate, WriteDeadline
from drainlog.model.facts import AttachmentFact, NodeClaimFact, PdbFact, PolicyFileFact, find_condition
from drainlog.model.inputs import ControllerStarted
from drainlog.model.policy import Provider, ProviderType
from drainlog.model.rows import DrainRow
from tests.scenario import (
    DO_NOT_DISRUPT,
    annotate,
    apply,
    daemon_set,
    delete,
    deployment,
    drain,
    hours,
    minutes,
    node,
    node_claim,
    offering,
    patch,
    pdb,
    pod,
    policy,
    seconds,
    stop_controller,
    stop_kubelet,
    volume,
)

UNREADY = {"conditions": [{"type": "Ready", "status": "False"}]}
DRIFT = {"desiredNode": {"matchLabels": {"image": "v2"}, "kubeletVersion": "v1.34"}, "offerings": [offering()]}


def evict(run, name, uid=None):
    uid = uid or run.pods[name].uid
    action = Evict(rule="test", node="a", node_uid="", namespace="default", pod=name, pod_uid=uid)
    return run.simulation.api.perform(action).status


def web(name, **options):
    return pod(name, "a", app="web", **options)


@pytest.mark.parametrize(
    ("objects", "status"),
    [
        ([web("p"), web("q"), pdb("web", minAvailable=1)], 201),
        ([web("p"), web("q"), pdb("web", minAvailable="51%")], 429),
        ([web("p"), web("q"), pdb("web", maxUnavailable="1%")], 201),
        ([web("p"), pdb("web", minAvailable=0), pdb("twin", "web", minAvailable=0)], 500),
        ([web("p", status={"phase": "Pending"}), pdb("web", minAvailable=1)], 201),
        ([web("p", status={"phase": "Succeeded"}), pdb("web", minAvailable=1)], 201),
        ([web("p", status=UNREADY), web("q"), pdb("web", minAvailable=1)], 201),
        ([web("p", status=UNREADY), web("q"), pdb("web", minAvailable=2)], 429),
        ([web("p", status=UNREADY), pdb("web", minAvailable=2, unhealthyPodEvictionPolicy="AlwaysAllow")], 201),
        ([web("p", status=UNREADY), pdb("web", maxUnavailable=1)], 429),
        ([web("p", owner=None), pdb("web", maxUnavailable=1)], 429),
        ([web("p", owner="Job"), pdb("web", maxUnavailable=1)], 429),
        ([web("p"), pdb("web", minAvailable=0) | {"status": {"disruptionsAllowed": 0}}], 429),
        ([web("p"), pdb("web", minAvailable=0) | {"status": {"disruptionsAllowed": 0, "expectedPods": 0}}], 201),
    ],
)
def test_eviction_answers(simulate, objects, status):
    assert evict(simulate(node("a"), objects), "p") == status


def test_eviction_spends_the_budget_at_once_and_spares_a_namesake(simulate):
    run = simulate(node("a"), web("p"), web("q"), pdb("web", maxUnavailable=1))
    assert [evict(run, "p", "another-uid"), evict(run, "p"), evict(run, "q"), evict(run, "p")] == [404, 201, 429, 201]
    assert find_condition(run.pods["p"].conditions, "DisruptionTarget").reason == "EvictionByEvictionAPI"


def test_budget_comes_back_when_the_replacement_is_ready(simulate):
    objects = [deployment("web", 3, start_after="1m"), pdb("web", maxUnavailable=1)]
    run = simulate(node("a"), objects, apply("5m", node("b")), drain("10m", "a"))
    assert run.times("evict", outcome="ok") == [seconds(600), seconds(665), seconds(730)]  # Ready, and then for 5 s
    [status] = run.cluster.of(PdbFact).values()
    assert (status.allowed, status.healthy, status.desired, status.expected) == (1, 3, 2, 3)


def test_silent_node_turns_unreachable_and_its_pods_stay_terminating(simulate):
    toleration = {"key": "node.kubernetes.io/unreachable", "effect": "NoExecute", "tolerationSeconds": 10}
    pods = [pod("p", "a"), pod("hasty", "a", tolerations=[toleration]), daemon_set("logs")]
    run = simulate(node("a"), pods, stop_kubelet("1m", "a"))
    ready = find_condition(run.nodes["a"].conditions, "Ready")
    assert (ready.status, ready.since - run.start) == ("Unknown", seconds(110))
    ends = {p.name: p.deleted and p.deleted - run.start for p in run.cluster.pods_on("a") if not p.ready}
    assert ends == {"p": seconds(110 + 300 + 30), "hasty": seconds(110 + 10 + 30), "logs-1": None}


def test_node_that_comes_back_in_time_keeps_its_pods(simulate):
    back = patch("4m", "Node", "a", status={"conditions": [{"type": "Ready", "status": "True"}]})
    run = simulate(node("a"), pod("p", "a"), stop_kubelet("1m", "a"), back)
    assert (run.pods["p"].active, run.pods["p"].ready, run.nodes["a"].taints) == (True, True, ())


def test_volume_detaches_when_its_last_pod_has_left(simulate):
    pods = [pod(name, "a", owner=None, claim="data") for name in "pq"]
    parts = [node("a"), volume("data", "a"), volume("unused", "a"), pods]
    steps = [delete("1m", "Pod", "p"), delete("5m", "Pod", "q")]
    for duration, left in (("329s", ["va-data", "va-unused"]), ("330s", ["va-unused"])):
        run = simulate(*parts, steps, duration=duration)
        assert [attachment.name for attachment in run.cluster.of(AttachmentFact).values()] == left


def test_volume_of_a_node_that_is_not_ready_is_detached_by_force_after_six_minutes(simulate):
    parts = [node("a"), volume("data", "a"), pod("p", "a", owner=None, claim="data"), stop_kubelet("0s", "a")]
    for duration, left in (("479s", 1), ("480s", 0)):
        run = simulate(*parts, delete("2m", "Pod", "p", gracePeriodSeconds=0), duration=duration)
        assert len(run.cluster.of(AttachmentFact)) == left


def test_what_karpenter_would_finalize_stays_deleting(simulate):
    objects = [node("a", finalizers=[names.KARPENTER_FINALIZER]), node_claim("claim", "a")]
    steps = [delete("1m", "NodeClaim", "claim"), delete("2m", "Node", "a"), delete("3m", "NodeClaim", "claim")]
    run = simulate(objects, steps, apiClockSkew="10s", mode="observe")
    claim = run.state.nodes["a"].claim
    assert (claim.deleted - run.start, run.nodes["a"].deleted - run.start) == (seconds(70), seconds(130))

    for deadline, keys in ((run.start, names.NODE_CLAIM_ANNOTATIONS), (None, set())):
        about = {
            "rule": "test",
            "node": "a",
            "node_uid": run.nodes["a"].uid,
            "claim": claim.name,
            "claim_uid": claim.uid,
        }
        run.simulation.api.perform(WriteDeadline(**about, deadline=deadline, basis=deadline and run.start))
        assert run.cluster.of(NodeClaimFact)[claim.uid].annotations.keys() == keys


def test_terminate_backs_off_from_an_unseen_pod_and_otherwise_takes_everything(simulate):
    run = simulate(node("a"), node_claim("claim", "a"), pod("p", "a", owner=None))
    provider = Provider(ProviderType.SIMULATED)
    action = Terminate(rule="test", node="a", node_uid=run.nodes["a"].uid, provider=provider, known_pods=())
    assert run.simulation.api.perform(action).cause == "unseen-pod"
    assert run.simulation.api.perform(replace(action, known_pods=None)).result == "ok"
    assert not (run.nodes or run.cluster.of(NodeClaimFact))
    run.simulation.advance_to(run.cluster.clock.now + seconds(49))
    assert run.pods["p"].ready
    run.simulation.advance_to(run.cluster.clock.now + seconds(1))
    assert not run.pods


def test_replacement_is_launched_once_and_is_not_born_drifted(simulate):
    run = simulate(policy(**DRIFT), node("a"), pod("p", "a", cpu=1), launchTime="2m")
    [(_, launch)] = run.events(Launch)
    [new] = run.nodes.values()
    assert (new.created - run.start, new.labels[names.LAUNCH]) == (minutes(2), launch.replacement.key)
    assert run.times("evict") == [minutes(2)]
    assert run.simulation.api.perform(launch).launched == new.name
    assert len(run.simulation.world.machines.launched) == 1


@pytest.mark.parametrize(("launch_time", "outcome"), [("Never", "refused"), ("16m", "ok")])
def test_replacement_that_does_not_come_is_discarded(simulate, launch_time, outcome):
    run = simulate(policy(**DRIFT), node("a"), pod("p", "a", cpu=1), launchTime=launch_time, duration="20m")
    assert {launch.outcome for launch in run.actions("launch")} == {outcome}
    assert run.times("untaint")[0] == run.times("discard")[0] == minutes(15)
    assert list(run.nodes) == ["a"]


def test_patch_sees_the_node_as_it_is_now(simulate):
    steps = [drain("1m", "a"), annotate("2m", "a", {"x": "y"}), patch("3m", "Node", "a", spec={"taints": None})]
    run = simulate(node("a"), pod("p", "a", annotations=DO_NOT_DISRUPT), steps)
    assert [(row.phase, row.ended_at - run.start) for row in run.rows(DrainRow)] == [("Cancelled", minutes(3))]


def test_steps_change_policies(simulate):
    steps = [
        patch("10m", "DisruptionPolicy", "web", spec={"expireAfter": "20m"}),
        delete("30m", "DisruptionPolicy", "web"),
    ]
    run = simulate(policy(), node("a"), pod("p", "a", annotations=DO_NOT_DISRUPT), steps)
    assert (run.times("taint"), run.times("untaint")) == ([minutes(20)], [minutes(30)])
    assert not run.state.of(PolicyFileFact)


def test_budget_window_opens_in_virtual_time(simulate):
    budgets = [{"nodes": "0", "schedule": "0 0 * * *", "duration": "3h"}]
    run = simulate(policy(expireAfter="1h", budgets=budgets), node("a", age="2h"), duration="4h")
    assert run.times("taint") == [hours(3)]


def test_stopped_controller_does_nothing_and_then_carries_on_from_its_log(simulate):
    objects = [policy(expireAfter="10m", terminationGracePeriod="10m"), pod("p", "a", annotations=DO_NOT_DISRUPT)]
    run = simulate(node("a"), objects, stop_controller("15m", "10m"), apply("16m", node("b", pool=None)))
    assert [at for at, _ in run.events(ControllerStarted)] == [0, minutes(25)]
    assert [(a.at, a.grace_seconds) for a in run.actions("delete")] == [(minutes(25), 30)]
    assert [entry.position for entry in run.entries] == list(range(1, len(run.entries) + 1))
    assert (len(run.rows(DrainRow)), list(run.state.nodes)) == (1, ["b"])


def test_cost_follows_the_nodes(simulate):
    typed = node("a", labels={names.INSTANCE_TYPE: "m"})
    priced = node("b", annotations={names.HOURLY_PRICE: "2"})
    run = simulate(policy(offerings=[offering("m", 0.25)]), typed, priced, delete("30m", "Node", "b"), duration="2h")
    assert run.summary.cost == 1.5


def test_observe_sends_nothing(simulate):
    assert simulate("pdb-blocks-termination.yaml", mode="observe").actions() == []


def test_a_kubelet_gives_a_pod_at_least_two_seconds(simulate):
    parts = node("a"), pod("web", "a", grace=1), delete("1m", "Pod", "web")
    assert "web" in simulate(*parts, duration="61s500ms").pods
    assert "web" not in simulate(*parts, duration="62s").pods
