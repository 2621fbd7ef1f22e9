"""What `lint` and `plan` make of manifests, alone and beside a dump."""

import json

import pytest
from typer.testing import CliRunner

from drainlog.cli import app
from drainlog.manifests.files import Document
from drainlog.model import names
from drainlog.sim.dump import read_dump
from tests.planner.pools import consolidating, loaded
from tests.prices.cluster import dump
from tests.scenario import START, deployment, drain, node, node_claim, patch, pdb, pod, policy, simulate, stateful_set

CLAIMING = {"volumeClaimTemplates": [{"metadata": {"name": "data"}}]}


def dumped(body, **parts):
    return body | {"metadata": body["metadata"] | {"resourceVersion": "5"}} | parts


def rollout(replicas=1, **spec):
    body = deployment("web", replicas) | {"apiVersion": "argoproj.io/v1alpha1", "kind": "Rollout"}
    return body | {"spec": body["spec"] | {"strategy": {"canary": {"steps": [{"setWeight": 20}]}}} | spec}


DUMP = [dumped(node("a")), dumped(pod("old", "a", owner="Deployment"))]
STRICT = {"expectedPods": 1, "currentHealthy": 1, "desiredHealthy": 1, "disruptionsAllowed": 0}


@pytest.fixture
def run(tmp_path):
    def run(command, *items):
        """Returns the JSON and the notices."""
        done = CliRunner().invoke(app, [command, "-f", str(dump(tmp_path, *items)), "-o", "json"])
        assert done.stdout, (done.stderr, done.exception)
        return json.loads(done.stdout), done.stderr

    return run


def errors(report):
    return [(each["code"], each["subject"]) for each in report["findings"] if each["severity"] == "error"]


@pytest.mark.parametrize(
    "new", [deployment("web", 2, strategy="Recreate"), stateful_set("web", 2, spec=CLAIMING), rollout(2)]
)
def test_a_workload_beside_a_dump_gets_its_pods(run, new):
    report, _ = run("lint", *DUMP, new, pdb("web", minAvailable=2))
    assert (errors(report), report["pods"]) == ([("pdb-never-allows", "pdb/default/web")], 3)
    assert errors(run("lint", *DUMP, new, pdb("web", minAvailable=1))[0]) == []


def test_a_pdb_beside_a_dump_counts_the_dumped_pods(run):
    assert errors(run("lint", *DUMP, pdb("old", minAvailable=1))[0]) == [("pdb-never-allows", "pdb/default/old")]


@pytest.mark.parametrize("order", [1, -1])
@pytest.mark.parametrize("fix", [pdb("old", maxUnavailable=1), deployment("old", 2), deployment("old")])
def test_a_manifest_replaces_its_namesake_in_the_dump(run, fix, order):
    cluster = [*DUMP, dumped(deployment("old", strategy="Recreate")), dumped(pdb("old", minAvailable=1), status=STRICT)]
    assert errors(run("lint", *cluster)[0]) == [("pdb-never-allows", "pdb/default/old")]
    assert errors(run("lint", *[*cluster, fix][::order])[0]) == []


@pytest.mark.parametrize("kind", ["poddisruptionbudget", "PodDisruptionBudget."])
def test_a_misspelt_kind_is_not_passed_over(tmp_path, kind):
    done = CliRunner().invoke(app, ["lint", "-f", str(dump(tmp_path, *DUMP, pdb("old") | {"kind": kind}))])
    assert "Write PodDisruptionBudget." in f"{done.stderr}{done.exception}"


def test_a_manifest_changes_no_fact_of_the_dump():
    def facts(*items):
        return read_dump([Document("test", None, item) for item in items], START, print)

    cluster = [*DUMP, dumped(deployment("old")), dumped(pdb("old", minAvailable=1), status={"expectedPods": 0})]
    beside = facts(*cluster, stateful_set("db", 0) | {"metadata": {"name": "db", "uid": "db"}})
    assert facts(*cluster) == [fact for fact in beside if fact.name != "db"]


