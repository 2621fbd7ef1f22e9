"""The file of results, which has one JSON line for each run, and its summary."""

import json
from collections import defaultdict
from itertools import product
from statistics import mean

from benchmarks.measuring import show
from benchmarks.race.running import CAP_SECONDS, CONTENDERS, KARPENTER_POLICIES, OURS, STEERED

EVICTIONS_TARGETS = {"drainlog": 0.6, STEERED: 0.55}  # of Karpenter's
CONSOLIDATION = {
    "hourly price": lambda run: f"{run['price']:.3f}",
    "evictions": lambda run: run["evictions"],
    "moved twice": lambda run: run["moved_twice"],
    "longest Pending": lambda run: f"{run['longest_pending']:.0f} s",
    "as planned": lambda run: f"{run['landed']} of {run['planned']}" if "planned" in run else "",
    "nodes": lambda run: run["nodes"],
    "launched": lambda run: run["launched"],
    "last change": lambda run: f"{run['last_change']} s",
}
ROLL = {
    "at zero Ready": lambda run: f"{run['zero_ready']:.0f} s",
    "outages": lambda run: run["outages"],
    "old nodes left": lambda run: run["old_nodes"],
} | {name: CONSOLIDATION[name] for name in ("evictions", "moved twice", "longest Pending", "last change")}


def append(path, result):
    with path.open("ab", buffering=0) as file:  # one write, so that runs in parallel do not mix their lines
        file.write(f"{json.dumps(result)}\n".encode())


def summarise(*paths):
    starts = defaultdict(list)
    for path in paths:
        for run in map(json.loads, path.read_text().splitlines()):
            run["price"] -= run["leaving_price"]  # their replacements are counted already
            starts[run["start"], run["roll"]].append(run)
    for (start, roll), runs in starts.items():
        job = "a roll" if roll else "consolidation"
        print(f"\n{start}: {job} of {runs[0]['start_nodes']} nodes at {runs[0]['start_price']:.3f} an hour")
        _table(sorted(runs, key=lambda run: CONTENDERS.index(run["contender"])), ROLL if roll else CONSOLIDATION)
        if not roll:
            _verdicts(runs)


def _table(runs, columns):
    print(f"  {'':<18}", *columns, sep="  ")
    for run in runs:
        cells = [f"{cell(run):>{len(name)}}" for name, cell in columns.items()]
        if run["capped"]:
            cells.append(f"capped at {CAP_SECONDS} s, not counting nodes of {run['leaving_price']:.3f} an hour")
        if run["deleted"]:
            cells.append(f"{run['deleted']} more pods went without an eviction")
        if (killed := run.get("webhook_killed_after")) is not None:
            cells.append(f"its webhook was killed after {killed} evictions")
        print(f"  {run['contender']:<18}", *cells, sep="  ")


def _verdicts(runs):
    """Compares the means of each contender's runs, but for those whose webhook was killed."""
    for name, rival in product(OURS, KARPENTER_POLICIES):
        ours = [run for run in runs if run["contender"] == name and run.get("webhook_killed_after") is None]
        theirs = [run for run in runs if run["contender"] == rival]
        for figure, target in (("price", 1), ("evictions", EVICTIONS_TARGETS[name])):
            if ours and theirs and (base := mean(run[figure] for run in theirs)):
                share = mean(run[figure] for run in ours) / base
                show(f"  {name}'s {figure} against {rival}", f"{share:.1%}", f"{target:.0%}", share <= target)
