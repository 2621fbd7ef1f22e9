"""Which rule a pod gets, and what WaitCompleted, Cooperate, Skip and `order` do."""

import pytest

from drainlog import engine
from drainlog.model import names
from drainlog.model.actions import Evict
from drainlog.model.decisions import BlockerRaised, Deferred, DrainEnded, DrainStarted
from drainlog.model.facts import Kind
from drainlog.model.inputs import WatchLost, WatchUnavailable
from drainlog.model.rows import PodDisruptionRow
from drainlog.rules.pods.verdict import verdicts
from drainlog.state.queue import Context
from tests import scenario as s

NODES = [s.node("a"), s.node("b", None)]
DRIFT = {"desiredNode": {"matchLabels": {"image": "new"}}}
CONSOLIDATE = {"consolidateAfter": "30s", "budgets": []}


def rule(action, app=None, **more):
    selector = {"selector": {"matchLabels": {"app": app}}} if app else {}
    return {"name": app or action.lower(), "action": action, **selector, **more}


def blockers(run):
    return [event.blocker.kind for _, event in run.events(BlockerRaised)]


def evicted(run):
    return {request.pod.partition("/")[2]: request.at for request in run.actions("evict", outcome="ok")}


def disruptions(run):
    return {row.pod: (row.method, row.rule) for row in run.rows(PodDisruptionRow)}


@pytest.mark.parametrize(
    ("match", "matches"),
    [
        ({}, True),
        ({"selector": {"matchLabels": {"app": "p"}}}, True),
        ({"selector": {"matchLabels": {"app": "q"}}}, False),
        ({"ownerKinds": ["Job", "ReplicaSet"]}, True),
        ({"ownerKinds": ["Job"]}, False),
        ({"namespaceSelector": {"matchLabels": {"env": "prod"}}}, True),
        ({"namespaceSelector": {"matchLabels": {names.NAMESPACE_NAME: "default"}}}, True),
        ({"namespaceSelector": {"matchLabels": {"env": "test"}}}, False),
        ({"namespaceSelector": {"matchLabels": {"env": "prod"}}, "ownerKinds": ["Job"]}, False),
    ],
)
def test_a_rule_matches_if_all_that_it_names_does(simulate, match, matches):
    namespace = s.manifest("v1", "Namespace", "default", {"labels": {"env": "prod"}})
    policy = s.policy(podRules=[rule("Skip", **match)])
    run = simulate(policy, NODES, namespace, s.pod("p", "a"), s.drain("1m", "a"), duration="5m")
    assert list(evicted(run)) == ([] if matches else ["p"])


def test_the_first_rule_counts_and_outranks_the_pods_own_annotation(simulate):
    policy = s.policy(podRules=[rule("Evict", "p"), rule("Skip")])
    pod = s.pod("p", "a", annotations={names.ON_DRAIN: "WaitCompleted"})
    assert disruptions(simulate(policy, NODES, pod, s.drain("1m", "a"), duration="5m")) == {"p": ("evicted", "p")}


@pytest.mark.parametrize(
    ("marks", "name"),
    [
        (
            {"annotations": {names.ON_DRAIN: "WaitCompleted"}, "labels": {names.CLUSTER_API_DRAIN: "skip"}},
            names.ON_DRAIN,
        ),
        ({"labels": {names.CLUSTER_API_DRAIN: "wait-completed"}}, names.CLUSTER_API_DRAIN),
        ({"annotations": {names.SAFE_TO_EVICT: "on-completion"}}, names.SAFE_TO_EVICT),
        ({"annotations": {names.SAFE_TO_EVICT: "on-completion", names.ON_DRAIN: "Skip"}}, names.SAFE_TO_EVICT),
    ],
)
def test_a_pod_that_asks_to_finish_is_awaited_until_the_deadline(simulate, marks, name):
    run = simulate(NODES, s.pod("p", "a", owner="ReplicaSet", **marks), s.drain("1m", "a", "1h"), duration="2h")
    assert (blockers(run), disruptions(run)) == (["wait-completed"], {"p": ("forced", name)})


