"""The tables of the schema `drainlog`, and the view that code reads. A change here needs a migration."""

from typing import Any

from sqlalchemy import BigInteger, Boolean, Column, Identity, Index, Integer, MetaData, Numeric, Table, Text
from sqlalchemy import PrimaryKeyConstraint as Key
from sqlalchemy.dialects.postgresql import BYTEA, JSON, JSONB, TIMESTAMP
from sqlalchemy.schema import SchemaItem
from sqlalchemy.types import TypeEngine

metadata = MetaData(schema="drainlog")

INSTANT = TIMESTAMP(timezone=True, precision=3)
PRICE = Numeric(24, 6)
INT = BigInteger()
TEXT = Text()
FLAG = Boolean()
EVIDENCE = JSONB()


def _required(name: str, kind: TypeEngine[Any], comment: str) -> Column[Any]:
    return Column(name, kind, nullable=False, comment=comment)


def _optional(name: str, kind: TypeEngine[Any], comment: str) -> Column[Any]:
    return Column(name, kind, comment=comment)


def _table(name: str, comment: str, *items: SchemaItem, lookups: tuple[str, ...] = (), **options: Any) -> Table:
    """Defines a table with a `cluster` column. Its look-up indexes omit that, to serve queries that do too."""
    cluster = _required("cluster", TEXT, "The cluster's name, as given to --cluster.")
    indexes = [Index(f"{name}_by_{lookup.split()[0]}", *lookup.split()) for lookup in lookups]
    return Table(name, metadata, cluster, *items, *indexes, comment=comment, **options)


def _drain() -> list[Column[Any]]:
    return [
        _required("id", INT, "The drain's id: the position of the event that started it."),
        _required("node", TEXT, "The node's name."),
        _optional("policy", TEXT, "The policy that governs the node, if any."),
        _required("reason", TEXT, "Why the node is drained, such as Expired, Drifted or Manual."),
        _required("actor", TEXT, "Who started the drain."),
        _required("phase", TEXT, "The phase that the drain has reached, such as Draining or Terminating."),
        _required("started_at", INSTANT, "When the drain started."),
        _optional("deadline", INSTANT, "When the node goes, whatever is left on it. NULL if there is no deadline."),
        _optional("deadline_source", TEXT, "Where the deadline comes from."),
    ]


def _obstacle() -> list[SchemaItem]:
    return [
        _required("position", INT, "The position of the event that opened the interval."),
        _required("node", TEXT, "The node's name."),
        _optional("namespace", TEXT, "The namespace of the pod or object in the way, if it has one."),
        _optional("pod", TEXT, "The name of the pod in the way, if it is a pod."),
        _required("kind", TEXT, "The kind of obstacle, such as pdb, do-not-disrupt or volume."),
        _optional("name", TEXT, "The name of the obstacle, such as that of the PDB."),
        _required("figures", EVIDENCE, "The figures behind the obstacle when it was first seen."),
        _required("since", INSTANT, "When the interval began."),
        _optional("until", INSTANT, "When it ended. NULL while it lasts."),
        Key("cluster", "position"),
    ]


clusters = _table(
    "clusters",
    "One row per cluster: the head of its log, and its leader.",
    Column("id", Integer, Identity(always=True), unique=True, comment="Names the cluster's lock and partitions."),
    _required("uid", TEXT, "The UID of the kube-system namespace, to which the name is bound."),
    _required("epoch", INT, "Rises with each new leader. A leader of an earlier epoch cannot write."),
    _required("position", INT, "The position of the last event; 0 if there is none."),
    _required("hash", BYTEA(), "The hash of the last event."),
    _required("cursors", JSONB(), "The resourceVersion from which each kind's watch resumes."),
    _optional("seen_at", INSTANT, "When a leader last wrote, by the database's clock. A live one does every second."),
    _optional("mode", TEXT, "The mode that the leader last reported: Observe, Guard or Manage."),
    Key("cluster"),
)

# Partitions are keyed by `part`, not by ranges of `position`: closing an open range would take a
# lock that waits for every running query, and nobody knows beforehand where a checkpoint will fall.
events = _table(
    "events",
    "One row per event. Append-only.",
    _required("part", INT, "The partition that holds the event, named by its first position."),
    _required("position", INT, "The event's place in its cluster's log: 1, 2, 3, with no gaps."),
    _required("batch", INT, "The position of the first event of the same turn of the controller."),
    _required("at", INSTANT, "When it was recorded, by drainlog's clock. Never runs backwards."),
    _required("type", TEXT, "What happened, such as pod.observed or drain.started."),
    _required("version", Integer(), "The version of this type's payload."),
    _optional("node", TEXT, "The name of the node that it is about, if any."),
    _optional("subject", TEXT, "The name, or namespace/name, of the object that it is about, if any."),
    _required("payload", JSON(), "The event's fields. Those with their default value are left out."),
    _required("hash", BYTEA(), "SHA-256 over the previous event's hash and this event."),
    Key("position", "part", "cluster"),
    lookups=("node position", "subject position", "at position"),
    postgresql_partition_by="LIST (cluster)",
)

