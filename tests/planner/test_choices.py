"""Which nodes go, and what is bought in their place."""

import pytest

from drainlog.model import names
from drainlog.model.decisions import DrainStarted
from drainlog.model.rows import PodDisruptionRow
from drainlog.model.units import MONEY
from tests.planner.pools import (
    ANY_NUMBER,
    LARGE,
    MEDIUM,
    SIZES,
    SMALL,
    consolidating,
    launched,
    loaded,
    marked,
    moves,
    plans,
    removed,
    started,
)
from tests.scenario import daemon_set, deployment, node, offering, pdb, pod

BUDGETS = pytest.mark.parametrize("limits", [{"budgets": [{"nodes": "1"}]}, ANY_NUMBER], ids=["one", "unlimited"])


def savings(run):
    return round(sum(event.saving for _, event in run.events(DrainStarted)) / MONEY, 4)


def test_node_whose_pods_fit_elsewhere_is_deleted_and_nothing_is_bought(simulate):
    run = simulate(consolidating(offerings=SIZES), loaded("a", 0.5, kind=MEDIUM), loaded("b", 1, 2, kind=MEDIUM))
    assert (removed(run), launched(run), moves(run), savings(run)) == (["a"], [], [("a-1", "a", "b")], 0.2)
    [step] = plans(run)[0].added
    assert [(move.pod, move.to) for move in step.removals[0].moves] == [("default/a-1", "b")]
    assert step.saving == 0.2 * MONEY


def test_node_is_replaced_by_the_cheapest_offering_that_takes_its_pods(simulate):
    run = simulate(consolidating(offerings=SIZES), loaded("a", 1, 2, kind=LARGE), launchTime="3m")
    assert (launched(run), removed(run), savings(run)) == (["medium"], ["a"], 0.1)
    assert min(run.times("evict")) >= run.times("launch")[0] + 180_000
    assert (run.summary.pending_pod_seconds, marked(run)) == (0, [])
    assert {(row.planned_node, row.replacement_node) for row in run.rows(PodDisruptionRow)} == {(*run.nodes,) * 2}


def test_replacement_leaves_room_for_daemon_sets(simulate):
    run = simulate(consolidating(offerings=SIZES), loaded("a", 1.8, kind=LARGE), daemon_set("logs", cpu="500m"))
    assert (launched(run), run.summary.pending_pod_seconds) == (["medium"], 0)


@BUDGETS
def test_several_nodes_become_one(simulate, limits):
    nodes = [part for name in "abc" for part in loaded(name, 2.5, kind=MEDIUM)]
    run = simulate(consolidating(offerings=SIZES, **limits), nodes)
    [new] = run.nodes
    assert (launched(run), sorted(removed(run)), savings(run)) == (["large"], ["a", "b", "c"], 0.3)
    assert sorted(moves(run)) == [(f"{name}-1", name, new) for name in "abc"]
    assert (run.summary.pending_pod_seconds, marked(run)) == (0, [])


@pytest.mark.parametrize("spec", [{"consolidateAfter": "0s"}, {"minDrainTime": "5m"}], ids=["at-once", "slow"])
def test_replacement_that_waits_for_its_pods_is_not_taken_for_an_empty_node(simulate, spec):
    nodes = [part for name in "abc" for part in loaded(name, 2.5, kind=MEDIUM)]
    run = simulate(consolidating(offerings=SIZES, **spec), nodes)
    assert (launched(run), len(moves(run)), len(run.nodes)) == (["large"], 3, 1)


def test_well_used_node_is_not_swapped_for_its_like(simulate):  # karpenter#2388
    twin = offering("twin", 0.2, cpu=4)
    run = simulate(consolidating(offerings=[*SIZES, twin]), loaded("a", 1.8, 1.8, kind=MEDIUM, age="3d"))
    assert (run.actions(), len(plans(run))) == ([], 1)


def test_utilisation_is_no_criterion(simulate):
    run = simulate(consolidating(offerings=[MEDIUM, offering("sale", 0.15, cpu=4)]), loaded("a", 2, 2, kind=MEDIUM))
    assert launched(run) == ["sale"]


@pytest.mark.parametrize(("floor", "bought"), [("5%", ["sale"]), ("5.1%", [])])
def test_min_savings_is_a_share_of_the_removed_price(simulate, floor, bought):
    offerings = [MEDIUM, offering("sale", 0.19, cpu=4)]
    policy = consolidating(offerings=offerings, minSavings=floor, movePrice="0%")
    assert launched(simulate(policy, loaded("a", 3, kind=MEDIUM))) == bought


