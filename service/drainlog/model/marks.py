"""What drainlog's marks are made of, and which of them a node carries."""

from drainlog.model import names
from drainlog.model.actions import Progress, SetMarks
from drainlog.model.decisions import Mark
from drainlog.model.facts import NodeFact
from drainlog.model.scheduling import Taint

TAINTS = {
    Mark.TAINT: Taint(names.DISRUPTED_TAINT, "NoSchedule"),
    Mark.PLANNED: Taint(names.PLANNED_TAINT, "PreferNoSchedule"),
}
LABELS = {Mark.UNBALANCED: {names.EXCLUDE_FROM_BALANCERS: names.DRAINLOG}}
ANNOTATIONS = {
    Mark.SHIELD: {names.DO_NOT_DISRUPT: "true", names.OWNS_DO_NOT_DISRUPT: "true"},
    Mark.CORDON: {names.OWNS_CORDON: "true"},
    Mark.NO_SCALE_DOWN: {names.SCALE_DOWN_DISABLED: "true", names.OWNS_SCALE_DOWN_DISABLED: "true"},
}


def marks_on(node: NodeFact) -> tuple[Mark, ...]:
    if not (node.taints or node.annotations or names.EXCLUDE_FROM_BALANCERS in node.labels):
        return ()
    present = {
        Mark.TAINT: node.has_taint(names.DISRUPTED_TAINT),
        Mark.UNBALANCED: node.labels.get(names.EXCLUDE_FROM_BALANCERS) == names.DRAINLOG,
        Mark.PLANNED: node.has_taint(names.PLANNED_TAINT),
        Mark.SHIELD: names.OWNS_DO_NOT_DISRUPT in node.annotations,
        Mark.CORDON: names.OWNS_CORDON in node.annotations,
        Mark.NO_SCALE_DOWN: names.OWNS_SCALE_DOWN_DISABLED in node.annotations,
    }
    return tuple(mark for mark, found in present.items() if found)


def set_by_others(node: NodeFact) -> tuple[Mark, ...]:
    """Marks that are already there without being drainlog's, and so are neither added nor ever removed."""
    present = {
        Mark.UNBALANCED: node.labels.get(names.EXCLUDE_FROM_BALANCERS, names.DRAINLOG) != names.DRAINLOG,
        Mark.SHIELD: names.DO_NOT_DISRUPT in node.annotations and names.OWNS_DO_NOT_DISRUPT not in node.annotations,
        Mark.CORDON: node.unschedulable and names.OWNS_CORDON not in node.annotations,
        Mark.NO_SCALE_DOWN: names.SCALE_DOWN_DISABLED in node.annotations
        and names.OWNS_SCALE_DOWN_DISABLED not in node.annotations,
    }
    return tuple(mark for mark, found in present.items() if found)


def marks_to_change(node: NodeFact, action: SetMarks) -> tuple[list[Mark], list[Mark]]:
    """The marks to add and the marks to remove, given the node as it is now."""
    ours = marks_on(node)
    add = [mark for mark in Mark if mark in action.add and mark not in (*ours, *set_by_others(node))]
    return add, [mark for mark in ours if mark in action.remove]


def hooks_on(node: NodeFact) -> list[str]:
    return sorted(key.removeprefix(names.HOOK_PREFIX) for key in node.annotations if key.startswith(names.HOOK_PREFIX))


def progress_on(node: NodeFact) -> Progress | None:
    own = {c.type: c.status for c in node.conditions if c.reason == names.CONDITION_REASON}
    if not own:
        return None
    return Progress.DRAINED if own.get(names.DRAINED) == "True" else Progress.DRAINING


def others_report_progress(node: NodeFact) -> bool:
    """Whether another drainer sets the node's drain conditions, which are then left as they are."""
    return any(
        c.type in (names.DRAIN_IN_PROGRESS, names.DRAINED) and c.reason != names.CONDITION_REASON
        for c in node.conditions
    )
