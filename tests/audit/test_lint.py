"""Each check fires on its fault, and is silent on the nearest thing that is sound."""

import asyncio
import json
import subprocess
import sys

import pytest
from msgspec.structs import replace

from drainlog.audit.lint import lint_cluster
from drainlog.audit.lint.findings import Code, severity_of
from drainlog.audit.plan import look_again
from drainlog.manifests.chart import Chart
from drainlog.manifests.files import Document
from drainlog.model import names
from drainlog.model.facts import PolicyFact
from drainlog.model.policy import Mode
from drainlog.sim.dump import read_dump
from drainlog.sim.recording import record
from drainlog.state.cluster import State
from tests.scenario import (
    DO_NOT_DISRUPT,
    EVICT,
    EXAMPLES,
    START,
    ago,
    daemon_set,
    deployment,
    hours,
    job,
    local_volume,
    manifest,
    node,
    node_claim,
    offering,
    patch,
    pdb,
    pod,
    policy,
    simulate,
    stateful_set,
    volume,
)

EXPIRING = policy(expireAfter="30d", terminationGracePeriod="1h")
ANYTHING = [{"operator": "Exists"}]
WEEKDAYS = {"nodes": "10%", "schedule": "0 8 * * mon-fri", "duration": "8h"}
HOST_A = {names.HOSTNAME: "a"}
KARPENTER = {names.NODE_POOL: "mixed"}


def lint(*manifests, code=None, **options):
    """Leaves out the warnings that most of these small clusters would get, unless one is asked for by `code`."""
    common = {Code.ZERO_READY, Code.NO_PROVIDER, Code.PERMANENT_DO_NOT_DISRUPT} - {code}
    return [finding for finding in all_findings(*manifests, **options) if finding.code not in common]


def all_findings(*manifests, more=(), state=None, **options):
    state, chart = state or State(), Chart()
    facts = read_dump([Document("test", None, body) for body in manifests], START, print, chart=chart)
    look_again(state, Mode.MANAGE, START, [*facts, *more])
    return lint_cluster(state, START, chart=chart, **options).findings


def node_pool(budgets=None, **spec):
    disruption = {"budgets": budgets, "consolidationPolicy": "WhenEmpty"}  # so that it needs no prices
    body = {"template": {"spec": {"expireAfter": "Never", **spec}}, "disruption": disruption}
    return manifest("karpenter.sh/v1", "NodePool", "mixed", spec=body)


def karpenter_node(name="a", annotations=None, **claim):
    claim = {"expireAfter": "Never"} | claim
    return [node(name, None, labels=KARPENTER, annotations=annotations), node_claim(f"{name}-claim", name, **claim)]


def unready(since):
    return {"conditions": [{"type": "Ready", "status": "False", "lastTransitionTime": ago(since)}]}


def annotated(key, value, *others):
    return [node("a"), pod("web", "a", annotations={key: value}), *others]


def crashing(since="1h", **spec):
    pods = [pod(f"web-{n}", "a", app="web", status=unready(since)) for n in range(2)]
    return [node("a"), *pods, pdb("web", maxUnavailable=1, **spec)]


def with_volume(*nodes, local=True):
    return [*nodes, *(local_volume() if local else volume("data", "a")), pod("db", "a", claim="data")]


def storing(**spec):
    return with_volume(policy(**DELETING, **spec), node("a", labels={"image": "v1"}))


def fleet(ages):
    return [EXPIRING, *(node(f"n{n}", age=age) for n, age in enumerate(ages))]


def scheduled(*budgets):
    return [node("a"), policy(expireAfter="30d", terminationGracePeriod="1h", budgets=list(budgets))]


def one_down(budget, since="1h", max_disrupted=2):
    limits = policy(
        expireAfter="30d", terminationGracePeriod="1h", budgets=[{"nodes": budget}], maxDisrupted=max_disrupted
    )
    return [limits, node("a"), node("b", status=unready(since))]


def on_karpenter(annotations, pool=None):
    return [pool or node_pool(), *karpenter_node(), pod("web", "a", annotations=annotations)]


