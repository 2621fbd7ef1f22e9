"""When one of drainlog's own drains is called off."""

from drainlog.model import names
from drainlog.model.decisions import DrainEnded, Evidence, Mark, Phase
from drainlog.model.marks import marks_on
from drainlog.model.policy import Reason
from drainlog.model.units import HOUR, MINUTE, Duration
from drainlog.rules.reasons.manual import requested
from drainlog.rules.reasons.spec import Cause
from drainlog.rules.retry import doubled
from drainlog.rules.start.eligibility import is_kept, mode_blocker
from drainlog.rules.table import SPECS
from drainlog.state.cluster import State
from drainlog.state.records import Drain, Node

FIRST_REST: Duration = 5 * MINUTE
LONGEST_REST: Duration = 6 * HOUR


def cancelled(node: Node, rule: str, evidence: Evidence | None = None, back_off: bool = False) -> DrainEnded:
    return DrainEnded(
        node=node.name,
        node_uid=node.uid,
        rule=rule,
        evidence=evidence or {},
        phase=Phase.CANCELLED,
        back_off=doubled(FIRST_REST, node.backoff_count, LONGEST_REST) if back_off else 0,
        # Whoever took the taint off meant it, so a standing request must not put it straight back.
        dismissed=node.fact.annotations.get(names.DRAIN) if rule == "taint-removed" else None,
    )


def cancellation(state: State, node: Node, drain: Drain, causes: list[Cause]) -> DrainEnded | None:
    if drain.phase is Phase.TERMINATING:
        return None
    if node.fact.held:
        return cancelled(node, "hold")
    if blocker := mode_blocker(node):
        return cancelled(node, "mode", blocker.figures | {"source": blocker.name})
    if drain.tainted_at is not None and Mark.TAINT not in marks_on(node.fact):
        return cancelled(node, "taint-removed", back_off=True)
    if SPECS[drain.reason].by_hand:
        request = requested(node.fact)
        return None if request and request.valid else cancelled(node, "withdrawn")
    if not node.policy.uid:
        return cancelled(node, "policy-gone")
    if Reason.MANUAL not in drain.extra_reasons and (kept := next(filter(is_kept, state.pods(node.name)), None)):
        return cancelled(node, "keep", {"pod": kept.subject()})
    # A policy that was mended in a hurry stops the drains that the mistake began.
    if SPECS[drain.reason].lapses and all(cause.reason != drain.reason for cause in causes):
        return cancelled(node, "no-longer-due")
    return None
