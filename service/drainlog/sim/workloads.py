"""What each kind of owner does to keep its pods at size."""

from collections import Counter
from collections.abc import Iterable

from msgspec.structs import replace

from drainlog.model import names
from drainlog.model.base import Value
from drainlog.model.facts import (
    ControllerFact,
    DaemonSetFact,
    DeploymentFact,
    NodeFact,
    Owner,
    PodFact,
    ReplicaSetFact,
    StatefulSetFact,
    find_condition,
)
from drainlog.model.policy import Share
from drainlog.model.scheduling import NAME_FIELD, Requirement, SchedulingConstraints
from drainlog.model.units import Instant
from drainlog.scheduling.snapshot import DAEMON_TOLERATIONS
from drainlog.sim.cluster import Cluster, Traits
from drainlog.sim.scheduler import bind


class WorkloadSpec(Value, frozen=True):
    kind: str
    namespace: str
    name: str
    uid: str
    template: PodFact  # its name, UID, owner and status are not used
    traits: Traits = Traits()
    revision: str = ""  # changes with the template
    replicas: int = 1  # a Job's parallelism
    strategy: str = "RollingUpdate"  # or Recreate, OnDelete
    max_surge: Share = Share(25, percent=True)
    max_unavailable: Share = Share(25, percent=True)
    surges: bool = True  # what its Deployment tells drainlog
    min_ready_seconds: int = 0
    ordered: bool = True  # a StatefulSet's pods start one at a time
    first_ordinal: int = 0
    claim_templates: tuple[str, ...] = ()
    completions: int | None = None
    succeeded: int = 0  # before the run
    failed: int = 0  # likewise
    backoff_limit: int | None = None
    ignores_disruptions: bool = False  # its podFailurePolicy does

    @property
    def key(self) -> str:
        return workload_key(self.kind, self.namespace, self.name)

    @property
    def fact(self) -> DaemonSetFact | ControllerFact | None:
        """What drainlog sees of it. It watches no other kind."""
        identity = self.uid, self.name, self.namespace
        if self.kind == "DaemonSet":
            return DaemonSetFact(*identity, self.template.labels, self.template.needs)
        scale = self.replicas, self.min_ready_seconds, self.template.needs.requests
        if self.kind == "Deployment":
            may_lack = self.max_unavailable if self.strategy == "RollingUpdate" else Share(0)
            return DeploymentFact(*identity, *scale, self.surges, may_lack)
        watched = {"StatefulSet": StatefulSetFact, "ReplicaSet": ReplicaSetFact}.get(self.kind)
        return watched(*identity, *scale) if watched else None

    @property
    def member_names(self) -> list[str]:
        """The names of a StatefulSet's pods."""
        return [f"{self.name}-{self.first_ordinal + n}" for n in range(self.replicas)]


def workload_key(kind: str, namespace: str, name: str) -> str:
    """The key of a workload, as `PodFact.workload` spells it."""
    return f"{kind.lower()}/{namespace}/{name}"


def create_pod(cluster: Cluster, template: PodFact, traits: Traits, name: str = "") -> PodFact:
    """Makes a pod as its owner would. With no `name`, it is named after the owner."""
    assert template.owner
    pod = replace(
        template,
        uid=cluster.new_uid("pod"),
        name=name or cluster.new_name(PodFact, template.owner.name, template.namespace),
        created=cluster.clock.api_now,
        phase="Pending",
        started=None,
        finished=None,
        deleted=None,
        deletion_grace_seconds=0,
        conditions=(),
        node="",
        nominated="",
        initializing=False,
        resized=False,
    )
    if (to := "" if template.node else cluster.webhook(pod)) or names.STEERED_TO in pod.annotations:
        own = {key: value for key, value in pod.annotations.items() if key != names.STEERED_TO}
        pod = replace(pod, annotations=own | {names.STEERED_TO: to} if to else own)
    cluster.put(pod, traits)
    if template.node:
        bind(cluster, pod, template.node)
    return pod


