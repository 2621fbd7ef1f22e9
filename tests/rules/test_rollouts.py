"""Rolling a pool: capacity, one move for each pod, domains, the canary, and the rollout's record."""

from collections import Counter

import pytest
from msgspec.structs import replace

from drainlog import engine
from drainlog.kube.policy_status import policy_status
from drainlog.manifests.objects import fact_of
from drainlog.model import names
from drainlog.model.actions import Launch, ReportPolicy
from drainlog.model.decisions import CanaryJudged, Deferred, DrainEnded, DrainStarted, RolloutChanged
from drainlog.model.facts import Kind, PolicyFileFact
from drainlog.model.rows import RolloutRow
from tests import scenario as s

NEW = {"desiredNode": {"matchLabels": {"image": "v2"}}}
ONE_FOR_ONE = {"replace": "OneForOne"}
SPREAD = "abcabc"


def nodes(zones=SPREAD, **options):
    return [
        s.node(f"n{i}", cpu=4, labels={"image": "v1", names.ZONE: zone, names.INSTANCE_TYPE: "m"}, **options)
        for i, zone in enumerate(zones)
    ]


def pool(zones=SPREAD, **options):
    """Each node runs one pod, and could take all the others'."""
    return [*nodes(zones), *(s.pod(f"p{i}", f"n{i}", cpu="500m", **options) for i in range(len(zones)))]


def started(run):
    return [event.node for _, event in run.events(DrainStarted)]


def deferred(run):
    return {event.node: event.blocker for _, event in run.events(Deferred) if event.blocker}


def zones(run):
    return Counter(node.labels[names.ZONE] for node in run.nodes.values())


def test_one_for_one_ends_with_as_many_nodes_in_each_zone_and_moves_each_pod_once(simulate):
    run = simulate(s.policy(rollout=ONE_FOR_ONE, **NEW), pool(), duration="2h")
    assert zones(run) == Counter(SPREAD)
    assert {(node.labels["image"], node.labels[names.INSTANCE_TYPE], node.taints) for node in run.nodes.values()} == {
        ("v2", "m", ())
    }
    assert len(run.actions("evict")) == 6


def test_expired_and_empty_nodes_are_replaced_first_too(simulate):
    run = simulate(s.policy(rollout=ONE_FOR_ONE, expireAfter="7d"), nodes("ab", age="8d"), duration="1h")
    assert [r.action for r in run.actions() if r.action in ("launch", "terminate")] == ["launch", "terminate"] * 2
    assert zones(run) == Counter("ab")


def test_one_for_one_waits_and_says_why_under_a_provider_that_cannot_launch(simulate):
    state = simulate(s.policy(), pool("a"), duration="1m").state
    state.stored.leader.simulated = False
    [policy] = state.of(PolicyFileFact).values()
    edited = fact_of(Kind.POLICY, s.policy(rollout=ONE_FOR_ONE, **NEW)).settings
    events = [entry.event for entry in engine.step(state, [replace(policy, settings=edited)], state.stored.now).entries]
    assert [event.blocker.kind for event in events if isinstance(event, Deferred | DrainStarted)] == ["cannot-launch"]


def test_one_for_one_does_not_launch_a_type_that_would_be_born_drifted(simulate):
    other = {"desiredNode": {"matchLabels": {names.INSTANCE_TYPE: "l"}}}
    assert deferred(simulate(s.policy(rollout=ONE_FOR_ONE, **other), pool("a"), duration="1h"))["n0"].kind == "no-twin"


def test_a_replacement_outlives_a_cancelled_drain_and_serves_the_next(simulate):
    held = s.annotate("3s", "p0", s.DO_NOT_DISRUPT, "Pod"), s.annotate("20m", "p0", {names.DO_NOT_DISRUPT: None}, "Pod")
    run = simulate(s.policy(rollout=ONE_FOR_ONE, **NEW), pool("a"), *held, duration="1h")
    assert (started(run), len(run.events(Launch)), zones(run)) == (["n0", "n0"], 1, {"a": 1})


