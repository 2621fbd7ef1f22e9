"""A quick set of seeds, and a planted bug for each promise to show that its checker fires."""

from itertools import count

import pytest
from msgspec.structs import replace

from drainlog.model.actions import PodAction, Unsurge
from drainlog.model.decisions import Mark
from drainlog.model.facts import Kind, PodFact
from drainlog.model.inputs import WatchSynced
from drainlog.model.policy import OnDrain, PodRule
from drainlog.rules import machine, pool, staleness
from drainlog.rules.drain import claim, marks, termination, volumes
from drainlog.rules.limits import cooldowns, in_force
from drainlog.rules.pods import detaching, evictions, filters, force, replica, verdict
from drainlog.rules.start import spared
from drainlog.sim import api
from drainlog.state import drains
from drainlog.state.cluster import State
from drainlog.state.pools import Pool
from drainlog.state.queue import Context
from drainlog.state.turn import Turn
from tests import scenario as s
from tests.faults.controller import FaultyController
from tests.faults.harm import HarmJudge
from tests.faults.judge import ODD
from tests.faults.promises import REACHED, Broken, checks
from tests.faults.run import run_seed

QUICK_SEEDS = range(60)
SEEDS_FOR_A_PLANTED_BUG = 150


def test_the_promises_hold_under_random_faults_that_reach_their_checks():
    REACHED.clear()
    assert sum(len(run_seed(seed).records) for seed in QUICK_SEEDS) > 10_000
    reached = {promise for site, (promise, _) in checks().items() if REACHED[site]}
    assert reached == {promise for promise, _ in checks().values()}
    assert [text for site, (promise, text) in checks().items() if promise in ("12", "13") and not REACHED[site]] == []


@pytest.mark.parametrize(
    "seed",
    [
        pytest.param(5464, id="a pod given back by an earlier drain holds up no consolidation"),
        pytest.param(6769, id="an outage is announced in another's drain that drainlog enforces"),
        pytest.param(7289, id="a successor that a list shows first fails no canary"),
        pytest.param(7637, id="a last pod that flaps does not clear its owner"),
        pytest.param(8156, id="deletes that race each name the PDB"),
        pytest.param(9616, id="a node that is being drained is no room"),
        pytest.param(9724, id="an eviction that got no answer is not in doubt for ever"),
    ],
)
def test_the_promises_hold_in_rare_turns_of_events(seed):
    assert run_seed(seed).records


def test_the_promises_hold_through_a_crash_at_every_boundary(monkeypatch):
    policy = s.policy(expireAfter="1h", terminationGracePeriod="10m", offerings=[s.offering()])
    pods = [
        s.pod(app, "a", owner=owner, start_after="20s") for app, owner in (("web", "Deployment"), ("db", "StatefulSet"))
    ]
    monkeypatch.setattr("tests.faults.run.scenario", lambda random: ([policy, *HELD, *pods], {"duration": "50m"}))
    calm = run_seed(seed := 0, crash_at=-1)
    whole_drain = {"node.launch", "pod.surge", "pod.announce", "pod.evict", "pod.delete", "node.terminate"}
    assert whole_drain <= {record.type for record in calm.records}
    for boundary in range(calm.boundaries):
        crashed = run_seed(seed, crash_at=boundary)
        assert sum(record.type == "controller.started" for record in crashed.records) == (2 if boundary else 1)


class ActsBeforeItCommits(FaultyController):
    def commit(self, batch):
        for position, action in batch.actions:
            self._send(position, action)
        super().commit(batch)


def writes_under_observe(patch):
    patch.setattr("drainlog.state.policies._cap", lambda policy, max_mode: policy)
    patch.setattr(marks, "Mode", type("Mode", (), {"OBSERVE": None}))


def targets_by_name(patch):
    perform = api.Api.perform

    def by_name(self, action):
        namesake = isinstance(action, PodAction) and self._cluster.named(PodFact, action.subject())
        return perform(self, replace(action, pod_uid=namesake.uid) if namesake else action)

    patch.setattr(api.Api, "perform", by_name)
    send = FaultyController._send

    def and_again_much_later(self, position, action):
        if isinstance(action, PodAction):
            self._world.clock.after(40_000, lambda: self._judge.request(position, action, self._api.perform, echo=True))
        return send(self, position, action)

    patch.setattr(FaultyController, "_send", and_again_much_later)


def launches_twice(patch):
    launch, keys = api.Api._launch, count()

    def forgetful(self, action):
        return launch(self, replace(action, replacement=replace(action.replacement, key=f"k{next(keys)}")))

    patch.setattr(api.Api, "_launch", forgetful)
    patch.setattr(FaultyController, "_unlucky", lambda self, times=1: times == 1 and self._random.random() < 0.3)


def ignores_do_not_disrupt(patch):
    patch.setattr(filters, "PROTECTIONS", ())


def forces_early(patch):
    patch.setattr(verdict, "allowance", lambda pod, period: period)


def cuts_grace_short(patch):
    patch.setattr(force, "_grace", lambda *_: 1)


def hides_the_override(patch):
    patch.setattr(force, "_overrides", lambda *_: ())


