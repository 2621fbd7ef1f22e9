"""The CPU time to simulate a roll with surges, to replay it, and to ask what if. It takes a number of nodes."""

import gc
import sys

from benchmarks.clusters import START, make_cluster
from benchmarks.measuring import Took, show, timed
from benchmarks.workloads import OFFERINGS
from drainlog.audit.replay import Replay
from drainlog.cli import GC_THRESHOLDS
from drainlog.model.facts import PolicyFileFact
from drainlog.model.log import GENESIS, Record, seal, unseal
from drainlog.model.policy import DesiredNode, Mode, Settings
from drainlog.model.scheduling import Requirement
from drainlog.model.units import HOUR, MINUTE
from drainlog.sim.simulation import Simulation
from drainlog.sim.whatif import compare
from drainlog.sim.whatif.recorded import Recorded
from drainlog.state.cluster import State
from drainlog.state.fold import apply

PODS_PER_NODE = 10
NODES = 1000  # the time grows faster than the nodes
TARGETS = {"simulate": 28, "replay": 12, "whatif": 35}  # in seconds, for that many
_END = START + 2 * HOUR
_ROLLING = Settings(desired_node=DesiredNode((Requirement("image", "In", ("new",)),)), offerings=OFFERINGS)


def simulate(nodes: int, took: Took) -> tuple[list[list[Record]], PolicyFileFact]:
    """The batches of the roll's log, and its policy."""
    cluster = make_cluster(1, nodes, PODS_PER_NODE * nodes, 0.6)
    policy = cluster.facts(_ROLLING)[0]
    assert isinstance(policy, PolicyFileFact)
    with timed(took):
        simulation = Simulation(cluster.world(Settings(offerings=OFFERINGS)), Mode.MANAGE)
        simulation.advance_to(START + MINUTE)
        simulation.world.cluster.put(policy)
        simulation.advance_to(_END)
    batches: list[list[Record]] = []
    for batch in simulation.controller.log:
        if batch.entries:
            batches.append(seal(batch.entries, batches[-1][-1].hash if batches else GENESIS))
    return batches, policy


def replay(batches: list[list[Record]]) -> None:
    replaying = Replay(State(), GENESIS)
    for records in batches:
        replaying.check_batch(records)
    assert not replaying.report.mismatches


def whatif(batches: list[list[Record]], policy: PolicyFileFact) -> None:
    state = State()
    for record in batches[0]:
        apply(state, unseal(record))
    recorded = Recorded(state, START)
    for records in batches[1:]:
        for record in records:
            recorded.read(unseal(record))
    compare(recorded, _END, [policy], lambda done, total: None)


def main(nodes: int = NODES) -> None:
    gc.set_threshold(*GC_THRESHOLDS)
    took = {name: Took() for name in TARGETS}
    batches, policy = simulate(nodes, took["simulate"])
    with timed(took["replay"]):
        replay(batches)
    with timed(took["whatif"]):
        whatif(batches, policy)
    types = [record.type for records in batches for record in records]
    counts = map(types.count, ("drain.started", "pod.evict", "pod.surge"))
    show(f"{nodes:,} nodes, {len(types):,} events", "{:,} drains, {:,} evictions, {:,} surges".format(*counts))
    for name, target in TARGETS.items():
        show(name, took[name], f"{target} s" if nodes == NODES else "", took[name].cpu <= target)


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