def test_a_drain_launches_rather_than_count_on_a_node_that_waits_its_turn(simulate):
    policy = s.policy(offerings=[s.offering(zone="a")], **NEW)
    assert len(simulate(policy, pool(), duration="2h").actions("evict")) == 6


def test_it_still_counts_on_one_if_nothing_can_be_launched(simulate):
    assert started(simulate(s.policy(**NEW), pool("ab"), duration="1h")) == ["n0"]


@pytest.mark.parametrize("reason", [NEW, {"expireAfter": "1m"}])
def test_nodes_that_wait_their_turn_have_the_soft_taint_until_they_are_no_longer_due(simulate, reason):
    parts = s.policy(budgets=[{"nodes": 0}], **reason), nodes("a"), s.node("held", annotations={names.HOLD: "true"})
    run = simulate(*parts, duration="5m")
    assert {name: [taint.key for taint in node.taints] for name, node in run.nodes.items()} == {
        "n0": [names.PLANNED_TAINT],
        "held": [],
    }
    assert simulate(*parts, s.apply("3m", s.policy()), duration="5m").nodes["n0"].taints == ()


@pytest.mark.parametrize("reason", [NEW, {"consolidateAfter": "30s"}])
def test_a_pdb_that_a_sibling_has_just_used_delays_a_drain(simulate, reason):
    parts = pool("ab", app="web", start_after="1m"), s.pdb("web", minAvailable=1), s.node("spare", None)
    run = simulate(s.policy(budgets=[], maxDisrupted="100%", **reason), *parts, duration="1h")
    assert [event.rule for _, event in run.events(DrainEnded)] == ["node-gone"] * 2


@pytest.mark.parametrize("reason", [NEW, {"expireAfter": "1m"}, {"consolidateAfter": "30s"}])
@pytest.mark.parametrize(("minimum", "left"), [({"minNodes": 4}, 4), ({"minNodesPerZone": 1}, 3), ({"minNodes": 9}, 6)])
def test_no_voluntary_drain_goes_below_a_minimum(simulate, reason, minimum, left):
    run = simulate(s.policy(budgets=[], maxDisrupted="100%", **minimum, **reason), nodes(), duration="1h")
    assert len(run.nodes) == left
    assert {deferred(run)[name].name for name in run.nodes} == set(minimum)
    assert "minNodes" in minimum or zones(run) == Counter("abc")


def test_a_pool_at_its_minimum_is_rolled_one_for_one(simulate):
    run = simulate(s.policy(rollout=ONE_FOR_ONE, minNodes=6, minNodesPerZone=2, **NEW), pool(), duration="2h")
    assert (len(started(run)), zones(run)) == (6, Counter(SPREAD))


BY_ZONE = {"rollout": ONE_FOR_ONE | {"oneDomainAtATime": names.ZONE}, "budgets": [], "maxDisrupted": "100%", **NEW}


def test_one_zone_is_finished_before_the_next_begins(simulate):
    run = simulate(s.policy(**BY_ZONE), pool(), duration="2h")
    starts, ends = ({event.node: at for at, event in run.events(kind)} for kind in (DrainStarted, DrainEnded))
    assert starts["n0"] == starts["n3"] == 0
    assert starts["n1"] == starts["n4"] == max(ends["n0"], ends["n3"])
    assert starts["n2"] == starts["n5"] == max(ends["n1"], ends["n4"])


def test_a_node_that_is_stuck_holds_the_next_zone_and_one_on_hold_does_not(simulate):
    stuck = simulate(s.policy(**BY_ZONE), pool(), s.pod("db", "n3", annotations=s.DO_NOT_DISRUPT), duration="2h")
    [row] = stuck.rows(RolloutRow)
    assert (started(stuck), row.stage, row.held_node, row.held_by) == (["n0"], "Waiting", "n3", "do-not-disrupt")
    held = simulate(s.policy(**BY_ZONE), pool(), s.annotate("0s", "n3", {names.HOLD: "true"}), duration="2h")
    assert [(row.stage, row.done, row.exempt) for row in held.rows(RolloutRow)] == [("Stopped", 5, 1)]


