"""No slip of the pen, dead node or wrong clock costs more of a pool than its limits allow."""

import pytest

from drainlog.model import names
from drainlog.model.blockers import describe
from drainlog.model.decisions import BlockerRaised, Deferred, DrainEnded, DrainStarted, PhaseChanged
from drainlog.model.inputs import Outcome, Result
from drainlog.model.units import format_instant
from drainlog.sim.api import Api
from drainlog.sim.machines import Machines
from tests import scenario as s
from tests.rules.incidents import kept
from tests.scenario import hours, minutes, seconds

DOWN = {"conditions": [{"type": "Ready", "status": "False"}]}
REPAIR = [{"condition": "Ready", "status": "False", "after": "30m"}]


def guarded_nodes(count):
    """Old nodes, each with a pod that asks for ten minutes to stop and that its PDB never lets go."""
    nodes = [s.node(f"n{i}", age="2d") for i in range(count)]
    pods = [s.pod(f"p{i}", f"n{i}", app="web", grace=600) for i in range(count)]
    return [*nodes, *pods, s.pdb("web", minAvailable=count + 1)]


def edit(at, **spec):
    return s.patch(at, "DisruptionPolicy", "web", spec=spec)


def starts(run):
    return [at for at, _ in run.events(DrainStarted)]


def ends(run):
    return [at for at, _ in run.events(DrainEnded)]


def last_blocker(run, node):
    return [event.blocker for _, event in run.events(Deferred, node) if event.blocker][-1]


def not_ready(at, name, since):
    condition = {"type": "Ready", "status": "False", "lastTransitionTime": since}
    return s.patch(at, "Node", name, status={"conditions": [condition]})


@pytest.mark.parametrize(
    "typo",
    [
        {"terminationGracePeriod": "4s"},
        {"terminationGracePeriodByReason": {"Expired": "4s"}},
        {"terminationGracePeriod": "4s", "enforceExpireAfter": True, "maxDisrupted": 2},
    ],
)
def test_a_mistyped_grace_period_costs_the_open_drains_and_then_the_pool_cools_down(simulate, typo):
    policy = s.policy(expireAfter="1d", terminationGracePeriod="4h", budgets=[{"nodes": "2"}], maxDisrupted="100%")
    run = simulate(policy, guarded_nodes(8), edit("10m", **typo), duration="19m")
    assert len(run.actions("terminate")) == 2
    blocker = last_blocker(run, "n7")
    assert blocker.kind == "force-cooldown"
    assert format_instant(run.start + ends(run)[0] + minutes(10)) in describe(blocker).sentence


@pytest.mark.parametrize(
    ("meanwhile", "rest"),
    [
        ([], minutes(10)),
        ([s.stop_controller("2m", "1m")], minutes(10)),
        ([edit("2m", terminationGracePeriod="4h")], minutes(10)),
        ([edit("2m", forceCooldown="25m")], minutes(25)),
        ([edit("2m", forceCooldown="5m")], minutes(5)),
    ],
    ids=["nothing", "restart", "edit", "longer", "shorter"],
)
def test_the_cool_down_follows_the_live_policy_and_outlasts_all_else(simulate, meanwhile, rest):
    run = simulate(s.policy(expireAfter="1d", terminationGracePeriod="4s"), guarded_nodes(2), meanwhile, duration="30m")
    assert starts(run) == [0, ends(run)[0] + rest]


def test_the_cool_down_outlasts_a_policy_that_is_deleted_and_made_again(simulate):
    policy = s.policy(expireAfter="1d", terminationGracePeriod="4s")
    again = [s.delete("2m", "DisruptionPolicy", "web"), s.apply("3m", policy)]
    run = simulate(policy, guarded_nodes(2), again, duration="15m")
    assert starts(run) == [0, ends(run)[0] + minutes(10)]


@pytest.mark.parametrize(
    "spec", [{"terminationGracePeriod": "20m"}, {"terminationGracePeriod": "4s", "forceCooldown": 0}]
)
def test_no_cool_down_follows_a_whole_grace_period_or_if_it_is_off(simulate, spec):
    run = simulate(s.policy(expireAfter="1d", **spec), guarded_nodes(2), duration="25m")
    assert run.actions("delete", pod="p0")
    assert ends(run)[0] <= starts(run)[1] <= ends(run)[0] + s.seconds(5)  # for the successor to settle


