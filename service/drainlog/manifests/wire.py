"""The fields of Kubernetes objects that are read. The decoder skips all else, so env and args never become values."""

from typing import Any, TypeAlias

import msgspec

Quantities: TypeAlias = dict[str, str | int | float]
Time: TypeAlias = str | None


class Wire(msgspec.Struct, frozen=True, rename="camel", gc=False):
    """A part of a Kubernetes object. Every field has a default, so that a misshapen one can be left out."""


class Present(Wire, frozen=True):
    """An object of which only the presence matters."""


class Reference(Wire, frozen=True):
    api_version: str = ""
    kind: str = ""
    name: str = ""
    uid: str = ""
    controller: bool = False


class Meta(Wire, frozen=True):
    name: str = ""
    namespace: str = "default"
    uid: str = ""
    resource_version: str = ""
    generation: int = 0
    creation_timestamp: Time = None
    deletion_timestamp: Time = None
    deletion_grace_period_seconds: int = 0
    labels: dict[str, str] = {}
    annotations: dict[str, str] = {}
    finalizers: tuple[str, ...] = ()
    owner_references: tuple[Reference, ...] = ()


class Object(Wire, frozen=True):
    metadata: Meta = Meta()


class Condition(Wire, frozen=True):
    type: str = ""
    status: str = ""
    reason: str = ""
    last_transition_time: Time = None


class WordedCondition(Condition, frozen=True):
    message: str = ""


class Expression(Wire, frozen=True):
    key: str = ""
    operator: str = ""
    values: tuple[str, ...] = ()


class LabelSelector(Wire, frozen=True):
    match_labels: dict[str, str] = {}
    match_expressions: tuple[Expression, ...] = ()


class NodeTerm(Wire, frozen=True):
    match_expressions: tuple[Expression, ...] = ()
    match_fields: tuple[Expression, ...] = ()


class NodeSelector(Wire, frozen=True):
    node_selector_terms: tuple[NodeTerm, ...] = ()


class PreferredNodeTerm(Wire, frozen=True):
    weight: int = 0
    preference: NodeTerm = NodeTerm()


class NodeAffinity(Wire, frozen=True):
    required_during_scheduling_ignored_during_execution: NodeSelector | None = None
    preferred_during_scheduling_ignored_during_execution: tuple[PreferredNodeTerm, ...] = ()


class PodTerm(Wire, frozen=True):
    topology_key: str = ""
    label_selector: LabelSelector | None = None
    namespaces: tuple[str, ...] = ()
    namespace_selector: LabelSelector | None = None
    match_label_keys: tuple[str, ...] = ()
    mismatch_label_keys: tuple[str, ...] = ()


class PreferredPodTerm(Wire, frozen=True):
    weight: int = 0
    pod_affinity_term: PodTerm = PodTerm()


class PodAffinity(Wire, frozen=True):
    required_during_scheduling_ignored_during_execution: tuple[PodTerm, ...] = ()
    preferred_during_scheduling_ignored_during_execution: tuple[PreferredPodTerm, ...] = ()


class Affinity(Wire, frozen=True):
    node_affinity: NodeAffinity = NodeAffinity()
    pod_affinity: PodAffinity = PodAffinity()
    pod_anti_affinity: PodAffinity = PodAffinity()


class Spread(Wire, frozen=True):
    topology_key: str = ""
    max_skew: int = 1
    when_unsatisfiable: str = "DoNotSchedule"
    label_selector: LabelSelector | None = None
    match_label_keys: tuple[str, ...] = ()
    min_domains: int = 1
    node_affinity_policy: str = "Honor"
    node_taints_policy: str = "Ignore"


class Taint(Wire, frozen=True):
    key: str = ""
    effect: str = ""
    value: str = ""


class Toleration(Taint, frozen=True):
    operator: str = ""
    toleration_seconds: int | None = None


class Resources(Wire, frozen=True):
    requests: Quantities = {}
    limits: Quantities = {}


class Port(Wire, frozen=True):
    container_port: int = 0
    host_port: int = 0
    host_ip: str = msgspec.field(default="", name="hostIP")
    protocol: str = "TCP"


