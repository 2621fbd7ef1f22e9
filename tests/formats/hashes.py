"""Prints digests of what each example and fault seed decides and stores: `python -m tests.formats.hashes [SEEDS]`.

A change that is meant to decide nothing differently must leave the output as it was. Inputs, the hash chain and the
versions of drainlog and its rules are in neither digest.
"""

import hashlib
import sys

import msgspec

from drainlog.model.decisions import Decision
from drainlog.model.rows import Deletion
from tests.faults.run import run_seed
from tests.scenario import EXAMPLES, simulate


def logs(seeds):
    """The name and the batches of each run."""
    examples = [[path.name] for path in sorted(EXAMPLES.glob("*.yaml"))]
    examples += [["churn/workload.yaml", f"churn/{policy}.yaml"] for policy in ("brakes", "no-brakes")]
    for files in examples:
        yield files[-1], simulate(*files).simulation.controller.log
    for seed in range(seeds):
        yield f"seed {seed}", run_seed(seed).log


def digest(value):
    return hashlib.sha256(msgspec.json.encode(value, order="sorted")).hexdigest()[:16]


def decisions_digest(batches):
    entries = (entry for batch in batches for entry in batch.entries)
    return digest([(e.event.TYPE, e.at, e.event) for e in entries if isinstance(e.event, Decision)])


def rows_digest(batches):
    rows = (row for batch in batches for row in batch.rows)
    return digest([(row.row.TABLE, row.key) if isinstance(row, Deletion) else (row.TABLE, row) for row in rows])


if __name__ == "__main__":
    print(f"{'decisions':16} {'rows':16}")
    for name, batches in logs(int(sys.argv[1]) if sys.argv[1:] else 300):
        print(decisions_digest(batches), rows_digest(batches), name)
