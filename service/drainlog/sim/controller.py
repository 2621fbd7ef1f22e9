"""drainlog itself in virtual time: the production engine, with watches, commits and workers that take none."""

from msgspec.structs import replace

from drainlog import engine
from drainlog.engine import Batch
from drainlog.model.facts import Fact, Kind, PodFact
from drainlog.model.inputs import Answered, ClockSkew, Input, Listed, Removed
from drainlog.model.policy import Mode
from drainlog.model.units import Duration, Instant
from drainlog.planner.inputs import plan_input
from drainlog.planner.search import make_plan
from drainlog.runtime.steering import Steering
from drainlog.runtime.windows import WindowWatch
from drainlog.sim.api import Api
from drainlog.sim.world import World
from drainlog.state.cluster import State
from drainlog.state.fold import apply
from drainlog.state.projection import take_rows


class Controller:
    def __init__(self, world: World, api: Api, mode: Mode) -> None:
        self._world = world
        self._api = api
        self.mode = mode
        self.state = State()  # while it is down: as it was when it stopped
        self.log: list[Batch] = []
        self.faults: list[tuple[str, Exception]] = []
        self._inbox: list[Input] = []
        self._windows = WindowWatch()
        self._wake: Instant | None = None
        self._down_until: Instant | None = world.clock.now
        self._steering = Steering()
        self.webhook_down_until: Instant = 0
        world.cluster.watchers.append(self._observe)
        world.cluster.webhook = self._steer

    @property
    def next_turn(self) -> Instant | None:
        if self._down_until is not None:
            return self._down_until
        if self._inbox:
            return self._world.clock.now
        return min((at for at in (self._wake, self._windows.next_change) if at is not None), default=None)

    def stop(self, duration: Duration) -> None:
        """Takes drainlog down for `duration`. Whatever it has not committed is lost."""
        self._down_until = max(self._down_until or 0, self._world.clock.now + duration)
        self._inbox = []

    def turn(self) -> None:
        """Runs one batch and its actions. The cluster does not react between them: a real one is not that quick."""
        if self._down_until is not None:
            self._start()
        now = self._world.clock.now
        inputs, self._inbox = self._windows.after(self._inbox, self.state, now), []
        batch = engine.step(self.state, inputs, now)
        self._wake = batch.wake
        self.faults += batch.faults
        if batch.entries or batch.rows:
            self.log.append(batch)
        for position, action in batch.actions:
            before_its_effects = len(self._inbox)
            answer = Answered(position, self._api.perform(action))
            self._inbox.insert(before_its_effects, answer)
        self._inbox += self._windows.changes(self.state, now)
        if batch.wants_plan:
            self._inbox.append(make_plan(plan_input(self.state)).made)

    def _start(self) -> None:
        self._down_until, self._windows, self.state = None, WindowWatch(), State()
        for batch in self.log:
            for entry in batch.entries:
                apply(self.state, entry)
            take_rows(self.state)
        self._inbox = [replace(engine.started(self.mode, simulated=True), steering=self._world.steering)]
        if self._world.clock.skew != self.state.stored.clock.skew:
            self._inbox.append(ClockSkew(self._world.clock.skew))
        for kind in Kind:
            facts = self._world.cluster.facts[kind]
            self._inbox += [*facts.values(), Listed(kind, frozenset(facts))]

    def _steer(self, pod: PodFact) -> str:
        now = self._world.clock.now
        if pod.owner is None or self._down_until is not None or now < self.webhook_down_until:
            return ""
        return self._steering.node_for(self.state, pod.owner.uid, pod.name, pod.uid, now)

    def _observe(self, old: Fact | None, new: Fact | None) -> None:
        if self._down_until is not None:
            return
        if new is not None:
            self._inbox.append(new)
        elif old is not None:
            self._inbox.append(Removed(old.KIND, old.uid))
