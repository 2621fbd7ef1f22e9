"""One turn of the loop. `serve`, `replay` and `simulate` all come through here."""

from collections.abc import Callable, Iterable
from typing import NamedTuple

from drainlog import __version__
from drainlog.model.base import Event
from drainlog.model.decisions import Action, Decision
from drainlog.model.facts import Kind
from drainlog.model.inputs import ControllerStarted, Input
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
from drainlog.state.queue import Context

_VISITS_PER_KEY = 200  # in one batch; far more than any drain needs, so only a rule that loops gets there


class Batch(NamedTuple):
    entries: list[Entry]
    rows: list[Row | Deletion]
    wake: Instant | None  # when `step` wants to be called again if no input comes first

    @property
    def actions(self) -> list[tuple[int, Action]]:
        return [(entry.position, entry.event) for entry in self.entries if isinstance(entry.event, Action)]

    @property
    def wants_plan(self) -> bool:
        return any(isinstance(entry.event, PlanRequested) for entry in self.entries)


def started(mode: Mode, simulated: bool = False) -> ControllerStarted:
    """The first input of every leader."""
    return ControllerStarted(mode, RULES_VERSION, __version__, tuple(Kind), simulated)


def step(
    state: State, inputs: Iterable[Input], now: Instant, referee: Callable[[Decision], None] | None = None
) -> Batch:
    """Folds the inputs, then decides and folds the decisions until nothing is left to decide.

    Replay passes a `referee`, which is handed each decision and folds the recorded one in its place.
    """
    now = max(now, state.stored.now)
    first = state.stored.position + 1
    entries: list[Entry] = []

    def record(event: Event) -> None:
        entry = Entry(first + len(entries), first, now, event)
        entries.append(entry)
        apply(state, entry)

    for item in inputs:
        for event in diff_input(state, item):
            record(event)
    if not state.current:
        return Batch(entries, take_rows(state), None)

    queue, accept = state.queue, referee or record
    queue.add_due(now)
    visits = _VISITS_PER_KEY * (len(state.nodes) + len(state.departed) + len(state.pools) + 1)
    while key := queue.pop():
        if (visits := visits - 1) < 0:
            raise RuntimeError(f"the rules do not settle on {key[1]}: {entries[-3:]}")
        ctx = Context(now)
        decisions, assessment = decide(state, key, ctx)
        if assessment and (node := state.node(*key[1:])):
            state.assessments.file(node, state.pools[node.policy.uid] if node.removed_at is None else None, assessment)
        for decision in decisions:
            accept(decision)
        queue.remember(key, ctx)
    return Batch(entries, [] if referee else take_rows(state), queue.next_wake())
