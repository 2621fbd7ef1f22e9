"""Whatever is due and makes no progress for `--stuck-after` is recorded, with its cause."""

import pytest
from msgspec.structs import replace

from drainlog import engine
from drainlog.model import names
from drainlog.model.blockers import stall_text
from drainlog.model.decisions import RolloutChanged, Stalled
from drainlog.model.inputs import ControllerStarted
from drainlog.model.rows import StallRow
from tests import scenario as s
from tests.rules.incidents import change_policy

SPARE = s.node("spare", None)
EXPIRING = {"expireAfter": "1m"}
HELD = s.pod("db", "a", annotations=s.DO_NOT_DISRUPT)
DRIFTED = {"desiredNode": {"matchLabels": {"image": "v2"}}}


def stalls(run):
    """(minute, cause, node, nodes) of each that began or changed, and (minute, "over") of each that ended."""
    found = [(at / s.minutes(1), event.rule, event.stall) for at, event in run.events(Stalled)]
    return [(at, rule, stall.node, stall.nodes) if stall else (at, rule) for at, rule, stall in found]


@pytest.mark.parametrize(
    ("parts", "cause"),
    [
        ([s.policy(**DRIFTED), HELD], "do-not-disrupt"),
        ([s.policy(**DRIFTED), s.pod("big", "a", nodeSelector={"pool": "web"})], "no-room"),
        ([s.policy(budgets=[{"nodes": 0}], **DRIFTED)], "budget"),
        ([s.policy(minNodes=1, **DRIFTED)], "min-nodes"),
        ([s.policy(mode="Guard", **DRIFTED)], "mode"),
        ([s.policy(**DRIFTED), s.annotate("0s", "a", {names.HOLD: "true"})], "hold"),
        ([s.policy(**DRIFTED), s.policy("twin", nodeSelector={"matchLabels": {"pool": "web"}})], "mode"),
        ([s.drain("0s", "a", "soon")], "bad-annotation"),
        ([s.drain("0s", "a"), HELD], "do-not-disrupt"),
        ([s.drain("0s", "a"), s.pod("slow", "a", grace=7200)], "phase"),
    ],
)
def test_a_node_that_gets_nowhere_is_stuck_after_a_quarter_of_an_hour(simulate, parts, cause):
    assert stalls(simulate(s.node("a"), SPARE, parts, duration="1h")) == [(15, cause, "a", 1)]


def test_a_pool_that_one_missing_pod_has_stopped_is_one_stall_until_that_is_written_off(simulate):
    nodes = [s.node(name) for name in "abcd"]
    never = s.pod("db", "a", start_after="Never")
    resume = s.apply("1h", s.manifest("v1", "Namespace", "kube-system", {"annotations": {names.RESUMED: "web=1"}}))
    run = simulate(s.policy(**EXPIRING), nodes, SPARE, never, resume, duration="2h")
    assert (stalls(run), list(run.nodes), run.rows(StallRow)) == (
        [(16, "missing", "a", 1), (60, "over")],
        ["spare"],
        [],
    )


def test_nodes_in_line_are_stuck_only_when_the_line_is(simulate):
    parts = [[s.node(name), s.pod(name, name, grace=600)] for name in "bcde"]
    assert stalls(simulate(s.policy(**EXPIRING), *parts, SPARE, duration="2h")) == []
    run = simulate(s.policy(**EXPIRING), s.node("a", age="1s"), HELD, *parts, SPARE, duration="1h")
    assert [(row.kind, row.nodes) for row in run.rows(StallRow)] == [("do-not-disrupt", 1), ("budget", 4)]


def test_a_node_with_an_obstacle_of_its_own_is_stuck_although_its_pool_moves(simulate):
    parts = [[s.node(name), s.pod(name, name, grace=600)] for name in "bcde"]
    assert stalls(simulate(s.policy(**DRIFTED), s.node("a"), HELD, *parts, SPARE)) == [(15, "do-not-disrupt", "a", 1)]


