"""Adds the tables `notifications` and `notification_cursors`."""

from alembic import op

revision = "0006"
down_revision = "0005"

_CLUSTER = ("text NOT NULL", "The cluster's name, as given to --cluster.")
_TABLES = {
    "notifications": (
        "One row per notification that is open, has yet to be delivered, or has just been.",
        "cluster, key",
        {
            "cluster": _CLUSTER,
            "key": ("text NOT NULL", "What it is about, in a form that stays the same."),
            "kind": ("text NOT NULL", "The name of its alert, such as DrainlogPodForced."),
            "labels": ("jsonb NOT NULL", "Its labels, such as namespace, workload, node and policy."),
            "summary": ("text NOT NULL", "What has happened, in one line."),
            "description": ("text NOT NULL", "The explanation."),
            "link": ("text NOT NULL", "The path of its page in the console."),
            "since": ("timestamptz(3) NOT NULL", "When it began."),
            "until": ("timestamptz(3)", "When it ended. NULL while it lasts."),
            "deliveries": ("jsonb NOT NULL", "By receiver: firedAt and resolvedAt, in milliseconds since 1970."),
        },
    ),
    "notification_cursors": (
        "One row per cluster that sends notifications.",
        "cluster",
        {
            "cluster": _CLUSTER,
            "read_until": ("timestamptz(3) NOT NULL", "The time up to which the log has been read for notifications."),
        },
    ),
}

# Default privileges cover only the tables of the user who first granted access.
_GRANT = """
DO $$ BEGIN
    GRANT SELECT ON drainlog.notifications, drainlog.notification_cursors TO drainlog_reader;
EXCEPTION WHEN undefined_object THEN NULL;
END $$
"""


def upgrade() -> None:
    for table, (about, key, columns) in _TABLES.items():
        fields = ", ".join(f"{name} {kind}" for name, (kind, _) in columns.items())
        op.execute(f"CREATE TABLE drainlog.{table} ({fields}, PRIMARY KEY ({key}))")
        op.execute(f"COMMENT ON TABLE drainlog.{table} IS $${about}$$")
        for name, (_, comment) in columns.items():
            op.execute(f"COMMENT ON COLUMN drainlog.{table}.{name} IS $${comment}$$")
    op.execute(_GRANT)
