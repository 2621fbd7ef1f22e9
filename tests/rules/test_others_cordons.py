"""Drains by cordon, as `kubectl drain` does them: how they are tracked, and how `adoptCordonsAfter` ends them."""

import pytest

from drainlog.model import names
from drainlog.model.rows import BlockerRow, DeferralRow, DrainRow, DrainStateRow, PodDisruptionRow
from tests.scenario import (
    EVICT,
    annotate,
    daemon_set,
    delete,
    deployment,
    drain,
    evict,
    hours,
    minutes,
    node,
    patch,
    pdb,
    pod,
    policy,
    seconds,
    stop_controller,
)

ADOPT = {"adoptCordonsAfter": "10m", "terminationGracePeriod": "5m"}
THEIRS = ("Manual", "unknown")


def cordon(at, name="a", on=True):
    return patch(at, "Node", name, spec={"unschedulable": on})


def stuck(marks=EVICT, **spec):
    """Someone drains `a`. One pod goes, and a PDB holds the other."""
    cluster = [policy(**spec), node("a"), node("spare", pool=None), daemon_set("agent")]
    pods = [pod("web", "a"), pod("db", "a", owner="Deployment", annotations=marks), pdb("db", minAvailable=1)]
    return [*cluster, *pods, cordon("1m"), evict("61s", "web"), evict("61s", "db")]


def drains(run):
    return [(row.reason, row.actor, row.phase, row.end_cause) for row in run.rows(DrainRow) if row.node == "a"]


@pytest.mark.parametrize("mode", ["Observe", "Guard", "Manage"])
def test_a_stuck_drain_is_tracked_with_its_blocker_and_left_alone(simulate, mode):
    run = simulate(stuck(terminationGracePeriod="1m"), mode=mode)
    [row] = run.rows(DrainRow)
    assert (row.actor, row.started_at - run.start, row.ended_at, row.deadline) == ("unknown", minutes(1), None, None)
    assert [(b.kind, b.pod, b.until) for b in run.rows(BlockerRow)] == [("pdb", "db", None)]
    assert [(d.pod, d.disruption_id) for d in run.rows(PodDisruptionRow)] == [("web", row.id)]
    assert not run.actions(node="a")


@pytest.mark.parametrize(
    ("step", "end"),
    [
        (cordon("20m", on=False), ("Cancelled", "aborted")),
        (delete("20m", "Pod", "db"), ("Done", "emptied")),  # the DaemonSet's pod stays
        (delete("20m", "Node", "a"), ("Done", "node-gone")),
    ],
)
def test_how_it_ends(simulate, step, end):
    assert drains(simulate(stuck(), step)) == [(*THEIRS, *end)]


def test_a_drain_that_takes_the_only_pod_is_recorded_too(simulate):
    run = simulate(node("a"), node("b"), pod("web", "a"), cordon("1m"), evict("61s", "web"))
    assert drains(run) == [(*THEIRS, "Done", "emptied")]


@pytest.mark.parametrize("steps", [[cordon("1m")], [evict("1m", "web")], [evict("1m", "web"), cordon("5m")]])
def test_a_cordon_or_an_eviction_alone_is_no_drain(simulate, steps):
    assert drains(simulate(node("a"), node("b"), pod("web", "a"), pod("db", "a"), steps)) == []


def test_a_person_can_take_it_over_and_the_cordon_stays_theirs(simulate):
    run = simulate(stuck(), drain("10m", "a", "1m"), drain("20m", "a", None))
    assert drains(run) == [(*THEIRS, "Cancelled", "taken-over"), ("Manual", "drainlog", "Done", "returned")]
    assert "db" not in run.pods and run.nodes["a"].unschedulable


def test_expiry_waits_for_it_only_while_it_makes_progress(simulate):
    run = simulate(stuck(expireAfter="10m", terminationGracePeriod="5m"), duration="2h")
    assert drains(run) == [(*THEIRS, "Cancelled", "taken-over"), ("Expired", "drainlog", "Done", "node-gone")]
    assert run.times("taint", node="a") == [hours(1) + seconds(61)]


def test_it_takes_no_place_in_a_budget(simulate):
    run = simulate(stuck(expireAfter="1d", budgets=[{"nodes": "1"}], maxDisrupted=1), node("old", age="23h50m"))
    assert run.times("taint", node="old") == [minutes(10)]


@pytest.mark.parametrize("mode", ["Guard", "Manage"])
def test_adoption_ends_it_with_no_write_to_the_node(simulate, mode):
    run = simulate(stuck(**ADOPT), stop_controller("5m", "1m"), mode=mode, duration="3h")
    assert drains(run) == [(*THEIRS, "Cancelled", "taken-over"), ("Cordoned", "drainlog", "Done", "emptied")]
    [forced] = run.actions("delete")
    assert (forced.pod, forced.at + seconds(forced.grace_seconds)) == ("default/db", minutes(16))
    assert {request.action for request in run.actions(node="a")} == {"evict", "delete"}
    assert run.nodes["a"].unschedulable and not run.actions(workload="agent")


def test_adoption_follows_the_pod_rules(simulate):
    run = simulate(stuck(marks=None, **ADOPT), mode="Guard")
    assert run.actions("surge") and not run.actions("delete") and drains(run)[-1][2:] == ("Done", "emptied")


