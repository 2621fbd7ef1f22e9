"""Consolidation leaves a share of the pool free."""

from drainlog.model.blockers import blocker_of, describe
from drainlog.model.rows import DeferralRow
from tests.planner.pools import ANY_NUMBER, LARGE, MEDIUM, SIZES, consolidating, launched, loaded, removed
from tests.rules.incidents import endings
from tests.scenario import DO_NOT_DISRUPT, apply, daemon_set, node, offering, pod, seconds

FULL = loaded("full", 3.9, cpu=4)


def reasons(run):
    return {row.node: describe(blocker_of(row)).sentence for row in run.rows(DeferralRow) if row.kind == "headroom"}


def test_empty_nodes_go_together_but_for_the_one_that_is_the_headroom(simulate):
    run = simulate(consolidating(**ANY_NUMBER), FULL, [node(name, cpu=2) for name in "abc"], duration="5m")
    assert removed(run) == ["a", "b"]
    assert reasons(run) == {"c": "headroom is 5%, and its drain would leave 2.5% of the pool's cpu free"}


def test_no_headroom_lets_the_pool_fill(simulate):
    assert removed(simulate(consolidating(headroom="0%"), FULL, node("a", cpu=2), duration="5m")) == ["a"]


def test_pods_that_would_just_fit_stay_where_they_are(simulate):
    nodes = [*loaded("a", 1.9, cpu=4), *loaded("b", 2, cpu=4)]
    assert simulate(consolidating(), nodes, duration="5m").actions("evict") == []
    assert len(removed(simulate(consolidating(headroom="2.5%"), nodes, duration="5m"))) == 1


def test_pool_with_nothing_to_run_shrinks_to_nothing(simulate):
    run = simulate(consolidating(), node("a", cpu=1), node("b", cpu=1), daemon_set("logs", cpu="990m"), duration="5m")
    assert run.nodes == {}


def test_room_that_no_pod_could_use_is_no_headroom(simulate):
    gpu = node("gpu", cpu=8, taints=[{"key": "nvidia.com/gpu", "effect": "NoSchedule"}])
    assert removed(simulate(consolidating(**ANY_NUMBER), FULL, node("a", cpu=2), gpu, duration="5m")) == ["gpu"]


def test_last_node_goes_if_another_pool_takes_its_pods(simulate):
    assert removed(simulate(consolidating(), loaded("a", 1), node("other", pool=None), duration="5m")) == ["a"]


def test_machine_that_a_step_buys_counts(simulate):
    roomy, tight = (simulate(consolidating(offerings=SIZES[1:]), loaded("a", cpu, kind=LARGE)) for cpu in (3.8, 3.9))
    assert (launched(roomy), launched(tight)) == (["medium"], [])


def test_pool_that_is_short_already_can_exchange_a_node_for_one_as_large(simulate):
    run = simulate(consolidating(offerings=[MEDIUM, offering("cheap", 0.1)]), loaded("a", 3.9, kind=MEDIUM))
    assert launched(run) == ["cheap"]


def test_proposal_is_withdrawn_if_new_pods_take_the_headroom(simulate):
    grown = apply("35s", pod("new", "b", cpu="2.9", owner=None))
    run = simulate(
        consolidating(), node("a", cpu=2), loaded("b", 1, cpu=4, annotations=DO_NOT_DISRUPT), grown, duration="5m"
    )
    assert (endings(run), removed(run)) == ([(seconds(45), "headroom")], [])
