"""Events that the rules make. An `Action` is a decision that a worker carries out once it is committed."""

from enum import StrEnum
from typing import ClassVar, TypeAlias

from msgspec import field, json

from drainlog.model.base import Event, Value
from drainlog.model.policy import Offering, Provider
from drainlog.model.units import Duration, Instant, Price, Resources

Evidence: TypeAlias = dict[str, int | str | bool | tuple[str, ...] | None]


class Phase(StrEnum):
    PROPOSED = "Proposed"
    PREPARING = "Preparing"
    DRAINING = "Draining"
    DETACHING = "Detaching"
    DRAINED = "Drained"
    TERMINATING = "Terminating"
    DONE = "Done"
    CANCELLED = "Cancelled"


class Mark(StrEnum):
    """What drainlog may put on a node. Each can be told from anyone else's."""

    TAINT = "taint"  # drainlog.dev/disrupted:NoSchedule
    UNBALANCED = "exclude-from-load-balancers"  # the label, with the value `drainlog`
    PLANNED = "planned"  # drainlog.dev/planned:PreferNoSchedule
    SHIELD = "do-not-disrupt"  # Karpenter's annotation, beside drainlog.dev/owns-do-not-disrupt
    CORDON = "cordon"  # spec.unschedulable, beside drainlog.dev/owns-cordon
    NO_SCALE_DOWN = "scale-down-disabled"  # Cluster Autoscaler's, beside drainlog.dev/owns-scale-down-disabled


class Blocker(Value, frozen=True):
    """Why something waits. The figures are those at the time when it was first seen."""

    kind: str
    name: str = ""
    namespace: str = ""
    pod: str = ""
    figures: Evidence = {}

    @property
    def key(self) -> str:
        return f"{self.kind}/{self.namespace}/{self.pod}/{self.name}"


class Move(Value, frozen=True):
    """Where a pod is expected to go."""

    uid: str
    pod: str  # namespace/name
    to: str  # a node's name, or a replacement's key


class Replacement(Value, frozen=True):
    key: str  # the idempotency key, the value of the node's `drainlog.dev/launch` label, and a NodeClaim's name
    offering: Offering  # with every label and taint that the node is to have


class Decision(Event, frozen=True, kw_only=True):
    rule: str
    evidence: Evidence = {}


class NodeDecision(Decision, frozen=True, kw_only=True):
    node: str
    node_uid: str

    def node_name(self) -> str:
        return self.node

    def subject(self) -> str:
        return self.node


class PolicyDecision(Decision, frozen=True, kw_only=True):
    policy: str
    policy_uid: str

    def subject(self) -> str:
        return self.policy


class DrainStarted(NodeDecision, frozen=True, kw_only=True):
    """A drain begins, drainlog's own or another's. The event's position is the drain's id."""

    TYPE = "drain.started"

    reason: str  # a `Reason`; others' drains may also have Unknown
    actor: str
    phase: Phase
    policy: str = ""
    inferred: bool = False
    enforced: bool = False
    since: Instant | None = None  # when someone else started it
    replacements: tuple[Replacement, ...] = ()
    moves: tuple[Move, ...] = ()
    saving: Price = 0


class DrainAttributed(NodeDecision, frozen=True, kw_only=True):
    """Better evidence of who started another's drain, and why. It may come after the drain has ended."""

    TYPE = "drain.attributed"

    reason: str
    actor: str
    inferred: bool
    since: Instant


class DrainEscalated(NodeDecision, frozen=True, kw_only=True):
    """The further reasons that apply to a running drain have changed."""

    TYPE = "drain.escalated"

    extra_reasons: dict[str, Instant] = field(name="further")  # each with the time from which its grace period counts
    enforced: bool


class PhaseChanged(NodeDecision, frozen=True, kw_only=True):
    TYPE = "drain.phase"

    phase: Phase
    moves: tuple[Move, ...] | None = None  # if the pods were placed anew


class DeadlineSet(NodeDecision, frozen=True, kw_only=True):
    TYPE = "drain.deadline"

    deadline: Instant | None
    source: str = ""
    period: Duration | None = None  # the grace period behind it, which caps each pod's allowance
    guarded: bool = False  # drainlog enforces it on another's drain
    queued: bool = False  # it will, but that drain was overdue already and waits its turn


class ClocksStopped(NodeDecision, frozen=True, kw_only=True):
    """Names the reasons of a drain for which the time to the deadline stands still. For any other it runs again."""

    TYPE = "drain.clock"

    reasons: tuple[str, ...] = ()


class GroupCleared(NodeDecision, frozen=True, kw_only=True):
    """The node's group can take what its drain will do to it."""

    TYPE = "drain.group"

    group: str


