"""Finding room for a drain, through the engine."""

import random
import re

import pytest
from msgspec.structs import replace

from drainlog import engine
from drainlog.model import names
from drainlog.model.decisions import Blocker, Deferred, DrainStarted, Phase
from drainlog.model.facts import CsiNodeFact, Kind, NodeClaimFact, PolicyFileFact, PvcFact, PvFact
from drainlog.model.inputs import Listed, WatchUnavailable
from drainlog.model.policy import (
    Budget,
    DesiredNode,
    Mode,
    Offering,
    PoolTemplate,
    Provider,
    ProviderType,
    Reason,
    Settings,
    Share,
)
from drainlog.model.scheduling import PodTerm, Requirement, Spread, Taint
from drainlog.model.units import HOUR, SECOND
from drainlog.rules.placement.capacity import RoomSearch, check_room, find_room
from drainlog.rules.placement.launchable import offerings_for, offerings_of
from drainlog.state import checkpoint
from drainlog.state.cluster import State
from drainlog.state.policies import Policy
from drainlog.state.queue import Context
from tests.scheduling.facts import having, node, pod

SMALL, LARGE = Offering("small", {"cpu": 2000}, price=100), Offering("large", {"cpu": 8000}, price=350)
SETTINGS = Settings(
    desired_node=DesiredNode(having(image="new")),
    budgets=(Budget(Share(100, True), tuple(Reason)),),
    max_disrupted=Share(100, True),
)


def old(name, cpu=4000, **more):
    return node(name, cpu, {"image": "old", names.NODE_POOL: "web"}, **more)


def policy(*offerings, name="web", template=None):
    settings = replace(SETTINGS, offerings=offerings, provider=Provider(ProviderType.WEBHOOK) if offerings else None)
    selector = (Requirement(names.NODE_POOL, "In", ("web",)),)
    return PolicyFileFact("file:web", name, selector, settings=settings, template=template)


class Run:
    def __init__(self, *facts):
        self.state, self.now, self.started, self.deferred = State(), HOUR, {}, {}
        listed = [Listed(kind, frozenset(f.uid for f in facts if kind is f.KIND)) for kind in Kind]
        self.see(engine.started(Mode.MANAGE), *facts, *listed)

    def see(self, *inputs, after=SECOND):
        self.now += after
        for entry in engine.step(self.state, inputs, self.now).entries:
            if isinstance(entry.event, DrainStarted):
                self.started[entry.event.node] = entry.event
            elif isinstance(entry.event, Deferred):
                self.deferred[entry.event.node] = entry.event.blocker

    def targets(self, name):
        return [move.to for move in self.started[name].moves]

    def types(self, name):
        return [replacement.offering.instance_type for replacement in self.started[name].replacements]

    def check(self, name):
        node = self.state.nodes[name]
        return check_room(self.state, node, node.drain, Context(self.now))


def test_room_promised_to_one_drain_is_not_promised_to_another():
    run = Run(policy(), old("a", 3000), old("b", 3000), node("spare"), pod("p", "a", 3000), pod("q", "b", 3000))
    assert run.targets("a") == ["spare"]
    assert run.deferred["b"] == Blocker("no-room", "resources", "default", "q", {"resources": 1, "detail": "cpu"})
    assert [pod.name for pod in run.state.snapshot.pods_on("spare")] == ["p"]  # and no trial has left `q` there
    run.see(node("more"))
    assert run.targets("b") == ["more"]


def test_a_drifted_node_is_the_last_choice_and_then_stays_while_it_is_counted_on():
    facts = [policy(), old("a"), old("b"), pod("p", "a"), pod("q", "b")]
    assert Run(*facts, node("z"), pod("r", "z", 2000)).targets("a") == ["z"]
    run = Run(*facts)
    assert (run.targets("a"), run.deferred["b"]) == (["b"], Blocker("destination", "a"))


