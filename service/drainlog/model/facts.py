"""The fields of Kubernetes objects that drainlog records. Seeing a changed fact is itself an event."""

from enum import StrEnum
from typing import ClassVar

from msgspec.structs import replace

from drainlog.model import names
from drainlog.model.base import Event, Value
from drainlog.model.flags import read_flag
from drainlog.model.policy import PoolTemplate, Settings, Share
from drainlog.model.scheduling import SchedulingConstraints, Selector, Taint
from drainlog.model.units import Duration, Instant, Resources, read_instant


class Kind(StrEnum):
    """What can be watched. The value is the first part of its events' types."""

    NODE = "node"
    POD = "pod"
    PDB = "pdb"
    ATTACHMENT = "volumeattachment"
    PVC = "pvc"
    PV = "pv"
    CSI_NODE = "csinode"
    NAMESPACE = "namespace"
    DAEMON_SET = "daemonset"
    DEPLOYMENT = "deployment"
    STATEFUL_SET = "statefulset"
    REPLICA_SET = "replicaset"
    POLICY = "policy"
    POLICY_FILE = "policyfile"
    NODE_POOL = "nodepool"
    NODE_CLAIM = "nodeclaim"
    KUBE_EVENT = "notice"


# While the view of one of these is stale, nothing is decided. Any other stops only what depends on it.
VITAL = frozenset({Kind.NODE, Kind.POD, Kind.PDB, Kind.POLICY_FILE})
# If one of these may not be read, the view of it is stale. Any other is then taken to be absent.
ESSENTIAL = VITAL | {Kind.ATTACHMENT, Kind.PVC}


class Fact(Event, frozen=True):
    KIND: ClassVar[Kind]

    uid: str
    name: str

    def type_name(self) -> str:
        return f"{self.KIND}.observed"

    def subject(self) -> str:
        return self.name


class NamespacedFact(Fact, frozen=True):
    namespace: str

    def subject(self) -> str:
        return f"{self.namespace}/{self.name}"


class Condition(Value, frozen=True):
    type: str
    status: str
    reason: str = ""
    since: Instant | None = None


def find_condition(conditions: tuple[Condition, ...], name: str) -> Condition | None:
    for condition in conditions:
        if condition.type == name:
            return condition
    return None


def is_true(conditions: tuple[Condition, ...], name: str) -> bool:
    return (condition := find_condition(conditions, name)) is not None and condition.status == "True"


class Signature(Value, frozen=True):
    """Who has asked for something, and why."""

    by: str = ""
    reason: str = ""
    signed: bool = False  # `by` is a Kubernetes user, and not just a field manager

    @property
    def columns(self) -> tuple[str | None, str | None, bool | None]:
        return self.by or None, self.reason or None, self.signed if self.by else None

    @property
    def text(self) -> str:
        """Anyone can name a field manager after a user, so one never reads like a user."""
        who = self.by if self.signed or not self.by else f"the field manager {self.by}"
        return f'{who} ("{self.reason}")' if self.reason else who


class NodeFact(Fact, frozen=True):
    KIND = Kind.NODE

    created: Instant
    deleted: Instant | None = None
    labels: dict[str, str] = {}
    annotations: dict[str, str] = {}
    finalizers: tuple[str, ...] = ()
    taints: tuple[Taint, ...] = ()
    unschedulable: bool = False
    allocatable: Resources = {}
    provider_id: str = ""
    kubelet_version: str = ""
    conditions: tuple[Condition, ...] = ()  # sorted by type, here and on every other fact
    signatures: dict[str, Signature] = {}  # by the annotation that makes the request

    def node_name(self) -> str:
        return self.name

    @property
    def ready(self) -> bool:
        return is_true(self.conditions, "Ready")

    @property
    def starting_up(self) -> bool:
        """Whether it still has a start-up taint. A node is Ready before those are lifted."""
        return any(taint.key.endswith(names.START_UP_TAINTS) for taint in self.taints)

    @property
    def held(self) -> bool:
        """Whether it has a hold, even one whose time is up."""
        return read_flag(self.annotations.get(names.HOLD)) is True or self.held_until is not None

    @property
    def held_until(self) -> Instant | None:
        return read_instant(self.annotations[names.HOLD]) if names.HOLD in self.annotations else None

    def held_at(self, now: Instant) -> bool:
        return self.held if (until := self.held_until) is None else now < until

    @property
    def in_turn(self) -> bool:
        return names.DRAIN in self.annotations and read_flag(self.annotations.get(names.IN_TURN)) is True

    @property
    def request(self) -> str | None:
        """The value of the annotation by which a person asks for a drain, or else for maintenance."""
        return self.annotations.get(names.DRAIN, self.annotations.get(names.MAINTENANCE))

    @property
    def may_still_run(self) -> bool:
        """Whether it has stopped reporting, and nobody has said that the machine is off."""
        return not self.ready and not self.has_taint(names.OUT_OF_SERVICE_TAINT)

    @property
    def closed(self) -> bool:
        """Whether it has the taint of someone who is removing it."""
        return bool(self.taints) and any(taint.key in _REMOVAL_TAINTS for taint in self.taints)

    @property
    def tainted(self) -> "NodeFact":
        """The node as it will be once its drain has closed it."""
        return self if self.closed else replace(self, taints=(*self.taints, _DRAIN_TAINTS[0]))

    def has_taint(self, key: str) -> bool:
        return any(taint.key == key for taint in self.taints)


