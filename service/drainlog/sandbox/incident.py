"""The demo's incident: a node expires while a PDB that can never allow an eviction guards its pod."""

from drainlog.manifests.crd import policy_crd
from drainlog.manifests.files import Document
from drainlog.sandbox.client import Manifest
from drainlog.sandbox.cluster import Cluster

NODE, SPARE = "node-a", "node-b"
GRACE_SECONDS = 5
DEADLINE_SECONDS = 12

STORY = f"""\
{NODE} runs the only replica of default/api, whose PDB asks for one healthy pod at all times.
A policy expires the node, with terminationGracePeriod {DEADLINE_SECONDS}s. The pod needs {GRACE_SECONDS}s to stop."""

_NODES = {NODE: {"pool": "web"}, SPARE: {}}
_APP = {"app": "api"}
_WORKLOAD: list[Manifest] = [
    {
        "apiVersion": "apps/v1",
        "kind": "Deployment",
        "metadata": {"name": "api"},
        "spec": {
            "replicas": 1,
            "selector": {"matchLabels": _APP},
            "template": {
                "metadata": {"labels": _APP},
                "spec": {
                    "terminationGracePeriodSeconds": GRACE_SECONDS,
                    "containers": [{"name": "api", "image": "api"}],
                },
            },
        },
    },
    {
        "apiVersion": "policy/v1",
        "kind": "PodDisruptionBudget",
        "metadata": {"name": "api"},
        "spec": {"minAvailable": 1, "selector": {"matchLabels": _APP}},
    },
]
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
    return [Document("demo", None, manifest) for manifest in (*nodes, *_WORKLOAD, POLICY)]


async def set_the_scene(cluster: Cluster) -> None:
    """Create the incident's nodes and workload, but not its policy."""

    async def guarded() -> bool:
        budget = await cluster.get("/apis/policy/v1/namespaces/default/poddisruptionbudgets/api")
        return bool(budget.get("status", {}).get("currentHealthy"))

    await cluster.add_node(NODE, _NODES[NODE])
    await cluster.apply(policy_crd(), *_WORKLOAD)
    await cluster.wait_for(guarded, what="the PDB counting its pod")
    await cluster.add_node(SPARE)
