"""Manage on nodes that Karpenter made."""

import pytest
from msgspec.structs import replace

from drainlog import engine
from drainlog.model import names
from drainlog.model.actions import Delete, Terminate, WriteDeadline
from drainlog.model.claims import deadline_patch
from drainlog.model.decisions import Mark
from drainlog.model.facts import Kind, NodeClaimFact
from drainlog.model.inputs import ClockSkew, Listed, Removed
from drainlog.model.policy import Mode, ProviderType
from drainlog.model.rows import DrainRow
from tests import scenario as s
from tests.rules.incidents import SPARE, deferrals, deletes, guarded, node_pool, pooled, starts
from tests.rules.test_answers import DENIED, NODE, OK, PERIOD, PROTECTED, TAINTED, Bench, expiry
from tests.scenario import START, hours, minutes, seconds

DRIFTED = [{"type": "Drifted", "status": "True", "reason": "NodePoolDrifted"}]
OFF = [{"nodes": "0"}]
CLAIM = NodeClaimFact("claim-a", "web-a", START - hours(2), node="a", provider_id="i-1")


def drifted(budgets=OFF, **spec):
    pool = node_pool(disruption={"consolidateAfter": "Never", "budgets": budgets})
    policy = s.policy(nodePool="web", budgets=[{"nodes": "1"}], **spec)
    return [pool, policy, pooled("a"), s.node_claim("web-a", "a", conditions=DRIFTED)]


@pytest.mark.parametrize(
    ("budgets", "handed_over"),
    [
        (OFF, True),
        ([{"nodes": "0%", "reasons": ["Drifted"]}], True),
        ([{"nodes": "0", "reasons": ["Empty"]}], False),
        ([{"nodes": "0", "schedule": "0 0 * * *", "duration": "24h"}], False),
        ([{"nodes": "1"}], False),
    ],
)
def test_drift_stays_karpenters_until_its_budget_is_zero_at_all_times(budgets, handed_over):
    run = s.simulate(drifted(budgets), SPARE, s.pod("web", "a"))
    assert (starts(run), deferrals(run)) == (([(0, "a")], []) if handed_over else ([], [("karpenter", 0, None)]))


def test_source_is_shielded_with_its_taint_and_freed_on_a_cancel():
    run = s.simulate(drifted(), SPARE, s.pod("web", "a", grace=600), s.annotate("1m", "a", {names.HOLD: "true"}))
    assert Mark.SHIELD in run.actions("taint")[0].decision.add
    assert (run.nodes["a"].annotations, run.nodes["a"].taints) == ({names.HOLD: "true"}, ())


def test_replacement_keeps_its_shield_until_the_source_is_gone():
    parts = [*drifted(offerings=[s.offering()]), s.pod("web", "a", grace=600)]
    [name] = set(s.simulate(parts).nodes)
    shield = s.annotate("61s", name, {names.DO_NOT_DISRUPT: "true", names.OWNS_DO_NOT_DISRUPT: "true"})
    run = s.simulate(parts, shield)
    assert run.times("mark", node=name) == run.times("terminate") != []
    assert run.nodes[name].annotations == {}


@pytest.mark.parametrize(("cpu", "launches"), [("7", 0), ("8", 1)])
def test_replacement_is_launched_only_within_the_pools_limits(cpu, launches):
    pool, *rest = drifted(offerings=[s.offering()])
    pool["spec"]["limits"] = {"cpu": cpu}
    run = s.simulate(pool, rest, s.pod("web", "a"))
    assert (len(run.actions("launch")), len(run.actions("evict"))) == (launches, launches)


def test_others_drains_use_up_the_budget():
    theirs = s.node("b", taints=[{"key": names.AUTOSCALER_TAINT, "effect": "NoSchedule"}])
    policy = s.policy(expireAfter="10m", budgets=[{"nodes": "1"}], maxDisrupted="100%")
    run = s.simulate(policy, s.node("a"), theirs, s.delete("30m", "Node", "b"))
    assert run.times("taint") == [minutes(30)]


def test_drainlog_yields_to_a_deletion_and_guards_it():
    cause = [*DRIFTED, {"type": "DisruptionReason", "status": "True", "reason": "Drifted"}]
    steps = [s.patch("10m", "NodeClaim", "web-a", status={"conditions": cause}), s.delete("10m", "NodeClaim", "web-a")]
    run = s.simulate(drifted(terminationGracePeriod="30m"), SPARE, guarded(), steps)
    rows = [(row.actor, row.reason, row.end_cause) for row in run.rows(DrainRow)]
    assert rows == [("drainlog", "Drifted", "yielded"), ("karpenter", "Drifted", None)]
    assert (deletes(run, pod="api"), run.actions("terminate")) == ([(minutes(40) - seconds(30), 30)], [])


