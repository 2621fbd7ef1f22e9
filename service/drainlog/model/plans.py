"""Plans for a cheaper cluster: the rules ask for one, and the planner's answer is an input."""

from msgspec import field

from drainlog.model.base import Event, Value
from drainlog.model.decisions import Decision, Move
from drainlog.model.policy import Offering
from drainlog.model.units import Price

NEW_MACHINE = "new:"  # begins a move's destination if that is a step's replacement; its first node's name follows


class Removal(Value, frozen=True):
    node: str
    uid: str
    moves: tuple[Move, ...] = ()


class Step(Value, frozen=True):
    """Nodes that go together: one by itself, or any number in exchange for one new machine."""

    removals: tuple[Removal, ...]
    price: Price = 0  # of those nodes; 0 if it is not known
    offering: Offering | None = None

    @property
    def saving(self) -> Price:
        return self.price - (self.offering.price or 0 if self.offering else 0)

    def share(self, price: Price) -> Price:
        """The part of the saving that is owed to a node of this price."""
        return self.saving * price // self.price if self.price else 0


class PlanRequested(Decision, frozen=True, kw_only=True):
    """Asks the planner for a plan of the state as it is at the end of this decision's batch."""

    TYPE = "plan.requested"

    status_checksum: int = field(name="standings")  # of which nodes may give and take pods; time alone changes it too


class PlanMade(Event, frozen=True):
    """How the plan changes. Steps that still hold are not repeated."""

    TYPE = "plan.made"

    request: int
    added: tuple[Step, ...] = ()
    dropped: tuple[str, ...] = ()  # names of nodes
    unexamined: tuple[str, ...] = ()  # the search ran out of effort before these, and goes on with them
    effort: int = 0
