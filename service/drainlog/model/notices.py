"""The signs on a Node by which a cloud says that it will take the machine, or may."""

from typing import NamedTuple

from drainlog.model import names
from drainlog.model.facts import NodeFact
from drainlog.model.units import Instant, read_instant


class Notice(NamedTuple):
    sign: str  # the taint, label, annotation or condition
    urgent: bool  # otherwise it is advice, or maintenance with time to spare
    at: Instant | None = None  # when the machine goes, if the notice says
    replaceable: bool = True  # false if its group is removing it on purpose

    @property
    def key(self) -> str:
        """Tells it from a notice of another kind, or with another time."""
        return f"{self.sign} {self.at}"


TAINTS = {
    notice.sign: notice
    for notice in (
        Notice(names.SPOT_TAINT, urgent=True),
        Notice(names.LIFECYCLE_TAINT, urgent=True, replaceable=False),
        Notice(names.GKE_TAINT, urgent=True),
        Notice(names.SCHEDULED_TAINT, urgent=False),
        Notice(names.REBALANCE_TAINT, urgent=False),
    )
}
# Azure's events, and whether each is urgent. A Freeze lasts seconds and loses nothing.
_AZURE_EVENTS = {"Preempt": True, "Preemption": True, "Terminate": True, "Redeploy": False, "Reboot": False}


def notice_of(node: NodeFact) -> Notice | None:
    """Finds the node's most pressing notice. One that cannot be read must not hide a real one, so it comes last."""
    found = filter(None, (_from_cloud(node), annotated(node)))
    return min(found, key=lambda notice: (unreadable(notice), not notice.urgent), default=None)


def emergencies(node: NodeFact) -> list[Notice]:
    """Lists the urgent notices: at most one from the cloud, and the annotation. Each gives a deadline of its own."""
    return [n for n in (_from_cloud(node), annotated(node)) if n and n.urgent and not unreadable(n)]


def annotated(node: NodeFact) -> Notice | None:
    """Reads `interrupt-at`. One that cannot be read is a notice with no time."""
    value = node.annotations.get(names.INTERRUPT_AT)
    return None if value is None else Notice(names.INTERRUPT_AT, True, read_instant(value))


def _from_cloud(node: NodeFact) -> Notice | None:
    found = [TAINTS[taint.key] for taint in node.taints if taint.key in TAINTS]
    if names.GKE_MAINTENANCE in node.labels:
        found.append(Notice(names.GKE_MAINTENANCE, urgent=False))
    for condition in node.conditions:
        if condition.status == "True" and condition.type.endswith("Scheduled"):
            stated = condition.reason if condition.type == names.VM_EVENT else condition.type.removesuffix("Scheduled")
            event, _, time = stated.partition(" ")
            if event in _AZURE_EVENTS:
                found.append(Notice(condition.type, _AZURE_EVENTS[event], read_instant(time)))
    return min(found, key=lambda n: (not n.urgent, n.at is None, n.at or 0, n.replaceable), default=None)


def unreadable(notice: Notice) -> bool:
    return notice.sign == names.INTERRUPT_AT and notice.at is None


def unheeded_text(notice: Notice) -> str:
    return f"it has {notice.sign}, which starts no drain unless its policy sets interruption"
