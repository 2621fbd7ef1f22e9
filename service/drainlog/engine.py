"""One turn of the loop. `serve`, `replay` and `simulate` all come through here."""

from collections.abc import Callable, Generator, Iterable, Sequence
from typing import NamedTuple

from drainlog import __version__
from drainlog.model.actions import Action, Delete
from drainlog.model.base import Event
from drainlog.model.decisions import Decision
from drainlog.model.facts import Kind
from drainlog.model.inputs import ControllerStarted, Input, TurnCut
from drainlog.model.log import Entry
from drainlog.model.plans import PlanRequested
from drainlog.model.policy import Mode
from drainlog.model.rows import Deletion, Row
from drainlog.model.units import Instant
from drainlog.model.versions import RULES_VERSION
from drainlog.rules import decide
from drainlog.state.cluster import State
from drainlog.state.diff import diff_input
from drainlog.state.fold import apply
from drainlog.state.projection import take_rows
from drainlog.state.queue import Context, Level, ReconcileKey
from drainlog.state.turn import Interrupted, Turn

_VISITS_PER_KEY = 200  # that decide something, in one batch; far more than any drain needs
_STEPS_PER_EVENT = 40  # to fold it and to commit it
_STEPS_PER_RECONCILE, _STEPS_PER_POD = 20, 2


class Batch(NamedTuple):
    entries: list[Entry]
    rows: list[Row | Deletion]
    wake: Instant | None  # when `step` wants to be called again if no input comes first
    cut: bool = False  # work is left over
    faults: Sequence[tuple[str, Exception]] = ()  # what rules raised, with the name of the node or policy

    @property
    def actions(self) -> list[tuple[int, Action]]:
        return [(entry.position, entry.event) for entry in self.entries if isinstance(entry.event, Action)]

    @property
    def wants_plan(self) -> bool:
        return any(isinstance(entry.event, PlanRequested) for entry in self.entries)


def started(mode: Mode, simulated: bool = False) -> ControllerStarted:
    """The first input of every leader. `serve` adds what its flags say."""
    return ControllerStarted(mode, RULES_VERSION, __version__, tuple(Kind), simulated)


def step(
    state: State,
    inputs: Iterable[Input],
    now: Instant,
    referee: Callable[[Decision], None] | None = None,
    turn: Turn | None = None,
) -> Batch:
    """Folds the inputs, then decides and folds the decisions until nothing is left to decide or the turn is over.

    Replay passes a `referee`, which is handed each decision and folds the recorded one in its place.
    """
    now, turn = max(now, state.stored.now), turn or Turn()
    first = state.stored.position + 1
    entries: list[Entry] = []

    def record(event: Event) -> None:
        entry = Entry(first + len(entries), first, now, event)
        entries.append(entry)
        apply(state, entry)
        turn.count(_STEPS_PER_EVENT)

    for item in inputs:
        for event in diff_input(state, item):
            record(event)
    if not state.current:
        return Batch(entries, take_rows(state), None)

    state.queue.add_due(now)
    state.index.turn = turn
    try:
        faults = _reconcile(state, now, referee or record, turn)
    finally:
        state.index.turn = Turn()
    if (cut := state.queue.first() is not None) and entries:
        record(TurnCut())
    return Batch(entries, [] if referee else take_rows(state), now if cut else state.queue.next_wake(), cut, faults)


def _reconcile(
    state: State, now: Instant, accept: Callable[[Decision], None], turn: Turn
) -> list[tuple[str, Exception]]:
    """Works through the queue. However soon it stops, its decisions are the first that it would have made anyway."""
    queue, last = state.queue, None
    visits: dict[ReconcileKey, int] = {}
    faults: list[tuple[str, Exception]] = []
    set_aside: set[ReconcileKey] = set()
    decisions: Iterable[Decision] = ()
    turn.renew()
    turn.stopped = renewed = False
    # A node is left only once it has settled, so that a rule that loops shows within one turn.
    while (key := queue.first()) and not turn.stopped and (key == last or not turn.over):
        if turn.hurried and key[0] is not Level.NODE:  # a pool goes through all its nodes before it can pause
            break
        queue.take(last := key)
        if key in set_aside:
            continue
        ctx, is_node, decided = Context(now), key[0] is Level.NODE, False
        most = _VISITS_PER_KEY if is_node else _VISITS_PER_KEY + len(state.nodes)
        try:
            decisions, assessment = decide(state, key, ctx, settles=visits.get(key, 0) < most)
            if assessment and (node := state.node(*key[1:])):
                pool = state.pools[node.policy.uid] if node.removed_at is None else None
                state.assessments.file(node, pool, assessment)
            for decision in decisions:
                if not (is_node or renewed):  # a pool sorts its nodes and reserves room before its first decision
                    turn.renew()
                    renewed = True
                accept(decision)
                decided = True
                if isinstance(decision, Delete):
                    turn.hurry()
                if not is_node and turn.over:
                    raise Interrupted
            queue.remember(key, ctx)
        except Interrupted:
            if isinstance(decisions, Generator):
                decisions.close()  # which rolls back its trial
            queue.add(key)
            turn.stopped = True
        if decided:
            visits[key] = visits.get(key, 0) + 1
        if ctx.faults:
            faults += [(key[1], error) for error in ctx.faults]
            set_aside.update([key] if is_node else ())
        turn.count(_STEPS_PER_RECONCILE + _STEPS_PER_POD * len(state.index.pods_on.get(key[1], ()) if is_node else ()))
    return faults
