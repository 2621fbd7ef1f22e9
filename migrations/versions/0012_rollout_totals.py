"""Adds `drains.due` and `rollouts.expected_end_unknown`."""

from alembic import op

revision = "0012"
down_revision = "0011"

_DUE = "True if its node was drifted or expired, in a drain that no rollout began."
_COMMENTS = {
    "drains.due": _DUE,
    "disruptions.due": _DUE,
    "rollouts.expected_end": "When it should end, if that is known.",
    "rollouts.expected_end_unknown": "Why there is no expected_end, while it is rolling or waiting.",
}

_DISRUPTIONS = """
CREATE OR REPLACE VIEW drainlog.disruptions AS
SELECT d.cluster, d.id, d.node, d.policy, d.reason, d.actor, d.phase,
    d.started_at, d.deadline, d.deadline_source, d.node_uid, d.inferred, d.ended_at, d.end_cause,
    d.hourly_price, d.hourly_saving, d.policy_uid, d.nodeclaim, pods.evicted, pods.forced,
    d.requested_by, d.request_reason, d.request_signed, d.due
FROM drainlog.drains d
LEFT JOIN LATERAL (
    SELECT count(*) FILTER (WHERE method = 'evicted') AS evicted, count(*) FILTER (WHERE method = 'forced') AS forced
    FROM drainlog.pod_disruptions p
    WHERE p.cluster = d.cluster AND p.disruption_id = d.id
) pods ON true
"""


def upgrade() -> None:
    op.execute("ALTER TABLE drainlog.drains ADD due boolean")
    op.execute("ALTER TABLE drainlog.rollouts ADD expected_end_unknown text")
    op.execute(_DISRUPTIONS)
    for column, comment in _COMMENTS.items():
        op.execute(f"COMMENT ON COLUMN drainlog.{column} IS $${comment}$$")