@pytest.mark.parametrize(
    ("name", "gone"),
    [("WhenEmpty", ["idle"]), ("WhenEmptyOrUnderutilized", ["idle", "a"]), ("Balanced", ["idle", "a"])],
)
def test_consolidation_policies(simulate, name, gone):
    run = simulate(consolidating(consolidationPolicy=name), node("idle"), loaded("a", 0.5), loaded("b", 1, 2))
    assert (removed(run), len(moves(run))) == (gone, len(gone) - 1)


@pytest.mark.parametrize(
    ("name", "price", "bought"), [("Balanced", 0.1, 1), ("Balanced", 0.11, 0), ("WhenEmptyOrUnderutilized", 0.11, 1)]
)
def test_balanced_asks_for_half_as_large_a_share_of_the_price_as_of_the_disruption(simulate, name, price, bought):
    offerings = [MEDIUM, offering("sale", price, cpu=4)]
    run = simulate(consolidating(consolidationPolicy=name, offerings=offerings), loaded("a", 3, kind=MEDIUM))
    assert len(launched(run)) == bought


@pytest.mark.parametrize(
    ("each", "gone"),
    [({}, "a"), ({"priority": 10**8}, "b"), ({"annotations": {names.DELETION_COST: str(2**29)}}, "b")],
    ids=["fewest-pods", "priority", "deletion-cost"],
)
def test_with_no_prices_the_least_disruptive_node_goes(simulate, each, gone):
    run = simulate(consolidating(), loaded("a", 1.5, each=each), loaded("b", 0.5, 0.5))
    assert (removed(run), savings(run)) == ([gone], 0)


def test_with_no_prices_nothing_is_bought(simulate):
    assert simulate(consolidating(offerings=[offering("small", None, cpu=2)]), loaded("a", 1, price=1)).actions() == []
    assert simulate(consolidating(offerings=SIZES), loaded("a", 1)).actions() == []


def test_price_annotation_says_which_node_is_dear(simulate):
    run = simulate(consolidating(), loaded("a", 1, price=0.1), loaded("b", 1, 1, price=0.9))
    assert (removed(run), savings(run)) == (["b"], 0.9)
    assert launched(simulate(consolidating(offerings=SIZES), loaded("a", 1, price=0.15))) == ["small"]


def spot(name, price, cpu=4):
    return offering(name, price, cpu=cpu, capacityType="spot")


@pytest.mark.parametrize(("types", "allowed", "bought"), [(14, True, []), (15, True, ["s0"]), (15, False, [])])
def test_spot_for_spot_needs_fifteen_cheaper_types(simulate, types, allowed, bought):
    own, too_small = spot("own", 0.5), spot("tiny", 0.01, cpu=1)
    offerings = [own, too_small, *(spot(f"s{n}", (10 + n) / 100) for n in range(types))]
    run = simulate(consolidating(offerings=offerings, spotToSpot=allowed), loaded("a", 3, kind=own))
    assert launched(run) == bought


def test_spot_safeguard_spares_deletions_mergers_and_on_demand_nodes(simulate):
    own = spot("own", 0.2)
    policy = consolidating(offerings=[MEDIUM, own, spot("big", 0.3, cpu=8), spot("cheap", 0.1, cpu=2)])
    assert len(removed(simulate(policy, loaded("a", 1, kind=own), loaded("b", 2.5, kind=own)))) == 1
    assert launched(simulate(policy, loaded("a", 3, kind=own), loaded("b", 3, kind=own))) == ["big"]
    assert launched(simulate(policy, loaded("a", 1, kind=MEDIUM))) == ["cheap"]


@pytest.mark.parametrize(("spot_price", "bought"), [(0.05, []), (0.15, ["small"])])
def test_spot_safeguard_is_not_passed_by_way_of_an_on_demand_node(simulate, spot_price, bought):
    own = spot("own", 0.5)
    offerings = [own, SMALL, spot("other", spot_price)]
    assert launched(simulate(consolidating(offerings=offerings), loaded("a", 1, kind=own))) == bought


@BUDGETS
def test_each_pod_moves_once(simulate, limits):  # karpenter-provider-aws#7146
    nodes = [part for number in range(15) for part in loaded(f"n{number:02}", 0.5, 0.5, kind=MEDIUM)]
    run = simulate(consolidating(offerings=[MEDIUM], **limits), nodes, duration="6h")
    workloads = [workload for workload, _, _ in moves(run)]
    assert len(run.nodes) == 4
    assert len(workloads) == len(set(workloads)) == 22
    assert max(run.times()) < 3_600_000
    assert (run.summary.pending_pod_seconds, marked(run)) == (0, [])


