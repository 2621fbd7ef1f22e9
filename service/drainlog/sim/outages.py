"""Measures how long each workload has no Ready pod."""

from collections import Counter

from drainlog.model.facts import ControllerFact, Fact, PodFact
from drainlog.model.units import Duration, Instant
from drainlog.sim.cluster import Cluster
from drainlog.sim.owners import Owners


class Outages:
    """An outage lasts from the loss of the last Ready pod until there is another, or the workload wants none.

    A pod that is terminating is not Ready. Jobs, DaemonSets and pods without an owner are left out.
    """

    def __init__(self, cluster: Cluster, owners: Owners) -> None:
        self._clock, self._owners = cluster.clock, owners
        self._ready: Counter[str] = Counter()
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
        for fact, change in ((old, -1), (new, 1)):
            if isinstance(fact, PodFact | ControllerFact):
                self._changed.add(key := fact.workload)
                if isinstance(fact, PodFact) and fact.owner and fact.active and fact.ready:
                    self._ready[key] += change
                    self._served[key] = fact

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
