"""What the simulator never does: real providers, refusals, slow and lost answers. Here the test is the cluster."""

import pytest
from msgspec.structs import replace

from drainlog import engine
from drainlog.model import names
from drainlog.model.actions import Delete, Evict, SetMarks, Terminate
from drainlog.model.facts import Condition, Kind, NodeFact, NodePoolFact, Owner, PdbFact, PodFact, PolicyFact
from drainlog.model.inputs import Answered, ClockSkew, Listed, Outcome, Removed, Result, WatchLost, WatchSynced
from drainlog.model.policy import Budget, Mode, PoolTemplate, Provider, ProviderType, Reason, Settings, Share
from drainlog.model.scheduling import Taint
from drainlog.rules.actions import still_wanted
from drainlog.state.cluster import State
from tests.scenario import DO_NOT_DISRUPT, EVICT, START, hours, minutes, seconds

PERIOD = minutes(10)
OK = Outcome(Result.OK, 200)
DENIED = Outcome(Result.REFUSED, 403, cause="admission", message="denied by freeze.example.com")
NODE = NodeFact("node-a", "a", START - hours(2), conditions=(Condition("Ready", "True"),))
TAINTED = replace(
    NODE, taints=(Taint(names.DISRUPTED_TAINT, "NoSchedule"),), labels={names.EXCLUDE_FROM_BALANCERS: "drainlog"}
)
POD = PodFact("pod-web", "web", "default", START - hours(1), node="a", annotations=EVICT)
PROTECTED = replace(POD, annotations=EVICT | DO_NOT_DISRUPT)


def expiry(provider=ProviderType.DELETE_NODE, period=PERIOD):
    settings = Settings(
        expire_after=hours(1), termination_grace_period=period, provider=provider and Provider(provider)
    )
    return PolicyFact("policy", "web", selector=(), settings=settings)


class Bench:
    """Times are from the start. An action of a type in `answers` is answered at once, and any other never."""

    def __init__(self, *facts, answers=None):
        self.state, self.now, self.wake, self.sent = State(), 0, None, []
        self.answers = {SetMarks: OK} | (answers or {})
        self.restart(*facts)

    def restart(self, *facts):
        lists = [Listed(kind, frozenset(fact.uid for fact in facts if fact.KIND is kind)) for kind in Kind]
        return self.tell(engine.started(Mode.MANAGE), *facts, *lists)

    def tell(self, *inputs):
        batch = engine.step(self.state, inputs, START + self.now)
        self.wake = batch.wake and batch.wake - START
        self.sent += [(self.now, action) for _, action in batch.actions]
        answers = [Answered(at, self.answers[type(a)]) for at, a in batch.actions if type(a) in self.answers]
        return self.tell(*answers) if answers else self

    def until(self, moment):
        while self.wake is not None and self.wake <= moment:
            self.now = self.wake
            self.tell()
        self.now = moment
        return self

    def times(self, kind):
        return [at for at, action in self.sent if isinstance(action, kind)]

    def last(self, kind):
        return [action for _, action in self.sent if isinstance(action, kind)][-1]

    @property
    def drain(self):
        return self.state.nodes["a"].drain

    @property
    def blockers(self):
        return [(row.kind, row.figures.get("message")) for row in self.drain.blockers.values()]


def draining(*facts, answers=None):
    return Bench(NODE, *facts, answers=answers).tell(TAINTED)


def test_overrode_counts_a_deleted_pod_that_the_pdbs_status_does_not_show_yet():
    ready = {"phase": "Running", "conditions": (Condition("Ready", "True"),), "labels": {"app": "mq"}}
    first, last = (replace(PROTECTED, uid=n, name=n, owner=Owner("PodSet", "mq", "mq"), **ready) for n in "xy")
    pdb = PdbFact("pdb", "mq", "default", (), min_available="1", allowed=1, healthy=2, desired=1, expected=2)
    bench = draining(expiry(), replace(first, node="b"), last, pdb).until(seconds(569))
    bench.tell(replace(first, node="b", deleted=START + minutes(10))).until(seconds(570))
    assert bench.last(Delete).overrode == ("do-not-disrupt", "pdb")


def test_with_no_provider_the_node_rests_at_drained_and_uses_budget_until_it_is_removed():
    other = replace(NODE, uid="node-b", name="b", created=NODE.created + 1)
    bench = draining(expiry(None), other).until(hours(5))
    assert (bench.drain.phase, bench.times(Terminate), bench.state.nodes["b"].drain) == ("Drained", [], None)
    assert bench.tell(Removed(Kind.NODE, NODE.uid)).state.nodes["b"].drain.phase == "Draining"


def test_node_that_is_not_ready_is_deleted_only_once_it_is_out_of_service():
    dead = replace(TAINTED, conditions=(Condition("Ready", "Unknown"),))
    bench = draining(expiry()).tell(dead).until(hours(1))
    assert (bench.times(Terminate), bench.blockers) == ([], [("not-ready", None)])
    bench.tell(replace(dead, taints=(*dead.taints, Taint(names.OUT_OF_SERVICE_TAINT, "NoExecute"))))
    assert bench.times(Terminate) == [hours(1)]


