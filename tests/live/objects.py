"""Manifests that a real API server accepts."""

EVICT = {"drainlog.dev/on-drain": "Evict"}


def spec(grace=30, **more):
    return {"terminationGracePeriodSeconds": grace, "containers": [{"name": "main", "image": "app"}], **more}


def pod(name, node, annotations=None, **more):
    """A pod with no owner. It asks to be evicted, or a drain would wait for it to complete."""
    metadata = {"name": name, "labels": {"app": name}, "annotations": EVICT | (annotations or {})}
    return {"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": spec(nodeName=node, **more)}


def workload(name, kind="Deployment", replicas=1, annotations=None, **more):
    template = {"metadata": {"labels": {"app": name}, "annotations": annotations or {}}, "spec": spec(**more)}
    body = {"selector": {"matchLabels": {"app": name}}, "template": template}
    body |= {} if kind == "DaemonSet" else {"replicas": replicas}
    return {"apiVersion": "apps/v1", "kind": kind, "metadata": {"name": name}, "spec": body}


def pdb(name, **limit):
    body = {"selector": {"matchLabels": {"app": name}}, **(limit or {"minAvailable": 1})}
    return {"apiVersion": "policy/v1", "kind": "PodDisruptionBudget", "metadata": {"name": name}, "spec": body}


def policy(name="web", **fields):
    body = {**({} if "nodePool" in fields else {"nodeSelector": {"matchLabels": {"pool": name}}}), **fields}
    return {"apiVersion": "drainlog.dev/v1alpha1", "kind": "DisruptionPolicy", "metadata": {"name": name}, "spec": body}
