"""A node is out until its pods are back, and what has gone wrong on one node is done to no other."""

import pytest

from drainlog.model import names
from drainlog.model.actions import Evict
from drainlog.model.decisions import PodBack, RolloutChanged
from drainlog.model.facts import Kind
from drainlog.model.inputs import Outcome, Result
from drainlog.model.rows import RolloutRow, ShortfallRow
from drainlog.sim.api import Api
from tests import scenario as s
from tests.rules.incidents import SPARE, change_policy, deferrals, drifting, starts

ONE = {"budgets": [{"nodes": 1}]}
V2 = {"desiredNode": {"matchLabels": {"image": "v2"}}}
UNREADY = {"conditions": [{"type": "Ready", "status": "False"}]}


def nodes(count=3, **options):
    return [s.node(f"n{n}", labels={"image": "v1", names.INSTANCE_TYPE: "m"}, **options) for n in range(count)]


def apps(count=3, owner="Deployment", **options):
    """Each node has a pod of an app of its own, whose sibling runs on the spare."""
    pairs = ((f"app{n}", on) for n in range(count) for on in (f"n{n}", "spare"))
    return [SPARE, *(s.pod(f"{app}-{on}", on, app=app, owner=owner, **options) for app, on in pairs)]


def started(run):
    return [name for _, name in starts(run)]


def stages(run):
    return [(at, event.progress) for at, event in run.events(RolloutChanged)]


def resume(at, what="web"):
    return s.apply(at, s.manifest("v1", "Namespace", "kube-system", {"annotations": {names.RESUMED: f"{what}={at}"}}))


@pytest.mark.parametrize("reason", [{"desiredNode": {"matchLabels": {"image": "v2"}}}, {"expireAfter": "1s"}])
@pytest.mark.parametrize(
    "harm", [{"start_after": "Never"}, {"start_after": "0s", "quota": 0}], ids=["never Ready", "never made"]
)
def test_a_roll_stops_at_the_first_node_whose_pod_does_not_come_back(simulate, reason, harm):
    quota = [s.quota(harm["quota"])] if "quota" in harm else []
    parts = nodes(), apps(start_after=harm["start_after"]), quota
    run = simulate(s.policy(terminationGracePeriod="10m", **ONE, **reason), *parts, duration="5h")
    assert started(run) == ["n0"]
    assert deferrals(run, "n1")[-1][0] == "missing"
    at, progress = stages(run)[-1]
    assert (progress.stage, progress.blocker.figures["pods"]) == ("Stopped", ("default/app0-n0",))
    assert at == run.times("evict")[0] + s.minutes(15)


@pytest.mark.parametrize("owner", ["Deployment", "CloneSet"])
def test_the_next_node_goes_once_the_successor_has_been_ready_for_a_while(simulate, owner):
    run = simulate(drifting(**ONE), nodes(2), apps(2, owner, start_after="13m"), duration="20m")
    assert starts(run)[1] == (run.times("evict")[0] + s.seconds(785), "n1")


def test_a_rollout_is_not_done_while_a_pod_of_its_last_node_is_missing(simulate):
    run = simulate(drifting(**ONE), nodes(1), apps(1, start_after="Never"), duration="1h")
    assert [row.stage for row in run.rows(RolloutRow)] == ["Stopped"]


def test_a_missing_pod_takes_one_place_and_does_not_stop_the_pool(simulate):
    pods = [*apps(1, start_after="Never"), *(s.pod(f"p{n}", f"n{n}") for n in range(1, 4))]
    run = simulate(drifting(budgets=[{"nodes": 2}], maxDisrupted=2), nodes(4), pods, duration="1h")
    assert list(run.nodes) == ["spare"]


def test_a_drain_by_hand_counts_too(simulate):
    parts = nodes(2), apps(2, start_after="Never"), s.drain("1m", "n0", terminate=True)
    assert started(simulate(s.policy(expireAfter="10m", **ONE), *parts, duration="1h")) == ["n0"]


