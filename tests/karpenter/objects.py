"""Karpenter's kinds, and the manifests and commands of docs/karpenter.md."""

import json
import os
import re
from pathlib import Path

import yaml

POOLS = "/apis/karpenter.sh/v1/nodepools"
CLAIMS = "/apis/karpenter.sh/v1/nodeclaims"
NODE_CLASS = "/apis/karpenter.kwok.sh/v1alpha1/kwoknodeclasses/default"
FINALIZER = "karpenter.sh/termination"
DEADLINE = "karpenter.sh/nodeclaim-termination-timestamp"
HASH = "karpenter.sh/nodepool-hash"
POOL_LABEL = "karpenter.sh/nodepool"
DO_NOT_DISRUPT = "karpenter.sh/do-not-disrupt"
KARPENTER_TAINT = "karpenter.sh/disrupted"
TYPE = "node.kubernetes.io/instance-type"
LIFECYCLE = "node.kubernetes.io/lifecycle"  # in a domain of Kubernetes, and yet no label that Karpenter knows
SMALL, LARGE = "c-4x-amd64-linux", "c-8x-amd64-linux"  # two of the KWOK provider's types
MANUAL = Path(__file__).parents[2] / "docs/karpenter.md"


def crd(group, version, kind, plural, **more):
    schema = {"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": True}}
    return {
        "apiVersion": "apiextensions.k8s.io/v1",
        "kind": "CustomResourceDefinition",
        "metadata": {"name": f"{plural}.{group}"},
        "spec": {
            "group": group,
            "scope": "Cluster",
            "names": {"kind": kind, "plural": plural},
            "versions": [{"name": version, "served": True, "storage": True, "schema": schema, **more}],
        },
    }


def crds():
    """Karpenter's own if KARPENTER_CRDS names their folder, and otherwise two with no schema."""
    kinds = {"NodePool": "nodepools", "NodeClaim": "nodeclaims"}
    if folder := os.environ.get("KARPENTER_CRDS"):
        found = [yaml.safe_load(Path(folder, f"karpenter.sh_{plural}.yaml").read_text()) for plural in kinds.values()]
    else:
        found = [crd("karpenter.sh", "v1", *names, subresources={"status": {}}) for names in kinds.items()]
    return [*found, crd("karpenter.kwok.sh", "v1alpha1", "KWOKNodeClass", "kwoknodeclasses")]


def node_class():
    ready = {"type": "Ready", "status": "True", "reason": "Ready", "message": "", "observedGeneration": 1}
    return {
        "apiVersion": "karpenter.kwok.sh/v1alpha1",
        "kind": "KWOKNodeClass",
        "metadata": {"name": "default"},
        "status": {"conditions": [ready | {"lastTransitionTime": "2026-01-01T00:00:00Z"}]},
    }


def requirement(key, *values, operator="In", **more):
    return {"key": key, "operator": operator, "values": list(values), **more}


def node_pool(name="web", *, disruption=None, limits=None, **machine):
    machine = {
        "nodeClassRef": {"group": "karpenter.kwok.sh", "kind": "KWOKNodeClass", "name": "default"},
        "requirements": [
            requirement(TYPE, SMALL, LARGE),
            requirement("team", "a", "b"),
            requirement(LIFECYCLE, "normal", "spot"),
        ],
        "expireAfter": "Never",
        **machine,
    }
    spec = {
        "template": {"metadata": {"labels": {"image": "v1"}}, "spec": machine},
        "disruption": {"consolidateAfter": "Never", "budgets": [{"nodes": "100%"}], **(disruption or {})},
        "limits": limits or {},
    }
    return {"apiVersion": "karpenter.sh/v1", "kind": "NodePool", "metadata": {"name": name}, "spec": spec}


def documented(kind, name):
    blocks = re.findall(r"```yaml\n(.*?)```", MANUAL.read_text(), re.DOTALL)
    [found] = [m for b in blocks for m in yaml.safe_load_all(b) if (m["kind"], m["metadata"]["name"]) == (kind, name)]
    return found


def documented_patches():
    """Of the NodePool: the one that hands it over, and the one that takes it back."""
    return [
        json.loads(text) for text in re.findall(r"kubectl patch nodepool web .*?-p '(.*?)'", MANUAL.read_text(), re.S)
    ]


async def grant(cluster, *modes):
    """Gives the user `limited` the manual's roles for these modes."""
    for mode in modes:
        await bind(cluster, documented("ClusterRole", f"drainlog-{mode}"))


async def bind(cluster, role):
    group = "rbac.authorization.k8s.io"
    binding = {
        "apiVersion": f"{group}/v1",
        "kind": "ClusterRoleBinding",
        "metadata": role["metadata"],
        "roleRef": {"apiGroup": group, "kind": "ClusterRole", "name": role["metadata"]["name"]},
        "subjects": [{"apiGroup": group, "kind": "User", "name": "limited"}],
    }
    await cluster.apply(role, binding)
