"""What a DisruptionPolicy's status says, as the body of a merge patch."""

from drainlog.model.actions import ReportPolicy, RolloutStatus
from drainlog.model.blockers import blocker_text
from drainlog.model.decisions import RolloutProgress, Stage
from drainlog.model.units import Instant, format_instant, format_second


def policy_status(report: ReportPolicy, stored: list[dict[str, object]], now: Instant) -> dict[str, object]:
    """Conditions of other types are kept from `stored`, and so is the time of one that has not changed."""
    conditions = {condition.get("type"): condition for condition in stored}
    # The error is given in full: the rules compare it with the message, and would report for ever.
    ready = not report.error, "Invalid" if report.error else "Valid", report.error
    for name, (holds, reason, message) in {"Ready": ready, "RolledOut": _rolled_out(report)}.items():
        before = conditions.get(name, {})
        since = before.get("lastTransitionTime") if before.get("status") == str(holds) else None
        conditions[name] = {
            "type": name,
            "status": str(holds),
            "reason": reason,
            "message": message,
            "observedGeneration": report.generation,
            "lastTransitionTime": since or format_instant(now),
        }
    return {
        "observedGeneration": report.generation,
        "conditions": list(conditions.values()),
        "paused": report.paused,
        "rollout": _rollout(report.rollout) if report.rollout else None,
    }


def _rolled_out(report: ReportPolicy) -> tuple[bool, str, str]:
    if report.error:
        return False, "Invalid", "The policy cannot be used."
    if report.unmanaged:
        return False, "NotManaged", "Nodes are due, and the policy's mode is not Manage."
    if report.rollout is None:
        return True, "NoRollout", "No rollout has begun."
    progress = report.rollout.progress
    counts = f"{report.rollout.done} done, {progress.draining} draining, {progress.waiting} waiting"
    exempt = f", {progress.exempt} exempt" if progress.exempt else ""
    held = f"; {text}" if (text := _held_by(progress)) else ""
    return progress.stage is Stage.DONE, progress.stage.value, counts + exempt + held


def _held_by(progress: RolloutProgress) -> str | None:
    return ": ".join(filter(None, (progress.node, blocker_text(progress.blocker)))) if progress.blocker else None


def _rollout(rollout: RolloutStatus) -> dict[str, object]:
    progress = rollout.progress
    return {
        "id": rollout.id,
        "stage": progress.stage.value,
        "done": rollout.done,
        "draining": progress.draining,
        "waiting": progress.waiting,
        "exempt": progress.exempt,
        "domain": progress.domain or None,
        "heldBy": _held_by(progress),
        "startedAt": format_second(rollout.started_at),
        "expectedEnd": None if rollout.expected_end is None else format_second(rollout.expected_end),
    }
