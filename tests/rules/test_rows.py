"""What the tables say about a drain and about a node's activity."""

import pytest

from drainlog.model.rows import DecisionRow, DrainRow, DrainStateRow, NodeActivityRow, PodDisruptionRow
from tests.rules.incidents import SPARE, expiring, guarded
from tests.scenario import (
    annotate,
    apply,
    daemon_set,
    delete,
    deployment,
    minutes,
    node,
    node_claim,
    patch,
    pod,
    policy,
    seconds,
    stop_controller,
)


def test_moved_pod_can_be_explained_after_it_and_its_node_are_gone(simulate):  # karpenter#2022
    web = deployment("web", start_after="20s")
    run = simulate(policy(expireAfter="10m", terminationGracePeriod="1h"), node("a"), web, apply("1m", SPARE))
    [drain], [moved] = run.rows(DrainRow), run.rows(PodDisruptionRow)
    assert (drain.node, drain.policy, drain.reason, drain.actor, drain.phase) == (
        "a",
        "web",
        "Expired",
        "drainlog",
        "Done",
    )
    times = (drain.started_at, drain.deadline, drain.ended_at, moved.at, moved.replacement_ready_at)
    assert [at - run.start for at in times] == [minutes(10), minutes(70), seconds(655), seconds(625), seconds(620)]
    assert (moved.disruption_id, moved.workload, moved.method) == (drain.id, "deployment/default/web", "evicted")
    assert moved.replacement_node == "spare"
    [start] = [row for row in run.rows(DecisionRow) if row.position == drain.id]
    assert start.evidence.items() >= {"expireAfter": "10m", "budget": "10%", "limit": 1}.items()
    assert run.rows(DrainStateRow) == []
    assert [row.node for row in run.rows(NodeActivityRow)] == ["spare"]


def test_pod_that_someone_else_deletes_during_a_drain_is_not_put_down_to_drainlog(simulate):
    [row] = simulate(expiring(), guarded(), delete("20m", "Pod", "api")).rows(PodDisruptionRow)
    assert (row.method, row.actor, row.overrode) == ("deleted", "unknown", None)


BARE = pod("job", "a", owner=None, stop_after="Never")


@pytest.mark.parametrize(
    ("parts", "at"),
    [
        ([], -3600),
        ([apply("5m", daemon_set("logs"))], -3600),
        ([apply("5m", BARE), apply("5m3s", pod("next", "a"))], 303),
        ([BARE, delete("7m", "Pod", "job")], 420),
        ([BARE, delete("7m", "Pod", "job", gracePeriodSeconds=0)], 420),
        ([pod("job", "a", owner=None, run_for="9m")], 540),
        ([apply("5m", BARE), annotate("9m", "job", {"karpenter.sh/do-not-disrupt": "true"}, kind="Pod")], 300),
        ([apply("5m", BARE), stop_controller("20m", "1m")], 300),
        ([stop_controller("1m", "20m"), apply("5m", BARE)], 300),
        ([BARE, stop_controller("1m", "20m"), delete("7m", "Pod", "job")], 420),
        ([pod("job", "a", owner=None, run_for="9m"), stop_controller("1m", "20m")], 540),
    ],
)
def test_last_pod_event_time_is_exact(simulate, parts, at):
    run = simulate(policy(consolidateAfter="3h", consolidationGracePeriod="4h"), node("a", age="1h"), parts)
    [row] = run.rows(NodeActivityRow)
    assert row.last_pod_event_time - run.start == seconds(at)
    assert row.consolidatable_at == row.last_pod_event_time + minutes(240)


@pytest.mark.parametrize(("reason", "saving"), [("Empty", 250_000), ("Drifted", None)])
def test_karpenters_drain_saves_the_price_of_a_node_that_turns_out_to_be_empty(simulate, reason, saving):
    priced = node("a", annotations={"drainlog.dev/hourly-price": "0.25"})
    taint = patch("1m", "Node", "a", spec={"taints": [{"key": "karpenter.sh/disrupted", "effect": "NoSchedule"}]})
    cause = [{"type": "DisruptionReason", "status": "True", "reason": reason}]
    told = patch("62s", "NodeClaim", "c", status={"conditions": cause})
    [row] = simulate(priced, node_claim("c", "a"), taint, told, duration="2m").rows(DrainRow)
    assert (row.reason, row.hourly_saving) == (reason, saving)
