"""`lint` as a job in CI runs it: on a rendered chart, alone or beside a dump."""

import json

import pytest
import yaml

from drainlog.model import names
from tests.audit.test_dumps_and_manifests import CLAIMING, dumped, rollout
from tests.recorded import drainlog
from tests.scenario import (
    DO_NOT_DISRUPT,
    START,
    daemon_set,
    deployment,
    drain,
    hours,
    job,
    manifest,
    node,
    offering,
    pdb,
    pod,
    policy,
    stateful_set,
)

IGNORE = "drainlog.dev/lint-ignore"
STUCK = [stateful_set("db"), pdb("db", minAvailable=1)]
NEVER = ("pdb-never-allows", "pdb/default/db")
CLUSTER = [dumped(node("a")), dumped(node("b")), dumped(pod("old", "a", owner="Deployment")), dumped(deployment("old"))]
TROUBLED = [*CLUSTER, dumped(pod("typo", "a", annotations={names.DO_NOT_DISRUPT: "True"} | {names.ON_DRAIN: "Evict"}))]


def meta(body, **metadata):
    return body | {"metadata": body["metadata"] | metadata}


def ignoring(body, codes):
    return meta(body, annotations={IGNORE: codes})


def two(name="web", **options):
    """A Deployment that cannot be surged, and leaves its size to an autoscaler."""
    return deployment(name, None, strategy="Recreate", **options)


def hpa(kind="Deployment", **spec):
    target = {"scaleTargetRef": {"kind": kind, "name": "web"}}
    return manifest("autoscaling/v2", "HorizontalPodAutoscaler", "web", spec=target | {"maxReplicas": 9} | spec)


async def piped(*items, flags=(), command="lint"):
    return await drainlog(None, command, "-f", "-", "-o", "json", *flags, stdin=yaml.safe_dump_all(items).encode())


def deciding(done):
    assert done.out, done.err
    return [(each["code"], each["subject"]) for each in done.json["findings"] if each["decides"]]


async def found(*items, flags=()):
    return deciding(await piped(*items, flags=flags))


def saved(path, *items):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(yaml.safe_dump_all(items))
    return path


async def test_a_chart_is_judged_with_no_nodes_and_no_policy():
    done = await piped(deployment("api", strategy="Recreate"), pdb("api", maxUnavailable=0))
    assert (done.status, deciding(done), done.err) == (1, [("pdb-never-allows", "pdb/default/api")], "")
    assert (done.json["nodes"], done.json["findings"][0]["examples"]) == (0, ["deployment/default/api"])


@pytest.mark.parametrize("budget", [{"maxUnavailable": 0}, {"maxUnavailable": "0%"}, {"minAvailable": "100%"}])
async def test_a_pdb_that_asks_for_every_pod_however_many_there_are_is_an_error(budget):
    done = await piped(deployment("api"), pdb("api", **budget))
    assert (done.status, deciding(done)) == (1, [("pdb-never-allows", "pdb/default/api")])


async def test_each_hazard_of_a_careless_chart_is_a_warning_that_strict_fails_on():
    chart = [
        stateful_set("raft", 3),
        pdb("raft", "rfat", maxUnavailable=1),
        job("import", spec={"backoffLimit": 0}),
        deployment("clingy", 2, annotations=DO_NOT_DISRUPT),
    ]
    assert await found(*chart) == [
        ("pdb-selects-nothing", "pdb/default/raft"),
        ("quorum-without-pdb", "statefulset/default/raft"),
        ("job-without-retry", "job/default/import"),
        ("permanent-do-not-disrupt", "deployment/default/clingy"),
    ]
    assert [(await piped(*chart, flags=flags)).status for flags in ([], ["--strict"])] == [0, 1]
    assert (await piped(deployment("web"), flags=["--strict"])).status == 0


async def test_a_cron_job_and_a_job_with_a_generated_name_are_jobs():
    once = job("x", spec={"backoffLimit": 0})
    nightly = manifest(
        "batch/v1", "CronJob", "backup", spec={"schedule": "@daily", "jobTemplate": {"spec": once["spec"]}}
    )
    assert await found(nightly, once | {"metadata": {"generateName": "seed-"}}) == [
        ("job-without-retry", "job/default/backup-*"),
        ("job-without-retry", "job/default/seed-*"),
    ]


