"""Interrupted and AtRisk: the node's cloud has said that it will take the machine, or that it may."""

from drainlog.model.decisions import Evidence
from drainlog.model.policy import Interruption, Reason
from drainlog.model.units import format_instant
from drainlog.rules.reasons.spec import Cause, ReasonSpec
from drainlog.state.cluster import State
from drainlog.state.queue import Context
from drainlog.state.records import Node


def _spec(reason: Reason, urgent: bool) -> ReasonSpec:
    def detect(state: State, node: Node, ctx: Context) -> Cause | None:
        if (notice := node.notice) is None or notice.urgent != urgent:
            return None
        evidence: Evidence = {"notice": notice.sign, "at": None if notice.at is None else format_instant(notice.at)}
        return Cause(reason, (notice.at or 0,), evidence)

    return ReasonSpec(
        reason,
        detect,
        why_off=lambda policy: None if policy.settings.interruption else "interruption is not set",
        clauses=("it {had} the notice {notice}", "the machine {was} to go at {at}"),
        lapses=True,
        urgent=urgent,
    )


SPEC = _spec(Reason.INTERRUPTED, urgent=True)._replace(
    period=lambda settings, given: ((settings.interruption or Interruption()).deadline, "interruption.deadline")
)
AT_RISK_SPEC = _spec(Reason.AT_RISK, urgent=False)
