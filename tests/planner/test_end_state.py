"""Removals and replacements are planned as one end state, and carried out so that no pod is stranded."""

import pytest
from msgspec.structs import replace

from drainlog import engine
from drainlog.model import names
from drainlog.model.facts import PolicyFileFact
from drainlog.planner import exact
from drainlog.planner.inputs import plan_input
from drainlog.planner.plan_state import PlanState
from drainlog.planner.pool import Pool
from tests.engine import test_properties as invariants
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
from tests.planner.test_effort import replayed
from tests.rules.incidents import blockers, endings
from tests.scenario import (
    DO_NOT_DISRUPT,
    EVICT,
    annotate,
    apply,
    delete,
    deployment,
    drain,
    hours,
    minutes,
    node,
    offering,
    pdb,
    pod,
    policy,
    seconds,
    stop_controller,
)

HUGE = offering("huge", 1.0, cpu=16)
SPLIT = [consolidating(offerings=[HUGE, SMALL, MEDIUM]), loaded("a", 3.5, 3.5, 1.5, kind=HUGE)]


def test_one_step_buys_several_machines(simulate):
    run = simulate(*SPLIT)
    assert (sorted(launched(run)), removed(run), len(moves(run))) == (["medium", "medium", "small"], ["a"], 3)
    assert min(run.times("evict")) > max(run.times("launch"))
    assert (run.summary.pending_pod_seconds, marked(run)) == (0, [])


@pytest.mark.parametrize("at", ["31s", "46s", "50s", "107s", "110s"])
def test_restart_buys_none_of_several_machines_twice(simulate, at):
    run = simulate(*SPLIT, stop_controller(at, "2m"))
    assert (run.summary.nodes_launched, len(run.nodes), len(moves(run)), marked(run)) == (3, 3, 3, [])


def test_machines_of_a_cancelled_step_are_removed(simulate):
    run = simulate(*SPLIT, annotate("1m", "a-1", DO_NOT_DISRUPT, "Pod"))
    assert (len(launched(run)), list(run.nodes), moves(run)) == (3, ["a"], [])


@pytest.mark.parametrize(("spec", "bought"), [({}, []), ({"movePrice": "5%"}, ["sale"]), ({"movePrice": "6%"}, [])])
def test_a_replacement_must_pay_for_its_moves(simulate, spec, bought):
    offerings = [MEDIUM, offering("sale", 0.19, cpu=4)]
    assert launched(simulate(consolidating(offerings=offerings, **spec), loaded("a", 3, kind=MEDIUM))) == bought


def test_node_that_took_moved_pods_stays_until_the_load_changes(simulate):
    """`c` could take everything, but it was not there when `a` was emptied onto `b`."""
    start = [consolidating(), loaded("a", 0.5), loaded("b", 0.5), deployment("shop", cpu="0.5", nodeName="b")]
    roomy = [apply("10m", part) for part in loaded("c", 0.1, cpu=8, pool=None)]
    assert removed(simulate(*start, *roomy)) == ["a"]
    run = simulate(*start, *roomy, delete("20m", "Deployment", "shop"))
    assert removed(run) == ["a", "b"] and run.times("terminate")[1] > minutes(20)


def test_no_pod_is_sent_to_a_node_that_has_just_joined_the_plan_and_has_no_taint_yet(simulate):
    late = [apply("10s", part) for part in loaded("b", 0.1)]
    run = simulate(consolidating(), loaded("a", 0.5), late, loaded("z", 2, pool=None))
    assert moves(run) == [("a-1", "a", "z"), ("b-1", "b", "z")]


def test_planned_node_that_takes_a_moved_pod_in_spite_of_its_taint_stays(simulate):
    bold = {"tolerations": [{"operator": "Exists", "effect": "PreferNoSchedule"}]}
    nodes = loaded("a", 0.5, each=bold), loaded("b", 0.1), loaded("z", 2, annotations=DO_NOT_DISRUPT)
    run = simulate(consolidating(budgets=[{"nodes": "1"}]), *nodes)
    assert (moves(run), removed(run), marked(run)) == ([("a-1", "a", "b")], ["a"], [])


def tight():
    """`picky` can run only on `x`, where the scheduler would put `large` if that came first."""
    homes = [*loaded("x", 0.1, cpu=2, pool=None, labels={"disk": "ssd"}), *loaded("y", 0.5, cpu=2, pool=None)]
    options = {"owner": "StatefulSet", "annotations": EVICT, "stop_after": "20s"}
    picky = pod("picky", "a", cpu="1", nodeSelector={"disk": "ssd"}, **options)
    return [consolidating(), homes, loaded("a", 1.4, labels={"disk": "ssd"}), picky]


