"""Reads a dump of a cluster, or manifests that describe one, as the facts that drainlog would have recorded."""

from collections.abc import Callable, Iterable

from drainlog.errors import BadInput
from drainlog.manifests.files import Document
from drainlog.model.facts import DeploymentFact, Fact, NodeFact, PdbFact, PodFact
from drainlog.model.units import Instant
from drainlog.sim.objects import Objects
from drainlog.sim.scenario import Scenario
from drainlog.sim.world import World

DUMP_COMMAND = "kubectl get nodes,pods,pdb,deployments,replicasets,statefulsets,daemonsets,pvc,pv,namespaces -A -o json"


def read_dump(
    documents: Iterable[Document], now: Instant, notify: Callable[[str], None], nodes_only: bool = False
) -> list[Fact]:
    """Returns the facts of a dump. What a hand-written file leaves out is filled in, as if it had long been so."""
    world = World(min(now, Scenario().start))
    objects = Objects(world)
    objects.read(document for document in documents if document.kind != "Scenario")
    untouched = objects.has_dumped_pods and not objects.has_manifests
    if untouched:
        world.cluster.watchers.clear()  # no controller will run, and telling them of each pod is slow
    objects.finish_loading()
    objects.tell_passed_over(notify)
    if not world.cluster.of(NodeFact):
        raise BadInput("the dump has no nodes. Make it with: " + DUMP_COMMAND)
    # A real cluster has scheduled its pods and counted its PDBs already, and nothing is to be invented for it.
    if objects.has_dumped_pods:
        if not untouched:
            _apply_manifests(world, objects, notify)
        for deployment in list(world.cluster.of(DeploymentFact).values()):
            if world.owners.is_implied(deployment):
                world.cluster.remove(deployment)
    else:
        world.settle()
    if not nodes_only and not world.cluster.of(PodFact):
        notify("the dump has no pods, so every node looks empty. Make it with: " + DUMP_COMMAND)
    return [fact for facts in world.cluster.facts.values() for fact in facts.values()]


def _apply_manifests(world: World, objects: Objects, notify: Callable[[str], None]) -> None:
    """Runs the cluster's controllers for what was written by hand beside a dump, and for nothing else."""
    cluster = world.cluster
    for pdb in cluster.of(PdbFact).values():
        if objects.is_dumped("PodDisruptionBudget", pdb.namespace, pdb.name):
            world.pdbs.keep_status(pdb.uid)
    workloads = world.owners.workloads.values()
    written = [each for each in workloads if not objects.is_dumped(each.spec.kind, each.spec.namespace, each.spec.name)]
    version, homeless = None, {}
    while version != cluster.version:  # a StatefulSet makes one pod at a time
        version = cluster.version
        for workload in written:
            workload.reconcile()
        for pod in cluster.pods_on(""):
            if pod.active and pod.uid not in homeless and not objects.is_dumped("Pod", pod.namespace, pod.name):
                if world.scheduler.schedule(pod):
                    world.kubelets.start(cluster.of(PodFact)[pod.uid])
                else:
                    homeless[pod.uid] = pod.subject()
    world.pdbs.reconcile()
    if homeless:
        example = min(homeless.values())
        notify(f"pods of the manifests that fit on no node of the dump: {len(homeless):,}, such as {example}.")
