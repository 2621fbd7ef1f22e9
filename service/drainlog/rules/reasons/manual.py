"""Manual and Maintenance: someone has set the annotation `drainlog.dev/drain` or `drainlog.dev/maintenance`."""

from typing import NamedTuple

from drainlog.model import names
from drainlog.model.facts import NodeFact
from drainlog.model.flags import read_flag
from drainlog.model.policy import Reason
from drainlog.model.units import Duration, parse_duration
from drainlog.rules.reasons.spec import Cause, ReasonSpec
from drainlog.state.cluster import State
from drainlog.state.queue import Context
from drainlog.state.records import Node


class Request(NamedTuple):
    """What one of the annotations asks for."""

    valid: bool
    replaces_period: bool = False
    period: Duration | None = None


def requested(node: NodeFact, annotation: str = names.DRAIN) -> Request | None:
    value = node.annotations.get(annotation, "").strip()
    if (flag := read_flag(value)) is not None:
        return Request(valid=True) if flag else None
    try:
        # A bare 0 is far more likely to mean "no" than "delete every pod this second".
        return Request(value != "0", replaces_period=True, period=parse_duration(value))
    except ValueError:
        return Request(valid=False)


def _spec(reason: Reason, annotation: str) -> ReasonSpec:
    def detect(state: State, node: Node, ctx: Context) -> Cause | None:
        if annotation in node.fact.annotations and node.dismissed is None and requested(node.fact, annotation):
            return Cause(reason, (), {"annotation": node.fact.annotations[annotation]})
        return None

    return ReasonSpec(
        reason, detect, clauses=(f"it {{was}} annotated {annotation}={{annotation}}",), annotation=annotation
    )


SPEC = _spec(Reason.MANUAL, names.DRAIN)
MAINTENANCE_SPEC = _spec(Reason.MAINTENANCE, names.MAINTENANCE)
