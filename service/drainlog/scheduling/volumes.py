"""Who uses each claim, and how many more volumes a node's CSI drivers can attach."""

from collections.abc import Iterable

from drainlog.model import names
from drainlog.model.facts import AttachmentFact, CsiNodeFact, NodeFact, PodFact, PvFact
from drainlog.scheduling.catalog import Catalog
from drainlog.scheduling.domains import Counts, bump_under
from drainlog.scheduling.shapes import PLANNED


class Volumes:
    def __init__(self, catalog: Catalog) -> None:
        self._catalog = catalog
        self._users: dict[tuple[str, str], Counts] = {}  # of bound pods: by namespace and claim, then UID
        self._attached: dict[str, Counts] = {}  # of attachments: by node, then volume
        self._limits: dict[str, dict[tuple[str, int], int]] = {}  # of CSINodes: by node, then driver and limit
        self._types: dict[str, str] = {}  # by the name of a node that exists
        self._type_limits: dict[str, dict[tuple[str, int], int]] = {}  # the same, by instance type

    @property
    def limited(self) -> bool:
        return bool(self._limits)

    def count_pod(self, pod: PodFact, by: int) -> None:
        for claim in pod.needs.claims:
            bump_under(self._users, (pod.namespace, claim), pod.uid, by)

    def count_storage(self, fact: AttachmentFact | CsiNodeFact, by: int) -> None:
        if isinstance(fact, AttachmentFact):
            return bump_under(self._attached, fact.node, fact.volume, by)
        for limit in fact.attach_limits.items():
            bump_under(self._limits, fact.name, limit, by)
            if instance_type := self._types.get(fact.name):
                bump_under(self._type_limits, instance_type, limit, by)

    def count_node(self, node: NodeFact, by: int) -> None:
        if instance_type := node.labels.get(names.INSTANCE_TYPE):
            for limit, times in self._limits.get(node.name, {}).items():
                bump_under(self._type_limits, instance_type, limit, by * times)
            if by > 0:
                self._types[node.name] = instance_type
            else:
                del self._types[node.name]

    def users(self, namespace: str, claim: str) -> Iterable[str]:
        return self._users.get((namespace, claim), ())

    def limits_of_type(self, node: NodeFact) -> dict[str, int]:
        """By driver, the lowest limit of any node with the same instance type."""
        return _lowest(self._type_limits.get(node.labels.get(names.INSTANCE_TYPE, ""), ()))

    def attachable(self, pods: Iterable[PodFact]) -> set[tuple[str, str]]:
        """The driver and the name of each CSI volume of these pods."""
        volumes = (self._catalog.volume(pod.namespace, claim) for pod in pods for claim in pod.needs.claims)
        return {(volume.driver, volume.name) for volume in volumes if isinstance(volume, PvFact) and volume.driver}

    def exhausted(self, node: NodeFact, pods: Iterable[PodFact], wanted: frozenset[tuple[str, str]]) -> str | None:
        """Finds a driver that could not attach `wanted` to a node with these pods."""
        limits = _lowest(self._limits.get(node.name, ()))
        if node.uid.startswith(PLANNED):
            limits = self.limits_of_type(node) | limits
        if not any(driver in limits for driver, _ in wanted):
            return None
        used = self.attachable(pods)
        new = [driver for driver, _ in wanted - used]
        # As in the scheduler, a wanted volume that is still attached here counts twice.
        attached = map(self._catalog.volume_named, self._attached.get(node.name, ()))
        used.update((volume.driver, volume.name) for volume in attached if volume)
        drivers = new + [driver for driver, _ in used]
        return min(
            (driver for driver in new if driver in limits and drivers.count(driver) > limits[driver]), default=None
        )


def _lowest(limits: Iterable[tuple[str, int]]) -> dict[str, int]:
    return dict(sorted(limits, reverse=True))
