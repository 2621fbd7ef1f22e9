"""One view of each workload: how many pods it wants, and which are Ready, down or leaving.

The fold keeps it up to date pod by pod, so a change costs the same however many replicas there are.
"""

from dataclasses import dataclass, field

from drainlog.model.facts import ControllerFact, DeploymentFact, PodFact, find_condition, is_true
from drainlog.model.units import SECOND, Duration, Instant

SETTLE: Duration = 5 * SECOND  # for proxies to learn of a pod that has turned Ready
_AFTER_MAINTENANCE = "maintenance/"


def is_replica(pod: PodFact) -> bool:
    """Whether its owner means to keep it running. A Job's pods are meant to end, and a static pod is its node's."""
    if pod.owner is None or pod.owner.kind in ("Job", "Node") or pod.terminal:
        return False
    # One that was evicted is still wanted, whereas one that was simply deleted may have been scaled away.
    return pod.deleted is None or (replaced_once_gone(pod) and is_true(pod.conditions, "DisruptionTarget"))


def replaced_once_gone(pod: PodFact) -> bool:
    """Whether the pod's successor is made only once it has stopped, however long that takes."""
    return pod.owner is not None and pod.owner.kind in ("StatefulSet", "DaemonSet")


def daemons_of(node: str) -> str:
    """What stands for the workload of a node's missing daemons."""
    return _AFTER_MAINTENANCE + node


def are_daemons(workload: str) -> bool:
    return workload.startswith(_AFTER_MAINTENANCE)


def daemon_name(pod: PodFact) -> str:
    """Names a DaemonSet's or a static pod in a way that its successor on the node shares."""
    return pod.subject() if pod.mirror else pod.workload


def readiness_since(pod: PodFact) -> Instant:
    """Since when the pod has been Ready, or has not, by its kubelet's clock."""
    condition = find_condition(pod.conditions, "Ready")
    return (condition and condition.since) or pod.created


@dataclass(slots=True)
class Workload:
    """The pods that share a `PodFact.workload`. A terminating or detached pod is neither Ready nor unready."""

    controller: ControllerFact | None = None
    ready: dict[str, str] = field(default_factory=dict)  # their nodes, by UID
    leaving: set[str] = field(default_factory=set)  # those of them for which an eviction or a delete may be on its way
    doomed: set[str] = field(default_factory=set)  # those of them whose machine is being removed, or has gone
    stranded: set[str] = field(default_factory=set)  # replicas that show as Ready, although their node has gone
    pods: int = 0  # all that have not finished
    unready: int = 0
    detached: int = 0  # running pods that a surge has taken from their ReplicaSet
    replicas: int = 0  # the pods for which `is_replica` holds, detached ones too
    _ready_replicas: int = 0  # those of them that show as Ready, and are not terminating
    _evicted: int = 0  # those of them that are terminating
    _down: dict[str, Instant] = field(default_factory=dict)  # since when, by UID
    _down_at: Instant | None = field(default=None, compare=False)  # kept until a pod changes

    @property
    def deployment(self) -> DeploymentFact | None:
        return self.controller if isinstance(self.controller, DeploymentFact) else None

    @property
    def serving(self) -> int:
        """How many of its replicas can take a request."""
        return self._ready_replicas - len(self.stranded)

    @property
    def alive(self) -> dict[str, str]:
        """`ready` without the stranded. A PDB and the workload's controller still count those."""
        if not self.stranded:
            return self.ready
        return {uid: node for uid, node in self.ready.items() if uid not in self.stranded}

    @property
    def settle(self) -> Duration:
        """How long one of its pods must have been Ready before another may rely on it."""
        return max(SETTLE, self.controller.min_ready_seconds * SECOND if self.controller else 0)

    @property
    def wanted(self) -> int:
        """Its controller's figure. One that is not watched is taken to want the pods that it has, and those evicted."""
        return self.controller.replicas if self.controller else len(self.ready) + self.unready + self._evicted

    @property
    def down_at(self) -> Instant | None:
        """When a pod last went down, of those that are unready, or stopping with no successor until they have gone."""
        if self._down_at is None:
            self._down_at = max(self._down.values(), default=None)
        return self._down_at

    def _add(self, pod: PodFact, sent_away: bool, terminating: bool, node_gone: bool) -> None:
        self._count(pod, 1)
        if node_gone and pod.active and pod.ready and pod.comes_back and is_replica(pod):  # a daemon is wanted no more
            self.stranded.add(pod.uid)
        if pod.detached:
            return
        if pod.deleted is not None:
            if pod.reschedulable:
                self._down[pod.uid] = pod.deleted
        elif pod.ready:
            self.ready[pod.uid] = pod.node
            if sent_away:
                self.leaving.add(pod.uid)
            if (terminating or node_gone) and pod.comes_back:
                self.doomed.add(pod.uid)
        else:
            self._down[pod.uid] = readiness_since(pod)

    def _remove(self, pod: PodFact) -> None:
        self._count(pod, -1)
        self.ready.pop(pod.uid, None)
        self.leaving.discard(pod.uid)
        self.doomed.discard(pod.uid)
        self.stranded.discard(pod.uid)
        self._down.pop(pod.uid, None)

    def _count(self, pod: PodFact, change: int) -> None:
        self._down_at = None
        self.pods += change
        replica = change if is_replica(pod) else 0
        self.replicas += replica
        if pod.deleted is not None:
            self._evicted += replica
            return
        if ready := pod.ready:
            self._ready_replicas += replica
        if pod.detached:
            self.detached += change
        elif not ready:
            self.unready += change


class Workloads(dict[str, Workload]):
    """Each workload by its name. One with no controller and no unfinished pod is not kept, and reads as empty."""

    def __init__(self) -> None:
        self.detached: dict[str, set[str]] = {}  # the UIDs of running pods, by node name
        self.argo: dict[str, set[str]] = {}  # the workloads that are ReplicaSets of an Argo Rollout, by that

    def __missing__(self, name: str) -> Workload:
        return Workload()

    def add(self, controller: ControllerFact) -> None:
        self.setdefault(controller.workload, Workload()).controller = controller

    def remove(self, controller: ControllerFact) -> None:
        workload = self[controller.workload]
        if workload.controller and workload.controller.uid == controller.uid:  # a relist shows its namesake first
            workload.controller = None
            if not workload.pods:
                del self[controller.workload]

    def count(
        self, name: str, old: PodFact | None, new: PodFact | None, sent_away: bool, terminating: bool, node_gone: bool
    ) -> None:
        """Counts a pod of the named workload in place of its old version. The last two are about its machine."""
        workload = self[name] = self[name]
        if old and not old.terminal:
            workload._remove(old)
            if old.detached and old.active:
                self.detached[old.node].remove(old.uid)
                if not self.detached[old.node]:
                    del self.detached[old.node]
        if new and not new.terminal:
            workload._add(new, sent_away, terminating, node_gone)
            if new.detached and new.active:
                self.detached.setdefault(new.node, set()).add(new.uid)
        if (pod := new or old) and (rollout := pod.argo_rollout):
            sets = self.argo.setdefault(rollout, set())
            (sets.add if workload.pods else sets.discard)(name)
            if not sets:
                del self.argo[rollout]
        if not (workload.pods or workload.controller):
            del self[name]
