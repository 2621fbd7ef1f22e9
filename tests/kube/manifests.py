"""Small objects for a real API server."""

PODS = "/api/v1/namespaces/default/pods"


def pod(name, node="", **spec):
    """With no node, nothing schedules it and so nothing changes it."""
    spec = {"nodeName": node, "schedulerName": "none", "containers": [{"name": "main", "image": "app"}], **spec}
    return {"apiVersion": "v1", "kind": "Pod", "metadata": {"name": name, "labels": {"app": name}}, "spec": spec}


async def create(cluster, manifest):
    return (await cluster.request("POST", PODS, manifest)).ok()["metadata"]["uid"]


def grant(group, resource, *verbs):
    """Gives the user `limited` one rule."""
    rbac = "rbac.authorization.k8s.io"
    head = {"apiVersion": f"{rbac}/v1", "metadata": {"name": f"test-{resource}"}}
    role = {"apiGroup": rbac, "kind": "ClusterRole", "name": f"test-{resource}"}
    return (
        {**head, "kind": "ClusterRole", "rules": [{"apiGroups": [group], "resources": [resource], "verbs": verbs}]},
        {**head, "kind": "ClusterRoleBinding", "roleRef": role, "subjects": [{"kind": "User", "name": "limited"}]},
    )


POLICY = {
    "apiVersion": "drainlog.dev/v1alpha1",
    "kind": "DisruptionPolicy",
    "metadata": {"name": "web"},
    "spec": {"nodeSelector": {"matchLabels": {"pool": "web"}}},
}