class Terminating(Bench):
    """drainlog has emptied the node and deleted its claim. Its deadline is not on a whole second."""

    def __init__(self):
        fresh = replace(NODE, provider_id="i-1", labels={names.INITIALIZED: "true"})
        self.node = replace(fresh, taints=TAINTED.taints, labels=fresh.labels | TAINTED.labels)
        policy = expiry(ProviderType.KARPENTER)
        self.policy = replace(policy, settings=replace(policy.settings, min_drain_time=0))
        self.claim = replace(CLAIM, deleted=START + seconds(6))
        super().__init__(answers={Terminate: OK, WriteDeadline: OK})
        self.until(250).tell(CLAIM, fresh, self.policy).tell(self.node).until(seconds(6))
        assert len(self.times(Terminate)) == 1

    def written(self, *inputs):
        """The claim's deadline, once the inputs have had their effect."""
        self.tell(*inputs)
        if self.times(WriteDeadline):
            patched = self.claim.annotations | deadline_patch(self.claim, self.last(WriteDeadline))
            self.claim = replace(self.claim, annotations={key: value for key, value in patched.items() if value})
        self.tell(self.claim)
        return self.claim.annotations.get(names.CLAIM_DEADLINE)


def test_own_termination_stays_one_drain_and_writes_its_deadline_once():
    bench = Terminating()
    drain = bench.drain
    assert bench.written(bench.claim) is None
    assert bench.until(minutes(10) + 250).times(WriteDeadline) == [minutes(10) + 250]
    assert bench.written() == "2026-01-05T00:10:01Z"
    bench.tell(replace(bench.node, deleted=START + seconds(6))).until(hours(1)).tell(Removed(Kind.NODE, NODE.uid))
    assert (bench.state.departed[NODE.uid].last_drain, drain.phase) == (drain, "Done")
    assert len(bench.times(WriteDeadline)) == 1


@pytest.mark.parametrize("written", [False, True])
@pytest.mark.parametrize(
    ("settings", "held", "expected"),
    [
        ({"termination_grace_period": 2 * PERIOD}, False, "2026-01-05T00:20:01Z"),
        ({"termination_grace_period": None}, False, None),
        ({"mode": Mode.OBSERVE}, False, None),
        ({}, True, None),
    ],
)
def test_deadline_on_own_claim_follows_the_policy_and_a_hold(settings, held, expected, written):
    bench = Terminating()
    bench.tell(bench.claim).until(PERIOD + 250 if written else PERIOD)
    assert bool(bench.written()) == written
    policy = replace(bench.policy, settings=replace(bench.policy.settings, **settings))
    assert bench.written(policy, replace(bench.node, annotations={names.HOLD: "true"} if held else {})) is None
    assert bench.until(2 * PERIOD + 250).written() == expected


@pytest.mark.parametrize(("held", "deleted"), [(False, [PERIOD + 250 - seconds(30)]), (True, [])])
def test_pod_that_lands_after_the_claim_was_deleted_gets_its_grace_unless_the_node_is_held(held, deleted):
    bench = Terminating()
    bench.answers[Delete] = OK
    bench.tell(bench.claim, PROTECTED).until(minutes(9))
    bench.tell(replace(bench.node, annotations={names.HOLD: "true"} if held else {})).until(PERIOD + 250)
    assert (bench.times(Delete), bool(bench.written())) == (deleted, not held)
    assert held or bench.last(Delete).grace_seconds == 30


def test_restart_in_observe_writes_no_deadline_for_an_own_termination():
    bench = Terminating()
    facts, bench.sent = (bench.node, bench.claim, bench.policy), []
    lists = [Listed(kind, frozenset(fact.uid for fact in facts if fact.KIND is kind)) for kind in Kind]
    assert bench.tell(engine.started(Mode.OBSERVE), *facts, *lists).until(hours(1)).sent == []


def test_overdue_drains_still_queue_after_a_slow_clock_has_caught_up():
    bench = Bench(answers={Delete: OK}).tell(ClockSkew(hours(1)), expiry())
    for name in "abcd":
        node = replace(NODE, uid=name, name=name, deleted=START)
        bench.tell(node, replace(PROTECTED, uid=f"pod-{name}", name=name, node=name))
    bench.now = hours(1)
    assert bench.tell(ClockSkew(0)).times(Delete) == [hours(1)]


def test_drain_whose_deletes_are_refused_does_not_hold_up_the_queue_for_ever():
    nodes = [replace(NODE, uid=name, name=name, deleted=START - hours(1)) for name in "ab"]
    pods = [replace(PROTECTED, uid=f"pod-{name}", name=name, node=name) for name in "ab"]
    bench = Bench(expiry(), *nodes, *pods, answers={Delete: DENIED}).until(hours(1))
    first = {action.node: at for at, action in reversed(bench.sent) if isinstance(action, Delete)}
    assert first == {"a": 0, "b": PERIOD + minutes(1)}
