"""Which remedies a kind of pod gets. test_lint_remedies.py applies them."""

import re

import pytest

from drainlog.audit.lint.findings import Code
from drainlog.audit.matrix import general_matrix, policy_matrix
from drainlog.audit.rule_matrix import HEADINGS
from drainlog.model import names
from drainlog.model.blockers import KINDS, describe
from drainlog.model.decisions import Blocker
from drainlog.model.facts import PdbFact
from drainlog.state.pod_rules import LABELLED
from tests.audit.test_lint import OLD, all_findings, karpenter_node
from tests.recorded import drainlog
from tests.scenario import (
    EVICT,
    EXAMPLES,
    deployment,
    drain,
    job,
    node,
    patch,
    pdb,
    pod,
    policy,
    simulate,
    volume,
)

NODES = [node("a"), node("spare", labels={"image": "v2"})]
DRIFTED = {"desiredNode": {"matchLabels": {"image": "v2"}}}


def replicas(number, owner="Deployment", **options):
    return [pod(f"web-{n}", "spare" if n else "a", app="web", owner=owner, **options) for n in range(number)]


def fixes(code, *cluster):
    return [finding.fix for finding in all_findings(*NODES, *cluster) if finding.code is code]


def evicting(**spec):
    return policy(podRules=[{"name": "all", "action": "Evict"}], **spec)


def test_the_default_is_advised_only_by_undoing_what_set_it_aside():
    budget = pdb("web", minAvailable=1)
    assert fixes(Code.PDB_NEVER_ALLOWS, policy(), *replicas(1), budget) == []
    [fix] = fixes(Code.PDB_NEVER_ALLOWS, policy(), *replicas(1, annotations=EVICT), budget)
    assert fix.startswith(f"Take the annotation {names.ON_DRAIN} off its pods, so that a second pod starts first")
    [fix] = fixes(Code.PDB_NEVER_ALLOWS, policy(mode="Observe"), *replicas(1), budget)
    assert fix.startswith("Set the policy's mode to Guard or Manage, so that")


@pytest.mark.parametrize("owner", ["Cluster", "StatefulSet"])
def test_a_primary_keeps_its_pdb_and_its_operator_gets_the_cordon(owner):
    primary = pod("db-0", "a", app="db", owner=owner, labels={"role": "primary"})
    guard = pdb("db", minAvailable=1, selector={"matchLabels": {"role": "primary"}})
    [fix] = fixes(Code.PDB_NEVER_ALLOWS, policy(**DRIFTED), primary, guard)
    assert fix.startswith("Keep PDB default/db and give its pods a pod rule with action: Cooperate")

    mended = [policy(podRules=[{"name": "db", "action": "Cooperate"}], **DRIFTED), primary, guard]
    assert fixes(Code.PDB_NEVER_ALLOWS, *mended) == []
    assert simulate(*NODES, *mended, duration="4m").nodes["a"].unschedulable
    switchover = patch("5m", "Pod", "db-0", metadata={"labels": {"role": "replica"}})
    run = simulate(*NODES, *mended, switchover, duration="1h")
    assert "a" not in run.nodes and not run.actions("delete")


def test_surge_is_not_advised_where_no_second_pod_can_run_and_frees_nothing_there():
    [fix] = fixes(Code.PDB_NEVER_ALLOWS, evicting(), deployment("web", strategy="Recreate"), pdb("web", minAvailable=1))
    assert "Surge" not in fix


@pytest.mark.parametrize(("owner", "errors"), [("Deployment", 0), ("Job", 1)])
def test_a_pdb_with_no_status_is_an_error_only_if_it_can_never_get_one(owner, errors):
    new = PdbFact("uid", "web", "default", (), max_unavailable="1", stale=True)
    assert len(all_findings(*NODES, evicting(), *replicas(2, owner), more=[new])) == errors
    blocker = Blocker("pdb", "web", "default", "web-0", {"needs": 0, "healthy": 0, "expected": 0})
    assert "has no status yet" in describe(blocker).sentence