class DrainEnded(NodeDecision, frozen=True, kw_only=True):
    TYPE = "drain.ended"

    phase: Phase
    back_off: Duration = 0  # how long the node is then left alone
    dismissed: str | None = None  # a value of drainlog.dev/drain that asks for nothing until it changes
    refusal: Blocker | None = None  # what a back-off is for, if someone must mend it


class BlockerRaised(NodeDecision, frozen=True, kw_only=True):
    TYPE = "blocker.raised"

    blocker: Blocker


class BlockerCleared(NodeDecision, frozen=True, kw_only=True):
    TYPE = "blocker.cleared"

    blocker: str  # its key


class Deferred(NodeDecision, frozen=True, kw_only=True):
    """A node is due and is not drained; or, with no blocker, it no longer is."""

    TYPE = "node.deferred"

    reason: str = ""
    blocker: Blocker | None = None


class CircuitBreaker(StrEnum):
    DRIFT = "born-drifted"
    REPAIR = "too-many-unhealthy"
    UNDONE = "consolidation-undone"


class BreakerSet(PolicyDecision, frozen=True, kw_only=True):
    """Stops one reason in all of a policy's nodes, or lets it go on."""

    TYPE = "policy.brake"

    breaker: CircuitBreaker = field(name="brake")
    on: bool
    until: Instant = 0  # of a back-off, with the number of those in a row
    backoff_count: int = field(default=0, name="setbacks")


class Stage(StrEnum):
    """How a rollout stands."""

    ROLLING = "Rolling"
    WAITING = "Waiting"  # nodes are due, and none drains
    PAUSED = "Paused"
    STOPPED = "Stopped"  # it goes on only once someone has acted
    DONE = "Done"


class Standing(Value, frozen=True):
    stage: Stage
    draining: int = 0
    waiting: int = 0
    exempt: int = 0  # nodes that are due, and that drainlog does not drain by itself
    domain: str = ""
    node: str = ""  # while none drains: the first that waits, and why
    blocker: Blocker | None = None


class RolloutChanged(PolicyDecision, frozen=True, kw_only=True):
    """A rollout begins, moves or ends. The position of its first such event is its id."""

    TYPE = "rollout.changed"

    standing: Standing


class CanaryJudged(PolicyDecision, frozen=True, kw_only=True):
    """The canary has passed or failed; or, with neither, it moved no pod to a new node and another is needed."""

    TYPE = "rollout.canary"

    passed: bool = False
    failure: Blocker | None = None


class Action(Decision, frozen=True, kw_only=True):
    def target(self) -> str:
        """The UID that it acts on."""
        raise AssertionError(f"{type(self).__name__} names no target")

    def slot(self) -> str:
        """Names what is attempted. Only one action with the same target and slot is pending at a time."""
        return self.TYPE

    def request(self) -> str:
        """Sums up what is asked for. An attempt that differs in it from the last is no retry, and does not back off."""
        return ""


class NodeAction(Action, NodeDecision, frozen=True, kw_only=True):
    drain: int | None = None
    reason: str = ""

    def target(self) -> str:
        return self.node_uid


class SetMarks(NodeAction, frozen=True, kw_only=True):
    TYPE = "node.mark"

    add: tuple[Mark, ...] = ()
    remove: tuple[Mark, ...] = ()

    def request(self) -> str:
        return " ".join([*(f"+{mark}" for mark in self.add), *(f"-{mark}" for mark in self.remove)])


class Progress(StrEnum):
    """What the node conditions `DrainInProgress` and `Drained` say."""

    DRAINING = "draining"
    DRAINED = "drained"


class SetConditions(NodeAction, frozen=True, kw_only=True):
    TYPE = "node.progress"

    progress: Progress | None  # None takes drainlog's conditions off

    def request(self) -> str:
        return self.progress or ""


class SetHook(NodeAction, frozen=True, kw_only=True):
    """Sets or removes the node annotation `hook.drainlog.dev/NAME`."""

    TYPE = "node.hook"

    hook: str
    on: bool

    def slot(self) -> str:
        return f"{self.TYPE}/{self.hook}"

    def request(self) -> str:
        return "on" if self.on else "off"


class _OnPod(NodeAction, frozen=True, kw_only=True):
    namespace: str
    pod: str
    pod_uid: str

    def target(self) -> str:
        return self.pod_uid

    def subject(self) -> str:
        return f"{self.namespace}/{self.pod}"


class PodAction(_OnPod, frozen=True, kw_only=True):
    """Disrupts a pod."""

    overrode: tuple[str, ...] = ()  # do-not-disrupt, pdb, grace