def test_a_cancelled_drain_cools_the_pool_and_not_its_own_node(simulate):
    policy = s.policy(expireAfter="1d", terminationGracePeriod="1m")
    holds = [s.annotate("20s", "n1", {names.HOLD: "true"}), s.annotate("2m", "n1", {names.HOLD: None})]
    freed = s.annotate("10s", "n0", {names.HOLD: None})
    parts = guarded_nodes(2)
    parts[0] = s.node("n0", age="2d", annotations={names.HOLD: "true"})
    run = simulate(policy, parts, freed, holds, duration="2m30s")
    assert [(at, event.node) for at, event in run.events(DrainStarted)] == [(0, "n1"), (minutes(2), "n1")]


def test_guard_cools_down_too(simulate):
    policy = s.policy(mode="Guard", terminationGracePeriod="4s", expireAfter="1d", maxDisrupted=1)
    claims = [s.node_claim(f"c{i}", f"n{i}", age="2d", expireAfter="1d") for i in range(2)]
    claims = [claim | {"metadata": claim["metadata"] | {"finalizers": [names.KARPENTER_FINALIZER]}} for claim in claims]
    deletions = [s.delete("1m", "NodeClaim", "c0"), s.delete("2m", "Node", "n0"), s.delete("3m", "NodeClaim", "c1")]
    run = simulate(policy, guarded_nodes(2), claims, deletions, duration="15m")
    assert run.times("delete", pod="p1") == [ends(run)[0] + minutes(10)]
    assert "force-cooldown" in [event.blocker.kind for _, event in run.events(BlockerRaised, "n1")]


def test_a_mistyped_enforced_expiry_stops_once_pods_have_nowhere_to_go(simulate):
    nodes = [s.node(f"n{i}", age="1h", cpu=1) for i in range(8)]
    policy = s.policy(expireAfter="7d", enforceExpireAfter=True)
    run = simulate(policy, nodes, s.deployment("web", 8, cpu="1"), edit("1m", expireAfter="7m"), duration="2h")
    assert len(run.nodes) == 6
    entry = describe(last_blocker(run, "n7"))
    assert "pods that left n0, n1 are not back" in entry.sentence
    assert "drainlog resume web" in entry.remedy


