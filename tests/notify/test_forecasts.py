"""The times that pods are told, and the bounds on working them out."""

from functools import partial

import pytest

from drainlog.model import names
from drainlog.model.actions import Delete, Evict
from drainlog.model.decisions import Reprieved
from drainlog.model.units import HOUR, MINUTE
from drainlog.runtime import forecaster
from drainlog.runtime.announcer import announcements
from drainlog.runtime.pod_warnings import PodWarnings
from tests import scenario as s
from tests.notify.playback import Playback, fail, second_blow
from tests.rules.test_guard import deleting, guard

SPARE = s.node("spare", None)
GUARDED = [s.node("a"), SPARE, s.pod("db", "a", annotations=s.DO_NOT_DISRUPT, grace=600)]


def told(run, until="2h", warnings=None):
    """(time, pod, reason, message) of each Event, if all are sent at once."""
    log, warnings, found = Playback(run), warnings or PodWarnings(), []
    for batch in log.batches(until):
        now = batch.entries[0].at
        for outlook in log.outlooks(now):
            warnings.update(log.state, outlook, now)
        while event := warnings.take(now):
            found.append((now - run.start, event.about.name, event.reason, event.message))
    return found


@pytest.mark.parametrize(
    "example",
    [
        "pdb-blocks-termination",
        "do-not-disrupt-outlives-expiry",
        "what-the-deadline-overrides",
    ],
)
def test_each_forced_pod_was_told_its_time_beforehand(example):
    run = s.simulate(f"{example}.yaml")
    log, forecasts = Playback(run), {}
    for batch in log.batches("1000h"):
        now = batch.entries[0].at
        for pod in (pod for outlook in log.outlooks(now) for drain in outlook.drains for pod in drain.pods):
            if pod.forecast and now < pod.forecast.at:
                forecasts[pod.uid] = pod.forecast.at - run.start, pod.forecast.grace // 1000
    deletes = [(at, e) for at, e in run.events(Delete) if e.rule == "deadline" and e.evidence["late"] == "0s"]
    deletes = [(at, e) for at, e in deletes if e.reason != "Unhealthy"]  # which has no time to give
    assert deletes
    assert [forecasts[event.pod_uid] for _, event in deletes] == [(at, event.grace_seconds) for at, event in deletes]


def test_a_pod_is_told_at_once_and_again_when_a_pause_moves_its_time():
    pause = s.apply("10m", s.policy(paused=True)), s.apply("30m", s.policy())
    run = s.simulate(s.policy(), GUARDED, s.drain("1m", "a", "1h"), *pause, duration="2h")
    first, lifted, second = told(run)
    assert first == (
        MINUTE,
        "db",
        "DeletionScheduled",
        "This pod will be deleted at 2026-01-05T00:51:00Z, with 10m of grace, if it is still on node a. "
        "The drain's deadline comes from Node/a drainlog.dev/drain. "
        "Its workload has no Ready pod on another node, so that would be an outage. "
        "The pod's annotation karpenter.sh/do-not-disrupt will not be honoured from then on.",
    )
    assert lifted[:3] == (10 * MINUTE, "db", "DeletionCalledOff")
    assert (second[0], "at 2026-01-05T01:11:00Z" in second[3]) == (30 * MINUTE, True)
    assert run.times("delete") == [71 * MINUTE]


def test_a_time_is_called_off_by_an_edit_that_changes_nothing_else_in_the_drain():
    last = s.pod("last", "a", owner="DaemonSet")
    skip = s.policy(podRules=[{"name": "stay", "selector": {"matchLabels": {"app": "last"}}, "action": "Skip"}])
    steps = s.drain("1m", "a", "1h"), s.apply("10m", skip), s.apply("12m", s.node("other", None))
    events = told(s.simulate(s.policy(), GUARDED, last, *steps), "12m")
    assert [reason for _, pod, reason, _ in events if pod == "last"] == ["DeletionScheduled", "DeletionCalledOff"]


def test_a_pod_is_warned_once_its_pdb_turns_out_to_hold_it():
    log, warnings = Playback(s.simulate("pdb-blocks-termination.yaml")), PodWarnings()
    sent = []
    for batch in log.batches("170h"):
        warnings.update(log.state, log.forecaster.advance(now := batch.entries[0].at), now)
        sent += [event.warning for event in iter(partial(warnings.take, now), None) if "api" in event.about.name]
    assert sent == [False, True]


def test_nothing_is_said_that_will_not_happen():
    pods = [
        s.pod("timed", "a", annotations={names.DO_NOT_DISRUPT: "10m"}),
        s.pod("skipped", "a", owner="ReplicaSet", labels={"cluster.x-k8s.io/drain": "skip"}),
        s.pod("tolerant", "a", owner="DaemonSet", tolerations=[{"operator": "Exists"}]),
    ]
    [(_, pod, _, message)] = told(s.simulate(s.policy(), s.node("a"), SPARE, pods, s.drain("1m", "a", "1h")))
    assert (pod, "honoured" in message) == ("timed", False)
    assert told(s.simulate(s.policy(), GUARDED, s.drain("1m", "a"))) == []


def last_forecasts(run, until):
    log = Playback(run)
    list(log.batches(until))
    return {pod.name: pod.forecast for outlook in log.outlooks(log.now) for d in outlook.drains for pod in d.pods}


def test_a_pod_with_a_ready_sibling_elsewhere_is_not_told_of_an_outage():
    run = s.simulate(s.policy(), GUARDED, s.pod("db-2", "spare", app="db"), s.drain("1m", "a", "1h"))
    assert not last_forecasts(run, "2m")["db"].outage


