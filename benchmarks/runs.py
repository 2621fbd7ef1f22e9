"""Runs a cluster in the simulator, under drainlog or the model of Karpenter, and measures both in the same way."""

from collections.abc import Iterable, Iterator
from math import cos, pi
from random import Random
from typing import NamedTuple

from msgspec.structs import replace

from benchmarks.clusters import START, Cluster, make_cluster
from drainlog.model.facts import Fact, PodFact, find_condition
from drainlog.model.policy import Mode, Settings
from drainlog.model.units import DAY, MINUTE, MONEY, SECOND, Duration, Instant, Price
from drainlog.rules.placement.launchable import offerings_of
from drainlog.sim.karpenter.commands import Pool
from drainlog.sim.karpenter.consolidation import Consolidator
from drainlog.sim.simulation import Simulation
from drainlog.sim.workloads import WorkloadSpec
from drainlog.sim.world import World
from drainlog.state.policies import price_of

DAY_SEEDS = (2, 3)
_SCALING_PERIOD = 30 * MINUTE
_PEAK = 2.0  # times the replicas at midnight
_ROLLOUTS = 24  # between 08:00 and 18:00

Change = tuple[Duration, WorkloadSpec]


class Result(NamedTuple):
    evictions: list[Duration]  # their times
    cost: float
    pending_seconds: float
    final_price: Price
    autoscaled: int
    left_pending: int


class Baseline:
    """The simulator's Karpenter, with a world's one policy for its NodePool, and no drainlog."""

    def __init__(self, world: World) -> None:
        self._world = world
        [policy] = (policy for policy in world.cluster.policies.by_uid.values() if policy.uid)
        Consolidator(world).set_pools([Pool({}, replace(policy.settings, offerings=offerings_of(policy)))])

    def advance_to(self, instant: Instant) -> None:
        clock = self._world.clock
        self._world.settle()
        while clock.now < instant:
            clock.now = min(instant, clock.next_timer or instant)
            self._world.settle()


def run(
    cluster: Cluster, settings: Settings, duration: Duration, changes: Iterable[Change] = (), baseline: bool = False
) -> Result:
    world, evictions = cluster.world(settings), []

    def count(old: Fact | None, new: Fact | None) -> None:
        if isinstance(old, PodFact) and isinstance(new, PodFact) and _evicted(new) and not _evicted(old):
            evictions.append(world.clock.now - START)

    world.cluster.watchers.append(count)
    controller = Baseline(world) if baseline else Simulation(world, Mode.MANAGE)
    for at, spec in changes:
        controller.advance_to(START + at)
        world.owners.apply(spec)
    controller.advance_to(START + duration)
    assert world.autoscaler
    return Result(
        evictions,
        world.meter.cost / MONEY,
        world.meter.pending_time / SECOND,
        sum(price_of(node, settings) or 0 for node in world.cluster.snapshot.nodes.values()),
        world.autoscaler.launches,
        len(world.cluster.pods_on("")),
    )


def _evicted(pod: PodFact) -> bool:
    condition = find_condition(pod.conditions, "DisruptionTarget")
    return condition is not None and condition.reason == "EvictionByEvictionAPI"


class Days(NamedTuple):
    """Means over the seeds."""

    evictions: float
    cost: float
    pending_seconds: float

    def __str__(self) -> str:
        return f"{self.evictions:5.0f} evictions, cost {self.cost:6.2f}, {self.pending_seconds:6.0f} pod-s Pending"


def run_days(settings: Settings, baseline: bool = False) -> Days:
    results = []
    for seed in DAY_SEEDS:
        cluster = make_cluster(seed, nodes=16, pods=170, fill=0.8)
        results.append(run(cluster, settings, DAY, _day(Random(seed), cluster), baseline))
    figures = [(len(result.evictions), result.cost, result.pending_seconds) for result in results]
    return Days(*(sum(column) / len(results) for column in zip(*figures, strict=True)))


def _day(random: Random, cluster: Cluster) -> Iterator[Change]:
    """Deployments of three or more follow the daily load, each with its own noise. Any Deployment may roll out."""
    specs = {spec.name: spec for spec in cluster.workloads if spec.kind == "Deployment"}
    base = {name: spec.replicas for name, spec in specs.items()}
    scaled = [name for name, spec in specs.items() if spec.replicas >= 3 and not spec.template.needs.anti_affinity]
    events = [(random.randrange(DAY // 3, DAY * 3 // 4), random.choice(list(specs)), True) for _ in range(_ROLLOUTS)]
    events += [
        (at, name, False) for name in scaled for at in range(random.randrange(_SCALING_PERIOD), DAY, _SCALING_PERIOD)
    ]
    for at, name, rollout in sorted(events):
        if rollout:
            spec = replace(specs[name], revision=f"r{at}")
        else:
            load = 1 + (_PEAK - 1) * (1 - cos(2 * pi * at / DAY)) / 2
            spec = replace(specs[name], replicas=round(base[name] * load * random.uniform(0.9, 1.1)))
        if spec != specs[name]:
            specs[name] = spec
            yield at, spec
