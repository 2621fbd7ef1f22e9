"""Which of drainlog's marks a node carries."""

from drainlog.model import names
from drainlog.model.decisions import Mark, Progress
from drainlog.model.facts import NodeFact


def marks_on(node: NodeFact) -> tuple[Mark, ...]:
    present = {
        Mark.TAINT: node.has_taint(names.DISRUPTED_TAINT),
        Mark.UNBALANCED: node.labels.get(names.EXCLUDE_FROM_BALANCERS) == names.DRAINLOG,
        Mark.PLANNED: node.has_taint(names.PLANNED_TAINT),
        Mark.SHIELD: names.OWNS_DO_NOT_DISRUPT in node.annotations,
    }
    return tuple(mark for mark, found in present.items() if found)


def set_by_others(node: NodeFact) -> tuple[Mark, ...]:
    """Marks that are already there without being drainlog's, and so are neither added nor ever removed."""
    present = {
        Mark.UNBALANCED: node.labels.get(names.EXCLUDE_FROM_BALANCERS, names.DRAINLOG) != names.DRAINLOG,
        Mark.SHIELD: names.DO_NOT_DISRUPT in node.annotations and names.OWNS_DO_NOT_DISRUPT not in node.annotations,
    }
    return tuple(mark for mark, found in present.items() if found)


def progress_on(node: NodeFact) -> Progress | None:
    own = {c.type: c.status for c in node.conditions if c.reason == names.CONDITION_REASON}
    if not own:
        return None
    return Progress.DRAINED if own.get(names.DRAINED) == "True" else Progress.DRAINING


def others_report_progress(node: NodeFact) -> bool:
    """Another drainer's conditions are left as they are."""
    return any(
        c.type in (names.DRAIN_IN_PROGRESS, names.DRAINED) and c.reason != names.CONDITION_REASON
        for c in node.conditions
    )