def enforced(enforce, annotations=DO_NOT_DISRUPT):
    rules = policy(expireAfter="30d", terminationGracePeriod="1h", enforceExpireAfter=enforce)
    return [rules, node("a"), pod("web", "a", annotations=annotations)]


def ruled(*rules, **spec):
    return [node("a"), policy(podRules=list(rules), **spec)]


def placed(rules, **spec):
    return [rules, node("a"), node("lasting", "other"), pod("disk", "a", **spec)]


def hosts(*allowed):
    terms = [{"matchExpressions": [{"key": names.HOSTNAME, "operator": "In", "values": list(allowed)}]}]
    required = {"requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": terms}}
    return {"affinity": {"nodeAffinity": required}}


def tiered(period):
    daemons = [daemon_set("logs"), daemon_set("dns", priorityClassName="system-node-critical")]
    return [policy(terminationGracePeriod=period), node("a"), pod("app", "a", grace=130), *daemons]


def kept(namespace, own=None, value="true"):
    ours = [pod("ours", "a", labels={"app.kubernetes.io/name": "drainlog"}, metadata={"namespace": own})] if own else []
    return [node("a"), pod("db", "a", labels={names.KEEP: value}, metadata={"namespace": namespace}), *ours]


def buying(*offerings, **spec):
    rules = policy(consolidateAfter="1m", offerings=list(offerings), **WEBHOOK | spec)
    return [rules, node("a", labels={names.INSTANCE_TYPE: "m"})]


def once(annotations):
    return [node("a"), policy(), job("etl", annotations=annotations)]


SURGE = {"name": "all", "action": "Surge"}
COOPERATE = {"name": "db", "action": "Cooperate"}
JOBS = {"name": "jobs", "action": "WaitCompleted", "ownerKinds": ["Job"]}
OF_WEB = {"selector": {"matchLabels": {"app": "web"}}}
UNSAFE = {names.SAFE_TO_EVICT: "false"}
DEADLINE = {names.CLAIM_DEADLINE: ago("1h")}
PINNED = {names.SCALE_DOWN_DISABLED: "true"}
WEB = [node("a"), deployment("web", 2, strategy="Recreate")]
OLD = {"expireAfter": "720h", "terminationGracePeriod": "1h"}
DELETING = {"provider": {"type": "DeleteNode"}, "terminationGracePeriod": "1h"}


# The code, a cluster that has that fault alone, and the nearest one that has none.
def rolling(zones="ab", **spec):
    return [policy(**spec), *(node(f"n{n}", labels={names.ZONE: zone or None}) for n, zone in enumerate(zones))]


def drifted(**spec):
    """Three nodes, which go one at a time and take an hour each."""
    pods = [pod(f"p{n}", f"n{n}", grace=3600) for n in range(3)]
    return [*rolling("abc", desiredNode={"matchLabels": {"image": "v2"}}, **spec), *pods]


def nightly(duration):
    return [{"schedule": "0 2 * * *", "duration": duration}]


def frozen(duration):
    return [{"nodes": "1"}, {"nodes": "0", "schedule": "0 4 * * *", "duration": duration}]


def paused(what):
    return [*rolling(), manifest("v1", "Namespace", "kube-system", {"annotations": {names.PAUSED: what}})]


BY_ZONE = {"oneDomainAtATime": names.ZONE}
ONE_FOR_ONE = {"rollout": {"replace": "OneForOne"}}
WEBHOOK = {"provider": {"type": "Webhook", "url": "https://machines.example"}}


def noticed(value="2026-01-05T14:30:00Z", **spec):
    return [policy(**spec), node("a", annotations={names.INTERRUPT_AT: value})]


def adopting(**spec):
    return [policy(adoptCordonsAfter="1h", **spec), node("a")]