def test_no_machine_is_bought_only_to_be_replaced(simulate):  # karpenter-provider-aws#7146
    nodes = [part for number in range(6) for part in loaded(f"n{number}", 1.25, 1.25, 1.25, kind=LARGE)]
    run = simulate(consolidating(offerings=SIZES), nodes, duration="6h")
    workloads = [workload for workload, _, _ in moves(run)]
    assert len(workloads) == len(set(workloads))
    assert set(removed(run)) <= {f"n{number}" for number in range(6)}
    assert len(run.nodes) == 3


def test_one_large_pod_is_not_passed_from_node_to_node(simulate):  # descheduler#1695
    run = simulate(consolidating(), loaded("a", 3.5), loaded("b", 0.6), loaded("c", 0.6), duration="6h")
    assert [workload for workload, _, _ in moves(run)] in (["b-1"], ["c-1"])


def test_room_is_not_promised_twice(simulate):
    roomy = loaded("roomy", 1, pool=None)
    run = simulate(consolidating(**ANY_NUMBER), loaded("a", 2.5), loaded("b", 2.5), roomy)
    assert (len(started(run)), len(removed(run)), run.summary.pending_pod_seconds) == (1, 1, 0)


def test_small_pods_of_one_drain_do_not_take_the_only_place_of_anothers_large_pod(simulate):
    """The scheduler knows nothing of the plan, and sends whichever pod comes first to the emptiest node."""
    sources = [*loaded("a", 0.4, 0.4), *loaded("b", 0.4, 0.4), *loaded("z", 1.2)]
    others = [*loaded("roomy", 0.2, cpu=2, pool=None), *loaded("fuller", 2.9, pool=None)]
    run = simulate(consolidating(**ANY_NUMBER), sources, others, loaded("fullest", 3, pool=None))
    assert removed(run) and run.summary.pending_pod_seconds == 0


def test_drains_do_not_run_together_where_the_order_of_their_pods_would_matter(simulate):
    """Neither the largest first nor the smallest first goes wrong here, but the order of the names does."""
    loads = [(MEDIUM, 0.4, 0.4), (SMALL, 0.2, 0.5), (MEDIUM, 0.4, 0.4, 1.2), (MEDIUM, 0.4, 0.4), (SMALL, 0.2)]
    nodes = [
        part for n, (kind, *cpus) in enumerate([*loads, (MEDIUM, 1.2)]) for part in loaded(f"n{n}", *cpus, kind=kind)
    ]
    run = simulate(consolidating(offerings=SIZES, **ANY_NUMBER), nodes)
    assert len(run.nodes) <= 3
    assert (run.summary.pending_pod_seconds, marked(run)) == (0, [])


def test_room_is_not_promised_to_two_policies(simulate):
    policies = [consolidating(), consolidating(name="other")]
    run = simulate(policies, loaded("a", 2.5), loaded("b", 2.5, pool="other"), loaded("roomy", 1, pool=None))
    assert (len(started(run)), len(removed(run)), run.summary.pending_pod_seconds) == (1, 1, 0)


def test_pods_that_must_stay_apart_keep_their_nodes(simulate):
    term = {"labelSelector": {"matchLabels": {"app": "db"}}, "topologyKey": names.HOSTNAME}
    apart = {"podAntiAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": [term]}}
    others = [pod(f"web-{name}", name, cpu="100m") for name in "abcd"]
    run = simulate(consolidating(), [node(name) for name in "abcd"], deployment("db", 3, affinity=apart), others)
    assert (len(run.nodes), run.summary.pending_pod_seconds) == (3, 0)


def test_pdb_paces_the_plan_without_changing_it(simulate):
    web = deployment("web", 6, cpu="1", start_after="1m"), pdb("web", maxUnavailable=1)
    run = simulate(consolidating(**ANY_NUMBER), [node(name) for name in "abcdef"], *web)
    assert (len(run.nodes), len(moves(run)), run.actions("delete")) == (2, 4, [])


def test_empty_node_that_is_about_to_go_is_not_filled(simulate):
    """To move the pods there would save nothing: one node goes either way."""
    run = simulate(consolidating(consolidateAfter="10m"), loaded("a", 3, age="1h"), node("idle", age="1m"))
    assert (removed(run), moves(run)) == (["idle"], [])