@pytest.mark.parametrize("beside", [[], CLUSTER])
async def test_an_autoscaled_workload_is_judged_at_its_smallest(beside):
    budget = pdb("web", minAvailable=2)
    keda = manifest("keda.sh/v1alpha1", "ScaledObject", "web", spec={"scaleTargetRef": {"name": "web"}})
    assert await found(*beside, two(), budget, hpa(minReplicas=3)) == []
    assert await found(*beside, two(), budget, keda | {"spec": keda["spec"] | {"minReplicaCount": 3}}) == []
    assert await found(*beside, rollout(None), budget, hpa("Rollout", minReplicas=3)) == []
    for small in (hpa(minReplicas=2), hpa(), keda):
        done = await piped(*beside, deployment("web", 5, strategy="Recreate"), budget, small)
        assert deciding(done) == [("pdb-never-allows", "pdb/default/web")]
        assert f"of {small['kind']} default/web to 3" in done.json["findings"][0]["fix"]


async def test_an_autoscaler_in_the_dump_counts_too():
    assert await found(*CLUSTER, dumped(hpa(minReplicas=3)), two(), pdb("web", minAvailable=2)) == []


OPERATED = manifest("example.com/v1", "Database", "db", spec={"instances": 3})
ZONAL = {"maxSkew": 1, "topologyKey": names.ZONE, "whenUnsatisfiable": "DoNotSchedule"}
SOUND = {
    "nothing that runs": [manifest("v1", "ConfigMap", "settings"), None, {}],
    "a List": [{"apiVersion": "v1", "kind": "List", "items": [deployment("web", 2), pdb("web", minAvailable=1)]}],
    "what Helm says of a registry": [{"Pulled": "example.com/web:1", "Digest": "sha256:0"}, deployment("web")],
    "a namesake of another group": [manifest("serving.knative.dev/v1", "Service", "web", spec={"template": {}})],
    "a hook under the PDB": [
        deployment("web", 2),
        pdb("web", maxUnavailable=1),
        meta(job("web", spec={"backoffLimit": 0}), annotations={"helm.sh/hook": "pre-upgrade"}),
    ],
    "a test pod": [pod("probe", owner=None, annotations={"helm.sh/hook": "test"})],
    "an operator's pods": [OPERATED, pdb("db", maxUnavailable=1)],
    "a PDB for a workload that is switched off": [deployment("web", 0), pdb("web", minAvailable=1)],
    "a PDB for a DaemonSet": [daemon_set("agent", nodeSelector={"os": "linux"}), pdb("agent", minAvailable=5)],
    "a PDB that cannot count a DaemonSet": [daemon_set("agent"), pdb("agent", maxUnavailable=1)],
    "a claim that is made elsewhere": [deployment("web", claim="shared"), pdb("web", minAvailable=1)],
    "a namespace on some objects": [meta(stateful_set("db", 3), namespace="data"), pdb("db", maxUnavailable=1)],
    "an empty resourceVersion": [meta(deployment("web"), resourceVersion="")],
    "wishes that no made-up node meets": [
        stateful_set("db", 3, spec=CLAIMING, cpu=64, nodeSelector={"disk": "ssd"}, topologySpreadConstraints=[ZONAL]),
        pdb("db", minAvailable=2),
    ],
}


@pytest.mark.parametrize("chart", SOUND.values(), ids=SOUND)
async def test_what_real_charts_hold_gives_no_finding(chart):
    done = await piped(*chart, flags=["--strict"])
    assert (deciding(done), done.status) == ([], 0)


async def test_a_label_that_a_template_writes_twice_is_read_once():
    text = yaml.safe_dump_all(STUCK).replace("      app: db\n", "      app: db\n" * 2, 1)
    assert deciding(await drainlog(None, "lint", "-f", "-", "-o", "json", stdin=text.encode())) == [NEVER]


async def test_only_a_resource_that_asks_for_pods_excuses_a_pdb_and_a_notice_says_so():
    monitor = manifest("example.com/v1", "Monitor", "db", spec={"endpoints": [{"port": "http"}]})
    definition = manifest("apiextensions.k8s.io/v1", "CustomResourceDefinition", "dbs", spec={"replicas": {}})
    budget = pdb("db", maxUnavailable=1)
    assert await found(monitor, definition, budget) == [("pdb-selects-nothing", "pdb/default/db")]
    assert "Database db" in (await piped(OPERATED, budget)).err


async def test_namespace_says_where_objects_that_name_none_go():
    chart = [meta(STUCK[0], namespace="data"), STUCK[1]]
    assert await found(*chart) == [("pdb-never-allows", "pdb/data/db")]
    assert ("pdb-selects-nothing", "pdb/shop/db") in await found(*chart, flags=["-n", "shop"])


