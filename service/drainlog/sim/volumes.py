"""Detaches a volume once the last pod that uses it has left the node."""

from drainlog.model import names
from drainlog.model.facts import AttachmentFact, Fact, NodeFact, PodFact, PvcFact
from drainlog.model.units import MINUTE, Duration
from drainlog.sim.cluster import Cluster

FORCED_DETACH_AFTER: Duration = 6 * MINUTE  # the attach-detach controller's wait for a kubelet that does not unmount


class Volumes:
    def __init__(self, cluster: Cluster) -> None:
        self._cluster = cluster
        self._attached: dict[str, dict[str, AttachmentFact]] = {}  # by node name, then UID
        self._released: dict[str, set[str]] = {}  # volumes, by node name
        cluster.watchers.append(self._observe)

    def _observe(self, old: Fact | None, new: Fact | None) -> None:
        if isinstance(old, AttachmentFact):
            del self._attached[old.node][old.uid]
        if isinstance(new, AttachmentFact):
            self._attached.setdefault(new.node, {})[new.uid] = new
        if isinstance(old, PodFact) and old.needs.claims and (not isinstance(new, PodFact) or new.terminal):
            self._released.setdefault(old.node, set()).update(self._volumes(old))
        if isinstance(old, NodeFact) and new is None:
            self._released[old.name] = {attachment.volume for attachment in self._attached.get(old.name, {}).values()}

    def reconcile(self) -> None:
        released, self._released = self._released, {}
        for node, volumes in released.items():
            used = {volume for pod in self._cluster.pods_on(node) if not pod.terminal for volume in self._volumes(pod)}
            for attachment in list(self._attached.get(node, {}).values()):
                if attachment.volume in volumes and attachment.volume not in used:
                    self._detach(attachment)

    def _detach(self, attachment: AttachmentFact) -> None:
        node = self._cluster.named(NodeFact, attachment.node)
        if node is None or node.ready or node.has_taint(names.OUT_OF_SERVICE_TAINT):
            self._cluster.remove(attachment)
        else:
            self._cluster.after(FORCED_DETACH_AFTER, attachment, self._cluster.remove)

    def _volumes(self, pod: PodFact) -> list[str]:
        claims = (self._cluster.named(PvcFact, f"{pod.namespace}/{name}") for name in pod.needs.claims)
        return [claim.volume for claim in claims if claim]