CANARY = {"rollout": ONE_FOR_ONE | {"canary": 1, "soak": "5m"}, "budgets": [], "maxDisrupted": "100%", **NEW}
UNREADY = {"conditions": [{"type": "Ready", "status": "False"}]}


@pytest.mark.parametrize("rules", [[], [{"name": "apps", "action": "Surge"}]])
def test_the_rest_follow_once_the_canarys_pods_have_soaked(simulate, rules):
    parts = (
        nodes("abc"),
        s.deployment("web", 3, cpu="1", start_after="20s"),
        s.pdb("web", maxUnavailable=int(not rules)),
    )
    run = simulate(s.policy(), *parts, s.apply("1m", s.policy(podRules=rules, **CANARY)), duration="2h")
    [first, *rest] = [at for at, _ in run.events(DrainStarted)]
    ready = run.times("surge" if rules else "evict")[0] + s.seconds(20)
    assert (first, rest) == (s.minutes(1), [ready + s.minutes(5)] * 2)


def test_pods_that_never_become_ready_stop_it_after_one_node_until_someone_acts(simulate):
    parts = s.policy(**CANARY), pool("abc", start_after="Never")
    run = simulate(*parts, duration="2h")
    [row] = run.rows(RolloutRow)
    assert (started(run), row.stage, row.held_by) == (["n0"], "Stopped", "canary-failed")
    assert "was not Ready within 10m" in deferred(run)["n1"].figures["cause"]
    again = s.apply("1h", s.policy(paused=True, **CANARY)), s.apply("61m", s.policy(**CANARY))
    assert started(simulate(*parts, *again, duration="3h")) == ["n0", "n1"]


def test_a_pod_that_does_not_stay_ready_stops_it(simulate):
    parts = s.policy(**CANARY), nodes("ab"), s.pod("db-0", "n0", app="db", owner="StatefulSet"), s.pod("p", "n1")
    run = simulate(*parts, s.patch("4m", "Pod", "db-0", status=UNREADY), duration="1h")
    assert (started(run), deferred(run)["n1"].figures) == (["n0"], {"cause": "default/db-0 did not stay Ready"})


def test_a_machine_that_never_comes_stops_it(simulate):
    run = simulate(s.policy(**CANARY), pool("abc"), launchTime="Never", duration="2h")
    assert (started(run), run.rows(RolloutRow)[0].stage) == (["n0"], "Stopped")


def test_an_empty_node_proves_nothing(simulate):
    run = simulate(s.policy(**CANARY), pool("ab"), s.node("empty", labels={names.ZONE: "a"}), duration="2h")
    assert [event.rule for _, event in run.events(CanaryJudged)] == ["no-pods", "soaked"]


def test_its_row_follows_it_and_foretells_its_end(simulate):
    run = simulate(s.policy(rollout=ONE_FOR_ONE, budgets=[{"nodes": 1}], **NEW), pool(), duration="2h")
    [row] = run.rows(RolloutRow)
    assert (row.id, row.stage, row.done, row.waiting) == (
        next(e.position for e in run.entries if isinstance(e.event, RolloutChanged)),
        "Done",
        6,
        0,
    )
    assert row.ended_at - run.start == run.events(DrainEnded)[-1][0]
    rows = (r for batch in run.simulation.controller.log for r in batch.rows if isinstance(r, RolloutRow))
    assert {r.expected_end for r in rows} == {None, row.ended_at}


def test_a_policy_that_is_lowered_stops_its_rollout_and_does_not_finish_it(simulate):
    lowered = s.apply("10s", s.policy(mode="Observe", rollout=ONE_FOR_ONE, **NEW))
    run = simulate(s.policy(rollout=ONE_FOR_ONE, **NEW), pool(), lowered, duration="1h")
    assert [(row.stage, row.held_by) for row in run.rows(RolloutRow)] == [("Stopped", "mode")]


