"""What keeps a node from being a source or a destination of consolidation."""

import pytest

from drainlog.model import names
from drainlog.model.decisions import BreakerSet
from tests.planner.pools import consolidating, loaded, marked, moves, plans, removed, started
from tests.scenario import annotate, apply, daemon_set, minutes, node, offering, pod, seconds

SPARE = loaded("spare", 1, pool=None, cpu=16)
STAYING = {"annotations": {names.DO_NOT_DISRUPT: "true"}}


def test_consolidate_after_counts_from_the_last_pod_event(simulate):
    run = simulate(consolidating(consolidateAfter="10m"), loaded("a", 1), SPARE, apply("7m", pod("new", "a")))
    assert started(run) == [(minutes(17), "a")]


def test_daemon_set_pods_are_no_pod_event(simulate):
    run = simulate(consolidating(consolidateAfter="10m"), loaded("a", 1), SPARE, apply("7m", daemon_set("logs")))
    assert started(run) == [(minutes(10), "a")]


def test_consolidation_is_off_by_default(simulate):
    run = simulate(consolidating(consolidateAfter=None), loaded("a", 1), SPARE)
    assert (run.actions(), plans(run)) == ([], [])


@pytest.mark.parametrize("busy", ["a", "b"], ids=["source", "destination"])
def test_grace_period_hides_a_node_after_a_pod_event(simulate, busy):
    policy = consolidating(consolidationGracePeriod="5m")
    run = simulate(policy, loaded("a", 1), loaded("b", 1, **STAYING), apply("4m", pod("new", busy)))
    assert started(run) == [(minutes(9), "a")]


def test_grace_period_hides_an_empty_node_too(simulate):
    assert simulate(consolidating(consolidationGracePeriod="5m"), node("a")).times("taint") == [seconds(315)]


def test_destination_that_gets_a_pod_during_the_proposal_calls_it_off(simulate):
    policy = consolidating(consolidationGracePeriod="5m")
    run = simulate(policy, loaded("a", 1), loaded("b", 1, **STAYING), apply("305s", pod("new", "b")))
    assert run.times("taint") == [seconds(305 + 300 + 15)]


def test_each_drain_of_a_plan_waits_until_its_destination_is_visible_again(simulate):
    run = simulate(consolidating(consolidationGracePeriod="5m"), loaded("a", 1), loaded("b", 1), loaded("c", 1, 0.5))
    first, second = run.times("evict")
    assert second - first >= minutes(5)
    assert moves(run) == [("a-1", "a", "c"), ("b-1", "b", "c")]


def test_other_reasons_ignore_the_grace_period(simulate):
    policy = consolidating(consolidationGracePeriod="1h", desiredNode={"matchLabels": {"image": "v2"}})
    run = simulate(policy, loaded("a", 1), loaded("b", 1, labels={"image": "v2"}))
    assert run.times("evict") == [seconds(5)]


def test_cooldown_keeps_a_workload_that_was_moved_where_it_is(simulate):
    nodes = [*loaded("a", 1, each={"app": "web"}), *loaded("b", 1, each={"app": "web"}), *SPARE]
    first, second = simulate(consolidating(workloadCooldown="30m"), nodes).times("evict")
    assert minutes(30) <= second - first < minutes(31)


def test_cooldown_holds_when_the_budget_would_let_both_nodes_go_at_once(simulate):
    nodes = [*loaded("a", 1, each={"app": "web"}), *loaded("b", 1, each={"app": "web"}), *SPARE]
    policy = consolidating(workloadCooldown="30m", budgets=[], maxDisrupted="100%")
    first, second = simulate(policy, nodes).times("evict")
    assert second == first or second - first >= minutes(30)


def test_cooldown_leaves_other_workloads_free(simulate):
    run = simulate(consolidating(workloadCooldown="30m"), loaded("a", 1), loaded("b", 1), SPARE, duration="3m")
    assert removed(run) == ["a", "b"]


