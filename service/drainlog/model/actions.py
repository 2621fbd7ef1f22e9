"""Actions: the decisions that a worker carries out once they are committed."""

from enum import StrEnum
from typing import ClassVar

from msgspec import field, json

from drainlog.model.base import Value
from drainlog.model.decisions import Decision, Mark, NodeDecision, PolicyDecision, Replacement, RolloutProgress
from drainlog.model.policy import Provider
from drainlog.model.units import Instant, Resources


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
    ready: int = 0  # its workload's Ready pods, if it is one of them. It is missing until there are as many again


class Evict(PodAction, frozen=True, kw_only=True):
    TYPE = "pod.evict"

    grace_seconds: int | None = None  # if its own would outlast the deadline


class Delete(PodAction, frozen=True, kw_only=True):
    TYPE = "pod.delete"

    grace_seconds: int

    def request(self) -> str:
        return f"shorten to {self.grace_seconds}" if "grace" in self.overrode else ""


class AnnounceOutage(_OnPod, frozen=True, kw_only=True):
    """Says in an Event that the pod's workload is about to have no Ready pod. The eviction waits for any answer."""

    TYPE = "pod.announce"

    workload: str
    cause: str  # why that cannot be avoided

    def request(self) -> str:
        return str(self.drain)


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
    size_before: int | None = None  # without this node's replacements. A group that is no larger does not shrink
    ready: dict[str, int] = {}  # as `PodAction.ready`, by the UID of each Ready pod that goes with the machine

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
    progress: RolloutProgress = field(name="standing")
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
    unmanaged: bool = False  # nodes are due, and its mode lets no rollout begin

    def target(self) -> str:
        return self.policy_uid

    def request(self) -> str:
        progress = f" {self.paused} {json.encode(self.rollout).decode()}" if self.paused or self.rollout else ""
        return f"{self.generation} {self.error}{progress}{' unmanaged' * self.unmanaged}"
