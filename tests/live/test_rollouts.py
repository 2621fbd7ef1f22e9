"""The how-tos "Upgrade a pool" and "Patch and reboot nodes", with the policies that they show."""

import asyncio
import json
import os
import signal
import sys

import pytest
import yaml

from drainlog.manifests.crd import policy_crd
from drainlog.runtime import presence
from tests import recorded
from tests.live.harness import COMMAND, NODES, PODS, run, running, tainted
from tests.live.inside import inside
from tests.live.objects import policy, spec, workload
from tests.live.roll import QUICK, ZONE, check_rolled, finish, held_by, serving_workloads
from tests.live.test_surge import START_AFTER, start
from tests.machines import machine_service
from tests.test_manual import ROOT, blocks

WEB = "/apis/drainlog.dev/v1alpha1/disruptionpolicies/web"
KUBE_SYSTEM = "/api/v1/namespaces/kube-system"
HOOK, MAINTENANCE, PAUSED = "hook.drainlog.dev/backup", "drainlog.dev/maintenance", "drainlog.dev/paused"
RESUMED = "drainlog.dev/resumed"


def documented(page):
    manifest = yaml.safe_load(blocks(ROOT / "docs" / page, "yaml")[0])
    manifest["spec"]["minDrainTime"] = "0s"
    return manifest


async def annotations(cluster, path):
    return (await cluster.get(path))["metadata"].get("annotations", {})


def rolled_out(status):
    return any(c["type"] == "RolledOut" and c["status"] == "True" for c in status.get("conditions", ()))


async def test_a_pool_is_upgraded_zone_by_zone_through_a_pause_and_a_failover(cluster, drainlog):
    async def status_with(check):
        async def found():
            status = (await cluster.get(WEB)).get("status", {})
            return check(status) and status

        return await cluster.wait_for(found, 90)

    common = {"pool": "web", "image": "v1", "node.kubernetes.io/instance-type": "small"}
    await cluster.apply(policy_crd())
    zones = {f"{zone}{i}": zone for zone in "abc" for i in range(3)}
    await asyncio.gather(*(cluster.add_node(name, common | {ZONE: zone}) for name, zone in zones.items()))
    async with serving_workloads(cluster, "abc") as batch, machine_service(cluster) as machines:
        web = documented("upgrade-a-pool.md")
        web["spec"]["provider"]["url"], web["spec"]["rollout"]["soak"] = machines.url, "1s"
        leader = await drainlog.serve()
        standby = await drainlog.serve(until=None)
        await cluster.apply(web)
        await held_by(drainlog, batch)
        paused = await drainlog("pause", "web")
        assert (paused.status, paused.out.split(",")[0]) == (0, "Policy web is paused"), paused.err
        await standby.until("standing by")
        await leader.stop(signal.SIGKILL)
        await standby.until("leading")
        await finish(cluster, batch)
        await status_with(lambda status: status["paused"] and status["rollout"]["stage"] == "Paused")
        assert await standby.metric('drainlog_paused{policy="DisruptionPolicy/web"}') == 1
        refused = await drainlog("drain", batch["spec"]["nodeName"])
        assert refused.status == 1 and "it is paused" in refused.err
        assert await cluster.get(f"{NODES}/{batch['spec']['nodeName']}")
        assert (await drainlog("resume", "web")).status == 0
        status = await status_with(rolled_out)

    assert (status["rollout"]["done"], status["paused"]) == (9, False)
    reports = [entry["body"]["status"] for entry in drainlog.sent("patch", "disruptionpolicies")]
    assert all((report["rollout"] or {}).get("done") == 9 for report in reports if rolled_out(report))
    await check_rolled(drainlog, zones, batch)
    await drainlog.replays_exactly()


