"""Each removal by someone else is one row, whichever watch is first. Here the test is the cluster."""

from copy import copy

import pytest
from hypothesis import Phase, given, settings
from hypothesis import strategies as st
from msgspec.structs import replace

from drainlog import engine
from drainlog.manifests import builtin, wire
from drainlog.model import names
from drainlog.model.facts import Condition, Kind, KubeEventFact, NodeClaimFact, NodeFact, PdbFact, PodFact, PolicyFact
from drainlog.model.inputs import Listed, Removed, WatchUnavailable
from drainlog.model.policy import Mode, Settings
from drainlog.model.rows import BlockerRow, DrainRow, NodeActivityRow, PodDisruptionRow
from drainlog.model.scheduling import Taint
from drainlog.model.units import format_instant
from drainlog.sim.reading import shaped
from drainlog.state import checkpoint
from drainlog.state.cluster import State
from tests import scenario as s
from tests.scenario import DO_NOT_DISRUPT, START, hours, minutes, node_claim, seconds

NODE = NodeFact("node-a", "a", START - hours(9), provider_id="i-1", conditions=(Condition("Ready", "True"),))
CLAIM = NodeClaimFact("claim-a", "web-a", START - hours(9), node="a", provider_id="i-1", expire_after=hours(720))
POD = PodFact("pod-web", "web", "default", START - hours(1), node="a")


def tainted(key=names.KARPENTER_TAINT, node=NODE, **changes):
    return replace(node, taints=(Taint(key, "NoSchedule"),), **changes)


def gone(fact):
    return Removed(fact.KIND, fact.uid)


def notice(reason, message, about=NODE, at=0):
    kind = "Node" if about.KIND is Kind.NODE else "NodeClaim"
    return KubeEventFact(f"event-{reason}", about.name, kind, about.uid, "autoscaler", reason, message, START + at)


def with_cause(reason, message="", at=0):
    condition = {"type": "DisruptionReason", "status": "True", "reason": reason, "message": message}
    body = node_claim("web-a", "a", conditions=[condition | {"lastTransitionTime": format_instant(START + at)}])
    return replace(CLAIM, conditions=builtin.node_claim(shaped(body, wire.NodeClaim), ()).conditions)


def with_deadline(claim, at):
    return replace(claim, annotations={names.CLAIM_DEADLINE: format_instant(START + at)})


def disrupted(reason="EvictionByEvictionAPI", at=0):
    target = (Condition("DisruptionTarget", "True", reason),)
    return replace(POD, conditions=target, deleted=START + at + seconds(30), deletion_grace_seconds=30)


class Watched:
    def __init__(self, *facts, mode=Mode.OBSERVE):
        self.state, self.tables, self.now, self.wake, self.mode = State(), {}, 0, None, mode
        self.restart(*facts)

    def restart(self, *facts, at=None):
        self.wake = None
        lists = [Listed(kind, frozenset(fact.uid for fact in facts if fact.KIND is kind)) for kind in Kind]
        return self.tell(engine.started(self.mode), *facts, *lists, at=at)

    def tell(self, *inputs, at=None):
        while at is not None and self.wake is not None and self.wake < START + at:
            self._step((), self.wake)
        self.now = self.now if at is None else at
        self._step(inputs, START + self.now)
        return self

    def _step(self, inputs, now):
        batch = engine.step(self.state, inputs, now)
        self.wake = batch.wake
        assert self.mode is not Mode.OBSERVE or not batch.actions
        for row in batch.rows:
            if hasattr(row, "KEY"):
                self.tables[type(row), *(getattr(row, column) for column in row.KEY)] = copy(row)

    def rows(self, kind):
        return [row for row in self.tables.values() if isinstance(row, kind)]

    @property
    def drains(self):
        return [(row.actor, row.reason, row.inferred, row.phase) for row in self.rows(DrainRow)]


def by_karpenter(claim, *notices, node=NODE, deleted_after=0):
    """What each watch shows, in its own order."""
    deleting = replace(claim, deleted=START)
    marked = tainted(node=node)
    return [
        [node, marked, replace(marked, deleted=START + deleted_after), gone(node)],
        [claim, deleting, gone(claim)],
        list(notices),
    ]


