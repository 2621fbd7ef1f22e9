"""What a list makes of a watch that has resumed, and what becomes of a drain that a restore has undone."""

import pytest
from msgspec.structs import replace

from drainlog import engine
from drainlog.model.actions import Delete, Evict, Surge, Terminate
from drainlog.model.facts import Condition, Kind, Owner
from drainlog.model.inputs import CONTRADICTED, Answered, Rechecked, Removed, WatchLost, WatchSynced
from drainlog.model.rows import WatchGapRow
from drainlog.state import checkpoint, fold
from tests.rules.test_answers import DENIED, NODE, OK, POD, PROTECTED, TAINTED, draining, expiry
from tests.scenario import START, deployment, drain, hours, minutes, node, seconds


def whole(kind, since, *facts):
    return Rechecked(kind, START + since, facts, frozenset(fact.uid for fact in facts))


@pytest.mark.parametrize(("found", "blind"), [([TAINTED], False), ([NODE], True), ([], True)])
def test_an_interval_is_blind_only_if_the_list_differs(monkeypatch, found, blind):
    bench, rows, close = draining(expiry(), POD), [], fold._close_gap
    monkeypatch.setattr(fold, "_close_gap", lambda state, *more: close(state, *more) or rows.extend(state.outbox.rows))
    bench.tell(WatchLost(Kind.NODE, "broken")).until(seconds(9)).tell(whole(Kind.NODE, seconds(8), *found))
    assert [row.blind for row in rows if isinstance(row, WatchGapRow) and row.until] == [blind]
    assert bench.state.current


def contradicted(state, *pods):
    since = state.stored.now + 1
    entries = engine.step(state, [Rechecked(Kind.POD, since, pods, frozenset(pod.uid for pod in pods))], since).entries
    return [entry.event for entry in entries if isinstance(entry.event, WatchLost)] == [
        WatchLost(Kind.POD, CONTRADICTED, since)
    ]


def test_a_pod_that_serves_on_during_its_surge_contradicts_nothing(simulate):
    app = deployment("web", start_after="1m")
    run = simulate(node("a"), node("b", cpu=1), app, drain("5m", "a"), drain("5m", "b", "false"), duration="5m30s")
    pods = list(run.pods.values())
    assert run.events(Surge) and len(pods) == 2
    assert not contradicted(run.state, *pods)
    assert contradicted(run.state, pods[0])


def test_a_value_that_the_log_cannot_hold_contradicts_nothing():
    odd = replace(POD, annotations={"karpenter.sh/do-not-disrupt": "\ud800"})
    state = draining(expiry(), odd).state
    loaded = checkpoint.restore(checkpoint.VERSION, checkpoint.compress(checkpoint.encode(state)))
    assert not contradicted(loaded, odd)


def test_a_difference_among_pods_stops_everything_until_the_list_ends():
    bench = draining(expiry(), POD).until(seconds(9))
    assert bench.tell(Rechecked(Kind.POD, START, (POD,))).state.current
    revived = replace(PROTECTED, uid="pod-revived", name="revived")
    assert not bench.tell(Rechecked(Kind.POD, START, (revived,))).until(minutes(20)).times(Delete)
    assert bench.tell(Rechecked(Kind.POD, START, uids=frozenset({POD.uid, revived.uid}))).times(Delete)


def test_a_pod_whose_eviction_was_undone_unseen_is_evicted_again():
    bench = draining(expiry(), POD, answers={Evict: OK}).tell(WatchLost(Kind.POD, "broken")).until(minutes(1))
    bench.tell(WatchSynced(Kind.POD)).until(minutes(2)).tell(whole(Kind.POD, minutes(1), POD))
    assert bench.times(Evict) == [0, minutes(2)]


REPLICA = replace(
    PROTECTED, owner=Owner("StatefulSet", "web", "set"), phase="Running", conditions=(Condition("Ready", "True"),)
)


def test_a_pod_whose_unanswered_delete_was_undone_is_no_longer_missing():
    bench = draining(expiry(), REPLICA).until(seconds(570))
    bench.tell(replace(REPLICA, deleted=START + minutes(10), deletion_grace_seconds=30))
    assert bench.state.missing(REPLICA.workload)
    bench.restart(replace(expiry(), settings=replace(expiry().settings, expire_after=None)), NODE, REPLICA)
    assert not bench.until(minutes(12)).state.missing(REPLICA.workload)