def evicts_agents_early(patch):
    patch.setattr(volumes, "attached_volumes", lambda *_: [])


def consolidates_local_data(patch):
    for module in (spared, machine):
        patch.setattr(module, "local_volume", lambda *_: None)


def consolidates_starting_nodes(patch):
    patch.setattr(spared, "_start_up_taint", lambda *_: None)


def gives_karpenter_the_deadline_early(patch):
    write = claim.write_deadline

    def at_once(state, node, drain, awaited, ctx):
        return write(state, node, drain, [], Context(max(ctx.now, drain.deadline.at or 0)))

    patch.setattr(claim, "write_deadline", at_once)
    patch.setattr(termination, "write_deadline", at_once)


def never_forces(patch):
    patch.setattr(force, "forced_deletes", lambda *_: [])


def overspends_the_budget(patch):
    patch.setattr(in_force, "tightest", lambda *_: None)


def skips_the_cool_down(patch):
    patch.setattr(cooldowns, "cooling", lambda *_: [])


def overlooks_dead_nodes(patch):
    file = Pool.file
    patch.setattr(Pool, "file", lambda pool, *args, **named: (file(pool, *args, **named), only_drains(pool))[0])

    def only_drains(pool):
        pool.unavailable &= pool.disrupted


def trusts_the_provider(patch):
    patch.setattr(termination, "_overdue", lambda *_: [])


def removes_every_taint(patch):
    marked = api._marked
    patch.setattr(
        api, "_marked", lambda node, action: marked(replace(node, taints=()) if action.remove else node, action)
    )


def leaves_its_taint(patch):
    wanted = marks._wanted
    patch.setattr(
        marks,
        "_wanted",
        lambda state, node, *more: {*wanted(state, node, *more), *{Mark.TAINT} & {*marks.marks_on(node.fact)}},
    )


def decides_on_what_is_not_in_the_log(patch):
    start, calls = pool._start, count()
    patch.setattr(pool, "_start", lambda *args: replace(start(*args), rule=f"call-{next(calls)}"))


def projects_what_is_not_in_the_log(patch):
    calls = count()
    patch.setattr(drains, "price_of", lambda *_: next(calls))


def acts_on_a_stale_view(patch):
    patch.setattr(State, "current", property(lambda state: Kind.POLICY_FILE not in state.stored.watches.stale))


def waits_for_every_watch(patch):
    patch.setattr(State, "current", property(lambda state: state.stored.position and not state.stored.watches.stale))


def stops_at_an_odd_node(patch):
    current = State.current.fget
    halted = property(
        lambda state: current(state) and not any(ODD in node.fact.labels for node in state.nodes.values())
    )
    patch.setattr(State, "current", halted)


def never_ends_a_turn(patch):
    patch.setattr(Turn, "over", False)


def places_pods_on_a_stale_view(patch):
    patch.setattr(staleness, "placement_waits", lambda state: None)


def evicts_the_last_ready_pod(patch):
    patch.setattr(replica.Replica, "fate", lambda self, pdbs: (replica.Fate.EVICT, None))
    patch.setattr(HarmJudge, "_check_loss", lambda *_: None)  # promise 12 would speak first


def never_undoes_a_surge(patch):
    may_send = detaching.may_send
    patch.setattr(
        detaching,
        "may_send",
        lambda state, action, *more, **options: (
            not isinstance(action, Unsurge) and may_send(state, action, *more, **options)
        ),
    )


def ignores_pod_rules(patch):
    patch.setattr(verdict, "rule_for", lambda *_: PodRule("", OnDrain.EVICT))


def ignores_the_order(patch):
    patch.setattr(evictions, "rank", lambda verdict: (verdict.pod.daemon, verdict.pod.critical, True, 0))


def never_cordons(patch):
    wanted = marks._wanted
    patch.setattr(
        marks, "_wanted", lambda *args, **named: tuple(m for m in wanted(*args, **named) if m is not Mark.CORDON)
    )


@pytest.fixture
def unsteered(monkeypatch):
    """Pauses and windows keep many drains from starting, so more seeds would be needed to meet a planted bug."""
    monkeypatch.setattr("tests.faults.clusters.HOSTILE", 0)
    monkeypatch.setattr("tests.faults.rolls.with_steering", lambda random, parts, *_: parts)
    monkeypatch.setattr("tests.faults.owners.with_other_owners", lambda random, parts, *_: (parts, []))


def caught(promise, likely=0, controller_class=FaultyController):
    """Whether some seed breaks this promise. `likely` saves time, until the scenarios change and another is printed."""
    for seed in (likely, *range(SEEDS_FOR_A_PLANTED_BUG)):
        try:
            run_seed(seed, controller_class=controller_class)
        except Broken as broken:
            assert broken.__notes__ == [f"To see it again: python -m tests.faults.run {seed}"]
            if broken.promise == promise:
                print(f"caught by seed {seed}")
                return True
    return False


