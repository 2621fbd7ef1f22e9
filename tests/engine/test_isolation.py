"""One node, one watch or one long turn cannot stop the deadlines of the others."""

from contextlib import closing
from itertools import groupby

import pytest
from msgspec.structs import replace

from drainlog import engine, rules
from drainlog.audit.replay import Replay
from drainlog.model import names
from drainlog.model.actions import Delete, Evict, Terminate
from drainlog.model.decisions import BlockerRaised, Decision, Deferred, DrainStarted, DueChanged
from drainlog.model.facts import Kind, NodePoolFact, PolicyFact, PolicyFileFact
from drainlog.model.inputs import Removed, TurnCut, WatchLost, WatchSynced, WatchUnavailable
from drainlog.model.log import GENESIS, seal
from drainlog.model.policy import DesiredNode, PoolTemplate
from drainlog.model.rows import BlockerRow, DeferralRow
from drainlog.model.scheduling import Requirement
from drainlog.rules import pool
from drainlog.rules.drain import phases
from drainlog.rules.pods import filters
from drainlog.state.cluster import State
from drainlog.state.queue import Context
from drainlog.state.turn import Turn
from tests import scenario as s

DUE = s.START + s.minutes(11) - s.seconds(30)
DRIFT = DesiredNode((Requirement("image", "In", ("new",)),))


def stuck(name):
    """A node whose pod is forced at `DUE`."""
    return [s.node(name), s.pod(f"on-{name}", name, annotations=s.DO_NOT_DISRUPT), s.drain("1m", name, "10m")]


def decided(batch, kind=Decision):
    return [entry.event for entry in batch.entries if isinstance(entry.event, kind)]


def the_policy(state):
    [policy] = [*state.of(PolicyFact).values(), *state.of(PolicyFileFact).values()]
    return policy


def drifting(state):
    policy = the_policy(state)
    return replace(policy, settings=replace(policy.settings, desired_node=DRIFT))


@pytest.mark.parametrize("kind", [Kind.NODE_POOL, Kind.NODE_CLAIM, Kind.NAMESPACE, Kind.DAEMON_SET, Kind.PV, Kind.PVC])
@pytest.mark.parametrize("event", [WatchLost, WatchUnavailable])
def test_a_deadline_is_kept_without_the_watches_that_it_does_not_need(simulate, kind, event):
    state = simulate(s.policy(), stuck("a"), duration="5m").state
    engine.step(state, [event(kind, "gone")], state.stored.now)
    assert [delete.pod for delete in decided(engine.step(state, [], DUE), Delete)] == ["on-a"]


@pytest.mark.parametrize(("node_deleted", "forced"), [(False, []), (True, ["job"])])
def test_guard_waits_for_claims_if_nothing_else_says_that_the_node_is_going(simulate, node_deleted, forced):
    claim = s.node_claim("claim", "a")
    claim["metadata"]["deletionTimestamp"] = s.ago("0s")
    parts = [s.node("a"), claim, s.pod("job", "a", annotations=s.DO_NOT_DISRUPT)]
    state = simulate(s.policy(terminationGracePeriod="11m"), parts, mode="Guard", duration="5m").state
    node = replace(state.nodes["a"].fact, deleted=s.START if node_deleted else None)
    engine.step(state, [WatchLost(Kind.NODE_CLAIM, "gone"), node], state.stored.now)
    assert [delete.pod for delete in decided(engine.step(state, [], DUE), Delete)] == forced


def test_a_node_whose_step_was_dropped_since_its_assessment_is_no_longer_due(simulate):
    state = simulate(s.policy(), s.node("a"), duration="1m").state
    with closing(pool.RoomSearch(state)) as search:
        assert pool.room_for_step(state, state.nodes["a"], Context(DUE), search).kind == "no-longer-due"