@pytest.mark.parametrize("beside", [[], CLUSTER, [node("a")]])
@pytest.mark.parametrize("wish", [{"cpu": 99}, {"nodeSelector": {"gpu": "yes"}}, {"nodeName": "gone"}])
async def test_a_pod_that_fits_nowhere_is_judged_all_the_same(beside, wish):
    assert await found(*beside, stateful_set("db", 2, **wish), pdb("db", minAvailable=2)) == [NEVER]


async def test_a_chart_alone_is_judged_under_a_given_policy(tmp_path):
    def rules(name, action):
        return policy(
            name, podRules=[{"name": "all", "action": action}], minNodes=5, desiredNode={"matchLabels": {"a": "b"}}
        )

    given = ["--policy", saved(tmp_path / "policy.yaml", rules("web", "Evict"), rules("data", "Cooperate"))]
    for pool, expected in (("web", [NEVER]), ("data", [])):
        assert await found(stateful_set("db", nodeSelector={"pool": pool}), STUCK[1], flags=given) == expected


async def test_no_made_up_node_or_pod_is_named():
    done = await drainlog(None, "lint", "-f", "-", stdin=json.dumps(stateful_set("db")).encode())
    assert "while its only pod leaves its node." in done.out and "Affects" not in done.out
    assert done.out.endswith("0 errors and 1 warning in the manifests.\n")


@pytest.mark.parametrize("text", ["", "---\n# Source: web/templates/off.yaml\n"])
async def test_a_render_that_failed_does_not_pass(text):
    done = await drainlog(None, "lint", "-f", "-", stdin=text.encode())
    assert done.status == 2 and "hold no objects" in done.err


@pytest.mark.parametrize(
    ("bad", "complaint"),
    [
        (hpa(minReplicas="few"), "HorizontalPodAutoscaler web: spec.minReplicas"),
        (manifest("batch/v1", "CronJob", "backup", spec={"jobTemplate": 1}), "CronJob backup: spec.jobTemplate"),
        (deployment("web") | {"metadata": "web"}, "metadata"),
        (dumped(deployment("web")), "the dump has no nodes"),
    ],
)
async def test_bad_input_is_named(bad, complaint):
    done = await piped(bad)
    assert done.status == 2 and complaint in done.err


async def test_files_may_follow_one_flag_as_a_shell_gives_them(tmp_path):
    files = [saved(tmp_path / f"{n}.yaml", item) for n, item in enumerate([deployment("web"), *STUCK])]
    assert deciding(await drainlog(None, "lint", "-f", *files, "-o", "json")) == [NEVER]


async def test_a_folder_is_read_with_its_subfolders_but_not_its_hidden_ones(tmp_path):
    saved(tmp_path / "cluster.yaml", node("a"))
    saved(tmp_path / "charts/db/templates/db.yaml", *STUCK)
    saved(tmp_path / ".git/old.yaml", *STUCK)
    (tmp_path / "charts/loop").symlink_to(tmp_path)
    assert deciding(await drainlog(None, "lint", "-f", tmp_path, "-o", "json")) == [NEVER]
    assert "default/db-0" in (await drainlog(None, "plan", "-f", tmp_path, "--policy", "-", stdin=DRIFT)).out


DRIFT = json.dumps(policy(desiredNode={"matchLabels": {"image": "v2"}}, terminationGracePeriod="1h")).encode()


async def test_a_folder_of_policies_says_that_its_subfolders_are_not_in_force(tmp_path):
    saved(tmp_path / "web.yaml", policy())
    saved(tmp_path / "drafts/web.yaml", policy(expireAfter="1h"))
    done = await piped(node("a"), flags=["--policy", tmp_path])
    assert deciding(done) == [] and "drafts" in done.err


async def test_beside_a_dump_only_the_manifests_decide():
    assert (await piped(*TROUBLED)).status == (await piped(*TROUBLED, policy())).status == 1
    done = await piped(*TROUBLED, deployment("web"), flags=["--strict"])
    assert (done.status, done.json["errors"]) == (0, 0)
    assert [(each["code"], each["decides"]) for each in done.json["findings"]] == [("annotation-invalid", False)]
    assert await found(*TROUBLED, *STUCK) == [NEVER]
    text = await drainlog(None, "lint", "-f", "-", stdin=yaml.safe_dump_all([*TROUBLED, deployment("web")]).encode())
    assert "annotation-invalid" in text.out and "1 more finding" in text.out