def test_a_pod_cannot_have_itself_skipped_by_the_annotation(simulate):
    run = simulate(NODES, s.pod("p", "a", annotations={names.ON_DRAIN: "Skip"}), s.drain("1m", "a"), duration="5m")
    assert list(evicted(run)) == ["p"]


@pytest.mark.parametrize("action", ["Evict", "Surge", "WaitCompleted", "Cooperate", "Skip"])
def test_do_not_disrupt_outranks_every_rule(simulate, action):
    pod = s.pod("p", "a", annotations=s.DO_NOT_DISRUPT)
    run = simulate(s.policy(podRules=[rule(action)]), NODES, pod, s.drain("1m", "a"), duration="1h")
    assert (blockers(run), evicted(run)) == (["do-not-disrupt"], {})


def test_a_job_is_not_consolidated_until_it_has_finished(simulate):
    policy = s.policy(podRules=[rule("WaitCompleted", ownerKinds=["Job"])], **CONSOLIDATE)
    run = simulate(policy, NODES, s.pod("p", "a", owner="Job", run_for="27m"), duration="1h")
    assert not evicted(run)
    assert [at > s.minutes(27) for at, _ in run.events(DrainStarted)] == [True]


def test_a_drift_starts_around_a_job_that_has_a_pdb_and_fits_nowhere_else(simulate):
    policy = s.policy(podRules=[rule("WaitCompleted", ownerKinds=["Job"])], **DRIFT)
    job = s.pod("job", "a", owner="Job", run_for="27m", cpu="6"), s.pdb("job", minAvailable=1)
    run = simulate(policy, s.node("a", cpu=8), s.node("b", None, cpu=1), *job, s.pod("web", "a"), duration="1h")
    assert evicted(run) == {"web": s.seconds(5)}
    assert s.minutes(27) <= run.times("terminate")[0] < s.minutes(28)


def test_a_skipped_pod_is_never_forced_and_dies_with_its_node(simulate):
    parts = (
        s.pod("p", "a"),
        s.pdb("p", maxUnavailable=0),
        s.pod("q", "a", owner="ReplicaSet", annotations=s.DO_NOT_DISRUPT),
    )
    policy = s.policy(podRules=[rule("Skip", "p")], terminationGracePeriod="10m", **DRIFT)
    assert disruptions(simulate(policy, NODES, *parts, duration="1h")) == {
        "p": ("abandoned", "p"),
        "q": ("forced", None),
    }


def test_groups_go_by_order_within_their_tier(simulate):
    policy = s.policy(
        podRules=[rule("Evict", "last", order=2), rule("Evict", "first", order=-1), rule("Evict", "agent", order=-5)]
    )
    pods = [s.pod(name, "a", stop_after="10s") for name in ("first", "last", "plain")]
    run = simulate(policy, NODES, pods, s.pod("agent", "a", owner="DaemonSet"), s.drain("1m", "a"), duration="5m")
    assert evicted(run) == {name: s.seconds(60 + 10 * i) for i, name in enumerate(("first", "plain", "last", "agent"))}


OPERATED = [s.pod("db", "a", owner="StatefulSet"), s.pdb("db", maxUnavailable=0), s.pod("web", "a")]


def test_the_pdb_of_an_operators_pod_stops_no_drain_and_it_goes_first(simulate):
    assert simulate(s.policy(**DRIFT), NODES, OPERATED, duration="10m").events(Deferred)
    policy = s.policy(podRules=[rule("Cooperate", "db"), rule("Evict", "web", order=-1)], **DRIFT)
    run = simulate(policy, NODES, OPERATED, s.delete("5m", "PodDisruptionBudget", "db"), duration="1h")
    assert blockers(run) == ["cooperate"]
    assert s.minutes(5) <= evicted(run)["db"] < evicted(run)["web"]


def test_an_operators_pod_with_a_later_order_lets_the_others_go_first(simulate):
    policy = s.policy(podRules=[rule("Cooperate", "db", order=1)])
    assert evicted(simulate(policy, NODES, OPERATED, s.drain("1m", "a"), duration="5m")) == {"web": s.minutes(1)}


