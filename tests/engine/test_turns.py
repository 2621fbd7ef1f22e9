"""After the first look, no turn goes through every pod, since a deadline may fall due in it. Counted, not timed."""

from collections import Counter
from unittest.mock import patch

import pytest
from msgspec.structs import replace

from drainlog import engine
from drainlog.model.actions import Delete, SetMarks
from drainlog.model.decisions import Blocker, Deferred, Mark
from drainlog.model.facts import PdbFact, PodFact
from drainlog.model.inputs import Removed
from drainlog.model.scheduling import Requirement
from drainlog.rules.consolidation import checks as consolidation
from drainlog.state import checkpoint, plans
from drainlog.state.pdbs import PdbIndex
from drainlog.state.queue import Level
from drainlog.state.turn import Turn
from tests import scenario as s
from tests.planner.pools import consolidating, loaded


@pytest.fixture
def full(simulate):
    """Three nodes that cannot be consolidated, each with a pod under a PDB that has room."""
    nodes = [part for name in "abc" for part in loaded(name, 3, each={"app": "web"})]
    return simulate(consolidating(), nodes, s.pdb("web", maxUnavailable=1), duration="5m").state


def blockers(state, *inputs):
    engine.step(state, inputs, state.stored.now)
    return [standing.blocker and standing.blocker.kind for standing in state.assessments.statuses.values()]


def test_looking_at_every_node_again_does_not_match_every_pod_with_pdbs_again(full):
    with patch.object(PdbIndex, "selecting", autospec=True, side_effect=PdbIndex.selecting) as matching:
        full.review_everything()
        assert blockers(full) == [None] * 3
    assert matching.call_count == 0


def test_what_is_remembered_of_pods_follows_their_pdbs(full):
    [pdb] = full.of(PdbFact).values()
    spent, elsewhere = replace(pdb, allowed=0), (Requirement("app", "In", ("other",)),)
    assert blockers(full, spent) == ["pdb"] * 3
    assert blockers(full, replace(spent, selector=elsewhere)) == [None] * 3
    assert blockers(full, spent) == ["pdb"] * 3
    assert blockers(full, Removed(pdb.KIND, pdb.uid)) == [None] * 3
    assert blockers(full, replace(spent, uid="namesake")) == ["pdb"] * 3


def test_forgetting_the_past_does_not_look_at_nodes_again(full):
    pending = replace(next(iter(full.of(PodFact).values())), uid="new", name="new", node="")
    with patch.object(engine, "decide", wraps=engine.decide) as deciding:
        engine.step(full, [pending], full.stored.sweep_at)
    assert not {call.args[1] for call in deciding.call_args_list} & {node.key for node in full.nodes.values()}


def test_large_plan_is_taken_up_a_few_nodes_at_a_time(simulate, monkeypatch):
    monkeypatch.setattr(plans, "NODES_PER_SECOND", 4)
    nodes = [part for number in range(20) for part in loaded(f"n{number}", 0.1)]
    run = simulate(consolidating(budgets=[{"nodes": 1}]), nodes, duration="60s")
    tainted = Counter(at for at, event in run.events(SetMarks) if Mark.PLANNED in event.add)
    told = Counter(at for at, event in run.events(Deferred) if event.rule == "budget")
    assert (max(tainted.values()), max(told.values())) == (4, 4)
    assert sum(tainted.values()) == 18


@pytest.mark.parametrize(("affordable", "checks"), [(5000, 5), (36, 3), (1, 2)])
def test_the_larger_the_cluster_the_fewer_steps_are_checked_in_vain(simulate, monkeypatch, affordable, checks):
    monkeypatch.setattr(consolidation, "NODES_LOOKED_AT_IN_VAIN", affordable)
    with patch.object(consolidation, "_crowded", return_value=Blocker("no-room")) as checking:
        nodes = [part for number in range(12) for part in loaded(f"n{number}", 0.1)]
        state = simulate(consolidating(), nodes, duration="60s").state
        checking.reset_mock()
        state.room_changed()
        engine.step(state, [], state.stored.now)
    assert checking.call_count == checks


def test_layout_that_was_built_bit_by_bit_while_pods_changed_is_whole(full):
    state = checkpoint.restore(checkpoint.VERSION, checkpoint.compress(checkpoint.encode(full)))
    pods = list(state.of(PodFact).values())
    assert state.index.build_snapshot(4)
    changes = [*(Removed(pod.KIND, pod.uid) for pod in pods[::2]), replace(pods[1], node="c")]
    for changed in (state, full):
        engine.step(changed, changes, changed.stored.now)
    assert [state.snapshot.pods_on(name) for name in "abc"] == [[], [], [changes[-1]]]
    assert state.snapshot.nodes == full.snapshot.nodes
    assert not state.index.build_snapshot(1)


def test_a_forced_delete_is_committed_before_its_pool_is_looked_at(simulate):
    stuck = s.node("a", age="2d"), s.pod("db", "a", annotations=s.DO_NOT_DISRUPT)
    state = simulate(s.policy(expireAfter="1d", terminationGracePeriod="10m"), *stuck, duration="1m").state
    state.review_everything()
    with patch.object(engine, "decide", wraps=engine.decide) as deciding:
        batch = engine.step(state, [], s.START + s.minutes(10), turn=Turn(20_000))
    assert batch.cut and Delete in [type(action) for _, action in batch.actions]
    assert {call.args[1][0] for call in deciding.call_args_list} == {Level.NODE}
