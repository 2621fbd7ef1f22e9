"""The node that an offering would become."""

from msgspec.structs import replace

from drainlog.model import names
from drainlog.model.facts import Condition, NodeFact, Owner, PodFact
from drainlog.model.policy import Offering
from drainlog.model.units import Instant
from drainlog.scheduling.shapes import PLANNED
from drainlog.scheduling.snapshot import ClusterSnapshot

DEFAULT_MAX_PODS = 110  # the kubelet's
_DEFAULT_LABELS = {"kubernetes.io/os": "linux"}


def own_labels(offering: Offering) -> dict[str, str]:
    """The labels that follow from its type, capacity type and zone."""
    labels = {
        names.INSTANCE_TYPE: offering.instance_type,
        names.CAPACITY_TYPE: offering.capacity_type,
        names.ZONE: offering.zone,
    }
    return {key: value for key, value in labels.items() if value}


def node_from(offering: Offering, name: str, created: Instant, zone_labels: dict[str, str] | None = None) -> NodeFact:
    return NodeFact(
        uid=f"node:{name}",
        name=name,
        created=created,
        labels=_DEFAULT_LABELS | (zone_labels or {}) | offering.labels | own_labels(offering) | {names.HOSTNAME: name},
        taints=offering.taints,
        allocatable={"pods": DEFAULT_MAX_PODS} | offering.allocatable,
        conditions=(Condition("Ready", "True", since=created),),
    )


def add_machine(snapshot: ClusterSnapshot, offering: Offering, name: str) -> NodeFact:
    """Adds a node that is not Ready yet, or not even launched, as it will be once its DaemonSets' pods run.

    It meets no constraint on a zone, region or architecture that the offering leaves open.
    """
    node = replace(node_from(offering, name, 0, snapshot.zone_labels(offering.zone)), uid=PLANNED + name)
    snapshot.add(node)
    running = {pod.owner.uid for pod in snapshot.pods_on(name) if pod.owner}
    for daemons in snapshot.daemons_for(node):
        if daemons.uid not in running:
            snapshot.add(
                PodFact(
                    uid=f"{node.uid}/{daemons.uid}",
                    name=f"{daemons.name}-{name}",
                    namespace=daemons.namespace,
                    created=0,
                    node=name,
                    owner=Owner("DaemonSet", daemons.name, daemons.uid),
                    labels=daemons.labels,
                    needs=snapshot.daemon_needs(daemons),
                )
            )
    return node
