"""Adds to `pod_disruptions` the pod rule that applied, and whether the pod was surged."""

from alembic import op

revision = "0003"
down_revision = "0002"

_COMMENTS = {
    "rule": "The pod rule, annotation or label that said how it leaves, if any.",
    "surged": "Whether a second pod had been asked for before this one went.",
}


def upgrade() -> None:
    op.execute("ALTER TABLE drainlog.pod_disruptions ADD rule text, ADD surged boolean NOT NULL DEFAULT false")
    op.execute("ALTER TABLE drainlog.pod_disruptions ALTER surged DROP DEFAULT")
    for column, comment in _COMMENTS.items():
        op.execute(f"COMMENT ON COLUMN drainlog.pod_disruptions.{column} IS '{comment}'")
