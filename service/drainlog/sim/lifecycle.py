"""The node controller's taints and what they do to pods, and the collection of pods whose node is not there."""

from functools import partial

from msgspec.structs import replace

from drainlog.model import names
from drainlog.model.facts import Fact, NodeFact, PodFact, find_condition
from drainlog.model.scheduling import Taint
from drainlog.model.units import SECOND, Duration, Instant
from drainlog.sim.cluster import Cluster

DEFAULT_TOLERATION: Duration = 300 * SECOND  # of the two taints below, which admission gives every pod
COLLECTED_AFTER: Duration = 50 * SECOND  # the pod collector waits for 40 s, and looks every 20 s
NOT_READY_TAINT = "node.kubernetes.io/not-ready"
UNREACHABLE_TAINT = "node.kubernetes.io/unreachable"

_BY_READINESS = {"False": NOT_READY_TAINT, "Unknown": UNREACHABLE_TAINT}
_OWN = (NOT_READY_TAINT, UNREACHABLE_TAINT, names.UNSCHEDULABLE_TAINT)
_NODE_NOT_READY = "NodeNotReady"


class NodeLifecycle:
    def __init__(self, cluster: Cluster) -> None:
        self._cluster = cluster
        self._changed: dict[str, bool] = {}  # by node name: whether its readiness changed
        self._evict_at: dict[str, Instant] = {}  # by pod UID
        self._collect_at: dict[str, Instant] = {}  # by the name of a node that is not there
        cluster.watchers.append(self._observe)

    def _observe(self, old: Fact | None, new: Fact | None) -> None:
        if isinstance(new, NodeFact):
            flipped = isinstance(old, NodeFact) and old.ready != new.ready
            self._changed[new.name] = flipped or self._changed.get(new.name, False)
            self._collect_at.pop(new.name, None)
        elif isinstance(new, PodFact):
            node = self._cluster.snapshot.nodes.get(new.node)
            if new.node and (node is None or any(taint.effect == "NoExecute" for taint in node.taints)):
                self._changed.setdefault(new.node, False)
        elif isinstance(old, PodFact):
            self._evict_at.pop(old.uid, None)
        elif isinstance(old, NodeFact):
            self._changed.setdefault(old.name, False)

    def _time_collection(self, node: str) -> None:
        if node not in self._collect_at:
            self._collect_at[node] = self._cluster.clock.now + COLLECTED_AFTER
            self._cluster.clock.after(COLLECTED_AFTER, partial(self._collect, node))

    def _collect(self, node: str) -> None:
        if self._collect_at.get(node) == self._cluster.clock.now:
            del self._collect_at[node]
            for pod in self._cluster.pods_on(node):
                self._cluster.release_pod(pod)

    def reconcile(self) -> None:
        cluster = self._cluster
        changed, self._changed = self._changed, {}
        for name, flipped in changed.items():
            if (node := cluster.named(NodeFact, name)) is None:
                self._time_collection(name)
                continue
            node = replace(node, taints=_taints(node))
            cluster.put(node)
            fenced = not node.ready and node.has_taint(names.OUT_OF_SERVICE_TAINT)
            for pod in cluster.pods_on(name):
                if fenced and pod.deleted is not None:
                    cluster.release_pod(pod)
                    continue
                if flipped:
                    self._follow_readiness(pod, node)
                self._time_eviction(pod, node)

    def _follow_readiness(self, pod: PodFact, node: NodeFact) -> None:
        ready = find_condition(pod.conditions, "Ready")
        if pod.ready and not node.ready:
            self._cluster.put(self._cluster.conditioned(pod, "Ready", "False", _NODE_NOT_READY))
        elif node.ready and ready and ready.reason == _NODE_NOT_READY:
            self._cluster.put(self._cluster.conditioned(pod, "Ready", "True"))

    def _time_eviction(self, pod: PodFact, node: NodeFact) -> None:
        clock = self._cluster.clock
        limits = [self._tolerated_for(pod, taint) for taint in node.taints if taint.effect == "NoExecute"]
        limit = min((limit for limit in limits if limit is not None), default=None)
        if limit is None or not pod.active or pod.mirror:
            self._evict_at.pop(pod.uid, None)
        elif pod.uid not in self._evict_at or clock.now + limit < self._evict_at[pod.uid]:
            self._evict_at[pod.uid] = clock.now + limit
            clock.after(limit, partial(self._evict, pod.uid))

    def _tolerated_for(self, pod: PodFact, taint: Taint) -> Duration | None:
        if not pod.needs.tolerates(taint):
            if taint.key not in _OWN:
                return 0
            return None if pod.daemon else DEFAULT_TOLERATION
        timed = self._cluster.traits(pod).timed_tolerations
        return min((limit for toleration, limit in timed if toleration.tolerates(taint)), default=None)

    def _evict(self, uid: str) -> None:
        if self._evict_at.get(uid) == self._cluster.clock.now:
            del self._evict_at[uid]
            self._cluster.delete_pod(self._cluster.of(PodFact)[uid], disruption="DeletionByTaintManager")


def _taints(node: NodeFact) -> tuple[Taint, ...]:
    wanted = [Taint(names.UNSCHEDULABLE_TAINT, "NoSchedule")] if node.unschedulable else []
    ready = find_condition(node.conditions, "Ready")
    if key := _BY_READINESS.get(ready.status if ready else ""):
        wanted += [Taint(key, "NoSchedule"), Taint(key, "NoExecute")]
    kept = [taint for taint in node.taints if taint.key not in _OWN or taint in wanted]
    return (*kept, *(taint for taint in wanted if taint not in kept))
