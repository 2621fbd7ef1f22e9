"""Adds to each drain who asked for it and why, and the table `holds_and_pauses`."""

from alembic import op

revision = "0011"
down_revision = "0010"

_REQUEST = {
    "requested_by": ("text", "Who asked for it: a Kubernetes user, or else the annotation's field manager."),
    "request_reason": ("text", "The text that they gave with --reason."),
    "request_signed": ("boolean", "Whether requested_by is a user. A client may give its field manager any name."),
}
_COLUMNS = {
    "cluster": ("text NOT NULL", "The cluster's name, as given to --cluster."),
    "kind": ("text NOT NULL", "hold or pause."),
    "name": ("text NOT NULL", "The node's name or the policy's. * for a pause of everything."),
    "since": ("timestamptz(3) NOT NULL", "When the interval began."),
    "until": ("timestamptz(3)", "When it ended. NULL while it lasts."),
    "expires_at": ("timestamptz(3)", "When it lifts itself, if it does."),
    **_REQUEST,
}

_DISRUPTIONS = """
CREATE OR REPLACE VIEW drainlog.disruptions AS
SELECT d.cluster, d.id, d.node, d.policy, d.reason, d.actor, d.phase,
    d.started_at, d.deadline, d.deadline_source, d.node_uid, d.inferred, d.ended_at, d.end_cause,
    d.hourly_price, d.hourly_saving, d.policy_uid, d.nodeclaim, pods.evicted, pods.forced,
    d.requested_by, d.request_reason, d.request_signed
FROM drainlog.drains d
LEFT JOIN LATERAL (
    SELECT count(*) FILTER (WHERE method = 'evicted') AS evicted, count(*) FILTER (WHERE method = 'forced') AS forced
    FROM drainlog.pod_disruptions p
    WHERE p.cluster = d.cluster AND p.disruption_id = d.id
) pods ON true
"""

# Default privileges cover only the tables of the user who first granted access.
_GRANT = """
DO $$ BEGIN
    GRANT SELECT ON drainlog.holds_and_pauses TO drainlog_reader;
EXCEPTION WHEN undefined_object THEN NULL;
END $$
"""


def upgrade() -> None:
    added = ", ".join(f"ADD {column} {kind}" for column, (kind, _) in _REQUEST.items())
    op.execute(f"ALTER TABLE drainlog.drains {added}")
    op.execute(f"ALTER TABLE drainlog.drain_state {added}")
    op.execute(_DISRUPTIONS)
    columns = ", ".join(f"{column} {kind}" for column, (kind, _) in _COLUMNS.items())
    op.execute(f"CREATE TABLE drainlog.holds_and_pauses ({columns}, PRIMARY KEY (cluster, kind, name, since))")
    op.execute(
        "COMMENT ON TABLE drainlog.holds_and_pauses IS "
        "'One row per interval in which a node was on hold, or drainlog pause was in force.'"
    )
    tables = dict.fromkeys(("drains", "drain_state", "disruptions"), _REQUEST) | {"holds_and_pauses": _COLUMNS}
    for table, commented in tables.items():
        for column, (_, comment) in commented.items():
            op.execute(f"COMMENT ON COLUMN drainlog.{table}.{column} IS $${comment}$$")
    op.execute(_GRANT)
