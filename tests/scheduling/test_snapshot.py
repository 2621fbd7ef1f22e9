import random

import pytest
from msgspec.structs import replace

from drainlog.model.facts import AttachmentFact, CsiNodeFact, DaemonSetFact, NamespaceFact, Owner, PvcFact, PvFact
from drainlog.model.names import HOSTNAME, ZONE
from drainlog.model.policy import Offering
from drainlog.model.scheduling import HostPort, PodTerm, Requirement, SchedulingConstraints, Spread, Taint
from drainlog.scheduling import domains
from drainlog.scheduling.new_nodes import add_machine
from drainlog.scheduling.snapshot import ClusterSnapshot
from tests.scheduling.facts import having, node, pod


def layout_of(*facts):
    snapshot = ClusterSnapshot()
    for fact in facts:
        snapshot.add(fact)
    return snapshot


def random_pod(rng, name, on):
    def term():
        selector = rng.choice([having(app=rng.choice("abc")), (Requirement("app", "NotIn", ("a",)),), None])
        return PodTerm(rng.choice([HOSTNAME, ZONE]), selector, (), rng.choice([None, None, (), having(team="x")]))

    spread = Spread(rng.choice([HOSTNAME, ZONE]), 1, having(app=rng.choice("abc")), honor_taints=rng.random() < 0.5)
    options = {"affinity": term(), "anti_affinity": term(), "spread": spread, "ports": HostPort(80), "claims": "data"}
    needs = {field: (value,) for field, value in options.items() if rng.random() < 0.25}
    made = pod(name, on, 500, rng.choice("abc"), rng.choice(["n1", "n2"]), rng.choice([None, None, 5]), **needs)
    return replace(made, node="", nominated=on) if rng.random() < 0.15 else made


def random_fact(rng):
    name, zone = f"node{rng.randrange(4)}", rng.choice(["z1", "z2"])
    return rng.choice(
        [
            *[random_pod(rng, f"p{rng.randrange(12)}", name)] * 5,
            *[node(name, 2000, {ZONE: zone}, taints=rng.choice([(), (), (Taint("t", "NoSchedule"),)]))] * 2,
            NamespaceFact("ns1", "n1", {"team": rng.choice("xy")}),
            PvcFact("pvc", "data", "n1", "disk", access_modes=(rng.choice(["ReadWriteOncePod", "ReadWriteMany"]),)),
            CsiNodeFact("csi", name, {"d": rng.randrange(2)}),
            AttachmentFact("va", "va", name, "disk"),
            PvFact("pv", "disk", ((Requirement(ZONE, "In", (zone,)),),), driver="d"),
        ]
    )


@pytest.mark.parametrize("seed", range(20))
def test_a_layout_with_a_history_answers_like_one_built_afresh_in_any_order(seed, monkeypatch):
    if seed % 4 == 0:
        monkeypatch.setattr(domains, "MAX_COUNTERS", 3)
    rng, snapshot = random.Random(seed), ClusterSnapshot()
    probes = [random_pod(rng, "probe", "") for _ in range(12)]

    def answers(snapshot):
        nodes = sorted(snapshot.nodes.items())
        return [[(snapshot.filter_for(p).refusal(n), snapshot.requested(name)) for name, n in nodes] for p in probes]

    def wander(facts, steps, depth):
        for _ in range(steps):
            fact, luck = random_fact(rng), rng.random()
            if luck < 0.15 and depth < 2:
                with snapshot.trial() as trial:
                    tried = wander(dict(facts), 4, depth + 1)
                    if rng.random() < 0.4:
                        trial.keep()
                        facts = tried
            elif luck < 0.35:
                snapshot.remove(fact)
                facts.pop(fact.uid, None)
            else:
                snapshot.add(fact)
                facts[fact.uid] = fact
            assert answers(snapshot) == answers(layout_of(*rng.sample(list(facts.values()), len(facts))))
        return facts

    wander({}, 40, 0)


def test_a_trial_that_raises_is_undone_even_if_kept():
    snapshot = layout_of(node("a"))
    with pytest.raises(KeyError), snapshot.trial() as trial:
        snapshot.move(pod("p"), "a")
        trial.keep()
        raise KeyError
    assert snapshot.requested("a") == {}