CASES = [
    ("no-provider", [EXPIRING, node("a")], [policy(expireAfter="30d", **DELETING), node("a")]),
    ("no-provider", *([policy(consolidateAfter="1m", mode=mode), node("a")] for mode in ("Manage", "Observe"))),
    ("no-provider", [EXPIRING, node("a")], [EXPIRING, node("a"), node_claim("c", "a", expireAfter="Never")]),
    ("pdb-selects-nothing", *([*WEB, pdb("web", app, minAvailable=1)] for app in ("wbe", "web"))),
    ("quorum-without-pdb", *([node("a"), stateful_set("db", size)] for size in (3, 2))),
    ("job-without-retry", *([node("a"), job("etl", spec={"backoffLimit": limit})] for limit in (0, 1))),
    ("permanent-do-not-disrupt", *(annotated(names.DO_NOT_DISRUPT, value) for value in ("true", "1h"))),
    ("permanent-do-not-disrupt", annotated(names.SAFE_TO_EVICT, "false"), once(UNSAFE)),
    ("drain-request-ignored", noticed("14:30", interruption={}), noticed(interruption={})),
    ("drain-request-ignored", noticed(), noticed(interruption={})),
    ("adoption-without-deadline", adopting(), adopting(terminationGracePeriodByReason={"Cordoned": "30m"})),
    ("mode-too-low", *([policy(interruption={}, mode=mode), node("a")] for mode in ("Guard", "Manage"))),
    ("mode-too-low", *(adopting(terminationGracePeriod="1h", mode=mode) for mode in ("Observe", "Guard"))),
    ("window-too-short", drifted(windows=nightly("2h")), drifted(windows=nightly("3h"))),
    ("window-too-short", drifted(budgets=frozen("22h")), drifted(budgets=frozen("21h"))),
    ("window-too-short", *(drifted(windows=nightly("2h"), budgets=[{"nodes": n}], maxDisrupted="3") for n in "12")),
    (
        "window-too-short",
        *(
            drifted(windows=nightly("3h"), budgets=[{"nodes": "1"}, *more])
            for more in ([nightly("3h")[0] | {"nodes": "0"}], [])
        ),
    ),
    ("domain-label-missing", rolling(["a", ""], rollout=BY_ZONE), rolling(rollout=BY_ZONE)),
    ("minimum-too-high", rolling(minNodes=2), rolling(minNodes=1)),
    ("minimum-too-high", *(rolling(minNodes=n, **ONE_FOR_ONE, **WEBHOOK) for n in (3, 2))),
    ("minimum-too-high", rolling("aab", minNodesPerZone=1), rolling("aabb", minNodesPerZone=1)),
    ("cannot-launch", rolling(**ONE_FOR_ONE), rolling(**ONE_FOR_ONE, **WEBHOOK)),
    ("cannot-launch", rolling(**ONE_FOR_ONE), rolling(**ONE_FOR_ONE, provider={"type": "ClusterAPI"})),
    ("prices-missing", buying(), buying(consolidationPolicy="WhenEmpty")),
    ("prices-missing", buying(), buying(provider={"type": "ClusterAPI"})),
    ("prices-missing", buying(), buying(provider={"type": "DeleteNode"})),
    ("prices-missing", buying(offering("m", None)), buying(offering("m"))),
    ("prices-missing", buying(offering("s")), buying(offering("s"), offering("m"))),
    (
        "offering-unused",
        *(
            [
                policy(provider={"type": "ClusterAPI"}, offerings=[offering(name)]),
                node("a", labels={names.INSTANCE_TYPE: "m"}),
            ]
            for name in "sm"
        ),
    ),
    (
        "policy-selects-nothing",
        *(
            [policy("db", offerings=[offering()], **provider), node("a")]
            for provider in ({"provider": {"type": "AWSAutoScaling"}}, WEBHOOK)
        ),
    ),
    ("pause-without-policy", paused("web,wbe"), paused("web,*")),
    ("drain-request-ignored", *([node("a", annotations={names.MAINTENANCE: value})] for value in ("soon", "30m"))),
    ("annotation-invalid", annotated(names.SAFE_TO_EVICT, "never"), once({names.SAFE_TO_EVICT: "on-completion"})),
    ("annotation-invalid", annotated(names.ON_DRAIN, "surge"), annotated(names.ON_DRAIN, "Surge")),
    (
        "annotation-invalid",
        *([node("a"), pod("web", "a", labels={names.CLUSTER_API_DRAIN: value})] for value in ("Skip", "skip")),
    ),
    ("pod-rule-shadowed", ruled(SURGE, JOBS), ruled(JOBS, SURGE)),
    ("pod-rule-shadowed", ruled(SURGE | OF_WEB, JOBS | OF_WEB), ruled(SURGE | OF_WEB, JOBS)),
    ("never-completes", [*ruled(JOBS | {"ownerKinds": None}), pod("web", "a")], [*ruled(JOBS), job("etl")]),
    ("cooperate-without-cordon", ruled(COOPERATE, cordon=False), ruled(COOPERATE)),
    (
        "cooperate-without-cordon",
        *(annotated(names.ON_DRAIN, value, policy(cordon=False)) for value in ("Cooperate", "Surge")),
    ),
    ("policy-conflict", [node("a"), policy(), policy("all", nodeSelector={})], [node("a"), policy()]),
    ("policy-selects-nothing", [node("a"), policy("wbe")], [node("a"), node_pool()]),
    ("pdb-never-allows", [*WEB, pdb("web", minAvailable=2)], [*WEB, pdb("web", minAvailable=1)]),
    ("pdb-never-allows", [*WEB, pdb("web", minAvailable="60%")], [*WEB, pdb("web", minAvailable="50%")]),
    (
        "pdb-never-allows",
        [*WEB, pdb("web", maxUnavailable=0)],
        [*WEB, deployment("idle", 0), pdb("idle", maxUnavailable=0)],
    ),
    ("pdb-never-allows", [*WEB, pdb("web")], [*WEB, pdb("web", maxUnavailable="1%")]),
    (
        "pdb-never-allows",
        [node("a"), job("etl", spec={"parallelism": 2}, annotations=EVICT), pdb("etl", maxUnavailable=1)],
        [node("a"), job("etl", spec={"parallelism": 2}), pdb("etl", maxUnavailable=1)],
    ),
    (
        "pdb-never-allows",
        *([policy(mode=m), node("a"), deployment("web"), pdb("web", minAvailable=1)] for m in ("Observe", "Guard")),
    ),
    (
        "pdb-overlap",
        [*WEB, pdb("web", minAvailable=1), pdb("too", "web", minAvailable=1)],
        [*WEB, pdb("web", minAvailable=1), deployment("other", 2), pdb("other", minAvailable=1)],
    ),
    ("pdb-holds-unready", crashing(), crashing(unhealthyPodEvictionPolicy="AlwaysAllow")),
    ("pdb-holds-unready", crashing(), crashing("1m")),
    (
        "stale-deadline",
        [node("a"), node_claim("c", "a", annotations=DEADLINE, expireAfter="Never")],
        [
            node("a"),
            manifest("karpenter.sh/v1", "NodeClaim", "c", {"annotations": DEADLINE, "deletionTimestamp": ago("2h")}),
        ],
    ),
    ("annotation-invalid", annotated(names.DO_NOT_DISRUPT, "True"), annotated(names.DO_NOT_DISRUPT, "false")),
    ("annotation-invalid", annotated(names.DO_NOT_DISRUPT, "1d"), annotated(names.DO_NOT_DISRUPT, "24h")),
    ("annotation-invalid", annotated(names.SAFE_TO_EVICT, "False"), annotated(names.SAFE_TO_EVICT, "false")),
    (
        "annotation-invalid",
        [node("a", annotations={names.DO_NOT_DISRUPT: "1h"})],
        [node("a", annotations=DO_NOT_DISRUPT)],
    ),
    (
        "annotation-invalid",
        [node("a", annotations={names.HOLD: "yes"})],
        [node("a", annotations={names.HOLD: "True"})],
    ),
    (
        "annotation-obsolete",
        annotated(names.DO_NOT_EVICT, "true"),
        [node("a"), pod("web", "a", annotations={names.DO_NOT_EVICT: "true"} | DO_NOT_DISRUPT)],
    ),
    ("annotation-ignored", on_karpenter(UNSAFE), on_karpenter(UNSAFE | DO_NOT_DISRUPT)),
    ("annotation-ignored", on_karpenter(UNSAFE), on_karpenter(UNSAFE, node_pool([{"nodes": "0"}]))),
    ("annotation-ignored", karpenter_node(annotations=PINNED), [node("a", annotations=PINNED)]),
    ("annotation-overridden", enforced(True), enforced(False)),
    ("annotation-overridden", enforced(True), enforced(True, {names.DO_NOT_DISRUPT: "1h"})),
    (
        "annotation-overridden",
        [EXPIRING, node("a", annotations=DO_NOT_DISRUPT)],
        [EXPIRING, node("a", annotations=DO_NOT_DISRUPT | {names.HOLD: "true"})],
    ),
    (
        "drain-request-ignored",
        [node("a", annotations={names.DRAIN: "soon"})],
        [node("a", annotations={names.DRAIN: "30m"})],
    ),
    (
        "drain-request-ignored",
        [policy(mode="Guard"), node("a", annotations={names.DRAIN: "true"})],
        [policy(), node("a", annotations={names.DRAIN: "true"})],
    ),
    (
        "drain-request-ignored",
        [node("a", annotations={names.DRAIN: "true", names.HOLD: "true"})],
        [node("a", annotations={names.DRAIN: "false", names.HOLD: "true"})],
    ),
    (
        "expiry-without-deadline",
        [node("a"), policy(expireAfter="30d")],
        [node("a"), policy(expireAfter="30d", enforceExpireAfter=True)],
    ),
    (
        "expiry-without-deadline",
        karpenter_node(expireAfter="720h"),
        karpenter_node(expireAfter="720h", terminationGracePeriod="1h"),
    ),
    (
        "claim-without-tgp",
        [node_pool(terminationGracePeriod="4h"), *karpenter_node()],
        [node_pool(terminationGracePeriod="4h"), *karpenter_node(terminationGracePeriod="4h")],
    ),
    ("expiry-wave", fleet(["28d"] * 6), fleet([f"{n}d" for n in range(24, 30)])),
    ("expiry-wave", fleet(["28d"] * 6), fleet(["1d"] * 6)),
    ("budget-gap", scheduled(WEEKDAYS), scheduled(WEEKDAYS, {"nodes": "1"})),
    ("budget-gap", scheduled(WEEKDAYS), scheduled(WEEKDAYS, {"nodes": "0", "schedule": "@daily", "duration": "24h"})),
    ("budget-used-by-unready", one_down("1"), one_down("2")),
    ("budget-used-by-unready", one_down("2", max_disrupted="25%"), one_down("2")),
    ("annotation-invalid", kept("drainlog", value="yes"), kept("drainlog", value="True")),
    ("annotation-invalid", *([node("a", annotations={names.TERMINATE: value})] for value in ("1", "true "))),
    ("annotation-invalid", *([node("a", annotations={names.HOLD: value})] for value in ("on", " False"))),
    ("budget-used-by-unready", one_down("10%"), one_down("10%", "1m")),
    ("local-volume-expires", *(with_volume(*karpenter_node(**OLD), local=local) for local in (True, False))),
    ("local-volume-kept", storing(expireAfter="30d"), storing(expireAfter="30d", discardLocalVolumes=True)),
    ("local-volume-kept", storing(desiredNode={"matchLabels": {"image": "v1"}}), storing()),
    (
        "grace-exceeds-tgp",
        *([*karpenter_node(**OLD), deployment("web", 3, grace=grace)] for grace in (3601, 3600)),
    ),
    (
        "grace-exceeds-tgp",
        *([EXPIRING, node("a"), deployment("web", 3, grace=3601, annotations=each)] for each in (DO_NOT_DISRUPT, {})),
    ),
    ("no-owner", *([node("a"), pod("x", "a", owner=None, annotations=a)] for a in ({}, {names.SAFE_TO_EVICT: "true"}))),
    ("no-owner", *([EXPIRING, node("a"), pod("x", "a", owner=None, restartPolicy=p)] for p in ("Always", "Never"))),
    ("pinned-pod-expires", placed(EXPIRING, nodeSelector=HOST_A), placed(policy(), nodeSelector=HOST_A)),
    ("pinned-pod-expires", placed(EXPIRING, **hosts("a")), placed(EXPIRING, **hosts("a", "lasting"))),
    ("tiers-exceed-tgp", tiered("189s"), tiered("190s")),
    ("keep-elsewhere", kept("shop"), kept("drainlog")),
    ("keep-elsewhere", kept("drainlog", "ops"), kept("ops", "ops")),
    (
        "dies-with-node",
        [*karpenter_node(**OLD), deployment("web", tolerations=ANYTHING)],
        [*karpenter_node(**OLD), daemon_set("web", tolerations=ANYTHING)],
    ),
    (
        "dies-with-node",
        *(
            [*nodes, deployment("web", tolerations=ANYTHING)]
            for nodes in (karpenter_node(**OLD), [EXPIRING, node("a")])
        ),
    ),
]


