"""Planted bugs for promise 11, each in a small cluster that meets it, and each caught by the check that is for it."""

import pytest
from msgspec.structs import replace

from drainlog.model import names
from drainlog.rules import node as node_rules
from drainlog.rules.drain import groups, replacements
from drainlog.sim.group_provider import GroupProvider
from drainlog.sim.groups import Groups
from tests import scenario as s
from tests.faults.controller import FaultyController
from tests.faults.promises import Broken
from tests.faults.run import run_seed

CAPI = {"type": "ClusterAPI"}
NODES = [s.node("a", age="3h"), s.node("b", labels={"image": "v2"}), s.pod("p", "a")]
ROLL = [s.policy(provider=CAPI, desiredNode={"matchLabels": {"image": "v2"}}, rollout={"replace": "OneForOne"}), *NODES]
EXPIRY = [s.policy(provider=CAPI, expireAfter="2h"), *NODES]
CALLED_OFF = [*ROLL, s.annotate("15s", "a", {names.HOLD: "true"})]


class SendsTwice(FaultyController):
    def _deliver_request(self, position, action):
        outcome = super()._deliver_request(position, action)
        self._judge.request(position, action, self._api.perform, echo=True)
        return outcome


def forgets_its_launches(patch):
    launch = GroupProvider.launch

    def forgetful(self, action):
        self._launched.clear()
        return launch(self, action)

    patch.setattr(GroupProvider, "launch", forgetful)


def retries_under_a_new_key(patch):
    due = replacements._due

    def rekeyed(visit, wanted):
        tried = [r for r in wanted if visit.launch_attempt(r.key)]
        return due(visit, [replace(r, key=f"{r.key}-again") if r in tried else r for r in wanted])

    patch.setattr(replacements, "_due", rekeyed)


def shrinks_on_every_request(patch):
    terminate = GroupProvider.terminate

    def careless(self, action, node):
        if (machine := self._groups.machine_of(node.uid)).going:
            machine.group.size -= 1
        return terminate(self, action, node)

    patch.setattr(GroupProvider, "terminate", careless)


def lets_the_group_choose(patch):
    remove = Groups.remove
    patch.setattr(
        Groups, "remove", lambda self, machine, shrink: remove(self, [*machine.group.machines.values()][-1], shrink)
    )


def always_shrinks(patch):
    patch.setattr(groups, "shrinks", lambda *_: True)


def never_shrinks(patch):
    patch.setattr(groups, "shrinks", lambda *_: False)


def keeps_what_nobody_waits_for(patch):
    patch.setattr(node_rules, "discard_replacements", lambda *_: [])


@pytest.mark.parametrize(
    ("plant", "parts", "finding"),
    [
        (forgets_its_launches, ROLL, "grew its group twice"),
        (retries_under_a_new_key, ROLL, "its drain had asked only for"),
        (shrinks_on_every_request, ROLL, "shrank its group twice"),
        (lets_the_group_choose, ROLL, "removed a machine that it did not name"),
        (always_shrinks, EXPIRY, "had not grown for it"),
        (never_shrinks, ROLL, "replaces it as well"),
        (keeps_what_nobody_waits_for, CALLED_OFF, "was never given back"),
    ],
)
def test_a_planted_bug_is_caught(monkeypatch, plant, parts, finding):
    world = {"duration": "30m", "launchTime": "5m", "groups": [{"name": "g", "terminateTime": "45s"}]}
    monkeypatch.setattr("tests.faults.run.scenario", lambda random: (parts, world))
    monkeypatch.setattr("tests.faults.run.TROUBLE_ENDS", -s.minutes(10))  # calm from the start
    run_seed(0, crash_at=-1, controller_class=SendsTwice)
    plant(monkeypatch)
    with pytest.raises(Broken, match=f"promise 11: .*{finding}"):
        run_seed(0, crash_at=-1, controller_class=SendsTwice)
