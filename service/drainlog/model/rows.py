"""Rows of the SQL tables that are projected from the log. A later row replaces an earlier one with its key."""

from typing import Annotated, ClassVar

import msgspec

from drainlog.model.decisions import Evidence
from drainlog.model.units import Instant, Price

# To Python both are plain integers, so the mark tells the schema which SQL type to use.
Timestamp = Annotated[Instant, "timestamp"]
Money = Annotated[Price, "money"]

NodeName = Annotated[str, "The node's name."]
Since = Annotated[Timestamp, "When the interval began."]
Until = Annotated[Timestamp | None, "When it ended. NULL while it lasts."]
OpenedBy = Annotated[int, "The position of the event that opened the interval."]
RequestedBy = Annotated[str | None, "Who asked for it: a Kubernetes user, or else the annotation's field manager."]
RequestReason = Annotated[str | None, "The text that they gave with --reason."]
RequestSigned = Annotated[bool | None, "Whether requested_by is a user. A client may give its field manager any name."]

HOLD, PAUSE = "hold", "pause"


class Row(msgspec.Struct, gc=False):
    """A row of a projection. Each field is a column, annotated with its comment, so a change needs a migration.

    Each table also has `cluster`, which leads its key.
    """

    TABLE: ClassVar[str]
    KEY: ClassVar[tuple[str, ...]]


class Deletion(msgspec.Struct, frozen=True):
    """Takes a row out of one of the tables that show the present."""

    row: type[Row]
    key: tuple[str | int, ...]


class _Drain(msgspec.Struct, gc=False):
    id: Annotated[int, "The drain's id: the position of the event that started it."]
    node: NodeName
    policy: Annotated[str | None, "The policy that governs the node, if any."]
    reason: Annotated[str, "Why the node is drained, such as Expired, Drifted or Manual."]
    actor: Annotated[str, "Who started the drain."]
    phase: Annotated[str, "The phase that the drain has reached, such as Draining or Terminating."]
    started_at: Annotated[Timestamp, "When the drain started."]
    deadline: Annotated[Timestamp | None, "When the node goes, whatever is left on it. NULL if there is no deadline."]
    deadline_source: Annotated[str | None, "Where the deadline comes from."]


class DrainStateRow(Row, _Drain):
    TABLE = "drain_state"
    KEY = ("id",)

    pods_waiting: Annotated[int, "How many pods the drain still awaits."]
    pods_blocking: Annotated[int, "How many pods are held by a blocker."]
    daemon_pods_waiting: Annotated[int, "How many of the awaited pods are a DaemonSet's."]
    requested_by: RequestedBy = None
    request_reason: RequestReason = None
    request_signed: RequestSigned = None


class NodeActivityRow(Row):
    TABLE = "node_activity"
    KEY = ("node",)

    node: NodeName
    node_uid: Annotated[str, "The node's UID."]
    policy: Annotated[str | None, "The policy that governs the node, if any."]
    mode: Annotated[str, "The mode that applies to the node: Observe, Guard or Manage."]
    created_at: Annotated[Timestamp, "When the node was created."]
    expires_at: Annotated[Timestamp | None, "When the node expires. NULL if it never does."]
    last_pod_event_time: Annotated[Timestamp, "When a pod, other than a DaemonSet's, last came or went."]
    consolidatable_at: Annotated[Timestamp | None, "When the node may first be consolidated. NULL if never."]
    cordoned_since: Annotated[Timestamp | None, "Since when the node has been cordoned, if it is."]
    hourly_price: Annotated[Money | None, "What the node costs per hour, if that is known."]
    policy_uid: Annotated[str | None, "That policy's UID in policy_history."]
    mode_cause: Annotated[str | None, "What keeps the mode below Manage: flag, policy, karpenter, broken or conflict."]
    problem: Annotated[str | None, "What is wrong, if its policy is broken or two policies select it."]


class NodeHistoryRow(Row):
    TABLE = "node_history"
    KEY = ("node_uid",)

    node_uid: Annotated[str, "The node's UID."]
    node: NodeName
    policy: Annotated[str | None, "The policy that last governed the node, if any."]
    instance_type: Annotated[str | None, "Its instance type label."]
    zone: Annotated[str | None, "Its zone label."]
    hourly_price: Annotated[Money | None, "What the node last cost per hour, if that is known."]
    created_at: Annotated[Timestamp, "When the node was created."]
    removed_at: Annotated[Timestamp | None, "When it was seen to be gone. NULL while it lives."]