@pytest.mark.parametrize(("code", "faulty", "sound"), CASES, ids=[case[0] for case in CASES])
def test_check_tells_the_fault_from_its_sound_neighbour(code, faulty, sound):
    [finding] = lint(*faulty, code=code)
    assert finding.code == code
    assert lint(*sound, code=code) == []


def test_broken_policy_in_the_cluster_is_an_error():
    working = PolicyFact("uid", "web", selector=())
    [finding] = lint(node("a"), more=[replace(working, error="unknown field spec.expiresAfter.")])
    assert (finding.code, finding.severity, finding.examples) == ("policy-broken", "error", ["a"])
    assert "spec.expiresAfter" in finding.problem
    assert lint(node("a"), more=[working]) == []


def test_cordon_is_reported_once_it_is_long():
    run = simulate(node("a"), patch("10m", "Node", "a", spec={"unschedulable": True}))
    assert lint_cluster(run.state, START + hours(1)).findings == []
    [finding] = lint_cluster(run.state, START + hours(3)).findings
    assert (finding.code, finding.figures) == ("bare-cordon", {"since": "2026-01-05T00:10:00Z"})
    assert [f.figures for f in lint(node("a", unschedulable=True))] == [{"since": None}]


def test_request_is_ignored_when_drainlog_only_observes():
    [finding] = lint(node("a", annotations={names.DRAIN: "true"}), idle="drainlog runs with --mode observe")
    assert "--mode observe" in finding.problem


