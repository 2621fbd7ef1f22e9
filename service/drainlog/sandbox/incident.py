"""The demo's incident: a node expires while PDBs that can never allow an eviction guard its two pods."""

from drainlog.manifests.crd import policy_crd
from drainlog.manifests.files import Document
from drainlog.sandbox.client import Manifest
from drainlog.sandbox.cluster import Cluster

NODE, SPARE = "node-a", "node-b"
GRACE_SECONDS = 5
DEADLINE_SECONDS = 12

STORY = f"""\
{NODE} runs the only replicas of default/api and default/db. Each has a PDB that asks for one healthy pod at all times.
A policy expires the node, with terminationGracePeriod {DEADLINE_SECONDS}s.
api is a Deployment, so a second pod can start first.
db is a StatefulSet, so none can. Its pod needs {GRACE_SECONDS}s to stop."""

_NODES = {NODE: {"pool": "web"}, SPARE: {}}


def _guarded(kind: str, name: str, grace_seconds: int) -> list[Manifest]:
    """A workload of one replica, and a PDB that needs it."""
    labels = {"app": name}
    selector = {"matchLabels": labels}
    pod = {"terminationGracePeriodSeconds": grace_seconds, "containers": [{"name": name, "image": name}]}
    spec = {"replicas": 1, "selector": selector, "template": {"metadata": {"labels": labels}, "spec": pod}}
    return [
        {"apiVersion": "apps/v1", "kind": kind, "metadata": {"name": name}, "spec": spec},
        {
            "apiVersion": "policy/v1",
            "kind": "PodDisruptionBudget",
            "metadata": {"name": name},
            "spec": {"minAvailable": 1, "selector": selector},
        },
    ]


_WORKLOADS = [*_guarded("Deployment", "api", 1), *_guarded("StatefulSet", "db", GRACE_SECONDS)]
POLICY: Manifest = {
    "apiVersion": "drainlog.dev/v1alpha1",
    "kind": "DisruptionPolicy",
    "metadata": {"name": "web"},
    "spec": {
        "nodeSelector": {"matchLabels": {"pool": "web"}},
        "expireAfter": "1s",
        "terminationGracePeriod": f"{DEADLINE_SECONDS}s",
        "provider": {"type": "DeleteNode"},
    },
}


def as_scenario() -> list[Document]:
    """The same incident, for the simulator."""
    nodes: list[Manifest] = [
        {"apiVersion": "v1", "kind": "Node", "metadata": {"name": name, "labels": labels}}
        for name, labels in _NODES.items()
    ]
    return [Document("demo", None, manifest) for manifest in (*nodes, *_WORKLOADS, POLICY)]


async def set_the_scene(cluster: Cluster) -> None:
    """Create the incident's nodes and workloads, but not its policy."""

    async def guarded() -> bool:
        budgets = await cluster.get("/apis/policy/v1/namespaces/default/poddisruptionbudgets")
        return all(budget.get("status", {}).get("currentHealthy") for budget in budgets["items"])

    await cluster.add_node(NODE, _NODES[NODE])
    await cluster.apply(policy_crd(), *_WORKLOADS)
    await cluster.wait_for(guarded, what="the PDBs counting their pods")
    await cluster.add_node(SPARE)
