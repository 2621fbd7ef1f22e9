"""What the engine's shortcuts must never change. The turns of a random run are taped, and taken again another way."""

from copy import copy
from itertools import tee
from random import Random
from typing import NamedTuple
from unittest.mock import patch

from hypothesis import Phase, find, given, settings
from hypothesis import strategies as st

from drainlog import engine
from drainlog.audit.replay import Replay
from drainlog.model.actions import Evict
from drainlog.model.inputs import ControllerStarted
from drainlog.model.log import GENESIS, seal, unseal
from drainlog.model.plans import PlanMade
from drainlog.model.rows import Deletion
from drainlog.state import checkpoint
from drainlog.state.cluster import State
from drainlog.state.fold import apply
from drainlog.state.projection import take_rows
from tests.engine.scenarios import LENGTH, scenarios
from tests.scenario import simulate

few = settings(max_examples=25)


class Turn(NamedTuple):
    inputs: list
    now: int
    entries: list
    rows: list


def tape(scenario):
    turns, step = [], engine.step

    def taped(state, inputs, now):
        inputs, kept = tee(inputs)  # the last of them depend on the first having been folded
        batch = step(state, inputs, now)
        rows = [copy(row) for row in batch.rows]  # the fold goes on changing some
        turns.append(Turn(list(kept), now, batch.entries, rows))
        return batch

    parts, world = scenario
    with patch.object(engine, "step", taped):
        simulate(*parts, duration=LENGTH, **world)
    return turns


def stored(turns):
    previous = GENESIS
    for turn in turns:
        if records := seal(turn.entries, previous):
            previous = records[-1].hash
            yield records


def write(tables, rows):
    for row in rows:
        if isinstance(row, Deletion):
            tables.pop((row.row.TABLE, *row.key), None)
        else:
            tables[(row.TABLE, *(getattr(row, column) for column in row.KEY))] = copy(row)
    return tables


def test_scenarios_reach_the_merging_of_several_nodes_into_one():
    def merges(scenario):
        events = [entry.event for turn in tape(scenario) for entry in turn.entries]
        emptied = {event.node for event in events if isinstance(event, Evict) and event.reason == "Underutilized"}
        steps = [step for event in events if isinstance(event, PlanMade) for step in event.added if step.offering]
        return any(sum(removal.node in emptied for removal in step.removals) > 1 for step in steps)

    assert find(scenarios(), merges, settings=settings(few, phases=[Phase.generate]), random=Random(0))


@few
@given(scenarios(), st.integers(0, 99))
def test_looking_at_what_changed_equals_looking_at_everything_all_the_time(scenario, percent):
    state, before = State(), None
    for turn in tape(scenario):
        was_down = any(isinstance(item, ControllerStarted) for item in turn.inputs)
        if not was_down and turn.now > before:
            for instant in (before + (turn.now - before) * percent // 100, turn.now - 1):
                state.review_everything()
                assert engine.step(state, [], instant).entries == []
        state.review_everything()
        assert engine.step(state, turn.inputs, turn.now).entries == turn.entries
        before = turn.now


@few
@given(scenarios(), st.integers(1, 7))
def test_state_restored_from_a_checkpoint_continues_identically(scenario, every):
    state, live, restored = State(), {}, {}
    for index, turn in enumerate(tape(scenario)):
        batch = engine.step(state, turn.inputs, turn.now)
        assert batch.entries == turn.entries
        assert write(restored, batch.rows) == write(live, turn.rows)
        if index % every == 0:
            state = checkpoint.restore(checkpoint.VERSION, checkpoint.compress(checkpoint.encode(state)))


@few
@given(scenarios())
def test_replay_of_the_stored_bytes_finds_no_mismatch(scenario):
    turns, replay = tape(scenario), Replay(State(), GENESIS)
    for records in stored(turns):
        replay.check_batch(records)
    report = replay.report
    assert (report.listed, report.breaks, report.unchecked) == ([], [], 0)
    assert report.events == sum(len(turn.entries) for turn in turns)


@few
@given(scenarios())
def test_tables_rebuilt_from_the_stored_bytes_equal_the_live_ones(scenario):
    turns, state, live, rebuilt = tape(scenario), State(), {}, {}
    for turn in turns:
        write(live, turn.rows)
    for records in stored(turns):
        for record in records:
            apply(state, unseal(record))
        write(rebuilt, take_rows(state))
    assert rebuilt == live
