"""The log, its head, checkpoints and the projected tables."""

from pathlib import Path

from alembic import op

revision = "0001"
down_revision = None


def upgrade() -> None:
    script = Path(__file__).with_suffix(".sql").read_text(encoding="utf-8")
    # SQLAlchemy prepares each statement, so only the driver itself can run a script.
    op.get_bind().connection.run_async(lambda driver: driver.execute(script))
