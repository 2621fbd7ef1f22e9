"""The part of Karpenter that enforces a NodeClaim's deadline. It neither evicts pods nor removes machines."""

from functools import partial

from drainlog.model import names
from drainlog.model.claims import karpenters_deadline
from drainlog.model.facts import Fact, NodeClaimFact, NodeFact, PodFact
from drainlog.model.scheduling import Taint
from drainlog.model.units import SECOND, Instant
from drainlog.sim.cluster import Cluster

_TAINT = Taint(names.KARPENTER_TAINT, "NoSchedule")


class Karpenter:
    """Keeps for each pod the earliest deadline that its claim has had, whatever becomes of the annotation."""

    def __init__(self, cluster: Cluster) -> None:
        self._cluster = cluster
        self._deleting: dict[str, NodeClaimFact] = {}  # by node name
        self._kept: dict[str, Instant] = {}  # by pod UID
        self._changed: dict[str, bool] = {}  # by node name: whether its claim changed
        cluster.watchers.append(self._observe)

    def _observe(self, old: Fact | None, new: Fact | None) -> None:
        if isinstance(new, NodeClaimFact) and new.deleted is not None and new.node:
            self._deleting[new.node] = new
            self._changed[new.node] = True
        elif isinstance(old, NodeClaimFact) and self._deleting.pop(old.node, None) is not None:
            node = self._cluster.named(NodeFact, old.node)
            if node and node.deleted is None:  # the finalizer was taken off before Karpenter began to drain
                for pod in self._cluster.pods_on(node.name):
                    self._kept.pop(pod.uid, None)
        elif isinstance(new, PodFact):
            if new.node in self._deleting or new.uid in self._kept:
                self._changed.setdefault(new.node, False)
        elif isinstance(old, PodFact):
            self._kept.pop(old.uid, None)

    def reconcile(self) -> None:
        changed, self._changed = self._changed, {}
        now = self._cluster.clock.api_now
        for name, claim_changed in changed.items():
            claim = self._deleting.get(name)
            deadline = karpenters_deadline(claim) if claim else None
            for pod in self._cluster.pods_on(name):
                drained = not (pod.mirror or pod.needs.tolerates(_TAINT))
                # The machine stays here, so deleting pods that land when they are already due would never end.
                if drained and deadline is not None and (claim_changed or now < _due_at(pod, deadline)):
                    self._keep(pod, deadline)
                self._enforce(pod.uid)

    def _keep(self, pod: PodFact, deadline: Instant) -> None:
        if pod.uid not in self._kept or deadline < self._kept[pod.uid]:
            self._kept[pod.uid] = deadline
            clock = self._cluster.clock
            clock.after(_due_at(pod, deadline) - clock.api_now, partial(self._enforce, pod.uid))

    def _enforce(self, uid: str) -> None:
        if (deadline := self._kept.get(uid)) is None:
            return
        pod, now = self._cluster.of(PodFact)[uid], self._cluster.clock.api_now
        late = now >= _due_at(pod, deadline) if pod.deleted is None else pod.deleted > deadline
        if late and not pod.terminal:
            self._cluster.delete_pod(pod, max(1, (deadline - now) // SECOND))


def _due_at(pod: PodFact, deadline: Instant) -> Instant:
    """Gives the first moment at which the pod's whole grace period no longer fits."""
    return deadline - pod.grace_seconds * SECOND + 1
