"""The exit statuses that the commands would give, by their own code."""

from drainlog.audit import rollouts
from drainlog.cli import follow, rollout
from drainlog.model.policy import ROLLOUT_REASONS


def drain(node):
    """None while `drainlog drain` would go on waiting."""
    success = follow.succeeded(node, terminate=False)
    return None if success is None else int(not success)


def rollout_status(policy, latest, deferrals, drains, stale):
    due = any(rollouts.awaits_rollout(row.reason, policy.mode) for row in deferrals if row.until is None)
    counted = (row.due or (row.actor == "drainlog" and row.reason in ROLLOUT_REASONS) for row in drains)
    draining = policy.mode != "Manage" and any(counted)
    return rollout.EXIT_STATUS[rollouts.outcome_of([rollouts.stage_of(policy, latest, due)], stale, draining)]