class Evict(PodAction, frozen=True, kw_only=True):
    TYPE = "pod.evict"


class Delete(PodAction, frozen=True, kw_only=True):
    TYPE = "pod.delete"

    grace_seconds: int

    def request(self) -> str:
        return f"shorten to {self.grace_seconds}" if "grace" in self.overrode else ""


class SurgeAction(_OnPod, frozen=True, kw_only=True):
    """Changes whether a pod belongs to its ReplicaSet. It does not disrupt the pod."""

    SLOT: ClassVar[str] = "surge"

    replica_set: str

    def slot(self) -> str:
        return self.SLOT

    def request(self) -> str:
        return self.TYPE


class Surge(SurgeAction, frozen=True, kw_only=True):
    """Detaches a pod, so that its ReplicaSet starts a second one while the first keeps serving."""

    TYPE = "pod.surge"

    until: Instant  # when it is undone, if the pod is still there
    ready: int  # the workload's Ready pods, this one among them


class Unsurge(SurgeAction, frozen=True, kw_only=True):
    """Gives a detached pod back to its ReplicaSet. If that is gone, the pod is deleted, as it would have been."""

    TYPE = "pod.unsurge"


class CheckGroup(NodeAction, frozen=True, kw_only=True):
    """Asks the provider for the node's group, and whether it is safe to change. It changes nothing."""

    TYPE = "node.check"

    provider: Provider
    provider_id: str
    launches: bool = False  # whether the drain will grow the group

    def request(self) -> str:
        return f"{self.drain} {self.launches}"


class Launch(NodeAction, frozen=True, kw_only=True):
    """Asks the provider for a new machine. `node` is the one being replaced."""

    TYPE = "node.launch"

    provider: Provider
    replacement: Replacement
    policy: str
    requests: Resources = {}  # of the pods that are expected on it
    group: str = ""  # for a provider that has groups, like the next
    provider_id: str = ""  # of the node being replaced
    known_devices: tuple[str, ...] = ()  # those of `requests` that the old node's NodeClaim has in its capacity

    def slot(self) -> str:
        return f"{self.TYPE}/{self.replacement.key}"


class Discard(NodeAction, frozen=True, kw_only=True):
    """Gives up a replacement that never came, whether or not its launch was accepted."""

    TYPE = "node.discard"

    provider: Provider
    key: str
    group: str = ""  # for a provider that has groups, like the next two
    zone: str = ""
    provider_id: str = ""  # of the new machine, if it was ever learnt

    def target(self) -> str:
        return self.key


class Terminate(NodeAction, frozen=True, kw_only=True):
    TYPE = "node.terminate"

    provider: Provider
    provider_id: str = ""
    claim: str = ""
    claim_uid: str = ""
    deadline: Instant | None = None
    # Before the deadline: the UIDs of the node's pods in the log. An awaited pod that is not among them stops it.
    known_pods: tuple[str, ...] | None = None
    shrink: bool = False  # its group gets smaller, unless it is at its minimum. Otherwise the group replaces it

    def request(self) -> str:
        return "regardless" if self.known_pods is None else ""


class WriteDeadline(NodeAction, frozen=True, kw_only=True):
    """Puts a deadline on a NodeClaim that is being deleted, or with no basis puts back what was there before.

    With no basis it replaces only a deadline of drainlog's, or one that cannot be read.
    """

    TYPE = "nodeclaim.deadline"

    claim: str
    claim_uid: str
    deadline: Instant | None
    basis: Instant | None  # the drain's deadline, to which `deadline` adds late allowances

    def request(self) -> str:
        return f"{self.deadline} {self.basis}"


class RolloutStatus(Value, frozen=True):
    id: int
    standing: Standing
    done: int
    started_at: Instant
    expected_end: Instant | None = None


class ReportPolicy(Action, PolicyDecision, frozen=True, kw_only=True):
    """Says in a DisruptionPolicy's status whether it can be used, and how its latest rollout stands."""

    TYPE = "policy.report"

    generation: int
    error: str = ""
    paused: bool = False
    rollout: RolloutStatus | None = None

    def target(self) -> str:
        return self.policy_uid

    def request(self) -> str:
        progress = f" {self.paused} {json.encode(self.rollout).decode()}" if self.paused or self.rollout else ""
        return f"{self.generation} {self.error}{progress}"


ACTIONS = (
    SetMarks,
    SetConditions,
    SetHook,
    Evict,
    Delete,
    Surge,
    Unsurge,
    WriteDeadline,
    CheckGroup,
    Launch,
    Discard,
    Terminate,
    ReportPolicy,
)
