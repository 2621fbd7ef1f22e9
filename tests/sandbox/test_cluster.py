import time

PODS = "/api/v1/namespaces/default/pods"
CONTAINERS = [{"name": "main", "image": "none"}]


def manifest(api_version, kind, name, metadata=None, **fields):
    return {"apiVersion": api_version, "kind": kind, "metadata": {"name": name, **(metadata or {})}, **fields}


def pod(name, **steering):
    annotations = {"sim.drainlog.dev/" + key.replace("_", "-"): value for key, value in steering.items()}
    return manifest("v1", "Pod", name, {"annotations": annotations}, spec={"containers": CONTAINERS})


def web(namespace="default"):
    labels, where = {"app": "web"}, {"namespace": namespace}
    selector = {"selector": {"matchLabels": labels}}
    template = {"metadata": {"labels": labels}, "spec": {"containers": CONTAINERS}}
    return (
        manifest("apps/v1", "Deployment", "web", where, spec={"replicas": 2, "template": template, **selector}),
        manifest("policy/v1", "PodDisruptionBudget", "web", where, spec={"minAvailable": 2, **selector}),
    )


async def reaches(cluster, name, phase):
    async def probe():
        found = await cluster.get(f"{PODS}/{name}")
        return (found["status"]["phase"] if found else "Gone") == phase

    await cluster.wait_for(probe, what=f"{name} {phase}")


async def test_a_budget_refuses_an_eviction_and_the_audit_log_shows_it(cluster):
    taint = {"key": "slow", "effect": "PreferNoSchedule"}
    node = await cluster.add_node("a", taints=[taint], allocatable={"cpu": "2"}, provider_id="sandbox://a")
    assert node["spec"] == {"taints": [taint], "providerID": "sandbox://a"}
    assert node["status"]["allocatable"] == {"cpu": "2", "memory": "16Gi", "pods": "110"}
    await cluster.apply(*web())

    async def healthy():
        budget = await cluster.get("/apis/policy/v1/namespaces/default/poddisruptionbudgets/web")
        return budget["status"]["currentHealthy"] == 2

    await cluster.wait_for(healthy)
    name = (await cluster.get(PODS))["items"][0]["metadata"]["name"]
    reply = await cluster.request(
        "POST", f"{PODS}/{name}/eviction", manifest("policy/v1", "Eviction", name), user="drainlog"
    )
    assert reply.status == 429
    note = manifest("v1", "ConfigMap", "note", data={"a": "b"})
    for user in ("drainlog", "limited"):
        await cluster.request("POST", "/api/v1/namespaces/default/configmaps", note, user=user)

    async def refused():
        return cluster.audit("limited")

    assert [entry["code"] for entry in await cluster.wait_for(refused)] == [403]
    evict, create = cluster.audit("drainlog")
    assert (evict["verb"], evict["name"], evict["code"]) == ("evict", name, 429)
    assert (create["resource"], create["body"]["data"]) == ("configmaps", {"a": "b"})


async def test_annotations_steer_the_kubelet(cluster):
    await cluster.add_node("a")
    await cluster.apply(
        pod("unborn", start_after="Never"),
        pod("manual", manual_status=""),
        pod("job", run_for="100ms"),
        pod("quick", stop_after="0s"),
        pod("stuck", stop_after="Never"),
        pod("slow"),
        pod("firm"),
    )
    for name in ("quick", "stuck", "slow", "firm"):
        await reaches(cluster, name, "Running")
    await cluster.delete(f"{PODS}/stuck", grace_seconds=1)
    await cluster.delete(f"{PODS}/firm", grace_seconds=600)
    await cluster.delete(f"{PODS}/firm", grace_seconds=1)  # a kubelet keeps to the first
    await cluster.delete(f"{PODS}/quick", grace_seconds=600)
    await reaches(cluster, "quick", "Gone")
    asked = time.monotonic()
    await cluster.delete(f"{PODS}/slow", grace_seconds=2)
    await reaches(cluster, "slow", "Gone")
    assert time.monotonic() - asked >= 1
    await reaches(cluster, "job", "Succeeded")
    left = {item["metadata"]["name"]: item["status"] for item in (await cluster.get(PODS))["items"]}
    assert {name: (status["phase"], "startTime" in status) for name, status in left.items()} == {
        "unborn": ("Pending", True),
        "manual": ("Pending", False),
        "job": ("Succeeded", True),
        "stuck": ("Running", True),
        "firm": ("Running", True),
    }


async def test_a_silenced_node_starts_nothing_while_others_outlive_an_api_server_restart(cluster):
    for name in ("silent", "alive"):
        await cluster.add_node(name)
    cluster.silence("silent")
    await cluster.restart_apiserver()
    for name in ("silent", "alive"):
        await cluster.apply(manifest("v1", "Pod", name, spec={"containers": CONTAINERS, "nodeName": name}))
    await reaches(cluster, "alive", "Running")
    assert (await cluster.get(f"{PODS}/silent"))["status"]["phase"] == "Pending"

    # The next test must not meet a scheduler whose watches are still backing off.
    scheduler = cluster._processes.pid("kube-scheduler")
    await cluster.reset()
    assert cluster._processes.pid("kube-scheduler") != scheduler


async def test_reset_removes_what_a_test_made(cluster):
    held = {"finalizers": ["example.com/hold"]}
    schema = {"openAPIV3Schema": {"type": "object"}}
    definition = {
        "group": "example.com",
        "scope": "Cluster",
        "names": {"kind": "Widget", "plural": "widgets"},
        "versions": [{"name": "v1", "served": True, "storage": True, "schema": schema}],
    }
    claim = {"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1Gi"}}}
    refuse_deletes = {
        "name": "refuse.example.com",
        "clientConfig": {"url": f"{cluster.url}/no-webhook"},
        "rules": [{"apiGroups": [""], "apiVersions": ["v1"], "operations": ["DELETE"], "resources": ["pods"]}],
        "sideEffects": "None",
        "admissionReviewVersions": ["v1"],
    }
    await cluster.add_node("a")
    await cluster.apply(
        manifest("v1", "Namespace", "shop"),
        *web("shop"),
        manifest("v1", "Pod", "held", held, spec={"containers": CONTAINERS}),
        manifest("v1", "PersistentVolumeClaim", "disk", spec=claim),
        manifest("apiextensions.k8s.io/v1", "CustomResourceDefinition", "widgets.example.com", spec=definition),
        manifest("example.com/v1", "Widget", "held", held),
        manifest("admissionregistration.k8s.io/v1", "ValidatingWebhookConfiguration", "no", webhooks=[refuse_deletes]),
    )
    await reaches(cluster, "held", "Running")
    assert cluster.audit()

    await cluster.reset()

    assert cluster.audit("kubelet") == cluster.audit("admin") == []
    assert await cluster.get("/api/v1/namespaces/shop") is None
    for path in (
        "/api/v1/pods",
        "/api/v1/nodes",
        "/api/v1/persistentvolumeclaims",
        "/apis/apps/v1/replicasets",
        "/apis/policy/v1/poddisruptionbudgets",
        "/apis/apiextensions.k8s.io/v1/customresourcedefinitions",
        "/apis/admissionregistration.k8s.io/v1/validatingwebhookconfigurations",
    ):
        assert (await cluster.get(path))["items"] == [], path