def test_a_replacement_that_is_already_in_the_pool_does_not_count_twice_for_a_minimum(simulate):
    held = s.annotate("3s", "p0", s.DO_NOT_DISRUPT, "Pod"), s.annotate("20m", "p0", {names.DO_NOT_DISRUPT: None}, "Pod")
    other = s.node("x", labels={"image": "v2", names.ZONE: "a"}), s.drain("10m", "x", terminate=True)
    run = simulate(s.policy(rollout=ONE_FOR_ONE, minNodes=2, **NEW), pool("a"), *other, *held, duration="1h")
    assert (zones(run), deferred(run)["n0"].kind) == ({"a": 2}, "min-nodes")


def maintenance(at, value="true"):
    return s.annotate(at, "n1", {names.MAINTENANCE: value})


def test_it_is_not_done_while_a_node_that_is_due_is_in_maintenance(simulate):
    parts = s.policy(rollout=ONE_FOR_ONE, budgets=[{"nodes": 1}], **NEW), pool("ab"), maintenance("10s")
    [row] = simulate(*parts, duration="30m").rows(RolloutRow)
    assert (row.stage, row.draining, row.done) == ("Rolling", 1, 1)
    [row] = simulate(*parts, maintenance("30m", None), duration="1h").rows(RolloutRow)
    assert (row.stage, row.done) == ("Done", 3)
    upgraded = s.patch("20m", "Node", "n1", metadata={"labels": {"image": "v2"}})
    [row] = simulate(*parts, upgraded, maintenance("30m", None), duration="1h").rows(RolloutRow)
    assert (row.stage, row.done) == ("Done", 2)


def test_maintenance_does_not_make_it_forget_a_failed_canary(simulate):
    steps = maintenance("30m"), maintenance("1h", None)
    run = simulate(s.policy(**CANARY), pool("ab", start_after="Never"), *steps, duration="2h")
    assert ("n1" in run.nodes, [row.stage for row in run.rows(RolloutRow)]) == (True, ["Stopped"])


def test_a_successor_that_fails_stops_the_canary(simulate):
    parts = s.policy(**CANARY), pool("ab"), s.pod("w", "n0", start_after="Never")
    run = simulate(*parts, s.patch("3m", "Pod", "w-1", status={"phase": "Failed"}), duration="1h")
    assert (started(run), deferred(run)["n1"].figures) == (["n0"], {"cause": "default/w-1 failed"})


def test_a_new_machine_that_does_not_stay_ready_stops_the_canary_wherever_the_pods_went(simulate):
    parts = s.policy(**CANARY), pool("ab"), s.node("big", None, cpu=64)
    run = simulate(*parts, s.stop_kubelet("3m", "web-1"), duration="1h")
    assert (started(run), deferred(run)["n1"].figures) == (["n0"], {"cause": "the new node did not stay Ready"})


def test_pods_that_soak_on_an_old_node_prove_nothing(simulate):
    policy = s.policy(**CANARY | {"rollout": {"canary": 1, "soak": "1m"}})
    assert {event.rule for _, event in simulate(policy, pool("abc"), duration="1h").events(CanaryJudged)} == {"no-pods"}


def test_a_new_machine_that_vanishes_stops_it(simulate):
    parts = s.policy(**CANARY), pool("abc")
    [new] = set(simulate(*parts, duration="3m").nodes) - {"n1", "n2"}
    run = simulate(*parts, s.delete("4m", "Node", new), duration="1h")
    assert (started(run), run.rows(RolloutRow)[0].stage) == (["n0", new], "Stopped")  # its removal is tracked