def test_a_deadline_is_kept_after_a_restart_while_another_watch_has_yet_to_sync(simulate):
    state = simulate(s.policy(), stuck("a"), s.node("b"), duration="5m").state
    synced = [WatchSynced(kind) for kind in Kind if kind is not Kind.NAMESPACE]
    asked = replace(state.nodes["b"].fact, annotations={names.DRAIN: "true"})
    batch = engine.step(state, [engine.started(state.stored.leader.max_mode, simulated=True), *synced, asked], DUE)
    assert [event.node for event in decided(batch)] == ["a"]
    assert decided(engine.step(state, [WatchSynced(Kind.NAMESPACE)], DUE), DrainStarted)


def test_a_deadline_waits_for_the_watch_on_its_own_policy_and_says_so(simulate):
    state = simulate(s.policy(), stuck("a"), duration="5m").state
    given = the_policy(state)
    in_cluster = PolicyFact("uid", given.name, given.selector, settings=given.settings)
    engine.step(state, [Removed(given.KIND, given.uid), in_cluster], state.stored.now)
    [raised] = decided(engine.step(state, [WatchLost(Kind.POLICY, "gone")], DUE))
    assert (raised.blocker.kind, raised.blocker.name) == ("stale-watch", "policy")
    assert decided(engine.step(state, [WatchSynced(Kind.POLICY)], DUE), Delete)


def test_only_a_drain_that_must_find_room_waits_for_daemon_sets(simulate):
    state = simulate(s.policy(budgets=[], maxDisrupted="100%"), s.node("a"), s.node("b"), duration="1m").state
    asked = replace(state.nodes["b"].fact, annotations={names.DRAIN: "true"})
    batch = engine.step(state, [WatchLost(Kind.DAEMON_SET, "gone"), drifting(state), asked], state.stored.now)
    assert [event.node for event in decided(batch, DrainStarted)] == ["b"]
    assert [(event.node, event.blocker.name) for event in decided(batch, Deferred)] == [("a", "daemonset")]


def choking_on(name, until=None):
    def protection(pod, ctx):
        if pod.name == name and (until is None or 0 < ctx.now < until):
            raise OverflowError(f"at {id(ctx)}")

    return (*filters.PROTECTIONS, protection)


def replayed(entries):
    replay = Replay(State(), GENESIS)
    for _, records in groupby(seal(entries, GENESIS), key=lambda record: record.batch):
        replay.check_batch(list(records))
    return replay.report


def test_a_node_on_which_a_rule_raises_is_set_aside_and_the_others_go_on(simulate, monkeypatch):
    monkeypatch.setattr(filters, "PROTECTIONS", choking_on("on-a"))
    run = simulate(stuck("a"), stuck("b"), duration="1h", faults=True)
    assert [(action.pod, s.START + action.at) for action in run.actions("delete")] == [("default/on-b", DUE)]
    assert [(r.node, r.name, r.until) for r in run.rows(BlockerRow) if r.kind == "internal-error"] == [
        ("a", "OverflowError", None)
    ]
    assert {name for name, _ in run.simulation.controller.faults} == {"a"}
    assert replayed(run.entries).listed == []


def test_a_node_that_was_set_aside_is_tried_again(simulate, monkeypatch):
    monkeypatch.setattr(filters, "PROTECTIONS", choking_on("on-a", until=s.START + s.minutes(4.5)))
    run = simulate(stuck("a"), duration="1h", faults=True)
    assert [row.until - s.START for row in run.rows(BlockerRow) if row.kind == "internal-error"] == [s.minutes(5)]
    assert run.times("delete") == [DUE - s.START]


def test_a_node_for_which_the_search_for_room_raises_holds_up_no_other_start(simulate, monkeypatch):
    find_room = pool.find_room
    monkeypatch.setattr(
        pool, "find_room", lambda state, node, *more: 1 / (node.name != "a") and find_room(state, node, *more)
    )
    run = simulate(s.policy(desiredNode={"matchLabels": {"image": "new"}}), s.node("a"), s.node("b"), faults=True)
    assert [event.node for _, event in run.events(DrainStarted)] == ["b"]
    assert (run.rows(DeferralRow)[0].node, run.rows(DeferralRow)[0].kind) == ("a", "internal-error")


