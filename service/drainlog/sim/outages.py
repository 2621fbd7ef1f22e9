"""Measures how long each workload has no Ready pod."""

from collections import Counter, defaultdict

from drainlog.model.facts import ControllerFact, Fact, NodeFact, PodFact
from drainlog.model.units import Duration, Instant
from drainlog.sim.cluster import Cluster
from drainlog.sim.owners import Owners


class Outages:
    """An outage lasts from the loss of the last Ready pod until there is another, or the workload wants none.

    A pod that is terminating, or whose node has gone, is not Ready. Jobs, DaemonSets and pods without an owner are
    left out.
    """

    def __init__(self, cluster: Cluster, owners: Owners) -> None:
        self._cluster, self._clock, self._owners = cluster, cluster.clock, owners
        self._ready = defaultdict[str, set[str]](set)  # UIDs by workload
        self._served: dict[str, PodFact] = {}  # by workload: a pod that has been Ready
        self._changed: set[str] = set()
        self._since: dict[str, Instant] = {}
        self._ended: Counter[str] = Counter()
        cluster.watchers.append(self._observe)

    @property
    def by_workload(self) -> dict[str, Duration]:
        """The time so far, for each workload that has had an outage."""
        return dict(self._ended + Counter({key: self._clock.now - since for key, since in self._since.items()}))

    def _observe(self, old: Fact | None, new: Fact | None) -> None:
        if isinstance(node := new or old, NodeFact) and (old is None or new is None):
            for pod in self._cluster.pods_on(node.name):
                self._observe(pod, pod)
        for fact in (old, new):
            if isinstance(fact, PodFact | ControllerFact):
                self._changed.add(fact.workload)
        if isinstance(old, PodFact) and old.workload in self._ready:
            self._ready[old.workload].discard(old.uid)
        if isinstance(new, PodFact) and new.owner and new.active and new.ready:
            self._served[new.workload] = new
            if self._cluster.named(NodeFact, new.node):
                self._ready[new.workload].add(new.uid)

    def reconcile(self) -> None:
        changed, self._changed = self._changed, set()
        for key in changed & self._served.keys():
            if not self._ready[key] and self._owners.scale_of(self._served[key])[1]:
                self._since.setdefault(key, self._clock.now)
                continue
            if key in self._since:
                self._ended[key] += self._clock.now - self._since.pop(key)
            if not self._ready[key]:
                del self._served[key], self._ready[key]