def test_a_hold_on_the_last_node_does_not_make_a_stopped_rollout_forget_its_canary(simulate):
    holds = s.annotate("30m", "n1", {names.HOLD: "true"}), s.annotate("40m", "n1", {names.HOLD: None})
    run = simulate(s.policy(**CANARY), pool("ab", start_after="Never"), *holds, duration="1h")
    assert (started(run), [row.stage for row in run.rows(RolloutRow)]) == (["n0"], ["Stopped"])


def test_a_successor_that_a_list_shows_before_the_pods_end_does_not_fail_the_canary(simulate):
    unseen = s.stop_controller("1s", "5m"), s.evict("1m", "p0")
    run = simulate(s.policy(**CANARY), pool("ab"), s.node("big", None, cpu=64), *unseen, duration="1h")
    assert started(run) == ["n0", "n1"]


ROLL = s.policy(rollout=ONE_FOR_ONE, **NEW)
TWIN = s.policy("twin", nodeSelector={"matchLabels": {"pool": "web"}})
RESUME = s.manifest("v1", "Namespace", "kube-system", {"annotations": {names.RESUMED: "web=1"}})


def stages(run):
    return [(row.stage, row.held_by) for row in run.rows(RolloutRow)]


@pytest.mark.parametrize(
    ("step", "cause", "mended"),
    [
        (s.apply("10s", TWIN), "mode", s.delete("1h", "DisruptionPolicy", "twin")),
        (
            s.apply("10s", s.policy(nodeSelector={"matchLabels": {"pool": "wob"}}, **NEW)),
            "left-pool",
            s.apply("1h", ROLL),
        ),
        (s.patch("10s", "Node", "n1", metadata={"labels": {"pool": "x"}}), "left-pool", s.apply("1h", RESUME)),
        (s.annotate("10s", "n1", {names.HOLD: "true"}), "hold", s.annotate("1h", "n1", {names.HOLD: None})),
        (s.drain("10s", "n1"), "phase", s.drain("1h", "n1", None)),
    ],
)
def test_it_is_not_done_while_a_node_that_it_cannot_get_at_is_old(simulate, step, cause, mended):
    assert stages(simulate(ROLL, pool("ab"), step, duration="1h")) == [("Stopped", cause)]
    assert stages(simulate(ROLL, pool("ab"), step, mended, duration="2h")) == [("Done", None)]


def test_it_ends_as_stopped_with_its_policy_and_the_next_awaits_its_pods(simulate):
    steps = s.delete("5m", "DisruptionPolicy", "web"), s.apply("6m", ROLL)
    first, second = simulate(ROLL, pool("a", start_after="Never"), *steps, duration="10m").rows(RolloutRow)
    assert (first.stage, first.ended_at - s.START) == ("Stopped", s.minutes(5))
    assert (second.stage, second.held_by) == ("Waiting", "missing")


@pytest.mark.usefixtures("no_provider")
def test_with_no_provider_it_waits_for_a_person_and_says_so(simulate):
    parts = s.policy(**NEW), pool("ab"), s.node("spare", None)
    assert stages(simulate(*parts, duration="5m")) == [("Waiting", "no-provider")]
    assert stages(simulate(*parts, duration="20m")) == [("Stopped", "no-provider")]
    steps = s.delete("20m", "Node", "n0"), s.patch("25m", "Node", "n1", metadata={"labels": {"image": "v2"}})
    assert [(row.stage, row.done) for row in simulate(*parts, *steps, duration="1h").rows(RolloutRow)] == [("Done", 2)]


def test_a_policy_that_may_not_roll_its_due_nodes_is_not_rolled_out(simulate):
    state = simulate(nodes("a"), duration="1m").state
    fact = replace(fact_of(Kind.POLICY, s.policy(mode="Guard", **NEW)), uid="uid")
    [report] = [
        e.event for e in engine.step(state, [fact], state.stored.now).entries if isinstance(e.event, ReportPolicy)
    ]
    _, rolled_out = policy_status(report, [], 0)["conditions"]
    assert (rolled_out["status"], rolled_out["reason"]) == ("False", "NotManaged")