def test_a_drain_that_is_cancelled_again_and_again_stays_stuck(simulate):
    parts = s.policy(offerings=[s.offering()], launchTimeout="2m", **DRIFTED), s.node("a"), s.pod("web", "a")
    run = simulate(*parts, launchTime="Never", duration="3h")
    [row] = run.rows(StallRow)
    assert (stalls(run)[0][0], row.since - run.start) == (17, s.minutes(2))


def test_a_pause_does_not_count(simulate):
    steps = s.apply("10m", s.policy(paused=True)), s.apply("40m", s.policy())
    run = simulate(s.policy(), s.node("a"), HELD, s.drain("0s", "a"), *steps, duration="1h")
    assert stalls(run) == [(45, "do-not-disrupt", "a", 1)]


def test_the_time_in_windows_that_are_shorter_than_that_adds_up(simulate):
    policy = s.policy(windows=[{"schedule": "0 * * * *", "duration": "10m"}], **DRIFTED)
    run = simulate(policy, s.node("a"), HELD, SPARE, duration="90m")
    assert stalls(run) == [(65, "do-not-disrupt", "a", 1), (70, "over")]


def test_a_pod_that_is_left_detached_under_observe_is_told_of(simulate):
    parts = s.node("a"), SPARE, s.pod("web", "a", owner="Deployment", start_after="5m"), s.drain("1m", "a")
    state = simulate(*parts, duration="2m").state
    [started] = [event for _, event in simulate(SPARE, mode="Observe").events(ControllerStarted)]
    now = state.stored.now
    engine.step(state, [replace(started, watches=())], now)
    [row] = [
        row for row in engine.step(state, [], now + s.minutes(15)).rows if getattr(row, "key", "") == "detached/default"
    ]
    assert "default/web: a surge has left it detached" in stall_text(row)


@pytest.mark.parametrize(
    "parts",
    [
        [s.drain("0s", "a")],
        [s.policy(consolidateAfter="1m", minNodes=1)],
        [s.policy(budgets=[{"nodes": 0, "schedule": "@daily", "duration": "5h"}], **DRIFTED)],
    ],
)
def test_a_node_that_stays_as_it_was_told_to_is_not_stuck(simulate, parts):
    assert stalls(simulate(s.node("a"), parts, duration="2h")) == []


def test_time_that_a_node_stayed_as_it_was_told_to_does_not_count_once_it_is_due(simulate):
    parts = s.policy(consolidateAfter="1m", minNodes=1), s.node("a"), change_policy("5h", **DRIFTED)
    assert stalls(simulate(*parts, duration="6h")) == [(315, "min-nodes", "a", 1)]


@pytest.mark.parametrize(
    "pacing",
    [{}, {"rollout": {"canary": 1, "soak": "30m"}}, {"windows": [{"schedule": "0 6 * * *", "duration": "1h"}]}],
)
def test_a_node_that_was_drained_by_hand_stops_a_rollout_only_when_nothing_else_is_left(simulate, pacing):
    policy = s.policy(offerings=[s.offering()], budgets=[{"nodes": "3"}], maxDisrupted="100%")
    parts = policy, [s.node(name) for name in "abcd"], s.deployment("web", 4, cpu=2), s.drain("1m", "a")
    run = simulate(*parts, change_policy("5h", **DRIFTED, **pacing), duration="8h")
    stopped = [event.progress.waiting for _, event in run.events(RolloutChanged) if event.rule == "stopped"]
    assert (stopped, stalls(run)) == ([0], [(315, "phase", "a", 1)])


@pytest.mark.usefixtures("no_provider")
def test_a_roll_with_no_provider_stops_at_its_canary(simulate):
    parts = s.policy(rollout={"canary": 1}, **DRIFTED), s.node("a"), s.node("b"), SPARE
    assert simulate(*parts, duration="1h").events(RolloutChanged)[-1][1].rule == "stopped"


def test_a_pod_is_still_missed_after_its_policy_has_been_deleted(simulate):
    parts = s.policy(), s.node("a"), SPARE, s.pod("db", "a", start_after="1h"), s.drain("1m", "a", terminate=True)
    run = simulate(*parts, s.delete("5m", "DisruptionPolicy", "web"), duration="2h")
    assert [stall[1] for stall in stalls(run)] == ["missing", "over"]
