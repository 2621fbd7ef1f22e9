"""Providers that grow and shrink a node's own group: the check that comes first, its bounds, and its size after."""

from itertools import pairwise
from types import SimpleNamespace
from unittest import mock

import pytest

from drainlog.audit.timeline import lines
from drainlog.model import names
from drainlog.model.actions import CheckGroup, Discard, Launch, Terminate
from drainlog.model.decisions import GroupCleared
from drainlog.model.inputs import Outcome, Result
from drainlog.model.rows import DrainRow
from drainlog.sim.api import Api
from drainlog.sim.group_provider import GroupProvider
from drainlog.state import groups
from tests.rules.incidents import NEW_IMAGE, REPAIR, SPARE, UNLIMITED, blockers, change_policy, deferrals, guarded
from tests.scenario import (
    annotate,
    apply,
    delete,
    delete_machine,
    deployment,
    drain,
    minutes,
    node,
    patch,
    pod,
    policy,
    seconds,
    stop_controller,
    stop_kubelet,
)

AWS, CAPI = {"type": "AWSAutoScaling"}, {"type": "ClusterAPI"}
ONE_FOR_ONE = {"rollout": {"replace": "OneForOne"}}
ROLL = {"desiredNode": NEW_IMAGE, **ONE_FOR_ONE}
NO_ANSWER = Outcome(Result.ERROR, message="no answer in time")
either = pytest.mark.parametrize("provider", [AWS, CAPI], ids=["AWS", "CAPI"])


def pool(provider=AWS, **spec):
    return policy(provider=provider, **spec)


def group(**fields):
    return [{"name": "g", "matchLabels": {"pool": "web"}, **fields}]


def taint(at, key, name="a"):
    return patch(at, "Node", name, spec={"taints": [{"key": key, "effect": "NoSchedule"}]})


def size(run):
    return sum(group.size for group in run.simulation.world.groups.by_name.values())


def launched(run):
    return len(run.simulation.world.machines.launched)


def ends(run, name="a"):
    return [row.end_cause for row in run.rows(DrainRow) if row.node == name]


def kinds(run):
    return [kind for kind, *_ in blockers(run)]


def shrinks(run):
    return [request.decision.shrink for request in run.actions("terminate")]


def touched(run):
    return [request.action for request in run.actions() if request.action in ("taint", "evict", "delete", "launch")]


@pytest.fixture
def answer(monkeypatch):
    """Gives another answer to one type of action for a while. One that `lands` is carried out all the same."""

    def arrange(kind, outcome, until=None, lands=False):
        real = Api._answer

        def stand_in(api, action, pod):
            if not isinstance(action, kind) or (until and api._world.clock.now - api._world.start >= until):
                return real(api, action, pod)
            if lands:
                real(api, action, pod)
            return outcome

        monkeypatch.setattr(Api, "_answer", stand_in)

    return arrange


REASONS = {
    "Manual": ({}, [drain("1m", "a", terminate=True)]),
    "Expired": ({"expireAfter": "2h"}, []),
    "Expired, enforced": ({"expireAfter": "2h", "enforceExpireAfter": True}, []),
    "Expired, replaced": ({"expireAfter": "2h", **ONE_FOR_ONE}, []),
    "Unhealthy": ({"repair": REPAIR}, [stop_kubelet("0s", "a")]),
    "Drifted": ({"desiredNode": NEW_IMAGE}, []),
    "AtRisk": ({"interruption": {}}, [taint("1m", names.REBALANCE_TAINT)]),
    "Underutilized": ({"consolidateAfter": "1m"}, []),
    "Empty": ({"consolidateAfter": "1m"}, [delete("0s", "Pod", "p")]),
}


def due(reason):
    """Only `a` is due, and its pod has room on the spare node."""
    spec, steps = REASONS[reason]
    old = node("a", age="3h", annotations={names.HOURLY_PRICE: "1"})
    return [pool(**spec), old, SPARE, pod("p", "a", **({"owner": None} if reason == "Empty" else {})), *steps]


