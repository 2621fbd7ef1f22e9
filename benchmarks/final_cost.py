"""How close a half-empty cluster gets to the cheapest one that its pods allow."""

from statistics import mean

from benchmarks.bound import lower_bound
from benchmarks.clusters import SETTINGS, make_cluster
from benchmarks.measuring import show, timed
from benchmarks.runs import run
from drainlog.model.units import HOUR

NODES = (15, 20, 30, 40, 50, 60)
PODS_PER_NODE = 15
TARGET = 0.03


def main() -> None:
    gaps = []
    with timed() as took:
        for seed, nodes in enumerate(NODES, 11):
            cluster = make_cluster(seed, nodes, nodes * PODS_PER_NODE, fill=0.5)
            bound = lower_bound(cluster)
            ours, greedy = (run(cluster, SETTINGS, 6 * HOUR, greedy=greedy) for greedy in (False, True))
            assert not ours.left_pending and bound <= min(ours.final_price, greedy.final_price)
            gaps.append((ours.final_price / bound - 1, greedy.final_price / bound - 1))
            print(f"{nodes} nodes, {sum(not pod.daemon for pod in cluster.pods)} movable pods")
            for name, result in (("drainlog", ours), ("baseline", greedy)):
                figures = f"{len(result.evictions)} evictions, {result.pending_seconds:.0f} pod-s Pending"
                show(f"  {name}, above the bound", f"{result.final_price / bound - 1:5.1%}, {figures}")
    worst = max(gap for gap, _ in gaps)
    show("drainlog: mean, worst", f"{mean(g for g, _ in gaps):.1%}, {worst:.1%}", f"{TARGET:.0%}", worst <= TARGET)
    show("baseline: mean, worst", f"{mean(g for _, g in gaps):.1%}, {max(g for _, g in gaps):.1%}")
    show("took", took)


if __name__ == "__main__":
    main()
