"""ReplicaSets, Jobs and operators in the simulator, and the outages that it measures."""

import pytest

from drainlog.errors import BadInput
from drainlog.model import names
from drainlog.model.facts import DeploymentFact, PdbFact
from drainlog.sim.report import report
from tests import scenario as s

NODES = [s.node("a"), s.apply("10s", s.node("b", pool=None))]


def deployments(run):
    return {fact.name: (fact.replicas, fact.surges) for fact in run.cluster.of(DeploymentFact).values()}


def test_deployments_are_shown_whether_given_or_implied(simulate):
    run = simulate(
        NODES,
        [s.deployment("scaled"), s.patch("1m", "Deployment", "scaled", spec={"replicas": 3})],
        [s.deployment("deleted"), s.delete("1m", "Deployment", "deleted")],
        [s.deployment("recreate", strategy="Recreate"), s.deployment("tight", strategy={"maxSurge": "0%"})],
        [s.pod(f"implied-{n}", "a", app="implied", owner="Deployment") for n in range(2)],
        s.pod("of-a-bare-replica-set", "a"),
    )
    assert deployments(run) == {"scaled": (3, True), "recreate": (1, False), "tight": (1, False), "implied": (2, True)}


@pytest.mark.parametrize(
    ("first", "second", "dropped"),
    [
        ({"status": {"conditions": [{"type": "Ready", "status": "False"}]}}, {}, "first"),
        ({"annotations": {names.DELETION_COST: "-1"}}, {}, "first"),
        ({"node": "a"}, {}, "first"),
        ({"status": {"conditions": [{"type": "Ready", "status": "True"}]}}, {}, "first"),
        ({}, {}, "second"),
    ],
    ids=["unready", "cheap", "crowded", "recently-ready", "newer"],
)
def test_a_replica_set_drops_its_surplus_in_order(simulate, first, second, dropped):
    def member(name, age, **options):
        return s.pod(name, app="web", owner="Deployment", metadata={"creationTimestamp": s.ago(age)}, **options)

    pods = [member("first", "2h", **{"node": "b"} | first), member("second", "1h", node="c", **second)]
    run = simulate([s.node(name) for name in "abc"], s.deployment("web", 2), member("oldest", "3h", node="a"), pods)
    assert {"first", "second", "oldest"} - run.pods.keys() == {dropped}


def test_a_detached_pod_is_healthy_and_not_expected(simulate):
    web = s.deployment("web", start_after="30s")
    run = simulate(s.policy(), NODES, web, s.pdb("web", maxUnavailable=0), s.drain("1m", "a"), duration="92s")
    [pdb] = run.cluster.of(PdbFact).values()
    assert (pdb.expected, pdb.desired, pdb.healthy, pdb.allowed) == (1, 1, 2, 1)


def test_an_outage_is_measured_from_the_last_ready_pod(simulate):
    others = [s.job("batch", start_after="20s"), s.deployment("idle"), s.delete("30s", "Deployment", "idle")]
    web = s.deployment("web", 2, start_after="45s", annotations=s.EVICT)
    run = simulate(s.policy(), NODES, web, others, s.drain("1m", "a"))
    assert [(o.workload, o.zero_ready_seconds) for o in report(run.simulation).outages] == [
        ("deployment/default/web", 45)
    ]
    assert run.summary.zero_ready_seconds == 45


IGNORE = {"rules": [{"action": "Ignore", "onPodConditions": [{"type": "DisruptionTarget"}]}]}


@pytest.mark.parametrize(
    ("spec", "lost"),
    [
        ({"backoffLimit": 0}, True),
        ({"backoffLimit": 1}, False),
        ({"backoffLimit": 0, "podFailurePolicy": IGNORE}, False),
    ],
)
def test_an_eviction_counts_against_the_backoff_limit(simulate, spec, lost):
    job = s.job("migrate", run_for="27m", spec=spec, annotations=s.EVICT)
    run = simulate(s.policy(), NODES, job, s.drain("1m", "a"))
    assert [(job.at, job.job) for job in report(run.simulation).lost_jobs] == (
        [(60, "default/migrate")] if lost else []
    )
    assert [pod.phase for pod in run.pods.values()] == ([] if lost else ["Succeeded"])


