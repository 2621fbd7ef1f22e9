"""Measures whatif's error on random workloads: `python -m tests.sim.whatif_error [SEEDS]`."""

import random
import sys
from statistics import median

from tests.scenario import apply, daemon_set, deployment, job, pdb, stateful_set
from tests.sim.test_whatif import nodes, roll, rules, run, scale, whatif

ROWS = ("evictions", "forced_deletions", "node_hours", "cost", "longest_drain_seconds", "pending_pod_seconds")
ROWS += ("zero_ready_seconds",)


def case(seed):
    pick = random.Random(seed)

    def sometime():
        return f"{pick.randrange(60, 21000)}s"

    def some_policy():
        return rules(
            expireAfter=pick.choice(["Never", "3h", "5h"]),
            terminationGracePeriod=pick.choice(["Never", "20m"]),
            consolidateAfter=pick.choice(["Never", "5m", "40m"]),
        )

    parts = [*nodes(4), daemon_set("logs", cpu="100m"), stateful_set("db", 2, cpu="500m", start_after="30s")]
    for name in ("web", "api", "queue"):
        timing = {"start_after": f"{pick.randint(1, 60)}s", "stop_after": f"{pick.randint(1, 25)}s"}
        parts += [deployment(name, pick.randint(2, 5), cpu=pick.choice(["500m", "1"]), **timing)]
        parts += [pdb(name, minAvailable=pick.randint(1, 2)), roll(sometime(), name, "2")]
        parts += [scale(sometime(), name, pick.randint(2, 12)) for _ in range(2)]
    parts += [apply(sometime(), job(f"job{n}", cpu=1, run_for=f"{pick.randint(5, 40)}m")) for n in range(2)]
    return parts, some_policy(), some_policy()


def main(seeds):
    pairs = {"recorded policy": [], "new policy": [], "new policy, --autoscale": []}
    for seed in range(seeds):
        parts, old, new = case(seed)
        entries, truth = run(parts, old).entries, whatif(run(parts, new).entries, new).happened
        result = whatif(entries, new)
        pairs["recorded policy"].append((result.recorded_policy, result.happened))
        pairs["new policy"].append((result.new_policy, truth))
        pairs["new policy, --autoscale"].append((whatif(entries, new, autoscale=True).new_policy, truth))
    for column, runs in pairs.items():
        print(f"{column}: all rows exact in {sum(got == truth for got, truth in runs)} of {seeds}")
        for row in ROWS:
            values = [(getattr(got, row), getattr(truth, row)) for got, truth in runs]
            errors = [float(abs(got - truth) / max(truth, 1)) for got, truth in values]
            worst = errors.index(max(errors))
            print(
                f"  {row:<22} exact {errors.count(0):>2}, median {median(errors):.1%}, worst {errors[worst]:.1%} "
                f"({values[worst][0]} for {values[worst][1]}, seed {worst})"
            )


if __name__ == "__main__":
    main(int(sys.argv[1]) if sys.argv[1:] else 20)