def test_wave_says_how_many_drain_at_once():
    [paced] = lint(*fleet(["28d"] * 20))
    assert paced.figures == {"from": "2026-01-07T00:00:00Z", "nodes": 20, "poolSize": 20, "atOnce": 2}
    claim = {"age": "28d", "expireAfter": "720h", "terminationGracePeriod": "1h"}
    [unpaced] = lint(*(part for n in range(20) for part in karpenter_node(f"n{n}", **claim)))
    assert unpaced.figures["atOnce"] == 20


def test_healthy_cluster_has_no_findings():
    assert not all_findings(
        policy(
            expireAfter="30d",
            terminationGracePeriod="4h",
            consolidateAfter="5m",
            provider={"type": "DeleteNode"},
            budgets=[{"nodes": "10%"}, WEEKDAYS | {"nodes": "0"}],
        ),
        node_pool(expireAfter="720h", terminationGracePeriod="4h"),
        *karpenter_node("k", expireAfter="720h", terminationGracePeriod="4h"),
        node("control", None, labels={names.CONTROL_PLANE[0]: ""}, unschedulable=True),
        *(node(f"n{n}", age=f"{4 * n}d") for n in range(8)),
        pod("etcd", "control", owner="Node", tolerations=ANYTHING),
        pod("operator", "control", tolerations=ANYTHING),
        daemon_set("cni", tolerations=ANYTHING),
        daemon_set("logs"),
        deployment("dns", 2, tolerations=[{"key": "CriticalAddonsOnly", "operator": "Exists"}]),
        deployment("web", 9, grace=120, annotations={names.SAFE_TO_EVICT: "true"}),
        stateful_set("db", 3),
        job("etl", annotations=DO_NOT_DISRUPT),
        deployment("idle", 0),
        *volume("data", "n1"),
        pod("cache", "n1", claim="data"),
        pod("cache-2", "n2", app="cache"),
        *(pdb(name, maxUnavailable=1) for name in ("dns", "web", "db", "idle")),
    )


