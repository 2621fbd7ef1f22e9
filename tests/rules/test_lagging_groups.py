"""A provider whose reads lag its writes, and whose terminations have no token."""

import pytest

from drainlog.model.actions import CheckGroup, Discard, Launch, Terminate
from drainlog.model.decisions import DrainEnded
from drainlog.model.inputs import Group, Outcome, Result
from drainlog.sim.api import Api
from drainlog.sim.controller import Controller
from tests.scenario import annotate, apply, drain, minutes, node, policy, seconds, stop_controller

AWS = {"provider": {"type": "AWSAutoScaling"}}
NEW = "aws:///z/i-2"
NO_ANSWER = Outcome(Result.ERROR, message="no answer")
FOUND = Outcome(Result.REFUSED, cause="provider", provider_id=NEW)
ROLL = [
    policy(**AWS, desiredNode={"matchLabels": {"image": "v2"}}, rollout={"replace": "OneForOne"}),
    node("a", providerID="aws:///z/i-1"),
    annotate("20s", "a", {"drainlog.dev/hold": "true"}),
]


@pytest.fixture
def answers(monkeypatch):
    """By type of action, the provider's answers in order. The last is repeated, and none changes the cluster."""

    def scripted(api, action):
        if not (script := answers.get(type(action))):
            return perform(api, action)
        return script.pop(0) if len(script) > 1 else script[0]

    answers, perform = {CheckGroup: [Outcome(Result.OK, group=Group("web", 1))]}, Api.perform
    monkeypatch.setattr(Api, "perform", scripted)
    return answers


def times(run, action):
    return [at for at, _ in run.events(action)]


@pytest.mark.parametrize(("first", "wait"), [(NO_ANSWER, 10), (Outcome(Result.REFUSED, cause="no-group"), 1)])
def test_a_termination_that_may_have_happened_is_repeated_only_once_a_read_would_show_it(
    simulate, answers, first, wait
):
    answers[Terminate] = [first, Outcome(Result.OK)]
    run = simulate(policy(**AWS), node("a"), drain("1s", "a", terminate=True), duration="2m")
    once, again = times(run, Terminate)
    assert again - once == seconds(wait)


def test_after_a_crash_that_wait_counts_from_the_restart(simulate, answers, monkeypatch):
    def crashing(controller):
        turn(controller)
        if not crashes and any(isinstance(action, Terminate) for action in controller.state.pending.values()):
            crashes.append(controller.stop(minutes(1)))

    answers[Terminate], turn, crashes = [Outcome(Result.OK)], Controller.turn, []
    monkeypatch.setattr(Controller, "turn", crashing)
    run = simulate(policy(**AWS), node("a"), drain("1s", "a", terminate=True), duration="3m")
    once, again = times(run, Terminate)
    assert again - once == minutes(1) + seconds(10)


def test_a_launch_in_doubt_is_looked_for_only_once_it_would_be_listed_and_then_removed_by_its_id(simulate, answers):
    answers |= {Launch: [NO_ANSWER], Discard: [FOUND, Outcome(Result.OK)]}
    run = simulate(ROLL, duration="5m")
    [cancelled] = times(run, DrainEnded)
    (looked, first), (_, second) = run.events(Discard)
    assert (looked - cancelled, first.provider_id, second.provider_id) == (seconds(30), "", NEW)
    assert run.state.stored.machines.launches == {}


def test_a_machine_that_joined_unrecognised_is_not_discarded(simulate, answers):
    answers |= {Launch: [NO_ANSWER], Discard: [FOUND, Outcome(Result.OK)]}
    joins = apply("1m", node("new", labels={"image": "v2"}, providerID=NEW))
    run = simulate(ROLL, stop_controller("30s", "5m"), joins, duration="10m")
    assert [action.provider_id for _, action in run.events(Discard)] == [""]
