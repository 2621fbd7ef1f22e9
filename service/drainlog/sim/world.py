"""Everything but drainlog: the cluster and all that acts on it. It knows facts, and no manifests."""

from collections import defaultdict

from drainlog.errors import BadInput
from drainlog.model.facts import NodeFact, PodFact
from drainlog.model.units import MINUTE, Duration, Instant, format_duration
from drainlog.sim.autoscaler import Autoscaler
from drainlog.sim.clock import Clock
from drainlog.sim.cluster import Cluster
from drainlog.sim.groups import Groups
from drainlog.sim.karpenter.deadlines import Karpenter
from drainlog.sim.kubelet import Kubelets
from drainlog.sim.lifecycle import NodeLifecycle
from drainlog.sim.machines import Machines
from drainlog.sim.meter import Meter
from drainlog.sim.operators import Operators
from drainlog.sim.outages import Outages
from drainlog.sim.owners import Owners
from drainlog.sim.pdbs import Pdbs
from drainlog.sim.scheduler import Scheduler
from drainlog.sim.volumes import Volumes

# How much may happen at one instant before it counts as a loop that takes no time.
MAX_CHANGES_AT_ONCE = 5000
MAX_CHANGES_PER_OBJECT = 100  # on top of that, for each node, pod and wanted replica
MAX_PODS = 500_000  # finished ones included


class World:
    def __init__(
        self, start: Instant, skew: Duration = 0, launch_time: Duration | None = MINUTE, autoscale: bool = False
    ) -> None:
        self.start = start
        self.clock = Clock(start, skew)
        self.cluster = cluster = Cluster(self.clock)
        self.kubelets = Kubelets(cluster)
        self.owners = Owners(cluster)
        self.pdbs = Pdbs(cluster, self.owners, Operators(cluster))
        self.machines = Machines(cluster, launch_time)
        self.groups = Groups(cluster, self.machines, self.pdbs)
        self.outages = Outages(cluster, self.owners)
        self.services = defaultdict[str, dict[str, dict[str, str]]](dict)  # their selectors, by namespace, then name
        self.may_patch_pods = True
        self.steering = False  # drainlog's webhook is installed
        self.meter = Meter(cluster)
        self.scheduler = scheduler = Scheduler(cluster)
        self.autoscaler = Autoscaler(cluster, scheduler, self.machines, self.groups) if autoscale else None
        parts = (NodeLifecycle(cluster), Karpenter(cluster), self.owners, scheduler, self.autoscaler, Volumes(cluster))
        self._reconcilers = [part.reconcile for part in (self.groups, *parts) if part]
        self._instant: Instant | None = None
        self._changes_left = 0

    def settle(self) -> None:
        """Fires the timers that are due and runs the cluster's controllers, until nothing more changes."""
        cluster, clock = self.cluster, self.clock
        if self._instant != clock.now:
            self._instant = clock.now
            objects = len(cluster.of(NodeFact)) + len(cluster.of(PodFact))
            self._changes_left = MAX_CHANGES_AT_ONCE + MAX_CHANGES_PER_OBJECT * objects
        while True:
            before = cluster.version
            clock.ring()
            for reconcile in self._reconcilers:
                reconcile()
            self._spend(1 + cluster.version - before)
            if cluster.version == before and clock.next_timer != clock.now:
                break
        self.pdbs.reconcile()
        self.outages.reconcile()

    def _spend(self, changes: int) -> None:
        self._changes_left -= changes
        if self._changes_left + MAX_CHANGES_PER_OBJECT * self.owners.replicas < 0:
            problem = "the cluster keeps changing while no time passes"
        elif len(self.cluster.of(PodFact)) > MAX_PODS:
            problem = f"there are more than {MAX_PODS:,} pods, which is the limit"
        else:
            return
        pod = next(reversed(self.cluster.of(PodFact).values()), None)
        raise BadInput(
            f"at {format_duration(self.clock.now - self.start)} {problem}"
            f"{f'; the newest pod is of {pod.workload}' if pod else ''}. "
            "Give run-for, stop-after, launchTime or minDrainTime more time."
        )
