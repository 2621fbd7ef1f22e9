"""The machines that a policy may buy, and the rule against swapping one spot machine for another."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

from drainlog.model import names
from drainlog.model.decisions import Blocker
from drainlog.model.facts import NodeFact
from drainlog.model.policy import Offering, Settings
from drainlog.model.units import Resources
from drainlog.planner.cost import SPOT, Candidate
from drainlog.scheduling.new_nodes import add_machine
from drainlog.scheduling.snapshot import ClusterSnapshot

SPOT_CHOICES = 15  # or one spot machine after another would be swapped for the cheapest, and least available, type


class Offer(NamedTuple):
    offering: Offering
    room: Resources  # beside its DaemonSets' pods
    sample: NodeFact

    @property
    def price(self) -> int:
        return self.offering.price or 0

    def holds(self, size: Resources) -> bool:
        return all(amount <= self.room.get(name, 0) for name, amount in size.items())


def room_on(snapshot: ClusterSnapshot, node: NodeFact) -> Resources:
    used = snapshot.requested(node.name)
    return {name: max(0, amount - used.get(name, 0)) for name, amount in node.allocatable.items()}


def offers_of(snapshot: ClusterSnapshot, offerings: Iterable[Offering]) -> list[Offer]:
    """Gives those that have a price, the cheapest first."""
    offers = []
    for index, offering in enumerate(offerings):
        if offering.price is not None:
            with snapshot.trial():
                machine = add_machine(snapshot, offering, f"(sample {index})")
                offers.append(Offer(offering, room_on(snapshot, machine), machine))
    return sorted(offers, key=lambda offer: offer.price)


def spot_objection(
    settings: Settings, offers: Sequence[Offer], nodes: Sequence[Candidate], machines: Sequence[Offering]
) -> Blocker | None:
    if not machines or any(node.fact.labels.get(names.CAPACITY_TYPE) != SPOT for node in nodes):
        return None
    size, alone = nodes[0].size, len(nodes) == 1
    roomy = [offer for offer in offers if offer.offering.capacity_type == SPOT and offer.holds(size)]
    # By way of an on-demand machine the pods would reach a cheaper spot one all the same, and move twice.
    detour = alone and any(offer.price < (machine.price or 0) for offer in roomy for machine in machines)
    if not (detour or any(machine.capacity_type == SPOT for machine in machines)):
        return None
    if not settings.spot_to_spot:
        return Blocker("spot-to-spot-off")
    cheaper = {offer.offering.instance_type for offer in roomy if offer.price < nodes[0].price}
    if alone and len(cheaper) < SPOT_CHOICES:
        return Blocker("spot-to-spot", figures={"cheaperTypes": len(cheaper), "needed": SPOT_CHOICES})
    return None
