"""Replacements that cannot be had, and those whose devices come late."""

import pytest
from msgspec.structs import replace

from drainlog.errors import BadInput
from drainlog.model import names
from drainlog.model.actions import Launch
from drainlog.model.blockers import blocker_of, describe
from drainlog.model.rows import DeferralRow
from drainlog.rules.placement.capacity import Room, RoomSearch
from drainlog.sim.machines import Machines
from tests import scenario as s
from tests.planner.pools import LARGE, SIZES, consolidating, launched, loaded, removed
from tests.rules.incidents import SPARE, blockers, drifting, endings, node_pool, pooled
from tests.rules.test_handover import DRIFTED, OFF
from tests.scenario import minutes

GPU, FUSE = "nvidia.com/gpu", "smarter-devices/fuse"


def gone(*types):
    return [{"instanceType": name} for name in types]


def standing(run):
    [row] = [row for row in run.rows(DeferralRow) if row.until is None]
    return row.kind, describe(blocker_of(row), row.node)


def test_a_roll_goes_on_to_the_next_offering_and_remembers_for_the_next_node():
    nodes = [*loaded("a", 1.5, cpu=2), *loaded("b", 1.5, cpu=2)]
    policy = drifting(offerings=[s.offering(name, price, cpu=2) for name, price in (("x", 1), ("y", 2), ("z", 3))])
    run = s.simulate(policy, nodes, soldOut=gone("x", "y"), duration="10m")
    assert (launched(run), sorted(removed(run))) == (["x", "y", "z", "z"], ["a", "b"])


@pytest.mark.parametrize("other", [{"zone": "b"}, {"zone": "a", "capacityType": "spot"}])
def test_the_same_type_is_tried_in_another_zone_or_capacity_type(other):
    policy = drifting(offerings=[s.offering("m", 1, zone="a"), s.offering("m", 2, **other)])
    sold_out = [{"instanceType": "m", "zone": "a", "capacityType": "on-demand"}]
    run = s.simulate(policy, loaded("a", 1), soldOut=sold_out, duration="5m")
    assert (launched(run), removed(run)) == (["m", "m"], ["a"])


