"""Finds a node's Machine and MachineDeployment, and says when they must not be changed."""

from collections.abc import Mapping
from typing import NamedTuple

from drainlog.kube.answers import clean
from drainlog.kube.outcomes import Refused, Stop
from drainlog.model.facts import NodeFact
from drainlog.model.inputs import BEING_REMOVED
from drainlog.providers.cluster_api import objects
from drainlog.providers.cluster_api.management import Management
from drainlog.providers.cluster_api.objects import Cluster, Machine, MachineDeployment, MachineSet, Object


class Group(NamedTuple):
    deployment: MachineDeployment
    sets: list[MachineSet]

    @property
    def name(self) -> str:
        return f"{self.deployment.metadata.namespace}/{self.deployment.metadata.name}"

    @property
    def size(self) -> int:
        return self.deployment.spec.replicas

    @property
    def minimum(self) -> int:
        return self._bound(objects.MIN_SIZE) or 0

    @property
    def maximum(self) -> int | None:
        return self._bound(objects.MAX_SIZE)

    @property
    def rolling(self) -> bool:
        """Whether Cluster API is replacing the machines, or is about to. A resize may then hit any MachineSet."""
        if not self.sets:
            return True
        *older, newest = sorted(self.sets, key=lambda each: each.revision)
        return newest.spec.template != self.deployment.spec.template or any(each.spec.replicas for each in older)

    @property
    def obstacle(self) -> str:
        blocked = (each for each in self.sets if each.spec.replicas and each.obstacle)
        return next((clean(f"{each} makes no Machine: {each.obstacle}") for each in blocked), "")

    def _bound(self, annotation: str) -> int | None:
        text = self.deployment.metadata.annotations.get(annotation)
        if text is not None and not text.isdecimal():
            raise unsafe(f"{annotation} of {self.deployment} is {text!r}. Set it to a whole number.")
        return None if text is None else int(text)


def unsafe(message: str) -> Stop:
    return Refused("group-unsafe", message)


def no_group(message: str) -> Stop:
    return Refused("no-group", message)


async def machine_of(management: Management, node: NodeFact, annotations: Mapping[str, str]) -> Machine | None:
    """Finds the Machine that the node's annotations name. A kubelet can write those, so the Machine must agree."""
    namespace, name = annotations.get(objects.MACHINE_NAMESPACE), annotations.get(objects.MACHINE_NAME)
    if annotations.get(objects.OWNER_KIND) == "MachinePool":
        raise unsafe("the node is in a MachinePool, whose cloud picks the machine to remove. Use a MachineDeployment.")
    if not namespace or not name:
        raise no_group(f"the node lacks Cluster API's annotations {objects.MACHINE_NAME} and /cluster-namespace.")
    machine = await management.find(Machine, namespace, name)
    if machine and not (
        machine.spec.provider_id == node.provider_id
        and machine.status.node_ref
        and machine.status.node_ref.name == node.name
    ):
        raise no_group(f"the node names {machine}, whose providerID or nodeRef is not the node's.")
    return machine


async def group_of(management: Management, machine: Machine) -> Group:
    namespace, owner = machine.metadata.namespace, machine.owner
    if objects.CONTROL_PLANE in machine.metadata.labels:
        raise unsafe(f"{machine} is part of the control plane. Leave such nodes out of the policy's nodeSelector.")
    machine_set = await management.find(MachineSet, namespace, owner.name) if owner.kind == "MachineSet" else None
    name = machine_set.owner.name if machine_set and machine_set.owner.kind == "MachineDeployment" else ""
    if name and (group := await read_group(management, f"{namespace}/{name}")):
        return group
    raise no_group(f"{machine} belongs to no MachineDeployment.")


async def read_group(management: Management, name: str) -> Group | None:
    namespace, _, name = name.partition("/")
    if (deployment := await management.find(MachineDeployment, namespace, name)) is None:
        return None
    sets = await management.select(MachineSet, namespace, deployment.spec.selector.match_labels)
    return Group(deployment, [each for each in sets if each.owner.uid == deployment.metadata.uid])


async def machines_in(management: Management, group: Group) -> list[Machine]:
    deployment, owners = group.deployment, {each.metadata.uid for each in group.sets}
    machines = await management.select(Machine, deployment.metadata.namespace, deployment.spec.selector.match_labels)
    return [machine for machine in machines if machine.owner.uid in owners]


async def stalled(management: Management, group: Group) -> str:
    """Says why the group would not replace a Machine now. A failed preflight check shows only once one is lacking."""
    if group.obstacle:
        return group.obstacle
    made = len(await machines_in(management, group))
    return f"{group.deployment} has made only {made} of its {group.size} Machines." if made < group.size else ""


def refuse_if_going(machine: Machine) -> None:
    if machine.going:
        raise Refused(BEING_REMOVED, f"{machine} is being deleted.")
    if objects.DELETE_MACHINE in machine.metadata.annotations and not machine.deleting:
        # Nothing is removing it yet. But once it had gone, the scale-down would take another Machine.
        raise unsafe(f"{machine} has the annotation {objects.DELETE_MACHINE}. If no scale-down is coming, remove that.")


async def refuse_if_unsafe(management: Management, group: Group, machine: Machine | None) -> None:
    deployment = group.deployment
    cluster = await management.find(Cluster, deployment.metadata.namespace, deployment.spec.cluster_name)
    if cluster is None:
        raise no_group(f"the Cluster {deployment.spec.cluster_name} of {deployment} does not exist.")
    for owner in (cluster, deployment):
        if owner.deleting:
            raise Refused(BEING_REMOVED, f"{owner} is being deleted.")
        if owner.spec.paused:
            raise unsafe(f"{owner} is paused. Set its spec.paused to false.")
    involved: list[Object | None] = [cluster, deployment, *group.sets, machine]
    for each in involved:
        if each and objects.PAUSED in each.metadata.annotations:
            raise unsafe(f"{each} is paused. Remove its annotation {objects.PAUSED}.")
    for worker in cluster.spec.topology.workers.machine_deployments:
        if worker.name == deployment.metadata.labels.get(objects.TOPOLOGY_NAME) and worker.replicas is not None:
            remedy = f"Remove `replicas` from {worker.name} in its spec.topology.workers.machineDeployments."
            raise unsafe(f"the topology of {cluster} would undo any change of size. {remedy}")
    if group.rolling:
        remedy = "Let that finish. Under the strategy OnDelete, delete the old Machines."
        raise unsafe(f"Cluster API is rolling out {deployment}, so a resize could remove another machine. {remedy}")