@pytest.mark.parametrize(
    ("step", "rule"),
    [
        (s.patch("1h", "StatefulSet", "db", spec={"replicas": 1}), "scaled-down"),
        (s.delete("1h", "StatefulSet", "db"), "owner-gone"),
        (resume("1h"), "written-off"),
        (resume("1h", "*"), "written-off"),
    ],
)
def test_a_pod_is_no_longer_missing_once_it_is_not_wanted_or_is_written_off(simulate, step, rule):
    members = [s.pod(f"db-{n}", on, app="db", owner="StatefulSet") for n, on in enumerate(("spare", "n0"))]
    parts = (
        nodes(2),
        SPARE,
        s.stateful_set("db", 2, start_after="Never"),
        members,
        s.pod("p", "n1"),
        resume("30m", "other"),
    )
    run = simulate(drifting(**ONE), *parts, step, duration="2h")
    assert [(at, event.rule) for at, event in run.events(PodBack, "n0")] == [(s.hours(1), rule)]
    assert starts(run)[1] == (s.hours(1), "n1")


def test_a_pod_of_an_unread_owner_that_gets_no_successor_is_missing_for_ten_minutes(simulate):
    run = simulate(drifting(**ONE), nodes(2), apps(2, owner="CloneSet"), s.quota(0), duration="1h")
    assert starts(run)[1] == (run.times("evict")[0] + s.seconds(630), "n1")


@pytest.mark.parametrize(("name", "at"), [("web", "21m"), ("renamed", "21m"), ("renamed", "19m")])
def test_deleting_the_policy_and_applying_it_again_forgets_no_missing_pod(simulate, name, at):
    again = s.delete("20m", "DisruptionPolicy", "web"), s.apply(at, drifting(**ONE) | {"metadata": {"name": name}})
    assert started(simulate(drifting(**ONE), nodes(), apps(start_after="Never"), *again, duration="1h")) == ["n0"]


def test_replacements_do_not_widen_the_budget(simulate):
    policy = drifting(rollout={"replace": "OneForOne"})
    assert len(started(simulate(policy, nodes(10), apps(10, start_after="Never"), duration="1h"))) == 1


def test_a_replacement_that_a_cancelled_drain_kept_counts_as_out(simulate):
    sole = [s.pod(f"app{n}", f"n{n}", owner="Deployment") for n in range(4)]
    policy = drifting(rollout={"replace": "OneForOne"}, **ONE)
    run = simulate(policy, nodes(4), sole, s.quota(4), duration="5h")
    assert (len(run.actions("launch")), set(started(run))) == (1, {"n0"})
    assert ("Stopped", "kept-replacement") in [(now.stage, now.blocker and now.blocker.kind) for _, now in stages(run)]
    run = simulate(policy, nodes(4), sole, s.quota(4), s.delete("1h", "ResourceQuota", "quota"), duration="5h")
    assert (len(run.actions("launch")), len(run.actions("terminate"))) == (4, 4)


def bad_roll(**spec):
    """The pod that leaves `n0` is never Ready on its replacement, and at 1h the policy asks for the old image."""
    web = [s.pod(f"web-{n}", f"n{n}", app="web", owner="Deployment", start_after="Never", cpu="3") for n in range(3)]
    back = change_policy("1h", desiredNode={"matchLabels": {"image": "v1"}}, **spec)
    policy = drifting(rollout={"replace": "OneForOne", "canary": 1, "soak": "10m"}, **ONE)
    return policy, nodes(), web, s.pdb("web", maxUnavailable=1), back


def test_going_back_passes_the_budget_the_canary_and_the_spent_pdb(simulate):
    run = simulate(*bad_roll(), duration="65m")
    [(_, first), (at, second)] = starts(run)
    assert (first, at, second.startswith("web-")) == ("n0", s.hours(1), True)
    assert second not in run.nodes and not run.actions("delete")