def pinned(needs: SchedulingConstraints, node: str) -> SchedulingConstraints:
    """Adds the tolerations and node affinity that the DaemonSet controller adds to a template."""
    tolerations = (*needs.tolerations, *(t for t in DAEMON_TOLERATIONS if t not in needs.tolerations))
    return replace(needs, tolerations=tolerations, node_affinity=((Requirement(NAME_FIELD, "In", (node,)),),))


def node_of(pod: PodFact) -> str:
    """Where a DaemonSet's pod runs, or waits to run."""
    terms = pod.needs.node_affinity or ()
    return pod.node or next((r.values[0] for term in terms for r in term if r.key == NAME_FIELD and r.values), "")


class Workload:
    """A ReplicaSet, and what the other kinds share with it."""

    def __init__(self, cluster: Cluster, spec: WorkloadSpec) -> None:
        self.cluster = cluster
        self.spec = spec
        self.pods: dict[str, PodFact] = {}  # by UID, oldest first
        self.refused = False  # whether a quota has refused it a pod since the flag was last cleared
        self._revisions: dict[str, str] = {}  # by pod UID
        self._owner = Owner(spec.kind, spec.name, spec.uid)

    def adopt(self, pod: PodFact) -> None:
        """Takes over a pod from the files. New pods name the same owner, which marks them as its replacements."""
        self._owner = pod.owner or self._owner

    def replica_set(self, name: str) -> Owner | None:
        """Its ReplicaSet of that name, if it has one."""
        return self._owner if name == self._owner.name else None

    def note(self, pod: PodFact, gone: bool) -> None:
        if gone or (pod.terminal and self.spec.kind != "StatefulSet"):
            self.pods.pop(pod.uid, None)
            self._revisions.pop(pod.uid, None)
        else:
            self.pods[pod.uid] = pod
            self._revisions.setdefault(pod.uid, self.spec.revision)

    def reconcile(self) -> None:
        self._resize(self._active(), self.spec.replicas)

    def _active(self) -> list[PodFact]:
        return [pod for pod in self.pods.values() if pod.active]

    def _outdated(self, pod: PodFact) -> bool:
        return self._revisions[pod.uid] != self.spec.revision

    def _template(self) -> PodFact:
        return replace(self.spec.template, owner=self._owner)

    def _create(self, template: PodFact, name: str = "") -> None:
        if self.cluster.quotas.admit(template.namespace):
            create_pod(self.cluster, template, self.spec.traits, name)
        else:
            self.refused = True

    def _resize(self, pods: list[PodFact], size: int) -> None:
        for _ in range(size - len(pods)):
            self._create(self._template())
        if len(pods) > size:
            for pod in expendable_first(pods, self._active())[: len(pods) - size]:
                self._delete(pod)

    def _delete(self, pod: PodFact) -> None:
        self.cluster.delete_pod(pod)


def expendable_first(pods: list[PodFact], related: Iterable[PodFact]) -> list[PodFact]:
    """Sorts pods, given oldest first, as a ReplicaSet that has too many does. `related` are all its Deployment's."""
    siblings = Counter(pod.node for pod in related)

    def rank(pod: PodFact) -> tuple[int, ...]:
        running = bool(pod.node), pod.phase != "Pending", pod.ready
        return *running, _deletion_cost(pod), -siblings[pod.node], -_ready_since(pod), -pod.created

    newest_first = pods[::-1]
    return sorted(newest_first, key=rank)


def _deletion_cost(pod: PodFact) -> int:
    try:
        return int(pod.annotations.get(names.DELETION_COST, "0"))
    except ValueError:
        return 0


def _ready_since(pod: PodFact) -> Instant:
    condition = find_condition(pod.conditions, "Ready")
    return condition.since or 0 if condition and pod.ready else 0


