"""Adds to `pod_disruptions` the pod rule that applied, and whether the pod was surged."""

from alembic import op

revision = "0003"
down_revision = "0002"


def upgrade() -> None:
    op.execute("ALTER TABLE drainlog.pod_disruptions ADD rule text, ADD surged boolean NOT NULL DEFAULT false")
