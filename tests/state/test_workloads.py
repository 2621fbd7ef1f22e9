"""The view of each workload: how many pods it wants, and which are Ready, down or leaving."""

from unittest.mock import patch

import pytest
from msgspec.structs import replace

from drainlog.model.actions import Evict
from drainlog.model.facts import DeploymentFact, Kind, PodFact
from drainlog.model.inputs import Answered, ConditionChanged, Removed, WatchLost, WatchSynced
from drainlog.model.log import Entry, unseal
from drainlog.state import checkpoint, fold, workloads
from drainlog.state.cluster import State
from drainlog.state.queue import Context
from tests import scenario as s
from tests.faults.run import run_seed

WEB, DB = "deployment/default/web", "statefulset/default/db"
SURGE = s.policy(podRules=[{"name": "all", "action": "Surge"}])


def view(run, name=WEB):
    return run.state.index.workloads[name]


def record(state, *events):
    """Folds events that no rule then acts on."""
    for event in events:
        fold.apply(state, Entry(state.stored.position + 1, 0, state.stored.now, event))


def test_a_deployment_wants_its_replicas_although_a_quota_refuses_them(simulate):
    scaled = s.patch("1m", "Deployment", "web", spec={"replicas": 5})
    web = view(simulate(s.node("a"), s.quota(2), s.deployment("web", 2), scaled, duration="2m"))
    assert (web.wanted, len(web.ready), web.unready) == (5, 2, 0)


def test_a_deployment_with_no_pod_at_all_still_wants_one(simulate):
    web = view(
        simulate(
            s.node("a"),
            s.deployment("web", annotations=s.EVICT),
            s.apply("1m", s.quota(0)),
            s.drain("2m", "a"),
            duration="5m",
        )
    )
    assert (web.wanted, web.ready, web.replicas) == (1, {}, 0)


def test_a_successor_with_no_node_is_wanted_and_down_since_it_was_made(simulate):
    run = simulate(s.node("a"), s.deployment("web"), s.drain("5m", "a"), duration="10m")
    web = view(run)
    assert (web.wanted, web.ready, web.unready, web.down_at) == (1, {}, 1, run.start + s.minutes(5))


def test_an_evicted_stateful_pod_is_wanted_while_it_stops(simulate):
    run = simulate(s.node("a"), s.stateful_set("db", 3, grace=600), s.evict("1m", "db-2"), duration="2m")
    db = view(run, DB)
    assert (db.wanted, len(db.ready), db.unready, db.down_at) == (3, 2, 0, run.start + s.minutes(11))


def test_a_stateful_pod_that_is_scaled_away_is_not_wanted_while_it_stops(simulate):
    scaled = s.patch("1m", "StatefulSet", "db", spec={"replicas": 2})
    run = simulate(s.node("a"), s.stateful_set("db", 3, grace=600), scaled, duration="2m")
    assert (len(run.pods), view(run, DB).wanted) == (3, 2)


@pytest.mark.parametrize(("owner", "replicas"), [("Cluster", 2), ("DaemonSet", 2), ("Job", 0)])
def test_any_other_owner_wants_the_pods_that_it_has(simulate, owner, replicas):
    pods = [s.pod(name, "a", app="x", owner=owner) for name in ("x-1", "x-2")]
    found = view(simulate(s.node("a"), pods, duration="1s"), f"{owner.lower()}/default/x")
    assert (found.wanted, len(found.ready), found.replicas, found.serving) == (2, 2, replicas, replicas)


def test_a_surged_pod_serves_but_is_no_longer_one_of_the_ready(simulate):
    parts = [SURGE, s.node("a"), s.deployment("web", start_after="2m"), s.apply("4m", s.node("b")), s.drain("5m", "a")]
    run = simulate(parts, duration="6m")
    web = view(run)
    assert (web.wanted, web.ready, web.unready, web.detached, web.serving) == (1, {}, 1, 1, 1)
    assert list(run.state.index.workloads.detached) == ["a"]

    run = simulate(parts, duration="10m")
    assert (list(view(run).ready.values()), view(run).detached) == (["b"], 0)
    assert not run.state.index.workloads.detached


def at_the_first_eviction(run):
    """The state as it was then, and that decision."""
    state = State()
    for entry in run.entries:
        fold.apply(state, entry)
        if isinstance(entry.event, Evict):
            return state, entry.event
    raise AssertionError("nothing was evicted")


def test_a_pod_is_leaving_from_the_decision_to_evict_it_until_that_is_refused(simulate):
    run = simulate(
        s.node("a"),
        s.deployment("web", annotations=s.EVICT),
        s.pdb("web", minAvailable=1),
        s.drain("1m", "a"),
        duration="62s",
    )
    state, eviction = at_the_first_eviction(run)
    assert state.index.workloads[WEB].leaving == {eviction.pod_uid}
    assert (list(view(run).ready), view(run).leaving) == ([eviction.pod_uid], set())


