"""Workloads that a drain can hurt. `clients.py` has those who would notice."""

import base64
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from acceptance.rig.cluster import RealCluster, is_true
from acceptance.rig.supplies import APPS
from drainlog.sandbox.client import Manifest

POOL = "web"
NAMESPACE, WEBHOOK_NAMESPACE = "apps", "admission"
START_SECONDS, LINGER_SECONDS = 3, 3
STUBBORN_GRACE_SECONDS = 5
JOB_STEPS = 15
NODE_PORT, HEALTH_PORT, WEBHOOK_PORT = 30080, 30081, 9443
ETCD_MEMBERS = {f"etcd-{n}": f"10.96.0.{40 + n}" for n in range(3)}


class App(NamedTuple):
    address: str
    replicas: int
    lingers: bool = True  # it serves on for a moment after SIGTERM, and so need not lose a request
    pdb: bool = False


WEB_APPS = {
    "single": App("10.96.0.30", 1),
    "pair": App("10.96.0.31", 2),
    "guarded": App("10.96.0.32", 3, pdb=True),
    "single-abrupt": App("10.96.0.33", 1, lingers=False),
    "guarded-abrupt": App("10.96.0.34", 3, lingers=False, pdb=True),
    "ingress": App("10.96.0.35", 1),  # reached through the balancer
}
INGRESS = "ingress"


def manifest(version: str, kind: str, name: str, namespace: str | None = NAMESPACE, **parts: Any) -> Manifest:
    metadata = {"name": name} | ({"namespace": namespace} if namespace else {})
    return {"apiVersion": version, "kind": kind, "metadata": metadata, **parts}


def template(
    cluster: RealCluster,
    name: str,
    command: list[str],
    variables: Mapping[str, object] = {},
    ready: Manifest | None = None,
    **spec: Any,
) -> Manifest:
    """A pod of the pool, with the network disk at /disk and its own name in $POD and its node's in $NODE."""
    container = {
        "name": "main",
        "image": APPS,
        "command": command,
        "env": [
            {"name": "POD", "valueFrom": {"fieldRef": {"fieldPath": "metadata.name"}}},
            {"name": "NODE", "valueFrom": {"fieldRef": {"fieldPath": "spec.nodeName"}}},
            *({"name": key, "value": str(value)} for key, value in variables.items()),
        ],
        "resources": {"requests": {"cpu": "20m"}},
        "readinessProbe": ready and ready | {"periodSeconds": 1, "timeoutSeconds": 3},
        "volumeMounts": [{"name": "disk", "mountPath": "/disk"}],
    }
    usual = {
        "containers": [container],
        "volumes": [{"name": "disk", "hostPath": {"path": str(cluster.disks)}}],
        "nodeSelector": {"pool": POOL},
        "terminationGracePeriodSeconds": 15,
        "automountServiceAccountToken": False,
        "enableServiceLinks": False,
    }
    return {"metadata": {"labels": {"app": name}}, "spec": usual | spec}


def preferring(node: str, pools: Sequence[str] = ()) -> Manifest:
    """An affinity that leads a pod to this node for as long as it can go there, and keeps it to `pools` if given."""

    def term(key: str, *values: str) -> Manifest:
        return {"matchExpressions": [{"key": key, "operator": "In", "values": values}]}

    preferred = [{"weight": 100, "preference": term("kubernetes.io/hostname", node)}]
    affinity: Manifest = {"preferredDuringSchedulingIgnoredDuringExecution": preferred}
    if pools:
        affinity["requiredDuringSchedulingIgnoredDuringExecution"] = {"nodeSelectorTerms": [term("pool", *pools)]}
    return {"nodeAffinity": affinity}


def deployment(name: str, pod: Manifest, replicas: int = 1, namespace: str = NAMESPACE) -> Manifest:
    spec = {"replicas": replicas, "selector": {"matchLabels": {"app": name}}, "template": pod}
    return manifest("apps/v1", "Deployment", name, namespace, spec=spec)


def service(name: str, address: str, ports: list[Manifest], namespace: str = NAMESPACE, **spec: Any) -> Manifest:
    usual = {"selector": {"app": name}, "clusterIP": address, "ports": ports}
    return manifest("v1", "Service", name, namespace, spec=usual | spec)


def pdb(name: str, unavailable: int, namespace: str = NAMESPACE) -> Manifest:
    spec = {"selector": {"matchLabels": {"app": name}}, "maxUnavailable": unavailable}
    return manifest("policy/v1", "PodDisruptionBudget", name, namespace, spec=spec)


def stubborn(cluster: RealCluster, name: str, **spec: Any) -> Manifest:
    """A pod that ignores SIGTERM, and keeps a record of its life."""
    variables = {"RECORD": "/disk/$(POD).life"}
    grace = {"terminationGracePeriodSeconds": STUBBORN_GRACE_SECONDS}
    return template(cluster, name, ["python", "stubborn.py"], variables, **grace | spec)


def job(cluster: RealCluster, name: str, node: str) -> Manifest:
    variables = {"RECORD": f"/disk/{name}.steps", "STEPS": JOB_STEPS}
    pod = template(cluster, name, ["python", "job.py"], variables, restartPolicy="Never", affinity=preferring(node))
    return manifest("batch/v1", "Job", name, spec={"template": pod})


def _web_app(cluster: RealCluster, name: str, app: App) -> list[Manifest]:
    variables = {"START": START_SECONDS, "LINGER": LINGER_SECONDS if app.lingers else 0}
    pod = template(cluster, name, ["python", "serve.py"], variables, {"httpGet": {"port": 8080}})
    port, balanced = {"port": 80, "targetPort": 8080}, {}
    if name == INGRESS:
        port["nodePort"] = NODE_PORT
        balanced = {"type": "LoadBalancer", "externalTrafficPolicy": "Local", "healthCheckNodePort": HEALTH_PORT}
    guard = [pdb(name, 1)] if app.pdb else []
    return [deployment(name, pod, app.replicas), service(name, app.address, [port], **balanced), *guard]


