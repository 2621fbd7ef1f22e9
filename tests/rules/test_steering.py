"""Successors are sent to their planned nodes, and one that lands elsewhere strands no other."""

import pytest

from drainlog.model import names
from drainlog.model.decisions import Deferred, DrainEnded, Rerouted
from drainlog.model.rows import PodDisruptionRow
from drainlog.runtime.steering import HANDED_OUT_FOR, Steering
from tests.planner.pools import ANY_NUMBER, SIZES, consolidating, loaded, removed
from tests.scenario import DO_NOT_DISRUPT, EVICT, apply, deployment, minutes, node, pdb, pod, policy, quota, seconds

STAYS = {"annotations": DO_NOT_DISRUPT}
TO_V2 = {"desiredNode": {"matchLabels": {"image": "v2"}}, **ANY_NUMBER}
V2 = {"labels": {"image": "v2"}}


def landings(run):
    return [(row.planned_node, row.replacement_node) for row in run.rows(PodDisruptionRow)]


def steered(run):
    return {
        name: pod.annotations[names.STEERED_TO] for name, pod in run.pods.items() if names.STEERED_TO in pod.annotations
    }


def member(name, on, cpu, **options):
    """Its successor is made only once it has stopped, a minute after its eviction."""
    return pod(f"{name}-0", on, app=name, owner="StatefulSet", cpu=str(cpu), annotations=EVICT, grace=60, **options)


def two_slow_moves(simulate, *more, **spec):
    """The larger pod fits only on b, and the smaller then only on c."""
    pool = [node("a", cpu=4), member("large", "a", 2), member("small", "a", 1)]
    pool += [*loaded("b", 1.5, cpu=4, **STAYS), *loaded("c", 2.5, cpu=4, **STAYS)]
    return simulate(consolidating(headroom="0%"), pool, *more, **{"steering": True, "duration": "5m"} | spec)


def test_each_successor_is_steered_to_its_planned_node_and_no_other_pod_is(simulate):
    run = two_slow_moves(simulate, apply("90s", deployment("other", cpu="100m")))
    assert steered(run) == {"large-0": "b", "small-0": "c"}
    assert sorted(landings(run)) == [("b", "b"), ("c", "c")] and removed(run) == ["a"]
    assert not run.state.stored.steering.in_flight
    assert steered(two_slow_moves(simulate, steering=False)) == {}


def test_a_pod_whose_room_was_taken_is_given_another_node_before_it_is_evicted(simulate):
    taken = [apply("70s", pod(f"intruder-{n}", n, cpu=cpu)) for n, cpu in (("b", "0.4"), ("c", "1.4"))]
    run = two_slow_moves(simulate, taken, apply("70s", node("d", cpu=4, **STAYS)))
    [(at, _)] = run.events(Rerouted)
    assert at <= run.times("evict")[-1] and len(run.times("evict")) == 2
    assert "d" in steered(run).values() and all(planned == reached for planned, reached in landings(run))
    assert removed(run) == ["a"]


def test_a_drain_whose_pods_no_longer_fit_is_called_off_with_none_left_pending(simulate):
    [first, _] = (request.pod for request in two_slow_moves(simulate).actions("evict"))
    on, cpu = ("c", "1.4") if first == "default/large-0" else ("b", "1.4")
    run = two_slow_moves(simulate, apply("70s", pod("intruder", on, cpu=cpu)))
    assert [request.pod for request in run.actions("evict")] == [first]
    assert [ended.rule for _, ended in run.events(DrainEnded)] == ["no-room"]
    assert all(each.node for each in run.pods.values())


def test_a_rollout_keeps_one_move_in_flight_for_each_workload(simulate):
    pods = [pod(f"db-{n}", "a", app="db", owner="StatefulSet", annotations=EVICT, grace=20) for n in range(3)]
    parts = policy(**TO_V2), node("a"), node("b", **V2), pods, member("other", "a", 1)
    run = simulate(*parts, steering=True, duration="5m")
    [began] = run.times("evict", workload="other")
    assert run.times("evict", workload="db") == [began, began + seconds(20), began + seconds(40)]
    assert len(set(simulate(*parts, duration="5m").times("evict"))) == 1


