"""Adds the table `stalls`."""

from alembic import op

revision = "0009"
down_revision = "0008"

_COLUMNS = {
    "cluster": ("text NOT NULL", "The cluster's name, as given to --cluster."),
    "policy_uid": ("text NOT NULL", "The policy's UID in policy_history. Empty for nodes that have none."),
    "key": ("text NOT NULL", "What tells it from the policy's other stalls."),
    "policy": ("text", "The policy's name, if there is one."),
    "disruption_id": ("bigint", "The id of the drain, if it is one that has stalled."),
    "node": ("text NOT NULL", "The name of the node that has waited longest."),
    "nodes": ("bigint NOT NULL", "How many nodes wait for the same thing."),
    "reason": ("text", "Why that node is due, such as Expired."),
    "namespace": ("text", "The namespace of the pod or object in the way, if it has one."),
    "pod": ("text", "The name of the pod in the way, if it is a pod."),
    "kind": ("text NOT NULL", "The kind of obstacle, such as pdb, do-not-disrupt or volume."),
    "name": ("text", "The name of the obstacle, such as that of the PDB."),
    "figures": ("jsonb NOT NULL", "The figures behind the obstacle when it was first seen."),
    "since": ("timestamptz(3) NOT NULL", "Its last progress, put off by any pause or closed window since."),
}

# Default privileges cover only the tables of the user who first granted access.
_GRANT = """
DO $$ BEGIN
    GRANT SELECT ON drainlog.stalls TO drainlog_reader;
EXCEPTION WHEN undefined_object THEN NULL;
END $$
"""


def upgrade() -> None:
    columns = ", ".join(f"{column} {kind}" for column, (kind, _) in _COLUMNS.items())
    op.execute(f"CREATE TABLE drainlog.stalls ({columns}, PRIMARY KEY (cluster, policy_uid, key))")
    op.execute(
        "COMMENT ON TABLE drainlog.stalls IS "
        "'One row per thing that is due, and has made no progress for --stuck-after.'"
    )
    for column, (_, comment) in _COLUMNS.items():
        op.execute(f"COMMENT ON COLUMN drainlog.stalls.{column} IS $${comment}$$")
    op.execute(_GRANT)
