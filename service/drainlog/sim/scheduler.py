"""Binds each pending pod to the least-allocated node on which it fits, unless its preferences outweigh that."""

from bisect import bisect_left, insort
from collections.abc import Iterable

from msgspec.structs import replace

from drainlog.model import names
from drainlog.model.facts import AttachmentFact, CsiNodeFact, Fact, NamespaceFact, NodeFact, PodFact, PvcFact, PvFact
from drainlog.model.scheduling import NAME_FIELD, exact_labels
from drainlog.scheduling.placing import allocation
from drainlog.sim.cluster import Cluster

_MOST_SCORED = 100  # kube-scheduler, too, scores only some of a large cluster's nodes


class Scheduler:
    def __init__(self, cluster: Cluster) -> None:
        self._cluster = cluster
        self.unschedulable: dict[str, None] = {}  # pod UIDs, oldest first
        self._sociable: dict[str, None] = {}  # those of them for which another pod's arrival can make room
        self._queue: dict[str, None] = {}
        self._retry_all = self._retry_sociable = False
        self._ranking: list[tuple[int, str]] = []  # (score, node name), sorted
        self._scores: dict[str, int] = {}
        self._unranked: dict[str, None] = {}
        cluster.watchers.append(self._observe)

    def _observe(self, old: Fact | None, new: Fact | None) -> None:
        fact = new or old
        if isinstance(fact, NodeFact | PvcFact | PvFact | NamespaceFact | CsiNodeFact | AttachmentFact):
            self._retry_all = True
            if isinstance(fact, NodeFact):
                self._unranked[fact.name] = None
        if not isinstance(fact, PodFact):
            return
        if new is None or fact.node or not fact.active:
            for waiting in (self._queue, self.unschedulable, self._sociable):
                waiting.pop(fact.uid, None)
        elif fact.uid not in self.unschedulable:
            self._queue[fact.uid] = None
        if isinstance(old, PodFact) and old.nominated and (new is None or fact.nominated != old.nominated):
            self._retry_all = True
        if not fact.node:
            return
        self._unranked[fact.node] = None
        if new is None or fact.terminal or (isinstance(old, PodFact) and old.labels != fact.labels):
            self._retry_all = True
        else:
            self._retry_sociable = True

    def reconcile(self) -> None:
        cluster = self._cluster
        retried = self.unschedulable if self._retry_all else self._sociable if self._retry_sociable else {}
        pods = [cluster.of(PodFact)[uid] for uid in retried | self._queue]
        self._queue, self._retry_all, self._retry_sociable = {}, False, False
        refused: PodFact | None = None
        # On a real node, DaemonSet pods are bound before it turns Ready for the others.
        for pod in sorted(pods, key=lambda pod: (not pod.daemon, -pod.priority)):
            node = None if refused and _alike(pod, refused) else self._choose(pod)
            if node:
                bind(cluster, pod, node.name)
                continue
            refused = pod
            if pod.uid not in self.unschedulable:
                self.unschedulable[pod.uid] = None
                if pod.needs.affinity or pod.needs.spread:
                    self._sociable[pod.uid] = None
                cluster.put(cluster.conditioned(pod, "PodScheduled", "False", "Unschedulable"))

    def schedule(self, pod: PodFact) -> bool:
        """Binds one pod, if it fits anywhere, and leaves the others as they are."""
        if node := self._choose(pod):
            bind(self._cluster, pod, node.name)
        return node is not None

    def _choose(self, pod: PodFact) -> NodeFact | None:
        if "schedulingGates" in pod.needs.unmodelled:
            return None
        snapshot = self._cluster.snapshot
        judge = snapshot.filter_for(pod, lenient=True)
        if (nominated := snapshot.nodes.get(pod.nominated)) and judge.refusal(nominated) is None:
            return nominated
        found: list[tuple[NodeFact, int]] = []
        for name in self._candidates(pod):
            node = snapshot.nodes[name]
            avoided = _avoided(pod, node)
            if (judge.has_preferences or not found or avoided < found[-1][1]) and judge.refusal(node) is None:
                found.append((node, avoided))
                if len(found) == _MOST_SCORED if judge.has_preferences else not avoided:
                    break
        steered = snapshot.nodes.get(pod.annotations.get(names.STEERED_TO, ""))
        if steered and judge.refusal(steered) is None:
            return judge.favourite([*found, (steered, _avoided(pod, steered))], steered.name)
        if found and judge.has_preferences:
            return judge.favourite(found)
        return found[-1][0] if found else None

    def _candidates(self, pod: PodFact) -> Iterable[str]:
        nodes, terms = self._cluster.snapshot.nodes, pod.needs.node_affinity or ()
        if len(terms) == 1 and (pinned := exact_labels(terms[0]).get(NAME_FIELD)):
            return [pinned] if pinned in nodes else []
        for name in self._unranked:
            if name in self._scores:
                del self._ranking[bisect_left(self._ranking, (self._scores.pop(name), name))]
            if name in nodes:
                self._scores[name] = allocation(self._cluster.snapshot.requested(name), nodes[name].allocatable)
                insort(self._ranking, (self._scores[name], name))
        self._unranked = {}
        return (name for _, name in self._ranking)


def _avoided(pod: PodFact, node: NodeFact) -> int:
    return sum(taint.effect == "PreferNoSchedule" and not pod.needs.tolerates(taint) for taint in node.taints)


def bind(cluster: Cluster, pod: PodFact, node: str) -> None:
    cluster.put(replace(cluster.conditioned(pod, "PodScheduled", "True"), node=node, nominated=""))


def _alike(pod: PodFact, other: PodFact) -> bool:
    same = (pod.namespace, pod.needs, pod.labels) == (other.namespace, other.needs, other.labels)
    return same and not pod.nominated