@pytest.mark.parametrize("reason", REASONS)
def test_nothing_is_marked_or_evicted_until_the_group_has_answered(simulate, answer, reason):
    answer(CheckGroup, Outcome(Result.ERROR, 403, "provider-access", "no permission"), until=minutes(25))
    run = simulate(*due(reason), duration="30m")
    [row] = [row for row in run.rows(DrainRow) if row.node == "a"]
    assert (row.reason, row.end_cause) == (reason.partition(",")[0], "node-gone")
    assert kinds(run)[0] == "provider-access"
    [(cleared, _)] = run.events(GroupCleared, "a")
    assert minutes(25) <= cleared <= minutes(25) + seconds(30)
    assert min(run.times("taint") + run.times("evict") + run.times("delete")) >= cleared


@pytest.mark.parametrize(
    ("reason", "after"),
    [*((reason, 1) for reason in list(REASONS)[:5]), *((reason, 0) for reason in list(REASONS)[5:])],
)
def test_the_group_shrinks_only_if_the_pods_were_known_to_have_room(simulate, reason, after):
    run = simulate(*due(reason), duration="20m")
    assert "a" not in run.nodes
    assert size(run) == len(run.nodes) - 1 == after


@pytest.mark.parametrize("request_", [names.DRAIN, names.MAINTENANCE])
def test_a_drain_that_keeps_the_machine_asks_nothing(simulate, request_):
    run = simulate(pool(), node("a"), pod("p", "a"), annotate("1m", "a", {request_: "true"}))
    assert run.actions("evict") and not run.actions("check")


@pytest.mark.parametrize("cause", ["no-group", "group-unsafe"])
def test_a_refusal_is_a_blocker_and_then_a_deferral(simulate, answer, cause):
    answer(CheckGroup, Outcome(Result.REFUSED, cause=cause, message="mend it"))
    run = simulate(*due("Expired"), duration="13m")
    [(kind, _, since, until)] = blockers(run)
    assert (kind, since) == (cause, 0) and minutes(10) <= until <= minutes(11)
    assert deferrals(run) == [(cause, until, None)]
    assert run.state.nodes["a"].deferral.figures["message"] == "mend it"
    assert not touched(run)


@either
@pytest.mark.parametrize("reason", REASONS)
def test_a_group_that_makes_no_machine_loses_none_that_it_would_have_to_replace(simulate, provider, reason):
    spec, _ = REASONS[reason]
    run = simulate(pool(provider, **spec), *due(reason)[1:], groups=group(suspendedAfter="0s"), duration="30m")
    if reason in ("Drifted", "AtRisk", "Underutilized", "Empty"):
        assert (list(run.nodes), size(run)) == (["spare"], 0)
    else:
        assert kinds(run)[0] == "group-unsafe" and not touched(run) and not run.actions("terminate")


@either
def test_a_group_that_stops_making_machines_in_mid_drain_keeps_the_drained_one_and_the_rest(simulate, provider):
    parts = [pool(provider, expireAfter="2h"), [node(name, age="3h") for name in "abc"], pod("p", "a", grace=120)]
    run = simulate(*parts, SPARE, groups=group(suspendedAfter="1m"))
    assert set(run.nodes) >= set("abc") and "group-unsafe" in kinds(run)
    assert run.actions("terminate", outcome=Result.REFUSED) and len(run.actions("taint")) == 1


def test_a_refused_node_gives_its_place_in_the_budget_to_another(simulate):
    nodes = [node("a", age="4h"), node("b", age="3h", labels={"in": "g"})]
    run = simulate(pool(expireAfter="2h"), nodes, groups=[{"name": "g", "matchLabels": {"in": "g"}}], duration="14m")
    assert (ends(run, "a"), ends(run, "b")) == (["no-group"], ["node-gone"])


def test_a_refusal_that_was_mended_during_a_pause_cancels_nothing(simulate, answer):
    answer(CheckGroup, Outcome(Result.REFUSED, cause="group-unsafe"), until=minutes(5))
    run = simulate(*due("Expired"), change_policy("1m", paused=True), change_policy("20m", paused=False))
    assert ends(run) == ["node-gone"]


