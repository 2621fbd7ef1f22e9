"""`ignoreJobsShorterThan`: which pods restart a node's quiet time."""

import pytest

from drainlog.model.rows import NodeActivityRow
from tests.planner.pools import consolidating, loaded, started
from tests.scenario import apply, delete, hours, minutes, pod, seconds

BUSY = loaded("b", 3)


def cron(at, run_for="20s", owner="Job"):
    return apply(f"{at}m", pod(f"run-{at}", "a", owner=owner, cpu="100m", run_for=run_for, stop_after="1s"))


def first_drain(simulate, *steps, **spec):
    rules = consolidating(consolidateAfter="1h", consolidationPolicy="WhenEmpty", **spec)
    run = simulate(rules, loaded("a"), BUSY, *steps, duration="150m")
    return next(iter(run.times("terminate", node="a")), None)


def test_a_cron_job_keeps_an_idle_node_unless_short_jobs_are_ignored(simulate):
    runs = [cron(at) for at in range(5, 150, 30)]
    assert first_drain(simulate, runs) is None
    assert first_drain(simulate, runs, ignoreJobsShorterThan="1m") == first_drain(simulate) < minutes(61)


def test_clearing_away_a_short_job_restarts_nothing(simulate):
    steps = [cron(5), delete("30m", "Pod", "run-5")]
    assert first_drain(simulate, steps, ignoreJobsShorterThan="1m") < minutes(61)


@pytest.mark.parametrize(("run_for", "owner"), [("1m", "Job"), ("20m", "Job"), ("20s", None)])
def test_longer_jobs_and_other_pods_count_as_before(simulate, run_for, owner):
    step = cron(5, run_for, owner)
    assert first_drain(simulate, step, ignoreJobsShorterThan="1m") == first_drain(simulate, step) > minutes(65)


def test_a_short_job_is_not_evicted_while_it_runs(simulate):
    rules = consolidating(consolidateAfter="1h", ignoreJobsShorterThan="5m")
    run = simulate(rules, loaded("a", 0.5), BUSY, cron(59, "3m"), duration="2h")
    assert started(run)[0][0] >= minutes(62)
    assert run.actions("evict", pod="run-59") == []
    assert run.times("terminate")[0] < minutes(65)


def test_the_table_of_nodes_shows_the_time_that_counts(simulate):
    def shown(duration):
        rules = consolidating(consolidateAfter="2h", ignoreJobsShorterThan="1m")
        run = simulate(rules, loaded("a", 1), cron(60), duration=duration)
        return next(row.last_pod_event_time for row in run.rows(NodeActivityRow)) - run.start

    assert shown("1h10s") == hours(1)
    assert shown("1h30s") <= seconds(0)
