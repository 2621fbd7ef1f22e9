"""The work to start a roll grows with the cluster, and no faster. It is counted, not timed."""

from collections import Counter
from unittest.mock import patch

from msgspec.structs import replace

from drainlog import engine
from drainlog.model.decisions import Deferred, DrainStarted
from drainlog.model.facts import PdbFact, PodFact
from drainlog.model.scheduling import Requirement
from drainlog.scheduling.snapshot import ClusterSnapshot
from drainlog.state import pdbs
from tests import scenario as s

NEW_IMAGE = {"matchLabels": {"image": "new"}}


def calls(owner, name):
    return patch.object(owner, name, autospec=True, side_effect=getattr(owner, name))


def roll(simulate, size, **more):
    nodes = [s.node(f"n{n}") for n in range(size)]
    pods = [s.pod(f"p{n}", f"n{n % size}", cpu="100m") for n in range(3 * size)]
    return simulate(s.policy(desiredNode=NEW_IMAGE, budgets=[{"nodes": "20%"}], **more), nodes, pods, duration="6s")


def test_a_start_does_not_place_the_pods_of_all_open_drains_again(simulate):
    def placements(size):
        with calls(ClusterSnapshot, "move") as move:
            assert len(roll(simulate, size).events(DrainStarted)) == size // 5
        return move.call_count

    assert placements(200) <= 5 * placements(50)


def helm(number):
    return {"app.kubernetes.io/component": "server", "app.kubernetes.io/instance": f"release-{number}"}


def helm_pdb(number):
    return PdbFact(
        f"pdb-{number}", "pdb", "default", tuple(Requirement(k, "In", (v,)) for k, v in helm(number).items())
    )


def test_pdbs_and_pods_that_share_a_label_are_not_all_tried_on_each_other():
    index, pods = pdbs.PdbIndex(), pdbs.PodsByLabel()
    for number in range(300):
        index.add(helm_pdb(number))
        pods.put(pod := PodFact(f"pod-{number}", "pod", "default", 0, labels=helm(number)))
    with calls(pdbs, "selects") as tried:
        assert index.selecting(pod) == [helm_pdb(299)]
        assert pods.selected_by(helm_pdb(7)) == ["pod-7"]
    assert tried.call_count <= 4


def test_an_edit_that_changes_no_row_of_a_node_writes_none(simulate):
    state = simulate(s.policy(expireAfter="30d"), s.node("a"), duration="1m").state
    [policy] = [fact for facts in state.facts.values() for fact in facts.values() if hasattr(fact, "settings")]

    def tables(**fields):
        edited = replace(policy, settings=replace(policy.settings, **fields))
        return {row.TABLE for row in engine.step(state, [edited], state.stored.now + 1).rows}

    assert tables(termination_grace_period=s.hours(1)) == {"policy_history"}
    assert "node_activity" in tables(expire_after=s.hours(999))


def test_a_flapping_node_does_not_rewrite_the_deferrals_of_its_whole_pool(simulate):
    """While it is down the budget stops the others, and while it is up their pods have no room."""
    full = [part for n in range(10) for part in (s.node(f"n{n}"), s.pod(f"p{n}", f"n{n}", cpu="3"))]
    flaps = [
        s.patch(f"{10 * n}s", "Node", "flaps", status={"conditions": [{"type": "Ready", "status": str(n % 2 == 0)}]})
        for n in range(1, 181)
    ]
    rules = s.policy(desiredNode=NEW_IMAGE, budgets=[{"nodes": 1}])
    run = simulate(rules, full, s.node("flaps", labels={"image": "new"}, cpu=1), flaps, duration="1h")
    assert max(Counter(event.node for _, event in run.events(Deferred)).values()) <= 16
    assert {node.deferral.kind for node in run.state.nodes.values() if node.deferral} == {"no-room"}