def test_nothing_is_invented_for_what_was_dumped(run):
    cluster = [dumped(node("a", age="1h")), DUMP[1], dumped(deployment("absent", 3)), dumped(pod("waiting"))]
    report, _ = run("plan", *cluster, deployment("web"), policy(expireAfter="1s"))
    assert sorted(each["pod"].split("-")[0] for each in report["nodes"][0]["pods"]) == ["default/old", "default/web"]


def test_pods_that_fit_nowhere_get_a_notice(run):
    assert "fit on no node of the dump: 2, such as default/web-" in run("lint", *DUMP, deployment("web", 2, cpu=9))[1]


def test_an_argo_rollout_owns_its_pods_and_is_what_to_scale(run):
    owner = {"ownerReferences": [{"kind": "ReplicaSet", "name": "web-6f7", "uid": "rs", "controller": True}]}
    running = pod("web-6f7-x", "a", app="web", labels={names.ROLLOUT_HASH: "6f7"}, metadata=owner)
    report, _ = run("lint", node("a"), rollout(), running, pdb("web", minAvailable=1))
    [finding] = report["findings"]
    assert report["pods"] == 1
    assert finding["fix"].startswith("Scale rollout/default/web to 2")


def test_an_argo_rollout_may_take_its_template_from_a_deployment(run):
    referring = rollout(3, template=None, workloadRef={"kind": "Deployment", "name": "base"})
    assert run("lint", node("a"), referring, deployment("base", 0))[0]["pods"] == 3
    assert "passed over Rollout default/web, since its workloadRef" in run("lint", node("a"), referring)[1]


def test_a_v1beta1_node_claim_has_no_expiry_of_its_own(run):
    claim = node_claim("c", "a") | {"apiVersion": "karpenter.sh/v1beta1"}
    assert run("lint", node("a"), claim)[0]["findings"] == []


def test_a_claim_template_does_not_make_a_pod_immovable(run):
    report, _ = run("plan", consolidating(), *loaded("a"), *loaded("b"), stateful_set("db", 2, spec=CLAIMING, cpu=1))
    assert sorted(each["verdict"] for each in report["nodes"]) == ["drain", "stays"]


def test_a_stateful_set_that_grows_gets_more_claims():
    steps = [patch("1m", "StatefulSet", "db", spec={"replicas": 2}), drain("2m", "a")]
    done = simulate(policy(), node("a"), node("b"), stateful_set("db", spec=CLAIMING), steps, duration="10m")
    assert {name for _, name in done.state.index.pvcs} == {"data-db-0", "data-db-1"}
    assert done.summary.evictions > 0 and done.summary.pending_pod_seconds == 0


def test_plan_says_when_the_pod_that_keeps_a_node_is_only_planned_to_go_there(run):
    pods = [pod("big", "a", cpu=2), pod("s1", "b", cpu="100m"), pod("s2", "b", cpu="100m")]
    report, _ = run("plan", policy(consolidateAfter="30s"), node("a"), node("b"), node("c", "other", cpu=1), *pods)
    assert report["nodes"][1]["why"].startswith(
        "it is needed for a pod that is only planned to move here. default/big:"
    )


def test_a_pod_whose_room_the_plan_has_taken_is_not_said_to_fit_nowhere(run):
    pods = [pod("small", "a", cpu=2), pod("big", "b", cpu=3)]
    parts = policy(consolidateAfter="30s", headroom="0%"), node("a"), node("b"), node("c", "other"), *pods
    [stays] = [each for each in run("plan", *parts)[0]["nodes"] if each["verdict"] == "stays" and each["node"] != "c"]
    assert stays["why"].startswith("once the planned drains are done, default/")


@pytest.mark.parametrize("command", ["lint", "plan"])
def test_pods_on_nodes_that_the_dump_lacks_are_pointed_out(run, command):
    assert "count as down" not in run(command, *DUMP, dumped(pod("pending", "", owner="Deployment")))[1]
    _, notices = run(command, *DUMP, dumped(pod("far", "b", owner="Deployment")))
    assert "pods on nodes that the files lack count as down: 1, such as 'default/far' on 'b'." in notices
