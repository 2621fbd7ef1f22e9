"""Timing, and printing a measurement beside its target."""

import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass


@dataclass
class Took:
    """Seconds. On a machine that is shared, only `cpu` repeats well."""

    cpu: float = 0
    wall: float = 0

    def __str__(self) -> str:
        if self.cpu < 1:
            return f"{self.cpu * 1000:.0f} ms CPU, {self.wall * 1000:.0f} ms wall"
        return f"{self.cpu:.1f} s CPU, {self.wall:.1f} s wall"


@contextmanager
def timed(took: Took | None = None) -> Iterator[Took]:
    """Adds to `took`, if it is given."""
    took, cpu, wall = took or Took(), time.process_time(), time.perf_counter()
    yield took
    took.cpu += time.process_time() - cpu
    took.wall += time.perf_counter() - wall


def show(measure: str, value: object, target: str = "", met: bool = True) -> None:
    verdict = f"  target {target}: {'met' if met else 'MISSED'}" if target else ""
    print(f"{measure:<52} {value}{verdict}", flush=True)