def test_a_throttled_check_waits_as_long_as_it_was_told(simulate, answer):
    answer(CheckGroup, Outcome(Result.ERROR, 429, "throttled", retry_after=seconds(20)), until=seconds(30))
    run = simulate(*due("Expired"), duration="5m")
    assert run.times("check") == [0, seconds(20), seconds(40)]
    assert kinds(run)[0] == "throttled"


def test_a_persons_request_stays_until_they_leave_the_machine_out_of_it(simulate, answer):
    answer(CheckGroup, Outcome(Result.REFUSED, cause="group-unsafe"))
    run = simulate(*due("Manual"), drain("30m", "a"))
    assert blockers(run)[0] == ("group-unsafe", None, minutes(1), minutes(30))
    assert run.times("evict") == [minutes(30)] and not run.actions("terminate")


@pytest.mark.parametrize("spec", [ROLL, {"expireAfter": "2h"}])
def test_a_person_can_drain_a_node_that_waits_for_its_group(simulate, answer, spec):
    answer(CheckGroup, Outcome(Result.REFUSED, cause="group-unsafe"))
    run = simulate(pool(**spec), node("a", age="3h"), SPARE, pod("p", "a"), drain("1m", "a"))
    assert run.times("evict") == [minutes(1)]
    assert not run.actions("launch") and not run.actions("terminate")


@either
def test_one_for_one_rolls_each_zone_with_no_offerings(simulate, provider):
    nodes = [node(f"n{n}", labels={names.ZONE: f"z{n % 2}"}) for n in range(4)]
    run = simulate(pool(provider, **ROLL, **UNLIMITED), nodes, deployment("web", 8, cpu=2))
    assert sorted((fact.labels[names.ZONE], fact.labels["image"]) for fact in run.nodes.values()) == sorted(
        [("z0", "v2"), ("z1", "v2")] * 2
    )
    assert (launched(run), size(run), run.summary.pending_pod_seconds) == (4, 4, 0)
    assert not any(names.LAUNCH in fact.labels or fact.annotations for fact in run.nodes.values())
    assert not run.state.stored.machines.launches


@either
def test_as_needed_launches_only_for_pods_that_fit_nowhere(simulate, provider):
    run = simulate(pool(provider, desiredNode=NEW_IMAGE), [node(name) for name in "abc"], deployment("web", 3, cpu=2))
    assert [fact.labels["image"] for fact in run.nodes.values()] == ["v2", "v2"]
    assert (launched(run), size(run), run.summary.pending_pod_seconds) == (2, 2, 0)


def test_a_template_that_was_not_updated_stops_the_roll(simulate):
    parts = [pool(**ROLL), node("a"), node("b"), pod("p", "a")]
    run = simulate(*parts, groups=group(templateLabels={"image": "v1"}))
    assert launched(run) == 1 and not run.actions("evict")


@either
@pytest.mark.parametrize("launch_time", ["5s", "60s", "8m"])
def test_drains_of_one_group_take_turns_under_its_maximum(simulate, provider, launch_time):
    parts = [pool(provider, **ROLL, **UNLIMITED), [node(name) for name in "abcd"], deployment("web", 4, cpu=3)]
    run = simulate(*parts, groups=group(maxSize=5, terminateTime="45s"), launchTime=launch_time)
    assert [row.end_cause for row in run.rows(DrainRow)] == ["node-gone"] * 4
    assert not run.actions("launch", outcome=Result.REFUSED)
    assert set(kinds(run)) >= {"group-busy"} and size(run) == 4


def test_cluster_autoscaler_reads_each_launch_before_the_next(simulate):
    """It writes its cached size plus what it wants. Were that two launches old, AWS would pick a victim."""
    parts = [pool(**ROLL, **UNLIMITED), [node(f"n{i}") for i in range(14)], deployment("web", 14, cpu=3)]
    run = simulate(*parts, launchTime="4m")
    assert min(later - earlier for earlier, later in pairwise(run.times("launch"))) >= seconds(90)
    assert {row.end_cause for row in run.rows(DrainRow)} == {"node-gone"}  # the wait is no part of launchTimeout
    assert (size(run), launched(run), "group-settling" in kinds(run)) == (14, 14, True)


