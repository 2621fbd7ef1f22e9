"""Pure rules. Given the state and the time, they say what is to be done next, and on what figures."""

from collections.abc import Iterable

from drainlog.model.decisions import Decision
from drainlog.rules.node import decide_node
from drainlog.rules.planning import decide_planning
from drainlog.rules.starts import decide_pool
from drainlog.state.agenda import Level, Subject, When
from drainlog.state.cluster import State

# Raise it with any release in which the same state can give another decision, evidence included.
# Replay then leaves older spans unchecked, instead of calling them wrong.
RULES_VERSION = 1


def decide(state: State, subject: Subject, when: When) -> Iterable[Decision]:
    """The caller folds each decision before it takes the next; folding one puts its subject back on the agenda."""
    level, name, uid = subject
    if level is Level.NODE:
        node = state.node(name, uid)
        return decide_node(state, node, when) if node else ()
    if level is Level.PLANNER:
        return decide_planning(state, when)
    pool = state.pools.get(uid)
    return decide_pool(state, pool, when) if pool else ()
