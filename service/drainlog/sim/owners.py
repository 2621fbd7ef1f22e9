"""Hands each pod to its workload, and brings back those whose owner is not in the files."""

from collections import Counter

from msgspec.structs import replace

from drainlog.errors import BadInput
from drainlog.model import names
from drainlog.model.facts import DeploymentFact, Fact, NodeFact, Owner, PodFact, template_hash
from drainlog.model.scheduling import Taint
from drainlog.model.units import Instant
from drainlog.sim.cluster import Cluster, Traits
from drainlog.sim.workloads import (
    KINDS,
    DaemonSet,
    Job,
    Workload,
    WorkloadSpec,
    create_pod,
    expendable_first,
    node_of,
    pinned,
    workload_key,
)

MAX_REPLICAS = 150_000  # of all workloads together; as many pods as Kubernetes supports

_UNSCALED = ("DaemonSet", "Job", "Node")
_REPLACED_ONCE_GONE = ("StatefulSet", "DaemonSet", "Node")
_DRAIN_TAINTS = (names.DISRUPTED_TAINT, names.KARPENTER_TAINT, names.AUTOSCALER_TAINT)


class Owners:
    def __init__(self, cluster: Cluster) -> None:
        self._cluster = cluster
        self.workloads: dict[str, Workload] = {}  # by key
        self.aliases: dict[str, str] = {}  # from the key of a ReplicaSet in the files to its Deployment's
        self.replicas = 0
        self.lost_jobs: dict[str, Instant] = {}  # by namespace/name: when each went past its backoffLimit
        self._daemon_sets: dict[str, DaemonSet] = {}
        self._changed: dict[Workload, None] = {}
        self._orphans: dict[str, str] = {}  # by the UID of a pod that is to be brought back: its owner's key
        self._orphan_scale: Counter[str] = Counter()
        self._implied: dict[str, set[str]] = {}  # by the key of a Deployment that is not in the files: its ReplicaSets'
        self._returned: list[PodFact] = []  # to a ReplicaSet that is not in the files
        self._lost: list[tuple[PodFact, Traits]] = []
        self._barred: dict[str, list[tuple[PodFact, Traits]]] = {}  # daemons, by the node whose taint keeps them off
        cluster.watchers.append(self._observe)

    def apply(self, spec: WorkloadSpec) -> None:
        workload = self.workloads.get(spec.key)
        replicas = self.replicas + _size(spec) - (_size(workload.spec) if workload else 0)
        if replicas > MAX_REPLICAS:
            raise BadInput(f"it brings the workloads to {replicas:,} pods, and the limit is {MAX_REPLICAS:,}.")
        self.replicas = replicas
        if workload is None:
            workload = self.workloads[spec.key] = KINDS[spec.kind](self._cluster, spec)
            for uid in list(self._orphans):
                if self._workload_of(pod := self._cluster.of(PodFact)[uid]) is workload:
                    self._orphan_scale[self._orphans.pop(uid)] -= 1
                    self.adopt(pod)
                    workload.note(pod, gone=False)
        workload.spec = spec
        self._changed[workload] = None
        if isinstance(workload, DaemonSet):
            self._daemon_sets[spec.key] = workload
            workload.unchecked = dict.fromkeys(self._cluster.snapshot.nodes)
        elif self._implied.pop(spec.key, None):
            self._cluster.remove(self._cluster.of(DeploymentFact)[_implied_uid(spec.key)])
        elif spec.kind == "ReplicaSet":
            self._imply(replace(spec.template, owner=Owner(spec.kind, spec.name, spec.uid)))
        if fact := spec.fact:
            self._cluster.put(fact)

    def delete(self, key: str) -> None:
        workload = self.workloads.pop(key)
        self.replicas -= _size(workload.spec)
        self._changed.pop(workload, None)
        self._daemon_sets.pop(key, None)
        if fact := workload.spec.fact:
            self._cluster.remove(fact)
        for deployment in [name for name, sets in self._implied.items() if key in sets]:
            self._show(deployment)
        detached = [pod for pod in self._cluster.of(PodFact).values() if pod.detached and pod.workload == key]
        for pod in (*workload.pods.values(), *detached):
            self._cluster.delete_pod(pod)

    def adopt(self, pod: PodFact, show: bool = True) -> None:
        """Assigns a pod that no workload here created to its owner. The pod must already be in the cluster.

        Without `show`, the Deployment that it implies waits for `show_implied`, which is quicker for many pods.
        """
        if workload := self._workload_of(pod):
            workload.adopt(pod)
        elif pod.detached:
            return
        elif pod.owner and (pod.active or (pod.owner.kind in _REPLACED_ONCE_GONE and not pod.terminal)):
            self._orphans[pod.uid] = _owner_key(pod)
            self._orphan_scale[_owner_key(pod)] += 1
        if pod.active:
            self._imply(pod, show)

    def show_implied(self) -> None:
        for key in self._implied:
            self._show(key)

    def _imply(self, pod: PodFact, show: bool = True) -> None:
        """Shows the Deployment that the pod's name and label imply, unless the files have it."""
        key = pod.workload
        if key.startswith("deployment/") and key not in self.workloads and _owner_key(pod) not in self.aliases:
            self._implied.setdefault(key, set()).add(_owner_key(pod))
            if show:
                self._show(key)

    def is_implied(self, deployment: DeploymentFact) -> bool:
        return deployment.workload in self._implied

    def _show(self, key: str) -> None:
        _, namespace, name = key.split("/", 2)
        sets = self._implied[key]
        replicas = sum(
            self.workloads[rs].spec.replicas if rs in self.workloads else self._orphan_scale[rs] for rs in sets
        )
        self._cluster.put(DeploymentFact(_implied_uid(key), name, namespace, replicas))

    def replica_set_of(self, pod: PodFact) -> Owner | None:
        """The ReplicaSet that would adopt a detached pod, if it still exists."""
        assert pod.owner
        if workload := self._workload_of(pod):
            return workload.replica_set(pod.owner.name)
        return pod.owner if _owner_key(pod) in self._orphan_scale else None

    def scale_of(self, pod: PodFact) -> tuple[str, int | None]:
        """The key of an owned pod's workload, and how many pods that wants; None if its kind has no scale."""
        if workload := self._workload_of(pod):
            return workload.spec.key, None if workload.spec.kind in _UNSCALED else workload.spec.replicas
        key = _owner_key(pod)
        return key, None if pod.owner and pod.owner.kind in _UNSCALED else self._orphan_scale[key]

    def _workload_of(self, pod: PodFact) -> Workload | None:
        if pod.owner is None:
            return None
        key = _owner_key(pod)
        return self.workloads.get(self.aliases.get(key, key)) or self.workloads.get(pod.argo_rollout or pod.workload)

    def _observe(self, old: Fact | None, new: Fact | None) -> None:
        fact = new or old
        if isinstance(fact, NodeFact):
            self._lost += self._barred.pop(fact.name, ())
            for daemon_set in self._daemon_sets.values():
                daemon_set.unchecked[fact.name] = self._changed[daemon_set] = None
        if not isinstance(fact, PodFact):
            return
        if isinstance(old, PodFact) and old.owner != fact.owner and (former := self._workload_of(old)):
            former.note(old, gone=True)
            self._changed[former] = None
        if workload := self._workload_of(fact):
            workload.note(fact, gone=new is None or fact.detached)
            self._changed[workload] = None
        elif isinstance(old, PodFact) and old.detached and not fact.detached and fact.owner:
            self._orphans[fact.uid] = _owner_key(fact)
            self._returned.append(fact)
        elif fact.uid in self._orphans:
            waits = fact.owner is not None and fact.owner.kind in _REPLACED_ONCE_GONE
            if new is None or fact.owner is None or fact.detached or not (fact.active or waits):
                key = self._orphans.pop(fact.uid)
                if fact.owner is None or fact.phase == "Succeeded":
                    self._orphan_scale[key] -= 1
                else:
                    self._lost.append((fact, self._cluster.traits(fact)))

    def reconcile(self) -> None:
        changed, self._changed = self._changed, {}
        for workload in changed:
            workload.refused = False
            workload.reconcile()
            if workload.refused:
                self._changed[workload] = None
            if isinstance(workload, Job) and workload.lost:
                self.lost_jobs.setdefault(f"{workload.spec.namespace}/{workload.spec.name}", self._cluster.clock.now)
        lost, self._lost = self._lost, []
        for pod, traits in lost:
            if self._cluster.quotas.admit(pod.namespace):
                self._bring_back(pod, traits)
            else:
                self._lost.append((pod, traits))
        returned, self._returned = self._returned, []
        for pod in returned:
            self._drop_surplus(_owner_key(pod))

    def _drop_surplus(self, key: str) -> None:
        if refused := next((entry for entry in self._lost if _owner_key(entry[0]) == key), None):
            self._lost.remove(refused)  # the pod that a quota has kept it from making
        pods = [self._cluster.of(PodFact)[uid] for uid, owner in self._orphans.items() if owner == key]
        for pod in expendable_first(pods, pods)[: max(0, len(pods) - self._orphan_scale[key])]:
            del self._orphans[pod.uid]
            self._cluster.delete_pod(pod)

    def _bring_back(self, pod: PodFact, traits: Traits) -> None:
        cluster, template = self._cluster, replace(attached(pod) if pod.detached else pod, node="")
        assert pod.owner
        if pod.daemon or pod.mirror or pod.needs.pinned:
            if (node := cluster.named(NodeFact, node_of(pod))) is None:
                return
            template = replace(pod, needs=pinned(pod.needs, node.name)) if pod.daemon else pod
            if pod.daemon and any(_keeps_off(taint, pod) for taint in node.taints):
                self._barred.setdefault(node.name, []).append((pod, traits))
                return
        name = pod.name if pod.owner.kind in ("StatefulSet", "Node") else ""
        if not (name and cluster.named(PodFact, pod.subject())):
            self._orphans[create_pod(cluster, template, traits, name).uid] = _owner_key(pod)


def attached(pod: PodFact) -> PodFact:
    """Undoes the patch with which a surge detached the pod."""
    assert pod.owner
    return replace(pod, labels=pod.labels | {names.TEMPLATE_HASH: template_hash(pod.owner.name)}, detached=False)


def _keeps_off(taint: Taint, pod: PodFact) -> bool:
    return (taint.key in _DRAIN_TAINTS or taint.effect == "NoExecute") and not pod.needs.tolerates(taint)


def _owner_key(pod: PodFact) -> str:
    assert pod.owner
    if pod.owner.kind == "Deployment":  # which makes no such pod, and only takes it along when it goes
        return pod.workload
    return workload_key(pod.owner.kind, pod.namespace, pod.owner.name)


def _implied_uid(key: str) -> str:
    return f"sim-{key}"


def _size(spec: WorkloadSpec) -> int:
    return max(spec.replicas, spec.completions or 0)