def test_the_launches_of_one_drain_are_spaced_too(simulate):
    run = simulate(pool(desiredNode=NEW_IMAGE), node("a"), pod("p", "a", cpu=3), pod("q", "a", cpu=3))
    first, second = run.times("launch")
    assert second - first == seconds(90)


@pytest.mark.parametrize("lowered_by", [0, 1, 2])
def test_a_group_that_was_set_back_during_a_roll_ends_at_its_first_size(simulate, monkeypatch, lowered_by):
    def overwritten(provider, action, fact):
        if not earlier:  # both replacements have come
            provider._groups.machine_of(fact.uid).group.size -= lowered_by
        earlier.append(action)
        return terminate(provider, action, fact)

    earlier, terminate = [], GroupProvider.terminate
    monkeypatch.setattr(GroupProvider, "terminate", overwritten)
    run = simulate(pool(**ROLL, **UNLIMITED), node("a"), node("b"), deployment("web", 2, cpu=3), launchTime="4m")
    assert (len(earlier), size(run)) == (2, 2)


@pytest.mark.parametrize("tainted_at", ["5s", "30s"])
def test_a_scale_down_during_a_roll_is_not_taken_for_the_launch_being_undone(simulate, tainted_at):
    spare = node("b", labels={"image": "v2"})
    scale_down = patch(
        tainted_at, "Node", "b", spec={"taints": [{"key": names.AUTOSCALER_TAINT, "effect": "NoSchedule"}]}
    )
    parts = pool(), node("a"), spare, pod("p", "a"), change_policy("10s", **ROLL, **UNLIMITED), scale_down
    run = simulate(*parts, delete("40s", "Node", "b"), duration="10m")
    assert (len(run.times("terminate")), size(run)) == (1, 1)


def test_a_full_group_defers_the_roll_until_it_has_room(simulate):
    parts = [pool(**ROLL), node("a"), node("b", labels={"image": "v2"}), pod("p", "a"), delete("12m", "Node", "b")]
    run = simulate(*parts, groups=group(maxSize=2))
    assert (kinds(run)[0], ends(run)) == ("group-full", ["group-full", "node-gone"])
    assert "group-full" in [kind for kind, *_ in deferrals(run)]
    assert run.times("taint")[0] > minutes(12)


def test_a_group_that_others_fill_after_the_check_refuses_the_launch(simulate, answer):
    answer(Launch, NO_ANSWER, until=seconds(5))
    parts = [pool(**ROLL), node("a"), pod("p", "a"), apply("2s", node("b", labels={"image": "v2"}))]
    run = simulate(*parts, groups=group(maxSize=2), duration="17m")
    assert "group-full" in kinds(run)
    assert (ends(run), size(run), run.actions("evict")) == (["replacement-timeout"], 2, [])


def test_no_capacity_is_a_blocker_and_leaves_the_node_as_it_was(simulate):
    run = simulate(pool(**ROLL), node("a"), pod("p", "a"), launchTime="Never", duration="17m")
    assert (kinds(run), ends(run), size(run)) == (["no-capacity"], ["replacement-timeout"], 1)
    assert not run.nodes["a"].has_taint(names.DISRUPTED_TAINT) and not run.state.stored.machines.launches


@pytest.mark.parametrize(
    "outcome", [Outcome(Result.REFUSED, cause="no-capacity"), Outcome(Result.ERROR, 403, "provider-access")]
)
def test_what_failed_a_launch_is_still_named_while_the_node_is_left_alone(simulate, answer, outcome):
    answer(Launch, outcome)
    run = simulate(pool(**ROLL), node("a"), pod("p", "a"), duration="17m")
    assert (ends(run), run.state.nodes["a"].deferral.kind) == (["replacement-timeout"], outcome.cause)


def test_the_timeline_tells_a_launch_once_however_often_its_group_is_asked_for_the_machine(simulate):
    run = simulate(pool(CAPI, **ROLL), node("a"), launchTime="3m")
    [told] = [line.text for line in lines(run.simulation.entries) if line.text.startswith("launch")]
    assert len(run.actions("launch")) > 1 and told.startswith("launch a machine as web-")


