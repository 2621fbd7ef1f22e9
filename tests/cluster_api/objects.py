"""Cluster API's kinds, those of a made-up infrastructure provider, and the manifests of docs/cluster-api.md."""

import yaml

from tests.karpenter import objects as karpenter
from tests.test_manual import ROOT, blocks

GROUP, INFRA = "cluster.x-k8s.io", "infrastructure.cluster.x-k8s.io"
CLUSTER = "workload"
ZONE = "topology.kubernetes.io/zone"
PAUSED, DELETE_MACHINE = f"{GROUP}/paused", f"{GROUP}/delete-machine"
MIN_SIZE, MAX_SIZE = (f"{GROUP}/cluster-api-autoscaler-node-group-{end}-size" for end in ("min", "max"))
CLUSTER_LABEL, DEPLOYMENT_LABEL = f"{GROUP}/cluster-name", f"{GROUP}/deployment-name"
REVISION = "machinedeployment.clusters.x-k8s.io/revision"
EXCLUDE_DRAINING = f"machine.{GROUP}/exclude-node-draining"
EXCLUDE_VOLUME_WAIT = f"machine.{GROUP}/exclude-wait-for-node-volume-detach"
LINGER = f"pre-terminate.delete.hook.machine.{GROUP}/test"  # keeps a deleted Machine there


def how_to(kind):
    documents = (each for block in blocks(ROOT / "docs/cluster-api.md", "yaml") for each in yaml.safe_load_all(block))
    return next(each for each in documents if each["kind"] == kind)


def crd(group, version, kind, **more):
    manifest = karpenter.crd(group, version, kind, f"{kind.lower()}s", **more)
    manifest["spec"]["scope"] = "Namespaced"
    manifest["metadata"]["labels"] = {f"{GROUP}/v1beta2": version}  # the contract that it keeps to
    return manifest


def reference(kind, name):
    return {"apiGroup": INFRA, "kind": kind, "name": name}


def infrastructure(kind, name, **fields):
    return {"apiVersion": f"{INFRA}/v1", "kind": kind, "metadata": {"name": name}, **fields}


def cluster(version):
    spec = {
        "infrastructureRef": reference("TestCluster", CLUSTER),
        "controlPlaneRef": reference("TestControlPlane", CLUSTER),
    }
    return {"apiVersion": f"{GROUP}/{version}", "kind": "Cluster", "metadata": {"name": CLUSTER}, "spec": spec}


def deployment(version, name, replicas, zone):
    labels = {CLUSTER_LABEL: CLUSTER, DEPLOYMENT_LABEL: name}
    machine = {
        "clusterName": CLUSTER,
        "bootstrap": {"dataSecretName": "bootstrap"},
        "infrastructureRef": reference("TestMachineTemplate", name),
        **({"failureDomain": zone} if zone else {}),
    }
    spec = {"clusterName": CLUSTER, "replicas": replicas, "selector": {"matchLabels": labels}}
    spec["template"] = {"metadata": {"labels": labels}, "spec": machine}
    metadata = {"name": name, "labels": labels}
    return {"apiVersion": f"{GROUP}/{version}", "kind": "MachineDeployment", "metadata": metadata, "spec": spec}


def name_of(manifest):
    return manifest["metadata"]["name"]


def annotations_of(manifest):
    return manifest["metadata"].get("annotations", {})


def deleting(manifest):
    return "deletionTimestamp" in manifest["metadata"]


def annotated(annotations):
    return {"metadata": {"annotations": annotations}}