@pytest.mark.parametrize("gone", [[], [Removed(Kind.POD, POD.uid)]])
def test_a_pod_that_has_come_back_gets_a_row_for_its_second_end(gone):
    target = Condition("DisruptionTarget", "True", "PreemptionByScheduler")
    preempted = replace(POD, deleted=START + seconds(30), conditions=(target,))
    bench = draining(expiry(), POD, answers={Evict: DENIED}).until(seconds(1)).tell(preempted, *gone)
    assert bench.state.stored.pods.displaced[POD.uid].row.method == "preempted"
    bench.answers[Evict] = OK
    row = bench.tell(POD).until(minutes(2)).state.stored.pods.displaced[POD.uid].row
    assert (row.method, row.actor) == ("evicted", "drainlog")


@pytest.mark.parametrize("undone", [NODE, replace(expiry(), settings=replace(expiry().settings, expire_after=None))])
def test_a_termination_that_was_not_accepted_is_not_asked_for_again(undone):
    bench = draining(expiry(), answers={Terminate: DENIED}).until(seconds(10))
    asked = bench.times(Terminate)
    assert asked and bench.tell(undone).until(minutes(1)).times(Terminate) == asked
    assert bench.state.nodes["a"].drain is None


def test_a_restored_pod_keeps_the_overrides_of_both_its_ends():
    bench = draining(expiry(), POD, answers={Evict: OK})
    bench.tell(replace(POD, deleted=START + hours(1), deletion_grace_seconds=3600))
    bench.state.stored.pods.displaced[POD.uid].row.overrode = "grace"
    bench.answers[Delete] = OK
    bench.tell(Removed(Kind.POD, POD.uid), PROTECTED).until(minutes(10))
    assert bench.state.stored.pods.displaced[POD.uid].row.overrode == "do-not-disrupt,grace"


def test_a_restored_pod_that_the_watch_shows_first_is_no_latecomer():
    bench = draining(expiry(), answers={Delete: OK, Terminate: DENIED}).until(minutes(20))
    assert bench.tell(PROTECTED).last(Delete).grace_seconds == PROTECTED.grace_seconds


def test_a_pod_that_is_seen_before_its_namesake_node_has_its_real_end_recorded():
    bench = draining(expiry(), answers={Terminate: OK, Delete: OK}).until(minutes(1))
    bench.tell(PROTECTED).tell(Removed(Kind.NODE, NODE.uid), replace(NODE, uid="namesake"))
    assert POD.uid not in bench.state.stored.pods.displaced
    bench.answers[Evict] = OK
    bench.tell(replace(TAINTED, uid="namesake")).until(minutes(30))
    row = bench.state.stored.pods.displaced[POD.uid].row
    assert row.overrode == "do-not-disrupt"
    assert row.disruption_id not in (None, bench.state.departed[NODE.uid].last_drain.id)


UNBOUND = replace(PROTECTED, node="")
ENDING = replace(UNBOUND, deleted=START + minutes(10))


@pytest.mark.parametrize("seen", [[ENDING], [UNBOUND, ENDING], [UNBOUND]], ids=["ending", "both", "unbound"])
def test_a_delete_is_recorded_though_a_restore_had_taken_the_pod_off_its_node(seen):
    bench = draining(expiry(), PROTECTED).until(minutes(10))
    [position] = [position for position, action in bench.state.pending.items() if isinstance(action, Delete)]
    row = bench.tell(*seen, Removed(Kind.POD, POD.uid), Answered(position, OK)).state.stored.pods.displaced[POD.uid].row
    assert (row.method, row.overrode, row.node, row.disruption_id) == ("forced", "do-not-disrupt", "a", bench.drain.id)


def test_the_end_of_a_pod_that_has_no_node_is_otherwise_no_disruption():
    assert not draining(expiry(), UNBOUND).tell(ENDING, Removed(Kind.POD, POD.uid)).state.stored.pods.displaced


def test_a_pod_that_a_restore_takes_off_a_lost_node_counts_again_on_the_next():
    pod = replace(PROTECTED, owner=Owner("StatefulSet", "web", "set"), conditions=(Condition("Ready", "True"),))
    bench = draining(expiry(), pod).tell(Removed(Kind.NODE, NODE.uid))
    assert not bench.state.index.workloads[pod.workload].serving
    bench.tell(replace(pod, node="", conditions=()), replace(NODE, uid="b", name="b"), replace(pod, node="b"))
    assert bench.state.index.workloads[pod.workload].serving == 1
