"""The fields of Cluster API's kinds that drainlog reads. One struct serves v1beta1 and v1beta2."""

import msgspec
from msgspec import field

from drainlog.manifests import wire
from drainlog.model import names

GROUP = "cluster.x-k8s.io"
VERSIONS = ("v1beta2", "v1beta1")  # best first

MACHINE_NAME = f"{GROUP}/machine"  # on a Node, like the next two
MACHINE_NAMESPACE = f"{GROUP}/cluster-namespace"
OWNER_KIND = f"{GROUP}/owner-kind"
CONTROL_PLANE = f"{GROUP}/control-plane"
PAUSED = f"{GROUP}/paused"
DELETE_MACHINE = f"{GROUP}/delete-machine"
MIN_SIZE = f"{GROUP}/cluster-api-autoscaler-node-group-min-size"
MAX_SIZE = f"{GROUP}/cluster-api-autoscaler-node-group-max-size"
TOPOLOGY_NAME = f"topology.{GROUP}/deployment-name"
REVISION = "machinedeployment.clusters.x-k8s.io/revision"
EXCLUDE_DRAINING = f"machine.{GROUP}/exclude-node-draining"
EXCLUDE_VOLUME_WAIT = f"machine.{GROUP}/exclude-wait-for-node-volume-detach"
# Cluster API passes over the first if it finds no control plane, and drains before it looks at the second.
HOOKS = (f"pre-drain.delete.hook.machine.{GROUP}/drainlog", f"pre-terminate.delete.hook.machine.{GROUP}/drainlog")


class Part(msgspec.Struct, rename="camel"):
    pass


class Reference(Part):
    kind: str = ""
    name: str = ""


class Metadata(Part):
    name: str
    namespace: str
    uid: str
    resource_version: str
    creation_timestamp: str  # in UTC and whole seconds, so the texts sort as the times do
    deletion_timestamp: str = ""
    labels: dict[str, str] = {}
    annotations: dict[str, str] = {}
    owner_references: list[wire.Reference] = []


class Object(Part):
    """Each subclass has the name of its kind."""

    metadata: Metadata

    def __str__(self) -> str:
        return f"{type(self).__name__} {self.metadata.namespace}/{self.metadata.name}"

    @property
    def deleting(self) -> bool:
        return bool(self.metadata.deletion_timestamp)

    @property
    def owner(self) -> wire.Reference:
        return next((owner for owner in self.metadata.owner_references if owner.controller), wire.Reference())


class Bootstrap(Part):
    config_ref: Reference | None = None
    data_secret_name: str = ""


class MachineSpec(Part):
    """In a template, a change of any of these makes Cluster API replace the machines."""

    version: str = ""
    failure_domain: str = ""
    infrastructure_ref: Reference | None = None
    bootstrap: Bootstrap | None = None
    provider_id: str = field(default="", name="providerID")


class Failure(Part):
    failure_message: str = ""


class Deprecated(Part):
    v1beta1: Failure = field(default_factory=Failure)


class Ahead(Part):
    """Where v1beta1 shows the conditions of v1beta2."""

    conditions: list[wire.WordedCondition] = []


class Status(Failure):
    phase: str = ""
    node_ref: Reference | None = None
    conditions: list[wire.WordedCondition] = []
    deprecated: Deprecated = field(default_factory=Deprecated)
    v1beta2: Ahead = field(default_factory=Ahead)


class Machine(Object):
    spec: MachineSpec
    status: Status = field(default_factory=Status)

    @property
    def hooked(self) -> bool:
        """Whether drainlog has begun to remove it, and not yet let it go."""
        return any(hook in self.metadata.annotations for hook in HOOKS)

    @property
    def going(self) -> bool:
        """Whether it is being deleted, with nothing left for drainlog to do."""
        return self.deleting and not self.hooked

    @property
    def released(self) -> bool:
        """Whether it is going because drainlog has terminated it."""
        return self.going and self.metadata.annotations.get(EXCLUDE_DRAINING) == names.DRAINLOG

    @property
    def failure(self) -> str:
        """Gives what the infrastructure provider said, if it could not make the machine."""
        said = self.status.failure_message or self.status.deprecated.v1beta1.failure_message
        failed = (c for c in self.status.conditions if c.type == "InfrastructureReady" and "Failed" in c.reason)
        return said or next((c.message or c.reason for c in failed if c.status == "False"), "")


class Template(Part):
    spec: MachineSpec


class ReplicatedSpec(Part):
    cluster_name: str
    template: Template
    selector: wire.LabelSelector = wire.LabelSelector()
    replicas: int = 1
    paused: bool = False


class MachineSet(Object):
    spec: ReplicatedSpec
    status: Status = field(default_factory=Status)

    @property
    def revision(self) -> int:
        text = self.metadata.annotations.get(REVISION, "")
        return int(text) if text.isdecimal() else 0

    @property
    def obstacle(self) -> str:
        """Gives the reason for which it makes no Machine, or would make none, if it names one."""
        for each in (*self.status.conditions, *self.status.v1beta2.conditions):
            blocked = each.type == "ScalingUp" and "blocked" in each.message
            if blocked or (each.type, each.status) == ("MachinesCreated", "False"):
                return each.message or each.reason
        return ""


class MachineDeployment(Object):
    spec: ReplicatedSpec


class Worker(Part):
    name: str
    replicas: int | None = None


class Workers(Part):
    machine_deployments: list[Worker] = []


class Topology(Part):
    workers: Workers = field(default_factory=Workers)


class ClusterSpec(Part):
    paused: bool = False
    topology: Topology = field(default_factory=Topology)


class Cluster(Object):
    spec: ClusterSpec = field(default_factory=ClusterSpec)