class PolicyHistoryRow(Row):
    """An interval in which a policy was in force, with inheritance and the limit of --mode applied."""

    TABLE = "policy_history"
    KEY = ("policy_uid", "since")

    policy_uid: Annotated[str, "The policy's UID; file:KIND/NAME for one from a file."]
    policy: Annotated[str, "The policy's name."]
    kind: Annotated[str, "DisruptionPolicy or NodePool."]
    mode: Annotated[str, "The mode that applied, with --mode taken into account."]
    problem: Annotated[str | None, "Why the policy could not be used, if so."]
    settings: Annotated[Evidence, "Its main fields, inherited values included."]
    since: Since
    until: Until = None


class ShortfallRow(Row):
    TABLE = "shortfalls"
    KEY = ("kind", "name", "since")

    kind: Annotated[str, "zero-ready or below-pdb."]
    name: Annotated[str, "The workload, or the PDB as namespace/name."]
    since: Since
    until: Until = None


class DrainRow(Row, _Drain):
    """One drain. The view `disruptions` adds `evicted` and `forced`, counted from `pod_disruptions`."""

    TABLE = "drains"
    KEY = ("id",)

    node_uid: Annotated[str, "The node's UID."]
    inferred: Annotated[bool, "Whether actor and reason were inferred rather than observed."]
    ended_at: Annotated[Timestamp | None, "When the drain ended. NULL while it is open."]
    end_cause: Annotated[str | None, "Why it ended."]
    hourly_price: Annotated[Money | None, "What the node cost per hour, if that is known."]
    hourly_saving: Annotated[Money | None, "What the drain was expected to save per hour."]
    policy_uid: Annotated[str | None, "The policy's UID in policy_history."]
    nodeclaim: Annotated[str | None, "The name of the node's NodeClaim, if it has one."]
    requested_by: RequestedBy = None
    request_reason: RequestReason = None
    request_signed: RequestSigned = None
    due: Annotated[bool | None, "True if its node was drifted or expired, in a drain that no rollout began."] = None


class StopRow(Row):
    TABLE = "holds_and_pauses"
    KEY = ("kind", "name", "since")

    kind: Annotated[str, "hold or pause."]
    name: Annotated[str, "The node's name or the policy's. * for a pause of everything."]
    since: Since
    until: Until = None
    expires_at: Annotated[Timestamp | None, "When it lifts itself, if it does."] = None
    requested_by: RequestedBy = None
    request_reason: RequestReason = None
    request_signed: RequestSigned = None


class PodDisruptionRow(Row):
    TABLE = "pod_disruptions"
    KEY = ("pod_uid",)

    pod_uid: Annotated[str, "The pod's UID."]
    disruption_id: Annotated[int | None, "The id of the drain that it was part of, if any."]
    at: Annotated[Timestamp, "When the pod was disrupted."]
    node: Annotated[str, "The name of the node that it ran on."]
    namespace: Annotated[str, "The pod's namespace."]
    pod: Annotated[str, "The pod's name."]
    workload: Annotated[str, "The workload that owns the pod."]
    method: Annotated[
        str,
        "evicted, forced (deleted directly by a drain), abandoned (died with its node), deleted, preempted, "
        "taint-evicted, kubelet-evicted or garbage-collected.",
    ]
    actor: Annotated[str, "Who disrupted the pod."]
    overrode: Annotated[
        str | None, "The protections that were overridden, comma-separated: do-not-disrupt, pdb, grace."
    ]
    grace_seconds: Annotated[int | None, "How many seconds the pod was given to stop."]
    planned_node: Annotated[str | None, "The node on which its replacement was expected."] = None
    replacement_pod: Annotated[str | None, "The name of the pod that replaced it."] = None
    replacement_node: Annotated[str | None, "The node to which the replacement was bound."] = None
    replacement_ready_at: Annotated[Timestamp | None, "When the replacement became Ready."] = None
    rule: Annotated[str | None, "The pod rule, annotation or label that said how it leaves, if any."] = None
    surged: Annotated[bool, "Whether a second pod had been asked for before this one went."] = False


class MissingPodRow(Row):
    TABLE = "missing_pods"
    KEY = ("disruption_id", "key")

    disruption_id: Annotated[int, "The id of the drain that it is missing from."]
    key: Annotated[str, "The pod's UID. After maintenance, the same as pod."]
    pod: Annotated[
        str, "The pod, as namespace/name. After maintenance, a DaemonSet or a static pod that the node lacks."
    ]
    workload: Annotated[str, "Its workload. After maintenance, maintenance/NODE."]
    node: Annotated[str, "The name of the node that it left."]
    policy: Annotated[str | None, "The policy under which that node counts as out, if any."]
    since: Annotated[Timestamp, "When it was disrupted."]


