"""The tables of the schema `drainlog`, and the view that code reads. A change here needs a migration."""

from types import NoneType
from typing import Annotated, Any, get_args

import msgspec
from sqlalchemy import BigInteger, Boolean, Column, Identity, Index, Integer, MetaData, Numeric, Table, Text, text
from sqlalchemy import PrimaryKeyConstraint as Key
from sqlalchemy.dialects.postgresql import BYTEA, JSON, JSONB, TIMESTAMP, UUID
from sqlalchemy.schema import SchemaItem
from sqlalchemy.types import TypeEngine

from drainlog.model import rows
from drainlog.model.decisions import Evidence

metadata = MetaData(schema="drainlog")

INSTANT = TIMESTAMP(timezone=True, precision=3)
PRICE = Numeric(24, 6)
INT = BigInteger()
TEXT = Text()
FLAG = Boolean()
EVIDENCE = JSONB()
_SQL_TYPES: dict[object, TypeEngine[Any]] = {
    rows.Timestamp: INSTANT,
    rows.Money: PRICE,
    int: INT,
    str: TEXT,
    bool: FLAG,
    Evidence: EVIDENCE,
}


def _required(name: str, kind: TypeEngine[Any], comment: str) -> Column[Any]:
    return Column(name, kind, nullable=False, comment=comment)


def _optional(name: str, kind: TypeEngine[Any], comment: str) -> Column[Any]:
    return Column(name, kind, comment=comment)


def _table(name: str, comment: str, *items: SchemaItem, lookups: tuple[str, ...] = (), **options: Any) -> Table:
    """Defines a table with a `cluster` column. Its look-up indexes omit that, to serve queries that do too."""
    cluster = _required("cluster", TEXT, "The cluster's name, as given to --cluster.")
    indexes = [Index(f"{name}_by_{lookup.split()[0]}", *lookup.split()) for lookup in lookups]
    return Table(name, metadata, cluster, *items, *indexes, comment=comment, **options)


def _projection(row_class: type[rows.Row], comment: str, *items: SchemaItem, lookups: tuple[str, ...] = ()) -> Table:
    """Defines the table of a row class, with a column for each of its fields."""
    columns: list[Column[Any]] = []
    for field in msgspec.structs.fields(row_class):
        kind, *marks, about = get_args(field.type)
        nullable = NoneType in get_args(kind)
        if nullable:
            kind = get_args(kind)[0]
        elif marks:  # Python flattens an Annotated inside another
            kind = Annotated[kind, *marks]
        columns.append(Column(field.name, _SQL_TYPES[kind], nullable=nullable, comment=about))
    return _table(row_class.TABLE, comment, *columns, Key("cluster", *row_class.KEY), *items, lookups=lookups)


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
    _optional(
        "other_leader",
        TEXT,
        "The leader of another database that acted on the same cluster when this one last wrote, if any.",
    ),
    Column(
        "log_id",
        UUID(),
        nullable=False,
        server_default=text("gen_random_uuid()"),
        comment="Tells this log from the cluster's others. A backup or a replica of the database has the same.",
    ),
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

drain_state = _projection(rows.DrainStateRow, "One row per open drain.", lookups=("node",))

node_activity = _projection(rows.NodeActivityRow, "One row per live node.")

node_history = _projection(rows.NodeHistoryRow, "One row per node, live or gone.", lookups=("node", "created_at"))

policy_history = _projection(
    rows.PolicyHistoryRow, "One row per interval in which a policy was in force unchanged.", lookups=("since",)
)

shortfalls = _projection(
    rows.ShortfallRow,
    "One row per interval in which a workload had no Ready pod, or fewer healthy ones than its PDB asks for.",
    lookups=("name", "since"),
)

drains = _projection(
    rows.DrainRow,
    "One row per drain, open or ended. The view disruptions adds counts of pods.",
    lookups=("node started_at", "started_at"),
)

pod_disruptions = _projection(
    rows.PodDisruptionRow,
    "One row per disrupted pod, whoever did it.",
    # Kubernetes does not limit the length of an owner's name, and a b-tree refuses long values.
    Index("pod_disruptions_by_workload", "workload", postgresql_using="hash"),
    lookups=("disruption_id", "node at", "pod namespace", "namespace at", "at"),
)

missing_pods = _projection(
    rows.MissingPodRow, "One row per pod that drainlog has disrupted, and whose workload has yet to recover."
)

stalls = _projection(rows.StallRow, "One row per thing that is due, and has made no progress for --stuck-after.")

holds_and_pauses = _projection(
    rows.StopRow, "One row per interval in which a node was on hold, or drainlog pause was in force."
)

blockers = _projection(
    rows.BlockerRow,
    "One row per interval in which something held up a drain.",
    lookups=("disruption_id", "node since", "pod namespace", "since"),
)

deferrals = _projection(
    rows.DeferralRow,
    "One row per interval in which a node was due and not drained.",
    lookups=("node since", "pod namespace", "since"),
)

rollouts = _projection(rows.RolloutRow, "One row per rollout, open or ended.", lookups=("started_at",))

decisions = _projection(rows.DecisionRow, "One row per decision.", lookups=("node position", "subject position", "at"))

watch_gaps = _projection(
    rows.WatchGapRow, "One row per interval in which one kind of object was not watched.", lookups=("since",)
)

# These two are the notifier's own. They do not follow from the log, so archives and rebuilds leave them out.
notifications = _table(
    "notifications",
    "One row per notification that is open, has yet to be delivered, or has just been.",
    _required("key", TEXT, "What it is about, in a form that stays the same."),
    _required("kind", TEXT, "The name of its alert, such as DrainlogPodForced."),
    _required("labels", JSONB(), "Its labels, such as namespace, workload, node and policy."),
    _required("summary", TEXT, "What has happened, in one line."),
    _required("description", TEXT, "The explanation."),
    _required("link", TEXT, "The path of its page in the console."),
    _required("since", INSTANT, "When it began."),
    _optional("until", INSTANT, "When it ended. NULL while it lasts."),
    _required("deliveries", JSONB(), "By receiver: firedAt and resolvedAt, in milliseconds since 1970."),
    Key("cluster", "key"),
)

notification_cursors = _table(
    "notification_cursors",
    "One row per cluster that sends notifications.",
    _required("read_until", INSTANT, "The time up to which the log has been read for notifications."),
    Key("cluster"),
)

# Kept apart from `metadata`, which would create a view as a table.
views = MetaData(schema="drainlog")

_copied = [Column(column.name, column.type, comment=column.comment) for column in drains.columns]
_request = drains.columns.keys().index("requested_by")  # a view can gain columns only at its end

disruptions = Table(
    "disruptions",
    views,
    *_copied[:_request],
    Column("evicted", INT, comment="How many of its pods were evicted."),
    Column("forced", INT, comment="How many of its pods were deleted directly."),
    *_copied[_request:],
    comment="One row per drain, open or ended, with counts of its pods.",
)
