"""Reads a dump of a cluster, or manifests that describe one, as the facts that drainlog would have recorded."""

from collections import Counter
from collections.abc import Callable, Iterable

from msgspec.structs import replace

from drainlog.errors import BadInput
from drainlog.manifests.chart import Chart
from drainlog.manifests.files import Document
from drainlog.model.facts import DeploymentFact, Fact, Kind, NodeFact, PdbFact, PodFact, PolicyFileFact
from drainlog.model.policy import Mode
from drainlog.model.units import HOUR, Instant
from drainlog.sim import stand_ins
from drainlog.sim.objects import Objects
from drainlog.sim.workloads import KINDS, DaemonSet
from drainlog.sim.world import World
from drainlog.state.policies import Policies

DUMP_COMMAND = "kubectl get nodes,pods,pdb,deployments,replicasets,statefulsets,daemonsets,pvc,pv,namespaces -A -o json"


def read_dump(
    documents: Iterable[Document],
    now: Instant,
    notify: Callable[[str], None],
    nodes_only: bool = False,
    chart: Chart | None = None,
    policies: Iterable[PolicyFileFact] = (),
) -> list[Fact]:
    """Returns the facts of a dump. What a hand-written file leaves out is filled in, and what has no date is new.

    With a `chart`, which it fills in, manifests need no nodes, and every pod of theirs runs, as they now describe it.
    `policies` are those that apply besides the ones in the files.
    """
    world = World(now)
    cluster, objects = world.cluster, Objects(world)
    documents = (document for document in documents if document.kind != "Scenario")
    objects.read(chart.read(documents, notify) if chart else documents)
    # A real cluster has scheduled its pods and counted its PDBs already, and nothing is to be invented for it.
    real, has_pods = objects.has_dumped("Pod", *KINDS), objects.has_dumped("Pod")
    untouched = has_pods and not objects.has_manifests
    if untouched:
        cluster.watchers.clear()  # no controller will run, and telling them of each pod is slow
    objects.finish_loading(rolled_out=chart is not None)
    objects.tell_passed_over(notify)
    alone = not cluster.of(NodeFact)
    if alone and (chart is None or chart.has_dump):
        raise BadInput("the dump has no nodes. Make it with: " + DUMP_COMMAND)
    in_force = list((cluster.of(PolicyFileFact) | {policy.uid: policy for policy in policies}).values())
    if alone:
        stand_ins.add_nodes(world, in_force)
    elif not real:
        world.settle()
    if not untouched and (real or chart):
        _apply_manifests(world, objects, notify, alone, must_run=chart is not None)
    if alone:
        stand_ins.add_claims(world, notify)
    for deployment in list(cluster.of(DeploymentFact).values()) if real else ():
        if world.owners.is_implied(deployment):
            cluster.remove(deployment)
    if not (nodes_only or alone or (has_pods if real else cluster.of(PodFact))):
        notify("the dump has no pods, so every node looks empty. Make it with: " + DUMP_COMMAND)
    objects.tell_stranded(notify)
    rested = _at_rest(world, Policies(in_force, Mode.MANAGE))
    return [rested.get((kind, uid), fact) for kind, facts in cluster.facts.items() for uid, fact in facts.items()]


def _at_rest(world: World, policies: Policies) -> dict[tuple[Kind, str], Fact]:
    """Moves undated nodes and pods back just past the waits that follow a pod event, since the files tell of none."""
    cluster, now = world.cluster, world.start
    moved: dict[tuple[Kind, str], Fact] = {}
    for node in cluster.of(NodeFact).values():
        settings = policies.governing(node.labels).settings
        quiet = max(settings.consolidate_after or 0, settings.consolidation_grace_period)
        if node.created == now and (settings.expire_after is None or settings.expire_after > quiet):
            moved[node.KIND, node.uid] = replace(node, created=now - quiet)
        for pod in cluster.pods_on(node.name):
            if pod.created == now:
                since = now - max(quiet, HOUR)
                met = tuple(
                    replace(c, since=since) if (c.status, c.since) == ("True", now) else c for c in pod.conditions
                )
                moved[pod.KIND, pod.uid] = replace(pod, conditions=met)
    return moved


def _apply_manifests(
    world: World, objects: Objects, notify: Callable[[str], None], alone: bool, must_run: bool
) -> None:
    """Runs the cluster's controllers for what was written by hand, and for nothing else."""
    cluster, nodes = world.cluster, world.cluster.snapshot.nodes
    for pdb in cluster.of(PdbFact).values():
        if objects.is_dumped("PodDisruptionBudget", pdb.namespace, pdb.name):
            world.pdbs.keep_status(pdb.uid)
    written = [
        each
        for each in world.owners.workloads.values()
        if not objects.is_dumped(each.spec.kind, each.spec.namespace, each.spec.name)
        if not (alone and isinstance(each, DaemonSet))
    ]
    version, homeless, seated = None, {}, Counter[tuple[str, str]]()
    while version != cluster.version:  # a StatefulSet makes one pod at a time
        version = cluster.version
        for workload in written:
            workload.reconcile()
        for pod in cluster.pods_off(nodes) if must_run else cluster.pods_on(""):
            if not pod.active or pod.uid in homeless or objects.is_dumped("Pod", pod.namespace, pod.name):
                continue
            if alone or pod.node or not world.scheduler.schedule(pod):
                homeless[pod.uid] = pod.subject()
                if not must_run:
                    continue
                stand_ins.seat(world, pod, seated)
            world.kubelets.start(cluster.of(PodFact)[pod.uid])
    world.pdbs.reconcile()
    if homeless and not alone:
        example = min(homeless.values())
        notify(f"pods of the manifests that fit on no node of the dump: {len(homeless):,}, such as {example}.")