log_parts = _table(
    "log_parts",
    "One row per partition of events. Each but the log's very first follows a checkpoint.",
    _required("part", INT, "The first position that the partition holds."),
    _required("relation", TEXT, "The name of the partition's table."),
    Key("cluster", "part"),
)

checkpoints = _table(
    "checkpoints",
    "One row per saved state of the controller, from which a restart or a replay can begin.",
    _required("position", INT, "The position of the last event that the state includes."),
    _required("at", INSTANT, "When it was taken, by drainlog's clock."),
    _required("version", Integer(), "The version of the state's format."),
    _required("hash", BYTEA(), "The hash of the event at that position."),
    _required("state", BYTEA(), "The encoded state. It can be tens of megabytes."),
    Key("cluster", "position"),
)

drain_state = _table(
    "drain_state",
    "One row per open drain.",
    *_drain(),
    _required("pods_waiting", INT, "How many pods the drain still awaits."),
    _required("pods_blocking", INT, "How many pods are held by a blocker."),
    _required("daemon_pods_waiting", INT, "How many of the awaited pods are a DaemonSet's."),
    Key("cluster", "id"),
    lookups=("node",),
)

node_activity = _table(
    "node_activity",
    "One row per live node.",
    _required("node", TEXT, "The node's name."),
    _required("node_uid", TEXT, "The node's UID."),
    _optional("policy", TEXT, "The policy that governs the node, if any."),
    _required("mode", TEXT, "The mode that applies to the node: Observe, Guard or Manage."),
    _required("created_at", INSTANT, "When the node was created."),
    _optional("expires_at", INSTANT, "When the node expires. NULL if it never does."),
    _required("last_pod_event_time", INSTANT, "When a pod, other than a DaemonSet's, last came or went."),
    _optional("consolidatable_at", INSTANT, "When the node may first be consolidated. NULL if never."),
    _optional("cordoned_since", INSTANT, "Since when the node has been cordoned, if it is."),
    _optional("hourly_price", PRICE, "What the node costs per hour, if that is known."),
    _optional("policy_uid", TEXT, "That policy's UID in policy_history."),
    _optional("mode_cause", TEXT, "What keeps the mode below Manage: flag, policy, karpenter, broken or conflict."),
    _optional("problem", TEXT, "What is wrong, if its policy is broken or two policies select it."),
    Key("cluster", "node"),
)

node_history = _table(
    "node_history",
    "One row per node, live or gone.",
    _required("node_uid", TEXT, "The node's UID."),
    _required("node", TEXT, "The node's name."),
    _optional("policy", TEXT, "The policy that last governed the node, if any."),
    _optional("instance_type", TEXT, "Its instance type label."),
    _optional("zone", TEXT, "Its zone label."),
    _optional("hourly_price", PRICE, "What the node last cost per hour, if that is known."),
    _required("created_at", INSTANT, "When the node was created."),
    _optional("removed_at", INSTANT, "When it was seen to be gone. NULL while it lives."),
    Key("cluster", "node_uid"),
    lookups=("node", "created_at"),
)

policy_history = _table(
    "policy_history",
    "One row per interval in which a policy was in force unchanged.",
    _required("policy_uid", TEXT, "The policy's UID; file:KIND/NAME for one from a file."),
    _required("policy", TEXT, "The policy's name."),
    _required("kind", TEXT, "DisruptionPolicy or NodePool."),
    _required("mode", TEXT, "The mode that applied, with --mode taken into account."),
    _optional("problem", TEXT, "Why the policy could not be used, if so."),
    _required("settings", EVIDENCE, "Its main fields, inherited values included."),
    _required("since", INSTANT, "When the interval began."),
    _optional("until", INSTANT, "When it ended. NULL while it lasts."),
    Key("cluster", "policy_uid", "since"),
    lookups=("since",),
)

shortfalls = _table(
    "shortfalls",
    "One row per interval in which a workload had no Ready pod, or fewer healthy ones than its PDB asks for.",
    _required("kind", TEXT, "zero-ready or below-pdb."),
    _required("name", TEXT, "The workload, or the PDB as namespace/name."),
    _required("since", INSTANT, "When the interval began."),
    _optional("until", INSTANT, "When it ended. NULL while it lasts."),
    Key("cluster", "kind", "name", "since"),
    lookups=("name", "since"),
)

