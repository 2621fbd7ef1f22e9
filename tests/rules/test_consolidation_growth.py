"""A cluster that is growing has not undone anything, and must not put consolidation off for hours."""

from drainlog.model.decisions import BreakerSet
from tests.scenario import apply, minutes, node, offering, pod, policy


def test_nodes_that_new_pods_asked_for_do_not_lengthen_the_rest(simulate):
    jobs = [apply(f"{at}m", pod(f"job{at}", cpu="3", owner="Job", run_for="1m")) for at in (3, 18, 33)]
    small = [apply(f"{at}m10s", pod(f"web{at}", cpu="10m")) for at in (5, 20, 35)]
    cluster = [node("a"), node("b"), pod("one", "a", cpu="1"), pod("two", "b", cpu="1")]
    run = simulate(policy(consolidateAfter="30s", offerings=[offering()]), cluster, jobs, small, autoscale=True)
    rests = [event.until - run.start - at for at, event in run.events(BreakerSet) if event.on]
    assert rests == [minutes(10)] * 3
