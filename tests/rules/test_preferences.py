"""Consolidation leaves soft spreads and preferred anti-affinities no less satisfied. No other drain minds them."""

from collections import Counter

import pytest

from drainlog.model import names
from tests.planner.pools import ANY_NUMBER, LARGE, SIZES, consolidating, launched, loaded, removed
from tests.rules.incidents import endings
from tests.scenario import DO_NOT_DISRUPT, apply, deployment, drain, node, pdb, pod, policy

WEB = {"labelSelector": {"matchLabels": {"app": "web"}}}


def spread(topology=names.ZONE, skew=1):
    constraint = {"maxSkew": skew, "topologyKey": topology, "whenUnsatisfiable": "ScheduleAnyway", **WEB}
    return {"topologySpreadConstraints": [constraint]}


def apart(topology=names.HOSTNAME):
    terms = [{"weight": 100, "podAffinityTerm": {"topologyKey": topology, **WEB}}]
    return {"affinity": {"podAntiAffinity": {"preferredDuringSchedulingIgnoredDuringExecution": terms}}}


def zoned(*node_names, **options):
    """Each is in the zone of its first letter."""
    return [node(name, labels={names.ZONE: name[0]}, **options) for name in node_names]


def web(*node_names, **options):
    return [pod(f"web-{n}", name, app="web", cpu="500m", **options) for n, name in enumerate(node_names)]


def homes(run):
    return Counter(each.node for each in run.pods.values() if each.labels["app"] == "web")


def zones(run):
    return sorted(name[0] for name in homes(run).elements())


@pytest.mark.parametrize("wish", [spread(), apart(names.ZONE)], ids=["spread", "apart"])
def test_three_pods_stay_in_three_zones(simulate, wish):
    run = simulate(consolidating(), zoned("a", "b", "c"), deployment("web", 3, cpu="500m", **wish), duration="1h")
    assert (zones(run), run.actions("evict")) == (["a", "b", "c"], [])


def test_plan_of_many_steps_keeps_a_node_in_each_zone(simulate):
    nodes = [f"{zone}{n}" for zone in "abc" for n in range(3)]
    run = simulate(consolidating(**ANY_NUMBER), zoned(*nodes), web(*nodes, **spread()), duration="1h")
    assert sorted(homes(run).values()) == [3, 3, 3] and zones(run) == sorted("abc" * 3)


def test_surged_pod_does_not_count_as_staying_in_its_zone(simulate):
    workload = deployment("web", 3, cpu="500m", **spread()), pdb("web", minAvailable=3)
    run = simulate(consolidating(), zoned("a", "b", "c"), *workload, duration="1h")
    assert (zones(run), removed(run)) == (["a", "b", "c"], [])


def test_skewed_spread_does_not_freeze_its_nodes(simulate):
    nodes = *zoned("a"), *zoned("b", annotations=DO_NOT_DISRUPT)
    run = simulate(consolidating(), *nodes, web("a", "a", "a", **spread()), pod("other", "b"), duration="10m")
    assert homes(run) == {"b": 3}


def test_pods_that_share_a_node_already_can_share_a_cheaper_one(simulate):
    run = simulate(consolidating(offerings=SIZES), loaded("a", kind=LARGE), web("a", "a", **apart()), duration="10m")
    assert (launched(run), removed(run)) == (["small"], ["a"])


def test_pod_is_not_moved_beside_one_that_shuns_it(simulate):
    run = simulate(consolidating(), zoned("a", "b"), web("a"), pod("shy", "b", **apart()), duration="10m")
    assert run.actions("evict") == []


@pytest.mark.parametrize(("skew", "left"), [(1, 4), (2, 2)])
def test_spread_over_nodes_is_packed_as_far_as_its_skew(simulate, skew, left):
    run = simulate(consolidating(), zoned(*"abcd"), web(*"abcd", **spread(names.HOSTNAME, skew)), duration="1h")
    assert (len(run.nodes), max(homes(run).values())) == (left, skew)


def test_pod_stays_if_the_scheduler_would_pass_over_its_only_good_home(simulate):
    kept = {"annotations": DO_NOT_DISRUPT}
    nodes = *zoned("a1"), *zoned("a2", cpu=3, **kept), *zoned("b", cpu=64, **kept)
    run = simulate(consolidating(), *nodes, web("a1", *["a2"] * 5, *["b"] * 6, **spread()), duration="10m")
    assert run.actions("evict") == []


def held_pair():
    """The second pod on `a` waits 3 min for its PDB, and `b` is the only other node."""
    pods = web("a", "a", start_after="3m", stop_after="1s", **apart())
    return consolidating(), zoned("a"), zoned("b", pool=None), pods, pdb("web", maxUnavailable=1)


@pytest.mark.parametrize("steering", [False, True])
def test_pods_that_shared_a_node_may_follow_each_other(simulate, steering):
    assert homes(simulate(*held_pair(), steering=steering, duration="5m")) == {"b": 2}


@pytest.mark.parametrize("steering", [False, True])
def test_drain_that_has_begun_stops_before_a_move_that_would_now_crowd_a_pod(simulate, steering):
    newcomer = apply("2m", pod("new", "b", app="web", owner=None))
    run = simulate(*held_pair(), newcomer, steering=steering, duration="5m")
    assert (homes(run), [cause for _, cause in endings(run)]) == ({"a": 1, "b": 2}, ["soft-anti-affinity"])


@pytest.mark.parametrize("wish", [spread(), apart()], ids=["spread", "apart"])
@pytest.mark.parametrize(
    "cause",
    [
        [policy(expireAfter="1h")],
        [policy(desiredNode={"matchLabels": {names.ZONE: "b"}})],
        [policy(), drain("1m", "a")],
    ],
    ids=["expiry", "drift", "by-hand"],
)
def test_no_other_drain_is_held_by_a_preference(simulate, cause, wish):
    run = simulate(cause, zoned("a", age="2h"), zoned("b"), web("a", "b", **wish), duration="10m")
    assert homes(run) == {"b": 2}