class Container(Wire, frozen=True):
    name: str = ""
    resources: Resources = Resources()
    ports: tuple[Port, ...] = ()
    restart_policy: str = ""


class ClaimSource(Wire, frozen=True):
    claim_name: str = ""


class MigratedDisks(Wire, frozen=True):
    """The in-tree sources that CSI drivers have taken over."""

    aws_elastic_block_store: Present | None = None
    azure_disk: Present | None = None
    cinder: Present | None = None
    gce_persistent_disk: Present | None = None
    portworx_volume: Present | None = None


class Volume(MigratedDisks, frozen=True):
    name: str = ""
    persistent_volume_claim: ClaimSource | None = None
    ephemeral: Present | None = None
    iscsi: Present | None = None
    rbd: Present | None = None
    vsphere_volume: Present | None = None


class PodSpec(Wire, frozen=True):
    node_name: str = ""
    containers: tuple[Container, ...] = ()
    init_containers: tuple[Container, ...] = ()
    resources: Resources | None = None
    overhead: Quantities = {}
    termination_grace_period_seconds: int = 30
    priority: int = 0
    priority_class_name: str = ""
    restart_policy: str = ""
    host_network: bool = False
    tolerations: tuple[Toleration, ...] = ()
    node_selector: dict[str, str] = {}
    affinity: Affinity = Affinity()
    topology_spread_constraints: tuple[Spread, ...] = ()
    volumes: tuple[Volume, ...] = ()
    scheduler_name: str = ""
    resource_claims: tuple[Present, ...] = ()
    scheduling_gates: tuple[Present, ...] = ()
    scheduling_group: Present | None = None


class Terminated(Wire, frozen=True):
    finished_at: Time = None


class Waiting(Wire, frozen=True):
    reason: str = ""


class ContainerState(Wire, frozen=True):
    waiting: Waiting = Waiting()
    running: Present | None = None
    terminated: Terminated = Terminated()


class ContainerStatus(Wire, frozen=True):
    name: str = ""
    state: ContainerState = ContainerState()
    resources: Resources = Resources()
    allocated_resources: Quantities = {}


class RequestMapping(Wire, frozen=True):
    resource_name: str = ""


class ExtendedResourceClaim(Wire, frozen=True):
    request_mappings: tuple[RequestMapping, ...] = ()


class PodStatus(Wire, frozen=True):
    phase: str = ""
    nominated_node_name: str = ""
    resize: str = ""  # until Kubernetes 1.33 made it a condition
    start_time: Time = None
    conditions: tuple[Condition, ...] = ()
    container_statuses: tuple[ContainerStatus, ...] = ()
    init_container_statuses: tuple[ContainerStatus, ...] = ()
    allocated_resources: Quantities = {}
    extended_resource_claim_status: ExtendedResourceClaim = ExtendedResourceClaim()


class SpecFields(Wire, frozen=True):
    node_name: Present | None = msgspec.field(default=None, name="f:nodeName")


class MetaFields(Wire, frozen=True):
    annotations: dict[str, Present] = msgspec.field(default={}, name="f:annotations")


class Fields(Wire, frozen=True):
    metadata: MetaFields = msgspec.field(default=MetaFields(), name="f:metadata")
    spec: SpecFields = msgspec.field(default=SpecFields(), name="f:spec")


class ManagedFields(Wire, frozen=True):
    manager: str = ""
    fields_v1: Fields = Fields()


class ManagedMeta(Meta, frozen=True):
    managed_fields: tuple[ManagedFields, ...] = ()


class Managed(Object, frozen=True):
    """Any object, with who has set its annotations and a pod's node."""

    metadata: ManagedMeta = ManagedMeta()


class Pod(Managed, frozen=True):
    api_version: str = ""
    kind: str = ""
    spec: PodSpec = PodSpec()
    status: PodStatus = PodStatus()


class RollingUpdate(Wire, frozen=True):
    max_surge: int | str = "25%"
    max_unavailable: int | str = "25%"


class Strategy(Wire, frozen=True):
    type: str = "RollingUpdate"
    rolling_update: RollingUpdate = RollingUpdate()


class ControllerSpec(Wire, frozen=True):
    replicas: int = 1
    min_ready_seconds: int = 0
    template: Pod = Pod()
    strategy: Strategy = Strategy()  # of a Deployment


