"""The pods that drainlog cannot work without: its database's, and its own last replica."""

import pytest

from drainlog.model import names
from drainlog.model.decisions import DrainStarted
from drainlog.model.inputs import Lifelines
from drainlog.model.rows import DrainStateRow
from drainlog.sim.controller import Controller
from tests import scenario as s
from tests.rules.incidents import blockers

DATABASE = s.pod("pg-0", "a", app="pg", owner="StatefulSet", cpu=2)
TOO_SMALL, ROOMY = s.node("b", None, cpu=1), s.node("b", None, cpu=8)


@pytest.fixture(autouse=True)
def installed(monkeypatch):
    def start(controller, real=Controller._start):
        real(controller)
        controller._inbox.insert(1, Lifelines(("default/pg-0",), ("deployment/default/drainlog",)))

    monkeypatch.setattr(Controller, "_start", start)


def sent_away(run):
    return [(request.action, request.pod.removeprefix("default/")) for request in run.actions() if request.pod]


def held(run):
    return [(kind, pod) for kind, pod, _, until in blockers(run) if until is None]


def test_the_database_goes_once_every_other_pod_is_back(simulate):
    others = s.pod("web", "a", start_after="2m"), s.pod("job", "a", owner="Job", run_for="2m")
    run = simulate(s.node("a"), ROOMY, DATABASE, *others, s.drain("1m", "a"), duration="10m")
    assert sent_away(run) == [("evict", "web"), ("announce", "pg-0"), ("evict", "pg-0")]
    assert run.times("evict", pod="pg-0")[0] > s.minutes(3)
    assert [row.phase for row in run.rows(DrainStateRow)] == ["Drained"]


@pytest.mark.parametrize("annotations", [None, s.EVICT, s.DO_NOT_DISRUPT, {names.ON_DRAIN: "Cooperate"}])
def test_no_deadline_takes_the_database_or_its_nodes_daemons_until_it_has_room(simulate, annotations):
    database = s.pod("pg-0", "a", app="pg", owner="StatefulSet", cpu=2, annotations=annotations)
    parts = s.node("a"), TOO_SMALL, database, s.pod("cni", "a", owner="DaemonSet"), s.drain("1m", "a", "5m")
    run = simulate(*parts, duration="1h")
    assert (sent_away(run), held(run)) == ([], [("lifeline", "pg-0")])

    run = simulate(*parts, s.apply("1h", s.node("c", None)), duration="2h")
    assert [pod.node for pod in run.pods.values() if pod.labels["app"] == "pg"] == ["c"]


@pytest.mark.parametrize(
    "database",
    [
        [s.pod("pg-0", "a", owner="StatefulSet", claim="data"), *s.local_volume()],
        [s.pod("pg-0", "a", owner="StatefulSet", nodeSelector={names.HOSTNAME: "a"})],
        [s.pod("pg-0", "a", owner=None, annotations=s.EVICT)],
    ],
    ids=["local volume", "selector", "no owner"],
)
def test_maintenance_does_not_take_a_database_that_could_not_come_back(simulate, database):
    request = s.annotate("1m", "a", {names.MAINTENANCE: "5m"})
    run = simulate(s.policy(), s.node("a"), ROOMY, database, request, duration="1h")
    assert (sent_away(run), held(run)) == ([], [("lifeline", "pg-0")])


def test_at_a_deadline_the_database_is_still_the_last_to_go(simulate):
    stubborn = s.pod("web", "a", annotations=s.DO_NOT_DISRUPT, grace=5, start_after="Never")
    run = simulate(s.node("a"), ROOMY, DATABASE, stubborn, s.drain("1m", "a", "5m"), duration="30m")
    assert [name for action, name in sent_away(run) if action != "announce"] == ["web", "pg-0"]


def test_the_database_never_gets_a_second_pod(simulate):
    run = simulate(s.node("a"), ROOMY, s.pod("pg-0", "a", owner="Deployment"), s.drain("1m", "a"), duration="5m")
    assert sent_away(run) == [("announce", "pg-0"), ("evict", "pg-0")]


