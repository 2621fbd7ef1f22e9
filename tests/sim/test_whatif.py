"""whatif is given the log of a simulation, so the truth under either policy can be had by simulating it directly."""

import asyncio
import json
import subprocess
import sys

import pytest
from msgspec.structs import asdict, replace

from drainlog import engine
from drainlog.manifests.files import Document
from drainlog.manifests.policy import policy_of
from drainlog.model import names
from drainlog.model.facts import Condition, Kind, NodeClaimFact, NodeFact, NodePoolFact, PodFact
from drainlog.model.inputs import Listed, Removed
from drainlog.model.policy import Mode
from drainlog.model.scheduling import Taint
from drainlog.model.units import format_instant
from drainlog.sim.recording import record
from drainlog.sim.whatif import compare
from drainlog.sim.whatif.recorded import Recorded
from drainlog.state.cluster import State
from drainlog.state.fold import apply
from tests.scenario import (
    DO_NOT_DISRUPT,
    START,
    annotate,
    daemon_set,
    delete,
    deployment,
    drain,
    evict,
    hours,
    job,
    manifest,
    minutes,
    node,
    offering,
    patch,
    pdb,
    pod,
    policy,
    simulate,
    stateful_set,
    stop_controller,
    stop_kubelet,
)
from tests.scenario import apply as add

END = START + hours(6)
OFFERINGS = [offering("m", 0.2), offering("s", 0.11, cpu=2)]


def nodes(count, **options):
    labels = {names.INSTANCE_TYPE: "m"}
    return [node(f"n{n}", age=f"{20 * n}m", labels=labels, **options) for n in range(count)]


def rules(**spec):
    return policy(offerings=OFFERINGS, **spec)


def scale(at, name, replicas, kind="Deployment"):
    return patch(at, kind, name, spec={"replicas": replicas})


def roll(at, name, version):
    return patch(at, "Deployment", name, spec={"template": {"metadata": {"labels": {"version": version}}}})


WEB = deployment("web", 8, cpu=1, start_after="20s", stop_after="5s")
BUSY_DAY = [
    *nodes(4),
    WEB,
    pdb("web", maxUnavailable=1),
    daemon_set("logs", cpu="100m"),
    stateful_set("db", 2, cpu="500m", start_after="40s", stop_after="10s"),
    roll("50m", "web", "2"),
    scale("90m", "web", 20),
    add("100m", job("etl", cpu=1, run_for="25m", spec={"parallelism": 2, "completions": 4})),
    scale("130m", "db", 3, "StatefulSet"),
    scale("3h", "web", 5),
    add("200m", pod("debug", owner=None, cpu="200m", run_for="30m")),
    roll("4h", "web", "3"),
    scale("5h", "db", 1, "StatefulSet"),
]
LONE = [*nodes(3), WEB, deployment("api", cpu=1, start_after="30s", stop_after="5s")]
STUCK = deployment("api", cpu=1, strategy="Recreate")
EVICT_ALL = {"podRules": [{"name": "all", "action": "Evict"}]}
EVICTING = rules(expireAfter="3h", **EVICT_ALL)
PACED = deployment("web", 8, cpu=1, start_after="20s", strategy={"maxUnavailable": 1}, spec={"minReadySeconds": 40})
RESIZED = pod("api-0", "n0", app="api", owner="Deployment", cpu="100m", metadata={"generation": 2})
STEP = pod("step", "n0", owner="Workflow", restartPolicy="Never", run_for="200m")
IN_GROUPS = {"provider": {"type": "ClusterAPI"}}
# The cluster and what happens to it, the recorded policy, and the new one.
CASES = {
    "rollouts": (
        [*nodes(3), WEB, roll("30m", "web", "2"), scale("2h", "web", 15), roll("3h", "web", "3")],
        rules(expireAfter="4h"),
        rules(expireAfter="2h"),
    ),
    "autoscale": (
        [*nodes(2), WEB, scale("1h", "web", 30), scale("2h", "web", 4), scale("4h", "web", 16)],
        rules(consolidateAfter="10m", consolidationPolicy="WhenEmpty"),
        rules(consolidateAfter="1h"),
    ),
    "expiry behind a PDB": (
        [*nodes(3), WEB, STUCK, pdb("api", minAvailable=1), scale("1h", "web", 12)],
        rules(expireAfter="3h"),
        rules(expireAfter="3h", terminationGracePeriod="20m"),
    ),
    "surges, recorded": (LONE, rules(expireAfter="3h"), EVICTING),
    "surges, new": (LONE, EVICTING, rules(expireAfter="3h")),
    "a Deployment's own pace": ([*nodes(2), PACED], rules(expireAfter="5h"), rules(expireAfter="3h")),
    "a resized pod": (
        [*nodes(1), deployment("api", cpu=3), RESIZED],
        rules(expireAfter="5h"),
        rules(expireAfter="150m"),
    ),
    "a pod that runs to completion": ([*nodes(1), STEP], rules(expireAfter="5h"), rules(expireAfter="170m")),
    "consolidation": (BUSY_DAY, rules(consolidateAfter="2m"), rules(consolidateAfter="45m", expireAfter="5h")),
    "groups": (
        [*nodes(3), WEB],
        rules(expireAfter="4h", **IN_GROUPS),
        rules(expireAfter="150m", rollout={"replace": "OneForOne"}, **IN_GROUPS),
    ),
    "groups that launch first": (
        [*nodes(3), WEB],
        rules(expireAfter="150m", rollout={"replace": "OneForOne"}, **IN_GROUPS),
        rules(expireAfter="4h", **IN_GROUPS),
    ),
    "by hand": (
        [
            *nodes(5),
            WEB,
            annotate("5m", "n3", DO_NOT_DISRUPT),
            drain("30m", "n1", "10m", terminate=True),
            stop_kubelet("1h", "n2"),
            delete("80m", "Node", "n2"),
            scale("90m", "web", 13),
            add("2h", node("extra", labels={names.INSTANCE_TYPE: "m"})),
        ],
        rules(),
        rules(consolidateAfter="100m"),
    ),
}