async def test_nodes_are_patched_one_by_one_and_a_failure_or_ctrl_c_stops_there(cluster, drainlog, tmp_path):
    async def answer_hook():
        """Waits for a hook, checks that nothing has left its node, and removes it."""

        async def hooked():
            return [name for name in "abc" if HOOK in await annotations(cluster, f"{NODES}/{name}")]

        [name] = await cluster.wait_for(hooked, 60)
        await drainlog.rows("SELECT FROM blockers WHERE node = $1 AND kind = 'hook' AND until IS NULL", name)
        await cluster.patch(f"{NODES}/{name}", {"metadata": {"annotations": {HOOK: None}}})
        return name

    async def asked():
        return [name for name in "abc" if MAINTENANCE in await annotations(cluster, f"{NODES}/{name}")]

    for name, zone in zip("abc", "xyx", strict=True):
        await cluster.add_node(name, {"pool": "web", ZONE: zone})
    await cluster.apply(workload("api", replicas=3, annotations=QUICK))
    await running(cluster, 3)
    await drainlog.serve(documented("patch-and-reboot.md"))
    patched = tmp_path / "patched; $NODE"  # a shell would take this name apart
    script = "import os, sys; print(os.environ['NODE'], file=open(sys.argv[1], 'a')); sys.exit(int(sys.argv[2]))"

    def maintain(status):
        command = [sys.executable, "-c", script, patched, status]
        return asyncio.create_task(drainlog("maintain", "-l", "pool=web", "--deadline", "30m", "--", *command))

    failing = maintain(7)
    first = await answer_hook()
    failed = await failing
    assert failed.status == 1 and f"exited with 7 for {first}" in failed.err and f"Still drained: {first}" in failed.err
    assert await asked() == [first]

    waiting = [sys.executable, "-c", "import signal; print('patching', flush=True); signal.pause()"]
    pipes = {"stdout": asyncio.subprocess.PIPE, "stderr": asyncio.subprocess.PIPE}
    pipes["preexec_fn"] = lambda: signal.signal(signal.SIGINT, signal.SIG_DFL)  # a background job inherits it ignored
    process = await asyncio.create_subprocess_exec(
        *COMMAND, "maintain", *"abc", "--", *waiting, env=os.environ | drainlog.env, **pipes
    )
    try:
        await asyncio.wait_for(process.stdout.readuntil(b"patching"), 60)
    finally:
        process.send_signal(signal.SIGINT)
    _, said = await process.communicate()
    assert process.returncode == 130 and f"Still drained: {first}" in said.decode() and b"Withdrawn: " in said
    assert await asked() == [first]

    succeeding = maintain(0)
    order = [first, await answer_hook(), await answer_hook()]
    result = await succeeding
    assert result.status == 0 and "Maintenance is done on 3 nodes" in result.out, result.err
    assert patched.read_text().split() == [first, *order] and order[1] != "b"  # the zone of a and c goes together
    for name in "abc":
        await tainted(cluster, name, False)
    assert await asked() == []
    drains = await drainlog.sql("SELECT node, reason, phase, end_cause FROM disruptions ORDER BY id")
    assert [tuple(drain.values()) for drain in drains] == [(name, "Maintenance", "Done", "returned") for name in order]
    await drainlog.replays_exactly()


async def requests_on(cluster):
    nodes = (await cluster.get(NODES))["items"]
    return {key for node in nodes for key in node["metadata"].get("annotations", {}) if "drainlog.dev/maint" in key}


async def test_maintain_fails_while_a_pod_is_missing_until_it_is_back_or_written_off(cluster, drainlog, tmp_path):
    def maintain(*nodes):
        return drainlog("maintain", *nodes, "--", "sh", "-c", 'echo "$NODE" >> "$0"', tmp_path / "patched")

    await cluster.add_node("a", {"pool": "web", "disk": "fast"})
    await cluster.add_node("b", {"pool": "web"})
    await cluster.apply(workload("api", grace=1, annotations={START_AFTER: "Never"}, nodeSelector={"disk": "fast"}))
    await start(cluster, "api", 1)
    await running(cluster, 1)
    await drainlog.serve(policy(budgets=[{"nodes": 1}], minDrainTime="0s"), flags=["--stuck-after", "6s"])

    for nodes in ("ab", "a"):  # the second goes back, past the budget, and mends nothing
        failed = await maintain(*nodes)
        assert failed.status == 1 and "not back since the maintenance of a: default/api-" in failed.err, failed
        assert await requests_on(cluster) == set()
    resumed = await drainlog("resume", "web")
    assert (resumed.status, "no longer waits for 1 missing pod" in resumed.out) == (0, True), resumed
    assert (await maintain("b")).status == 0
    assert (tmp_path / "patched").read_text().split() == ["a", "a", "b"]


