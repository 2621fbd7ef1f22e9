"""Reads a dump of a cluster, or manifests that describe one, as the facts that drainlog would have recorded."""

from collections.abc import Callable, Iterable

from drainlog.errors import BadInput
from drainlog.manifests.files import Document
from drainlog.model.facts import DeploymentFact, Fact, NodeFact, PodFact
from drainlog.model.units import Instant
from drainlog.sim.objects import Objects
from drainlog.sim.scenario import Scenario
from drainlog.sim.world import World

DUMP_COMMAND = "kubectl get nodes,pods,pdb,deployments,daemonsets,pvc,pv,namespaces -A -o json"


def read_dump(
    documents: Iterable[Document], now: Instant, notify: Callable[[str], None], nodes_only: bool = False
) -> list[Fact]:
    """Returns the facts of a dump. What a hand-written file leaves out is filled in, as if it had long been so."""
    manifests = [document for document in documents if document.kind != "Scenario"]
    world = World(min(now, Scenario().start))
    objects = Objects(world)
    objects.load(manifests)
    objects.tell_passed_over(notify)
    if not world.cluster.of(NodeFact):
        raise BadInput("the dump has no nodes. Make it with: " + DUMP_COMMAND)
    # A real cluster has scheduled its pods and counted its PDBs already, and nothing is to be invented for it.
    if any(_is_real(document) for document in manifests if document.kind == "Pod"):
        for deployment in list(world.cluster.of(DeploymentFact).values()):
            if world.owners.is_implied(deployment):
                world.cluster.remove(deployment)
    else:
        world.settle()
    if not nodes_only and not world.cluster.of(PodFact):
        notify("the dump has no pods, so every node looks empty. Make it with: " + DUMP_COMMAND)
    return [fact for facts in world.cluster.facts.values() for fact in facts.values()]


def _is_real(document: Document) -> bool:
    metadata = document.body.get("metadata")
    return isinstance(metadata, dict) and "resourceVersion" in metadata
