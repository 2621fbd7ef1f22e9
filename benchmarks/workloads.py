"""A seeded mix of workloads, and the machines that are on sale for them."""

from random import Random

from msgspec.structs import replace

from drainlog.model import names
from drainlog.model.facts import PodFact
from drainlog.model.policy import Offering
from drainlog.model.scheduling import PodTerm, Requirement, SchedulingConstraints, Selector, Spread, Toleration
from drainlog.model.units import SECOND
from drainlog.sim.cluster import Traits
from drainlog.sim.workloads import WorkloadSpec

MIB, GIB = 2**20, 2**30
ZONES = ("a", "b", "c")
FAMILY = "family"  # a node label
CORES = (4, 8, 16, 32, 48)
FAMILIES = {"c": (2, 42_500), "m": (4, 48_000), "r": (8, 63_000)}  # GiB and price per core
REVISION = "r0"

_CPU = {100: 25, 250: 30, 500: 25, 1000: 14, 2000: 6}  # weights, here and below
_MIB_PER_CORE = {1024: 15, 2048: 35, 4096: 38, 8192: 12}
_REPLICAS = {1: 15, 2: 20, 3: 20, 6: 20, 12: 14, 30: 8, 100: 3}
_CONSTRAINTS = {"none": 50, "spread": 20, "apart": 12, "volume": 8, "family": 5, "near": 5}
_MOST_APART = 6  # replicas of a workload that wants a node for each
_TRAITS = Traits(start_after=20 * SECOND, stop_after=10 * SECOND)


def _offering(family: str, cores: int, zone: str) -> Offering:
    gib, price = FAMILIES[family]
    room = {"cpu": cores * 1000 - 100, "memory": cores * gib * GIB * 95 // 100 - 512 * MIB, "pods": 110}
    return Offering(f"{family}{cores}", room, price=cores * price, zone=zone, labels={FAMILY: family})


OFFERINGS = tuple(_offering(family, cores, zone) for family in FAMILIES for cores in CORES for zone in ZONES)


def selector_of(app: str) -> Selector:
    return (Requirement("app", "In", (app,)),)


def _spec(kind: str, namespace: str, name: str, needs: SchedulingConstraints, replicas: int = 1) -> WorkloadSpec:
    template = PodFact("", "", namespace, 0, labels={"app": name}, needs=needs)
    return WorkloadSpec(kind, namespace, name, f"uid-{name}", template, _TRAITS, REVISION, replicas)


DAEMON_SETS = tuple(
    _spec(
        "DaemonSet",
        "system",
        name,
        SchedulingConstraints({"cpu": cpu, "memory": mib * MIB}, (Toleration(op="Exists"),)),
    )
    for name, cpu, mib in (("network", 100, 128), ("logs", 100, 256), ("metrics", 50, 64))
)
DAEMON_LOAD = {
    "pods": len(DAEMON_SETS),
    **{name: sum(spec.template.needs.requests[name] for spec in DAEMON_SETS) for name in ("cpu", "memory")},
}


def _pick(random: Random, weights: dict[int, int]) -> int:
    return random.choices(list(weights), list(weights.values()))[0]


def make_workloads(random: Random, pods: int) -> list[WorkloadSpec]:
    """With that many replicas in all, and no more than a tenth of them in one workload."""
    specs: list[WorkloadSpec] = []
    left = pods
    while left:
        name, namespace = f"app{len(specs)}", f"team{len(specs) // 20}"
        cpu, replicas = _pick(random, _CPU), min(left, _pick(random, _REPLICAS), max(1, pods // 10))
        needs = SchedulingConstraints({"cpu": cpu, "memory": cpu * _pick(random, _MIB_PER_CORE) // 1000 * MIB})
        [constraint] = random.choices(list(_CONSTRAINTS), list(_CONSTRAINTS.values()))
        if constraint == "spread":
            needs = replace(needs, spread=(Spread(names.ZONE, 1, selector_of(name)),))
        elif constraint == "apart":
            needs = replace(needs, anti_affinity=(PodTerm(names.HOSTNAME, selector_of(name)),))
            replicas = min(replicas, _MOST_APART)
        elif constraint == "family":
            needs = replace(needs, node_selector={FAMILY: "m"})
        elif constraint == "near":
            needs = replace(needs, affinity=(PodTerm(names.ZONE, selector_of(name)),))
            replicas = min(replicas, _MOST_APART)
        if constraint == "volume":
            spec = _spec("StatefulSet", namespace, name, needs, min(replicas, len(ZONES)))
            specs.append(replace(spec, claim_templates=("data",)))
        else:
            specs.append(_spec("Deployment", namespace, name, needs, replicas))
        left -= specs[-1].replicas
    return specs
