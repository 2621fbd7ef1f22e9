"""Replacements reach the scheduler in no set order, so a packing must not depend on one."""

import pytest

from drainlog.fit.layout import Layout
from drainlog.fit.ranking import Ranking
from drainlog.model import names
from drainlog.model.facts import NodeFact, PodFact
from drainlog.model.scheduling import Needs, PodTerm, Requirement, Spread

DB = (Requirement("app", "In", ("db",)),)
ONLY_FITS_ON_A = {
    "anti-affinity": {"anti_affinity": (PodTerm(names.HOSTNAME, DB),)},
    "spread": {"spread": (Spread(names.ZONE, 1, DB),)},
    "selector": {"node_selector": {names.ZONE: "a"}},
}


def pod(name, cpu, node="", app="web", **needs):
    return PodFact(name, name, "default", 0, node=node, labels={"app": app}, needs=Needs({"cpu": cpu}, **needs))


def rehouse(room, needs):
    layout = Layout()
    nodes = [
        NodeFact(name, name, 0, labels={names.HOSTNAME: name, names.ZONE: name}, allocatable={"cpu": room, "pods": 9})
        for name in "ab"
    ]
    for fact in (*nodes, pod("resident", 50, "a"), pod("peer", 0, "b", app="db")):
        layout.add(fact)
    movers = [pod("large", 700), pod("picky", 500, app="db", **needs), pod("small", 100)]
    return Ranking(layout, nodes, (names.ZONE,)).rehouse(movers)


@pytest.mark.parametrize("needs", ONLY_FITS_ON_A.values(), ids=ONLY_FITS_ON_A)
def test_a_pod_with_one_possible_home_must_find_it_even_if_it_comes_last(needs):
    blocker = rehouse(1000, needs)
    assert blocker and (blocker.kind, blocker.pod) == ("tight", "picky")
    assert rehouse(1400, needs) is None