def by_taint(key, *notices):
    return [[NODE, tainted(key), gone(NODE)], list(notices)]


def terminating(cause):
    return notice("DisruptionTerminating", f"Disrupting NodeClaim: {cause}", CLAIM)


SICK = replace(NODE, conditions=(Condition("Ready", "False"),))
FROM_SPEC = (START + hours(1), "NodeClaim/web-a terminationGracePeriod")
NO_DEADLINE = (None, None)
REMOVALS = {
    "karpenter 1.0": (by_karpenter(CLAIM, terminating("Underutilized/Replace")), "karpenter", "Underutilized", False),
    "karpenter 1.2": (by_karpenter(with_cause("DisruptionReason", "Drifted")), "karpenter", "Drifted", False),
    "karpenter 1.6": (by_karpenter(with_cause("Empty", "Empty"), terminating("Empty")), "karpenter", "Empty", False),
    "expiry": (
        by_karpenter(replace(CLAIM, expire_after=hours(9), termination_grace_period=hours(1)), deleted_after=1000),
        *("karpenter", "Expired", True, FROM_SPEC),
    ),
    "repair": (
        by_karpenter(with_deadline(CLAIM, 0), node=SICK),
        *("karpenter", "Unhealthy", True, (START, f"NodeClaim/web-a {names.CLAIM_DEADLINE}")),
    ),
    "interruption": (by_karpenter(CLAIM, notice("SpotInterrupted", "")), "karpenter", "Interrupted", False),
    "claim deleted": (by_karpenter(CLAIM), "unknown", "Unknown", True),
    "deadline moved": (
        [
            by_karpenter(CLAIM)[0],
            [*(with_deadline(replace(CLAIM, deleted=START), at) for at in (hours(1), hours(2))), gone(CLAIM)],
        ],
        *("unknown", "Unknown", True, (START + hours(2), f"NodeClaim/web-a {names.CLAIM_DEADLINE}")),
    ),
    "node deleted": (by_karpenter(CLAIM, deleted_after=-1000), "unknown", "Manual", True),
    "autoscaler": (
        by_taint(names.AUTOSCALER_TAINT, notice("ScaleDownEmpty", "")),
        *("cluster-autoscaler", "Empty", False),
    ),
    "autoscaler, no event": (by_taint(names.AUTOSCALER_TAINT), "cluster-autoscaler", "Underutilized", True),
    "handler": (by_taint("aws-node-termination-handler/spot-itn"), "aws-node-termination-handler", "Interrupted", True),
    "vanished": ([[NODE, gone(NODE)]], "unknown", "Unknown", True),
}


@pytest.mark.parametrize("removal", REMOVALS)
@settings(max_examples=40, phases=[Phase.generate])  # the orders are short, and shrinking them is slow
@given(data=st.data())
def test_removal_is_the_same_row_in_any_order_of_watches(removal, data):
    watches, actor, reason, inferred, deadline = (*REMOVALS[removal], NO_DEADLINE)[:5]
    queues = [list(watch) for watch in (*watches, [disrupted(), gone(POD)])]
    turns = data.draw(st.permutations([index for index, queue in enumerate(queues) for _ in queue]))
    run, batch = Watched(POD), []
    for index in turns:
        batch.append(queues[index].pop(0))
        if data.draw(st.booleans()):
            run.tell(*batch, at=run.now + 200)
            batch = []
            run.state = checkpoint.restore(checkpoint.VERSION, checkpoint.compress(checkpoint.encode(run.state)))
    run.tell(*batch).tell(at=hours(3))
    [row], [pod] = run.rows(DrainRow), run.rows(PodDisruptionRow)
    assert run.drains == [(actor, reason, inferred, "Done")]
    assert (row.deadline, row.deadline_source) == deadline
    assert (pod.disruption_id, pod.method, pod.actor) == (row.id, "evicted", actor)