@pytest.mark.parametrize("terminate_time", ["0s", "3m"])
def test_consolidation_stops_at_the_minimum(simulate, terminate_time):
    parts = [pool(consolidateAfter="1m", **UNLIMITED), [node(name) for name in "abcde"]]
    run = simulate(*parts, groups=group(minSize=2, terminateTime=terminate_time))
    assert (len(run.nodes), size(run), launched(run), len(run.actions("taint"))) == (2, 2, 0, 3)
    assert {state.deferral.kind for state in run.state.nodes.values()} == {"group-at-minimum"}


def test_a_machine_that_will_be_replaced_does_not_count_against_the_minimum(simulate):
    parts = [pool(consolidateAfter="1m", expireAfter="2h", **UNLIMITED), node("a", age="3h"), node("b", cpu=1), SPARE]
    parts += guarded(cpu=2)  # so that the expiry reserves no room on b
    assert ends(simulate(*parts, groups=group(minSize=1)), "b") == ["node-gone"]


def test_an_expiry_that_launched_nothing_keeps_the_size_though_the_policy_changes(simulate):
    parts = [pool(expireAfter="2h"), node("a", age="3h"), pod("p", "a", grace=300), change_policy("1m", **ONE_FOR_ONE)]
    assert size(simulate(*parts)) == 1


@either
def test_cluster_autoscaler_is_kept_off_the_replacement_until_the_drain_ends(simulate, provider):
    parts = [pool(provider, **ROLL), node("a"), pod("p", "a", grace=600)]
    assert simulate(*parts, duration="5m").nodes["web-1"].annotations[names.SCALE_DOWN_DISABLED] == "true"
    assert simulate(*parts, duration="15m").nodes["web-1"].annotations == {}


def test_it_is_kept_off_a_replacement_that_serves_a_second_drain(simulate):
    hold = [annotate("2m", "a", {names.HOLD: "true"}), annotate("4m", "a", {names.HOLD: None})]
    parts = [pool(**ROLL, terminationGracePeriod="1h"), node("a"), guarded(), hold]
    assert simulate(*parts, duration="3m").nodes["web-1"].annotations == {}
    run = simulate(*parts, duration="6m")
    assert names.SCALE_DOWN_DISABLED in run.nodes["web-1"].annotations
    assert size(simulate(*parts, duration="2h")) == launched(run) == 1


@either
@pytest.mark.parametrize(
    "then",
    [drain("4m", "a", terminate=True), taint("4m", names.SPOT_TAINT), stop_kubelet("4m", "a")],
    ids=["Manual", "Interrupted", "Unhealthy"],
)
@pytest.mark.parametrize("meanwhile", [[], [delete("3m", "Node", "web-1")]], ids=["kept", "scaled down"])
def test_a_group_that_grew_for_a_cancelled_drain_shrinks_when_the_next_removes_the_node(
    simulate, provider, then, meanwhile
):
    spec = {"interruption": {}, "repair": REPAIR}
    parts = [pool(provider, **ROLL, **spec), node("a"), pod("p", "a", grace=100)]
    run = simulate(*parts, change_policy("2m", desiredNode=None), then, meanwhile, duration="2h")
    assert ends(run) == ["no-longer-due", "node-gone"]
    assert size(run) == len(run.nodes) == 1


def test_a_group_keeps_its_size_if_a_cancelled_drains_machine_has_filled_up(simulate):
    parts = [pool(**ROLL, terminationGracePeriod="5m"), node("a"), guarded(cpu=3)]
    steps = [change_policy("62s", desiredNode=None), apply("3m", pod("other", "web-1", cpu=3))]
    run = simulate(*parts, *steps, drain("4m", "a", terminate=True))
    assert (ends(run), shrinks(run)) == (["no-longer-due", "node-gone"], [False])
    assert all(each.node for each in run.pods.values())


def test_a_machine_that_came_for_a_drain_of_days_ago_has_become_part_of_the_group(simulate):
    parts = [pool(**ROLL), node("a"), pod("p", "a", grace=100), change_policy("2m", desiredNode=None)]
    assert shrinks(simulate(*parts, drain("2d", "a", terminate=True), duration="3d")) == [False]