def test_a_rule_that_never_settles_on_one_node_is_stopped(simulate, monkeypatch):
    def restless(state, node, drain, ctx):
        again = [Deferred(node="a", node_uid=node.uid, rule="again")]
        return again if node.name == "a" else phases.advance(state, node, drain, ctx)

    monkeypatch.setattr(rules.node, "advance", restless)
    run = simulate(stuck("a"), stuck("b"), duration="11m", faults=True)
    assert [action.pod for action in run.actions("delete")] == ["default/on-b"]
    assert [event.blocker.name for _, event in run.events(BlockerRaised, "a")] == ["RecursionError"]


@pytest.fixture
def large(simulate):
    """Sixty nodes that a policy edit is about to drift, and last in the alphabet one with a deadline."""
    nodes = [part for n in range(60) for part in (s.node(f"n{n:02}"), s.pod(f"p{n}", f"n{n:02}", cpu="1"))]
    return lambda: simulate(s.policy(budgets=[{"nodes": "20%"}]), nodes, stuck("z"), duration="5m")


def in_turns(state, inputs, make_turn):
    batches = [engine.step(state, inputs, DUE, turn=make_turn())]
    while batches[-1].cut:
        batches.append(engine.step(state, [], DUE, turn=make_turn()))
    return batches


def test_deadlines_come_first_and_are_committed_before_the_rest_is_done(large):
    state = large().state
    first, *rest = in_turns(state, [drifting(state)], lambda: Turn(10**6))
    assert [type(event) for event in decided(first)] == [Delete, DueChanged]  # its node has drifted too
    assert isinstance(first.entries[-1].event, TurnCut)
    assert sum(len(decided(batch, DrainStarted)) for batch in rest) == 12


@pytest.mark.parametrize("steps", [1, 100, 1000])
def test_short_turns_do_all_the_work_and_replay_agrees(large, steps):
    run = large()
    batches = in_turns(run.state, [drifting(run.state)], lambda: Turn(steps))
    assert max(len({event.node_name() for event in decided(batch)}) for batch in batches) <= 2 + 2 * steps // 40
    assert sum(len(decided(batch, DrainStarted)) for batch in batches) == 12
    assert sum(node.drain is None and node.deferral is not None for node in run.state.nodes.values()) == 48
    report = replayed(run.entries + [entry for batch in batches for entry in batch.entries])
    assert (report.listed, report.unchecked) == ([], 0)


def test_a_search_that_is_interrupted_leaves_nothing_behind(large, monkeypatch):
    monkeypatch.setattr("drainlog.state.turn.PAUSE_EVERY", 1)
    run, patience = large(), iter(range(1, 10**6, 7))

    def impatient():
        pauses = iter(range(next(patience), -(10**6), -1))
        return Turn(10**6, lambda: next(pauses) <= 0)

    batches = in_turns(run.state, [drifting(run.state)], impatient)
    assert sum(len(decided(batch, DrainStarted)) for batch in batches) == 12
    assert any(batch.cut and not batch.entries for batch in batches)
    assert replayed(run.entries + [entry for batch in batches for entry in batch.entries]).listed == []


def test_replay_still_checks_the_decisions_of_a_turn_that_was_cut(large):
    run = large()
    batches = in_turns(run.state, [drifting(run.state)], lambda: Turn(400))
    entries = run.entries + [entry for batch in batches for entry in batch.entries]
    at = next(index for index, entry in enumerate(entries) if entry.at == DUE and isinstance(entry.event, DrainStarted))
    entries[at] = entries[at]._replace(event=replace(entries[at].event, rule="other"))
    assert [mismatch.kind for mismatch in replayed(entries).listed] == ["different"]


def test_a_machine_is_kept_until_its_deadline_while_attachments_are_not_watched(simulate):
    parts = s.node("a"), s.pod("db", "a", grace=120), s.drain("1m", "a", "10m", terminate=True)
    state = simulate(*parts, duration="2m").state
    [pod] = state.pods("a")
    gone = engine.step(state, [WatchLost(Kind.ATTACHMENT, "gone"), Removed(pod.KIND, pod.uid)], s.START + s.minutes(3))
    assert [event.blocker.kind for event in decided(gone, BlockerRaised)] == ["stale-watch"]
    assert not decided(gone, Terminate)
    assert decided(engine.step(state, [], s.START + s.minutes(11)), Terminate)


