"""Whether an action that has waited in a queue should still be sent."""

from drainlog.model.decisions import Action, Delete, Launch, Mark, Phase, PodAction, SetMarks, Terminate, WriteDeadline
from drainlog.model.facts import PodFact
from drainlog.state.cluster import State


def still_wanted(state: State, action: Action) -> bool:
    if not state.current:
        return False
    harmless = isinstance(action, SetMarks) and Mark.TAINT not in action.add
    if harmless or not isinstance(action, PodAction | Terminate | Launch | SetMarks | WriteDeadline):
        return True
    node = state.node(action.node, action.node_uid)
    if node is None or node.fact.held or node.drain is None or node.drain.id != action.drain:
        return False
    if isinstance(action, Terminate):
        return node.drain.phase is Phase.TERMINATING
    if isinstance(action, Delete) and (state.skewed or node.drain.deadline is None):
        return False
    return not isinstance(action, PodAction) or action.pod_uid in state.of(PodFact)