drains = _table(
    "drains",
    "One row per drain, open or ended. The view disruptions adds counts of pods.",
    *_drain(),
    _required("node_uid", TEXT, "The node's UID."),
    _required("inferred", FLAG, "Whether actor and reason were inferred rather than observed."),
    _optional("ended_at", INSTANT, "When the drain ended. NULL while it is open."),
    _optional("end_cause", TEXT, "Why it ended."),
    _optional("hourly_price", PRICE, "What the node cost per hour, if that is known."),
    _optional("hourly_saving", PRICE, "What the drain was expected to save per hour."),
    _optional("policy_uid", TEXT, "The policy's UID in policy_history."),
    _optional("nodeclaim", TEXT, "The name of the node's NodeClaim, if it has one."),
    Key("cluster", "id"),
    lookups=("node started_at", "started_at"),
)

pod_disruptions = _table(
    "pod_disruptions",
    "One row per disrupted pod, whoever did it.",
    _required("pod_uid", TEXT, "The pod's UID."),
    _optional("disruption_id", INT, "The id of the drain that it was part of, if any."),
    _required("at", INSTANT, "When the pod was disrupted."),
    _required("node", TEXT, "The name of the node that it ran on."),
    _required("namespace", TEXT, "The pod's namespace."),
    _required("pod", TEXT, "The pod's name."),
    _required("workload", TEXT, "The workload that owns the pod."),
    _required(
        "method",
        TEXT,
        "evicted, forced (deleted directly by a drain), abandoned (died with its node), deleted, preempted, "
        "taint-evicted, kubelet-evicted or garbage-collected.",
    ),
    _required("actor", TEXT, "Who disrupted the pod."),
    _optional("overrode", TEXT, "The protections that were overridden, comma-separated: do-not-disrupt, pdb, grace."),
    _optional("grace_seconds", INT, "How many seconds the pod was given to stop."),
    _optional("planned_node", TEXT, "The node on which its replacement was expected."),
    _optional("replacement_pod", TEXT, "The name of the pod that replaced it."),
    _optional("replacement_node", TEXT, "The node to which the replacement was bound."),
    _optional("replacement_ready_at", INSTANT, "When the replacement became Ready."),
    Key("cluster", "pod_uid"),
    # Kubernetes does not limit the length of an owner's name, and a b-tree refuses long values.
    Index("pod_disruptions_by_workload", "workload", postgresql_using="hash"),
    lookups=("disruption_id", "node at", "pod namespace", "namespace at", "at"),
)

blockers = _table(
    "blockers",
    "One row per interval in which something held up a drain.",
    _required("disruption_id", INT, "The id of the drain."),
    *_obstacle(),
    lookups=("disruption_id", "node since", "pod namespace", "since"),
)

deferrals = _table(
    "deferrals",
    "One row per interval in which a node was due and not drained.",
    _required("reason", TEXT, "Why the node was due, such as Expired."),
    *_obstacle(),
    lookups=("node since", "pod namespace", "since"),
)

decisions = _table(
    "decisions",
    "One row per decision.",
    _required("position", INT, "The position of the decision's event."),
    _required("at", INSTANT, "When it was decided."),
    _optional("node", TEXT, "The name of the node that it is about, if any."),
    _optional("subject", TEXT, "The name, or namespace/name, of the object that it is about, if any."),
    _required("type", TEXT, "What was decided, such as pod.evict."),
    _required("rule", TEXT, "The rule that decided it."),
    _required("evidence", EVIDENCE, "The figures on which the rule decided."),
    Key("cluster", "position"),
    lookups=("node position", "subject position", "at"),
)

watch_gaps = _table(
    "watch_gaps",
    "One row per interval in which one kind of object was not watched.",
    _required("position", INT, "The position of the event that opened the interval."),
    _required("kind", TEXT, "The kind of object, such as pod."),
    _required("cause", TEXT, "Why it was not watched."),
    _required("since", INSTANT, "When the interval began."),
    _optional("until", INSTANT, "When it ended. NULL while it lasts."),
    _required("blind", FLAG, "Whether the watch could not be resumed, so that changes were seen only in sum."),
    Key("cluster", "position", "kind"),
    lookups=("since",),
)

# Kept apart from `metadata`, which would create a view as a table.
views = MetaData(schema="drainlog")

disruptions = Table(
    "disruptions",
    views,
    *(Column(column.name, column.type, comment=column.comment) for column in drains.columns),
    Column("evicted", INT, comment="How many of its pods were evicted."),
    Column("forced", INT, comment="How many of its pods were deleted directly."),
    comment="One row per drain, open or ended, with counts of its pods.",
)
