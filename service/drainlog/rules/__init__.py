"""Pure rules. Given the state and the time, they say what is to be done next, and on what figures."""

from collections.abc import Iterable, Iterator

from drainlog.model.decisions import Decision
from drainlog.rules.consolidation.progress import decide_planning
from drainlog.rules.missing import decide_workload
from drainlog.rules.node import decide_node, set_aside
from drainlog.rules.pool import decide_pool
from drainlog.rules.retry import fault
from drainlog.rules.staleness import placement_waits
from drainlog.state.assessments import Assessment
from drainlog.state.cluster import State
from drainlog.state.queue import PLANNER, Context, Level, ReconcileKey


def decide(
    state: State, key: ReconcileKey, ctx: Context, settles: bool = True
) -> tuple[Iterable[Decision], Assessment | None]:
    """Reconciles one node, workload or pool, or the planner, and changes nothing. For a node it says what it found.

    The caller folds each decision before it takes the next, and folding one queues its key again. If a rule
    raises, or never `settles`, the node is set aside and the error is left in `ctx.faults`.
    """
    level, name, uid = key
    if level is not Level.NODE:
        return _contained(state, key, ctx, settles), None
    if (node := state.node(name, uid)) is None:
        return (), None
    try:
        _require(settles, name)
        return decide_node(state, node, ctx)
    except Exception as error:  # one odd node must not stop the deadlines of all the others
        return set_aside(node, error, ctx), Assessment()


def _contained(state: State, key: ReconcileKey, ctx: Context, settles: bool) -> Iterator[Decision]:
    if state.syncing:
        return
    try:
        _require(settles, key[1])
        if key[0] is Level.WORKLOAD:
            yield from decide_workload(state, key[1], ctx)
            return
        state.index.catch_up()
        if key == PLANNER:
            yield from () if state.stored.leader.only or placement_waits(state) else decide_planning(state, ctx)
        elif pool := state.pools.get(key[2]):
            yield from decide_pool(state, pool, ctx)
    except Exception as error:
        fault(error, ctx)


def _require(settles: bool, name: str) -> None:
    if not settles:
        raise RecursionError(f"the rules do not settle on {name}")
