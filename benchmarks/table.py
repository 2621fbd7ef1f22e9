"""The CPU time and memory that `drainlog sql` takes to print each row of a table."""

import os
import tracemalloc
from unittest import mock

from rich.console import Console

from benchmarks.measuring import show, timed
from drainlog.cli import output

ROWS = 5000
MOST_MICROSECONDS, MOST_KIB = 120, 1.7
_HEADINGS = ("position", "batch", "at", "type", "version", "node", "subject", "payload")


def print_events(width: int) -> None:
    rows = (
        (n, n, "2026-03-02T19:01:45Z", "pod.evict", 1, f"node-{n}", f"店/web-{n}", f'{{"uid":"{n:036}"}}')
        for n in range(ROWS)
    )
    with open(os.devnull, "w") as sink, mock.patch.object(output, "console", Console(file=sink, width=width)):
        output.print_table(_HEADINGS, rows)


def main() -> None:
    for name, width in (("unwrapped", 10_000), ("wrapped to 100 columns", 100)):
        with timed() as took:
            print_events(width)
        each = took.cpu / ROWS * 1e6
        show(f"CPU time a row, {name}", f"{each:,.0f} µs", f"{MOST_MICROSECONDS} µs", each <= MOST_MICROSECONDS)
    tracemalloc.start()
    print_events(10_000)
    held = tracemalloc.get_traced_memory()[1] / ROWS / 1024
    show("memory a row", f"{held:.1f} KiB", f"{MOST_KIB} KiB", held <= MOST_KIB)


if __name__ == "__main__":
    main()
