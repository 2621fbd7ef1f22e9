"""The production engine, planner and clock inside a shell where everything else goes wrong.

It crashes around commits and actions. Commits have unknown results, answers are lost, watches are late or break, etcd
is restored, the clock jumps, turns are cut short, and terminations are accepted and never happen.
"""

from collections import deque
from copy import copy
from itertools import count

from msgspec.structs import replace

from drainlog import engine
from drainlog.model.actions import CheckGroup, Discard, Launch, NodeAction, Terminate
from drainlog.model.facts import Kind
from drainlog.model.inputs import (
    Answered,
    ClockSkew,
    Listed,
    Outcome,
    Rechecked,
    Removed,
    Result,
    WatchLost,
    WatchSynced,
)
from drainlog.model.log import GENESIS, seal, unseal
from drainlog.model.units import MINUTE, SECOND
from drainlog.planner.inputs import plan_input
from drainlog.planner.search import make_plan
from drainlog.rules import actions
from drainlog.runtime.clock import Clock
from drainlog.runtime.confirmation import Confirmation
from drainlog.runtime.steering import Steering
from drainlog.runtime.windows import WindowWatch
from drainlog.sim.workloads import Rolling
from drainlog.state import checkpoint
from drainlog.state.cluster import MAX_CLOCK_SKEW, State
from drainlog.state.fold import apply
from drainlog.state.projection import drop_rows
from drainlog.state.turn import Turn

LONGEST_SILENCE = MINUTE  # before a dead watch is noticed
POD_LIST = 25 * SECOND
MAX_INDEX_ENTRY_BYTES = 2680  # what a b-tree takes beside a position
SKEW_CHECK = 15 * SECOND
_IN_ETCD = [kind for kind in Kind if kind is not Kind.POLICY_FILE]
# No deadline in these clusters depends on them.
UNNEEDED = (Kind.NODE_POOL, Kind.NAMESPACE, Kind.DAEMON_SET, Kind.PV, Kind.DEPLOYMENT, Kind.STATEFUL_SET)
_NO_ANSWER = Outcome(Result.ERROR, message="no answer in time")
_TURNED_AWAY = (Outcome(Result.ERROR, 429, retry_after=2 * SECOND), Outcome(Result.REFUSED, 400, "admission"))
_GROUP_ERRORS = (
    Outcome(Result.ERROR, 429, "throttled", retry_after=5 * SECOND),
    Outcome(Result.ERROR, 403, "provider-access"),
)
_NO_CAPACITY = Outcome(Result.REFUSED, cause="no-capacity")
_UNSAFE = Outcome(Result.REFUSED, cause="group-unsafe")


class Crash(Exception):
    pass


class Watch:
    """One kind's changes, in order, on their way to drainlog."""

    def __init__(self):
        self.backlog = deque()
        self.delivered = 0  # of the backlog, which is cut only when a commit moves the cursor
        self.broken = self.listed = self.resumable = False
        self.unconfirmed = False  # resumed, and not yet compared with a list
        self.connection = 0  # counts them, so that what was planned for one does not happen to the next


class SimulatedConfirmation(Confirmation):
    """The product's choice and order of fresh reads, on the simulated cluster."""

    def __init__(self, cluster, state):
        super().__init__(None, state)
        self._cluster = cluster

    async def _read(self, kind, name, namespace=""):
        return self._cluster.named(kind, f"{namespace}/{name}" if namespace else name)

    async def _pods_on(self, node):
        return self._cluster.pods_on(node)


def at_once(coroutine):
    """The result of a coroutine that never waits."""
    try:
        coroutine.send(None)
    except StopIteration as done:
        return done.value
    raise AssertionError("it waited")


