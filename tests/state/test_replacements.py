from drainlog.model.rows import PodDisruptionRow
from tests.scenario import EVICT, apply, deployment, drain, node


def test_replacement_that_is_itself_evicted_before_it_is_ready_stays_on_record(simulate):
    slow = {"start_after": "10m", "annotations": EVICT}
    steps = drain("15m", "a"), drain("16m", "b"), apply("30m", deployment("web", 2, **slow))
    run = simulate(node("a"), node("b"), node("c"), deployment("web", **slow), *steps)

    first, second = run.rows(PodDisruptionRow)
    assert (first.replacement_pod, first.replacement_node, first.replacement_ready_at) == (second.pod, "b", None)
    assert second.replacement_node == "c"
