"""Planted bugs for promise 13, each in a small cluster that meets it, and each caught by the check that is for it."""

import re

import pytest

from drainlog.audit import rollouts as reported
from drainlog.model.decisions import Phase, Stage
from drainlog.rules.drain import marks, phases
from drainlog.rules.drain.context import Trigger
from drainlog.rules.start import rollouts
from drainlog.state import shortfalls
from drainlog.state.cluster import State
from tests import scenario as s
from tests.faults import promises
from tests.faults.run import run_seed
from tests.faults.test_harm import cluster, replicas, roll, wants

HELD = cluster(s.pod("db", "a", annotations=s.DO_NOT_DISRUPT), s.drain("5m", "a"))
NO_SUCCESSOR = cluster(s.deployment("web", annotations=s.EVICT), s.apply("2m", s.quota(0)), s.drain("5m", "a"))


def says_drained_at_once(patch):
    patch.setattr(marks, "Phase", type("Phase", (), {**Phase.__members__, "DRAINED": Phase.DRAINING}))


def ends_a_held_drain(patch):
    done = phases.Transition((), Phase.DONE, lambda visit: Trigger("returned") if visit.drain.blockers else None, "")
    patch.setitem(phases._STEPS_DURING, Phase.DRAINING, [done, *phases._STEPS_DURING[Phase.DRAINING]])


def cancels_what_is_given_back(patch):
    steps = [step for step in phases._STEPS_DURING[Phase.DRAINED] if getattr(step, "label", "") != "given back"]
    patch.setitem(phases._STEPS_DURING, Phase.DRAINED, steps)


def overlooks_held_nodes(patch):
    waiting = rollouts.waiting
    patch.setattr(rollouts, "waiting", lambda *given: (each for each in waiting(*given) if not each[0].fact.held))


def waits_for_no_pod(patch):
    patch.setattr(State, "missing_in", lambda *_: {})


def believes_any_row(patch):
    patch.setattr(reported, "stage_of", lambda policy, row, due: Stage(row.stage) if row else Stage.DONE)


def takes_no_pod_for_none_wanted(patch):
    note = shortfalls.note_outage
    patch.setattr(shortfalls, "note_outage", lambda s, name, at: s.index.workloads[name].replicas and note(s, name, at))


def dates_an_outage_late(patch):
    store = shortfalls._set
    patch.setattr(shortfalls, "_set", lambda s, kind, name, since, at: store(s, kind, name, since and since + 9000, at))


PLANTED = [
    (says_drained_at_once, HELD, "drain would exit with 0 while ['db'] run on a"),
    (ends_a_held_drain, HELD, "the drain of a is Done, and has left ['db']"),
    (
        cancels_what_is_given_back,
        cluster(s.drain("5m", "a"), s.drain("9m", "a", None)),
        "the drain of a did all that was asked, and is Cancelled",
    ),
    (
        overlooks_held_nodes,
        roll(*replicas("ab", start_after="2m"), s.annotate("1m", "c", {"drainlog.dev/hold": "true"})),
        "the rollout is Done while ['c'] are old",
    ),
    (
        waits_for_no_pod,
        roll(s.pod("db", "a", start_after="Never"), nodes="a"),
        "the rollout is Done while the pods of ['sim-node-1'] are missing",
    ),
    (
        believes_any_row,
        cluster(wants("5m", "v2"), nodes="a", mode="Guard"),
        "rollout status would exit with 0 while ['a'] are old",
    ),
    (takes_no_pod_for_none_wanted, NO_SUCCESSOR, "deployment/default/web is down, and is not said to be"),
    (dates_an_outage_late, NO_SUCCESSOR, "deployment/default/web had no Ready pod for 5100000 ms, and not for 5091000"),
]


@pytest.mark.parametrize(("plant", "scenario", "finding"), PLANTED, ids=[plant.__name__ for plant, *_ in PLANTED])
def test_a_planted_bug_is_caught(monkeypatch, plant, scenario, finding):
    monkeypatch.setattr("tests.faults.run.scenario", lambda random: scenario)
    run_seed(0, crash_at=-1)
    plant(monkeypatch)
    with pytest.raises(promises.Broken) as caught:
        run_seed(0, crash_at=-1)
    assert str(caught.value) == f"promise 13: {finding}"


def test_each_check_has_a_planted_bug():
    patterns = [re.sub(r"\{.*?\}", ".+", text) for promise, text in promises.checks().values() if promise == "13"]
    assert patterns and [p for p in patterns if not any(re.fullmatch(p, finding) for *_, finding in PLANTED)] == []