class FaultyController:
    """Stands in for the simulator's controller. Time is the world's, and drainlog reads it through its own clock."""

    def __init__(self, world, api, mode, *, random, judge, calm_at, crash_at=None):
        self._world, self._api, self.mode, self._random, self._judge = world, api, mode, random, judge
        self.calm_at = world.start + calm_at
        self._crash_at, self._boundaries = crash_at, count()
        self._rate = 0 if crash_at is not None else random.choice([0.005, 0.02, 0.05])
        self.boundaries, self.faults = 0, []
        self._steps = random.choice([None, 100, 400])  # for a turn
        self._lost_for_good = random.choice(UNNEEDED) if self._rate and random.random() < 0.2 else None
        self.state, self.log, self.records, self._checkpoint = State(), [], [], None
        self._inbox, self._watches = [], {kind: Watch() for kind in Kind}
        self._life, self._up, self._wake = 0, False, None
        self._wall_offset, self._skewed = 0, False
        world.cluster.watchers.append(self._observe)
        self._steering, world.cluster.webhook = Steering(), self._steer
        self._later(0, self._start)
        if self._rate:
            if self._lost_for_good:
                world.clock.after(random.randrange(calm_at), lambda: self._break_watch(self._lost_for_good))
            for trouble in (self._break_watch, self._break_watch, self._crash, self._jump_clock):
                for _ in range(random.randrange(3)):
                    world.clock.after(random.randrange(calm_at), trouble)
            if random.random() < 0.4:
                backed_up, restored = sorted(random.randrange(calm_at) for _ in range(2))
                world.clock.after(backed_up, lambda: self._back_up(restored - backed_up))

    def _steer(self, pod):
        """The webhook goes down with the process. It draws nothing, so that a seed is the same with no steering."""
        if not (self._up and pod.owner):
            return ""
        return self._steering.node_for(self.state, pod.owner.uid, pod.name, pod.uid, self.state.stored.now)

    # -- time --

    def _later(self, delay, work):
        """Unless the process has died by then."""
        life = self._life
        self._world.clock.after(delay, lambda: life == self._life and work())

    def _unlucky(self, times=1):
        return self._world.clock.now < self.calm_at and self._random.random() < self._rate * times

    def _delay(self):
        return self._random.randrange(3 * SECOND) if self._unlucky(5) else 0

    @property
    def next_turn(self):
        now = self._world.clock.now
        if not self._up:
            return None
        if self._inbox:
            return now
        wake = min((at for at in (self._wake, self._windows.next_change) if at is not None), default=None)
        return None if wake is None else now + max(0, wake - self._clock.now())

    def _jump_clock(self):
        def back():
            self._wall_offset = 0

        self._wall_offset = self._random.choice([-1, 1]) * self._random.choice([5 * SECOND, 45 * SECOND, 20 * MINUTE])
        self._world.clock.after(self._random.randrange(10 * MINUTE), back)
        if self._random.random() < 0.5:  # a process that starts now has nothing to compare the wall clock with
            self._crash()

    def _check_skew(self):
        clock, truth = self._clock, self._world.clock.api_now
        clock.reconcile(truth - clock.now(), truth - clock.wall())
        skew = truth - clock.now()
        self._judge.clock_is_off_by(skew)
        if self._skewed != (abs(skew) > MAX_CLOCK_SKEW):
            self._skewed = not self._skewed
            self._inbox.append(ClockSkew(skew))
        if skew or self._wall_offset:
            self._later(SKEW_CHECK, self._check_skew)

    # -- life and death --

    def _boundary(self):
        self.boundaries += 1
        if next(self._boundaries) == self._crash_at or self._unlucky(0.3):
            raise Crash

    def _crash(self):
        self._life, self._up, self._inbox = self._life + 1, False, []
        self._judge.controller_is(up=False)
        self._later(self._random.choice([SECOND, SECOND, 20 * SECOND, 6 * MINUTE]), self._start)

    def _start(self):
        world = self._world.clock
        self.state = checkpoint.restore(checkpoint.VERSION, self._checkpoint) if self._checkpoint else State()
        for record in self.records[self.state.stored.position :]:
            apply(self.state, unseal(record))
        drop_rows(self.state)
        self._clock = Clock(lambda: world.now + self._wall_offset, lambda: world.now)
        self._clock.never_before(self.state.stored.now)
        self._up, self._windows, self._skewed = True, WindowWatch(), self.state.skewed
        self._judge.controller_is(up=True)
        self._inbox = [replace(engine.started(self.mode, simulated=True), steering=self._world.steering)]
        self._check_skew()
        for kind, watch in self._watches.items():
            watch.broken, watch.listed, watch.delivered = True, False, 0
            self._later(self._delay(), lambda kind=kind: self._reconnect(kind))

    # -- watches --

    def _observe(self, old, new):
        kind = (new or old).KIND
        self._watches[kind].backlog.append(new or Removed(kind, old.uid))
        if self._up and not self._watches[kind].broken:
            delay = self._delay()
            self._later(delay, lambda: self._deliver(kind)) if delay else self._deliver(kind)

    def _deliver(self, kind):
        watch = self._watches[kind]
        if not watch.broken:
            self._inbox += list(watch.backlog)[watch.delivered :]
            watch.delivered = len(watch.backlog)

    def _break_watch(self, kind=None):
        kind = kind or self._random.choice([Kind.POD, Kind.NODE] * 2 + [Kind.PDB, Kind.NODE_CLAIM, *UNNEEDED])
        self._break(kind, self._random.choice([0, LONGEST_SILENCE]), self._random.choice([SECOND, 3 * MINUTE]))

    def _break(self, kind, silence, outage):
        watch = self._watches[kind]
        if not self._up or watch.broken:
            return

        def noticed():
            self._inbox.append(WatchLost(kind, "broken"))
            self._later(outage, lambda: self._reconnect(kind))

        watch.broken = True
        self._later(silence, noticed)

    def _back_up(self, restore_after):
        cluster = self._world.cluster
        facts = [fact for kind in _IN_ETCD for fact in cluster.facts[kind].values()]
        backup = {fact.uid: (fact, cluster.traits(fact)) for fact in facts}
        specs = {key: workload.spec for key, workload in self._world.owners.workloads.items()}
        self._world.clock.after(restore_after, lambda: self._restore(backup, specs))

    def _restore(self, backup, specs):
        """etcd goes back, and its revision soon passes the cursors. So watches resume, and show nothing of it."""
        cluster, silence = self._world.cluster, self._random.choice([0, LONGEST_SILENCE])
        if self._up and self._random.random() < 0.5:
            self._crash()
        for kind in _IN_ETCD:
            self._break(kind, silence, SECOND + self._delay())
        owners = self._world.owners
        for key in [key for key in owners.workloads if key not in specs]:
            owners.delete(key)
        for fact in [fact for kind in _IN_ETCD for fact in cluster.facts[kind].values() if fact.uid not in backup]:
            cluster.remove(fact)
        for spec in specs.values():  # a controller keeps nothing but what is in etcd
            owners.apply(spec)
        for fact, traits in backup.values():
            cluster.put(fact, traits)
        for workload in owners.workloads.values():
            if isinstance(workload, Rolling):
                workload._owed.clear()
        self._judge.pods_are_restored(unseen=True)
        for kind in _IN_ETCD:
            watch = self._watches[kind]
            watch.backlog = deque(list(watch.backlog)[: watch.delivered])

    def _reconnect(self, kind):
        watch = self._watches[kind]
        if kind is self._lost_for_good and self.state.stored.now > self._world.start:
            self._judge.is_lost_for_good(kind)
            self._inbox.append(WatchLost(kind, "lost for good"))
            return
        watch.broken, watch.unconfirmed, watch.connection = False, False, watch.connection + 1
        if watch.resumable and kind is not Kind.POLICY_FILE and self._random.random() < 0.5:
            self._deliver(kind)
            self._resume(kind)
            return
        facts = self._world.cluster.facts[kind]
        listed = sorted(facts.values(), key=lambda fact: fact.subject())
        self._inbox += [*listed, Listed(kind, frozenset(facts))]
        if kind is Kind.POD:
            self._judge.pods_are_restored(unseen=False)
        watch.delivered, watch.listed = len(watch.backlog), True

    def _resume(self, kind):
        watch, since = self._watches[kind], self._clock.now()
        connection = watch.connection

        def recheck():
            if not watch.broken and watch.connection == connection:
                self._deliver(kind)
                facts = self._world.cluster.facts[kind]
                self._inbox.append(Rechecked(kind, since, tuple(facts.values()), frozenset(facts)))
                watch.unconfirmed = False
                if kind is Kind.POD:
                    self._judge.pods_are_restored(unseen=False)

        if kind is Kind.POD:
            watch.unconfirmed = True
            self._inbox.append(WatchSynced(kind))
            self._later(POD_LIST, recheck)
        else:
            recheck()

    def _commit_cursors(self):
        for watch in self._watches.values():
            for _ in range(watch.delivered):
                watch.backlog.popleft()
            watch.delivered, watch.resumable = 0, watch.resumable or watch.listed

    # -- the loop --

    def turn(self):
        try:
            self._turn()
        except Crash:
            self._crash()

    def _turn(self):
        now = self._clock.now()
        inputs, self._inbox = [*self._inbox, *self._windows.changes(self.state, now)], []
        batch = engine.step(self.state, inputs, now, turn=Turn(self._steps, lambda: self._unlucky(5)))
        self._wake = batch.wake
        self.faults += batch.faults
        if batch.entries:
            self._judge.turn_took(batch.entries, self._steps)
            self._boundary()  # the commit fails
            self.commit(batch)
        self._commit_cursors()
        if batch.entries:
            self._boundary()  # it succeeds, and nobody hears of that
        for position, action in batch.actions:
            self._later(self._delay(), lambda position=position, action=action: self._work(position, action))
        self._inbox += self._windows.changes(self.state, now)
        if batch.wants_plan:
            plan = make_plan(plan_input(self.state)).made
            self._later(self._delay(), lambda: self._inbox.append(plan))

    def commit(self, batch):
        self.records += seal(batch.entries, self.records[-1].hash if self.records else GENESIS)
        for record in self.records[len(self.records) - len(batch.entries) :]:
            for name in (record.node, record.subject):
                assert len(name.encode()) <= MAX_INDEX_ENTRY_BYTES and "\0" not in name, "Postgres refuses the commit"
        self.log.append(batch._replace(rows=[copy(row) for row in batch.rows]))
        self._judge.committed(batch.entries, self.log[-1].rows)
        if self._unlucky():
            self._checkpoint = checkpoint.compress(checkpoint.encode(self.state))

    def _work(self, position, action):
        try:
            self._boundary()
            outcome = (
                self._send(position, action)
                if actions.still_wanted(self.state, action) and not self._contradicted(action)
                else Outcome(Result.WITHDRAWN)
            )
            self._boundary()
        except Crash:
            return self._crash()
        self._later(self._delay(), lambda: self._inbox.append(Answered(position, outcome)))

    def _contradicted(self, action):
        if not isinstance(action, NodeAction):
            return None
        confirmation = SimulatedConfirmation(self._world.cluster, self.state)
        differs = at_once(confirmation.read_afresh(action, self._watches[Kind.POD].unconfirmed))
        return differs and differs()

    def _send(self, position, action):
        if isinstance(action, CheckGroup | Launch | Discard | Terminate) and action.provider.capabilities.grouped:
            return self._send_to_group(position, action)
        if self._unlucky():
            return self._random.choice([_NO_ANSWER, *_TURNED_AWAY])
        if isinstance(action, Terminate) and self._unlucky(3):  # the provider says yes, and does nothing
            return Outcome(Result.OK, 200)
        return self._deliver_request(position, action)

    def _send_to_group(self, position, action):
        """Few requests go to a group, so they fail more often. As with the drivers, a refusal grows nothing."""
        if self._unlucky(5):
            unknown = isinstance(action, Launch) and action.replacement.key not in self._world.machines.launched
            refusals = [_NO_CAPACITY] if unknown else [] if isinstance(action, Launch) else [_UNSAFE]
            return self._random.choice([_NO_ANSWER, *_GROUP_ERRORS, *refusals])
        outcome = self._deliver_request(position, action)
        return _NO_ANSWER if self._unlucky(5) else outcome

    def _deliver_request(self, position, action):
        outcome = self._judge.request(position, action, self._api.perform)
        if self._unlucky():  # the network delivers it once more, whether or not its sender still lives
            again = self._random.randrange(2 * SECOND)
            self._world.clock.after(again, lambda: self._judge.request(position, action, self._api.perform, echo=True))
        return _NO_ANSWER if self._unlucky() else outcome
