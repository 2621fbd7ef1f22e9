"""Races drainlog against Karpenter itself, from identical starts on a real control plane. With no command it runs the
stuck drain and every race once, which takes about two hours. All but `write` and `summary` need KARPENTER_BIN and
KARPENTER_CRDS, as the tests do."""

import argparse
import asyncio
import contextlib
import io
import json
import os
import sys
import tempfile
from datetime import UTC, datetime
from pathlib import Path

from benchmarks.race import results, running, starts, stuck_drain
from benchmarks.race.staging import BadStart

NO_KARPENTER = "Not run: KARPENTER_BIN and KARPENTER_CRDS are not set."
START = (
    f"one of {', '.join(starts.RECIPES)}; one of {', '.join(starts.SEEDED)} with a seed, like mixed-7; "
    "or a JSON dump with a NodePool, a Scenario and a policy with offerings"
)


def race(start, contender, results_file, kill_webhook_after=None):
    """Runs one race. Its logs go to a new folder beside the results."""
    manifests, name, roll = starts.load(start), Path(start).stem, start == starts.ROLLED
    began = datetime.now(UTC).isoformat(timespec="seconds")
    folder = Path(tempfile.mkdtemp(prefix=f"{name}-{contender}-", dir=results_file.resolve().parent))
    print(f"{name}: {contender}, with logs in {folder}", flush=True)
    with contextlib.redirect_stdout(io.StringIO()):  # both contenders print their logs as they stop
        figures = asyncio.run(running.run(manifests, contender, roll, folder, kill_webhook_after))
    about = {"start": name, "contender": contender, "roll": roll, "began": began, "logs": str(folder)}
    results.append(results_file, about | figures)


def everything():
    asyncio.run(stuck_drain.compare())
    results_file = Path(tempfile.mkdtemp(prefix="drainlog-race-")) / "results.jsonl"
    for start in starts.CONSOLIDATED:
        for contender in running.CONTENDERS:
            race(start, contender, results_file)
    for contender in ("karpenter", "drainlog"):
        race(starts.ROLLED, contender, results_file)
    results.summarise(results_file)


def arguments():
    parser = argparse.ArgumentParser(prog="python -m benchmarks.beside_karpenter", description=__doc__)
    commands = parser.add_subparsers(dest="command")
    run = commands.add_parser("run", help=f"race one contender from one start; `{starts.ROLLED}` is the roll")
    run.add_argument("start", help=START)
    run.add_argument("contender", choices=running.CONTENDERS)
    run.add_argument("results", type=Path, help="the file that the result is appended to")
    run.add_argument("--kill-webhook-after", type=int, metavar="EVICTIONS", help=f"for {running.STEERED}")
    summary = commands.add_parser("summary", help="print the runs in these files, and compare the contenders")
    summary.add_argument("results", type=Path, nargs="+")
    write = commands.add_parser("write", help="print a start as a file for `drainlog simulate`")
    write.add_argument("start", help=START)
    commands.add_parser("stuck-drain", help="compare one drain that PDBs hold until its deadline")
    given = parser.parse_args()
    if given.command == "run" and given.kill_webhook_after is not None and given.contender != running.STEERED:
        parser.error(f"only {running.STEERED} has a webhook to kill")
    return given


def main():
    given = arguments()
    if given.command == "write":
        print(json.dumps({"apiVersion": "v1", "kind": "List", "items": starts.load(given.start)}))
    elif given.command == "summary":
        results.summarise(*given.results)
    elif not (os.environ.get("KARPENTER_BIN") and os.environ.get("KARPENTER_CRDS")):
        if given.command:
            sys.exit(NO_KARPENTER)
        print(NO_KARPENTER)  # no failure of `python -m benchmarks`
    elif given.command == "run":
        race(given.start, given.contender, given.results, given.kill_webhook_after)
    elif given.command == "stuck-drain":
        asyncio.run(stuck_drain.compare())
    else:
        everything()


if __name__ == "__main__":
    try:
        main()
    except (BadStart, FileNotFoundError) as error:
        sys.exit(str(error))