def test_pod_with_few_homes_is_bound_before_the_rest_follow(simulate):
    run = simulate(*tight())
    assert moves(run) == [("picky", "a", "x"), ("a-1", "a", "y")]
    assert run.times("evict")[1] >= run.times("evict")[0] + seconds(20)
    assert run.summary.pending_pod_seconds == 0


def test_drain_stops_if_the_room_of_its_remaining_pods_is_taken(simulate):
    run = simulate(*tight(), apply("1m", pod("intruder", "y", cpu="1", owner=None)))
    assert (moves(run), [cause for _, cause in endings(run)]) == ([("picky", "a", "x")], ["no-room"])
    assert (run.summary.pending_pod_seconds, marked(run)) == (0, [])


def test_stuck_drain_does_not_stop_its_pools_consolidation(simulate):
    stuck = loaded("a", 0.5, each={"finalizers": ["example.com/never"], "grace": 7200, "stop_after": None})
    spare = [apply("2m", part) for part in loaded("c", 0.2)]
    run = simulate(consolidating(**ANY_NUMBER), stuck, loaded("b", 1, 1), *spare, duration="30m")
    assert removed(run) == ["c"]


def test_pod_that_waits_its_turn_is_recorded_as_waiting(simulate):
    assert blockers(simulate(*tight())) == [("one-at-a-time", None, seconds(50), seconds(70))]


def test_drain_gives_its_node_back_to_a_successor_that_finds_no_other(simulate):
    run = simulate(*tight(), apply("55s", pod("intruder", "x", cpu="1.5", owner=None)))
    assert (moves(run), endings(run)) == ([("picky", "a", "a")], [(seconds(130), "pending-pod")])
    assert (run.summary.pending_pod_seconds, marked(run)) == (60, [])


def held_by_pdb():
    """Of the two pods on `a`, the second waits for the first one's successor to be Ready on `x`."""
    pods = [pod(name, "a", app="api", cpu="1", stop_after="1s", start_after="30m") for name in ("api-1", "api-2")]
    return [consolidating(), node("a"), pods, pdb("api", minAvailable=1), node("x", pool=None, cpu=2)]


def test_pod_that_its_pdb_held_stays_if_its_room_was_taken_meanwhile(simulate):
    assert len(moves(simulate(*held_by_pdb()))) == 2
    run = simulate(*held_by_pdb(), apply("5m", pod("intruder", "x", cpu="1", owner=None)))
    assert (len(moves(run)), [cause for _, cause in endings(run)]) == (1, ["no-room"])
    assert (run.summary.pending_pod_seconds, marked(run)) == (0, [])


def other_pool(at):
    """`d1` can be emptied onto `d2`, and no other pod may go there."""
    own = {"pool": "db", "taints": [{"key": "db", "effect": "NoSchedule"}]}
    each = {"nodeSelector": {"pool": "db"}, "tolerations": [{"key": "db", "operator": "Exists"}]}
    parts = loaded("d1", 0.2, each=each, **own) + loaded("d2", 0.3, each=each, **own)
    return [consolidating(name="db"), *(apply(at, part) for part in parts)]


def test_successor_that_fits_nowhere_does_not_stop_other_pools(simulate):
    assert removed(simulate(policy(), loaded("a", 1), drain("10s", "a"), other_pool("5m"))) == ["d1"]


def test_stuck_drain_whose_room_is_tight_does_not_stop_other_pools(simulate):
    slow = {"grace": 7200, "stop_after": None, "owner": "StatefulSet", "annotations": EVICT}
    picky = [pod(name, "a", cpu=cpu, nodeSelector={"disk": "ssd"}, **slow) for name, cpu in [("p", "1"), ("q", "0.9")]]
    homes = [node("x", pool=None, cpu=2, labels={"disk": "ssd"}), node("y", pool=None, cpu=1.5)]
    run = simulate(consolidating(), homes, loaded("a", 1.4, labels={"disk": "ssd"}), picky, other_pool("5m"))
    assert removed(run) == ["d1"]


def later_step():
    """Removing `a` pays for all the machines, and the pods of `b` come only after those have been quiet for 30s."""
    each = {"stop_after": "25s"}
    nodes = loaded("a", 1.8, kind=HUGE, each=each) + loaded("b", 1.7, 1.7, kind=HUGE, each=each)
    return [consolidating(offerings=[HUGE, SMALL]), nodes]


def test_machine_that_a_later_step_needs_is_not_removed_as_empty(simulate):
    run = simulate(*later_step())
    assert (launched(run), removed(run), len(moves(run))) == (["small"] * 3, ["a", "b"], 3)


def test_node_that_took_moved_pods_may_go_after_a_day(simulate):
    roomy = [apply("10m", part) for part in loaded("c", 0.1, cpu=8, pool=None)]
    run = simulate(consolidating(), loaded("a", 0.5), loaded("b", 0.5), *roomy, duration="25h")
    assert removed(run) == ["a", "b"] and run.times("terminate")[1] > hours(24)


