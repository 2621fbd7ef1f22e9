"""What a price depends on."""

from typing import NamedTuple, TypeAlias

from drainlog.model.units import Price

ON_DEMAND, SPOT, RESERVED = "on-demand", "spot", "reserved"


class Machine(NamedTuple):
    instance_type: str
    capacity_type: str  # as the cloud bills it
    zone: str = ""  # empty for any
    region: str = ""
    os: str = "linux"
    node: str = ""  # empty if it is not running


Prices: TypeAlias = dict[Machine, Price]