def test_zero_ready_names_the_pod_that_cannot_be_surged_unless_it_has_opted_out():
    assert fixes(Code.ZERO_READY, *replicas(1, "StatefulSet")) == ["Run a second replica on another node."]
    assert fixes(Code.ZERO_READY, *replicas(1, "StatefulSet", annotations=EVICT)) == []
    assert fixes(Code.ZERO_READY, evicting(), *replicas(2, "StatefulSet"), job("etl")) == []
    [found] = all_findings(*NODES, deployment("web", strategy="Recreate"))
    assert found.problem.endswith("since its Deployment's strategy allows no extra pod.")
    assert "RollingUpdate" in found.fix


def test_more_replicas_are_not_advised_where_they_would_share_a_disk():
    stateful = [*volume("data", "a"), *replicas(1, claim="data")]
    [outage], [budget] = (
        fixes(Code.ZERO_READY, *stateful),
        fixes(Code.PDB_NEVER_ALLOWS, *stateful, pdb("web", minAvailable=1)),
    )
    assert outage.startswith("Move its data to a ReadWriteMany claim") and budget.startswith("Set maxUnavailable: 1")


def test_zero_ready_knows_that_karpenter_starts_no_second_pod():
    [found] = all_findings(*karpenter_node(**OLD), deployment("web"))
    assert found.problem == "Karpenter's drain of a would evict all of its Ready pods at once."


def test_a_misspelt_marker_gets_the_nearest_value_or_else_all():
    assert fixes(Code.ANNOTATION_INVALID, pod("p", "a", annotations={names.ON_DRAIN: "wait-completed"})) == [
        'Write "WaitCompleted".'
    ]
    [fix] = fixes(Code.ANNOTATION_INVALID, pod("p", "a", labels={names.CLUSTER_API_DRAIN: "no"}))
    assert all(value in fix for value in LABELLED)


def test_a_policys_matrix_ends_with_the_default_rule():
    [rules] = [each for uid, each in simulate(evicting(), node("a")).state.policies.by_uid.items() if uid]
    assert [line.cells()[0] for line in policy_matrix(rules).pod_rules] == ["all: Evict", "(default): Surge"]


async def test_every_command_that_a_remedy_names_exists():
    remedies = " ".join(describe(Blocker(kind), "a").remedy for kind in KINDS)
    commands = set(re.findall(r"`drainlog ([^`]+)`", remedies))
    assert "hold a --off" in commands
    for command in commands:
        done = await drainlog(None, *command.split(), "--help")
        assert done.status == 0, command


def test_manual_shows_what_the_rules_do_with_each_action():
    rows = [HEADINGS, ["---"] * len(HEADINGS), *(line.cells() for line in general_matrix().pod_rules)]
    table = "\n".join(f"| {' | '.join(row)} |" for row in rows)
    assert f"\n\n{table}\n\n" in (EXAMPLES.parent / "docs/overrides.md").read_text()


def test_a_pdb_that_a_jobs_pod_keeps_from_being_counted_is_to_be_narrowed():
    hook = pod("migrate", "spare", app="web", owner="Job", status={"phase": "Succeeded"})
    cluster = *replicas(2, labels={"role": "server"}), hook
    [fix] = fixes(Code.PDB_NEVER_ALLOWS, *cluster, pdb("web", maxUnavailable=1))
    assert fix.startswith("Narrow the selector of PDB default/web")
    narrow = pdb("web", maxUnavailable=1, selector={"matchLabels": {"role": "server"}})
    for budget, evicted in ((pdb("web", maxUnavailable=1), 0), (narrow, 1)):
        run = simulate(*NODES, *cluster, budget, drain("1m", "a"), duration="5m")
        assert len(run.actions("evict", outcome="ok")) == evicted
