"""The score by which pods are placed, and the routine that places them in any order of nodes."""

import pytest

from drainlog.model.facts import NodeFact, PodFact
from drainlog.model.scheduling import PodTerm, SchedulingConstraints
from drainlog.scheduling.placing import allocation, place

NODE = NodeFact("a", "a", 0)
FIRST, HUGE, LAST = (PodFact(name, name, "default", 0) for name in ("first", "huge", "last"))
FOLLOWER = PodFact("follower", "follower", "default", 0, needs=SchedulingConstraints(affinity=(PodTerm("zone", ()),)))


def test_the_score_weighs_cpu_and_memory_alike():
    room = {"cpu": 4000, "memory": 16}
    assert (
        allocation({"cpu": 1000, "memory": 8}, room)
        == allocation({"cpu": 3000}, room)
        > allocation({"cpu": 2999}, room)
    )
    assert allocation({}, {}) == 0


@pytest.mark.parametrize(
    ("all_or_none", "placed"), [(False, ["first", "last", "follower"]), (True, ["first"])], ids=["most", "all"]
)
def test_a_pod_that_needs_a_neighbour_is_retried_unless_another_has_ended_the_attempt(all_or_none, placed):
    there = []

    def choose(pod):
        return None if pod is HUGE or (pod is FOLLOWER and not there) else NODE

    packing = place([FOLLOWER, FIRST, HUGE, LAST], choose, lambda pod, _: there.append(pod.name), all_or_none)
    assert (there, list(packing.placed), packing.left) == (placed, placed, [HUGE])