class Owner(Value, frozen=True):
    kind: str
    name: str
    uid: str


class PodFact(NamespacedFact, frozen=True):
    KIND = Kind.POD

    created: Instant
    node: str = ""
    phase: str = "Running"
    owner: Owner | None = None  # a Node or a DaemonSet if one is among the owners, otherwise the controller
    labels: dict[str, str] = {}
    annotations: dict[str, str] = {}
    grace_seconds: int = 30
    priority: int = 0
    critical: bool = False  # one of the two system priority classes
    started: Instant | None = None
    finished: Instant | None = None  # only once it is terminal
    deleted: Instant | None = None  # deletionTimestamp, which is the end of the grace period
    deletion_grace_seconds: int = 0
    needs: SchedulingConstraints = SchedulingConstraints()
    conditions: tuple[Condition, ...] = ()
    nominated: str = ""  # while it has no node: the one on which the scheduler keeps room for it
    detached: bool = False  # a surge has taken it from its ReplicaSet, which `owner` still names
    completes: bool = False  # its restartPolicy is Never or OnFailure
    initializing: bool = False  # it is Pending, but its init containers have begun their work and nothing has failed
    resized: bool = False  # its spec has changed since it was made, so it may ask for less than its successor will
    disowned: Owner | None = None  # in place of `owner`: one that it names, and that would not bring it back
    unproven: tuple[tuple[str, str], ...] = ()  # the apiVersion and kind of owners that only discovery can vouch for

    def node_name(self) -> str:
        return self.node

    @property
    def terminal(self) -> bool:
        return self.phase in _TERMINAL

    @property
    def active(self) -> bool:
        return self.deleted is None and self.phase not in _TERMINAL

    @property
    def ready(self) -> bool:
        return is_true(self.conditions, "Ready")

    @property
    def daemon(self) -> bool:
        return self.owner is not None and self.owner.kind == "DaemonSet"

    @property
    def of_job(self) -> bool:
        return self.owner is not None and self.owner.kind == "Job"

    @property
    def runs_to_completion(self) -> bool:
        return self.completes or self.of_job

    @property
    def unstarted(self) -> bool:
        """Whether it has no work to lose."""
        return self.phase == "Pending" and not self.initializing

    @property
    def comes_back(self) -> bool:
        """Whether its owner means to keep one like it running, on whichever node."""
        return self.owner is not None and not (self.daemon or self.mirror or self.runs_to_completion)

    @property
    def mirror(self) -> bool:
        return self.owner is not None and self.owner.kind == "Node"

    @property
    def reschedulable(self) -> bool:
        """Whether it will need room elsewhere. A StatefulSet's pod is replaced only after it has gone."""
        if self.owner is None:
            return self.active
        if self.owner.kind == "StatefulSet":
            return not self.terminal
        return self.active and not self.detached and self.owner.kind not in ("DaemonSet", "Node")

    @property
    def tolerates_drain(self) -> bool:
        """Whether it could come straight back to a tainted node. Other drainers leave such a pod where it is."""
        return self.mirror or any(map(self.needs.tolerates, _DRAIN_TAINTS))

    @property
    def left_by_drains(self) -> bool:
        """Whether evicting it is pointless: it belongs to its node, and would come straight back."""
        return self.mirror or (self.daemon and self.tolerates_drain)

    @property
    def ignores_cordon(self) -> bool:
        """Whether it could come straight back to a node that is only cordoned."""
        return self.daemon or self.needs.tolerates(_CORDON_TAINT)

    @property
    def evictable(self) -> bool:
        """Whether a drain sends it away, and waits until it has gone."""
        return self.phase not in _TERMINAL and not self.left_by_drains

    @property
    def workload(self) -> str:
        """The name that outlives pods and rollouts, such as `deployment/default/web`."""
        kind, name = (self.owner.kind, self.owner.name) if self.owner else ("Pod", self.name)
        suffix = template_hash(name) if self.detached else self.labels.get(names.TEMPLATE_HASH)
        if kind == "Deployment":  # it is no replica: an application has tied the pod's life to its own
            kind = "Deployment-child"
        elif kind == "ReplicaSet" and suffix and name.endswith(f"-{suffix}"):
            kind, name = "Deployment", name.removesuffix(f"-{suffix}")
        # Kubernetes does not limit the length of an owner's name, and an index refuses long values.
        return f"{kind.lower()}/{self.namespace}/{name}"[:_MAX_WORKLOAD_CHARS]

    @property
    def argo_rollout(self) -> str:
        """The Argo Rollout that its ReplicaSet belongs to, such as `rollout/default/web`, if any."""
        suffix = self.labels.get(names.ROLLOUT_HASH)
        if suffix and self.owner and self.owner.kind == "ReplicaSet" and self.owner.name.endswith(f"-{suffix}"):
            return f"rollout/{self.namespace}/{self.owner.name.removesuffix(f'-{suffix}')}"
        return ""


