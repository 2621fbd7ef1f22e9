"""Virtual time."""

import heapq
from collections.abc import Callable
from itertools import count

from drainlog.model.units import Duration, Instant


class Clock:
    """drainlog's virtual time, and timers. A timer cannot be cancelled: its callback checks that it still applies."""

    def __init__(self, now: Instant, skew: Duration = 0) -> None:
        self.now = now
        self.skew = skew
        self._timers: list[tuple[Instant, int, Callable[[], None]]] = []
        self._order = count()

    @property
    def api_now(self) -> Instant:
        """The API server's time, which it writes into timestamps."""
        return self.now + self.skew

    @property
    def next_timer(self) -> Instant | None:
        return self._timers[0][0] if self._timers else None

    def after(self, delay: Duration, callback: Callable[[], None]) -> None:
        heapq.heappush(self._timers, (self.now + max(0, delay), next(self._order), callback))

    def ring(self) -> None:
        while self._timers and self._timers[0][0] <= self.now:
            heapq.heappop(self._timers)[2]()