class Controller(Object, frozen=True):
    """A Deployment, a StatefulSet, a ReplicaSet or a DaemonSet."""

    spec: ControllerSpec = ControllerSpec()


class NodeSpec(Wire, frozen=True):
    taints: tuple[Taint, ...] = ()
    unschedulable: bool = False
    provider_id: str = msgspec.field(default="", name="providerID")


class NodeInfo(Wire, frozen=True):
    kubelet_version: str = ""


class NodeStatus(Wire, frozen=True):
    allocatable: Quantities = {}
    capacity: Quantities = {}
    conditions: tuple[WordedCondition, ...] = ()
    node_info: NodeInfo = NodeInfo()


class Node(Object, frozen=True):
    spec: NodeSpec = NodeSpec()
    status: NodeStatus = NodeStatus()


class PdbSpec(Wire, frozen=True):
    selector: LabelSelector | None = None
    min_available: int | str = ""
    max_unavailable: int | str = ""
    unhealthy_pod_eviction_policy: str = ""


class PdbStatus(Wire, frozen=True):
    observed_generation: int = 0
    disruptions_allowed: int = 0
    current_healthy: int = 0
    desired_healthy: int = 0
    expected_pods: int = 0
    conditions: tuple[Condition, ...] = ()


class Pdb(Object, frozen=True):
    spec: PdbSpec = PdbSpec()
    status: PdbStatus = PdbStatus()


class AttachmentSource(Wire, frozen=True):
    persistent_volume_name: str = ""


class AttachmentSpec(Wire, frozen=True):
    node_name: str = ""
    source: AttachmentSource = AttachmentSource()


class Attachment(Object, frozen=True):
    spec: AttachmentSpec = AttachmentSpec()


class PvcSpec(Wire, frozen=True):
    access_modes: tuple[str, ...] = ()
    volume_name: str = ""


class Pvc(Object, frozen=True):
    spec: PvcSpec = PvcSpec()


class VolumeAffinity(Wire, frozen=True):
    required: NodeSelector | None = None


class CsiSource(Wire, frozen=True):
    driver: str = ""


class PvSpec(MigratedDisks, frozen=True):
    access_modes: tuple[str, ...] = ()
    csi: CsiSource = CsiSource()
    node_affinity: VolumeAffinity = VolumeAffinity()
    local: Present | None = None
    host_path: Present | None = None


class Pv(Object, frozen=True):
    spec: PvSpec = PvSpec()


class CsiAllocatable(Wire, frozen=True):
    count: int | None = None


class CsiDriver(Wire, frozen=True):
    name: str = ""
    allocatable: CsiAllocatable = CsiAllocatable()


class CsiNodeSpec(Wire, frozen=True):
    drivers: tuple[CsiDriver, ...] | None = None  # the API server writes null for none


class CsiNode(Object, frozen=True):
    spec: CsiNodeSpec = CsiNodeSpec()


class NodeClaimSpec(Wire, frozen=True):
    expire_after: str = "720h"
    termination_grace_period: str = "Never"


class NodeClaimStatus(Wire, frozen=True):
    node_name: str = ""
    provider_id: str = msgspec.field(default="", name="providerID")
    capacity: Quantities = {}
    conditions: tuple[WordedCondition, ...] = ()


class NodeClaim(Object, frozen=True):
    spec: NodeClaimSpec = NodeClaimSpec()
    status: NodeClaimStatus = NodeClaimStatus()


class EventSource(Wire, frozen=True):
    component: str = ""


class Event(Object, frozen=True):
    involved_object: Reference = Reference()
    source: EventSource = EventSource()
    reporting_component: str = ""
    reason: str = ""
    message: str = ""
    first_timestamp: Time = None
    event_time: Time = None


class PolicyStatus(Wire, frozen=True):
    observed_generation: int = 0
    conditions: tuple[WordedCondition, ...] = ()


class Policy(Object, frozen=True):
    """A DisruptionPolicy or a NodePool. The spec is checked separately, so that its errors can be reported."""

    spec: Any = None
    status: PolicyStatus = PolicyStatus()