def run(parts, under, **spec):
    return simulate(*parts, under, duration="6h", **{"autoscale": True, "launchTime": "90s", **spec})


def whatif(entries, new, since=START, autoscale=False):
    state, recorded = State(), None
    for entry in entries:
        if recorded is None and state.current and entry.at >= since:
            recorded = Recorded(state, since)
        recorded.read(entry) if recorded else apply(state, entry)
    return compare(recorded, END, [policy_of(Document("test", None, new))], lambda done, total: None, autoscale)


@pytest.mark.parametrize("name", CASES)
def test_both_simulations_match_the_truth(name):
    parts, old, new = CASES[name]
    actual = run(parts, old)
    result, truth = whatif(actual.entries, new), whatif(run(parts, new).entries, new).happened
    summary = actual.summary
    assert (result.happened.evictions, result.happened.forced_deletions) == (
        summary.evictions,
        summary.forced_deletions,
    )
    assert float(result.happened.cost) == pytest.approx(summary.cost, abs=0.005)
    assert result.happened.pending_pod_seconds == summary.pending_pod_seconds
    assert truth != result.happened
    assert asdict(result.recorded_policy) == asdict(result.happened)
    assert asdict(result.new_policy) == asdict(truth)


def test_it_says_that_it_does_not_know_the_bounds_of_groups():
    parts, old, new = CASES["groups"]
    assert sum("no minimum or maximum" in line for line in whatif(run(parts, old).entries, new).cannot_know) == 2


def test_an_interrupted_machine_goes_under_any_policy():
    parts = [*nodes(2), WEB, annotate("1h", "n0", {names.INTERRUPT_AT: format_instant(START + minutes(62))})]
    result = whatif(run(parts, rules(interruption={})).entries, rules())
    assert result.recorded_policy == result.happened
    assert result.new_policy.evictions == 0 < result.happened.evictions
    assert result.new_policy.node_hours < 12 and result.new_policy.zero_ready_seconds == 0
    assert result.new_policy.pending_pod_seconds > 0