def test_a_terminal_pod_takes_no_room_and_an_old_namesake_removes_no_node():
    snapshot = layout_of(pod("p", "a"), node("a"), node("a", uid="newer"))
    snapshot.remove(node("a"))
    assert (snapshot.nodes["a"].uid, snapshot.requested("a")) == ("newer", {"cpu": 1000, "pods": 1})
    snapshot.add(replace(pod("p", "a"), phase="Succeeded"))
    assert snapshot.requested("a") == {}


@pytest.mark.parametrize(
    ("needs", "kind", "name"),
    [
        ({"unmodelled": ("resourceClaims",)}, "unmodelled", "resourceClaims"),
        ({"claims": ("missing",)}, "volume", "missing"),
        ({"claims": ("unbound",)}, "volume", "unbound"),
        ({"claims": ("lost",)}, "volume", "lost"),
        ({"affinity": (PodTerm(HOSTNAME, (), (), having(team="x")),)}, "unmodelled", "namespaceSelector"),
    ],
)
def test_what_cannot_be_judged_cannot_move(needs, kind, name):
    snapshot = layout_of(node("a"), PvcFact("1", "unbound", "default"), PvcFact("2", "lost", "default", "gone"))
    refusal = snapshot.filter_for(pod("p", **needs)).refusal(node("a"))
    assert (refusal.kind, refusal.name) == (kind, name)
    assert snapshot.filter_for(pod("p", **needs), lenient=True).refusal(node("a")) is None


def daemons(name, **needs):
    return DaemonSetFact(name, name, "kube-system", needs=SchedulingConstraints(requests={"cpu": 100}, **needs))


def test_a_new_machine_carries_every_daemon_that_may_land_on_it():
    snapshot = layout_of(
        daemons("proxy", ports=(HostPort(80),), node_selector={"kubernetes.io/os": "linux"}),
        daemons("zonal", node_selector={ZONE: "z1"}),
        daemons("gpu", node_selector={"gpu": "yes"}),
    )
    machine = add_machine(snapshot, Offering("small", {"cpu": 2000}), "new")
    assert snapshot.requested("new") == {"cpu": 200, "pods": 2}
    assert snapshot.filter_for(pod("p", ports=(HostPort(80),))).refusal(machine).kind == "host-port"
    add_machine(snapshot, Offering("small", {"cpu": 2000}, zone="z2"), "zoned")
    assert snapshot.requested("zoned") == {"cpu": 100, "pods": 1}


def test_a_pod_that_a_new_daemon_set_has_adopted_shows_what_its_pods_request():
    before = replace(pod("proxy-a", "a", cpu=300), owner=Owner("DaemonSet", "proxy", "an-earlier-one"))
    adopted = replace(before, owner=Owner("DaemonSet", "proxy", "proxy"))
    snapshot = layout_of(daemons("proxy"), before, replace(before, owner=None), adopted)
    assert snapshot.daemon_needs(daemons("proxy")).requests == {"cpu": 300}
    snapshot.remove(adopted)
    assert snapshot.daemon_needs(daemons("proxy")).requests == {"cpu": 100}


@pytest.mark.parametrize(
    "needs",
    [
        {"node_affinity": ((Requirement(ZONE, "NotIn", ("z1",)),),)},
        {"anti_affinity": (PodTerm(ZONE, having(app="db")),)},
        {"spread": (Spread(ZONE, 1, having(app="web")),)},
        {"app": "shunned"},
    ],
)
def test_an_offering_with_no_zone_meets_no_constraint_on_zones(needs):
    db = pod("db", "a", app="db", anti_affinity=(PodTerm(ZONE, having(app="shunned")),))
    snapshot = layout_of(node("a", labels={ZONE: "z1"}), db)
    anywhere = add_machine(snapshot, Offering("small", {"cpu": 2000}), "anywhere")
    zoned = add_machine(snapshot, Offering("small", {"cpu": 2000}, zone="z2"), "zoned")
    judge = snapshot.filter_for(pod("p", **needs))
    assert judge.refusal(anywhere) and not judge.refusal(zoned)
