"""Pure rules. Given the state and the time, they say what is to be done next, and on what figures."""

from collections.abc import Iterable

from drainlog.model.decisions import Decision
from drainlog.rules.consolidation.planning import decide_planning
from drainlog.rules.node import decide_node
from drainlog.rules.pool import decide_pool
from drainlog.state.assessments import Assessment
from drainlog.state.cluster import State
from drainlog.state.queue import Context, Level, ReconcileKey


def decide(state: State, key: ReconcileKey, ctx: Context) -> tuple[Iterable[Decision], Assessment | None]:
    """Reconciles one node, one pool or the planner, and changes nothing. For a node it also says what it found.

    The caller folds each decision before it takes the next, and folding one queues its key again.
    """
    level, name, uid = key
    if level is Level.NODE:
        node = state.node(name, uid)
        return decide_node(state, node, ctx) if node else ((), None)
    if level is Level.PLANNER:
        return decide_planning(state, ctx), None
    pool = state.pools.get(uid)
    return decide_pool(state, pool, ctx) if pool else (), None