def test_an_eviction_that_is_refused_leaves_no_move_for_a_scale_up_to_take(simulate):
    blocked = apply("6s", pdb("db", minAvailable=2))
    pods = [pod(f"db-{n}", "a", app="db", owner="StatefulSet", annotations=EVICT, grace=20) for n in range(2)]
    run = simulate(policy(**TO_V2), node("a"), node("b", **V2), pods, blocked, steering=True, duration="2m")
    assert run.actions("evict", outcome="refused") and not run.state.stored.steering.in_flight


@pytest.mark.parametrize(("duration", "steers"), [("10m", False), ("7h", True)])
def test_plans_stop_counting_on_steering_while_many_moves_miss(simulate, duration, steers):
    """The planned node fills up while the pods stop."""
    pods = [member(f"db{n}", "a", 0.5) for n in range(5)]
    later = apply("30s", pod("intruder", "b", cpu="4")), apply("30s", node("c", **V2)), apply("390m", node("d", **V2))
    run = simulate(policy(**TO_V2), node("a"), node("b", cpu=4, **V2), pods, *later, steering=True, duration=duration)
    assert landings(run) == [("b", "c")] * 5
    assert run.state.steers is steers


def test_pods_that_land_by_luck_do_not_vouch_for_a_dead_webhook(simulate):
    pods, dead = [member(f"db{n}", "a", 0.5) for n in range(5)], {"at": "0s", "stopWebhook": "1h"}
    run = simulate(policy(**TO_V2), node("a"), node("b", **V2), pods, dead, steering=True, duration="5m")
    assert landings(run) == [("b", "b")] * 5 and not run.state.steers


def test_with_the_webhook_down_the_drain_ends_all_the_same(simulate):
    run = two_slow_moves(simulate, {"at": "0s", "stopWebhook": "1h"})
    assert steered(run) == {} and run.actions("evict") and all(each.node for each in run.pods.values())


@pytest.mark.parametrize(("owner", "again"), [("Deployment", ""), ("StatefulSet", "b")])
def test_a_move_is_handed_out_once_and_expires(simulate, owner, again):
    web = deployment("web", annotations=EVICT) if owner == "Deployment" else member("web", "a", 1)
    later = apply("1s", quota(0)), apply("1s", node("b", **V2))
    state = simulate(policy(**TO_V2), node("a"), web, *later, steering=True, duration="20s").state
    [uid], now, moves = state.stored.steering.in_flight, state.stored.now, Steering()

    assert moves.node_for(state, "another owner", "web-0", "1", now) == ""
    assert moves.node_for(state, uid, "web-1", "2", now, dry_run=True) == ("" if again else "b")
    assert moves.node_for(state, uid, "web-0", "3", now) == moves.node_for(state, uid, "web-0", "3", now) == "b"
    assert moves.node_for(state, uid, "web-0", "4", now) == again
    assert moves.node_for(state, uid, "web-0", "5", now + HANDED_OUT_FOR) == "b"  # the first pod never came to be
    assert moves.node_for(state, uid, "web-0", "6", now + minutes(2)) == ""


def test_a_wait_for_a_ready_node_to_be_quiet_is_not_put_down_to_a_replacement(simulate):
    pool = [*loaded("a", 1), *loaded("b", 1), *loaded("c", 1, **STAYS)]
    run = simulate(consolidating(consolidateAfter="2m"), pool, steering=True, duration="10m")
    waits = [(wait.blocker.kind, wait.blocker.name) for _, wait in run.events(Deferred) if wait.blocker]
    assert removed(run) == ["a", "b"] and waits[-1] == ("unquiet", "c")


def test_a_wait_for_another_nodes_replacement_names_no_machine_that_is_only_planned(simulate):
    pool = [*loaded("a", 2, 1, cpu=4, price=0.5), *loaded("b", 1, 1, cpu=4, price=0.15)]
    pool += loaded("c", 3, 2, 3, cpu=8, price=0.5)
    run = simulate(consolidating(offerings=SIZES, **ANY_NUMBER), pool, steering=True, duration="3m")
    first = run.events(Deferred, "a")[0][1].blocker
    assert removed(run) == ["c", "a"] and (first.kind, first.name) == ("shared-replacement", "")
