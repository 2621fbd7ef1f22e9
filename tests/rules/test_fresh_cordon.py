"""A cordon that was lifted stops a forced delete, even before the watch shows that."""

from msgspec.structs import replace

from drainlog.rules.contradictions import node_differs
from tests import scenario as s


def test_a_lifted_cordon_contradicts_the_log(simulate):
    run = simulate(s.policy(), s.node("a"), s.pod("p", "a", annotations=s.DO_NOT_DISRUPT), s.drain("1m", "a", "5m"))
    [delete], node = run.actions("delete"), run.nodes["a"]
    assert node_differs(run.state, delete.decision, node) is None
    assert node_differs(run.state, delete.decision, replace(node, unschedulable=False)) == "the node was uncordoned"