class BlockerRow(Row):
    TABLE = "blockers"
    KEY = ("position",)

    position: OpenedBy
    disruption_id: Annotated[int, "The id of the drain."]
    node: NodeName
    namespace: Annotated[str | None, "The namespace of the pod or object in the way, if it has one."]
    pod: Annotated[str | None, "The name of the pod in the way, if it is a pod."]
    kind: Annotated[str, "The kind of obstacle, such as pdb, do-not-disrupt or volume."]
    name: Annotated[str | None, "The name of the obstacle, such as that of the PDB."]
    figures: Annotated[Evidence, "The figures behind the obstacle when it was first seen."]
    since: Since
    until: Until = None


class DeferralRow(Row):
    """An interval in which a node was due and not drained."""

    TABLE = "deferrals"
    KEY = ("position",)

    position: OpenedBy
    node: NodeName
    reason: Annotated[str, "Why the node was due, such as Expired."]
    namespace: Annotated[str | None, "The namespace of the pod or object in the way, if it has one."]
    pod: Annotated[str | None, "The name of the pod in the way, if it is a pod."]
    kind: Annotated[str, "The kind of obstacle, such as pdb, do-not-disrupt or volume."]
    name: Annotated[str | None, "The name of the obstacle, such as that of the PDB."]
    figures: Annotated[Evidence, "The figures behind the obstacle when it was first seen."]
    since: Since
    until: Until = None


class RolloutRow(Row):
    """A policy's Drifted and Expired nodes being worked through."""

    TABLE = "rollouts"
    KEY = ("id",)

    id: Annotated[int, "The rollout's id: the position of the event that began it."]
    policy: Annotated[str, "The policy's name."]
    policy_uid: Annotated[str, "The policy's UID in policy_history."]
    stage: Annotated[str, "Rolling, Waiting, Paused, Stopped or Done."]
    started_at: Annotated[Timestamp, "When its first node became due."]
    ended_at: Annotated[Timestamp | None, "When no node was left. NULL while it is open."]
    done: Annotated[int, "How many of its nodes have been drained and removed."]
    draining: Annotated[int, "How many have an open drain."]
    waiting: Annotated[int, "How many wait their turn."]
    exempt: Annotated[int, "How many more are due, and are not drained without a person, as on hold."]
    domain: Annotated[str | None, "Under oneDomainAtATime, the label value that is being worked on."]
    held_node: Annotated[str | None, "While no node drains: the first that waits."]
    held_by: Annotated[str | None, "The kind of obstacle that holds that node. deferrals has the rest."]
    expected_end: Annotated[Timestamp | None, "When it should end, if that is known."]
    expected_end_unknown: Annotated[str | None, "Why there is no expected_end, while it is rolling or waiting."] = None


class StallRow(Row):
    TABLE = "stalls"
    KEY = ("policy_uid", "key")

    policy_uid: Annotated[str, "The policy's UID in policy_history. Empty for nodes that have none."]
    key: Annotated[str, "What tells it from the policy's other stalls."]
    policy: Annotated[str | None, "The policy's name, if there is one."]
    disruption_id: Annotated[int | None, "The id of the drain, if it is one that has stalled."]
    node: Annotated[str, "The name of the node that has waited longest."]
    nodes: Annotated[int, "How many nodes wait for the same thing."]
    reason: Annotated[str | None, "Why that node is due, such as Expired."]
    namespace: Annotated[str | None, "The namespace of the pod or object in the way, if it has one."]
    pod: Annotated[str | None, "The name of the pod in the way, if it is a pod."]
    kind: Annotated[str, "The kind of obstacle, such as pdb, do-not-disrupt or volume."]
    name: Annotated[str | None, "The name of the obstacle, such as that of the PDB."]
    figures: Annotated[Evidence, "The figures behind the obstacle when it was first seen."]
    since: Annotated[Timestamp, "Its last progress, put off by any pause or closed window since."]


class DecisionRow(Row):
    TABLE = "decisions"
    KEY = ("position",)

    position: Annotated[int, "The position of the decision's event."]
    at: Annotated[Timestamp, "When it was decided."]
    node: Annotated[str | None, "The name of the node that it is about, if any."]
    subject: Annotated[str | None, "The name, or namespace/name, of the object that it is about, if any."]
    type: Annotated[str, "What was decided, such as pod.evict."]
    rule: Annotated[str, "The rule that decided it."]
    evidence: Annotated[Evidence, "The figures on which the rule decided."]


class WatchGapRow(Row):
    """An interval in which one kind was not watched. It is blind if the watch could not be resumed."""

    TABLE = "watch_gaps"
    KEY = ("position", "kind")

    position: OpenedBy
    kind: Annotated[str, "The kind of object, such as pod."]
    cause: Annotated[str, "Why it was not watched."]
    since: Since
    until: Until = None
    blind: Annotated[bool, "Whether the watch could not be resumed, so that changes were seen only in sum."] = False
