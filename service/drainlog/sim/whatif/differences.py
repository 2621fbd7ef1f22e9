"""What the new policy changes in each row, and whether the simulator is good enough to say so."""

from decimal import Decimal

from msgspec.structs import fields

from drainlog.audit.reports import Shown
from drainlog.sim.whatif.tally import Figures


class Difference(Shown):
    difference: Decimal | None  # the new policy's figure less the recorded one's; None if it is withheld
    error: Decimal  # how far the simulation of the recorded policy is from what happened
    withheld: bool


def differences(happened: Figures, recorded: Figures, new: Figures) -> dict[str, Difference]:
    """By the JSON name of each row that has a figure in all three columns."""
    found = {}
    for row in fields(Figures):
        truth, before, after = (getattr(column, row.name) for column in (happened, recorded, new))
        if None not in (truth, before, after):
            error, difference = abs(Decimal(before - truth)), Decimal(after - before)
            withheld = error > abs(difference)
            found[row.encode_name] = Difference(None if withheld else difference, error, withheld)
    return found