def test_enforced_expiry_goes_on_once_the_pods_have_a_node(simulate):
    nodes = [s.node(f"n{i}", age="1h", cpu=1) for i in range(2)]
    policy, room = s.policy(expireAfter="7m", enforceExpireAfter=True), s.apply("20m", s.node("spare", None, cpu=1))
    run = simulate(policy, nodes, s.deployment("web", 2, cpu="1"), room, duration="25m")
    assert [at // minutes(1) for at in starts(run)] == [0, 20]


def test_a_dead_node_uses_up_max_disrupted_and_the_blocker_says_so(simulate):
    policy = s.policy(expireAfter="1d", enforceExpireAfter=True)
    run = simulate(policy, s.node("dead", status=DOWN), s.node("old", age="2d"), duration="1h")
    assert not starts(run)
    entry = describe(last_blocker(run, "old"))
    assert "not Ready: dead" in entry.sentence
    assert entry.remedy.startswith("repair or remove dead")


def test_dead_nodes_do_not_stop_each_others_repair(simulate):
    nodes = [s.node(f"n{i}", status=DOWN if i < 2 else None) for i in range(10)]
    run = simulate(s.policy(repair=REPAIR, maxDisrupted=1), nodes, duration="1h")
    assert [request.node for request in run.actions("terminate")] == ["n0", "n1"]


@pytest.mark.parametrize("spec", [{"consolidateAfter": "30s"}, {"expireAfter": "1d"}])
def test_a_node_does_not_count_against_its_own_drain(simulate, spec):
    nodes = [s.node("a", age="3d"), s.node("b", age="2d", status=DOWN)]
    run = simulate(s.policy(**spec), nodes, duration="10m")
    assert [request.node for request in run.actions("terminate")] == ["b", "a"]


def with_dead(count):
    return [s.node(f"n{i}", age="2d", status=DOWN if i >= 10 - count else None) for i in range(10)]


@pytest.mark.parametrize("spec", [{"consolidateAfter": "30s"}, {"expireAfter": "1d"}])
def test_dead_nodes_take_turns_in_a_budget_and_go_before_any_that_is_ready(simulate, spec):
    run = simulate(s.policy(budgets=[{"nodes": 1}], **spec), with_dead(2), duration="10m")
    assert [request.node for request in run.actions("terminate")][:3] == ["n8", "n9", "n0"]
    assert all(start >= end for start, end in zip(starts(run)[1:], ends(run), strict=False))


@pytest.mark.parametrize(("dead", "budget", "kind"), [(4, 1, "max-disrupted"), (2, 0, "budget")])
def test_dead_nodes_stay_in_an_outage_that_passes_max_disrupted_and_in_a_freeze(simulate, dead, budget, kind):
    run = simulate(s.policy(budgets=[{"nodes": budget}], expireAfter="1d"), with_dead(dead), duration="10m")
    assert (starts(run), last_blocker(run, "n9").kind) == ([], kind)


@pytest.mark.parametrize("since", [s.ago("1h"), format_instant(s.START + hours(5))], ids=["slow", "fast"])
def test_repair_counts_from_when_the_change_was_seen_whatever_the_nodes_clock(simulate, since):
    run = simulate(s.policy(repair=REPAIR), s.node("a", age="1d"), not_ready("10m", "a", since), duration="1h")
    assert starts(run) == [minutes(40)]


@pytest.mark.parametrize(("since", "due"), [(s.ago("1h"), 35), (format_instant(s.START + minutes(10)), 40)])
def test_a_change_that_was_missed_is_dated_within_the_outage(simulate, since, due):
    outage = [s.annotate("5m", "a", {names.HOLD: "false"}), s.stop_controller("5m1s", "15m")]
    run = simulate(s.policy(repair=REPAIR), s.node("a", age="1d"), outage, not_ready("10m", "a", since), duration="1h")
    assert [at // minutes(1) for at in starts(run)] == [due]


@pytest.fixture
def forgetful_provider(monkeypatch):
    """Accepts the first termination, and does nothing."""
    terminate, asked = Machines.terminate, []

    def second_time(self, node):
        asked.append(node)
        if len(asked) > 1:
            terminate(self, node)

    monkeypatch.setattr(Machines, "terminate", second_time)


def test_a_termination_that_never_happens_is_reported_and_asked_for_again(simulate, forgetful_provider):
    run = simulate(s.policy(expireAfter="1d"), s.node("a", age="2d"), duration="1h")
    first, second = run.times("terminate")
    assert second == first + minutes(10)
    assert [(at, event.blocker.kind) for at, event in run.events(BlockerRaised)] == [(second, "not-terminated")]
    assert not run.nodes


def test_a_hold_stops_a_termination_from_being_repeated(simulate, forgetful_provider):
    hold = [s.annotate("5m", "a", {names.HOLD: "true"}), s.annotate("30m", "a", {names.HOLD: None})]
    run = simulate(s.policy(expireAfter="1d"), s.node("a", age="2d"), hold, duration="1h")
    assert run.times("terminate")[1:] == [minutes(30)]


def test_a_repeated_termination_waits_for_a_pod_that_came_meanwhile(simulate, forgetful_provider):
    late = s.apply("5m", s.pod("late", "a", annotations=s.DO_NOT_DISRUPT, stop_after="1s"))
    run = simulate(s.policy(expireAfter="1d", terminationGracePeriod="30m"), s.node("a", age="2d"), late, duration="1h")
    assert run.times("delete") == [minutes(30) - seconds(30)]
    assert run.times("terminate")[1] > run.times("delete")[0]


def test_a_node_is_tainted_again_before_its_termination_is_repeated(simulate, forgetful_provider):
    untaint = s.patch("5m", "Node", "a", spec={"taints": []})
    run = simulate(s.policy(expireAfter="1d"), s.node("a", age="2d"), untaint, duration="1h")
    assert [request.action for request in run.actions() if request.at > minutes(5)] == ["taint", "terminate"]


@pytest.mark.parametrize(
    ("drained", "second_thoughts", "rule"),
    [
        (
            s.node("a", annotations={names.DRAIN: "1m", names.TERMINATE: "true"}),
            s.patch("5m", "Node", "a", metadata={"annotations": {names.DRAIN: None}}),
            "withdrawn",
        ),
        (
            s.node("a", age="2d"),
            [edit("5m", expireAfter="30d"), s.patch("5m", "Node", "a", spec={"taints": []})],
            "no-longer-due",
        ),
    ],
)
def test_a_termination_that_is_no_longer_wanted_is_not_repeated(
    simulate, forgetful_provider, drained, second_thoughts, rule
):
    policy = s.policy(expireAfter="1d", terminationGracePeriod="1m")
    run = simulate(policy, drained, second_thoughts, s.apply("6m", s.pod("late", "a")), duration="1h")
    [accepted] = run.times("terminate")
    assert [(at, event.rule) for at, event in run.events(DrainEnded)] == [(accepted + minutes(10), rule)]
    assert not run.times("delete")


@pytest.mark.parametrize("again", [False, True])
def test_a_drain_rests_if_its_termination_never_happened_and_the_machine_is_now_to_stay(
    simulate, forgetful_provider, again
):
    def ask(at, value):
        return s.patch(at, "Node", "a", metadata={"annotations": {names.TERMINATE: value}})

    drained = s.node("a", annotations={names.DRAIN: "1m", names.TERMINATE: "true"})
    run = simulate(s.policy(), drained, ask("5m", None), [ask("30m", "true")] if again else [], duration="1h")
    accepted, *repeated = run.times("terminate")
    assert (accepted + minutes(10), "Drained") in [(at, event.phase) for at, event in run.events(PhaseChanged)]
    assert repeated == ([minutes(30)] if again else [])


def test_a_refused_repeat_does_not_reopen_the_drain(simulate, monkeypatch):
    answers = iter([Outcome(Result.OK, 200)])
    monkeypatch.setattr(Api, "_terminate", lambda *_: next(answers, Outcome(Result.REFUSED, 409, "provider")))
    steps = [s.patch("15m", "DisruptionPolicy", "web", spec={"expireAfter": "9d"}), s.delete("20m", "Node", "a")]
    run = simulate(s.policy(expireAfter="1d"), s.node("a", age="2d"), steps, duration="30m")
    assert len(run.actions("terminate")) > 2
    assert [event.phase for _, event in run.events(DrainEnded)] == ["Done"]


def test_a_manual_deadline_ends_the_wait_for_a_replacement(simulate):
    offerings = [s.offering(labels={"image": "new"})]
    policy = s.policy(desiredNode={"matchLabels": {"image": "new"}}, offerings=offerings)
    parts = [s.node("a"), s.pod("web", "a", cpu="1"), s.drain("1m", "a", "2m", terminate=True)]
    run = simulate(policy, parts, launchTime="9m", duration="8m")
    assert run.actions("launch")
    assert run.times("evict") == [minutes(1)]
    assert run.times("terminate")[0] <= minutes(3)


@pytest.mark.parametrize(("value", "counts"), [("True", True), ("TRUE", True), ("False", False), ("yes", False)])
def test_keep_is_read_in_any_case(simulate, value, counts):
    run = simulate(s.policy(expireAfter="1d"), s.node("a", age="2d"), kept("db", value=value), duration="5m")
    assert bool(starts(run)) != counts


@pytest.mark.parametrize(("value", "counts"), [("true ", True), (" True\n", True), ("false", False), ("1", False)])
def test_terminate_is_read_in_any_case_and_with_spaces(simulate, value, counts):
    run = simulate(s.node("a", annotations={names.DRAIN: "True ", names.TERMINATE: value}), duration="5m")
    assert starts(run) == [0]
    assert bool(run.actions("terminate")) == counts
