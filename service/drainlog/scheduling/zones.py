"""The labels that a machine gets for being in a zone, such as its region and a CSI driver's own zone label."""

import re

from drainlog.model import names
from drainlog.model.facts import NodeFact
from drainlog.scheduling.domains import Counts, bump, bump_under

_TOPOLOGY = re.compile(r"(topology|failure-domain)\..*/(zone|zone-id|region)")


def follows_zone(key: str) -> bool:
    return _TOPOLOGY.fullmatch(key) is not None


class ZoneLabels:
    """Learns them from the nodes that exist. A label on which a zone's nodes disagree stays unknown."""

    def __init__(self) -> None:
        self._values: dict[tuple[str, str], Counts] = {}  # of nodes: by zone and key, then value
        self._keys: Counts = {}
        self._unlike_zone: Counts = {}  # by key: nodes on which its value is not the zone's name

    def count(self, node: NodeFact, by: int) -> None:
        if (zone := node.labels.get(names.ZONE)) is None:
            return
        for key, value in node.labels.items():
            if follows_zone(key) or (value == zone and key.endswith("zone")):
                bump_under(self._values, (zone, key), value, by)
                bump(self._keys, key, by)
                if value != zone:
                    bump(self._unlike_zone, key, by)

    def of(self, zone: str) -> dict[str, str]:
        labels = {}
        for key in sorted(self._keys) if zone else ():
            if len(values := self._values.get((zone, key), {})) == 1:
                [labels[key]] = values
            elif key not in self._unlike_zone:
                labels[key] = zone
        return labels
