"""What a run costs: money for nodes, and time for pods that have none."""

from drainlog.model.facts import Fact, NodeFact, PodFact, PolicyFact
from drainlog.model.units import HOUR, Duration, Price
from drainlog.sim.cluster import Cluster
from drainlog.state.policies import price_of


class Meter:
    def __init__(self, cluster: Cluster) -> None:
        self._cluster = cluster
        self._read_at = cluster.clock.now
        self._prices: dict[str, Price | None] = {}  # by node UID
        self._rate: Price = 0
        self._unpriced = 0  # nodes
        self._unpriced_time: Duration = 0
        self._priced_time: Duration = 0
        self._pending = 0
        self._spent = 0  # price times milliseconds
        self._waited: Duration = 0
        cluster.watchers.append(self._observe)

    @property
    def cost(self) -> int:
        """What the nodes have cost so far, in millionths of the currency. Those with no price are left out."""
        self._catch_up()
        return self._spent // HOUR

    @property
    def unpriced_time(self) -> Duration:
        """How long nodes have run with no price, summed over them."""
        self._catch_up()
        return self._unpriced_time

    @property
    def cost_known(self) -> bool:
        """Whether `cost` says anything: it does not if every node has lacked a price."""
        return not self.unpriced_time or self._priced_time > 0

    @property
    def pending_time(self) -> Duration:
        self._catch_up()
        return self._waited

    def _catch_up(self) -> None:
        elapsed, self._read_at = self._cluster.clock.now - self._read_at, self._cluster.clock.now
        self._spent += self._rate * elapsed
        self._unpriced_time += self._unpriced * elapsed
        self._priced_time += (len(self._prices) - self._unpriced) * elapsed
        self._waited += self._pending * elapsed

    def _observe(self, old: Fact | None, new: Fact | None) -> None:
        self._catch_up()
        self._pending += _is_pending(new) - _is_pending(old)
        if isinstance(new, NodeFact):
            self._price(new)
        elif isinstance(old, NodeFact):
            self._count(self._prices.pop(old.uid), -1)
        elif isinstance(new or old, PolicyFact):
            for node in self._cluster.of(NodeFact).values():
                self._price(node)

    def _price(self, node: NodeFact) -> None:
        price = price_of(node, self._cluster.policies.governing(node.labels).settings)
        self._count(self._prices.get(node.uid, 0), -1)
        self._count(price, 1)
        self._prices[node.uid] = price

    def _count(self, price: Price | None, sign: int) -> None:
        if price is None:
            self._unpriced += sign
        else:
            self._rate += sign * price


def _is_pending(fact: Fact | None) -> bool:
    return isinstance(fact, PodFact) and not fact.node and fact.active