@pytest.mark.parametrize(
    ("spec", "steps", "mode"),
    [({}, [], "Observe"), ({}, [annotate("0s", "a", {names.HOLD: "true"})], "Manage"), ({"paused": True}, [], "Guard")],
)
def test_what_stops_adoption_leaves_the_drain_theirs(simulate, spec, steps, mode):
    run = simulate(stuck(**ADOPT, **spec), steps, mode=mode)
    assert drains(run) == [(*THEIRS, "Draining", None)] and not run.actions(node="a")


def test_an_uncordon_calls_it_off(simulate):
    run = simulate(stuck(**ADOPT), cordon("12m", on=False))
    assert drains(run)[-1] == ("Cordoned", "drainlog", "Cancelled", "no-longer-due") and "db" in run.pods


def test_a_cordoned_pool_is_adopted_within_max_disrupted(simulate):
    nodes = [[node(name, unschedulable=True), pod(f"web-{name}", name)] for name in "abcd"]
    run = simulate(policy(**ADOPT, maxDisrupted=1), node("spare", pool=None), *nodes)
    assert [at - minutes(10) for at in run.times("evict")] == [seconds(30 * n) for n in range(4)]
    assert {row.kind for row in run.rows(DeferralRow)} == {"max-disrupted"}


def test_pods_that_have_nowhere_to_go_stop_further_adoption(simulate):
    nodes = [[node(name, unschedulable=True), pod(f"web-{name}", name)] for name in "abcd"]
    assert len(simulate(policy(**ADOPT, maxDisrupted=1), *nodes).actions("evict")) == 1


def test_several_stuck_drains_do_not_keep_each_other_from_adoption(simulate):
    other = [node("b"), pod("web-b", "b"), pod("db-b", "b"), pdb("db-b", minAvailable=1)]
    run = simulate(stuck(**ADOPT, maxDisrupted=1), other, cordon("1m", "b"), evict("61s", "web-b"))
    assert [request.node for request in run.actions("delete")] == ["a", "b"]


def test_a_cordoned_node_with_nothing_to_move_is_left(simulate):
    run = simulate(policy(**ADOPT), node("a", unschedulable=True), daemon_set("agent"))
    assert drains(run) == []


def test_drainlogs_own_cordon_is_never_adopted(simulate):
    run = simulate(
        policy(adoptCordonsAfter="1m"), node("a"), pod("db", "a"), pdb("db", minAvailable=1), drain("0s", "a")
    )
    assert drains(run) == [("Manual", "drainlog", "Draining", None)]


def test_a_request_by_hand_replaces_an_adoption(simulate):
    run = simulate(stuck(**ADOPT), drain("12m", "a", "1m", terminate=True))
    assert [row[0::3] for row in drains(run)[1:]] == [("Cordoned", "superseded"), ("Manual", "node-gone")]


def test_daemon_sets_pods_are_not_counted_as_awaited(simulate):
    assert [(row.pods_waiting, row.daemon_pods_waiting) for row in simulate(stuck()).rows(DrainStateRow)] == [(1, 0)]


def test_a_drain_of_a_node_that_was_cordoned_long_before_begins_with_its_eviction(simulate):
    run = simulate(node("a", unschedulable=True), pod("web", "a"), pod("db", "a"), evict("5h", "web"), duration="6h")
    assert [row.started_at - run.start for row in run.rows(DrainRow)] == [hours(5)]


def test_a_second_drain_under_one_cordon_begins_after_the_first(simulate):
    steps = [drain("10m", "a"), drain("15m", "a", None), evict("20m", "cache")]
    run = simulate(stuck(), pod("cache", "a", annotations={names.DO_NOT_DISRUPT: "true"}), steps)
    assert [row.started_at - run.start for row in run.rows(DrainRow)] == [minutes(1), minutes(10), minutes(20)]


def test_a_cordon_that_is_lifted_and_set_again_starts_no_drain_and_a_new_wait(simulate):
    run = simulate(stuck(**ADOPT), cordon("9m", on=False), cordon("541s"))
    assert [row[0::3] for row in drains(run)] == [("Manual", "aborted"), ("Cordoned", "emptied")]
    assert run.times("evict")[0] == seconds(541) + minutes(10)


def test_a_node_that_a_termination_handler_cordoned_is_adopted_too(simulate):
    handler = patch("1m", "Node", "a", spec={"taints": [{"key": names.SCHEDULED_TAINT, "effect": "NoSchedule"}]})
    run = simulate(stuck(**ADOPT), handler, mode="Guard", duration="3h")
    assert [row[3] for row in drains(run)] == ["taken-over", "emptied", None] and "db" not in run.pods


def test_a_pod_that_tolerates_the_cordon_is_left_since_it_would_come_back(simulate):
    tolerant = deployment("tool", tolerations=[{"key": names.UNSCHEDULABLE_TAINT, "operator": "Exists"}])
    run = simulate(policy(**ADOPT), node("a", unschedulable=True), tolerant, pod("web", "a"), duration="6h")
    assert drains(run) == [("Cordoned", "drainlog", "Done", "emptied")]
    assert [request.pod for request in run.actions()] == ["default/web"]
