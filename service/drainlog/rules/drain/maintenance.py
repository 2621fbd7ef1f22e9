"""The end of maintenance in place, at which the node goes back into service."""

from drainlog.model import names
from drainlog.model.decisions import Blocker, Decision
from drainlog.model.policy import Reason
from drainlog.rules.blockers import record_blockers
from drainlog.rules.drain.context import Trigger, Visit
from drainlog.rules.reasons.manual import requested


def _finished(visit: Visit) -> bool:
    drain = visit.drain
    return drain.reason == Reason.MAINTENANCE and drain.rested and not requested(visit.node.fact, names.MAINTENANCE)


def returned(visit: Visit) -> Trigger | None:
    return Trigger("returned") if _finished(visit) and visit.node.fact.ready else None


def await_ready(visit: Visit) -> list[Decision] | None:
    """Keeps the marks on a node that has not come back. A hold or an uncordon still takes them off."""
    node = visit.node
    if not _finished(visit) or node.fact.held or (visit.drain.cordoned and not node.fact.unschedulable):
        return None
    return record_blockers(node, visit.drain, [Blocker("not-returned")])
