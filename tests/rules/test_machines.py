"""Expiry makes room first, local data keeps a machine, and an edit of the policy strips no protection."""

import pytest

from drainlog import engine
from drainlog.model import names
from drainlog.model.facts import Kind
from drainlog.model.inputs import WatchLost
from drainlog.model.rows import ShortfallRow
from tests import scenario as s
from tests.rules.incidents import REPAIR, SPARE, blockers, change_policy, deferrals, drifting, endings, expiring, starts

WEBHOOK = {"type": "Webhook", "url": "http://127.0.0.1:1/v1"}
REPLACED = [s.delete("2m", "DisruptionPolicy", "web")]


@pytest.mark.parametrize("spec", [{}, {"provider": WEBHOOK}, {"enforceExpireAfter": True}])
def test_expiry_launches_a_machine_for_pods_that_have_no_room(simulate, spec):
    policy = s.policy(expireAfter="1d", offerings=[s.offering()], **spec)
    run = simulate(policy, s.node("a", age="2d"), s.pod("web", "a", owner="Deployment"), duration="30m")
    assert (len(run.actions("launch")), run.times("terminate") != [], run.rows(ShortfallRow)) == (1, True, [])


def test_launch_timeout_bounds_the_wait_for_a_machine(simulate):
    parts = s.node("a"), s.pod("web", "a")
    assert "a" not in simulate(drifting(), *parts, launchTime="14m", duration="20m").nodes
    run = simulate(drifting(launchTimeout="3m"), *parts, launchTime="14m", duration="5m")
    assert endings(run) == [(s.minutes(3), "replacement-timeout")]


def data():
    return [*s.local_volume(), s.pod("db", "a", owner="StatefulSet", claim="data")]


def test_a_machine_with_a_local_volume_is_kept_and_its_pod_left_running(simulate):
    run = simulate(expiring("10m"), data(), duration="5h")
    assert (run.actions(pod="db"), run.actions("terminate"), deferrals(run)[0][0]) == ([], [], "local-volume")


@pytest.mark.parametrize(
    "parts",
    [
        [*expiring(enforceExpireAfter=True), *data()],
        [*expiring("10m"), s.pod("slow", "a", grace=300), *(s.apply("11m", part) for part in s.local_volume())],
    ],
)
def test_no_deadline_overrides_that(simulate, parts):
    run = simulate(parts, duration="5h")
    assert (run.state.nodes["a"].drain.phase, blockers(run)[-1][0]) == ("Drained", "local-volume")


@pytest.mark.parametrize(
    "parts",
    [
        expiring(discardLocalVolumes=True),
        [s.node("a"), s.drain("1m", "a", terminate=True)],
        [s.policy(repair=REPAIR), s.node("a"), s.stop_kubelet("1m", "a")],
        [s.policy(interruption={}), s.node("a", taints=[{"key": names.SPOT_TAINT, "effect": "NoSchedule"}])],
    ],
)
def test_the_policy_a_person_or_the_loss_of_the_machine_does(simulate, parts):
    assert "a" not in simulate(parts, data(), duration="1h").nodes


def test_one_for_one_covers_a_drain_that_was_open_at_the_edit(simulate):
    parts = s.node("a", labels={names.INSTANCE_TYPE: "m"}), SPARE, s.pod("job", "a", owner="Job", run_for="20m")
    run = simulate(drifting(), *parts, change_policy("5m", rollout={"replace": "OneForOne"}), duration="1h")
    assert [cause for _, cause in endings(run)] == ["needs-replacement", "node-gone"]
    assert run.times("launch")[0] < run.times("terminate")[0]


def test_a_raised_minimum_covers_one_too(simulate):
    parts = s.node("a"), SPARE, s.pod("job", "a", owner="Job", run_for="20m")
    run = simulate(drifting(), *parts, change_policy("5m", minNodes=1), duration="1h")
    assert (endings(run), run.actions("terminate")) == ([(s.minutes(5), "min-nodes")], [])


@pytest.mark.parametrize("again", [True, False])
def test_a_drain_by_hand_keeps_its_pod_rules_while_the_policy_is_away(simulate, again):
    policy = s.policy(podRules=[{"name": "sessions", "action": "WaitCompleted"}])
    steps = [s.drain("1m", "a"), *REPLACED, s.stop_controller("3m", "1m"), *[s.apply("10m", policy)] * again]
    run = simulate(policy, s.node("a"), SPARE, s.pod("session", "a"), steps, duration="1h")
    assert run.actions(pod="session") == []


def test_maintenance_does_not_take_the_gap_for_a_wider_budget(simulate):
    policy = s.policy(budgets=[{"nodes": 0}])
    steps = s.annotate("1m", "a", {names.MAINTENANCE: "true"}), *REPLACED, s.apply("3m", policy)
    assert starts(simulate(policy, s.node("a"), *steps, duration="1h")) == []


def test_expiry_goes_on_though_pending_pods_take_the_room_that_it_made(simulate):
    policy = s.policy(expireAfter="1d", terminationGracePeriod="30m", offerings=[s.offering()])
    queue = s.job("queue", cpu="2", run_for="2h", spec={"parallelism": 20, "completions": 20})
    run = simulate(policy, s.node("a", age="2d"), s.pod("web", "a", owner="Deployment", cpu="1"), queue, duration="40m")
    assert ([cause for _, cause in endings(run)], len(run.actions("launch"))) == (["node-gone"], 1)


@pytest.mark.parametrize("owner", ["Deployment", "StatefulSet"])
def test_a_pod_that_is_tied_to_an_expired_machine_stays_until_the_deadline(simulate, owner):
    pinned = s.pod("p", "a", owner=owner, nodeSelector={names.HOSTNAME: "a"})
    run = simulate(expiring("1h", offerings=[s.offering()]), pinned, duration="2h")
    assert (run.actions("evict"), run.times("terminate")) == ([], [s.minutes(70) + s.seconds(5)])


@pytest.mark.parametrize(("spare", "launched"), [([], 2), ([s.apply("1s", SPARE)], 0)])
def test_a_roll_leaves_room_for_the_next_pods_of_a_job(simulate, spare, launched):
    nodes = [s.node(name, labels={names.INSTANCE_TYPE: "m"}) for name in "ab"]
    queue = s.job("queue", cpu="3", run_for="20m", spec={"parallelism": 2, "completions": 100})
    run = simulate(s.policy(), nodes, queue, spare, s.apply("1m", drifting()), duration="2h")
    assert (len(run.actions("launch")), len(run.actions("terminate")), run.actions("evict")) == (launched, 2, [])
    assert not run.cluster.pods_on("")


def test_an_expiry_that_an_edit_left_with_no_offerings_places_no_pod_on_a_stale_view(simulate):
    parts = expiring(offerings=[s.offering()]), s.pod("web", "a"), change_policy("10m1s", offerings=None)
    state = simulate(*parts, duration="10m2s").state
    engine.step(state, [WatchLost(Kind.PV, "broken")], s.START + s.minutes(11))
    assert state.nodes["a"].drain.phase == "Preparing"