class Rolling(Workload):
    """A Deployment, or an Argo Rollout with no steps or analysis. A pod's revision stands for its ReplicaSet."""

    def __init__(self, cluster: Cluster, spec: WorkloadSpec) -> None:
        super().__init__(cluster, spec)
        self._adopted: dict[str, PodFact] = {}  # by revision: the newest pod from the files
        self._sets: dict[str, tuple[Owner, str]] = {}  # by name: each ReplicaSet, and its revision
        self._owed: list[tuple[PodFact, Traits, str]] = []  # what earlier revisions have lost, and are to replace
        self._scaled_away: set[str] = set()  # pod UIDs

    def replica_set(self, name: str) -> Owner | None:
        return self._sets[name][0] if name in self._sets else None

    def note(self, pod: PodFact, gone: bool) -> None:
        if (before := self.pods.get(pod.uid)) and before.active and (gone or not pod.active):
            if pod.uid in self._scaled_away:
                self._scaled_away.remove(pod.uid)
            elif self._outdated(before) and self.spec.strategy != "Recreate":
                self._owed.append((before, self.cluster.traits(pod), self._revisions[pod.uid]))
        if pod.owner and not gone and not pod.terminal:
            _, revision = self._sets.setdefault(pod.owner.name, (pod.owner, self.spec.revision))
            if pod.phase != "Pending":  # one that was given back may be of an earlier revision
                self._revisions.setdefault(pod.uid, revision)
        super().note(pod, gone)

    def adopt(self, pod: PodFact) -> None:
        if pod.owner:
            self._sets.setdefault(pod.owner.name, (pod.owner, self.spec.revision))
        if pod.created >= self._adopted.get(self.spec.revision, pod).created:
            self._adopted[self.spec.revision] = pod

    def _template(self) -> PodFact:
        spec = self.spec
        label, suffix = names.ROLLOUT_HASH if spec.kind == "Rollout" else names.TEMPLATE_HASH, spec.revision
        owner: Owner | None = Owner("ReplicaSet", f"{spec.name}-{suffix}", f"{spec.uid}-{suffix}")
        if sibling := self._adopted.get(spec.revision):
            owner, suffix = sibling.owner, sibling.labels.get(label, suffix)
        return replace(spec.template, owner=owner, labels=spec.template.labels | {label: suffix})

    def _delete(self, pod: PodFact) -> None:
        self._scaled_away.add(pod.uid)
        super()._delete(pod)

    def _refill(self) -> None:
        """An earlier revision's ReplicaSet keeps its size until the rollout lowers it."""
        while self._owed and self.cluster.quotas.admit(self.spec.namespace):
            pod, traits, revision = self._owed.pop()
            self._revisions[create_pod(self.cluster, replace(pod, node=""), traits).uid] = revision
        self.refused = bool(self._owed)

    def reconcile(self) -> None:
        self._refill()
        spec, active = self.spec, self._active()
        old = [pod for pod in active if self._outdated(pod)]
        new = [pod for pod in active if not self._outdated(pod)]
        if spec.strategy == "Recreate" and any(map(self._outdated, self.pods.values())):
            self._resize(old, 0)
        elif not old:
            self._resize(new, spec.replicas)
        else:
            self._roll(old, new)

    def _roll(self, old: list[PodFact], new: list[PodFact]) -> None:
        spec, limit = self.spec, self.spec.max_unavailable
        surge = spec.max_surge.of(spec.replicas)
        unavailable = spec.replicas * limit.amount // 100 if limit.percent else limit.amount
        needed = spec.replicas - (unavailable if unavailable or surge else 1)
        self._resize(new, min(spec.replicas, max(len(new), spec.replicas + surge - len(old))))
        spare = len(old) + sum(pod.ready for pod in new) - needed
        self._resize(old, max(0, len(old) - max(0, spare)))


class StatefulSet(Workload):
    def reconcile(self) -> None:
        spec, cluster = self.spec, self.cluster
        wanted = spec.member_names
        by_name = {pod.name: pod for pod in self.pods.values()}
        healthy = True
        for name in wanted:
            pod = by_name.get(name)
            if pod is None and cluster.named(PodFact, f"{spec.namespace}/{name}") is None:
                self._create_member(name)
            elif pod and pod.terminal and pod.deleted is None:
                cluster.delete_pod(pod)
            healthy = healthy and pod is not None and pod.active and pod.ready
            if spec.ordered and not healthy:
                return
        surplus = sorted(by_name.keys() - set(wanted), key=lambda name: (len(name), name), reverse=True)
        for name in surplus[:1] if spec.ordered else surplus:
            cluster.delete_pod(by_name[name])
        if healthy and not surplus and spec.strategy != "OnDelete":
            outdated = [by_name[name] for name in wanted if self._outdated(by_name[name])]
            if outdated:
                cluster.delete_pod(outdated[-1])

    def _create_member(self, name: str) -> None:
        template = self._template()
        claims = (*template.needs.claims, *(f"{claim}-{name}" for claim in self.spec.claim_templates))
        self._create(replace(template, needs=replace(template.needs, claims=claims)), name)