def test_a_persons_own_annotation_on_the_replacement_stays(simulate):
    theirs = {names.SCALE_DOWN_DISABLED: "true"}
    run = simulate(pool(**ROLL), node("a"), pod("p", "a"), annotate("60s", "web-1", theirs))
    assert run.nodes["web-1"].annotations == theirs


@pytest.mark.parametrize("at", ["30s", "3m"])
def test_a_drain_yields_to_cluster_autoscalers_taint(simulate, at):
    parts = [pool(**ROLL), node("a"), pod("p", "a", grace=600), taint(at, names.AUTOSCALER_TAINT)]
    run = simulate(*parts, delete("20m", "Node", "a"))
    assert [(row.actor, row.end_cause) for row in run.rows(DrainRow)] == [
        (names.DRAINLOG, "yielded"),
        (names.CLUSTER_AUTOSCALER, "node-gone"),
    ]
    assert not run.actions("terminate")


@either
@pytest.mark.parametrize("down", [[], [stop_controller("10s", "20s")]])
def test_a_cancelled_drain_gives_its_machine_back(simulate, provider, down):
    run = simulate(pool(provider, **ROLL), node("a"), annotate("15s", "a", {names.HOLD: "true"}), down, launchTime="5m")
    assert (list(run.nodes), size(run), launched(run)) == (["a"], 1, 1)
    assert not run.state.stored.machines.launches


@either
@pytest.mark.parametrize("at", ["1ms", "20s", "61s", "70s", "100s"])
def test_a_restart_changes_no_size_twice(simulate, provider, at):
    parts = [pool(provider, **ROLL), node("a"), node("b"), pod("p", "a"), stop_controller(at, "2m")]
    run = simulate(*parts, groups=group(terminateTime="45s"))
    assert (sorted(run.nodes), size(run), launched(run)) == (["web-1", "web-2"], 2, 2)


@either
@pytest.mark.parametrize("kind", [Launch, Terminate])
def test_lost_answers_change_no_size_twice(simulate, answer, provider, kind):
    answer(kind, NO_ANSWER, until=minutes(3), lands=True)
    run = simulate(pool(provider, **ROLL), node("a"), node("b"), groups=group(terminateTime="5m"))
    assert (sorted(run.nodes), size(run), launched(run)) == (["web-1", "web-2"], 2, 2)


@pytest.mark.parametrize("lands", [True, False])
def test_a_launch_in_doubt_is_settled_before_the_machine_is_removed(simulate, answer, lands):
    answer(Launch, NO_ANSWER, until=minutes(5), lands=lands)
    run = simulate(pool(interruption={}), node("a"), pod("p", "a"), taint("1m", names.SPOT_TAINT))
    assert run.times("evict") == [minutes(1)] and run.times("terminate")[0] >= minutes(5)
    assert (shrinks(run), size(run), launched(run)) == ([True], 1, 1)


def test_a_launch_in_doubt_is_discarded_once(simulate, answer):
    answer(Launch, NO_ANSWER, lands=True)
    answer(Discard, NO_ANSWER, until=minutes(3), lands=True)
    run = simulate(pool(**ROLL), node("a"), annotate("20s", "a", {names.HOLD: "true"}), launchTime="20m")
    assert (list(run.nodes), size(run), run.state.stored.machines.launches) == (["a"], 1, {})


@either
def test_a_machine_that_came_unrecognised_and_runs_pods_is_not_discarded(simulate, answer, provider):
    answer(Launch, NO_ANSWER, lands=True)
    parts = [pool(provider, **ROLL), node("a"), pod("p", "a"), apply("5m", pod("new", "web-1", owner=None))]
    run = simulate(*parts, duration="30m")
    assert (ends(run), launched(run)) == (["replacement-timeout", "node-gone"], 1)
    assert (list(run.nodes), size(run), run.pods["new"].node) == (["web-1"], 1, "web-1")