def test_but_it_is_once_the_node_of_that_sibling_has_gone():
    steps = s.delete("50s", "Node", "spare"), s.drain("1m", "a", "1h")
    run = s.simulate(s.policy(), GUARDED, s.node("b"), s.pod("db-2", "spare", app="db"), *steps)
    assert last_forecasts(run, "90s")["db"].outage


def test_a_pod_that_the_deadline_will_spare_has_its_time_called_off():
    run = s.simulate(second_blow(), s.apply("8m", s.node("late", None)), duration="40m")
    events = [(at, reason) for at, pod, reason, _ in told(run) if pod == "db-1"]
    assert (events[0][1], events[-1]) == ("DeletionScheduled", (8 * MINUTE, "DeletionCalledOff"))
    assert (last_forecasts(run, "30m"), run.actions("delete")) == ({"db-1": None}, [])


@pytest.mark.parametrize(("deadline", "down", "deleted"), [("4m", "4m", 8), ("8m", "7m", 11)])
def test_a_reprieve_moves_the_time_to_its_end_or_to_the_surges(deadline, down, deleted):
    slow = s.pod("web", "a", owner="Deployment", start_after="5h")
    steps = s.drain("1m", "a", deadline), s.stop_controller("2m", down)
    run = s.simulate(s.policy(), s.node("a"), SPARE, slow, *steps)
    [(at, _)] = run.events(Reprieved)
    assert last_forecasts(run, f"{at + 1000}ms")["web"].at == run.start + deleted * MINUTE
    assert run.times("delete") == [deleted * MINUTE]


def test_guard_tells_the_pod_and_observe_only_forecasts():
    parts = deleting(deadline="2026-01-05T00:30:00Z"), GUARDED[2]
    assert "at 2026-01-05T00:20:00Z" in told(guard(*parts))[0][3]
    run = s.simulate(s.policy(), *parts, mode="Observe")
    log = Playback(run)
    list(log.batches("1m"))
    [pod] = log.forecaster.advance(log.now).drains[0].pods
    assert (pod.forecast.at, told(run)) == (log.at("20m"), [])


def test_an_enforced_drain_says_that_it_ignores_do_not_disrupt():
    pod = s.pod("db", "a", annotations=s.DO_NOT_DISRUPT)
    log = Playback(s.simulate(s.policy(expireAfter="10m", enforceExpireAfter=True), s.node("a"), SPARE, pod))
    evictions = (e.event for batch in log.batches("1h") for e in batch.entries if isinstance(e.event, Evict))
    [event] = announcements(log.state, next(evictions))
    assert (event.about.name, event.reason, event.warning) == ("db", "DoNotDisruptIgnored", True)


def test_a_pod_that_waits_its_turn_in_an_enforced_drain_is_told_that_it_may_go_sooner():
    last = s.pod("db", "a", annotations=s.DO_NOT_DISRUPT, priorityClassName="system-cluster-critical")
    policy = s.policy(expireAfter="10m", enforceExpireAfter=True)
    run = s.simulate(policy, s.node("a", age="1m"), SPARE, last, s.pod("web", "a"))
    [message] = [message for _, pod, _, message in told(run) if pod == "db"]
    assert message.endswith("will not be honoured in this drain, so it may be evicted sooner.")


def test_an_event_is_sent_again_if_it_failed_and_before_it_expires():
    warnings, now = PodWarnings(), s.START + MINUTE
    told(s.simulate(s.policy(), GUARDED, s.drain("1m", "a", "9h")), "1m", warnings)

    def renewed(at):
        warnings.renew(at)
        return warnings.take(at)

    assert renewed(now + 30 * MINUTE) is None
    warnings.failed(event := renewed(now + 50 * MINUTE), now + 50 * MINUTE)
    assert (renewed(now + 51 * MINUTE), renewed(now + HOUR)) == (event, None)


def test_a_wave_is_taken_in_slices_and_held_pods_are_told_first():
    parts = [s.policy(), SPARE]
    for i in range(30):
        held = s.pod(f"held{i}", f"n{i}", annotations=s.DO_NOT_DISRUPT)
        later = [s.pod(f"p{i}-{j}", f"n{i}", owner="DaemonSet") for j in range(9)]
        parts += [s.node(f"n{i}"), held, later, s.drain("1m", f"n{i}", "1h")]
    log, warnings = Playback(s.simulate(*parts, duration="2m")), PodWarnings()
    list(log.batches("2m"))
    log.forecaster = forecaster.Forecaster(log.state, fail)  # as after a failover
    outlooks = list(log.outlooks(log.now))
    assert [(len(outlook.drains), outlook.complete) for outlook in outlooks] == [(12, False), (12, False), (6, True)]
    for outlook in outlooks:
        warnings.update(log.state, outlook, log.now)
    assert [event.warning for event in iter(lambda: warnings.take(log.now), None)] == [True] * 30 + [False] * 270


def test_a_verdict_that_raises_costs_only_its_node(monkeypatch):
    log, faults = Playback(s.simulate(s.policy(), GUARDED, s.drain("1m", "a", "1h"))), []
    list(log.batches("2m"))
    monkeypatch.setattr(forecaster, "awaited_pods", lambda *_: 1 / 0)
    [drain] = forecaster.Forecaster(log.state, lambda name, _: faults.append(name)).advance(log.now).drains
    assert (drain.pods, faults) == ((), ["a"])