def test_the_namespaces_that_serve_was_given_for_the_keep_label_count():
    state = simulate(*kept("shop")).state
    state.stored.leader.keep_namespaces = ("drainlog", "shop")
    look_again(state, Mode.MANAGE, START + hours(1))
    assert lint_cluster(state, START + hours(1)).findings == []


def test_manual_lists_every_code_with_its_severity():
    manual = (EXAMPLES.parent / "docs/lint.md").read_text()
    assert [code for code in Code if f"| `{code}` | {severity_of(code)} |" not in manual] == []


def command(*arguments):
    arguments = [sys.executable, "-m", "drainlog", "lint", *map(str, arguments)]
    return subprocess.run(arguments, capture_output=True, text=True, timeout=120)


def test_dump_is_grouped_by_workload_and_capped_and_its_text_stays_text(tmp_path):
    bad = {names.DO_NOT_DISRUPT: "\x1b[2J[bold]"}
    items = [node("a"), *(deployment(f"app{n}", 7 if n == 11 else 1, annotations=bad) for n in range(12))]
    (tmp_path / "dump.json").write_text(json.dumps({"kind": "List", "items": items}))
    done = command("-f", tmp_path / "dump.json")
    assert done.returncode == 1
    assert done.stdout.startswith("error    annotation-invalid  deployment/default/app11\n")
    assert "\\x1b[2J[bold]" in done.stdout
    assert "... and 2 more annotation-invalid" in done.stdout
    assert done.stdout.endswith("12 errors and 0 warnings in 1 node and 18 pods.\n")


