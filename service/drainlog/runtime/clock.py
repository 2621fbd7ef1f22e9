"""The one clock that the service reads."""

import time
from collections.abc import Callable

from drainlog.model.units import SECOND, Duration, Instant

_SLEW: Duration = SECOND  # a step of the wall clock up to this size is followed without question


def wall_time() -> Instant:
    return time.time_ns() // 1_000_000


def elapsed_time() -> Duration:
    """Reads a monotonic clock: one that counts on while the machine is suspended, if the system has it."""
    return time.clock_gettime_ns(getattr(time, "CLOCK_BOOTTIME", time.CLOCK_MONOTONIC)) // 1_000_000


class Clock:
    """Wall time that never runs backwards, and that ignores a jump until the API server has confirmed it.

    Otherwise a wrong jump forward would make every deadline due before the skew could be noticed,
    and leave the log's time in the future for good.
    """

    def __init__(self, wall: Callable[[], Instant] = wall_time, elapsed: Callable[[], Duration] = elapsed_time) -> None:
        self.wall, self.elapsed = wall, elapsed
        self._latest = 0
        self._offset = wall() - elapsed()

    def now(self) -> Instant:
        elapsed, wall = self.elapsed(), self.wall()
        if abs(wall - elapsed - self._offset) <= _SLEW:
            self._offset = wall - elapsed
        self._latest = max(self._latest, elapsed + self._offset)
        return self._latest

    def reconcile(self, skew: Duration, wall_skew: Duration) -> bool:
        """Follows a jump of the wall clock if that is nearer to the API server's clock. Returns whether it did."""
        if confirmed := abs(wall_skew) < abs(skew) - _SLEW:
            self._offset = self.wall() - self.elapsed()
        return confirmed

    def never_before(self, instant: Instant) -> None:
        self._latest = max(self._latest, instant)