def template_hash(replica_set: str) -> str:
    """The label value by which a Deployment's ReplicaSet selects its pods. Its name ends in it."""
    return replica_set.rpartition("-")[2]


_TERMINAL = frozenset({"Succeeded", "Failed"})
_MAX_WORKLOAD_CHARS = 400
_REMOVAL_TAINTS = frozenset({names.DISRUPTED_TAINT, *names.PEER_TAINTS, names.OUT_OF_SERVICE_TAINT})
_CORDON_TAINT = Taint(names.UNSCHEDULABLE_TAINT, "NoSchedule")
_DRAIN_TAINTS = (Taint(names.DISRUPTED_TAINT, "NoSchedule"), Taint(names.KARPENTER_TAINT, "NoSchedule"))


class PdbFact(NamespacedFact, frozen=True):
    KIND = Kind.PDB

    selector: Selector | None = None
    min_available: str = ""
    max_unavailable: str = ""
    always_allow_unhealthy: bool = False
    allowed: int = 0
    healthy: int = 0
    desired: int = 0
    expected: int = 0
    stale: bool = False  # the status is of an older generation
    sync_failed: bool = False  # its controller cannot count its pods, and has left the other figures as they were


class AttachmentFact(Fact, frozen=True):
    KIND = Kind.ATTACHMENT

    node: str
    volume: str = ""

    def node_name(self) -> str:
        return self.node


class PvcFact(NamespacedFact, frozen=True):
    KIND = Kind.PVC

    volume: str = ""  # empty until it is bound
    ephemeral: bool = False  # a pod owns it, so it goes with that pod
    access_modes: tuple[str, ...] = ()


class PvFact(Fact, frozen=True):
    KIND = Kind.PV

    node_affinity: tuple[Selector, ...] | None = None  # zone and region labels are merged in
    local: bool = False  # `local` or `hostPath`: its data dies with the node
    access_modes: tuple[str, ...] = ()
    driver: str = ""  # the CSI driver that attaches it, also for an in-tree disk that is migrated to one


class CsiNodeFact(Fact, frozen=True):
    """What the CSI drivers say of the node with the same name."""

    KIND = Kind.CSI_NODE

    attach_limits: dict[str, int] = {}  # by driver, for those that have one


