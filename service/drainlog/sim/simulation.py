"""Runs drainlog and the world side by side, jumping from one event to the next."""

from drainlog.model.log import Entry
from drainlog.model.policy import Mode
from drainlog.model.units import Instant
from drainlog.sim.api import Api
from drainlog.sim.controller import Controller
from drainlog.sim.world import World


class Simulation:
    def __init__(self, world: World, mode: Mode) -> None:
        self.world = world
        self.api = Api(world)
        self.controller = Controller(world, self.api, mode)

    @property
    def entries(self) -> list[Entry]:
        return [entry for batch in self.controller.log for entry in batch.entries]

    def advance_to(self, instant: Instant) -> None:
        """Runs until `instant`, stopping before drainlog reacts to it, so that the caller can act first."""
        clock = self.world.clock
        self.world.settle()
        while clock.now < instant:
            self.react()
            clock.now = min(at for at in (instant, clock.next_timer, self.controller.next_turn) if at is not None)
            self.world.settle()

    def react(self) -> None:
        """Runs drainlog and the world until neither has anything left to do at the present instant."""
        while (due := self.controller.next_turn) is not None and due <= self.world.clock.now:
            self.controller.turn()
            self.world.settle()