@pytest.mark.parametrize(
    "flaw",
    [
        {"conditions": ()},
        {"unschedulable": True},
        {"deleted": 1},
        {"annotations": {names.HOLD: "true"}},
        {"annotations": {names.DRAIN: "soon"}},
        {"taints": (Taint(names.AUTOSCALER_TAINT, "PreferNoSchedule"),)},
    ],
)
def test_a_node_that_may_go_is_no_destination(flaw):
    run = Run(policy(), old("a"), pod("p", "a"), node("spare", **flaw))
    assert (run.deferred["a"].kind, run.deferred["a"].name) == ("no-room", "no-destination")


def test_no_attach_limit_applies_while_csi_nodes_may_not_be_read():
    storage = PvcFact("c", "data", "default", "pv"), PvFact("v", "pv", driver="d"), CsiNodeFact("s", "spare", {"d": 0})
    run = Run(policy(), old("a"), node("spare"), pod("p", "a", claims=("data",)), *storage)
    assert run.deferred["a"].name == "attach-limit"
    run.see(WatchUnavailable(Kind.CSI_NODE, "forbidden (403)"))
    assert run.targets("a") == ["spare"]


def test_a_drain_with_no_moves_has_its_room_too():
    leaving = node("manual", annotations={names.DRAIN: "true"})
    run = Run(leaving, pod("m", "manual", 3000), node("spare"), old("a", 3000), pod("p", "a", 3000))
    run.see(policy())
    assert run.deferred["a"].kind == "no-room"


@pytest.mark.parametrize(("pods", "types"), [(2, ["small"]), (4, ["small", "small"]), (8, ["large"])])
def test_the_cheapest_machines_are_launched(pods, types):
    run = Run(policy(LARGE, SMALL), old("a", 8000), *(pod(f"p{i}", "a") for i in range(pods)))
    assert run.types("a") == types
    assert set(run.targets("a")) == {replacement.key for replacement in run.started["a"].replacements}
    assert run.check("a") == run.started["a"].moves


def test_a_machine_on_its_way_serves_only_the_drain_that_asked_for_it():
    run = Run(policy(LARGE), old("a", 1000), old("b", 1000), pod("p", "a"), pod("q", "b"))
    assert run.types("a") == run.types("b") == ["large"] and run.targets("a") != run.targets("b")


def test_the_check_judges_the_machine_that_really_came():
    run = Run(policy(SMALL), old("a"), pod("p", "a", 2000))
    [replacement] = run.started["a"].replacements
    labels = replacement.offering.labels | {names.LAUNCH: replacement.key}
    run.see(node("new", 2000, labels, conditions=()))
    assert run.check("a") == run.started["a"].moves
    run.see(node("new", 2000, labels))
    assert run.check("a") == run.started["a"].moves
    run.see(pod("intruder", "new"))
    assert run.check("a").name == "resources" and run.state.nodes["a"].drain.phase is Phase.PREPARING


def test_a_pod_may_follow_a_smaller_one_that_it_seeks():
    follower = pod("big", "a", 2000, affinity=(PodTerm(names.HOSTNAME, having(app="cache")),))
    run = Run(policy(), old("a"), node("spare"), follower, pod("cache", "a", app="cache"))
    assert [move.pod for move in run.started["a"].moves] == ["default/cache", "default/big"]


def test_the_draining_node_still_counts_as_a_domain_of_a_spread():
    def run(**policies):
        spread = (Spread(names.HOSTNAME, 1, having(app="web"), **policies),)
        return Run(policy(), old("a"), node("b"), pod("p", "a", spread=spread), pod("q", "b", spread=spread))

    assert run().deferred["a"].name == "spread"
    assert run(honor_taints=True).targets("a") == ["b"]


def test_limits_count_launches_in_flight():
    pool = policy(SMALL, template=PoolTemplate(limits={"cpu": 7000}))
    run = Run(pool, old("a", 2000), old("b", 2000), pod("p", "a", 2000), pod("q", "b", 2000))
    figures = {"resource": "cpu", "limit": 7000, "used": 6000, "wanted": 2000}
    assert (run.types("a"), run.deferred["b"]) == (["small"], Blocker("limits", "web", figures=figures))