def test_going_back_does_not_pass_a_budget_of_0(simulate):
    assert started(simulate(*bad_roll(budgets=[{"nodes": 0}]), duration="2h")) == ["n0"]


@pytest.mark.parametrize("gap", [s.delete("20m", "DisruptionPolicy", "web"), change_policy("20m", paused=False)])
def test_a_node_that_was_due_already_does_not_go_for_holding_the_successor(simulate, gap):
    web = [s.pod(f"web-{n}", f"n{n}", app="web", owner="Deployment", start_after="Never") for n in range(3)]
    policy = drifting(offerings=None, **ONE)
    run = simulate(policy, nodes(), web, gap, s.apply("21m", policy), duration="1h")
    assert started(run) == ["n0"]


def test_a_node_whose_pod_is_broken_goes_before_one_whose_pod_the_pdb_needs(simulate):
    web = [s.pod(f"web-{on}", on, app="web", owner="Deployment") for on in ("n0", "spare")]
    broken = s.pod("web-n1", "n1", app="web", owner="Deployment", status={"phase": "Running", **UNREADY})
    policy = drifting(terminationGracePeriod="4h", rollout={"canary": 1}, **ONE)
    run = simulate(policy, nodes(2), SPARE, web, broken, s.pdb("web", maxUnavailable=1), duration="10m")
    assert (started(run), list(run.nodes), run.actions("delete")) == (["n1", "n0"], ["spare"], [])


def patching(*on, at="1m", value="true"):
    return [s.annotate(at, name, {names.MAINTENANCE: value}) for name in on]


def test_maintenance_stops_at_a_node_whose_pod_does_not_come_back(simulate):
    parts = nodes(2), apps(2, start_after="Never"), patching("n0", "n1"), patching("n0", at="5m", value=None)
    run = simulate(s.policy(**ONE), *parts, duration="1h")
    assert (started(run), stages(run)[-1][1].stage) == (["n0"], "Stopped")


def test_a_patched_node_is_out_until_its_daemons_are_ready(simulate):
    agent, back = s.daemon_set("agent", start_after="4m"), patching("n0", at="20m", value=None)
    run = simulate(s.policy(**ONE), nodes(2), agent, patching("n0", "n1", at="10m"), back, duration="1h")
    assert starts(run) == [(s.minutes(10), "n0"), (s.minutes(24) + s.seconds(5), "n1")]


def test_a_patched_node_soaks_as_a_canary(simulate):
    policy = s.policy(rollout={"canary": 1, "soak": "10m"}, budgets=[], maxDisrupted=2)
    run = simulate(policy, nodes(2), patching("n0", "n1"), patching("n0", at="5m", value=None), duration="1h")
    assert starts(run) == [(s.minutes(1), "n0"), (s.minutes(15), "n1")]


def test_undoing_a_patch_passes_a_budget_that_the_patch_has_used_up(simulate):
    broken = s.patch("9m", "DaemonSet", "agent", spec=s.daemon_set("agent", start_after="Never")["spec"])
    agent = s.daemon_set("agent", spec={"updateStrategy": {"type": "OnDelete"}})
    first = *patching("n0", "n1", at="5m"), broken, *patching("n0", "n1", at="10m", value=None)
    parts = s.policy(budgets=[{"nodes": 2}], maxDisrupted=2), nodes(3), agent, *first, change_policy("15m", **ONE)
    run = simulate(*parts, patching("n2", at="20m"), patching("n0", "n1", at="30m"), duration="1h")
    assert [name for at, name in starts(run) if at > s.minutes(5)] == ["n0", "n1"]


def control_plane(name, **etcd):
    return [s.node(name, labels={names.CONTROL_PLANE[0]: ""}), s.pod(f"etcd-{name}", name, owner="Node", **etcd)]


