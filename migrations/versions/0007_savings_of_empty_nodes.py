"""Fills in `drains.hourly_saving` for the Empty drains that 0.1.0 recorded, so that it is as the log now gives it."""

from alembic import op

revision = "0007"
down_revision = "0006"


def upgrade() -> None:
    op.execute(
        "UPDATE drainlog.drains SET hourly_saving = hourly_price "
        "WHERE reason = 'Empty' AND hourly_saving IS NULL AND hourly_price <> 0"
    )
