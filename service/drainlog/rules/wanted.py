"""Whether an action that has waited in a queue should still be sent."""

from drainlog.model.decisions import Action, Delete, Launch, Mark, Phase, PodAction, SetMarks, Terminate, WriteDeadline
from drainlog.model.facts import PodFact
from drainlog.model.units import format_instant
from drainlog.rules.pods.protection import pod_protection
from drainlog.state.cluster import State
from drainlog.state.queue import Context


def still_wanted(state: State, action: Action) -> bool:
    if not state.current:
        return False
    harmless = isinstance(action, SetMarks) and Mark.TAINT not in action.add
    harmless |= isinstance(action, WriteDeadline) and action.basis is None
    if harmless or not isinstance(action, PodAction | Terminate | Launch | SetMarks | WriteDeadline):
        return True
    node = state.node(action.node, action.node_uid)
    if node is None or node.fact.held or node.drain is None or node.drain.id != action.drain:
        return False
    if not (node.drain.own or node.drain.guarded):
        return False
    if isinstance(action, WriteDeadline):
        return action.basis == node.drain.deadline
    if isinstance(action, Terminate):
        return node.drain.phase is Phase.TERMINATING
    if not isinstance(action, PodAction):
        return True
    if (pod := state.of(PodFact).get(action.pod_uid)) is None:
        return False
    if isinstance(action, Delete):  # its time and its grace were worked out from one deadline
        deadline = node.drain.deadline
        return not state.skewed and deadline is not None and action.evidence["deadline"] == format_instant(deadline)
    return node.drain.enforced or pod_protection(pod, Context(state.stored.now)) is None