def test_a_pod_that_a_restore_of_etcd_brings_back_is_no_longer_leaving(simulate):
    run = simulate(s.node("a"), s.deployment("web", annotations=s.EVICT), s.drain("1m", "a"), duration="2m")
    state, eviction = at_the_first_eviction(run)
    [answer] = [answer for _, answer in run.events(Answered) if state.pending.get(answer.action) is eviction]
    record(state, answer)
    assert state.index.workloads[WEB].leaving == {eviction.pod_uid}
    record(state, WatchSynced(Kind.POD, relisted=True))
    assert state.index.workloads[WEB].leaving == set()


def test_a_pod_is_unsettled_until_it_has_been_ready_for_min_ready_seconds(simulate):
    scaled = s.patch("5m", "Deployment", "web", spec={"replicas": 2})
    web = s.deployment("web", start_after="1m", spec={"minReadySeconds": 40})
    run = simulate(s.node("a"), web, scaled, duration="6m1s")
    assert len(view(run).ready) == 2
    assert [len(run.state.unsettled(WEB, Context(run.start + s.seconds(at)))) for at in (399, 400)] == [1, 0]


def test_an_adopted_pod_moves_to_its_new_workload(simulate):
    run = simulate(s.node("a"), s.pod("stray", "a", owner=None), s.stateful_set("db", 1), duration="1s")
    pods = run.state.of(PodFact).values()
    [bare], [owned] = [pod for pod in pods if not pod.owner], [pod for pod in pods if pod.owner]
    record(run.state, replace(bare, owner=owned.owner))
    assert list(run.state.index.workloads) == [DB]
    assert view(run, DB).replicas == 2


def test_a_deployment_that_was_made_again_outlives_the_removal_of_its_namesake(simulate):
    run = simulate(s.node("a"), s.deployment("web", 2), duration="1s")
    [old] = run.state.of(DeploymentFact).values()
    record(run.state, replace(old, uid="again", replicas=7), Removed(Kind.DEPLOYMENT, old.uid))
    assert view(run).wanted == 7
    record(run.state, Removed(Kind.DEPLOYMENT, "again"))
    assert view(run).wanted == 2


def test_a_deleted_deployment_and_a_finished_job_are_forgotten(simulate):
    parts = [s.deployment("web"), s.job("once", run_for="1m"), s.delete("1m", "Deployment", "web")]
    run = simulate(s.node("a"), parts, duration="5m")
    assert (view(run).wanted, run.state.index.workloads) == (0, {})


@pytest.mark.parametrize("seed", range(6))
def test_under_faults_the_view_is_what_a_new_leader_would_count(seed):
    state = State()
    for entry in map(unseal, run_seed(seed).records):
        fold.apply(state, entry)
        if entry.position % 10 == 0:
            counted = checkpoint.restore(checkpoint.VERSION, checkpoint.compress(checkpoint.encode(state)))
            assert state.index.workloads == counted.index.workloads
            assert state.index.workloads.detached == counted.index.workloads.detached


def test_a_flapping_pod_does_not_have_its_siblings_counted_again(simulate):
    run = simulate(s.node("a"), s.deployment("web", 100), duration="1s")
    pod = next(iter(run.state.of(PodFact).values()))
    [ready] = [condition for condition in pod.conditions if condition.type == "Ready"]
    with patch.object(workloads, "is_replica", side_effect=workloads.is_replica) as looked_at:
        record(run.state, ConditionChanged(Kind.POD, pod.uid, condition=replace(ready, status="False")))
        assert (len(view(run).ready), view(run).unready) == (99, 1)
    assert looked_at.call_count == 2


def test_a_surges_second_pod_is_the_replacement_of_the_detached_pod_alone(simulate):
    web = [s.pod(f"web-{n}", "a", app="web", owner="Deployment", start_after="1h") for n in range(2)]
    state = simulate(
        s.node("a"), web, s.pdb("web", minAvailable=2), s.node("b"), s.drain("1m", "a"), duration="2m"
    ).state
    pods = state.of(PodFact)
    surge = state.stored.workloads.surges[WEB]
    [sibling] = [pod for pod in pods.values() if pod.uid not in (surge.pod, surge.second)]
    record(state, replace(pods[surge.second], node=""))
    record(state, WatchLost(Kind.POD, "broken"))
    for pod in (sibling, pods[surge.pod]):
        record(state, replace(pod, deleted=state.stored.now))
    replacements = {uid: each.replacement for uid, each in state.stored.pods.displaced.items()}
    assert replacements == {sibling.uid: "", surge.pod: surge.second}