def test_evictions_and_min_drain_time_wait_until_the_watch_shows_the_taint():
    bench = Bench(expiry(), NODE, POD).until(minutes(1))
    assert bench.times(Evict) == []
    bench.tell(TAINTED).tell(Removed(Kind.POD, POD.uid)).until(minutes(2))
    assert (bench.times(Evict), bench.times(Terminate)) == ([minutes(1)], [seconds(65)])


def test_refused_taint_is_a_blocker_and_does_not_move_the_deadline():
    bench = Bench(expiry(), NODE, POD, answers={SetMarks: DENIED, Delete: OK}).until(minutes(5))
    assert bench.blockers == [("admission", DENIED.message)]
    bench.until(minutes(11))
    assert (bench.times(Evict), bench.times(Delete), bench.times(Terminate)) == ([], [seconds(570)], [seconds(605)])


def test_refusal_by_a_pdb_that_the_log_lacks_is_one_blocker_with_the_servers_message():
    refusal = Outcome(Result.REFUSED, 429, cause="pdb", message="The disruption budget web needs 1 healthy pods")
    bench = draining(expiry(), POD, answers={Evict: refusal}).until(minutes(5))
    assert bench.blockers == [("unseen-pdb", refusal.message)]
    assert [row.since for row in bench.drain.blockers.values()] == [START]
    assert bench.tell(PdbFact("pdb", "web", "default", selector=())).blockers == [("pdb", None)]
    del bench.answers[Evict]
    assert bench.tell(Removed(Kind.PDB, "pdb")).blockers == []


def test_forced_delete_past_a_pdb_that_the_log_lacks_records_the_override():
    bench = draining(expiry(), POD, answers={Evict: Outcome(Result.REFUSED, 429, cause="pdb")}).until(PERIOD)
    assert bench.last(Delete).overrode == ("pdb",)


def test_webhook_that_refuses_every_removal_is_named_and_buys_only_the_allowance():  # autoscaler#6423
    bench = draining(expiry(), POD, answers={Evict: DENIED, Delete: DENIED}).until(minutes(5))
    [row] = bench.drain.blockers.values()
    assert (row.kind, row.pod, row.figures) == ("admission", "web", {"status": 403, "message": DENIED.message})
    assert bench.until(minutes(11)).times(Terminate) == [seconds(604)]


def test_refused_termination_is_a_blocker_and_is_tried_again():
    refusal = Outcome(Result.REFUSED, 409, cause="provider", message="termination protection is on")
    bench = draining(expiry(ProviderType.WEBHOOK), answers={Terminate: refusal}).until(seconds(15))
    assert bench.times(Terminate) == [seconds(n) for n in (5, 6, 8, 12)]
    assert bench.blockers == [("provider", refusal.message)]


def test_termination_before_the_deadline_backs_off_for_a_pod_that_the_log_had_not_seen():
    unseen = Outcome(Result.REFUSED, cause="unseen-pod")
    bench = draining(expiry(), answers={Terminate: unseen}).until(seconds(5))
    assert bench.last(Terminate).known_pods == ()
    bench.tell(POD).until(minutes(5))
    assert (bench.drain.phase, bench.times(Evict), bench.times(Terminate)) == ("Draining", [seconds(5)], [seconds(5)])


def test_hold_does_not_cancel_a_termination_that_was_accepted():
    bench = draining(expiry(), answers={Terminate: OK}).until(minutes(1))
    assert bench.tell(replace(TAINTED, annotations={names.HOLD: "true"})).drain.phase == "Terminating"


@pytest.mark.parametrize(
    ("kind", "pods", "at"), [(Evict, [POD], 0), (Delete, [PROTECTED], seconds(570)), (Terminate, [], seconds(5))]
)
def test_action_whose_answer_was_lost_is_decided_again_after_a_restart_and_not_before(kind, pods, at):
    bench = draining(expiry(), *pods).until(at + seconds(20))
    assert bench.restart(expiry(), TAINTED, *pods).times(kind) == [at, at + seconds(20)]


@pytest.mark.parametrize("still_stopping", [True, False])
def test_pod_displaced_just_before_a_restart_is_missing_until_its_successor_is_ready(still_stopping):
    other = replace(NODE, uid="node-b", name="b", created=NODE.created + 1)
    web = replace(POD, owner=Owner("ReplicaSet", "web", "rs-web"), conditions=NODE.conditions)
    successor = replace(web, uid="pod-next", name="next", node="", phase="Pending", created=START, conditions=())
    evicted = (Condition("DisruptionTarget", "True", "EvictionByEvictionAPI"),)
    stopping = [
        replace(web, deleted=START + seconds(30), deletion_grace_seconds=30, conditions=evicted)
    ] * still_stopping
    bench = draining(expiry(), other, web).until(seconds(20)).restart(expiry(), TAINTED, other, successor, *stopping)
    bench.tell(Removed(Kind.POD, web.uid), Removed(Kind.NODE, NODE.uid))
    assert bench.state.nodes["b"].drain is None
    assert bench.tell(replace(successor, node="elsewhere")).until(hours(1)).state.nodes["b"].drain is None
    bench.tell(replace(successor, node="elsewhere", phase="Running", conditions=web.conditions))
    assert bench.until(hours(1) + seconds(5)).state.nodes["b"].drain