class NamespaceFact(Fact, frozen=True):
    KIND = Kind.NAMESPACE

    labels: dict[str, str] = {}
    paused: tuple[str, ...] = ()  # what `drainlog.dev/paused` names, on kube-system alone
    resumed: tuple[str, ...] = ()  # likewise the entries of `drainlog.dev/resumed`
    paused_until: dict[str, Instant] = {}  # by name, like the next
    signatures: dict[str, Signature] = {}


class DaemonSetFact(NamespacedFact, frozen=True):
    KIND = Kind.DAEMON_SET

    labels: dict[str, str] = {}  # of its pods
    needs: SchedulingConstraints = SchedulingConstraints()


class ControllerFact(NamespacedFact, frozen=True):
    """An owner that keeps a number of pods running."""

    replicas: int = 1
    min_ready_seconds: int = 0
    requests: Resources = {}  # of its pod template

    @property
    def workload(self) -> str:
        return f"{self.KIND}/{self.namespace}/{self.name}"


class DeploymentFact(ControllerFact, frozen=True):
    KIND = Kind.DEPLOYMENT

    surges: bool = True  # its strategy lets it run more pods than `replicas`
    max_unavailable: Share = Share(25, percent=True)  # 0 under the strategy Recreate

    @property
    def may_lack(self) -> int:
        """Its `maxUnavailable` in pods, which Kubernetes rounds down."""
        share = self.max_unavailable
        return self.replicas * share.amount // 100 if share.percent else share.amount


class StatefulSetFact(ControllerFact, frozen=True):
    KIND = Kind.STATEFUL_SET


class ReplicaSetFact(ControllerFact, frozen=True):
    """One that no Deployment controls."""

    KIND = Kind.REPLICA_SET


class NodeClaimFact(Fact, frozen=True):
    KIND = Kind.NODE_CLAIM

    created: Instant
    deleted: Instant | None = None
    node: str = ""
    provider_id: str = ""
    labels: dict[str, str] = {}
    annotations: dict[str, str] = {}
    expire_after: Duration | None = None
    termination_grace_period: Duration | None = None
    capacity: Resources = {}
    conditions: tuple[Condition, ...] = ()  # DisruptionReason has its cause in `reason`, whatever the version

    def node_name(self) -> str:
        return self.node


class KubeEventFact(Fact, frozen=True):
    """A Kubernetes Event from an autoscaler. Counts and later times are left out, so a repeat changes nothing."""

    KIND = Kind.KUBE_EVENT

    about_kind: str  # Node or NodeClaim; `name` is that object's, and `uid` the Event's
    about_uid: str
    source: str
    reason: str
    message: str
    first_seen: Instant

    def node_name(self) -> str:
        return self.name if self.about_kind == "Node" else ""


class PolicyFact(Fact, frozen=True):
    """A DisruptionPolicy in the cluster."""

    KIND = Kind.POLICY
    VERSION = 2

    selector: Selector | None = None  # `nodePool: NAME` is stored as its label too; None if unreadable
    node_pool: str = ""
    settings: Settings = Settings()
    given: tuple[str, ...] = ()  # the fields of `settings` that were written, which `node_pool` does not fill
    error: str = ""  # why it cannot be used; its nodes are then only observed
    generation: int = 0
    reported_generation: int = 0  # what its status says now
    reported_error: str = ""
    unrecorded: tuple[str, ...] = ()  # keys that the release which stored it left out of `policy_history`
    template: PoolTemplate | None = None  # set if, and only if, it is a NodePool


class NodePoolFact(PolicyFact, frozen=True):
    """A NodePool in the cluster, with Karpenter's defaults filled in."""

    KIND = Kind.NODE_POOL


class PolicyFileFact(PolicyFact, frozen=True):
    """A DisruptionPolicy or NodePool from a file or scenario. Its uid is `file:<kind>/<name>`."""

    KIND = Kind.POLICY_FILE


FACTS: dict[Kind, type[Fact]] = {
    fact.KIND: fact
    for fact in (
        *(NodeFact, PodFact, PdbFact, AttachmentFact, PvcFact, PvFact, NamespaceFact, DaemonSetFact),
        *(PolicyFact, PolicyFileFact, NodePoolFact, NodeClaimFact, KubeEventFact, CsiNodeFact),
        *(DeploymentFact, StatefulSetFact, ReplicaSetFact),
    )
}
