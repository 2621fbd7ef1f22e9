"""Prints the hash of the log of each example and fault seed: `python -m tests.formats.hashes [SEEDS [RULES]]`.

A change that is meant to decide nothing differently must leave the output as it was. With RULES, leaders decide by
that older version of the rules.
"""

import sys

from drainlog import engine
from drainlog.model.log import GENESIS, seal
from tests.faults.run import run_seed
from tests.scenario import EXAMPLES, simulate


def logs(seeds):
    examples = [[path.name] for path in sorted(EXAMPLES.glob("*.yaml"))]
    examples += [["churn/workload.yaml", f"churn/{policy}.yaml"] for policy in ("brakes", "no-brakes")]
    for files in examples:
        yield files[-1], seal(simulate(*files).entries, GENESIS)
    for seed in range(seeds):
        yield f"seed {seed}", run_seed(seed).records


if __name__ == "__main__":
    if sys.argv[2:]:
        engine.RULES_VERSION = int(sys.argv[2])
    for name, records in logs(int(sys.argv[1]) if sys.argv[1:] else 300):
        print(records[-1].hash.hex()[:16], name)
