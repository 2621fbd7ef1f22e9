"""Adds the table `missing_pods`."""

from alembic import op

revision = "0008"
down_revision = "0007"

_TABLE = """
CREATE TABLE drainlog.missing_pods (
    cluster text NOT NULL,
    disruption_id bigint NOT NULL,
    key text NOT NULL,
    pod text NOT NULL,
    workload text NOT NULL,
    node text NOT NULL,
    policy text,
    since timestamptz(3) NOT NULL,
    PRIMARY KEY (cluster, disruption_id, key)
)
"""

_COMMENTS = {
    "cluster": "The cluster's name, as given to --cluster.",
    "disruption_id": "The id of the drain that it is missing from.",
    "key": "The pod's UID. After maintenance, the same as pod.",
    "pod": "The pod, as namespace/name. After maintenance, a DaemonSet or a static pod that the node lacks.",
    "workload": "Its workload. After maintenance, maintenance/NODE.",
    "node": "The name of the node that it left.",
    "policy": "The policy under which that node counts as out, if any.",
    "since": "When it was disrupted.",
}

# Default privileges cover only the tables of the user who first granted access.
_GRANT = """
DO $$ BEGIN
    GRANT SELECT ON drainlog.missing_pods TO drainlog_reader;
EXCEPTION WHEN undefined_object THEN NULL;
END $$
"""


def upgrade() -> None:
    op.execute(_TABLE)
    op.execute(
        "COMMENT ON TABLE drainlog.missing_pods IS "
        "'One row per pod that drainlog has disrupted, and whose workload has yet to recover.'"
    )
    for column, comment in _COMMENTS.items():
        op.execute(f"COMMENT ON COLUMN drainlog.missing_pods.{column} IS $${comment}$$")
    op.execute(_GRANT)
