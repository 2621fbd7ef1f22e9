"""A draining node is cordoned, and drainlog lifts only its own cordon."""

from drainlog.model import names
from drainlog.model.actions import SetMarks
from drainlog.model.decisions import DrainEnded, Mark, Phase, PhaseChanged
from tests import scenario as s

HELD = [s.node("a"), s.node("b"), s.pod("db", "a", annotations=s.DO_NOT_DISRUPT), s.drain("1m", "a")]


def uncordon(at):
    return s.patch(at, "Node", "a", spec={"unschedulable": False})


def ends(run):
    return [event.rule for _, event in run.events(DrainEnded)]


def test_a_draining_node_is_cordoned_until_the_drain_is_withdrawn(simulate):
    assert simulate(HELD, duration="2m").nodes["a"].unschedulable
    node = simulate(HELD, s.annotate("5m", "a", {names.DRAIN: None}), duration="6m").nodes["a"]
    assert (node.unschedulable, node.annotations, node.taints) == (False, {}, ())


def test_the_cordon_comes_only_once_preparing_is_over(simulate):
    run = simulate(
        s.policy(desiredNode={"matchLabels": {"image": "new"}}), s.node("a"), s.node("b", None), duration="1m"
    )
    [draining] = [at for at, event in run.events(PhaseChanged) if event.phase is Phase.DRAINING]
    assert [at for at, event in run.events(SetMarks) if Mark.CORDON in event.add] == [draining]
    assert draining > 0


def test_a_policy_can_turn_it_off_also_in_a_running_drain(simulate):
    assert not simulate(s.policy(cordon=False), HELD, duration="2m").nodes["a"].unschedulable
    run = simulate(s.policy(), HELD, s.apply("2m", s.policy(cordon=False)), duration="3m")
    assert (run.nodes["a"].unschedulable, ends(run)) == (False, [])
    run = simulate(s.policy(), HELD, s.apply("2m", s.policy(cordon=False)), s.apply("3m", s.policy()), duration="4m")
    assert (run.nodes["a"].unschedulable, ends(run)) == (True, [])


def test_lifting_it_cancels_the_drain_and_the_standing_request_does_not_put_it_back(simulate):
    run = simulate(HELD, uncordon("2m"), duration="1h")
    node = run.nodes["a"]
    assert (ends(run), node.unschedulable, node.taints) == (["uncordoned"], False, ())
    assert names.OWNS_CORDON not in node.annotations


def test_lifting_it_while_drainlog_is_down_cancels_the_drain_too(simulate):
    run = simulate(HELD, s.stop_controller("2m", "5m"), uncordon("3m"), duration="1h")
    assert (ends(run), run.nodes["a"].unschedulable) == (["uncordoned"], False)


def test_another_cordon_outlasts_the_drain(simulate):
    theirs = s.patch("30s", "Node", "a", spec={"unschedulable": True})
    run = simulate(HELD, theirs, s.annotate("5m", "a", {names.DRAIN: None}), duration="6m")
    assert (ends(run), run.nodes["a"].unschedulable) == (["withdrawn"], True)


def test_a_leftover_annotation_neither_cancels_a_drain_nor_passes_for_its_cordon(simulate):
    run = simulate(s.node("a", annotations={names.OWNS_CORDON: "true", names.DRAIN: "true"}), duration="1m")
    assert (ends(run), run.nodes["a"].unschedulable) == ([], True)
