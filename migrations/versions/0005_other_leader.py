"""Adds to `clusters` the leader of another database that acts on the same cluster."""

from alembic import op

revision = "0005"
down_revision = "0004"

_COMMENT = "The leader of another database that acted on the same cluster when this one last wrote, if any."


def upgrade() -> None:
    op.execute("ALTER TABLE drainlog.clusters ADD other_leader text")
    op.execute(f"COMMENT ON COLUMN drainlog.clusters.other_leader IS '{_COMMENT}'")
