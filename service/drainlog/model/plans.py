"""Plans for a cheaper cluster: the rules ask for one, and the planner's answer is an input."""

from collections import Counter
from collections.abc import Iterable

from msgspec import field

from drainlog.model.base import Event, Value
from drainlog.model.decisions import Decision, Move
from drainlog.model.policy import Offering
from drainlog.model.units import Price

NEW_MACHINE = "new:"  # begins a move's destination if that is a step's replacement; its first node's name follows


def machine_name(first_node: str, index: int) -> str:
    return NEW_MACHINE + first_node + (f"/{index + 1}" if index else "")


def bought_for(machine: str) -> str:
    """The first node of the step that a `machine_name` belongs to."""
    return machine.removeprefix(NEW_MACHINE).partition("/")[0]


def price_of_all(offerings: Iterable[Offering]) -> Price:
    return sum(offering.price or 0 for offering in offerings)


def machines_text(offerings: Iterable[Offering]) -> str:
    """Counts machines by type, as in "one m5.large and 2 c5.large"."""
    counts = Counter(offering.instance_type for offering in offerings)
    return " and ".join(f"{'one' if count == 1 else count} {name}" for name, count in counts.items())


class Removal(Value, frozen=True):
    node: str
    uid: str
    moves: tuple[Move, ...] = ()


class Step(Value, frozen=True):
    """Nodes that go together: one by itself, or any number in exchange for new machines."""

    removals: tuple[Removal, ...]
    price: Price = 0  # of those nodes; 0 if it is not known
    offering: Offering | None = None
    more: tuple[Offering, ...] = ()  # machines besides the first

    @property
    def offerings(self) -> tuple[Offering, ...]:
        return (self.offering, *self.more) if self.offering else ()

    @property
    def saving(self) -> Price:
        return self.price - price_of_all(self.offerings)


def share_of(saving: Price, step_price: Price, price: Price | None) -> Price:
    """The part of a step's saving that is owed to one of its nodes, which has this price."""
    return saving * (price or 0) // step_price if step_price else 0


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
    unexamined: tuple[str, ...] = ()  # only earlier releases have set this, and the next
    effort: int = 0
    loads: dict[str, tuple[int, int]] = {}  # by the UID of each policy with steps for a new load: its CPU and memory
    gain: Price = 0  # of the added steps: their hourly saving, less the price of their moves
    bound: Price = 0  # the most gain that the solver has not ruled out
    rates: dict[str, Price] = {}  # for the policies of `loads`: the pool's hourly price for each unit of disruption
