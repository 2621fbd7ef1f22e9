"""How long the planner takes to examine every node, and how long consolidation holds up the loop."""

import gc

from benchmarks.clusters import SETTINGS, START, make_cluster
from benchmarks.measuring import show, timed
from drainlog import engine
from drainlog.cli import GC_THRESHOLDS
from drainlog.model.decisions import DrainStarted
from drainlog.model.units import MONEY, SECOND
from drainlog.planner.inputs import plan_input
from drainlog.planner.plan_state import check_plan
from drainlog.planner.search import make_plan
from drainlog.rules.consolidation.checks import recheck
from drainlog.state.cluster import State
from drainlog.state.queue import Context
from drainlog.state.turn import Turn

SIZES = ((1000, 30_000, 1), (5000, 150_000, 5))  # nodes, pods, target in seconds
FILLS = {"half-empty": 0.5, "well-packed": 0.9}
FOLLOWED_FOR = 90 * SECOND  # until every node of the plan has been taken up, and given its taint


def measure(nodes: int, pods: int, target: float, kind: str) -> None:
    cluster, state = make_cluster(1, nodes, pods, FILLS[kind]), State()
    print(f"{kind}: {len(cluster.nodes):,} nodes, {len(cluster.pods):,} pods, {cluster.fill:.0%} of CPU requested")
    batch = engine.step(state, cluster.inputs(SETTINGS), START)
    assert batch.wants_plan
    with timed() as snapshot:
        given = plan_input(state)
    with timed() as planning:
        made = make_plan(given).made
    with timed() as checking:
        assert check_plan(given, made) == made
    state.index.snapshot()  # as `serve` does between turns, while the planner runs
    with timed() as folding:
        engine.step(state, [made], START, turn=Turn(0))
    with timed() as taking:
        batch = engine.step(state, [], START)
    show("  full pass", planning, f"{target} s", planning.cpu <= target)
    show("  checking the plan, as replay does", checking)
    plan, starts = state.stored.plan, sum(isinstance(entry.event, DrainStarted) for entry in batch.entries)
    show("  nodes to go; drains started", f"{len(plan.step_of)}; {starts}")
    saving, moves = sum(step.saving for step in made.added), sum(len(r.moves) for s in made.added for r in s.removals)
    show("  hourly saving; moves; gain of the bound", f"{saving / MONEY:.2f}; {moves}; {made.gain / made.bound:.1%}")
    show("  on the loop: taking a snapshot", snapshot)
    show("  on the loop: folding the plan", folding, "150 ms", folding.cpu <= 0.15)
    show("  in turns: taking up the plan", taking)
    if node := next((node for node in state.index.draining.values() if node.name in plan.step_of), None):
        assert node.drain
        with timed() as took:
            recheck(state, node, node.drain, Context(START))
        show("  on the loop: checking one drain again", took)
    turns, now = [], START
    while now < START + FOLLOWED_FOR and batch.wake is not None:
        now = batch.wake
        with timed() as took:
            batch = engine.step(state, [], now)
        turns.append(took)
    show("  on the loop: the longest turn after that", max(turns, key=lambda took: took.cpu))
    state.review_everything()
    with timed() as took:
        engine.step(state, [], now)
    show("  on the loop: looking at every node again", took)


def main() -> None:
    gc.set_threshold(*GC_THRESHOLDS)
    for nodes, pods, target in SIZES:
        for kind in FILLS:
            measure(nodes, pods, target, kind)


if __name__ == "__main__":
    main()
