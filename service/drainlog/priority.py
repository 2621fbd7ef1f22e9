"""The priority of the processes that `serve` starts beside the controller."""

import os
from contextlib import suppress
from pathlib import Path

NICENESS = 5


def yield_to_the_controller() -> None:
    """Makes this process the first to wait where CPU runs short, and the first to be killed where memory does."""
    os.nice(NICENESS)
    with suppress(OSError):
        Path("/proc/self/oom_score_adj").write_text("1000")
