"""Nodes and 8 KB pods as an API server sends them, made on demand from a number and a stage of life."""

import json
from enum import IntEnum

PODS_PER_NODE = 30
REPLICAS = 15
CREATED = "2026-01-05T00:00:00Z"
NAMESPACE = "apps"  # one for all is the hard case for matching
HELD = "held"  # the app of the pods that a PDB never lets go


class Stage(IntEnum):
    PENDING = 0  # reached by iterating
    BOUND = 1
    STARTING = 2
    READY = 3
    TERMINATING = 4
    STOPPED = 5


def helm_labels(app: str) -> dict[str, str]:
    """What a chart's selectors have. All but one are the same for every release."""
    return {
        f"app.kubernetes.io/{key}": value
        for key, value in (("component", "server"), ("instance", app), ("name", "service"))
    }


def _fields(manager: str, paths: int) -> dict[str, object]:
    fields = {f'k:{{"name":"FIELD_{n}"}}': {".": {}, "f:name": {}, "f:value": {}} for n in range(paths)}
    return {
        "manager": manager,
        "operation": "Update",
        "apiVersion": "v1",
        "time": CREATED,
        "fieldsV1": {"f:spec": fields},
    }


def _container(name: str, cpu: str) -> dict[str, object]:
    return {
        "name": name,
        "image": f"registry.example/team/{name}:2026.01.05-4f9c2d1",
        "env": [{"name": f"SETTING_{n}", "value": f"value-of-setting-{n}"} for n in range(8)],
        "ports": [{"name": "http", "containerPort": 8080, "protocol": "TCP"}],
        "resources": {"requests": {"cpu": cpu, "memory": "512Mi"}, "limits": {"memory": "1Gi"}},
        "readinessProbe": {"httpGet": {"path": "/ready", "port": 8080}, "periodSeconds": 10},
        "volumeMounts": [{"name": "token", "mountPath": "/var/run/secrets/kubernetes.io/serviceaccount"}],
    }


def _template(stage: Stage) -> str:
    def condition(name: str, true: bool) -> dict[str, object]:
        return {"type": name, "status": str(true), "lastProbeTime": None, "lastTransitionTime": CREATED}

    ready = stage in (Stage.READY, Stage.TERMINATING)
    conditions = [condition("PodScheduled", True)] * (stage >= Stage.BOUND)
    if stage >= Stage.STARTING:
        conditions += [condition("Initialized", True), condition("ContainersReady", ready), condition("Ready", ready)]
    statuses = [
        {"name": name, "ready": ready, "restartCount": 0, "image": name, "imageID": "sha256:" + "0" * 64}
        for name in ("main", "proxy")
    ]
    owner = {
        "apiVersion": "apps/v1",
        "kind": "ReplicaSet",
        "name": "@app@-5d0c3563",
        "uid": "rs-@app@",
        "controller": True,
    }
    pod = {
        "kind": "Pod",
        "apiVersion": "v1",
        "metadata": {
            "name": "@name@",
            "namespace": "@namespace@",
            "uid": "@uid@",
            "resourceVersion": "@version@",
            "creationTimestamp": CREATED,
            "labels": helm_labels("@app@") | {"app.kubernetes.io/managed-by": "Helm", "pod-template-hash": "5d0c3563"},
            "annotations": {"prometheus.io/scrape": "true", "checksum/config": "0" * 64},
            "ownerReferences": [owner],
            "managedFields": [_fields("kube-controller-manager", 48), _fields("kubelet", 20)],
            **(
                {"deletionTimestamp": "@deleted@", "deletionGracePeriodSeconds": 5}
                if stage >= Stage.TERMINATING
                else {}
            ),
        },
        "spec": {
            **({"nodeName": "@node@"} if stage >= Stage.BOUND else {}),
            "containers": [_container("main", "@cpu@m"), _container("proxy", "50m")],
            "terminationGracePeriodSeconds": 5,
            "tolerations": [
                {"key": f"node.kubernetes.io/{key}", "operator": "Exists", "effect": "NoExecute"}
                for key in ("not-ready", "unreachable")
            ],
            "volumes": [{"name": "token", "projected": {"sources": [{"serviceAccountToken": {"path": "token"}}]}}],
        },
        "status": {
            "phase": "Pending" if stage <= Stage.STARTING else "Succeeded" if stage is Stage.STOPPED else "Running",
            "conditions": conditions,
            **({"startTime": CREATED, "containerStatuses": statuses} if stage >= Stage.STARTING else {}),
        },
    }
    text = json.dumps(pod, separators=(",", ":"))
    for field in ("name", "namespace", "uid", "version", "app", "node", "cpu", "deleted"):
        text = text.replace(f"@{field}@", f"%({field})s")
    return text


TEMPLATES = [_template(stage) for stage in Stage]


def node_name(number: int) -> str:
    return f"node-{number:05}"


def pod_json(serial: int, app: int | None, node: int, stage: Stage, version: int, deleted: str = CREATED) -> str:
    return TEMPLATES[stage] % pod_blanks(serial, app, node, version, deleted)


def pod_blanks(serial: int, app: int | None, node: int, version: int = 1, deleted: str = CREATED) -> dict[str, object]:
    """What fills a template. An app of None is the held one."""
    name = HELD if app is None else f"app-{app}"
    return {
        "name": f"{name}-5d0c3563-{serial}",
        "namespace": NAMESPACE,
        "uid": f"00000000-0000-4000-8000-{serial:012}",
        "version": version,
        "app": name,
        "node": node_name(node),
        "cpu": 150 + 50 * ((app or 0) % 9),
        "deleted": deleted,
    }


def pdb_object(app: int) -> dict[str, object]:
    name = f"app-{app}"
    return {
        "metadata": {"name": name, "namespace": NAMESPACE, "uid": f"pdb-{app}", "generation": 1},
        "spec": {"maxUnavailable": 1, "selector": {"matchLabels": helm_labels(name)}},
        "status": {
            "observedGeneration": 1,
            "disruptionsAllowed": 1,
            "currentHealthy": REPLICAS,
            "desiredHealthy": REPLICAS - 1,
            "expectedPods": REPLICAS,
        },
    }


def node_object(number: int) -> dict[str, dict[str, object]]:
    name = node_name(number)
    labels = {
        "pool": "web",
        "kubernetes.io/hostname": name,
        "node.kubernetes.io/instance-type": "large",
        "topology.kubernetes.io/zone": f"zone-{number % 3}",
    }
    return {
        "metadata": {"name": name, "uid": f"uid-{name}", "creationTimestamp": CREATED, "labels": labels},
        "spec": {"providerID": f"example://{name}"},
        "status": {
            "allocatable": {"cpu": "16", "memory": "64Gi", "pods": "110"},
            "conditions": [{"type": "Ready", "status": "True", "lastTransitionTime": CREATED}],
        },
    }
