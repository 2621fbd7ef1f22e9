"""Adds the table `rollouts`."""

from alembic import op

revision = "0004"
down_revision = "0003"

_TABLE = """
CREATE TABLE drainlog.rollouts (
    cluster text NOT NULL,
    id bigint NOT NULL,
    policy text NOT NULL,
    policy_uid text NOT NULL,
    stage text NOT NULL,
    started_at timestamptz(3) NOT NULL,
    ended_at timestamptz(3),
    done bigint NOT NULL,
    draining bigint NOT NULL,
    waiting bigint NOT NULL,
    exempt bigint NOT NULL,
    domain text,
    held_node text,
    held_by text,
    expected_end timestamptz(3),
    PRIMARY KEY (cluster, id)
)
"""

_COMMENTS = {
    "cluster": "The cluster's name, as given to --cluster.",
    "id": "The rollout's id: the position of the event that began it.",
    "policy": "The policy's name.",
    "policy_uid": "The policy's UID in policy_history.",
    "stage": "Rolling, Waiting, Paused, Stopped or Done.",
    "started_at": "When its first node became due.",
    "ended_at": "When no node was left. NULL while it is open.",
    "done": "How many of its nodes have been drained and removed.",
    "draining": "How many have an open drain.",
    "waiting": "How many wait their turn.",
    "exempt": "How many more are due, and are not drained without a person, as on hold.",
    "domain": "Under oneDomainAtATime, the label value that is being worked on.",
    "held_node": "While no node drains: the first that waits.",
    "held_by": "The kind of obstacle that holds that node. deferrals has the rest.",
    "expected_end": "When it will end at its pace so far. NULL unless it is rolling.",
}

# Default privileges cover only the tables of the user who first granted access.
_GRANT = """
DO $$ BEGIN
    GRANT SELECT ON drainlog.rollouts TO drainlog_reader;
EXCEPTION WHEN undefined_object THEN NULL;
END $$
"""


def upgrade() -> None:
    op.execute(_TABLE)
    op.execute("CREATE INDEX rollouts_by_started_at ON drainlog.rollouts (started_at)")
    op.execute("COMMENT ON TABLE drainlog.rollouts IS 'One row per rollout, open or ended.'")
    for column, comment in _COMMENTS.items():
        op.execute(f"COMMENT ON COLUMN drainlog.rollouts.{column} IS $${comment}$$")
    op.execute(_GRANT)
