"""What lint assumes, so that it can judge every pod of the manifests while it runs."""

from collections import Counter
from collections.abc import Callable

from msgspec.structs import replace

from drainlog.model import names
from drainlog.model.facts import NodeFact, Owner, PodFact, PolicyFileFact, PvcFact
from drainlog.model.wording import some
from drainlog.sim.reading import read_node
from drainlog.sim.scheduler import bind
from drainlog.sim.workloads import DaemonSet, create_pod
from drainlog.sim.world import World


def add_nodes(world: World, policies: list[PolicyFileFact]) -> None:
    """Adds two nodes for each policy, or two with none, and a pod for each DaemonSet, whatever nodes it asks for."""
    cluster = world.cluster
    for selector in [policy.selector for policy in policies] or [()]:
        labels = {r.key: "".join(r.values[:1]) for r in selector or () if r.op in ("In", "Exists")}
        for _ in range(2):
            metadata = {"name": cluster.new_name(NodeFact, "stand-in"), "labels": labels}
            cluster.put(read_node({"metadata": metadata}, cluster.new_uid("node"), world.start, None))
    for workload in world.owners.workloads.values():
        if isinstance(workload, DaemonSet):
            spec = workload.spec
            template = replace(spec.template, owner=Owner(spec.kind, spec.name, spec.uid))
            create_pod(cluster, template, spec.traits, cluster.new_name(PodFact, spec.name, spec.namespace))


def add_claims(world: World, notify: Callable[[str], None]) -> None:
    """Gives a claim that is made elsewhere the benefit of the doubt."""
    cluster, absent = world.cluster, []
    for pod in cluster.of(PodFact).values():
        for name in set(pod.needs.claims) - set(pod.needs.ephemeral):
            if cluster.named(PvcFact, f"{pod.namespace}/{name}") is None:
                cluster.put(PvcFact(cluster.new_uid("pvc"), name, pod.namespace, access_modes=("ReadWriteMany",)))
                absent.append(f"{pod.namespace}/{name}")
    if absent:
        notify(f"took claims that are not in the files to be ReadWriteMany: {some(sorted(absent))}.")


def seat(world: World, pod: PodFact, seated: Counter[tuple[str, str]]) -> None:
    """Binds a pod to the node that is most like what it asks for, and away from its siblings. It need not fit."""

    def unlikeness(node: NodeFact) -> tuple[int, bool, int]:
        shared = pod.needs.node_selector.keys() & node.labels.keys()
        misses = sum(-1 if node.labels[key] == pod.needs.node_selector[key] else 1 for key in shared)
        return misses, any(label in node.labels for label in names.CONTROL_PLANE), seated[pod.workload, node.name]

    node = min(world.cluster.of(NodeFact).values(), key=unlikeness)
    seated[pod.workload, node.name] += 1
    bind(world.cluster, pod, node.name)