async def test_harm_that_a_manifest_does_together_with_a_dumped_object_decides():
    status = {"expectedPods": 1, "currentHealthy": 1, "disruptionsAllowed": 1}
    cluster = [*CLUSTER, dumped(pdb("old", minAvailable=0), status=status), dumped(pdb("db", minAvailable=1))]
    assert await found(*cluster, pdb("again", "old", minAvailable=0)) == [("pdb-overlap", "deployment/default/old")]
    assert await found(*cluster, stateful_set("db")) == [NEVER]
    assert ("policy-conflict", "nodes") in await found(
        *cluster, dumped(policy()), policy("all", nodeSelector={}), two()
    )


async def test_a_changed_workload_is_judged_by_its_new_template_and_not_by_its_running_pods():
    typo = {names.DO_NOT_DISRUPT: "True"}
    assert await found(*CLUSTER, deployment("old", annotations=typo)) == [
        ("annotation-invalid", "deployment/default/old")
    ]
    running = dumped(pod("old", "a", owner="Deployment", annotations=typo))
    assert await found(*CLUSTER[:2], running, CLUSTER[3], deployment("old")) == []


@pytest.mark.parametrize("codes", ["pdb-never-allows", "zero-ready, pdb-never-allows", "zero-ready pdb-never-allows,"])
async def test_lint_ignore_counts_on_the_pdb_the_workload_or_its_template(codes):
    workload, budget = STUCK
    templated = stateful_set("db", annotations={IGNORE: codes})
    for chart in ([workload, ignoring(budget, codes)], [ignoring(workload, codes), budget], [templated, budget]):
        done = await piped(*chart)
        assert (done.status, deciding(done), done.json["ignored"]) == (0, [], 1)


async def test_lint_ignore_passes_over_nothing_else():
    other = [stateful_set("log", labels={"app": "db"}), pdb("db", minAvailable=2)]
    done = await piped(ignoring(STUCK[0], "pdb-never-allows"), *other)
    assert [each["examples"] for each in done.json["findings"]] == [["statefulset/default/log"]]
    assert await found(ignoring(STUCK[0], "zero-ready"), STUCK[1]) == [NEVER]
    assert await found(*CLUSTER, dumped(ignoring(STUCK[1], "pdb-never-allows")), *STUCK) == [NEVER]


async def test_lint_ignore_counts_on_a_dumped_node():
    cordoned = dumped(node("c", unschedulable=True))
    assert await found(*CLUSTER, cordoned) == [("bare-cordon", "node/c")]
    assert await found(*CLUSTER, ignoring(cordoned, "bare-cordon")) == []


async def test_an_unknown_code_in_lint_ignore_is_told():
    done = await piped(ignoring(deployment("web"), "zero-redy"))
    assert (done.status, deciding(done)) == (1, [("annotation-invalid", "deployment/default/web")])
    assert done.json["findings"][0]["fix"] == 'Write "zero-ready".'


@pytest.mark.parametrize("command", ["lint", "plan"])
@pytest.mark.parametrize("workload", [stateful_set("db"), deployment("db"), daemon_set("db"), job("db")])
async def test_a_dump_that_lacks_pods_gets_none_made_up(command, workload):
    done = await piped(policy(expireAfter="0s"), dumped(node("a")), dumped(workload), command=command)
    assert "the dump has no pods" in done.err
    assert (done.json["pods"] if command == "lint" else len(done.json["nodes"][0]["pods"])) == 0


async def test_what_has_no_date_is_new():
    done = await piped(policy(expireAfter="1h"), node("a"), command="plan")
    assert (done.json["nodes"][0]["verdict"], done.json["nodes"][0]["reason"]) == ("stays", None)
    unready = pod("web", "a", status={"conditions": [{"type": "Ready", "status": "False"}]})
    assert await found(node("a"), unready, meta(unready, name="too"), pdb("web", maxUnavailable=1)) == []
    timed = pod("web", "a", annotations={names.DO_NOT_DISRUPT: "1h"})
    drifting = json.loads(DRIFT), node("a"), node("b", labels={"image": "v2"})
    assert (await piped(*drifting, timed, command="plan")).json["nodes"][0]["pods"][0]["fate"] == "held"


async def test_a_runner_under_a_pdb_is_to_be_awaited_and_not_left_to_an_operator():
    runner = pod("ci", "a", owner="Runner", restartPolicy="Never")
    rules = policy(podRules=[{"name": "rest", "action": "Evict"}])
    [finding] = (await piped(rules, node("a"), runner, pdb("ci", maxUnavailable=0))).json["findings"]
    assert "WaitCompleted" in finding["fix"] and "Cooperate" not in finding["fix"]


