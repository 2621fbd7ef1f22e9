"""The consolidation examples give the results that their comments promise."""

from drainlog.manifests.files import iter_documents
from drainlog.model import names
from tests.planner.pools import moves, removed
from tests.scenario import EXAMPLES, seconds

GRACE_PERIOD = "consolidation-grace-period.yaml"


def test_grace_period_waits_until_the_destination_has_been_quiet(simulate):
    run = simulate(GRACE_PERIOD)
    assert run.times("taint", node="small") == [min(run.times())] == [seconds(9 * 60 + 15)]
    assert (removed(run), moves(run)) == (["small"], [("light", "small", "busy")])


def test_without_the_grace_period_the_node_goes_at_once(simulate):
    manifests = [document.body for document in iter_documents(EXAMPLES / GRACE_PERIOD)]
    del manifests[1]["spec"]["consolidationGracePeriod"]
    assert simulate(manifests).times("taint", node="small") == [seconds(45)]


def test_churn_without_the_brakes(simulate):
    run = simulate("churn/workload.yaml", "churn/no-brakes.yaml")
    assert [workload for workload, _, _ in moves(run)] == ["web"] * 12
    assert [node.labels[names.INSTANCE_TYPE] for node in run.nodes.values()] == ["small"]


def test_no_churn_with_the_brakes(simulate):
    run = simulate("churn/workload.yaml", "churn/brakes.yaml")
    assert (moves(run), list(run.nodes), len(removed(run))) == ([], ["first"], 6)
