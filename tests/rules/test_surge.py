"""Under `Surge`, a workload keeps a Ready pod."""

import pytest

from drainlog.model import names
from drainlog.model.decisions import BlockerRaised, Deferred, DrainEnded, DrainStarted
from drainlog.model.facts import PdbFact
from drainlog.model.rows import PodDisruptionRow, ShortfallRow
from tests import scenario as s

SURGE = [{"name": "apps", "action": "Surge"}]
EVICT = [{"name": "all"}]
SPARE = s.apply("30s", s.node("spare", None))  # once the pods have been placed
DRIFT = {"desiredNode": {"matchLabels": {"image": "new"}}}


def web(replicas=1, **options):
    return s.deployment("web", replicas, start_after="30s", **options)


def outages(run):
    return [row.name for row in run.rows(ShortfallRow) if row.kind == "zero-ready"]


def steps(run):
    return [(r.at // 1000, r.action) for r in run.actions(outcome="ok") if r.pod]


def blockers(run):
    return [event.blocker.kind for _, event in run.events(BlockerRaised)]


def apart(key):
    term = {"labelSelector": {"matchLabels": {"app": "web"}}, "topologyKey": key}
    return {"podAntiAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": [term]}}


@pytest.mark.parametrize("pdb", [{}, {"minAvailable": 1}, {"minAvailable": "100%"}, {"maxUnavailable": 0}])
def test_a_sole_pod_goes_once_a_second_is_ready(simulate, pdb):
    parts = s.node("a"), web(), [s.pdb("web", **pdb)] if pdb else [], SPARE, s.drain("1m", "a", "1h")
    run = simulate(s.policy(podRules=SURGE), *parts, duration="5m")
    assert (steps(run), outages(run), blockers(run)) == ([(60, "surge"), (95, "evict")], [], ["surge"])
    [row], [pod] = run.rows(PodDisruptionRow), run.pods.values()
    assert (row.workload, row.rule, row.surged) == ("deployment/default/web", "apps", True)
    assert (row.replacement_pod, row.replacement_node) == (pod.name, "spare")
    assert row.replacement_ready_at - run.start == s.seconds(90)


def test_it_is_the_default_and_a_pod_can_opt_out(simulate):
    rest = s.node("a"), SPARE, s.drain("1m", "a")
    assert outages(simulate(web(), *rest, duration="5m")) == []
    for policy in ([], s.policy(podRules=SURGE)):
        assert outages(simulate(policy, web(annotations=s.EVICT), *rest, duration="5m")) == ["deployment/default/web"]
    assert outages(simulate(s.policy(podRules=EVICT), web(), *rest, duration="5m")) == ["deployment/default/web"]


def test_the_second_pod_gets_its_min_ready_seconds(simulate):
    parts = s.node("a"), web(spec={"minReadySeconds": 60}), SPARE, s.drain("2m", "a")
    assert steps(simulate(s.policy(podRules=SURGE), *parts, duration="10m")) == [(120, "surge"), (210, "evict")]


@pytest.mark.parametrize("nodes", [["a"], ["a", "b"]])
def test_two_replicas_that_drain_at_once_go_in_turn_with_no_extra_pod(simulate, nodes):
    parts = [s.node(name) for name in nodes], web(2), SPARE, [s.drain("1m", name) for name in nodes]
    run = simulate(s.policy(podRules=SURGE), *parts, duration="5m")
    assert (steps(run), outages(run)) == ([(60, "evict"), (95, "evict")], [])


def test_replicas_that_may_never_be_fewer_are_surged_one_at_a_time(simulate):
    parts = [s.node(name) for name in "abc"], web(3), s.pdb("web", maxUnavailable=0), SPARE
    run = simulate(s.policy(podRules=SURGE), *parts, [s.drain("1m", name) for name in "abc"], duration="10m")
    assert [action for _, action in steps(run)] == ["surge", "evict"] * 3
    assert [row.since for row in run.rows(ShortfallRow)] == [run.start]  # while they first started
    assert [pod.node for pod in run.pods.values()] == ["spare"] * 3


@pytest.mark.parametrize("workload", [s.stateful_set, s.deployment])
@pytest.mark.parametrize("replicas", [1, 3])
def test_where_no_second_pod_can_run_replicas_go_one_by_one(simulate, workload, replicas):
    spec = {"strategy": {"type": "Recreate"}} if workload is s.deployment else {}
    parts = (
        s.node("a"),
        workload("web", replicas, spec=spec, start_after="30s", stop_after="20s"),
        s.apply("4m", s.node("b")),
    )
    run = simulate(s.policy(podRules=SURGE), *parts, s.drain("5m", "a"), duration="20m")
    turn = 35 if workload is s.deployment else 55
    assert steps(run) == [(300, "announce")] * (replicas == 1) + [(300 + turn * i, "evict") for i in range(replicas)]
    assert bool(outages(run)) is (replicas == 1)


@pytest.mark.parametrize(
    ("mode", "first"), [("ReadWriteOnce", "announce"), ("ReadWriteOncePod", "announce"), ("ReadWriteMany", "surge")]
)
def test_only_a_volume_that_two_nodes_can_use_allows_a_surge(simulate, mode, first):
    claim = s.manifest("v1", "PersistentVolumeClaim", "data", spec={"volumeName": "pv", "accessModes": [mode]})
    parts = s.node("a"), claim, s.manifest("v1", "PersistentVolume", "pv"), web(claim="data"), SPARE
    assert steps(simulate(s.policy(podRules=SURGE), *parts, s.drain("1m", "a"), duration="5m"))[0] == (60, first)


@pytest.mark.parametrize("reason", [DRIFT, {"consolidateAfter": "1m"}])
def test_a_sole_replica_behind_a_pdb_no_longer_pins_its_node(simulate, reason):
    parts = s.node("a"), web(), s.pdb("web", minAvailable=1), SPARE
    assert "a" in simulate(s.policy(podRules=EVICT, **reason), *parts, duration="1h").nodes
    run = simulate(s.policy(podRules=SURGE, **reason), *parts, duration="1h")
    assert (list(run.nodes), outages(run)) == (["spare"], [])


def test_a_pdb_that_one_more_pod_would_not_satisfy_still_stops_the_drain(simulate):
    run = simulate(
        s.policy(podRules=SURGE, **DRIFT), s.node("a"), web(), s.pdb("web", minAvailable=2), SPARE, duration="1h"
    )
    assert (run.events(DrainStarted), run.events(Deferred)[-1][1].blocker.kind) == ([], "pdb")


@pytest.mark.parametrize("reason", [DRIFT, {"consolidateAfter": "1m"}])
def test_room_is_judged_with_both_pods_present(simulate, reason):
    zone = {names.ZONE: "z"}
    parts = s.node("a", labels=zone), web(affinity=apart(names.ZONE)), s.apply("1m", s.node("spare", None, labels=zone))
    parts += (s.node("closed", None, labels={names.ZONE: "y"}, unschedulable=True),)
    assert "a" not in simulate(s.policy(podRules=EVICT, **reason), *parts, duration="1h").nodes
    assert not simulate(s.policy(podRules=SURGE, **reason), *parts, duration="1h").events(DrainStarted)


def test_no_second_pod_can_run_if_its_anti_affinity_rules_out_every_node(simulate):
    zone = {names.ZONE: "z"}
    parts = s.node("a", labels=zone), web(affinity=apart(names.ZONE)), s.apply("1m", s.node("spare", None, labels=zone))
    run = simulate(s.policy(**DRIFT), *parts, duration="1h")
    assert ([action for _, action in steps(run)], list(run.nodes)) == (["announce", "evict"], ["spare"])


def test_a_surge_that_finds_no_node_is_undone_and_the_deadline_still_holds(simulate):
    run = simulate(s.policy(podRules=SURGE), s.node("a"), web(), s.drain("1m", "a", "1h"), duration="2h")
    tries = [(60, "surge"), (660, "unsurge"), (1260, "surge"), (1860, "unsurge"), (3060, "surge")]
    assert steps(run) == [*tries, (3630, "delete")]
    assert blockers(run) == ["surge", "surge-timeout"] * 2 + ["surge"]
    assert "found no node" in run.events(BlockerRaised)[1][1].blocker.figures["cause"]


def test_a_drift_with_no_deadline_is_cancelled_when_its_surge_times_out(simulate):
    slow = s.deployment("web", start_after="20m")
    run = simulate(
        s.policy(podRules=SURGE),
        s.node("a"),
        slow,
        SPARE,
        s.apply("30m", s.policy(podRules=SURGE, **DRIFT)),
        duration="44m",
    )
    [(_, ended)], [pod] = run.events(DrainEnded), run.pods.values()
    assert (ended.rule, ended.back_off, outages(run)) == ("surge-timeout", s.minutes(5), [])
    assert (pod.node, pod.detached) == ("a", False)


def test_a_second_pod_that_became_ready_while_drainlog_was_away_is_not_wasted(simulate):
    parts = s.node("a"), web(), SPARE, s.drain("1m", "a"), s.stop_controller("70s", "1h")
    assert [action for _, action in steps(simulate(s.policy(podRules=SURGE), *parts, duration="2h"))] == [
        "surge",
        "evict",
    ]


def test_in_guard_it_frees_a_pod_that_holds_up_karpenters_drain(simulate):
    node = s.node("a", labels={names.NODE_POOL: "web"}), s.node_claim("c", "a")
    parts = *node, web(), s.pdb("web", minAvailable=1), SPARE, s.delete("1m", "NodeClaim", "c")
    for mode, taken, allowed in (("Observe", [], 0), ("Guard", [(60, "surge")], 1)):
        run = simulate(s.policy(mode=mode, podRules=SURGE), *parts, duration="2m")
        assert (steps(run), [pdb.allowed for pdb in run.cluster.of(PdbFact).values()]) == (taken, [allowed])


@pytest.mark.parametrize("replicas", [1, 2])
def test_a_finished_pod_under_the_pdb_does_not_prevent_a_surge(simulate, replicas):
    hook = s.pod("migrate", "a", app="web", owner="Job", status={"phase": "Succeeded"})
    parts = s.node("a"), web(replicas), hook, s.pdb("web", minAvailable=replicas), SPARE
    run = simulate(s.policy(podRules=SURGE, **DRIFT), *parts, duration="1h")
    assert [action for _, action in steps(run)] == ["surge", "evict"] * replicas
    assert (list(run.nodes), outages(run)) == (["spare"], [])


def test_replicas_that_go_in_turn_wait_for_min_ready_seconds(simulate):
    parts = s.node("a"), web(2, spec={"minReadySeconds": 60}), SPARE, s.drain("2m", "a")
    assert steps(simulate(s.policy(podRules=SURGE), *parts, duration="10m")) == [(120, "evict"), (210, "evict")]


def test_pods_under_a_shared_pdb_that_stays_one_short_are_surged_after_the_timeout(simulate):
    team = {"team": "shop"}
    apps = [s.deployment(name, 2, start_after="30s", labels=team) for name in ("cart", "pay")]
    hook = s.pod("migrate", "a", labels=team, owner="Job", status={"phase": "Succeeded"})
    budget = s.pdb("shop", minAvailable=4) | {"spec": {"minAvailable": 4, "selector": {"matchLabels": team}}}
    parts = s.node("a"), apps, hook, budget, SPARE, s.drain("2m", "a", "1h")
    run = simulate(s.policy(podRules=SURGE), *parts, duration="2h")
    assert (run.actions("delete"), outages(run), run.times("surge")[:1]) == ([], [], [s.minutes(12)])
    assert [pod.node for pod in run.pods.values() if pod.active] == ["spare"] * 4
