"""The simulator's model of Karpenter's consolidation, and whatif on a log of it."""

from decimal import Decimal

import pytest
from msgspec.structs import asdict, replace

from drainlog.manifests.files import Document
from drainlog.manifests.policy import policy_of
from drainlog.model import names
from drainlog.model.facts import NodePoolFact
from drainlog.model.policy import Mode
from drainlog.model.rows import DrainRow, PodDisruptionRow
from drainlog.sim.karpenter.consolidation import Consolidator
from drainlog.sim.objects import Objects
from drainlog.sim.simulation import Simulation
from drainlog.sim.whatif import differences
from drainlog.sim.whatif.roles import Roles
from drainlog.sim.whatif.script import SetPolicies
from drainlog.sim.whatif.tally import Figures
from drainlog.sim.world import World
from tests.planner.pools import LARGE, MEDIUM, SIZES, SMALL, loaded
from tests.scenario import DO_NOT_DISRUPT, START, Run, manifest, minutes, offering, pdb, policy, seconds
from tests.sim.test_whatif import END, whatif

IN_POOL = {names.NODE_POOL: "mixed", names.INITIALIZED: "true"}
SOON = START + minutes(10)
TRIO = {"a": [2.5], "b": [2.5], "c": [2.5]}


def node_pool(**disruption):
    disruption = {"consolidateAfter": "30s", "budgets": [{"nodes": "100%"}], **disruption}
    return manifest("karpenter.sh/v1", "NodePool", "mixed", spec={"disruption": disruption})


def nodes(loads, kind=MEDIUM, **options):
    each = {"owner": "Deployment", **options.pop("each", {})}
    return [
        part
        for name, cpus in loads.items()
        for part in loaded(name, *cpus, kind=kind, labels=IN_POOL, each=each, **options)
    ]


def observed(*parts, offerings=SIZES, until=SOON, **disruption):
    """Runs Karpenter beside a drainlog that only observes."""
    world, watching = World(START, autoscale=True), policy(nodePool="mixed", mode="Observe", offerings=offerings)
    pool = NodePoolFact(**asdict(policy_of(Document("test", None, node_pool(**disruption)))) | {"uid": "pool"})
    manifests = (item for part in (*parts, watching) for item in (part if isinstance(part, list) else [part]))
    world.cluster.put(pool)
    Objects(world).load([Document("test", None, item) for item in manifests])
    prices = policy_of(Document("test", None, watching)).settings.offerings
    Consolidator(world).set_pools(Roles(SetPolicies((pool,), Mode.OBSERVE), (), ()).karpenters_pools(prices))
    simulation = Simulation(world, Mode.OBSERVE)
    simulation.advance_to(until)
    return Run(simulation, [])


def types(run):
    return sorted(node.labels[names.INSTANCE_TYPE] for node in run.nodes.values())


def starts(run):
    return {row.node: row.started_at - START for row in run.rows(DrainRow)}


def test_empty_nodes_go_first_and_the_next_command_does_not_wait_for_them():
    run = observed(nodes({"idle": [], "a": [1], "b": [3]}), nodes({"slow": [2]}), offerings=[MEDIUM])
    begun = starts(run)
    assert begun["idle"] == seconds(46) and sorted(begun.values())[1] == seconds(62)
    assert {row.reason for row in run.rows(DrainRow)} == {"Empty", "Underutilized"}


def test_several_nodes_are_merged_into_one_machine_that_comes_first():
    run = observed(nodes(TRIO))
    assert types(run) == ["large"] and len(set(starts(run).values())) == 1
    assert min(row.at for row in run.rows(PodDisruptionRow)) >= START + seconds(46) + minutes(1)
    assert run.summary.pending_pod_seconds == 0


def test_a_merge_does_not_buy_a_type_that_it_removes():
    run = observed(nodes({"a": [1], "b": [1, 1]}), offerings=[MEDIUM])
    assert list(run.nodes) == ["b"]


@pytest.mark.parametrize(
    "disruption",
    [
        {"budgets": [{"nodes": "1"}]},
        {"budgets": [{"nodes": "0", "reasons": ["Underutilized"]}]},
        {"budgets": [{"nodes": "0", "schedule": "0 0 * * *", "duration": "1h"}]},
        {"consolidationPolicy": "WhenEmpty"},
        {"consolidateAfter": "Never"},
        {"consolidateAfter": "15m"},
    ],
)
def test_the_pools_settings_can_rule_a_merge_out(disruption):
    assert types(observed(nodes(TRIO), **disruption)) == ["medium"] * 3


def test_it_goes_on_when_a_budgets_window_ends():
    closed = [{"nodes": "0", "schedule": "0 0 * * *", "duration": "5m"}]
    assert minutes(5) < min(starts(observed(nodes(TRIO), budgets=closed)).values()) < minutes(6)


@pytest.mark.parametrize(
    "parts",
    [
        nodes({"a": [1]}, annotations=DO_NOT_DISRUPT),
        nodes({"a": [1]}, each={"annotations": DO_NOT_DISRUPT}),
        [*nodes({"a": [1]}), pdb("a-1", minAvailable=1)],
    ],
)
def test_a_protected_node_stays(parts):
    assert list(observed(parts).nodes) == ["a"]


def test_balanced_refuses_a_small_saving():
    offerings = [MEDIUM, offering("nearly", 0.19, cpu=4)]
    assert types(observed(nodes({"a": [3]}), offerings=offerings)) == ["nearly"]
    assert types(observed(nodes({"a": [3]}), offerings=offerings, consolidationPolicy="Balanced")) == ["medium"]


def test_spot_replaces_on_demand_and_not_spot():
    spot, cheaper = (kind | {"capacityType": "spot", "price": kind["price"] / 2} for kind in (LARGE, SMALL))
    assert types(observed(nodes({"a": [1]}, LARGE), offerings=[LARGE, cheaper])) == ["small"]
    assert types(observed(nodes({"a": [1]}, spot), offerings=[spot, cheaper])) == ["large"]


def test_whatif_gives_the_pool_to_whoever_would_run_it():
    loads = {name: [1, 0.5] for name in "abcde"}
    entries = observed(nodes(loads), until=END, budgets=[{"nodes": "2"}]).entries
    same = whatif(entries, node_pool(budgets=[{"nodes": "2"}]))
    assert same.happened == same.recorded_policy == same.new_policy
    assert "A model of Karpenter's method consolidates NodePool mixed" in "\n".join(same.cannot_know)
    guarded = whatif(entries, policy(nodePool="mixed", mode="Guard", terminationGracePeriod="1h"))
    assert guarded.new_policy.evictions == same.happened.evictions > 0
    assert whatif(entries, node_pool(consolidateAfter="Never")).new_policy.evictions == 0
    handed = whatif(entries, policy(nodePool="mixed", offerings=SIZES, budgets=[{"nodes": "2"}]))
    assert handed.recorded_policy == same.happened != handed.new_policy
    assert handed.new_policy.evictions > 0
    assert "taken to be handed over" in "\n".join(handed.cannot_know)


def test_a_difference_within_the_error_is_withheld():
    happened = Figures(85, 0, Decimal(10), None, *[Decimal(0)] * 4)
    found = differences(
        happened, replace(happened, evictions=52), replace(happened, evictions=70, node_hours=Decimal(9))
    )
    assert asdict(found["evictions"]) == {"difference": None, "error": 33, "withheld": True}
    assert asdict(found["nodeHours"]) == {"difference": -1, "error": 0, "withheld": False}
    assert not found["forcedDeletions"].withheld and "cost" not in found
