"""Runs seeds: `python -m tests.faults.run FIRST [COUNT]`. A single seed also prints its timeline."""

import sys
from random import Random
from unittest.mock import patch

from drainlog import rules
from drainlog.audit.timeline import lines
from drainlog.model.units import format_duration
from tests.faults.clusters import TROUBLE_ENDS, scenario
from tests.faults.controller import FaultyController
from tests.faults.judge import ODD, Judge, OddNode
from tests.scenario import START, simulate


def _choking(state, node, ctx, decide=rules.decide_node):
    if ODD in node.fact.labels and node.removed_at is None:
        raise OddNode(node.name)
    return decide(state, node, ctx)


@patch.object(rules, "decide_node", _choking)
def run_seed(seed, crash_at=None, controller_class=FaultyController, made=None):
    """With `crash_at`, the only fault is a crash at that commit or action boundary."""
    random, made = Random(seed), [] if made is None else made
    parts, options = scenario(random)

    def controller(world, api, mode):
        judge = Judge(world, mode)
        faults = {"random": random, "judge": judge, "calm_at": TROUBLE_ENDS, "crash_at": crash_at}
        made.extend((judge, controller_class(world, api, mode, **faults)))
        return made[1]

    try:
        with patch("drainlog.sim.simulation.Controller", controller):
            simulate(*parts, faults=True, **options)
        made[0].conclude(made[1])
    except Exception as error:
        error.add_note(
            f"To see it again: python -m tests.faults.run {seed}" + f" 1 {crash_at}" * (crash_at is not None)
        )
        raise
    return made[1]


def main(first, count=1, crash_at=None):
    failed = events = 0
    for seed in range(first, first + count):
        made = []
        try:
            run_seed(seed, crash_at, made=made)
        except Exception as error:
            failed += 1
            print(f"seed {seed}: {error!r:.400}", *error.__notes__, sep="\n  ", flush=True)
            if count == 1 and not isinstance(error, AssertionError):
                raise
        finally:
            entries = [entry for batch in made[1].log for entry in batch.entries] if made else []
            events += len(entries)
            for line in lines(entries) if count == 1 else ():
                print(f"{format_duration(line.at - START):>12}  {line.node:<8} {line.text}")
    print(f"{count - failed} passed, {failed} failed ({events:,} events)")
    return bool(failed)


if __name__ == "__main__":
    sys.exit(main(*map(int, sys.argv[1:])))
