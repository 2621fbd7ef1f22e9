"""Adds to `pod_disruptions` the pod rule that applied, and whether the pod was surged."""

from alembic import op

revision = "0003"
down_revision = "0002"

_COMMENTS = {
    "rule": "The pod rule, annotation or label that said how it leaves, if any.",
    "surged": "Whether a second pod had been asked for before this one went.",
}

# A surged pod's replacement is Ready before the pod goes, which is no time to recover and not a negative one.
_CHURN = """
CREATE OR REPLACE VIEW drainlog.workload_churn AS
SELECT cluster, workload, count(*) AS disrupted,
    count(*) FILTER (WHERE method = 'evicted') AS evicted,
    count(*) FILTER (WHERE method = 'forced') AS forced,
    count(*) FILTER (WHERE method = 'abandoned') AS abandoned,
    count(DISTINCT disruption_id) AS drains, min(at) AS first_at, max(at) AS last_at,
    trim_scale(extract(epoch FROM max(replacement_ready_at - least(at, replacement_ready_at))))
        AS longest_recovery_seconds
FROM drainlog.pod_disruptions
GROUP BY cluster, workload
"""


def upgrade() -> None:
    op.execute("ALTER TABLE drainlog.pod_disruptions ADD rule text, ADD surged boolean NOT NULL DEFAULT false")
    op.execute("ALTER TABLE drainlog.pod_disruptions ALTER surged DROP DEFAULT")
    op.execute(_CHURN)
    for column, comment in _COMMENTS.items():
        op.execute(f"COMMENT ON COLUMN drainlog.pod_disruptions.{column} IS '{comment}'")