def test_delete_that_landed_before_a_restart_is_not_repeated():
    bench = draining(expiry(), PROTECTED).until(seconds(580))
    stopping = replace(PROTECTED, deleted=START + minutes(10), deletion_grace_seconds=30)
    bench.restart(expiry(), TAINTED, stopping).until(minutes(11))
    assert (bench.times(Delete), bench.times(Terminate)) == ([seconds(570)], [seconds(604)])


@pytest.mark.parametrize(
    ("trouble", "relief"),
    [(ClockSkew(seconds(61)), ClockSkew(0)), (WatchLost(Kind.PDB, "timeout"), WatchSynced(Kind.PDB))],
)
def test_nothing_is_forced_on_a_doubtful_clock_or_view_and_no_grace_is_lost(trouble, relief):
    bench = draining(expiry(), PROTECTED, answers={Delete: OK}).tell(trouble).until(hours(1)).tell()
    assert bench.times((Delete, Terminate)) == []
    bench.tell(relief).until(hours(2))
    assert (bench.times(Delete), bench.last(Delete).grace_seconds) == ([hours(1)], 30)
    assert bench.times(Terminate) == [hours(1) + seconds(34)]


def test_broken_policy_cancels_its_drains():
    bench = draining(expiry(), PROTECTED).tell(replace(expiry(), error="unknown field"))
    assert bench.drain is None
    assert "taint" in bench.last(SetMarks).remove


@pytest.mark.parametrize(
    ("kind", "pod", "news"),
    [
        (Evict, POD, PROTECTED),
        (Evict, POD, replace(TAINTED, annotations={names.HOLD: "true"})),
        (Evict, POD, Removed(Kind.POD, POD.uid)),
        (Delete, PROTECTED, expiry(period=hours(4))),
        (Delete, PROTECTED, expiry(period=None)),
        (Delete, PROTECTED, ClockSkew(minutes(5))),
        (Delete, PROTECTED, WatchLost(Kind.POD, "timeout")),
    ],
)
def test_queued_action_is_withdrawn_when_news_overtakes_it(kind, pod, news):
    bench = draining(expiry(), pod).until(seconds(570))
    action = bench.last(kind)
    assert still_wanted(bench.state, action)
    assert not still_wanted(bench.tell(news).state, action)


def test_node_pool_in_the_cluster_starts_nothing_and_keeps_its_budgets_and_expiry_to_itself():
    theirs = replace(expiry().settings, budgets=(Budget(Share(0), (Reason.EXPIRED,)),))
    pool = NodePoolFact("pool", "web", settings=theirs, template=PoolTemplate())
    own = PolicyFact("own", "own", selector=(), node_pool="web")
    bench = Bench(pool, replace(NODE, labels={names.NODE_POOL: "web"}))
    assert bench.drain is None
    assert bench.tell(own).drain is None
    bench.tell(replace(own, settings=Settings(expire_after=hours(1)), given=("expire_after",)))
    assert bench.drain.deadline.at == START + minutes(10)


def test_a_cool_down_that_began_by_a_slow_clock_is_not_cut_short_when_that_is_set_right():
    other = replace(NODE, uid="node-b", name="b", created=NODE.created + 1)
    bench = draining(expiry(period=seconds(4)), PROTECTED, other, answers={Delete: OK}).until(minutes(1))
    bench.tell(ClockSkew(minutes(5)), Removed(Kind.NODE, NODE.uid)).until(minutes(7)).tell(ClockSkew(0))
    assert bench.until(minutes(16) - 1).state.nodes["b"].drain is None
    assert bench.until(minutes(16)).state.nodes["b"].drain is not None


def test_a_cordon_that_was_seen_by_a_slow_clock_gets_its_whole_wait():
    bench = Bench(NODE).tell(ClockSkew(minutes(5))).tell(replace(NODE, unschedulable=True))
    assert bench.until(minutes(7)).tell(ClockSkew(0)).state.nodes[NODE.name].cordoned_since == START + minutes(7)


def test_a_pod_that_began_to_stop_by_a_slow_clock_keeps_its_grace_when_that_is_set_right():
    bench = draining(expiry(period=hours(1)), POD, answers={Evict: OK}).tell(ClockSkew(minutes(5)))
    stopping = replace(POD, deleted=START + minutes(10), deletion_grace_seconds=300)
    bench.tell(stopping).until(minutes(7)).tell(ClockSkew(0)).until(minutes(20))
    assert bench.times(Terminate) == [minutes(11)]
