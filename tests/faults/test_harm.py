"""Planted bugs for promise 12, each in a small cluster that meets it, and each caught by the check that is for it."""

import ast
import re
from pathlib import Path

import pytest

from drainlog.model.facts import PodFact
from drainlog.rules import machine, missing, node, table
from drainlog.rules.drain import emptying
from drainlog.rules.limits import allowed
from drainlog.rules.pods import force, last_resort, replica
from drainlog.rules.pods.fate import Fate
from drainlog.state import missing as missing_pods
from drainlog.state.cluster import State
from tests import scenario as s
from tests.faults import harm, pod_rules, promises, truth
from tests.faults.hostile import BAD_IMAGE, Goal, Patching, image
from tests.faults.run import run_seed


def cluster(*parts, nodes="abc", goal=None, actors=(), duration="90m", **spec):
    machines = [s.node(name, age="1h", labels={"image": "v1"}) for name in nodes]
    return [s.policy(**spec), *machines, *parts], {"duration": duration, "goal": goal, "actors": actors}


def roll(*parts, **options):
    return cluster(*parts, wants("5m", "v2"), offerings=[s.offering()], **options)


def wants(at, version):
    return s.patch(at, "DisruptionPolicy", "web", spec=image(version))


def replicas(nodes, **options):
    return [s.pod(f"web-{n}", name, app="web", owner="Deployment", **options) for n, name in enumerate(nodes)]


DRAIN = s.drain("5m", "a", terminate=True)
STUCK_PAIR = [s.stateful_set("db", 2), s.pdb("db", maxUnavailable=0)]
TOLERANT = replicas("a", tolerations=[{"operator": "Exists"}])
DOOMED = [s.deployment("web", 3, cpu="3", annotations=BAD_IMAGE, strategy={"maxUnavailable": 2})]
NEVER_AGAIN = [*replicas("ab", start_after="Never"), s.pdb("web", minAvailable=2)]
TWO_AT_ONCE = {"budgets": [{"nodes": "2"}], "maxDisrupted": 2, "terminationGracePeriod": "15m"}
PATCHED = cluster(s.daemon_set("cni", annotations=BAD_IMAGE), actors=[Patching([(300, "v2")])])
ONE_EXPIRES = cluster(
    s.node("b", labels={"image": "v2"}),
    s.deployment("web", 2, cpu="3"),
    nodes="a",
    duration="30m",
    expireAfter="65m",
    offerings=[s.offering(labels={"image": "v2"})],
    goal=Goal("v2", back=False),
)


def leaves_tolerating_pods_to_die(patch):
    patch.setattr(PodFact, "left_by_drains", PodFact.tolerates_drain)


def evicts_whatever_is_left(patch):
    patch.setattr(replica.Replica, "fate", lambda self, pdbs: (Fate.EVICT, None))


def announces_nothing(patch):
    patch.setattr(replica.Replica, "_announced", lambda *_: True)


def trusts_a_pod_at_once(patch):
    patch.setattr(State, "unsettled", lambda *_: set())


def keeps_only_one_pod(patch):
    patch.setattr(replica.Replica, "_can_spare", lambda *_: True)


def looks_for_no_room(patch):
    patch.setattr(emptying.successors, "homeless", lambda *_: set())


def hides_the_pdb(patch):
    patch.setattr(force, "_overrides", lambda *_: ())


def strikes_again(patch):
    patch.setattr(last_resort, "_earlier_blow", lambda *_: None)


def overlooks_local_volumes(patch):
    patch.setattr(machine, "local_volume", lambda *_: None)


def forgets_missing_pods(patch):
    patch.setattr(allowed._Count, "_lingering", set())


def forgets_daemons(patch):
    patch.setattr(missing_pods, "node_returned", lambda *_: None)


def never_goes_back(patch):
    patch.setattr(node, "going_back", lambda *_: None)


def sees_no_pod_come_back(patch):
    patch.setattr(missing, "_ready", lambda *_: 0)


def expires_with_no_launch(patch):
    patch.setattr(table, "REPLACED", table.EXPIRED)


PLANTED = [
    (leaves_tolerating_pods_to_die, cluster(*TOLERANT, DRAIN), "node.terminate left web with 0 Ready pods, and not 1"),
    (evicts_whatever_is_left, cluster(*replicas("a"), DRAIN), "evicting web-0 left web with no Ready pod"),
    (announces_nothing, cluster(s.stateful_set("db"), DRAIN), "the outage of db was not announced"),
    (
        trusts_a_pod_at_once,
        cluster(*replicas("a", start_after="9s"), DRAIN),
        "web relies on a pod that has been Ready for 0 ms",
    ),
    (
        keeps_only_one_pod,
        cluster(*replicas("aab", start_after="9s"), DRAIN),
        "evicting web-1 left web 2 pods short, not 1",
    ),
    (
        looks_for_no_room,
        cluster(s.stateful_set("db"), DRAIN, nodes="a"),
        "db-0 is to be evicted, and its successor has no room",
    ),
    (
        hides_the_pdb,
        cluster(*STUCK_PAIR, s.drain("5m", "a", "2m")),
        "deleting db-0 took db below its PDB, and did not say so",
    ),
    (strikes_again, roll(*NEVER_AGAIN, **TWO_AT_ONCE), "web-1 was forced while ['web-0'] were missing"),
    (overlooks_local_volumes, roll(*s.local_volume("a")), "a was terminated with the data of pv-data"),
    (forgets_missing_pods, roll(*DOOMED), "b is drained while the pods of ['sim-node-1'] are missing"),
    (forgets_daemons, PATCHED, "b is drained while the pods of ['sim-node-1'] are missing"),
    (
        never_goes_back,
        roll(*DOOMED, wants("20m", "v1"), goal=Goal("v1", back=True)),
        "going back never reached ['web-1']",
    ),
    (
        sees_no_pod_come_back,
        roll(*replicas("abc"), goal=Goal("v2", back=False)),
        "the roll of a healthy cluster never reached ['b', 'c']",
    ),
    (expires_with_no_launch, ONE_EXPIRES, "['web'] still lack pods after the roll"),
]


@pytest.mark.parametrize(("plant", "scenario", "finding"), PLANTED, ids=[plant.__name__ for plant, *_ in PLANTED])
def test_a_planted_bug_is_caught(monkeypatch, plant, scenario, finding):
    monkeypatch.setattr("tests.faults.run.scenario", lambda random: scenario)
    run_seed(0, crash_at=-1)
    plant(monkeypatch)
    with pytest.raises(promises.Broken) as caught:
        run_seed(0, crash_at=-1)
    assert str(caught.value) == f"promise 12: {finding}"


def test_each_check_has_a_planted_bug():
    texts = [text for promise, text in promises.checks().values() if promise == "12"]
    patterns = [re.sub(r"\{.*?\}", ".+", text) for text in texts]
    assert patterns and [p for p in patterns if not any(re.fullmatch(p, finding) for *_, finding in PLANTED)] == []


def test_the_judge_takes_nothing_from_the_product_but_its_model():
    trees = (ast.parse(Path(module.__file__).read_text()) for module in (harm, pod_rules, promises, truth))
    imported = {node.module for tree in trees for node in ast.walk(tree) if isinstance(node, ast.ImportFrom)}
    assert {name.split(".")[1] for name in imported if name.startswith("drainlog")} == {"model"}
