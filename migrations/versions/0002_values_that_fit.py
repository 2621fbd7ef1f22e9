"""Shortens the long names and far deadlines in the projected tables, so that they are as the log now gives them."""

from alembic import op

revision = "0002"
down_revision = "0001"

# Postgres took a long name if it happened to compress well. Events are left alone, since their hashes cover them.
_MAX_BYTES = {
    "drain_state": {"node": 2000},
    "node_activity": {"node": 2000},
    "node_history": {"node": 2000, "node_uid": 2000},
    "policy_history": {"policy_uid": 2000},
    "shortfalls": {"name": 2000},
    "drains": {"node": 2000},
    "pod_disruptions": {"pod_uid": 2000, "node": 2000, "pod": 2000, "namespace": 300},
    "blockers": {"node": 2000, "pod": 2000, "namespace": 300},
    "deferrals": {"node": 2000, "pod": 2000, "namespace": 300},
    "decisions": {"node": 2000, "subject": 2000},
}
_LAST = "timestamptz '9999-12-31 23:59:59.999+00'"


def upgrade() -> None:
    for table, limits in _MAX_BYTES.items():
        too_long = {name: f"octet_length({name}) > {limit}" for name, limit in limits.items()}
        changes = ", ".join(
            f"{name} = CASE WHEN {too_long[name]} "
            f"THEN left({name}, {limit // 8}) || '~' || encode(sha256(convert_to({name}, 'UTF8')), 'hex') "
            f"ELSE {name} END"
            for name, limit in limits.items()
        )
        op.execute(f"UPDATE drainlog.{table} SET {changes} WHERE {' OR '.join(too_long.values())}")
    for table in ("drain_state", "drains"):
        op.execute(f"UPDATE drainlog.{table} SET deadline = {_LAST} WHERE deadline > {_LAST}")