def test_a_control_plane_node_waits_for_the_static_pods_of_the_others(simulate):
    members = control_plane("a"), control_plane("b"), control_plane("c", status={"phase": "Running", **UNREADY})
    mended = s.patch("30m", "Pod", "etcd-c", status={"conditions": [{"type": "Ready", "status": "True"}]})
    run = simulate(s.policy(budgets=[], maxDisrupted=3), *members, patching("a", "b"), mended, duration="1h")
    assert starts(run) == [(s.minutes(30), "a")]
    assert [kind for kind, *_ in deferrals(run, "b")] == ["quorum", "quorum"]


@pytest.mark.parametrize("job", [[], s.pod("job", "n0", owner="Job", run_for="40m")])
def test_long_maintenance_does_not_stop_the_rollout(simulate, job):
    db = s.pod("db", "n0", owner="StatefulSet", claim="data", start_after="2m")
    steps = *patching("n0", "n1"), *patching("n0", at="1h", value=None)
    run = simulate(s.policy(**ONE), nodes(2), s.local_volume("n0"), db, job, *steps, duration="70m")
    assert started(run) == ["n0", "n1"]
    assert "Stopped" not in [progress.stage for _, progress in stages(run)]


def test_consolidation_leaves_the_room_that_maintenance_needs(simulate):
    web = [s.pod(f"web-{n}", f"n{n}", owner="Deployment", cpu="1") for n in range(2)]
    steps = *patching("n0", "n1"), *patching("n0", at="20m", value=None), *patching("n1", at="40m", value=None)
    job = s.pod("job", "n1", owner="Job", run_for="25m")
    policy = s.policy(consolidateAfter="10m", budgets=[{"nodes": 1, "reasons": ["Maintenance"]}], maxDisrupted=2)
    run = simulate(policy, nodes(2), web, job, s.pod("hook", "n0", owner="Job", run_for="1m"), *steps, duration="1h")
    assert not run.actions("announce") and min(run.times("terminate")) > s.minutes(40)
    run = simulate(policy, nodes(2), patching("n0"), patching("n0", at="40m", value=None), duration="1h")
    assert min(run.times("terminate")) > s.minutes(40)


def test_going_back_surges_a_broken_successor_that_its_pdb_holds(simulate):
    bad = {"sim.drainlog.dev/never-ready-on": "image=v2"}
    web = s.pod("web", "n0", owner="Deployment", annotations=bad)
    policy = drifting(terminationGracePeriod="30m", rollout={"replace": "OneForOne"})
    back = change_policy("1h", desiredNode={"matchLabels": {"image": "v1"}}, terminationGracePeriod=None)
    run = simulate(policy, nodes(1), web, s.pdb("web", maxUnavailable=1), back, duration="70m")
    assert [(pod.ready, run.nodes[pod.node].labels["image"]) for pod in run.pods.values()] == [(True, "v1")]


def test_a_pod_that_leaves_while_the_policy_is_away_counts_once_it_is_back(simulate):
    policy = s.policy(expireAfter="30m", hooks=[{"name": "x", "before": "Drain", "timeout": "5m"}], **ONE)
    steps = s.drain("1m", "n0", terminate=True), s.delete("2m", "DisruptionPolicy", "web"), s.apply("10m", policy)
    assert started(simulate(policy, nodes(2), apps(2, start_after="Never"), *steps, duration="1h")) == ["n0"]


def test_a_node_that_joins_drifted_is_not_going_back(simulate):
    web = [s.pod(f"web-{n}", "n0", app="web", owner="Deployment", start_after="Never", cpu="1") for n in range(2)]
    joins = s.apply("12m", s.node("late", labels={"image": "v1"}))
    run = simulate(
        s.policy(**ONE), nodes(1), web, s.drain("10m", "n0"), change_policy("11m", **V2), joins, duration="20m"
    )
    assert started(run) == ["n0"]


