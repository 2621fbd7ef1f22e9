"""Records each thing that holds a drain as one interval, however often it is run into."""

from drainlog.model.decisions import Blocker, BlockerCleared, BlockerRaised, Decision
from drainlog.rules.subjects import on_node
from drainlog.state.records import Drain, Node


def add_blocker(node: Node, drain: Drain, blocker: Blocker) -> list[Decision]:
    """Records one more, and leaves the others as they are."""
    return [decision for decision in record_blockers(node, drain, [blocker]) if isinstance(decision, BlockerRaised)]


def record_blockers(node: Node, drain: Drain, blockers: list[Blocker]) -> list[Decision]:
    current = {blocker.key: blocker for blocker in blockers}
    cleared: list[Decision] = [
        BlockerCleared(**on_node(node), rule=row.kind, blocker=key)
        for key, row in sorted(drain.blockers.items())
        if key not in current
    ]
    return cleared + [
        BlockerRaised(**on_node(node), rule=blocker.kind, evidence=blocker.figures, blocker=blocker)
        for key, blocker in current.items()
        if key not in drain.blockers
    ]