class Job(Workload):
    def __init__(self, cluster: Cluster, spec: WorkloadSpec) -> None:
        super().__init__(cluster, spec)
        self._succeeded = 0
        self._given_succeeded = 0
        self._failed = 0
        self.lost = False  # whether it has gone past its backoffLimit during the run

    def adopt(self, pod: PodFact) -> None:
        super().adopt(pod)
        self._given_succeeded += pod.phase == "Succeeded"

    def note(self, pod: PodFact, gone: bool) -> None:
        if (before := self.pods.get(pod.uid)) and before.active:
            if pod.phase == "Succeeded":
                self._succeeded += 1
            elif gone or not pod.active:
                ignored = self.spec.ignores_disruptions and find_condition(pod.conditions, "DisruptionTarget")
                self._failed += not ignored
        super().note(pod, gone)

    def _delete(self, pod: PodFact) -> None:
        del self.pods[pod.uid]  # so that it is no failure
        super()._delete(pod)

    def reconcile(self) -> None:
        spec, active = self.spec, self._active()
        if self._failed and spec.backoff_limit is not None and spec.failed + self._failed > spec.backoff_limit:
            self.lost = True
            self._resize(active, 0)
            return
        done = self._succeeded + max(spec.succeeded, self._given_succeeded)
        left = spec.completions - done if spec.completions is not None else len(active) if done else spec.replicas
        self._resize(active, max(0, min(spec.replicas, left)))


class DaemonSet(Workload):
    def __init__(self, cluster: Cluster, spec: WorkloadSpec) -> None:
        super().__init__(cluster, spec)
        self.unchecked: dict[str, None] = {}  # node names
        self._by_node: dict[str, dict[str, None]] = {}
        self._rolled_out = spec.revision

    def note(self, pod: PodFact, gone: bool) -> None:
        super().note(pod, gone)
        self.unchecked[node_of(pod)] = self._by_node.setdefault(node_of(pod), {})[pod.uid] = None
        if pod.uid not in self.pods:
            del self._by_node[node_of(pod)][pod.uid]

    def reconcile(self) -> None:
        unchecked, self.unchecked = self.unchecked, {}
        for name in unchecked:
            node = self.cluster.named(NodeFact, name)
            pods = [self.pods[uid] for uid in self._by_node.get(name, ())]
            if not pods and node and self._wants(node):
                template = self._template()
                self._create(replace(template, needs=pinned(template.needs, name)))
                if self.refused:
                    self.unchecked[name] = None
            elif node and pods and not self._wants(replace(node, taints=())):
                self._resize([pod for pod in pods if pod.active], 0)
            elif node is None:  # those that were bound to it are left to the collector of pods
                self._resize([pod for pod in pods if pod.active and not pod.node], 0)
        if self._rolled_out != self.spec.revision and self.spec.strategy != "OnDelete":
            self._roll()

    def _wants(self, node: NodeFact) -> bool:
        return any(daemon.uid == self.spec.uid for daemon in self.cluster.snapshot.daemons_for(node))

    def _roll(self) -> None:
        old = [pod for pod in self._active() if self._outdated(pod)]
        if not old:
            self._rolled_out = self.spec.revision
        down = sum(not (pod.active and pod.ready) for pod in self.pods.values())
        spare = max(0, max(1, self.spec.max_unavailable.of(len(self.pods))) - down)
        self._resize([pod for pod in old if not pod.ready] + [pod for pod in old if pod.ready][:spare], 0)


KINDS: dict[str, type[Workload]] = {
    "ReplicaSet": Workload,
    "Deployment": Rolling,
    "Rollout": Rolling,
    "StatefulSet": StatefulSet,
    "Job": Job,
    "DaemonSet": DaemonSet,
}