def test_the_last_pod_of_an_owner_that_made_no_successor_stays_until_a_person_says(simulate):
    members = [s.pod(f"kafka-{n}", f"n{n}", app="kafka", owner="StrimziPodSet") for n in range(3)]
    parts = drifting(**ONE), nodes(), SPARE, members, s.quota(0)
    assert list(simulate(*parts, duration="3h").pods) == ["kafka-2"]
    assert list(simulate(*parts, resume("1h"), duration="3h").pods) == []


def test_a_patch_that_breaks_a_daemon_fails_the_canary(simulate):
    agent = s.daemon_set("agent", annotations={"sim.drainlog.dev/never-ready-on": "image=v2"})
    patched = s.patch("5m", "Node", "n0", metadata={"labels": {"image": "v2"}}), *patching("n0", at="6m", value=None)
    policy = s.policy(rollout={"canary": 1, "soak": "10m"}, budgets=[], maxDisrupted=3)
    run = simulate(policy, nodes(), agent, patching("n0", "n1", "n2"), *patched, duration="1h")
    assert (started(run), deferrals(run, "n1")[-1][0]) == (["n0"], "canary-failed")


def test_another_node_may_use_a_kept_replacement(simulate):
    pods = [s.pod(f"p{n}", f"n{n}", cpu="3") for n in range(3)]
    late = s.apply("30s", s.pod("session", "n0", annotations=s.DO_NOT_DISRUPT))
    run = simulate(drifting(**ONE), nodes(), pods, late, duration="1h")
    assert ([request.node for request in run.actions("terminate")], len(run.actions("launch"))) == (["n1", "n2"], 2)


def test_a_job_that_starts_frees_the_node_that_had_no_room_for_it(simulate):
    job = s.job("batch", cpu="3", start_after="3m")
    run = simulate(s.policy(), nodes(1), job, change_policy("1m", **V2), duration="10m")
    assert starts(run) == [(s.minutes(3), "n0")]


def test_a_daemon_that_cannot_be_made_stays_missing_while_its_daemon_set_wants_it(simulate):
    steps = *patching("n0", "n1"), s.apply("2m", s.quota(0)), *patching("n0", at="5m", value=None)
    run = simulate(s.policy(**ONE), nodes(2), s.daemon_set("agent"), *steps, s.delete("1h", "DaemonSet", "agent"))
    assert starts(run) == [(s.minutes(1), "n0"), (s.hours(1), "n1")]


def test_a_last_pod_that_flaps_does_not_show_that_its_owner_makes_pods(simulate):
    members = [s.pod(f"kafka-{n}", f"n{n}", app="kafka", owner="StrimziPodSet") for n in range(3)]
    ready = {"conditions": [{"type": "Ready", "status": "True"}]}
    flap = s.patch("1h", "Pod", "kafka-2", status=UNREADY), s.patch("1h1s", "Pod", "kafka-2", status=ready)
    assert list(simulate(drifting(**ONE), nodes(), SPARE, members, s.quota(0), *flap, duration="5h").pods) == [
        "kafka-2"
    ]


def test_a_pod_whose_owner_was_deleted_while_its_eviction_was_in_doubt_is_not_missed(simulate, monkeypatch):
    monkeypatch.setattr("drainlog.sim.controller.Kind", list(reversed(Kind)))  # the owners are listed first
    perform, lost = Api.perform, Outcome(Result.ERROR)
    monkeypatch.setattr(Api, "perform", lambda api, action: lost if isinstance(action, Evict) else perform(api, action))
    steps = s.drain("1m", "a"), s.stop_controller("2m", "5m"), s.delete("3m", "Deployment", "web")
    again = s.apply("7m30s", s.pod("new", app="web", owner="Deployment"))  # seen before its new Deployment is
    run = simulate(s.node("a"), s.deployment("web", annotations=s.EVICT), *steps, again, duration="1h")
    assert [(at, event.rule) for at, event in run.events(PodBack)] == [(s.minutes(7), "owner-gone")]
    assert run.rows(ShortfallRow) == []
