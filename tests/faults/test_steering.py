"""A planted bug for each check on pauses, windows, minimums, a rollout's order, hooks and maintenance."""

import re

import pytest

from drainlog.model import names
from drainlog.model.decisions import Phase
from drainlog.rules import pool
from drainlog.rules.drain import deadline, emptying, hooks
from drainlog.rules.start import eligibility, rollouts
from drainlog.state import limits
from tests import scenario as s
from tests.faults.promises import Broken
from tests.faults.run import run_seed
from tests.faults.steering import HOOKS, WINDOW

NODES = [s.node(name, labels={names.ZONE: name}) for name in "ab"]
STUCK = [s.pod("db", "a"), s.pdb("db", maxUnavailable=0)]
EXPIRING = {"expireAfter": "1m", "terminationGracePeriod": "10m"}


def pause(at, paused=True):
    return s.patch(at, "DisruptionPolicy", "web", spec={"paused": paused})


def starts_in_a_pause(patch):
    patch.setattr(eligibility, "paused", lambda node: None)


def evicts_in_a_pause(patch):
    patch.setattr(deadline, "paused", lambda node: None)
    patch.setattr("drainlog.rules.actions.still_wanted", lambda *_: True)


def never_stops_a_clock(patch):
    patch.setattr(deadline, "stop_clocks", lambda *_: [])


def drop_limits(patch, *kinds):
    rows = limits._limits
    patch.setattr(limits, "_limits", lambda *given: (limit for limit in rows(*given) if limit.kind not in kinds))


def ignores_windows(patch):
    drop_limits(patch, limits.LimitKind.WINDOW)


def ignores_minimums(patch):
    drop_limits(patch, limits.LimitKind.MIN_NODES, limits.LimitKind.MIN_NODES_PER_ZONE)


def launches_no_twin(patch):
    patch.setattr(pool, "one_for_one", lambda *_: False)


def mixes_domains(patch):
    patch.setattr(rollouts, "_other_domain", lambda *_: None)


def skips_hooks(patch):
    patch.setattr(hooks, "_wait", lambda *_: None)


def terminates_in_maintenance(patch):
    patch.setattr(emptying, "_last_phase", lambda visit: (Phase.TERMINATING, []))


ZONE_BY_ZONE = {"rollout": {"oneDomainAtATime": names.ZONE}, "budgets": [{"nodes": "2"}], "maxDisrupted": 2}


@pytest.mark.parametrize(
    ("plant", "fields", "parts", "broken"),
    [
        (starts_in_a_pause, {"paused": True}, [], "started in a pause"),
        (evicts_in_a_pause, {}, [*STUCK, pause("2m")], "sent in a pause"),
        (never_stops_a_clock, {}, [*STUCK, pause("2m"), pause("5m", False)], "ms early"),
        (never_stops_a_clock, {"windows": [WINDOW], "forceOutsideWindows": False}, STUCK, "forced outside the window"),
        (ignores_windows, {"windows": [WINDOW], "expireAfter": "8m"}, [], "started outside the window"),
        (ignores_minimums, {"minNodes": 2}, [], "below minNodes$"),
        (ignores_minimums, {"minNodesPerZone": 1}, [], "below minNodesPerZone"),
        (launches_no_twin, {"rollout": {"replace": "OneForOne"}}, [], "no replacement in its zone"),
        (mixes_domains, ZONE_BY_ZONE, [], "mix domains"),
        (skips_hooks, {"hooks": [{"name": HOOKS["Drain"], "before": "Drain"}]}, STUCK, "before its hook"),
        (terminates_in_maintenance, {}, [s.annotate("1s", "a", {names.MAINTENANCE: "true"})], "in maintenance"),
    ],
)
def test_a_planted_bug_is_caught(monkeypatch, plant, fields, parts, broken):
    scenario = [s.policy(**EXPIRING | fields), *NODES, *parts], {"duration": "30m"}
    monkeypatch.setattr("tests.faults.run.scenario", lambda random: scenario)
    run_seed(0, crash_at=-1)
    plant(monkeypatch)
    with pytest.raises(Broken) as caught:
        run_seed(0, crash_at=-1)
    assert re.search(broken, str(caught.value))
