"""What a run costs: money for nodes, and time for pods that have none."""

from collections import Counter
from collections.abc import Hashable
from typing import Generic, TypeVar

from drainlog.model.facts import Fact, NodeFact, PodFact, PolicyFact
from drainlog.model.units import HOUR, Duration, Instant, Price
from drainlog.sim.cluster import Cluster
from drainlog.state.policies import price_of

K = TypeVar("K", bound=Hashable)


class Presence(Generic[K]):
    """Sums up, for each kind of thing, how long things of that kind have been there."""

    def __init__(self) -> None:
        # What comes adds the time up to the end and what goes takes it off again, so the end need not be known yet.
        self._present: Counter[K] = Counter()
        self._since: Counter[K] = Counter()

    def count(self, kind: K, by: int, at: Instant) -> None:
        self._present[kind] += by
        self._since[kind] += by * at

    def until(self, end: Instant) -> dict[K, Duration]:
        return {kind: present * end - self._since[kind] for kind, present in self._present.items()}


class Meter:
    def __init__(self, cluster: Cluster) -> None:
        self._cluster, self._clock = cluster, cluster.clock
        self._prices: dict[str, Price | None] = {}  # by node UID
        self._nodes, self._pending = Presence[Price | None](), Presence[None]()
        cluster.watchers.append(self._observe)

    @property
    def cost(self) -> int:
        """What the nodes have cost so far, in millionths of the currency. Those with no price are left out."""
        return sum((price or 0) * time for price, time in self._nodes.until(self._clock.now).items()) // HOUR

    @property
    def unpriced_time(self) -> Duration:
        """How long nodes have run with no price, summed over them."""
        return self._nodes.until(self._clock.now).get(None, 0)

    @property
    def cost_known(self) -> bool:
        """Whether `cost` says anything: it does not if every node has lacked a price."""
        return not self.unpriced_time or self.unpriced_time < sum(self._nodes.until(self._clock.now).values())

    @property
    def pending_time(self) -> Duration:
        return self._pending.until(self._clock.now).get(None, 0)

    def _observe(self, old: Fact | None, new: Fact | None) -> None:
        if more := is_pending(new) - is_pending(old):
            self._pending.count(None, more, self._clock.now)
        if isinstance(new, NodeFact):
            self._price(new)
        elif isinstance(old, NodeFact):
            self._nodes.count(self._prices.pop(old.uid), -1, self._clock.now)
        elif isinstance(new or old, PolicyFact):
            for node in self._cluster.of(NodeFact).values():
                self._price(node)

    def _price(self, node: NodeFact) -> None:
        if node.uid in self._prices:
            self._nodes.count(self._prices[node.uid], -1, self._clock.now)
        self._prices[node.uid] = price_of(node, self._cluster.policies.governing(node.labels).settings)
        self._nodes.count(self._prices[node.uid], 1, self._clock.now)


def is_pending(fact: Fact | None) -> bool:
    return isinstance(fact, PodFact) and not fact.node and fact.active