def test_no_node_is_consolidated_while_it_may_hold_a_volume_that_cannot_be_read(simulate):
    state = simulate(s.policy(consolidateAfter="5m"), s.node("a"), s.local_volume(), duration="1m").state
    forgotten = [Removed(Kind.PV, uid) for uid in state.facts[Kind.PV]]
    engine.step(state, [*forgotten, WatchUnavailable(Kind.PV, "forbidden")], state.stored.now)
    assert [event.blocker.kind for event in decided(engine.step(state, [], DUE))] == ["unreadable"]


def test_a_deadline_set_by_hand_ends_preparing_while_room_cannot_be_judged(simulate):
    policy = s.policy(desiredNode={"matchLabels": {"image": "new"}}, offerings=[s.offering()])
    state = simulate(policy, s.node("a"), s.pod("p", "a"), duration="10s").state
    [raised] = decided(engine.step(state, [WatchLost(Kind.DAEMON_SET, "gone")], state.stored.now), BlockerRaised)
    assert raised.blocker.kind == "stale-watch"
    asked = replace(state.nodes["a"].fact, annotations={names.DRAIN: "1m"})
    assert [event.pod for event in decided(engine.step(state, [asked], state.stored.now), Evict)] == ["p"]


@pytest.mark.parametrize(("given", "deleted"), [(("termination_grace_period",), True), ((), False)])
def test_a_deadline_waits_for_node_pools_only_if_it_comes_from_one(simulate, given, deleted):
    parts = s.node("a"), s.pod("p", "a", annotations=s.DO_NOT_DISRUPT), s.drain("1m", "a")
    state = simulate(s.policy(terminationGracePeriod="10m"), *parts, duration="5m").state
    file = the_policy(state)
    in_cluster = PolicyFact("uid", file.name, file.selector, "web", file.settings, given)
    node_pool = NodePoolFact("pool", "web", settings=file.settings, template=PoolTemplate())
    engine.step(state, [Removed(file.KIND, file.uid), in_cluster, node_pool], state.stored.now)
    assert bool(decided(engine.step(state, [WatchLost(Kind.NODE_POOL, "gone")], DUE), Delete)) is deleted


def test_a_start_on_which_a_rule_raises_is_recorded_and_the_rest_of_the_pool_goes_on(simulate, monkeypatch):
    start = pool._start
    monkeypatch.setattr(pool, "_start", lambda *args: 1 / 0 if args[2].name == "a" else start(*args))
    run = simulate(stuck("a"), stuck("b"), duration="2m", faults=True)
    assert [(event.node, event.blocker.kind) for _, event in run.events(Deferred)] == [("a", "internal-error")]
    assert [event.node for _, event in run.events(DrainStarted)] == ["b"]


def test_the_wait_for_volumes_does_not_end_the_moment_that_a_node_stops_reporting(simulate):
    down = s.patch("20m", "Node", "a", status={"conditions": [{"type": "Ready", "status": "False"}]})
    run = simulate(s.node("a"), s.volume("d", "a"), s.drain("1m", "a", terminate=True), down, duration="30m")
    assert [action.at for action in run.actions() if action.action == "terminate"] == [s.minutes(26)]


def test_a_pod_that_a_restore_brought_back_and_that_was_deleted_anew_is_awaited_again(simulate):
    parts = s.node("a"), s.pod("p", "a", owner=None, stop_after="Never"), s.delete("1m", "Pod", "p")
    state = simulate(*parts, duration="30m").state
    [pod], now = state.pods("a"), s.START + s.minutes(30)
    assert not state.awaits(pod, Context(now))
    engine.step(state, [again := replace(pod, deleted=now + s.seconds(30))], now)
    assert state.awaits(again, Context(now))
