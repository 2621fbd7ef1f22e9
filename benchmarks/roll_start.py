"""The CPU time to start a roll, from the edit that drifts every node until each is draining or knows why it waits."""

import gc
from typing import NamedTuple

from msgspec.structs import replace

from benchmarks.clusters import START, make_cluster
from benchmarks.measuring import Took, show, timed
from benchmarks.recorded import helm_labels
from drainlog import engine
from drainlog.cli import GC_THRESHOLDS
from drainlog.model.decisions import DrainStarted
from drainlog.model.facts import Fact, PdbFact, PodFact
from drainlog.model.policy import DesiredNode, Settings
from drainlog.model.scheduling import Requirement
from drainlog.runtime.turns import LONG_TURN
from drainlog.state.cluster import State
from drainlog.state.turn import Turn

SIZES = (500, 5000)
MOST_GROWTH = 15
RUNS = 5  # of each size. Noise only adds time, so the quickest counts
_ROLLING = Settings(desired_node=DesiredNode((Requirement("image", "In", ("new",)),)))


class Roll(NamedTuple):
    cpu: float
    longest_turn: float
    turns: int
    starts: int
    pdbs: int


def as_helm_has_it(fact: Fact) -> Fact:
    if isinstance(fact, PodFact) and "app" in fact.labels:
        return replace(fact, labels=fact.labels | helm_labels(fact.labels["app"]))
    if isinstance(fact, PdbFact) and fact.selector:
        labels = helm_labels(fact.selector[0].values[0])
        return replace(fact, selector=tuple(Requirement(key, "In", (value,)) for key, value in labels.items()))
    return fact


def start_roll(nodes: int) -> Roll:
    cluster, state = make_cluster(1, nodes, 30 * nodes, 0.5), State()
    engine.step(state, [as_helm_has_it(i) if isinstance(i, Fact) else i for i in cluster.inputs(Settings())], START)
    inputs, turns, starts = cluster.facts(_ROLLING)[:1], list[Took](), 0
    gc.collect()  # or the roll would pay for the garbage of the run before
    while True:
        with timed() as took:
            batch = engine.step(state, inputs, START, turn=Turn(LONG_TURN))
        inputs = []
        turns.append(took)
        starts += sum(isinstance(entry.event, DrainStarted) for entry in batch.entries)
        if not batch.cut:
            break
    times = [took.cpu for took in turns]
    return Roll(sum(times), max(times), len(times), starts, len(state.of(PdbFact)))


def measure(nodes: int) -> float:
    best, *_, worst = sorted(start_roll(nodes) for _ in range(RUNS))
    turns = f"{best.turns} turns of at most {1000 * best.longest_turn:.0f} ms"
    figures = f"{best.cpu:.3f} s for {best.starts} starts, in {turns}; the slowest run took {worst.cpu:.3f} s"
    show(f"{nodes:,} nodes, {best.pdbs:,} PDBs", figures)
    return best.cpu


def main() -> None:
    gc.set_threshold(*GC_THRESHOLDS)
    small, large = map(measure, SIZES)
    show("growth", f"{large / small:.1f} times", f"{MOST_GROWTH} times", large <= MOST_GROWTH * small)


if __name__ == "__main__":
    main()
