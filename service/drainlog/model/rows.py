"""Rows of the SQL tables that are projected from the log. A later row replaces an earlier one with its key."""

from typing import ClassVar

import msgspec

from drainlog.model.decisions import Evidence
from drainlog.model.units import Instant, Price


class Row(msgspec.Struct, gc=False):
    """A row of a projection, whose fields are columns. Each table also has `cluster`, which leads its key."""

    TABLE: ClassVar[str]
    KEY: ClassVar[tuple[str, ...]]


class Deletion(msgspec.Struct, frozen=True):
    """Takes a row out of one of the tables that show the present."""

    row: type[Row]
    key: tuple[str | int, ...]


class DrainStateRow(Row):
    TABLE = "drain_state"
    KEY = ("id",)

    id: int
    node: str
    policy: str | None
    reason: str
    actor: str
    phase: str
    started_at: Instant
    deadline: Instant | None
    deadline_source: str | None
    pods_waiting: int
    pods_blocking: int
    daemon_pods_waiting: int


class NodeActivityRow(Row):
    TABLE = "node_activity"
    KEY = ("node",)

    node: str
    node_uid: str
    policy: str | None
    mode: str
    created_at: Instant
    expires_at: Instant | None
    last_pod_event_time: Instant
    consolidatable_at: Instant | None
    cordoned_since: Instant | None
    hourly_price: Price | None
    policy_uid: str | None
    mode_cause: str | None
    problem: str | None


class NodeHistoryRow(Row):
    TABLE = "node_history"
    KEY = ("node_uid",)

    node_uid: str
    node: str
    policy: str | None
    instance_type: str | None
    zone: str | None
    hourly_price: Price | None
    created_at: Instant
    removed_at: Instant | None


class PolicyHistoryRow(Row):
    """An interval in which a policy was in force, with inheritance and the limit of --mode applied."""

    TABLE = "policy_history"
    KEY = ("policy_uid", "since")

    policy_uid: str
    policy: str
    kind: str
    mode: str
    problem: str | None
    settings: Evidence
    since: Instant
    until: Instant | None = None


class ShortfallRow(Row):
    TABLE = "shortfalls"
    KEY = ("kind", "name", "since")

    kind: str
    name: str
    since: Instant
    until: Instant | None = None


class DrainRow(Row):
    """One drain. The view `disruptions` adds `evicted` and `forced`, counted from `pod_disruptions`."""

    TABLE = "drains"
    KEY = ("id",)

    id: int
    node: str
    node_uid: str
    policy: str | None
    reason: str
    actor: str
    inferred: bool
    phase: str
    started_at: Instant
    deadline: Instant | None
    deadline_source: str | None
    ended_at: Instant | None
    end_cause: str | None
    hourly_price: Price | None
    hourly_saving: Price | None
    policy_uid: str | None
    nodeclaim: str | None


class PodDisruptionRow(Row):
    TABLE = "pod_disruptions"
    KEY = ("pod_uid",)

    pod_uid: str
    disruption_id: int | None
    at: Instant
    node: str
    namespace: str
    pod: str
    workload: str
    method: str
    actor: str
    overrode: str | None  # comma-separated
    grace_seconds: int | None
    planned_node: str | None = None
    replacement_pod: str | None = None
    replacement_node: str | None = None
    replacement_ready_at: Instant | None = None


class BlockerRow(Row):
    TABLE = "blockers"
    KEY = ("position",)

    position: int
    disruption_id: int
    node: str
    namespace: str | None
    pod: str | None
    kind: str
    name: str | None
    figures: Evidence
    since: Instant
    until: Instant | None = None


class DeferralRow(Row):
    """An interval in which a node was due and not drained."""

    TABLE = "deferrals"
    KEY = ("position",)

    position: int
    node: str
    reason: str
    namespace: str | None
    pod: str | None
    kind: str
    name: str | None
    figures: Evidence
    since: Instant
    until: Instant | None = None


class DecisionRow(Row):
    TABLE = "decisions"
    KEY = ("position",)

    position: int
    at: Instant
    node: str | None
    subject: str | None
    type: str
    rule: str
    evidence: Evidence


class WatchGapRow(Row):
    """An interval in which one kind was not watched. It is blind if the watch could not be resumed."""

    TABLE = "watch_gaps"
    KEY = ("position", "kind")

    position: int
    kind: str
    cause: str
    since: Instant
    until: Instant | None = None
    blind: bool = False
