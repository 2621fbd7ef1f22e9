"""A packing may depend on the order of its pods, since a drain evicts them in that order."""

import pytest

from drainlog.model import names
from drainlog.model.facts import NodeFact, PodFact
from drainlog.model.scheduling import PodTerm, Requirement, SchedulingConstraints, Spread
from drainlog.scheduling.ranking import Ranking
from drainlog.scheduling.snapshot import ClusterSnapshot

DB = (Requirement("app", "In", ("db",)),)
ONLY_FITS_ON_A = {
    "anti-affinity": {"anti_affinity": (PodTerm(names.HOSTNAME, DB),)},
    "spread": {"spread": (Spread(names.ZONE, 1, DB),)},
    "selector": {"node_selector": {names.ZONE: "a"}},
}


def pod(name, cpu, node="", app="web", **needs):
    return PodFact(
        name, name, "default", 0, node=node, labels={"app": app}, needs=SchedulingConstraints({"cpu": cpu}, **needs)
    )


def reschedule(room, needs):
    snapshot = ClusterSnapshot()
    nodes = [
        NodeFact(name, name, 0, labels={names.HOSTNAME: name, names.ZONE: name}, allocatable={"cpu": room, "pods": 9})
        for name in "ab"
    ]
    for fact in (*nodes, pod("resident", 50, "a"), pod("peer", 0, "b", app="db")):
        snapshot.add(fact)
    movers = [pod("large", 700), pod("picky", 500, app="db", **needs), pod("small", 100)]
    return Ranking(snapshot, nodes, (names.ZONE,)).reschedule(movers)


@pytest.mark.parametrize("needs", ONLY_FITS_ON_A.values(), ids=ONLY_FITS_ON_A)
def test_one_order_in_which_the_pods_fit_is_enough(needs):
    assert reschedule(1000, needs) is None
    assert reschedule(700, needs) is None
    assert reschedule(699, needs).kind == "no-room"