def test_a_job_that_is_suspended_has_not_failed(simulate):
    run = simulate(NODES, s.job("j", spec={"backoffLimit": 0}), s.patch("1m", "Job", "j", spec={"suspend": True}))
    assert (run.pods, run.summary.jobs_lost) == ({}, 0)


@pytest.mark.parametrize(("signal", "status"), [("Cordon", 429), ("Eviction429", 429), ("Eviction500", 500)])
def test_an_operator_moves_its_pod(simulate, signal, status):
    db = [s.pod("db", "a", owner="Cluster", moved_on=signal, move_after="2m"), s.pdb("db", minAvailable=1)]
    run = simulate(s.policy(), NODES, db, s.drain("1m", "a", "30m"))
    assert {action.answer.status for action in run.actions(pod="db")} == {status}
    assert ([pod.node for pod in run.pods.values()], run.summary.forced_deletions) == (["b"], 0)
    assert run.nodes["a"].has_taint(names.UNSCHEDULABLE_TAINT)


def test_an_operator_does_not_know_drainlogs_taint(simulate):
    db = [s.pod("db", "a", owner="Cluster", moved_on="Cordon"), s.pdb("db", minAvailable=1)]
    assert simulate(s.policy(cordon=False), NODES, db, s.drain("1m", "a", "30m")).summary.forced_deletions == 1


def test_a_quota_holds_pods_back_until_it_is_deleted(simulate):
    parts = [NODES, s.quota(2), s.deployment("web", 3), s.delete("10m", "ResourceQuota", "quota")]
    assert [len(simulate(*parts, duration=duration).pods) for duration in ("9m", "11m")] == [2, 3]


@pytest.mark.parametrize(
    ("part", "message"), [(s.pod("p", moved_on="Taint"), "Use one of: Cordon"), (s.quota("many"), "spec.hard.pods")]
)
def test_bad_values_are_refused(simulate, part, message):
    with pytest.raises(BadInput, match=message):
        simulate(part)


def test_a_pod_is_not_ready_for_as_long_as_its_node_has_the_label_that_it_names(simulate):
    picky = s.deployment("web", annotations={"sim.drainlog.dev/never-ready-on": "image=v2"})
    labelled = [
        s.patch(at, "Node", "a", metadata={"labels": {"image": image}})
        for at, image in (("1m", "v1"), ("2m", "v2"), ("5m", "v1"))
    ]
    cluster = [s.node("a", labels={"image": "v2"}), picky, *labelled]
    assert [(pod.phase, pod.ready) for pod in simulate(cluster, duration="30s").pods.values()] == [("Running", False)]
    assert simulate(cluster).summary.zero_ready_seconds == 180


def test_a_detached_pod_is_deleted_with_its_deployment_while_drainlog_is_away(simulate):
    cluster = [s.policy(), s.node("a"), s.apply("10s", s.node("b")), s.deployment("web", start_after="30s")]
    run = simulate(cluster, s.drain("1m", "a"), s.stop_controller("70s", "2h"), s.delete("80s", "Deployment", "web"))
    assert (len(run.actions("surge")), run.pods) == (1, {})


def test_a_pod_of_the_old_revision_is_replaced_by_its_like_while_a_rollout_is_stuck(simulate):
    broken = s.apply("30s", s.deployment("web", start_after="Never"))
    run = simulate(s.policy(), NODES, s.deployment("web", start_after="5s"), broken, s.drain("1m", "a"))
    assert sorted((pod.node, pod.ready) for pod in run.pods.values()) == [("b", False), ("b", True)]
    assert (len(run.actions("surge")), run.summary.zero_ready_seconds) == (1, 0)
