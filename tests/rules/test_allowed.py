"""One function says how many more nodes may go, and names the tightest limit."""

import pytest

from drainlog.model.policy import LIMITED_REASONS
from drainlog.rules.limits.allowed import disruptions_allowed
from drainlog.rules.table import CASES, ENFORCED, EXPIRED, MANUAL
from drainlog.state.limits import LimitKind
from drainlog.state.queue import Context
from tests import scenario as s

DOWN = {"conditions": [{"type": "Ready", "status": "False"}]}


def allowed(simulate, case, **spec):
    """In a pool of ten, of which one is not Ready."""
    nodes = [s.node("dead", status=DOWN), *(s.node(f"n{i}") for i in range(9))]
    state = simulate(s.policy(**{"budgets": [], "maxDisrupted": "100%"} | spec), nodes, duration="1m").state
    pool = state.pools[state.nodes["n0"].policy.uid]
    return disruptions_allowed(state, pool, case, Context(state.stored.now))


@pytest.mark.parametrize(
    ("spec", "nodes", "kind", "blocker"),
    [
        ({}, 9, LimitKind.MAX_DISRUPTED, None),
        ({"budgets": [{"nodes": "50%"}, {"nodes": "3"}], "maxDisrupted": 4}, 2, LimitKind.BUDGET, None),
        ({"budgets": [{"nodes": "5"}], "maxDisrupted": 4}, 3, LimitKind.MAX_DISRUPTED, None),
        ({"budgets": [{"nodes": "5"}], "minNodes": 8}, 1, LimitKind.MIN_NODES, None),
        ({"budgets": [{"nodes": "1"}], "maxDisrupted": 1}, 0, LimitKind.BUDGET, "budget"),
        ({"budgets": [{"nodes": "0", "reasons": ["Drifted"]}], "minNodes": 9}, 0, LimitKind.MIN_NODES, "min-nodes"),
        ({"windows": [{"schedule": "0 12 1 7 *", "duration": "1h"}]}, 0, LimitKind.WINDOW, "window"),
    ],
)
def test_the_tightest_limit_is_named(simulate, spec, nodes, kind, blocker):
    found = allowed(simulate, EXPIRED, **spec)
    assert (found.nodes, found.limit.kind, found.blocker and found.blocker.kind) == (nodes, kind, blocker)


def test_a_case_is_not_counted_against_the_limits_that_it_passes(simulate):
    tight = {"budgets": [{"nodes": "0"}], "minNodes": 10, "maxDisrupted": 3}
    assert allowed(simulate, ENFORCED, **tight).nodes == 2
    assert allowed(simulate, MANUAL, **tight).nodes is None


def test_a_policy_may_name_exactly_the_reasons_that_budgets_and_windows_can_stop():
    for kind in (LimitKind.BUDGET, LimitKind.WINDOW):
        assert {case.reason for case in CASES if case.keeps_to(kind)} == set(LIMITED_REASONS)
