"""Measures a run. The recorded one and the simulated ones all go through this, so their figures compare."""

from collections import Counter
from collections.abc import Iterable, Sequence
from decimal import Decimal
from typing import NamedTuple

from drainlog.audit.reports import Shown
from drainlog.model import names
from drainlog.model.decisions import Phase
from drainlog.model.facts import Fact, NodeFact
from drainlog.model.policy import Offering, Settings
from drainlog.model.rows import Deletion, DrainRow, PodDisruptionRow, Row, ShortfallRow
from drainlog.model.units import HOUR, MONEY, SECOND, Duration, Instant, Price
from drainlog.sim.meter import Presence, is_pending
from drainlog.state.policies import price_of
from drainlog.state.shortfalls import ZERO_READY

_PRICED_BY = (names.INSTANCE_TYPE, names.CAPACITY_TYPE, names.ZONE)
_EMPTIED = (Phase.DRAINED, Phase.TERMINATING, Phase.DONE)


class Figures(Shown):
    evictions: int
    forced_deletions: int
    node_hours: Decimal
    cost: Decimal | None  # None if no node has a price
    unpriced_node_hours: Decimal
    longest_drain_seconds: Decimal
    pending_pod_seconds: Decimal
    zero_ready_seconds: Decimal


class _Machine(NamedTuple):
    """All that a node's price depends on."""

    labels: tuple[tuple[str, str], ...]
    annotated: str

    def price(self, offerings: Sequence[Offering], shapes: Sequence[Offering]) -> Price | None:
        node = NodeFact("", "", 0, labels=dict(self.labels), annotations={names.HOURLY_PRICE: self.annotated})
        prices = (price_of(node, Settings(offerings=tuple(listed))) for listed in (offerings, shapes))
        return next((price for price in prices if price is not None), None)


class Tally:
    def __init__(self, start: Instant, earlier: Iterable[str] = ()) -> None:
        """`earlier` are the UIDs of pods that were disrupted before the start."""
        self._start = start
        self._earlier = frozenset(earlier)
        self._methods: dict[str, str] = {}  # by pod UID
        self._drains: dict[int, tuple[Instant, Instant | None]] = {}
        self._outages: dict[tuple[object, ...], ShortfallRow] = {}
        self._present = Presence[_Machine | None]()  # None stands for pending pods

    def changed(self, old: Fact | None, new: Fact | None, at: Instant) -> None:
        for fact, sign in ((old, -1), (new, 1)):
            if isinstance(fact, NodeFact):
                labels = tuple((key, fact.labels[key]) for key in _PRICED_BY if key in fact.labels)
                self._present.count(_Machine(labels, fact.annotations.get(names.HOURLY_PRICE, "")), sign, at)
            elif is_pending(fact):
                self._present.count(None, sign, at)

    def take(self, rows: Iterable[Row | Deletion], at: Instant) -> None:
        for row in rows:
            if isinstance(row, PodDisruptionRow) and row.pod_uid not in self._earlier:
                self._methods[row.pod_uid] = row.method
            elif isinstance(row, ShortfallRow) and row.kind == ZERO_READY:
                self._outages[row.kind, row.name, row.since] = row
            elif isinstance(row, Deletion) and row.row is ShortfallRow:
                self._outages.pop(row.key, None)
            elif isinstance(row, DrainRow) and row.phase == Phase.CANCELLED:
                self._drains.pop(row.id, None)
            elif isinstance(row, DrainRow):
                emptied = self._drains.get(row.id, (0, None))[1] or row.ended_at or at
                self.drain(row.id, row.started_at, emptied, row.phase)

    def drain(self, drain: int, started: Instant, at: Instant, phase: str) -> None:
        self._drains[drain] = max(started, self._start), at if phase in _EMPTIED else None

    def figures(self, end: Instant, offerings: Sequence[Offering], shapes: Sequence[Offering]) -> Figures:
        times = self._present.until(end)
        pending = times.pop(None, 0)
        priced = [(key.price(offerings, shapes), time) for key, time in times.items() if key]
        costs = [price * time for price, time in priced if price is not None]
        methods = Counter(self._methods.values())
        longest = max(((emptied or end) - started for started, emptied in self._drains.values()), default=0)
        outages = (max(0, (row.until or end) - max(row.since, self._start)) for row in self._outages.values())
        return Figures(
            evictions=methods["evicted"],
            forced_deletions=methods["forced"],
            node_hours=_in(HOUR, sum(times.values()), 2),
            cost=_in(HOUR * MONEY, sum(costs), 2) if costs else None,
            unpriced_node_hours=_in(HOUR, sum(time for price, time in priced if price is None), 2),
            longest_drain_seconds=_in(SECOND, max(0, longest), 0),
            pending_pod_seconds=_in(SECOND, pending, 0),
            zero_ready_seconds=_in(SECOND, sum(outages), 0),
        )


def _in(unit: int, amount: Duration, places: int) -> Decimal:
    return round(Decimal(amount) / unit, places)