@either
@pytest.mark.parametrize(("maximum", "shrunk"), [(2, True), (1, False)])
def test_an_interrupted_node_waits_for_nothing_and_its_group_keeps_its_size(simulate, provider, maximum, shrunk):
    parts = [pool(provider, interruption={}), node("a"), pod("p", "a"), taint("1m", names.SPOT_TAINT)]
    run = simulate(*parts, groups=group(maxSize=maximum), launchTime="3m")
    assert run.times("evict") == [minutes(1)] and run.times("terminate")[0] < minutes(2)
    assert (shrinks(run), list(run.nodes), launched(run)) == ([shrunk], ["web-1"], 1)
    assert not run.actions("discard") and not run.state.stored.machines.launches


def test_an_interrupted_node_in_no_group_is_still_emptied(simulate):
    parts = [pool(interruption={}), node("a"), SPARE, pod("p", "a"), taint("1m", names.SPOT_TAINT)]
    run = simulate(*parts, groups=[{"name": "g", "matchLabels": {"in": "g"}}])
    assert run.times("evict") == [minutes(1)] and "no-group" in kinds(run)


def test_a_group_that_replaces_an_interrupted_machine_itself_is_not_left_larger(simulate):
    parts = [pool(interruption={}), node("a"), guarded(), taint("1m", names.SPOT_TAINT), delete_machine("80s", "a")]
    run = simulate(*parts, launchTime="3m")
    assert not run.actions("terminate")
    assert size(run) == len(run.nodes) == 1


@pytest.mark.parametrize(("spec", "left"), [({}, 2), ({"consolidateAfter": "5m"}, 1)])
def test_a_replacement_that_is_ready_when_the_cloud_takes_the_machine_is_left_to_consolidation(simulate, spec, left):
    notice = [taint("1m", names.SPOT_TAINT), delete_machine("110s", "a")]
    run = simulate(pool(interruption={}, **spec), node("a"), guarded(), notice, launchTime="20s")
    assert launched(run) == 2 and not run.actions("discard")
    assert size(run) == len(run.nodes) == left


def test_a_machine_that_someone_else_deletes_is_their_drain(simulate):
    run = simulate(pool(CAPI, expireAfter="10m"), node("a"), guarded(), delete_machine("1m", "a"))
    assert [(row.actor, row.ended_at) for row in run.rows(DrainRow)] == [(names.CLUSTER_API, None)]
    assert kinds(run) == ["pdb"] and not touched(run)


def test_a_drain_that_waits_for_its_replacement_yields_to_such_a_deletion(simulate):
    parts = [pool(CAPI, **ROLL, terminationGracePeriod="1h"), node("a"), guarded(), delete_machine("20s", "a")]
    run = simulate(*parts, delete("20m", "PodDisruptionBudget", "api"))
    assert [row.actor for row in run.rows(DrainRow)] == [names.DRAINLOG, names.CLUSTER_API]
    assert not run.actions("evict") and size(run) == len(run.nodes) == 1


def test_a_notice_takes_over_a_deletion_to_which_a_drain_has_yielded(simulate):
    spec = pool(CAPI, expireAfter="2h", terminationGracePeriod="3h", interruption={"deadline": "100s"})
    notice = taint("20m", "aws-node-termination-handler/spot-itn")
    run = simulate(spec, node("a", age="3h"), guarded(), delete_machine("2m", "a"), notice, duration="40m")
    assert run.times("delete") == [minutes(20) + seconds(70)]


def test_advice_to_rebalance_takes_over_no_deletion(simulate):
    advice = taint("20m", names.REBALANCE_TAINT)
    spec = pool(CAPI, interruption={"deadline": "100s"})
    run = simulate(spec, node("a"), guarded(), delete_machine("2m", "a"), advice, duration="40m")
    assert owners(run) == [(names.CLUSTER_API, None)]


def test_an_earlier_drains_termination_does_not_pay_for_a_cancelled_drains_machine(simulate):
    run = simulate(pool(CAPI, **ROLL), node("a"), launchTime="5m", duration="1m")
    state, source = run.state, run.state.nodes["a"]
    earlier = SimpleNamespace(may_have_landed=True)
    with mock.patch.object(type(state), "attempt", return_value=earlier):
        groups.drain_ended(state, source, source.drain)
    assert len(state.stored.machines.launches) == 1