@pytest.mark.parametrize(
    "parts",
    [
        later_step(),
        [*tight(), apply("55s", pod("intruder", "x", cpu="1.5", owner=None))],
        [*held_by_pdb(), other_pool("2m"), apply("5m", pod("intruder", "x", cpu="1", owner=None))],
    ],
    ids=["later-step", "stranded", "held"],
)
def test_waits_survive_a_checkpoint_and_replay(parts):
    invariants.test_looking_at_what_changed_equals_looking_at_everything_all_the_time.hypothesis.inner_test(
        (parts, {}), 50
    )
    invariants.test_state_restored_from_a_checkpoint_continues_identically.hypothesis.inner_test((parts, {}), 1)
    invariants.test_replay_of_the_stored_bytes_finds_no_mismatch.hypothesis.inner_test((parts, {}))


def test_editing_the_policy_does_not_change_the_input_of_a_search_that_is_running(simulate):
    state = simulate(consolidating(), loaded("a", 0.5), loaded("b", 0.5)).state
    given = plan_input(state)
    loads = dict(given.loads)
    [written] = state.of(PolicyFileFact).values()
    engine.step(state, [replace(written, settings=replace(written.settings, min_savings=1000))], state.stored.now)
    assert given.loads == loads != state.stored.plan.loads


@pytest.mark.parametrize(("spec", "gone"), [({}, []), ({"movePrice": "0%"}, ["cheap"])])
def test_a_removal_must_pay_for_its_moves_too(simulate, spec, gone):
    nodes = [loaded("cheap", 0.1, 0.1, 0.1, price=0.05, cpu=1), loaded("dear", 3, price=0.95)]
    assert removed(simulate(consolidating(**spec), *nodes)) == gone


def test_a_saving_does_not_make_further_moves_seem_cheaper(simulate):
    home = loaded("home", 1, price=0.1, each={"annotations": DO_NOT_DISRUPT})
    nodes = loaded("cheap", 0.1, 0.1, 0.1, price=0.05, cpu=1), loaded("dear", 1, price=1), home
    assert removed(simulate(consolidating(), *nodes)) == ["dear"]


def test_node_whose_pods_are_tied_to_some_nodes_goes_first(simulate):
    ssd = {"disk": "ssd"}
    homes = [*loaded("x", 0.1, pool=None, labels=ssd), *loaded("y", 0.5, pool=None)]
    tied = loaded("b", 1, price=0.1, labels=ssd, each={"nodeSelector": ssd})
    assert removed(simulate(consolidating(), loaded("a", 3.2, price=0.1), tied, homes)) == ["b", "a"]


def test_pool_whose_nodes_offer_no_cpu_can_be_planned(simulate):
    run = simulate(consolidating(offerings=[SMALL]), loaded("a", 0, price=0.5, cpu="0"))
    assert launched(run) == ["small"]


def test_drains_that_take_turns_do_not_each_wait_out_their_proposal(simulate):
    nodes = [part for name in "abc" for part in loaded(name, 0.5)]
    run = simulate(consolidating(budgets=[{"nodes": "1"}]), nodes, loaded("z", 1, pool=None))
    waits = [tainted - at for (at, _), tainted in zip(started(run), run.times("taint"), strict=True)]
    assert waits == [seconds(15), seconds(1), seconds(1)]


def test_a_steered_plan_packs_what_the_scheduler_would_not(simulate):
    """By itself, the scheduler sends the first pod to the emptiest node, which the two others need."""
    homes = [*loaded("x", 0.1, cpu=4.1, pool=None), *loaded("y", 1, cpu=4, pool=None)]
    parts = consolidating(), loaded("a", 3, 2, 2, cpu=8, price=1), homes
    assert removed(simulate(*parts)) == []
    run = simulate(*parts, steering=True)
    assert sorted(moves(run)) == [("a-1", "a", "y"), ("a-2", "a", "x"), ("a-3", "a", "x")]
    assert run.summary.pending_pod_seconds == 0


def test_a_steered_plan_evens_out_a_spread_that_is_skewed(simulate):
    spread = {"maxSkew": 1, "topologyKey": names.ZONE, "whenUnsatisfiable": "DoNotSchedule"}
    spread["labelSelector"] = {"matchLabels": {"app": "web"}}
    web = [pod(f"web-{n}", "a", app="web", cpu="1", topologySpreadConstraints=[spread]) for n in (1, 2)]
    homes = loaded("x", 0.1, cpu=5.1, pool=None, labels={names.ZONE: "1"})
    homes += loaded("y", 4, cpu=8, pool=None, labels={names.ZONE: "2"})
    source = loaded("a", 3, 2, 2, cpu=16, price=1, labels={names.ZONE: "1"})
    run = simulate(consolidating(), source, web, homes, steering=True)
    assert sorted(to for name, _, to in moves(run) if name == "web") == ["x", "y"]
    assert (removed(run), run.summary.pending_pod_seconds) == (["a"], 0)