@pytest.mark.parametrize(
    ("plant", "promise", "likely"),
    [
        (writes_under_observe, 1, 9),
        (targets_by_name, 2, 3),
        (launches_twice, 2, 13),
        (ignores_do_not_disrupt, 3, 3),
        (forces_early, 3, 0),
        (cuts_grace_short, 3, 0),
        (hides_the_override, 3, 4),
        (evicts_agents_early, 3, 13),
        (gives_karpenter_the_deadline_early, 3, 18),
        (never_forces, 4, 8),
        (consolidates_starting_nodes, 5, 8),
        (trusts_the_provider, 4, 119),
        (overspends_the_budget, 5, 0),
        (removes_every_taint, 6, 4),
        (leaves_its_taint, 6, 5),
        (decides_on_what_is_not_in_the_log, 7, 0),
        (projects_what_is_not_in_the_log, 7, 0),
        (acts_on_a_stale_view, 8, 0),
        (never_ends_a_turn, 9, 3),
        (ignores_pod_rules, 3, 7),
    ],
)
def test_a_planted_bug_is_caught(monkeypatch, unsteered, plant, promise, likely):
    plant(monkeypatch)
    assert caught(promise, likely)


def test_acting_before_the_commit_is_caught():
    assert caught(1, controller_class=ActsBeforeItCommits)


class Restored(FaultyController):
    def _start(self):
        super()._start()
        if not self.log:
            self._world.clock.after(s.seconds(30), lambda: self._back_up(s.seconds(90)))


def test_forcing_on_a_view_that_a_restore_has_undone_is_caught(monkeypatch):
    def run_seeds():  # only in some is the watch on nodes resumed
        for seed in range(10):
            run_seed(seed, crash_at=-1, controller_class=Restored)

    parts = [s.policy(), *HELD, s.drain("1m", "a", "5m")]
    monkeypatch.setattr("tests.faults.run.scenario", lambda random: (parts, {"duration": "20m"}))
    run_seeds()
    monkeypatch.setattr(FaultyController, "_resume", lambda self, kind: self._inbox.append(WatchSynced(kind)))
    monkeypatch.setattr("drainlog.runtime.confirmation.overrides", lambda action: False)
    with pytest.raises(Broken, match=r"promise 3: .* was sent, and "):
        run_seeds()


class LosesNamespaces(FaultyController):
    def _start(self):
        super()._start()
        self._lost_for_good = Kind.NAMESPACE
        self._later(s.minutes(1), lambda: self._break_watch(Kind.NAMESPACE))


HELD = [s.node("a", age="2h"), s.pod("p", "a", annotations=s.DO_NOT_DISRUPT)]
BOUNDED = [s.policy(expireAfter="1h", terminationGracePeriod="10m"), *HELD]
LAST = s.policy(podRules=[{"name": "last", "selector": {"matchLabels": {"app": "p"}}, "order": 1}])
ORDERED = [LAST, s.node("a"), s.pod("p", "a"), s.pod("q", "a"), s.drain("2m", "a")]
SURGING = [s.policy(), s.node("a"), s.node("b"), s.pod("p", "a", owner="Deployment", start_after="Never")]
ENFORCED = s.policy(expireAfter="10m", enforceExpireAfter=True, maxDisrupted=1)
DRIFT = s.patch("2m", "DisruptionPolicy", "web", spec={"desiredNode": {"matchLabels": {"image": "v2"}}})


@pytest.mark.parametrize(
    ("plant", "promise", "parts"),
    [
        (skips_the_cool_down, 5, [ENFORCED, s.node("a", age="5m"), s.node("b"), s.pod("slow", "a", grace=900)]),
        (overlooks_dead_nodes, 5, [ENFORCED, s.node("a", age="5m"), s.node("b"), s.stop_kubelet("1m", "b")]),
        (consolidates_local_data, 5, [s.policy(consolidateAfter="30s"), s.node("a"), *s.local_volume("a")]),
        (places_pods_on_a_stale_view, 8, [s.policy(), s.node("a"), s.node("b", pool=None), s.pod("p", "a"), DRIFT]),
        (waits_for_every_watch, 9, BOUNDED),
        (stops_at_an_odd_node, 9, [*BOUNDED, s.apply("2m", s.node("odd", labels={ODD: "true"}))]),
        (ignores_the_order, 3, ORDERED),
        (never_cordons, 3, [s.policy(expireAfter="1h"), *HELD]),
        (evicts_the_last_ready_pod, 10, [*SURGING, s.drain("2m", "a")]),
        (never_undoes_a_surge, 10, [*SURGING, s.drain("1m", "a"), s.drain("2m", "a", "false")]),
    ],
)
def test_a_planted_bug_that_few_seeds_meet_is_caught(monkeypatch, plant, promise, parts):
    monkeypatch.setattr("tests.faults.run.scenario", lambda random: (parts, {"duration": "1h"}))
    controller = LosesNamespaces if plant in (places_pods_on_a_stale_view, waits_for_every_watch) else FaultyController
    run_seed(0, crash_at=-1, controller_class=controller)
    plant(monkeypatch)
    with pytest.raises(Broken, match=f"promise {promise}"):
        run_seed(0, crash_at=-1, controller_class=controller)