@pytest.mark.parametrize("replace", ["AsNeeded", "OneForOne"])
def test_with_no_other_offering_the_node_waits_ever_longer_and_says_why(replace):
    policy = drifting(offerings=[LARGE], rollout={"replace": replace})
    run = s.simulate(policy, loaded("a", 1, kind=LARGE), soldOut=gone("large"), duration="3h")
    assert [at // minutes(1) for at in run.times("launch")] == [0, 15, 45, 105, 165]
    kind, entry = standing(run)
    assert (kind, run.actions("evict")) == ("sold-out", [])
    assert "large" in entry.sentence and "the scenario has it sold out" in entry.sentence
    assert "offerings" in entry.remedy


def test_a_new_offering_is_used_at_once():
    more = s.patch("2m", "DisruptionPolicy", "web", spec={"offerings": [s.offering(), LARGE]})
    run = s.simulate(drifting(), loaded("a", 1), more, soldOut=gone("m"), duration="5m")
    assert (launched(run), removed(run)) == (["m", "large"], ["a"])


def test_the_planner_takes_the_next_cheapest():
    run = s.simulate(consolidating(offerings=SIZES), loaded("a", 1, kind=LARGE), soldOut=gone("small"), duration="10m")
    assert (launched(run), removed(run)) == (["small", "medium"], ["a"])


def test_the_planner_tries_again_once_the_wait_is_over():
    parts = consolidating(offerings=SIZES[::2]), loaded("a", 1, kind=LARGE)
    run = s.simulate(*parts, soldOut=gone("small"), duration="30m")
    assert [at // minutes(1) for at in run.times("launch")] == [0, 16]


def test_an_entry_of_sold_out_needs_its_type():
    with pytest.raises(BadInput, match=r"spec.soldOut\[0\].instanceType"):
        s.simulate(s.node("a"), soldOut=[{"zone": "a"}])


def karpenters(replicas=None, capacity=None, allocatable=None, **spec):
    pool = node_pool(disruption={"consolidateAfter": "Never", "budgets": OFF})
    pool["spec"]["replicas"] = replicas
    node, claim = pooled("a", status={"allocatable": allocatable}), s.node_claim("web-a", "a", conditions=DRIFTED)
    node["metadata"]["labels"][names.INSTANCE_TYPE] = "m"
    claim["status"]["capacity"] = capacity or {}
    return [pool, s.policy(nodePool="web", budgets=[], **spec), node, claim]


@pytest.mark.parametrize("replace", ["AsNeeded", "OneForOne"])
def test_nothing_is_launched_into_a_static_pool(replace):
    run = s.simulate(karpenters(replicas=1, rollout={"replace": replace}), s.pod("web", "a"))
    kind, entry = standing(run)
    assert (kind, run.actions("launch")) == ("static-pool", [])
    assert "leave the node to Karpenter" in entry.remedy


def test_a_static_pools_node_goes_once_its_pods_have_room():
    run = s.simulate(karpenters(replicas=1), s.pod("web", "a"), s.apply("5m", SPARE))
    assert (launched(run), removed(run)) == ([], ["a"])


def with_devices(*steps, **spec):
    devices = {GPU: 4, FUSE: 1}
    container = {"name": "main", "image": "app", "resources": {"requests": devices}}
    parts = karpenters(capacity={GPU: 1, "cpu": 4}, allocatable={"cpu": 4, **devices})
    return s.simulate(parts, s.pod("train", "a", containers=[container]), *steps, **spec)


@pytest.fixture
def _no_device_plugin(monkeypatch):
    def launch(self, key, node, real=Machines.launch):
        real(self, key, replace(node, name="new", allocatable=node.allocatable | {FUSE: 0}))

    monkeypatch.setattr(Machines, "launch", launch)


def test_a_launch_says_which_devices_karpenter_knows():
    [launch] = with_devices().actions("launch")
    assert (launch.decision.known_devices, launch.decision.requests[FUSE]) == ((GPU,), 1)


@pytest.mark.usefixtures("_no_device_plugin")
def test_a_drain_waits_for_a_device_plugin_that_starts_after_the_node_is_ready():
    run = with_devices(s.patch("3m", "Node", "new", status={"allocatable": {FUSE: 1}}))
    assert (run.times("evict"), removed(run), launched(run)) == ([minutes(3)], ["a"], ["m"])
    assert ("device", None, minutes(1), minutes(3)) in blockers(run)


@pytest.mark.usefixtures("_no_device_plugin")
def test_it_does_not_wait_for_ever():
    run = with_devices(duration="17m")
    assert (endings(run), run.actions("evict")) == ([(minutes(15), "replacement-timeout")], [])


def test_a_twin_does_not_inherit_the_clouds_notice_to_the_old_machine():
    advice = {"key": names.REBALANCE_TAINT, "effect": "NoSchedule"}
    old = s.node("a", labels={names.GKE_MAINTENANCE: "1"}, taints=[advice])
    run = s.simulate(drifting(offerings=None, rollout={"replace": "OneForOne"}), old, s.pod("web", "a"))
    [(_, launch)] = run.events(Launch)
    twin = launch.replacement.offering
    assert (twin.taints, names.GKE_MAINTENANCE in twin.labels, "a" in run.nodes) == ((), False, False)


def test_a_machine_that_a_drain_takes_up_again_is_promised_to_it_at_once():
    run = s.simulate(drifting(), s.node("a"), s.pod("web", "a"), s.node("other", None, unschedulable=True))
    [(_, launch)], state = run.events(Launch), run.simulation.controller.state
    search, machine = RoomSearch(state), state.nodes[state.destination(launch.replacement.key)]
    assert search.promised(machine) is None
    search.note_start(state.nodes["other"], Room(replacements=(launch.replacement,)))
    assert search.promised(machine).name == "other"