async def test_a_runner_that_the_default_already_awaits_needs_no_advice(simulate):
    runner = pod("ci", "a", owner="Runner", restartPolicy="Never", run_for="20m")
    cluster = [policy(podRules=[{"name": "rest", "action": "Surge"}]), node("a"), runner, pdb("ci", maxUnavailable=0)]
    assert await found(*cluster) == []
    run = simulate(cluster, drain("1m", "a", terminate=True), duration="30m")
    assert "a" not in run.nodes and not run.actions(pod="ci")


async def test_a_second_replica_is_not_advised_on_a_disk_for_one_node():
    disk = manifest("v1", "PersistentVolumeClaim", "data", spec={"accessModes": ["ReadWriteOnce"]})
    for strategy in (None, "Recreate"):
        [finding] = (await piped(disk, deployment("wiki", claim="data", strategy=strategy))).json["findings"]
        assert finding["fix"].startswith("Move its data to a ReadWriteMany claim")


async def test_offerings_excuse_an_empty_pool_only_if_something_can_launch_them():
    def selecting(**spec):
        return found(node("a"), policy("wbe", offerings=[offering()], **spec))

    for provider in ({}, {"provider": {"type": "DeleteNode"}}):
        assert await selecting(**provider) == [("policy-selects-nothing", "disruptionpolicy/wbe")]
    assert await selecting(provider={"type": "Karpenter"}) == []


@pytest.mark.parametrize(("provider", "told"), [(None, True), ("DeleteNode", False), ("ClusterAPI", False)])
async def test_a_roll_with_no_provider_is_warned_of_and_its_rehearsal_says_what_it_assumes(provider, told):
    rules = policy(desiredNode={"matchLabels": {"image": "v2"}}, provider=provider and {"type": provider})
    cluster = [rules, node("a", labels={"image": "v1"})]
    assert await found(*cluster) == [("no-provider", "disruptionpolicy/web")] * told
    rehearsal = await drainlog(None, "simulate", "-", stdin=yaml.safe_dump_all(cluster).encode())
    assert ("assumes a provider" in rehearsal.err) == told


async def test_undated_pods_are_relied_on_and_no_wait_for_quiet_expires_their_node():
    pods = [pod(f"web-{name}", name, app="web", owner="Deployment") for name in "ab"]
    done = await piped(json.loads(DRIFT), node("a"), node("b", labels={"image": "v2"}), *pods, command="plan")
    assert [each["fate"] for each in done.json["nodes"][0]["pods"]] == ["evict"]
    done = await piped(policy(expireAfter="1h", consolidateAfter="2h"), node("a"), command="plan")
    assert done.json["nodes"][0]["reason"] != "Expired"


async def test_a_changed_stateful_set_runs_under_the_names_of_its_dumped_pods():
    cluster = [*CLUSTER[:2], dumped(stateful_set("db")), dumped(pod("db-0", "a", app="db", owner="StatefulSet"))]
    done = await piped(*cluster, *STUCK)
    assert (deciding(done), done.err) == ([NEVER], "")


async def test_a_scenario_is_no_manifest_and_a_custom_node_is_no_node():
    assert (await piped(*TROUBLED, manifest("drainlog.dev/v1alpha1", "Scenario", "day"))).status == 1
    assert (await piped(manifest("storage.example/v1", "Node", "disk"), *STUCK)).json["nodes"] == 0


async def test_an_autoscaler_whose_target_is_not_there_gets_a_notice():
    assert "deployment/default/web, which is not in the files" in (await piped(hpa(), two("wbe"))).err
    assert (await piped(hpa(), two())).err == ""


async def test_namespace_is_no_filter_on_a_cluster():
    done = await drainlog(None, "lint", "-n", "shop")
    assert done.status == 2 and "--namespace is only for manifests" in done.err


@pytest.mark.parametrize("window", ["0 2 * * *", "0 25 * * * 4h", "0 2 * * * 4h Europe/Olso", "nightly", ""])
async def test_a_malformed_window_is_an_error(window):
    done = await piped(deployment("web", 2, annotations={names.DISRUPT_WINDOW: window}))
    assert (done.status, deciding(done)) == (1, [("annotation-invalid", "deployment/default/web")])


async def test_a_window_is_judged_alike_at_any_hour():
    window = {names.DISRUPT_WINDOW: "0 2 * * * 4h"}
    chart = [
        stateful_set("db", annotations=window),
        deployment("web", annotations=window | {names.ON_DRAIN: "WaitCompleted"}),
    ]
    for hour in (3, 12):
        text = yaml.safe_dump_all(chart).encode()
        done = await drainlog(None, "lint", "-f", "-", "-o", "json", stdin=text, now=START + hours(hour))
        assert deciding(done) == [("never-completes", "deployment/default/web")]