@pytest.mark.parametrize(
    ("each", "gone"),
    [
        ({"owner": None}, []),
        ({"owner": None, "annotations": {names.SAFE_TO_EVICT: "true"}}, ["a"]),
        ({"annotations": {names.SAFE_TO_EVICT: "false"}}, []),  # karpenter-provider-aws#3775
        ({"labels": {names.KEEP: "true"}}, []),
    ],
    ids=["no-owner", "no-owner-but-safe", "not-safe", "keep"],
)
def test_pods_that_keep_their_node(simulate, each, gone):
    assert removed(simulate(consolidating(), loaded("a", 1, each=each), SPARE)) == gone


@pytest.mark.parametrize(
    "aside",
    [
        {"unschedulable": True},
        {"annotations": {names.HOLD: "true"}},
        {"annotations": {names.DRAIN: "true"}, "each": STAYING},
    ],
    ids=["cordoned", "held", "manual"],
)
def test_node_that_was_set_aside_is_neither_source_nor_destination(simulate, aside):
    policy = consolidating(budgets=[], maxDisrupted="100%", headroom="0%")
    assert started(simulate(policy, loaded("a", 1, **aside), loaded("b", 1))) == []
    assert started(simulate(policy, loaded("a", 1, **aside), loaded("b", 1), SPARE)) == [(seconds(30), "b")]


def test_closed_budget_window_gets_no_taint_of_either_kind(simulate):
    closed = [{"nodes": "0", "reasons": ["Underutilized"], "schedule": "0 0 * * *", "duration": "20m"}]
    run = simulate(consolidating(budgets=closed), loaded("a", 1), loaded("b", 1), SPARE)
    assert (min(run.times()), sorted(removed(run))) == (seconds(20 * 60 + 15), ["a", "b"])


@pytest.mark.parametrize("mode", ["Observe", "Guard"])
def test_lower_modes_neither_plan_nor_write(simulate, mode):
    run = simulate(consolidating(), loaded("a", 1), SPARE, mode=mode)
    assert (run.actions(), plans(run)) == ([], [])


def rests(run):
    return [(at, event.until - run.start) for at, event in run.events(BreakerSet) if event.on]


def test_consolidation_rests_when_the_autoscaler_undoes_it(simulate):  # karpenter#1019
    job = apply("3m", pod("job", cpu="3", owner="Job", run_for="1m"))
    policy = consolidating(offerings=[offering()])
    run = simulate(policy, loaded("a", 1), loaded("b", 1), job, apply("5m10s", pod("web", cpu="10m")), autoscale=True)
    assert rests(run) == [(minutes(4), minutes(14))]
    assert [at for at, _ in started(run)] == [seconds(30), minutes(14)]


def test_each_undoing_in_a_row_doubles_the_rest(simulate):
    newcomers = [apply(f"{at}m", part) for at in (5, 17, 39, 81) for part in loaded(f"n{at}", 1)]
    run = simulate(consolidating(), loaded("a", 1), SPARE, newcomers, duration="90m")
    assert [until - at for at, until in rests(run)] == [minutes(n) for n in (10, 20, 40, 80)]


@pytest.mark.parametrize(("joins", "rests"), [("5m", True), ("15m", False)])
def test_only_a_node_that_joins_soon_after_counts_as_undoing(simulate, joins, rests):
    newcomer = [apply(joins, part) for part in loaded("c", 1)]
    run = simulate(consolidating(), loaded("a", 1), SPARE, newcomer)
    assert started(run)[1] == (minutes(15) if rests else minutes(15.5), "c")


def test_released_node_is_consolidated(simulate):
    run = simulate(
        consolidating(), loaded("a", 1, **STAYING), SPARE, annotate("10m", "a", {names.DO_NOT_DISRUPT: None})
    )
    assert (started(run), marked(run)) == ([(minutes(10), "a")], [])