def test_a_person_can_put_a_deadline_on_a_deletion_that_is_stuck(simulate):
    run = simulate(pool(CAPI), node("a"), guarded(), delete_machine("1m", "a"), drain("5m", "a", "2m", terminate=True))
    assert run.times("delete") == [minutes(7) - seconds(30)]
    assert (list(run.nodes), size(run)) == (["web-1"], 1)


def test_the_answer_about_a_cordon_does_not_clear_a_drain_that_launches(simulate):
    cordon = patch("1m", "Node", "a", spec={"unschedulable": True})
    run = simulate(pool(CAPI), node("a"), pod("p", "a"), cordon, change_policy("65s", **ROLL), duration="70s")
    assert [request.decision.launches for request in run.actions("check")][:2] == [False, True]


def owners(run):
    return [(row.actor, row.end_cause) for row in run.rows(DrainRow) if row.node == "a"]


@pytest.mark.parametrize("cordon", [True, False])
def test_a_drain_that_is_evicting_yields_to_such_a_deletion_and_the_node_stays_cordoned(simulate, cordon):
    spec = pool(CAPI, expireAfter="2h", terminationGracePeriod="30m", cordon=cordon)
    parts = [spec, node("a", age="3h"), SPARE, guarded(), delete_machine("2m", "a")]
    run = simulate(*parts, duration="40m")
    assert owners(run) == [(names.DRAINLOG, "yielded"), (names.CLUSTER_API, None)]
    assert run.nodes["a"].unschedulable and not run.nodes["a"].has_taint(names.DISRUPTED_TAINT)
    assert max(run.times("evict")) < minutes(3) and not run.actions("delete")
    run = simulate(*parts, delete("20m", "PodDisruptionBudget", "api"))
    assert owners(run) == [(names.DRAINLOG, "yielded"), (names.CLUSTER_API, "node-gone")]
    assert not run.actions("terminate") and size(run) == len(run.nodes) - 1 == 1


@pytest.mark.parametrize("terminate_time", ["0s", "2m"])
def test_a_deletion_between_two_checks_is_theirs_too(simulate, terminate_time):
    parts = [pool(CAPI, expireAfter="2h", terminationGracePeriod="1h"), node("a", age="3h"), SPARE, guarded()]
    steps = [delete("12m", "PodDisruptionBudget", "api"), delete_machine("12m", "a")]
    run = simulate(*parts, *steps, groups=group(terminateTime=terminate_time))
    assert [end for _, end in owners(run)] == ["yielded", "node-gone"]
    assert not run.actions("terminate", outcome=Result.OK) and size(run) == len(run.nodes) - 1 == 1


def test_a_persons_deadline_outlasts_such_a_deletion(simulate):
    run = simulate(pool(CAPI), node("a"), guarded(), drain("1m", "a", "9m", terminate=True), delete_machine("2m", "a"))
    assert owners(run) == [(names.DRAINLOG, "node-gone")]
    assert run.times("delete") == [minutes(10) - seconds(30)]


@either
def test_a_launch_is_not_sent_again_once_its_machine_is_known_or_overdue(simulate, provider):
    """A provider forgets a launch's key in the end, and would then start a second machine."""
    notice = annotate("1m", "a", {names.INTERRUPT_AT: "2100-01-01T00:00:00Z"})
    run = simulate(pool(provider, interruption={}), node("a"), guarded(), notice, launchTime="2h", duration="30m")
    assert run.times("launch") and max(run.times("launch")) < (minutes(17) if provider is CAPI else minutes(2))


def test_a_request_by_hand_does_not_yield_in_a_loop_to_a_removal_that_a_restore_has_undone(simulate, monkeypatch):
    answered = groups.check_answered

    def once_seen_going(state, action, outcome, at):
        answered(state, action, outcome, at)
        state.nodes["a"].removal_seen = at

    monkeypatch.setattr(groups, "check_answered", once_seen_going)
    assert ends(simulate(pool(CAPI), node("a"), drain("1m", "a", terminate=True), duration="5m")) == ["node-gone"]
