"""Gives each cluster's log an identity that its backups and replicas share."""

from alembic import op

revision = "0010"
down_revision = "0009"

_COMMENT = "Tells this log from the cluster''s others. A backup or a replica of the database has the same."


def upgrade() -> None:
    op.execute("ALTER TABLE drainlog.clusters ADD log_id uuid NOT NULL DEFAULT gen_random_uuid()")
    op.execute(f"COMMENT ON COLUMN drainlog.clusters.log_id IS '{_COMMENT}'")