@pytest.mark.parametrize("reason", [DRIFT, CONSOLIDATE])
def test_a_drain_with_no_hurry_is_cancelled_if_the_operator_does_nothing(simulate, reason):
    run = simulate(s.policy(podRules=[rule("Cooperate", "db")], **reason), NODES, OPERATED, duration="34m")
    [(at, ended)] = run.events(DrainEnded)
    assert (ended.rule, ended.back_off, evicted(run)) == ("cooperate-timeout", s.minutes(5), {})
    assert at == run.times("evict")[0] + s.minutes(30)


def test_any_other_drain_then_lets_the_other_pods_go_and_keeps_its_deadline(simulate):
    policy = s.policy(podRules=[rule("Cooperate", "db", timeout="5m")])
    run = simulate(policy, NODES, OPERATED, s.drain("1m", "a", "1h"), duration="2h")
    assert blockers(run) == ["cooperate", "cooperate-timeout"]
    assert (evicted(run), disruptions(run)["db"]) == ({"web": s.minutes(6)}, ("forced", "db"))


@pytest.mark.parametrize(("event", "kind"), [(WatchLost, "stale-watch"), (WatchUnavailable, "unreadable")])
def test_no_pod_is_evicted_while_its_rule_cannot_be_told(simulate, event, kind):
    policy = s.policy(podRules=[rule("Skip", namespaceSelector={"matchLabels": {"env": "prod"}})])
    pod = s.pod("p", "a", annotations={names.DO_NOT_DISRUPT: "5m"})
    state = simulate(policy, NODES, pod, s.drain("1m", "a"), duration="2m").state
    events = [
        entry.event for entry in engine.step(state, [event(Kind.NAMESPACE, "no")], s.START + s.minutes(9)).entries
    ]
    assert [event.blocker.kind for event in events if isinstance(event, BlockerRaised | Evict)] == [kind]


@pytest.mark.parametrize(("namespace", "deleted"), [("default", []), ("other", ["p"])])
def test_a_pod_that_was_to_be_skipped_is_not_forced_while_its_rule_cannot_be_told(simulate, namespace, deleted):
    selector = {"matchLabels": {names.NAMESPACE_NAME: namespace}}
    pod = s.pod("p", "a", annotations={names.DO_NOT_DISRUPT: "5m"})
    parts = s.policy(podRules=[rule("Skip", namespaceSelector=selector)]), NODES, pod, s.drain("1m", "a", "20m")
    state = simulate(*parts, duration="2m").state
    engine.step(state, [WatchLost(Kind.NAMESPACE, "no")], s.START + s.minutes(3))
    actions = engine.step(state, [], s.START + s.minutes(21) - s.seconds(30)).actions
    assert [action.pod for _, action in actions if action.TYPE == "pod.delete"] == deleted


def test_at_the_deadline_it_is_left_as_its_rule_last_said(simulate):
    skip = rule("Skip", "p", namespaceSelector={"matchLabels": {names.NAMESPACE_NAME: "default"}})
    job = s.pod("job", "a", owner="Job", run_for="5m")
    parts = s.policy(podRules=[skip]), NODES, s.pod("p", "a", annotations={names.DO_NOT_DISRUPT: "5m"}), job
    state = simulate(*parts, s.drain("1m", "a", "20m"), duration="2m").state
    engine.step(state, [WatchLost(Kind.NAMESPACE, "no")], s.START + s.minutes(3))
    fates = [verdicts(state, state.nodes["a"], Context(s.START + s.minutes(at)))[1].fate for at in (20, 21)]
    assert fates == ["waiting", "left"]


@pytest.mark.parametrize(("needs", "evicted_at"), [(2, s.minutes(10)), (0, s.minutes(1))])
def test_a_starting_pod_that_its_pdb_needs_is_given_time(simulate, needs, evicted_at):
    db = s.stateful_set("db", 1, start_after="1h", nodeSelector={names.HOSTNAME: "a"})
    run = simulate(s.policy(), NODES, db, s.pdb("db", minAvailable=needs), s.drain("1m", "a"), duration="20m")
    [(at, _)] = run.events(Evict)
    assert evicted_at <= at < evicted_at + s.seconds(10)