@pytest.mark.parametrize(
    ("event", "expected"),
    [
        (terminating("Drifted"), ("karpenter", "Drifted", False, "Done")),
        (notice("ScaleDown", "marked the node as toBeDeleted"), ("cluster-autoscaler", "Underutilized", False, "Done")),
    ],
)
def test_events_explain_a_removal_that_happened_during_downtime(event, expected):
    assert Watched(NODE, CLAIM).restart(event, at=minutes(20)).drains == [expected]


def test_event_of_an_aborted_attempt_does_not_explain_a_later_removal():
    run = Watched(NODE).tell(tainted(names.AUTOSCALER_TAINT), notice("ScaleDown", "")).tell(NODE, at=minutes(2))
    assert run.tell(gone(NODE), at=minutes(20)).drains == [
        ("cluster-autoscaler", "Empty", True, "Cancelled"),
        ("unknown", "Unknown", True, "Done"),
    ]


@pytest.mark.parametrize("claim_first", [True, False])
def test_attempt_that_is_rolled_back_keeps_its_cause_to_itself(claim_first):
    of_claim, of_node = [with_cause("Underutilized"), CLAIM], [tainted(), NODE]
    run = Watched(NODE, CLAIM)
    for change in of_claim + of_node if claim_first else of_node + of_claim:
        run.tell(change, at=run.now + 100)
    assert run.tell(replace(CLAIM, deleted=START + seconds(20)), at=seconds(20)).drains == [
        ("karpenter", "Underutilized", False, "Cancelled"),
        ("unknown", "Unknown", True, "Terminating"),
    ]


def test_next_attempt_does_not_rename_the_one_before():
    run = Watched(NODE, CLAIM).tell(tainted(), with_cause("Empty")).tell(NODE, CLAIM, at=seconds(10))
    run.tell(with_cause("Drifted", at=seconds(30)), at=seconds(30)).tell(tainted())
    assert run.drains == [("karpenter", "Empty", False, "Cancelled"), ("karpenter", "Drifted", False, "Preparing")]


def test_cause_outlives_its_event():
    event = terminating("Drifted/Delete")
    run = Watched(NODE, replace(CLAIM, deleted=START), event, POD).tell(gone(event), at=hours(1))
    assert run.drains == [("karpenter", "Drifted", False, "Draining")]


def test_repair_stays_a_repair_when_the_node_recovers():
    run = Watched(SICK, with_deadline(replace(CLAIM, deleted=START), 0), POD).tell(NODE, at=seconds(10))
    assert run.drains == [("karpenter", "Unhealthy", True, "Draining")]


def test_claim_that_was_stripped_long_ago_says_nothing_about_the_removal():
    claim = replace(CLAIM, deleted=START, expire_after=hours(9), termination_grace_period=hours(1))
    run = Watched(NODE, claim).tell(gone(claim), at=seconds(5)).tell(gone(NODE), at=hours(50))
    assert run.drains == [("karpenter", "Expired", True, "Cancelled"), ("unknown", "Unknown", True, "Done")]
    assert (run.rows(DrainRow)[1].started_at, run.rows(DrainRow)[1].deadline) == (START + hours(50), None)


def test_drain_stays_one_row_while_nodeclaims_cannot_be_read():
    claim = replace(CLAIM, deleted=START, expire_after=hours(9))
    run = Watched(NODE, claim, POD).tell(WatchUnavailable(Kind.NODE_CLAIM, "forbidden"), at=minutes(1))
    run.tell(claim, Listed(Kind.NODE_CLAIM, frozenset({claim.uid})), at=hours(1))
    assert run.drains == [("karpenter", "Expired", True, "Draining")]


@pytest.mark.parametrize("one_batch", [True, False])
def test_node_that_karpenter_removes_during_a_proposal_is_not_put_down_to_drainlog(one_batch):
    run = Watched(NODE, PolicyFact("p", "web", selector=(), settings=Settings(consolidate_after=0)), mode=Mode.MANAGE)
    changes = [replace(with_cause("Drifted"), deleted=START), gone(NODE)]
    for batch in [changes] if one_batch else [[change] for change in changes]:
        run.tell(*batch, at=seconds(3))
    assert run.drains == [("drainlog", "Empty", False, "Cancelled"), ("karpenter", "Drifted", False, "Done")]