def test_a_stuck_drain_by_cordon_is_repeated_and_adopted():
    stuck = [pod("db", "n0"), pdb("db", minAvailable=1), pod("cache", "n0")]
    parts = [*nodes(2), *stuck, patch("1h", "Node", "n0", spec={"unschedulable": True}), evict("1h", "cache")]
    new = rules(adoptCordonsAfter="1h", terminationGracePeriod="10m")
    result = whatif(run(parts, rules()).entries, new)
    assert result.recorded_policy == result.happened
    assert result.new_policy == whatif(run(parts, new).entries, new).happened
    assert (result.happened.forced_deletions, result.new_policy.forced_deletions) == (0, 1)


def test_pods_that_a_drain_displaced_are_not_demand():
    parts = [*nodes(2), WEB, job("etl", run_for="100m", cpu="0"), stateful_set("db", 2)]
    calm = whatif(run(parts, rules(expireAfter="90m")).entries, rules()).new_policy
    assert (calm.evictions, calm.node_hours, calm.pending_pod_seconds) == (0, 12, 0)


def test_pods_that_were_unready_anyway_do_not_make_a_rollout_bolder():
    parts = [*nodes(1), deployment("web", 3, cpu=1, start_after="30s"), scale("1h", "web", 6), roll("61m", "web", "2")]
    result = whatif(run(parts, rules()).entries, rules())
    assert result.recorded_policy == result.happened


def test_a_later_start_measures_only_from_there():
    parts, old, new = CASES["rollouts"]
    result = whatif(run(parts, old).entries, new, since=START + minutes(150))
    assert result.happened.evictions > 0
    before = simulate(*parts, old, duration="150m", autoscale=True, launchTime="90s").summary.cost
    assert float(result.happened.cost) == pytest.approx(run(parts, old).summary.cost - before, abs=0.005)
    assert result.recorded_policy == result.happened


def test_shapes_and_prices_of_recorded_nodes_serve_when_no_policy_has_offerings():
    priced = {"annotations": {names.HOURLY_PRICE: "0.5"}}
    parts = [node("a", **priced), deployment("web", 4, cpu=1), scale("1h", "web", 8), add("62m", node("b", **priced))]
    result = whatif(run(parts, policy(), autoscale=False).entries, policy(expireAfter="3h", **EVICT_ALL))
    assert result.recorded_policy == result.happened
    assert result.new_policy.pending_pod_seconds == 3 * 4 * 120
    assert float(result.new_policy.cost) == pytest.approx(float(result.new_policy.node_hours) / 2, abs=0.01)


def test_autoscaler_that_never_had_to_act_can_be_declared():
    parts, new = [node("a"), deployment("web", 2, cpu=1)], policy(expireAfter="5h", **EVICT_ALL)
    entries = run(parts, policy()).entries
    assert whatif(entries, new).new_policy.pending_pod_seconds == 2 * 3600
    assert whatif(entries, new, autoscale=True).new_policy.pending_pod_seconds == 2 * 60


def test_what_it_cannot_know_is_about_this_run():
    parts = [node("a"), deployment("web"), stop_controller("1h", "30m"), scale("70m", "web", 2)]
    unknown = "\n".join(whatif(run(parts, policy()).entries, policy("wbe")).cannot_know)
    for expected in ("wbe selects none", "down or blind 1 time", "6.00 node-hours have no price", "default/web"):
        assert expected in unknown
    clean = "\n".join(whatif(run(*CASES["rollouts"][:2]).entries, rules()).cannot_know)
    assert [text for text in ("selects none", "blind", "no price", "default/web") if text in clean] == []


def test_it_says_that_nothing_answers_a_hook():
    entries = run([node("a"), deployment("web")], policy()).entries
    hooked = policy(hooks=[{"name": "backup", "before": "Drain"}])
    assert "Nothing answers the hook backup" in "\n".join(whatif(entries, hooked).cannot_know)


def node_pool(expire_after):
    spec = {"template": {"spec": {"expireAfter": expire_after}}, "disruption": {"consolidateAfter": "Never"}}
    return manifest("karpenter.sh/v1", "NodePool", "mixed", spec=spec)