def test_a_machine_that_is_being_taken_away_gives_up_the_database_too(simulate):
    notice = s.patch("1m", "Node", "a", spec={"taints": [{"key": names.SPOT_TAINT, "effect": "NoSchedule"}]})
    parts = s.policy(interruption={}), s.node("a"), TOO_SMALL, DATABASE, s.pod("web", "a"), notice
    run = simulate(*parts, duration="5m")
    assert [name for action, name in sent_away(run) if action == "evict"] == ["web", "pg-0"]


def replica(number, on, **options):
    return s.pod(f"drainlog-{number}", on, app="drainlog", owner="Deployment", cpu=2, **options)


@pytest.mark.parametrize("annotations", [None, s.EVICT])
def test_the_last_replica_stays_past_the_deadline_if_it_has_nowhere_to_go(simulate, annotations):
    replicas = [replica(number, "a", annotations=annotations) for number in (1, 2)]
    run = simulate(s.node("a"), TOO_SMALL, replicas, s.drain("1m", "a", "5m"), duration="1h")
    assert any(pod.node == "a" and pod.ready for pod in run.pods.values())
    assert "lifeline" in dict(held(run))


def test_the_last_replica_is_not_forced_while_its_second_pod_is_not_ready(simulate):
    run = simulate(s.node("a"), ROOMY, replica(1, "a", start_after="Never"), s.drain("1m", "a", "5m"), duration="1h")
    assert {action for action, _ in sent_away(run)} == {"surge", "unsurge"}


def test_replicas_on_one_node_go_in_turn_and_before_the_database(simulate):
    replicas = [replica(number, "a", annotations=s.EVICT, start_after="1m") for number in (1, 2)]
    run = simulate(s.node("a", cpu=8), ROOMY, DATABASE, replicas, s.drain("1m", "a"), duration="10m")
    first, second, database = run.actions("evict")
    assert (second.at - first.at > s.minutes(1), database.at - second.at > s.minutes(1)) == (True, True)
    assert database.pod == "default/pg-0"


def test_a_replica_is_like_any_pod_while_another_is_ready_elsewhere(simulate):
    parts = s.node("a"), ROOMY, replica(1, "a"), replica(2, "b"), s.pod("held", "a", annotations=s.DO_NOT_DISRUPT)
    assert sent_away(simulate(*parts, s.drain("1m", "a"), duration="5m")) == [("evict", "drainlog-1")]


@pytest.mark.parametrize(
    "others",
    [
        [s.node("b", None), s.drain("70s", "b", "5m")],
        [
            s.node("b", None, cpu=2),
            s.node("c", None, cpu=2),
            s.pod("web", "c", cpu=2, annotations=s.DO_NOT_DISRUPT, grace=1),
            s.drain("1m", "c", "15s"),
        ],
    ],
    ids=["its destination is asked for", "another pod falls due"],
)
def test_no_other_drain_takes_the_room_while_the_database_moves(simulate, others):
    run = simulate(s.node("a"), DATABASE, s.drain("1m", "a"), others, duration="10m")
    assert [pod.node for pod in run.pods.values() if pod.labels["app"] == "pg"] == ["b"]
    assert any(run.events(DrainStarted)[1:])


@pytest.mark.parametrize(("terminate", "blocked"), [(True, [("lifeline", "pg-0")]), (False, [])])
def test_a_database_that_drains_skip_does_not_go_with_its_machine_unless_it_has_room(simulate, terminate, blocked):
    database = s.pod("pg-0", "a", app="pg", owner="StatefulSet", cpu=2, labels={names.CLUSTER_API_DRAIN: "skip"})
    parts = s.policy(), s.node("a"), database, s.drain("1m", "a", "5m", terminate)
    run = simulate(*parts, TOO_SMALL, duration="1h")
    assert ("a" in run.nodes, sent_away(run), held(run)) == (True, [], blocked)
    assert ("a" in simulate(*parts, ROOMY, duration="1h").nodes) is not terminate
