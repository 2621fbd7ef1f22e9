"""Makes a cluster that has shrunk: machines are bought for the peak in Karpenter's manner, and the load is then cut.
It shares no code with the planner, and the same seed gives the same cluster."""

from collections import Counter
from dataclasses import dataclass, field

ZONES = ("test-zone-a", "test-zone-b", "test-zone-c")
MIB_PER_CPU = {"c": 2048, "s": 4096, "m": 8192}
RESERVED_CPU, RESERVED_MEMORY = 100, 10  # what the KWOK provider keeps back on every machine
AGENT_CPU, AGENT_MEMORY = 100, 128  # of the DaemonSet's pod


@dataclass(frozen=True)
class Offering:
    """Here and in `App`, CPU is in thousandths and memory in MiB."""

    name: str
    zone: str
    capacity_type: str
    price: float
    cpu: int
    memory: int
    pods: int


@dataclass(frozen=True)
class App:
    name: str
    cpu: int
    memory: int
    peak: int
    replicas: int
    kind: str = "Deployment"
    spread: bool = False  # over zones, with a skew of 1
    apart: bool = False  # one to a node
    soft: bool = False  # those two are only preferred
    volume: bool = False  # each pod of a StatefulSet has one, which ties it to its zone
    zone: str | None = None
    on_demand: bool = False
    pdb: dict | None = None
    start_after: str = "5s"


@dataclass(eq=False)
class Machine:
    offerings: list[Offering]  # those that can still hold its pods. One is left when it is bought
    pods: list[App] = field(default_factory=list)

    @property
    def offering(self):
        return min(self.offerings, key=lambda offering: offering.price)

    def offerings_with(self, app, zones):
        if app.apart and app in self.pods:
            return []
        cpu = AGENT_CPU + app.cpu + sum(pod.cpu for pod in self.pods)
        memory = AGENT_MEMORY + app.memory + sum(pod.memory for pod in self.pods)
        return [
            o
            for o in self.offerings
            if o.zone in zones
            and (cpu <= o.cpu and memory <= o.memory and len(self.pods) + 2 <= o.pods)
            and (o.capacity_type == "on-demand" or not app.on_demand)
        ]

    def allocated(self):
        cpu, memory = sum(pod.cpu for pod in self.pods), sum(pod.memory for pod in self.pods)
        return cpu / self.offering.cpu + memory / self.offering.memory


def catalogue(random, sizes, spot=False):
    """Types named and priced as the KWOK provider's. A spot price is a share of that, by type and zone."""
    found = []
    for cpus in sizes:
        for family, ratio in MIB_PER_CPU.items():
            name, price = f"{family}-{cpus}x-amd64-linux", cpus * (0.025 + 0.001 * ratio * 2**20 / 1e9)
            room = cpus * 1000 - RESERVED_CPU, cpus * ratio - RESERVED_MEMORY, min(16 * cpus, 110)
            share = random.uniform(0.3, 0.5)
            for zone in ZONES:
                found.append(Offering(name, zone, "on-demand", round(price, 6), *room))
                if spot:
                    spot_price = price * share * random.uniform(0.9, 1.1)
                    found.append(Offering(name, zone, "spot", round(spot_price, 6), *room))
    return found


def provision(random, apps, offerings, batch):
    """Machines for every app at its peak. Pods come `batch` at a time, and each batch is packed the largest first."""
    arrivals = [app for app in random.sample(apps, len(apps)) for _ in range(app.peak)]
    bought = []
    for first in range(0, len(arrivals), batch):
        planned = []
        for app in sorted(arrivals[first : first + batch], key=lambda app: (-app.cpu, -app.memory)):
            zones = _allowed_zones(app, bought + planned)
            homes = sorted(bought, key=Machine.allocated) + sorted(planned, key=lambda machine: len(machine.pods))
            machine = next((home for home in homes if home.offerings_with(app, zones)), None)
            if machine is None:
                zone = random.choice(zones)
                planned.append(machine := Machine([offering for offering in offerings if offering.zone == zone]))
            machine.offerings = machine.offerings_with(app, zones)
            machine.pods.append(app)
        bought += [Machine([machine.offering], machine.pods) for machine in planned]
    return bought


def _allowed_zones(app, machines):
    if not app.spread:
        return [app.zone] if app.zone else ZONES
    counts = Counter(machine.offerings[0].zone for machine in machines for pod in machine.pods if pod is app)
    return [zone for zone in ZONES if counts[zone] == min(counts[other] for other in ZONES)]


def cut(random, apps, machines):
    """Scales each app down to its `replicas`. As in a ReplicaSet, pods with more siblings on their node go first."""
    for app in apps:
        homes = [(machine.pods.count(app), machine) for machine in machines for pod in machine.pods if pod is app]
        random.shuffle(homes)
        for _, machine in sorted(homes, key=lambda home: home[0])[app.replicas :]:
            machine.pods.remove(app)
