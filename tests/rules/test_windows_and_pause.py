"""When drains may start, and when the time to their deadline stands still."""

import pytest
from msgspec.structs import replace

from drainlog import engine
from drainlog.manifests.objects import fact_of
from drainlog.model import names
from drainlog.model.decisions import BlockerRaised, Deferred, DrainEnded, DrainStarted
from drainlog.model.facts import Kind
from drainlog.model.inputs import ClockSkew, Removed, WatchUnavailable, WindowChanged
from drainlog.model.rows import RolloutRow
from drainlog.model.units import format_instant
from drainlog.rules.actions import still_wanted
from tests import scenario as s

NIGHTLY = {"schedule": "0 2 * * *", "duration": "4h"}  # a run starts at midnight
STUCK = [s.node("a", age="8d"), s.pod("db", "a", annotations=s.DO_NOT_DISRUPT)]


def expiring(**spec):
    return s.policy(expireAfter="7d", **spec)


def pause(at, what="*", namespace="kube-system"):
    return s.apply(at, s.manifest("v1", "Namespace", namespace, {"annotations": {names.PAUSED: what}}))


def starts(run):
    return [at for at, _ in run.events(DrainStarted)]


def test_a_drain_waits_for_the_first_of_its_windows_and_says_when_that_opens(simulate):
    run = simulate(expiring(windows=[NIGHTLY | {"schedule": "0 9 * * *"}, NIGHTLY]), STUCK, duration="3h")
    assert starts(run) == [s.hours(2)]
    assert run.events(Deferred)[0][1].blocker.figures == {"until": format_instant(s.START + s.hours(2))}


def test_a_window_binds_only_its_reasons(simulate):
    assert starts(simulate(expiring(windows=[NIGHTLY | {"reasons": ["Drifted"]}]), STUCK, duration="1h")) == [0]
    assert starts(simulate(s.policy(windows=[NIGHTLY]), STUCK, s.drain("1m", "a"), duration="1h")) == [s.minutes(1)]


def test_a_freeze_says_when_it_ends(simulate):
    run = simulate(expiring(budgets=[{"nodes": 0, "schedule": "0 0 * * *", "duration": "5h"}]), STUCK, duration="1h")
    assert run.events(Deferred)[0][1].blocker.figures["until"] == format_instant(s.START + s.hours(5))


@pytest.mark.parametrize(("force", "deadline"), [(True, 8), (False, 28)])
def test_the_time_to_the_deadline_can_run_only_inside_a_window(simulate, force, deadline):
    policy = expiring(windows=[NIGHTLY], forceOutsideWindows=force, terminationGracePeriod="6h")
    run = simulate(policy, STUCK, s.stop_controller("12h", "1h"), duration="2d")
    assert run.times("delete") == [s.hours(deadline) - s.seconds(30)]
    assert ("clock-stopped" in [event.blocker.kind for _, event in run.events(BlockerRaised)]) is not force


def test_a_deadline_set_by_hand_runs_outside_the_window(simulate):
    policy = expiring(windows=[NIGHTLY], forceOutsideWindows=False, terminationGracePeriod="6h")
    run = simulate(policy, STUCK, s.drain("10h", "a", "1h"), duration="2d")
    assert run.times("delete") == [s.hours(11) - s.seconds(30)]


@pytest.mark.parametrize(
    ("window", "says"),
    [({"schedule": "0 0 30 2 *"}, "never fires"), ({"duration": "0s"}, "never open"), ({"reasons": []}, "is empty")],
)
def test_a_window_that_could_never_serve_is_refused(window, says):
    assert says in fact_of(Kind.POLICY, s.policy(windows=[NIGHTLY | window])).error


@pytest.mark.parametrize("what", ["*", "web", "other, web"])
def test_a_pause_moves_the_deadline_by_its_length_and_outlasts_a_restart(simulate, what):
    steps = pause("10m", what), s.stop_controller("2h", "5m"), pause("190m", "")
    run = simulate(expiring(terminationGracePeriod="1h"), STUCK, *steps, duration="5h")
    assert run.times("delete") == [s.hours(4) - s.seconds(30)]
    assert [event.rule for _, event in run.events(DrainEnded)] == ["node-gone"]
    assert not run.actions("untaint")