def test_launches_in_flight_are_capped():
    count = Provider(ProviderType.WEBHOOK).capabilities.launches_in_flight + 1
    facts = [fact for i in range(count) for fact in (old(f"n{i}", 1000), pod(f"p{i}", f"n{i}"))]
    run = Run(policy(SMALL), *facts)
    assert len(run.started) == count - 1
    assert [blocker.kind for blocker in run.deferred.values()] == ["launches-in-flight"]


@pytest.mark.parametrize("name", ["web", "A.b_c." * 40, "---", "x" * 50 + "-.-.-.-.-.y"])
def test_a_launch_key_is_a_dns_label(name):
    run = Run(policy(SMALL, name=name), old("a", uid="Node/É:"), pod("p", "a"))
    assert re.fullmatch("[a-z0-9]([-a-z0-9]{0,61}[a-z0-9])?", run.started["a"].replacements[0].key)


def test_offerings_are_completed_and_filtered_by_the_pool():
    taint = Taint("team", "NoSchedule")
    requirements = (Requirement(names.INSTANCE_TYPE, "NotIn", ("large",)), Requirement(names.ZONE, "In", ("z1",)))
    settings = replace(SETTINGS, offerings=(SMALL, LARGE, replace(SMALL, zone="z2")))
    [only] = offerings_of(
        Policy(settings=settings, node_pool="web", template=PoolTemplate({"tier": "1"}, (taint,), requirements))
    )
    assert (only.instance_type, only.zone, only.taints) == ("small", "z1", (taint,))
    assert only.labels.items() >= {"tier": "1", "image": "new", names.NODE_POOL: "web"}.items()


def test_a_node_with_a_claim_is_replaced_like_for_like():
    labels = {names.INSTANCE_TYPE: "m5", names.ZONE: "z1", names.NODE_POOL: "web", names.INITIALIZED: "true"}
    source = node("a", 4000, labels, provider_id="i-1", taints=(Taint(names.KARPENTER_TAINT, "NoSchedule"),))
    run = Run(policy(), source, NodeClaimFact("c", "claim", 0, provider_id="i-1"))
    [twin] = offerings_for(run.state.nodes["a"])
    assert (twin.instance_type, twin.zone, twin.allocatable, twin.taints) == ("m5", "z1", source.allocatable, ())
    assert twin.labels["image"] == "new" and not {names.HOSTNAME, names.INITIALIZED} & twin.labels.keys()


@pytest.mark.parametrize("seed", range(30))
def test_answers_depend_neither_on_earlier_questions_nor_on_the_order_of_facts(seed):
    rng = random.Random(seed)
    apart = {"anti_affinity": (PodTerm(names.HOSTNAME, having(app="web")),)}
    facts = [node("manual", annotations={names.DRAIN: "true"}), *(old(f"n{i}") for i in range(6))]
    for i in range(16):
        on, cpu = rng.choice(facts[:7]).name, rng.choice([500, 1500, 2500])
        facts.append(pod(f"p{i}", on, cpu, rng.choice(["web", "db"]), **rng.choice([{}, {}, {}, apart])))
    idle = policy(*rng.choice([(), (SMALL,)]))
    facts.append(replace(idle, settings=replace(idle.settings, desired_node=None)))
    state, shuffled = Run(*facts).state, Run(*rng.sample(facts, len(facts))).state
    restored = checkpoint.restore(checkpoint.VERSION, checkpoint.compress(checkpoint.encode(shuffled)))

    def answers(state, share=False):
        search, found = RoomSearch(state), []
        for i in range(6):
            found.append(find_room(state, state.nodes[f"n{i}"], Context(0), search))
            if not share:
                search.close()
                search = RoomSearch(state)
        search.close()
        return found

    shared = answers(state, share=True)
    assert shared == answers(state) == answers(restored)
