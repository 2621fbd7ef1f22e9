"""Under constant load, consolidation has to come to an end."""

from benchmarks.clusters import SETTINGS, make_cluster
from benchmarks.measuring import show, timed
from benchmarks.runs import run
from drainlog.model.units import HOUR, MINUTE

SEEDS = (21, 22, 23, 24)
DURATION = 6 * HOUR
QUIET_FROM = 2 * HOUR


def main() -> None:
    with timed() as took:
        for seed in SEEDS:
            cluster = make_cluster(seed, nodes=30, pods=450, fill=0.5)
            result = run(cluster, SETTINGS, DURATION)
            last, movable = max(result.evictions), sum(not pod.daemon for pod in cluster.pods)
            show(
                f"seed {seed}: {len(result.evictions)} evictions for {movable} movable pods",
                f"the last at {last / MINUTE:.0f} min, {result.pending_seconds:.0f} pod-s Pending",
                f"none after {QUIET_FROM // HOUR} h of {DURATION // HOUR}",
                last < QUIET_FROM and not result.left_pending,
            )
    show("took", took)


if __name__ == "__main__":
    main()