async def test_a_job_does_its_own_node_last_and_its_retry_finishes_after_the_reboot(cluster, drainlog, tmp_path):
    role = yaml.safe_load(blocks(ROOT / "docs/patch-and-reboot.md", "yaml")[1])
    binding = {"apiVersion": role["apiVersion"], "kind": "ClusterRoleBinding", "metadata": role["metadata"]}
    binding["roleRef"] = {"kind": "ClusterRole", **role["metadata"]}
    binding["subjects"] = [{"kind": "ServiceAccount", "name": "patch", "namespace": "default"}]
    job = {"template": {"spec": spec(restartPolicy="OnFailure", serviceAccountName="patch")}}
    await cluster.add_node("a", {"pool": "web"})
    await cluster.apply(role, binding, {"apiVersion": "v1", "kind": "ServiceAccount", "metadata": {"name": "patch"}})
    await cluster.apply({"apiVersion": "batch/v1", "kind": "Job", "metadata": {"name": "patch"}, "spec": job})
    [pod] = await running(cluster, 1)
    await cluster.add_node("b", {"pool": "web"})
    bound = {"spec": {"boundObjectRef": {"apiVersion": "v1", "kind": "Pod", "name": pod["metadata"]["name"]}}}
    issued = await cluster.request("POST", "/api/v1/namespaces/default/serviceaccounts/patch/token", bound)
    config = json.loads(cluster.kubeconfig().read_text())
    config["users"][0]["user"] = {"token": issued.ok()["status"]["token"]}
    env = {"DRAINLOG_KUBECONFIG": str(drainlog.write("job", config))}
    await drainlog.serve(policy(minDrainTime="0s", budgets=[{"nodes": 2}]))
    reboot = 'echo "$NODE" >> "$0"; [ "$NODE" = b ] || kill -KILL "$PPID"'  # its parent is the `maintain` started here
    arguments = "maintain", "-l", "pool=web", "--", "sh", "-c", reboot, tmp_path / "patched"

    first = await run(*arguments, env=env)
    assert first.status == -signal.SIGKILL, first
    await cluster.patch(f"{NODES}/a/status", {"status": {"nodeInfo": {"bootID": "second"}}})
    retry = await run(*arguments, env=env)

    assert retry.status == 0 and "Maintenance is done on 2 nodes" in retry.out, retry
    assert (tmp_path / "patched").read_text().split() == ["b", "a"]
    assert "deletionTimestamp" not in (await cluster.get(f"{PODS}/{pod['metadata']['name']}"))["metadata"]
    assert await requests_on(cluster) == set()
    await tainted(cluster, "a", False)


async def test_what_cannot_be_done_is_named_and_leaves_no_request(cluster, drainlog, monkeypatch):
    async def says(status, text, *arguments):
        result = await recorded.drainlog(None, *arguments)  # with no database
        assert result.status == status and text in result.out + result.err, result

    monkeypatch.setenv("DRAINLOG_KUBECONFIG", str(cluster.kubeconfig()))
    monkeypatch.setattr(presence, "RENEW_SECONDS", 0.1)
    await cluster.add_node("a", {"pool": "web"})
    await says(2, "no node matches 'pool=wbe'", "maintain", "-l", "pool=wbe")
    await says(2, "no node named 'b'", "maintain", "a", "b")
    await says(2, "no command './nothing'", "maintain", "a", "--", "./nothing")
    assert [entry for entry in cluster.audit("admin") if entry["resource"] == "nodes"] == []
    await says(2, "needs a command after `--`", "maintain", "a")
    await says(3, "no leader confirmed", "pause", "--pickup", "100ms")
    assert MAINTENANCE not in await annotations(cluster, f"{NODES}/a")

    async with inside(drainlog, policy(), policy("frozen", paused=True)) as serve:
        await serve.acts()
        await says(2, "no policy named 'wbe', so nothing was paused. It knows: frozen, web", "pause", "wbe")
        await says(1, "web stays paused: everything is paused", "resume", "web")
        assert (await annotations(cluster, KUBE_SYSTEM))[PAUSED] == "*"
        await says(2, "no policy named 'wbe', so nothing was resumed", "resume", "wbe")
        assert (await annotations(cluster, KUBE_SYSTEM))[RESUMED].count("=") == 1
        await says(1, "frozen stays paused: it has paused: true", "resume")
        assert PAUSED not in await annotations(cluster, KUBE_SYSTEM)


@pytest.fixture(autouse=True)
async def no_pause_left(cluster):
    """A reset removes objects, and kube-system stays."""
    yield
    await cluster.patch(KUBE_SYSTEM, {"metadata": {"annotations": {PAUSED: None, RESUMED: None}}})
