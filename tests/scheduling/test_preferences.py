"""Judging moves by what pods prefer, and choosing nodes by it."""

from collections import Counter
from itertools import accumulate
from random import Random

import pytest

from drainlog.model import names
from drainlog.model.scheduling import NodePreference, PodTerm, Spread
from drainlog.scheduling.snapshot import ClusterSnapshot
from tests.scheduling.facts import having, node, pod

SPREAD = {"soft_spread": (Spread(names.ZONE, 1, having(app="web")),)}
APART = {"soft_anti_affinity": (PodTerm(names.ZONE, having(app="web"), weight=1),)}


def cluster(node_names, *pods):
    """Each node is in the zone of its first letter."""
    snapshot = ClusterSnapshot()
    for fact in (*(node(name, 100_000, {names.ZONE: name[0]}) for name in node_names), *pods):
        snapshot.add(fact)
    return snapshot


@pytest.mark.parametrize("wish", [SPREAD, APART], ids=["spread", "apart"])
@pytest.mark.parametrize("all_at_once", [True, False])
def test_no_series_of_allowed_moves_makes_the_fullest_zones_fuller(wish, all_at_once):
    def fullest():
        counts = Counter(snapshot.node_of(each.uid)[0] for each in pods)
        return list(accumulate(sorted((counts[zone] for zone in "abc"), reverse=True)))

    crossings = 0
    for random in map(Random, range(150)):
        staying = [f"{zone}{n}" for zone in "abc" for n in range(3)]
        pods = [pod(f"p{n}", random.choice(staying), **wish) for n in range(random.randint(2, 14))]
        snapshot = cluster(staying, *pods)
        snapshot.keep_preferences()
        for source in random.sample([name for name in staying if name[1] != "0"], 6):
            before, movers = fullest(), snapshot.pods_on(source)
            staying.remove(source)
            for each in movers if all_at_once else ():
                snapshot.remove(each)
            for each in movers:
                snapshot.remove(each)
                filters = snapshot.filter_for(each)
                to = random.choice([name for name in staying if not filters.refusal(snapshot.nodes[name])])
                snapshot.move(each, to)
                crossings += to[0] != source[0]
            assert all(now <= then for now, then in zip(fullest(), before, strict=True))
    assert crossings > 100


def test_preferences_are_kept_only_until_the_trial_ends():
    snapshot, mover = cluster("ab", pod("other", "b", **SPREAD)), pod("mover", "a", **SPREAD)
    with snapshot.trial():
        snapshot.keep_preferences()
        assert snapshot.filter_for(mover).refusal(snapshot.nodes["b"]).kind == "soft-spread"
    assert snapshot.filter_for(mover).refusal(snapshot.nodes["b"]) is None


@pytest.mark.parametrize(
    ("wish", "taints_on_b", "steered_to", "chosen"),
    [
        ({}, 0, "", "a"),
        (SPREAD, 0, "", "b"),
        (APART, 0, "", "b"),
        ({"soft_node_affinity": (NodePreference(1, having(**{names.ZONE: "b"})),)}, 0, "", "b"),
        ({}, 0, "b", "b"),
        (SPREAD, 1, "", "a"),
        (SPREAD | APART, 1, "", "b"),
        (SPREAD | APART, 0, "a", "b"),
    ],
)
def test_a_preference_outweighs_free_room_and_a_soft_taint_outweighs_one(wish, taints_on_b, steered_to, chosen):
    snapshot = cluster("ab", pod("sibling", "a"), pod("big", "b", cpu=90_000, app="big"))
    nodes = [(snapshot.nodes["a"], 0), (snapshot.nodes["b"], taints_on_b)]
    assert snapshot.filter_for(pod("new", **wish)).favourite(nodes, steered_to).name == chosen