def _etcd(cluster: RealCluster) -> list[Manifest]:
    """Each member has a Service of its own, since there is no DNS."""
    peers = ",".join(f"{name}=http://{address}:2380" for name, address in ETCD_MEMBERS.items())
    script = f"""me=10.96.0.4${{POD#etcd-}}; exec etcd --name=$POD --data-dir=/disk/$POD --initial-cluster={peers}
        --listen-peer-urls=http://0.0.0.0:2380 --initial-advertise-peer-urls=http://$me:2380
        --listen-client-urls=http://0.0.0.0:2379 --advertise-client-urls=http://$me:2379"""
    ready = {"httpGet": {"port": 2379, "path": "/health"}}
    pod = template(cluster, "etcd", ["sh", "-c", " ".join(script.split())], ready=ready)
    spec = {"replicas": 3, "podManagementPolicy": "Parallel", "selector": {"matchLabels": {"app": "etcd"}}}
    ports = [{"name": "client", "port": 2379}, {"name": "peer", "port": 2380}]
    members = [
        service(
            name, address, ports, selector={"statefulset.kubernetes.io/pod-name": name}, publishNotReadyAddresses=True
        )
        for name, address in ETCD_MEMBERS.items()
    ]
    stateful_set = manifest("apps/v1", "StatefulSet", "etcd", spec=spec | {"serviceName": "etcd", "template": pod})
    return [*members, stateful_set, pdb("etcd", 1)]


def pod_admission(name: str, client: Manifest, **selectors: Manifest) -> Manifest:
    """Has the selected pods made only if this webhook allows it."""
    hook = {
        "name": "pods.example.com",
        "clientConfig": client,
        "rules": [{"operations": ["CREATE"], "apiGroups": [""], "apiVersions": ["v1"], "resources": ["pods"]}],
        "failurePolicy": "Fail",
        "timeoutSeconds": 3,
        "sideEffects": "None",
        "admissionReviewVersions": ["v1"],
        **selectors,
    }
    return manifest("admissionregistration.k8s.io/v1", "ValidatingWebhookConfiguration", name, None, webhooks=[hook])


def _webhook(cluster: RealCluster) -> tuple[list[Manifest], Manifest]:
    """Its one pod, without which no pod can be made in the apps' namespace; and what makes that so."""
    certificate = cluster.authority.issue_cert(f"webhook.{WEBHOOK_NAMESPACE}.svc")
    certificate.private_key_and_cert_chain_pem.write_to_path(cluster.disks / "webhook.pem")
    variables = {"START": START_SECONDS, "LINGER": LINGER_SECONDS, "TLS": "/disk/webhook.pem"}
    pod = template(
        cluster, "webhook", ["python", "serve.py"], variables, {"httpGet": {"port": 8080, "scheme": "HTTPS"}}
    )
    client = {
        "service": {"namespace": WEBHOOK_NAMESPACE, "name": "webhook", "port": WEBHOOK_PORT},
        "caBundle": base64.b64encode(cluster.authority.cert_pem.bytes()).decode(),
    }
    server = [
        deployment("webhook", pod, namespace=WEBHOOK_NAMESPACE),
        service("webhook", "10.96.0.50", [{"port": WEBHOOK_PORT, "targetPort": 8080}], WEBHOOK_NAMESPACE),
    ]
    apps = {"matchLabels": {"kubernetes.io/metadata.name": NAMESPACE}}
    return server, pod_admission("pods", client, namespaceSelector=apps)


async def deploy(cluster: RealCluster) -> None:
    server, registration = _webhook(cluster)
    await cluster.apply(
        *(manifest("v1", "Namespace", name, None) for name in (NAMESPACE, WEBHOOK_NAMESPACE)),
        *server,
        *_etcd(cluster),
        *(part for name, app in WEB_APPS.items() for part in _web_app(cluster, name, app)),
        deployment("stubborn", stubborn(cluster, "stubborn")),
    )
    await settle(cluster)
    await cluster.apply(registration)


async def pods_of(cluster: RealCluster, app: str) -> list[Manifest]:
    return await cluster.items(f"/api/v1/pods?labelSelector=app={app}")


def controller_of(pod: Manifest) -> tuple[str, str]:
    """Its kind and name, which are empty if the pod has none."""
    owners = pod["metadata"].get("ownerReferences", ())
    return next(((owner["kind"], owner["name"]) for owner in owners if owner.get("controller")), ("", ""))


async def settle(cluster: RealCluster) -> None:
    """Waits until every workload has the pods that it wants, all Ready, and no other."""
    unsettled: list[str] = []

    async def settled() -> bool:
        owners = await cluster.items("/apis/apps/v1/deployments") + await cluster.items("/apis/apps/v1/statefulsets")
        pods = [pod for pod in await cluster.items("/api/v1/pods") if pod["spec"]["restartPolicy"] == "Always"]
        short = [each for each in owners if each["status"].get("readyReplicas", 0) != each["spec"]["replicas"]]
        unready = [pod for pod in pods if "deletionTimestamp" in pod["metadata"] or not is_true(pod, "Ready")]
        unsettled[:] = [each["metadata"]["name"] for each in short + unready]
        return not unsettled

    try:
        await cluster.until("every workload is whole", settled, timeout=120)
    except TimeoutError as error:
        error.add_note(f"These are not: {', '.join(unsettled)}")
        raise