def karpenter_log():
    """What an observer records of Karpenter expiring a node at 4h, and launching another for its two pods."""
    labels = {names.NODE_POOL: "mixed", names.INITIALIZED: "true", names.INSTANCE_TYPE: "m"}
    priced = node("a", None, labels=labels, annotations={names.HOURLY_PRICE: "1"}, providerID="a")
    begun = simulate(priced, deployment("web", 2, cpu=1), duration="1s")
    a, pods = begun.nodes["a"], list(begun.pods.values())
    pool = NodePoolFact(**asdict(policy_of(Document("test", None, node_pool("4h")))) | {"uid": "pool"})
    claim = NodeClaimFact("claim-a", "claim-a", START, node="a", provider_id="a", expire_after=hours(4))
    due, up = START + hours(4), START + hours(4) + minutes(2)
    b = replace(a, uid="b", name="b", provider_id="b", created=up, labels=a.labels | {names.HOSTNAME: "b"})
    evicted = (Condition("DisruptionTarget", "True", "EvictionByEvictionAPI"),)
    refused = (Condition("PodScheduled", "False", "Unschedulable"),)
    next_pods = [replace(p, uid=f"{p.uid}x", name=f"{p.name}x", created=due, node="b") for p in pods]
    facts = [pool, a, claim, *pods]
    listed = [Listed(kind, frozenset(fact.uid for fact in facts if kind is fact.KIND)) for kind in Kind]
    batches = [
        (START, [engine.started(Mode.OBSERVE), *facts, *listed]),
        (due, [replace(claim, deleted=due), replace(a, taints=(Taint(names.KARPENTER_TAINT, "NoSchedule"),))]),
        (due, [replace(p, deleted=due + 30_000, deletion_grace_seconds=30, conditions=evicted) for p in pods]),
        (due, [replace(p, node="", phase="Pending", conditions=refused) for p in next_pods]),
        (due + 30_000, [Removed(PodFact.KIND, p.uid) for p in pods]),
        (due + 30_000, [Removed(NodeFact.KIND, a.uid), Removed(claim.KIND, claim.uid)]),
        (up, [replace(claim, uid="claim-b", name="claim-b", node="b", provider_id="b", created=due), b, *next_pods]),
    ]
    state = State()
    return [entry for at, inputs in batches for entry in engine.step(state, inputs, at).entries]


def test_cluster_that_was_only_observed_beside_karpenter():
    result = whatif(karpenter_log(), node_pool("Never"))
    assert (result.happened.evictions, result.happened.pending_pod_seconds) == (2, 240)
    assert result.recorded_policy == result.happened
    assert (result.new_policy.evictions, result.new_policy.cost) == (0, 6)
    sooner = whatif(karpenter_log(), node_pool("100m")).new_policy
    managed = whatif(karpenter_log(), policy(nodePool="mixed", expireAfter="100m")).new_policy
    assert sooner.evictions == managed.evictions == 6
    assert (managed.pending_pod_seconds, managed.zero_ready_seconds) == (0, 0) and sooner.zero_ready_seconds > 0


async def test_command(database_url, tmp_path):
    parts, old, new = CASES["expiry behind a PDB"]
    actual = run(parts, old)
    await record(actual.simulation.controller.log, database_url, "default", END)
    (tmp_path / "new.json").write_text(json.dumps(new))

    def command(*more):
        arguments = ["whatif", "--database-url", database_url, "--policy", str(tmp_path / "new.json"), *more]
        return subprocess.run(
            [sys.executable, "-m", "drainlog", *arguments], capture_output=True, text=True, timeout=120
        )

    whole = json.loads((await asyncio.to_thread(command, "-o", "json")).stdout)
    assert whole["recordedPolicy"] == whole["happened"]
    assert whole["newPolicy"]["forcedDeletions"] == run(parts, new).summary.forced_deletions > 0
    assert whole["changes"]["forcedDeletions"]["difference"] == whole["newPolicy"]["forcedDeletions"]
    table = (await asyncio.to_thread(command, "--from", format_instant(START + hours(1)))).stdout
    assert "from 2026-01-05T01:00:00Z" in table
    assert "What this cannot know" in table
    late = await asyncio.to_thread(command, "--from", "2030-01-01T00:00:00Z")
    assert (late.returncode, "Check --from and --to" in late.stderr) == (2, True)