async def test_log_is_judged_under_a_given_policy_and_warnings_exit_with_0(database_url, tmp_path):
    await record(simulate(EXPIRING, *WEB).simulation.controller.log, database_url, "default")
    (tmp_path / "new.json").write_text(json.dumps(policy(expireAfter="30d")))
    arguments = ("--database-url", database_url, "--policy", tmp_path / "new.json", "-o", "json")
    done = await asyncio.to_thread(command, *arguments)
    assert done.returncode == 0
    [finding] = json.loads(done.stdout)["findings"]
    assert (finding["code"], finding["subject"]) == ("expiry-without-deadline", "disruptionpolicy/web")


def test_dump_with_a_misspelt_kind_names_it_before_it_is_refused(tmp_path):
    (tmp_path / "dump.json").write_text(json.dumps(node("a") | {"kind": "Nod", "metadata": {"resourceVersion": "5"}}))
    done = command("-f", tmp_path / "dump.json")
    assert done.returncode == 2
    assert "1 Nod." in done.stderr and "the dump has no nodes" in done.stderr


def test_an_ignored_request_gets_the_remedy_that_explain_gives():
    [finding] = lint(policy(mode="Guard"), node("a", annotations={names.DRAIN: "true"}))
    assert finding.fix == "Set the policy's mode to Manage, or withdraw it with `drainlog drain a --cancel`."


def test_a_gap_names_only_the_reasons_that_the_policy_can_give():
    rules = policy(consolidateAfter="1m", consolidationPolicy="WhenEmpty", budgets=[WEEKDAYS])
    [gap] = [finding for finding in lint(node("a"), pod("web", "a"), rules) if finding.code is Code.BUDGET_GAP]
    assert gap.figures["reasons"] == ("Empty",)
