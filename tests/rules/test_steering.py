"""Successors are sent to their planned nodes, and one that lands elsewhere strands no other."""

from drainlog.model import names
from drainlog.model.rows import PodDisruptionRow
from tests.planner.pools import ANY_NUMBER, consolidating, loaded, removed


def landings(run):
    return [(row.planned_node, row.replacement_node) for row in run.rows(PodDisruptionRow)]


def test_each_successor_is_steered_to_its_planned_node(simulate):
    pool = loaded("a", 1, 0.5, cpu=4), loaded("b", 2, cpu=4), loaded("c", 3, cpu=4)
    run = simulate(consolidating(**ANY_NUMBER), *pool, steering=True, duration="10m")
    steered = [
        (pod.annotations[names.STEERED_TO], pod.node)
        for pod in run.pods.values()
        if names.STEERED_TO in pod.annotations
    ]
    assert removed(run) and steered and sorted(steered) == sorted(landings(run))
    assert all(planned == reached for planned, reached in steered)
    assert run.state.steers and not run.state.stored.steering.in_flight
