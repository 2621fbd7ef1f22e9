"""How long a whole process takes to start, and to simulate a week."""

import subprocess
import sys
import time
from pathlib import Path
from statistics import median

from benchmarks.measuring import show

EXAMPLE = Path(__file__).parent.parent / "examples" / "pdb-blocks-termination.yaml"
RUNS = 5


def seconds(*arguments: str) -> float:
    began = time.monotonic()
    subprocess.run([sys.executable, "-m", "drainlog", *arguments], check=True, capture_output=True)
    return time.monotonic() - began


def main() -> None:
    for title, arguments, target in (
        ("start-up", ("--version",), 0.5),
        ("173 simulated hours", ("simulate", str(EXAMPLE)), 2),
    ):
        took = median(seconds(*arguments) for _ in range(RUNS))
        show(title, f"{took:.2f} s", f"{target} s", took < target)


if __name__ == "__main__":
    main()