def test_blockers_are_intervals():
    pdb = PdbFact("pdb", "web", "default", selector=(), allowed=0)
    run = Watched(NODE, replace(CLAIM, deleted=START), replace(POD, annotations=DO_NOT_DISRUPT), pdb)
    run.tell(POD, at=hours(1)).tell(disrupted(at=hours(2)), at=hours(2))
    assert [(row.kind, row.since - START, row.until - START) for row in run.rows(BlockerRow)] == [
        ("do-not-disrupt", 0, hours(1)),
        ("pdb", hours(1), hours(2)),
    ]


@pytest.mark.parametrize(
    ("reason", "method", "actor"),
    [
        ("PreemptionByScheduler", "preempted", "kube-scheduler"),
        ("DeletionByTaintManager", "taint-evicted", "kube-controller-manager"),
        ("TerminationByKubelet", "kubelet-evicted", "kubelet"),
    ],
)
def test_pods_are_recorded_on_a_node_that_is_only_cordoned_and_no_clock_starts(reason, method, actor):
    policy = PolicyFact("p", "web", selector=(), settings=Settings(termination_grace_period=minutes(1)))
    run = Watched(NODE, POD, policy, mode=Mode.GUARD).tell(replace(NODE, unschedulable=True), at=minutes(1))
    ended = replace(disrupted(reason), deleted=None, phase="Failed") if actor == "kubelet" else disrupted(reason)
    run.tell(ended, at=hours(1)).tell(gone(POD))
    assert [(row.method, row.actor, row.disruption_id) for row in run.rows(PodDisruptionRow)] == [(method, actor, None)]
    assert (run.drains, run.rows(NodeActivityRow)[0].cordoned_since) == ([], START + minutes(1))


def test_pod_that_karpenter_deletes_for_its_deadline_is_recorded_as_forced():
    run = Watched(NODE, replace(CLAIM, deleted=START, expire_after=hours(9), termination_grace_period=hours(1)), POD)
    run.tell(replace(POD, deleted=START + hours(1), deletion_grace_seconds=29), at=hours(1) - seconds(29))
    [row] = run.rows(PodDisruptionRow)
    assert (row.method, row.actor, row.grace_seconds) == ("forced", "karpenter", 29)


@pytest.mark.parametrize(
    ("owner", "left_at", "expected"),
    [
        ("DaemonSet", None, ("Empty", True)),
        ("ReplicaSet", "5m", ("Empty", True)),
        ("ReplicaSet", "1199s", ("Underutilized", False)),  # the pods' watch is ahead of the nodes'
        ("ReplicaSet", "21m", ("Underutilized", False)),
    ],
)
def test_cluster_autoscaler_says_the_same_of_an_empty_node_so_its_pods_tell(owner, left_at, expected):
    said = {"reason": "ScaleDown", "message": "marked the node as toBeDeleted/unschedulable"}
    about = {"involvedObject": {"kind": "Node", "name": "a"}, "source": {"component": "cluster-autoscaler"}}
    event = s.manifest("v1", "Event", "e", **about, **said, firstTimestamp=format_instant(START + minutes(20)))
    steps = [
        s.patch("20m", "Node", "a", spec={"taints": [{"key": names.AUTOSCALER_TAINT, "effect": "NoSchedule"}]}),
        s.apply("20m", event),
        s.delete("25m", "Node", "a"),
        *([s.delete(left_at, "Pod", "p")] if left_at else []),
    ]
    cordoned = s.node("a", taints=[{"key": "closed", "effect": "NoSchedule"}])
    [row] = s.simulate(cordoned, s.pod("p", "a", owner=owner, stop_after="0s"), steps).rows(DrainRow)
    assert (row.actor, row.reason, row.inferred) == ("cluster-autoscaler", *expected)
