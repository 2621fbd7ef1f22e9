"""Events that the rules make about drains and policies. Those that a worker carries out are in `actions.py`."""

from enum import StrEnum
from typing import TypeAlias

from msgspec import field

from drainlog.model.base import Event, Value
from drainlog.model.policy import Offering
from drainlog.model.units import Duration, Instant, Price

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
        """A pod that waits for another opening of its window waits for something else."""
        key = f"{self.kind}/{self.namespace}/{self.pod}/{self.name}"
        return f"{key}/{opening}" if (opening := self.figures.get("opens") or self.figures.get("flaw")) else key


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
    VERSION = 2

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
    rollout: bool = False  # it is a step of its policy's rollout
    daemons: tuple[str, ...] = ()  # of maintenance: the Ready DaemonSets and static pods, which must come back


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


class Rerouted(NodeDecision, frozen=True, kw_only=True):
    """The pods that a steered drain has yet to move no longer fit where they were to go, and are placed anew."""

    TYPE = "drain.rerouted"

    moves: tuple[Move, ...]


class DeadlineSet(NodeDecision, frozen=True, kw_only=True):
    TYPE = "drain.deadline"

    deadline: Instant | None
    source: str = ""
    period: Duration | None = None  # the grace period behind it, which caps each pod's allowance
    guarded: bool = False  # drainlog enforces it on another's drain
    queued: bool = False  # it will, but that drain was overdue already and waits its turn


class Reprieved(NodeDecision, frozen=True, kw_only=True):
    """The deadline was found overdue. Pods that could still leave safely are not forced before this time."""

    TYPE = "drain.reprieve"

    until: Instant


class ClocksStopped(NodeDecision, frozen=True, kw_only=True):
    """Names the reasons of a drain for which the time to the deadline stands still. For any other it runs again."""

    TYPE = "drain.clock"

    reasons: tuple[str, ...] = ()


class GroupCleared(NodeDecision, frozen=True, kw_only=True):
    """The node's group can take what its drain will do to it."""

    TYPE = "drain.group"

    group: str


class DueChanged(NodeDecision, frozen=True, kw_only=True):
    """The node of a drain that no rollout began is drifted or expired, or no longer is."""

    TYPE = "drain.due"

    due: bool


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


class PodBack(NodeDecision, frozen=True, kw_only=True):
    """A pod that was missing since a drain of this node no longer is. The rule says why."""

    TYPE = "pod.back"

    workload: str  # with `key`, what it was filed under
    key: str
    pod: str  # namespace/name

    def subject(self) -> str:
        return self.pod


class PodSurvived(NodeDecision, frozen=True, kw_only=True):
    """A pod that was recorded as abandoned still runs, since its kubelet registered again in time."""

    TYPE = "pod.survived"

    pod_uid: str
    pod: str  # namespace/name

    def subject(self) -> str:
        return self.pod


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


class RolloutProgress(Value, frozen=True):
    stage: Stage
    draining: int = 0
    waiting: int = 0
    exempt: int = 0  # nodes that are due, and that drainlog does not drain by itself
    domain: str = ""
    node: str = ""  # while none drains: the first that waits, and why
    blocker: Blocker | None = None


class Outlook(Value, frozen=True):
    end: Instant | None = None
    unknown: str = ""  # follows "not known"


class RolloutChanged(PolicyDecision, frozen=True, kw_only=True):
    """A rollout begins, moves or ends. The position of its first such event is its id."""

    TYPE = "rollout.changed"

    progress: RolloutProgress = field(name="standing")
    if_deleted: Stage = Stage.DONE  # how it ends if its policy goes, after which no rule speaks for that
    outlook: Outlook | None = None  # 0.2.0 recorded none


class Stall(Value, frozen=True):
    """Something that is due, and has made no progress for `--stuck-after`."""

    since: Instant
    blocker: Blocker
    node: str
    reason: str = ""
    nodes: int = 1  # that wait for the same thing. `node` has waited longest
    drain: int | None = None


class Stalled(PolicyDecision, frozen=True, kw_only=True):
    """Something of a policy has stalled, or its cause has changed; or, with no stall, that is over."""

    TYPE = "policy.stalled"

    key: str
    stall: Stall | None = None


class CanaryJudged(PolicyDecision, frozen=True, kw_only=True):
    """The canary has passed or failed; or, with neither, it moved no pod to a new node and another is needed."""

    TYPE = "rollout.canary"

    passed: bool = False
    failure: Blocker | None = None
