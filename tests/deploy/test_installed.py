"""The manifests on the real control plane. No container runs there, so `serve` runs here as the pod's account."""

import json

import yaml

from deploy.render import MANIFESTS
from drainlog.runtime import presence
from tests.deploy.shipped import MANUAL, PANEL_QUERIES, RULES, metrics_in, one
from tests.live.harness import NODES, PODS, running
from tests.live.objects import pdb, policy, workload

ACCOUNT = "system:serviceaccount:drainlog:drainlog"
OWN_PODS = "/api/v1/namespaces/drainlog/pods"
HOLD = "drainlog.dev/hold"
HOOK = "hook.drainlog.dev/backup"


async def install(cluster, objects):
    """Adds the user `chart` to the cluster. The namespace admits only pods that meet the restricted standard."""
    labels = {"pod-security.kubernetes.io/enforce": "restricted"}
    await cluster.apply({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": "drainlog", "labels": labels}})
    await cluster.apply(*objects)
    issued = await cluster.request("POST", "/api/v1/namespaces/drainlog/serviceaccounts/drainlog/token", {})
    cluster.tokens["chart"] = token = issued.ok()["status"]["token"]
    config = json.loads(cluster.kubeconfig().read_text())
    config["users"][0]["user"] = {"token": token}
    cluster.kubeconfig("chart").write_text(json.dumps(config))


async def serve_as_the_pod(drainlog, objects):
    [container] = one(objects, "Deployment")["spec"]["template"]["spec"]["containers"]
    env = {variable["name"]: variable["value"] for variable in container["env"] if "value" in variable}
    flags = [*container["args"][1:], "--listen", "127.0.0.1:0"]  # the last --listen counts
    return await drainlog.serve(mode=None, user="chart", env=env, flags=flags)


async def as_kubelet(cluster, method, path, body):
    headers = {
        "Authorization": f"Bearer {cluster.tokens['admin']}",
        "Impersonate-User": "system:node:a",
        "Impersonate-Group": "system:nodes",
        "Content-Type": "application/merge-patch+json" if method == "PATCH" else "application/json",
    }
    async with cluster.http.request(method, cluster.url + path, data=json.dumps(body), headers=headers) as reply:
        answer = await reply.text()
    return "ok" if reply.ok else "denied" if reply.status == 403 and "a kubelet may not" in answer else answer


async def test_the_plain_manifests_only_read_and_keep_kubelets_off_the_annotations(cluster, drainlog):
    async def register(annotations):
        node = {"metadata": {"name": "new", "annotations": annotations}}
        return await as_kubelet(cluster, "POST", f"{NODES}?dryRun=All", node)

    async def annotate(path, annotations):
        patch = {"metadata": {"annotations": annotations}}
        return await as_kubelet(cluster, "PATCH", f"{NODES}/{path}?dryRun=All", patch)

    async def in_force():
        return await register({HOLD: "true"}) == "denied"

    group = "rbac.authorization.k8s.io"
    kubelets = {
        "apiVersion": f"{group}/v1",
        "kind": "ClusterRoleBinding",
        "metadata": {"name": "kubelets"},
        "roleRef": {"apiGroup": group, "kind": "ClusterRole", "name": "system:node"},
        "subjects": [{"apiGroup": group, "kind": "Group", "name": "system:nodes"}],
    }
    objects = list(yaml.load_all(MANIFESTS.read_text(), yaml.CSafeLoader))
    await install(cluster, [*objects, kubelets])
    await cluster.add_node("a", annotations={HOLD: "true"})
    await cluster.add_node("bare")
    await cluster.wait_for(in_force)

    assert [await register(None), await register({"team": "a"})] == ["ok", "ok"]
    for path in ("a", "a/status"):
        for change in ({"drainlog.dev/drain": "true"}, {HOOK: "true"}, {HOLD: "false"}, {HOLD: None}, None):
            assert await annotate(path, change) == "denied", (path, change)
        assert await annotate(path, {"team": "a"}) == "ok"
    assert [await annotate("bare/status", each) for each in ({HOLD: "true"}, None)] == ["denied", "ok"]
    await cluster.patch(f"{NODES}/a", {"metadata": {"annotations": {HOLD: None}}})  # people still may

    await (await serve_as_the_pod(drainlog, objects)).stop()
    assert {entry["verb"] for entry in cluster.audit(ACCOUNT)} == {"get", "list", "watch"}
    assert [entry for entry in cluster.audit(ACCOUNT) if entry["code"] == 403] == []
    for method, path in (
        ("PATCH", f"{NODES}/a"),
        ("DELETE", f"{NODES}/a"),
        ("DELETE", f"{PODS}/api"),
        ("POST", f"{PODS}/api/eviction"),
        ("POST", "/api/v1/namespaces/default/events"),
        ("GET", "/api/v1/namespaces/drainlog/secrets"),
    ):
        assert (await cluster.request(method, path, {}, user="chart")).status == 403, (method, path)


async def test_the_charts_account_drains_the_node_that_both_replicas_are_on(cluster, drainlog, render):
    async def replicas_on(node):
        pods = (await cluster.get(OWN_PODS))["items"]
        return [(pod["spec"].get("nodeName"), pod["status"]["phase"]) for pod in pods] == [(node, "Running")] * 2

    def web(grace):
        hooks = [{"name": "backup", "before": "Drain", "timeout": "1s"}]
        return policy(expireAfter="1s", terminationGracePeriod=grace, provider={"type": "DeleteNode"}, hooks=hooks)

    stop_at_once = {"sim.drainlog.dev/stop-after": "0s"}
    objects = render(mode="manage", rbac={"deleteNodes": True}, podAnnotations=stop_at_once)
    await cluster.add_node("a", {"pool": "web"})
    await cluster.apply(workload("api", grace=1), pdb("api"))
    await running(cluster, 1)
    await install(cluster, objects)
    await cluster.wait_for(lambda: replicas_on("a"), 60)
    await cluster.add_node("b")
    replica = await serve_as_the_pod(drainlog, objects)

    await cluster.apply(web("1h"))
    await cluster.wait_for(lambda: replicas_on("b"), 60)
    await cluster.wait_for(lambda: replica.metric("drainlog_log_bytes"))
    samples = [line for line in (await replica.get("/metrics"))[1].splitlines() if not line.startswith("#")]
    await cluster.apply(web("2s"))
    drain = await drainlog.ended("a")
    await cluster.wait_for(lambda: cluster.get(presence.LEASE.path))
    await replica.stop()

    assert (drain["phase"], drain["evicted"], drain["forced"]) == ("Done", 2, 1)
    assert await cluster.get(f"{NODES}/a") is None
    sent = cluster.audit(ACCOUNT)
    assert [entry for entry in sent if entry["code"] == 403] == []
    written = [e["body"]["metadata"].get("annotations", {}) for e in sent if e["verb"] == "patch" and e["code"] == 200]
    assert [notes[HOOK] for notes in written if HOOK in notes] == ["true", None]
    # Every write that the role allows was used.
    assert {(e["verb"], e["resource"], e["subresource"]) for e in sent if e["body"]} == {
        ("evict", "pods", "eviction"),
        ("delete", "pods", None),
        ("create", "events", None),
        ("update", "leases", None),
        ("patch", "disruptionpolicies", "status"),
        ("patch", "nodes", None),
        ("patch", "nodes", "status"),
        ("delete", "nodes", None),
    }

    exported = metrics_in(*samples)
    assert metrics_in(*PANEL_QUERIES, *(rule["expr"] for rule in RULES)) <= exported
    families = {name for name in exported if not name.endswith(("_created", "_bucket", "_sum", "_count"))}
    assert metrics_in(MANUAL) == families | {"drainlog_commit_seconds"}