def test_a_skewed_spread_does_not_hide_an_anti_affinity_from_the_solver(simulate):
    spread = {"maxSkew": 1, "topologyKey": names.ZONE, "labelSelector": {"matchLabels": {"app": "web"}}}
    term = {"topologyKey": names.HOSTNAME, "labelSelector": {"matchLabels": {"app": "db-1"}}}
    web = {"app": "web", "topologySpreadConstraints": [spread | {"whenUnsatisfiable": "DoNotSchedule"}]}
    web["affinity"] = {"podAntiAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": [term]}}
    homes = [loaded(name, 1, pool=None, labels={names.ZONE: zone}) for name, zone in (("db", "1"), ("y", "2"))]
    busy = node("m", cpu=0.1), drain("1s", "m")  # it holds the budget
    run = simulate(consolidating(), loaded("a", 1, 1, labels={names.ZONE: "1"}, each=web), *homes, *busy, duration="1m")
    plan = PlanState(plan_input(run.state)._replace(steps=[]), False, lambda: None)
    assert exact.propose(Pool(plan, [plan.nodes["a"]]), []).going == []


def test_no_node_is_planned_that_headroom_would_keep(simulate):
    run = simulate(consolidating(), loaded("a", 1.95), loaded("b", 1.95))
    assert [plan.added for plan in plans(run)] == [()] and marked(run) == []
    assert len(removed(simulate(consolidating(headroom="0%"), loaded("a", 1.95), loaded("b", 1.95)))) == 1


def test_a_pool_that_is_short_of_headroom_merges_nodes_once(simulate):
    run = simulate(consolidating(offerings=SIZES), loaded("a", 3.9, kind=MEDIUM), loaded("b", 3.9, kind=MEDIUM))
    assert (launched(run), removed(run), len(started(run))) == (["large"], ["a", "b"], 2)


def test_no_plan_takes_the_headroom_of_another_pool(simulate):
    assert removed(simulate(consolidating(), consolidating(name="b"), loaded("a", 2), loaded("x", 2, pool="b"))) == []


def test_a_steered_node_does_not_wait_for_a_machine_that_nobody_will_buy(simulate):
    run = simulate(
        consolidating(offerings=[offering("mid", 0.12, cpu=4)]),
        loaded("a", 2.5, price=0.4, cpu=8),
        loaded("b", 1, 1, price=0.3, cpu=4),
        loaded("c", 2.5, price=0.1, cpu=4, annotations=DO_NOT_DISRUPT),
        [node("m", cpu=0.1), drain("25s", "m"), annotate("2m", "m", {names.DRAIN: None})],  # it holds the budget
        annotate("35s", "a", DO_NOT_DISRUPT),
        steering=True,
    )
    assert "b" in removed(run) and marked(run) == []


def test_steps_are_recorded_only_in_an_order_in_which_they_hold(simulate):
    term = {"topologyKey": names.ZONE, "labelSelector": {"matchLabels": {"app": "s"}}}
    apart = {"app": "s", "affinity": {"podAntiAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": [term]}}}
    run = simulate(
        [consolidating(), consolidating(name="big", offerings=[offering("small", 0.1, cpu=2, zone="z1")])],
        loaded("a", 1, price=0.4, cpu=2, labels={names.ZONE: "z1"}, each=apart),
        loaded("b", 1, price=0.2, cpu=4, labels={names.ZONE: "z2"}, annotations=DO_NOT_DISRUPT),
        loaded("y", 1, price=0.3, cpu=8, pool="big", labels={names.ZONE: "z3"}, each=apart),
    )
    assert "a" in removed(run) and replayed(run).listed == []


def test_the_dearer_pool_uses_the_cheaper_ones_room_and_no_pod_moves_twice(simulate):
    dear = [*loaded("x", 1, kind=LARGE, pool="b"), *loaded("y", 1, kind=LARGE, pool="b")]
    run = simulate(consolidating(), consolidating(name="b", offerings=SIZES), loaded("a", 1, price=0.2), dear)
    assert (launched(run), sorted(moves(run))) == ([], [("x-1", "x", "a"), ("y-1", "y", "a")])


@pytest.mark.parametrize("least", [{"minNodes": 2}, {"minNodesPerZone": 2}])
def test_no_step_is_planned_that_would_leave_too_few_nodes(simulate, least):
    run = simulate(
        consolidating(offerings=SIZES, **least), loaded("a", 2.5, kind=MEDIUM), loaded("b", 2.5, kind=MEDIUM)
    )
    assert run.actions() == [] and marked(run) == []
