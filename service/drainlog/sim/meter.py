"""What a run costs: money for nodes, and time for pods that have none."""

from drainlog.model.facts import Fact, NodeFact, PodFact, PolicyFact
from drainlog.model.units import HOUR, Duration, Price
from drainlog.sim.cluster import Cluster
from drainlog.state.policies import price_of


class Meter:
    def __init__(self, cluster: Cluster) -> None:
        self._cluster = cluster
        self._read_at = cluster.clock.now
        self._prices: dict[str, Price] = {}  # by node UID
        self._rate: Price = 0
        self._pending = 0
        self._spent = 0  # price times milliseconds
        self._waited: Duration = 0
        cluster.watchers.append(self._observe)

    @property
    def cost(self) -> int:
        """What the nodes have cost so far, in millionths of the currency."""
        self._catch_up()
        return self._spent // HOUR

    @property
    def pending_time(self) -> Duration:
        self._catch_up()
        return self._waited

    def _catch_up(self) -> None:
        elapsed, self._read_at = self._cluster.clock.now - self._read_at, self._cluster.clock.now
        self._spent += self._rate * elapsed
        self._waited += self._pending * elapsed

    def _observe(self, old: Fact | None, new: Fact | None) -> None:
        self._catch_up()
        self._pending += _is_pending(new) - _is_pending(old)
        if isinstance(new, NodeFact):
            self._price(new)
        elif isinstance(old, NodeFact):
            self._rate -= self._prices.pop(old.uid)
        elif isinstance(new or old, PolicyFact):
            for node in self._cluster.of(NodeFact).values():
                self._price(node)

    def _price(self, node: NodeFact) -> None:
        price = price_of(node, self._cluster.policies.governing(node.labels).settings) or 0
        self._rate += price - self._prices.get(node.uid, 0)
        self._prices[node.uid] = price


def _is_pending(fact: Fact | None) -> bool:
    return isinstance(fact, PodFact) and not fact.node and fact.active