@pytest.mark.parametrize("elsewhere", [pause("10m", "other"), pause("10m", namespace="tenant")])
def test_a_pause_of_another_policy_or_in_another_namespace_counts_for_nothing(simulate, elsewhere):
    run = simulate(expiring(terminationGracePeriod="1h"), STUCK, elsewhere, duration="2h")
    assert run.times("delete") == [s.hours(1) - s.seconds(30)]


def test_nothing_starts_and_nothing_is_evicted_in_a_pause(simulate):
    lapsing = s.pod("web", "a", annotations={names.DO_NOT_DISRUPT: "20m"})
    parts = s.node("a", age="8d"), lapsing, s.node("b", None), s.drain("15m", "b")
    run = simulate(expiring(), *parts, pause("10m"), pause("1h", ""), duration="2h")
    assert (starts(run), run.times("evict")) == ([0, s.hours(1)], [s.hours(1)])
    paused = simulate(expiring(paused=True), *parts, duration="1h")
    assert [row.stage for row in paused.rows(RolloutRow)] == ["Paused"]


def test_a_pause_overtakes_what_is_queued_and_outlasts_the_right_to_read_it(simulate):
    state = simulate(expiring(terminationGracePeriod="1h"), STUCK, pause("1m", ""), duration="5m").state
    [delete] = [a for _, a in engine.step(state, [], s.START + s.hours(1)).actions if a.TYPE == "pod.delete"]
    [namespace] = [fact for fact in state.facts[Kind.NAMESPACE].values() if fact.name == "kube-system"]
    assert still_wanted(state, delete)
    lost = Removed(Kind.NAMESPACE, namespace.uid), WatchUnavailable(Kind.NAMESPACE, "forbidden")
    engine.step(state, [replace(namespace, paused=("*",)), *lost], state.stored.now)
    assert not still_wanted(state, delete)


def test_a_pause_moves_guards_deadline_too(simulate):
    parts = STUCK, s.node_claim("c", "a"), s.delete("1m", "NodeClaim", "c"), pause("10m"), pause("130m", "")
    run = simulate(s.policy(mode="Guard", terminationGracePeriod="1h"), *parts, duration="5h")
    assert run.times("delete", pod="db") == [s.minutes(181) - s.seconds(30)]


def test_the_time_outs_of_hooks_and_surges_stand_still_in_a_pause(simulate):
    rest = s.node("a"), s.drain("1m", "a"), pause("2m"), pause("62m", "")
    hooked = s.policy(hooks=[{"name": "x", "before": "Drain", "timeout": "10m"}])
    assert simulate(hooked, s.pod("p", "a"), *rest, duration="2h").times("evict") == [s.minutes(71)]
    surging = s.policy(podRules=[{"name": "apps", "action": "Surge"}])
    assert simulate(surging, s.deployment("web"), *rest, duration="80m").times("unsurge") == [s.minutes(71)]


def deadline_after(state, *turns):
    """Each turn is a time by drainlog's clock, and what it then learns."""
    for at, *inputs in turns:
        engine.step(state, inputs, s.START + at)
    return state.nodes["a"].drain.deadline.at - s.START


@pytest.mark.parametrize(("force", "deadline"), [(True, 5), (False, 28)])
def test_a_slow_clock_that_skips_the_time_between_two_windows_brings_no_deadline_on(simulate, force, deadline):
    policy = expiring(windows=[NIGHTLY], forceOutsideWindows=force, terminationGracePeriod="3h")
    state = simulate(policy, STUCK, duration="3h").state
    [(window, _)] = state.stored.clock.windows
    next_night = s.hours(26), ClockSkew(0), WindowChanged(window, True, s.START + s.hours(30))
    turns = (s.hours(3), ClockSkew(s.minutes(2))), next_night
    assert deadline_after(state, *turns) == s.hours(deadline)


@pytest.mark.parametrize(("shown", "skew"), [(10, 2), (40, -30)], ids=["slow", "fast"])
def test_a_pause_is_not_cut_short_by_a_clock_that_stands_still(simulate, shown, skew):
    state = simulate(expiring(terminationGracePeriod="1h"), STUCK, pause("1m", ""), duration="5m").state
    [namespace] = [fact for fact in state.facts[Kind.NAMESPACE].values() if fact.name == "kube-system"]
    at = s.minutes(shown)  # it is truly 10m or 12m, and the pause may last until the clock is right again at 40m
    turns = (at, ClockSkew(s.minutes(skew))), (at, replace(namespace, paused=("*",))), (at, namespace)
    assert deadline_after(state, *turns, (s.minutes(40), ClockSkew(0))) == s.minutes(90)
