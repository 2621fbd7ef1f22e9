"""Turns the recorded pods into demand, and into the things that others did to single pods."""

from collections.abc import Callable, Iterator

from msgspec.structs import replace

from drainlog.model import names
from drainlog.model.facts import ControllerFact, DaemonSetFact, PodFact, find_condition
from drainlog.model.rows import PodDisruptionRow
from drainlog.model.scheduling import SchedulingConstraints
from drainlog.model.units import Instant
from drainlog.sim.whatif.replicas import Declared, Replicas
from drainlog.sim.whatif.script import AddPod, EditPod, EndPod, PodRef, Timed, Unwant, Want, carried
from drainlog.sim.whatif.tasks import Tasks, is_task
from drainlog.sim.whatif.timings import Timings, revision_of
from drainlog.sim.workloads import WorkloadSpec, workload_key
from drainlog.state.cluster import State

# The ways of ending a pod that the simulated cluster does not bring about by itself, and their marks on the pod.
_REPEATED = {
    "evicted": "EvictionByEvictionAPI",
    "preempted": "PreemptionByScheduler",
    "kubelet-evicted": "TerminationByKubelet",
    "forced": "",
}
_MODELLED_OWNERS = ("ReplicaSet", "StatefulSet", "DaemonSet", "Job", "Node")


class Demand:
    def __init__(self, state: State, start: Instant) -> None:
        self._state, self._start = state, start
        self.timings = Timings()
        self.tasks = Tasks()
        self.owners: dict[str, Replicas] = {}
        self.unmodelled: dict[str, SchedulingConstraints] = {}  # by workload, if the simulator passes over any
        self.foreign: set[str] = set()  # workloads whose kind of owner it does not know
        self._declared: dict[str, list[Declared]] = {}  # by workload
        self._present: list[PodFact] = []
        self._daemon_sets: list[tuple[Instant, DaemonSetFact, bool]] = []
        self._daemon_pods: dict[str, PodFact] = {}  # one of each DaemonSet, for what its own fact leaves out
        self._edits: list[Timed] = []
        self._relapsed: set[str] = set()  # pods that are unready, though their start is over
        self._disruptions: list[tuple[PodDisruptionRow, PodRef]] = []

        for daemon_set in state.of(DaemonSetFact).values():
            self.daemon_set_changed(daemon_set, start, present=True)
        for view in state.index.workloads.values():
            if view.controller:
                self.controller_changed(view.controller, start)
        families: dict[str, list[PodFact]] = {}
        for pod in state.of(PodFact).values():
            if pod.terminal or pod.detached:
                continue
            self.timings.begin(state, pod)
            self._note(pod)
            if pod.active and is_task(pod):
                self.tasks.created(pod, start, present=True)
                continue
            self._present.append(pod)
            if _is_replica(pod):
                families.setdefault(pod.workload, []).append(pod)
                if pod.active and pod.phase == "Running" and not pod.ready:
                    self._relapsed.add(pod.uid)
        for workload, pods in families.items():
            self.owners[workload] = Replicas(max(pods, key=lambda pod: pod.created), start, pods)

    def daemon_set_changed(self, fact: DaemonSetFact, at: Instant, present: bool) -> None:
        self._daemon_sets.append((at, fact, present))

    def controller_changed(self, fact: ControllerFact, at: Instant) -> None:
        """Its scale is left out, which the pods show for every kind of owner."""
        versions, fact = self._declared.setdefault(fact.workload, []), replace(fact, replicas=0)
        if not versions or versions[-1].controller != fact:
            versions.append(Declared(at, fact))

    def pod_changed(self, old: PodFact | None, new: PodFact | None, at: Instant) -> None:
        if (old and old.detached) or (new and new.detached):
            self.timings.changed(self._state, old, new, at)
            self._surged(old, new, at)
            return
        if old and new and old.active and new.active:
            self._updated(old, new, at)
        self.timings.changed(self._state, old, new, at)
        if old is None and new and new.active:
            self._note(new)
            if is_task(new):
                self.tasks.created(new, at)
            elif _is_replica(new):
                if new.workload not in self.owners:
                    self.owners[new.workload] = Replicas(new, at, [])
                self.owners[new.workload].created(new, at)
        if old and old.active and not (new and new.active):
            self._ended(old, new or old, at)
        if old and new is None and (owner := self.owners.get(old.workload)):
            owner.gone(old, at)

    def _surged(self, old: PodFact | None, new: PodFact | None, at: Instant) -> None:
        """A detached pod is none of its owner's, so a surge's second pod fills a vacancy and is no new demand."""
        if old and old.active and not old.detached and (owner := self.owners.get(old.workload)):
            owner.ended(old, at, disrupted=True)
        elif new and new.active and not new.detached and (owner := self.owners.get(new.workload)):
            owner.created(new, at)

    def _note(self, pod: PodFact) -> None:
        if pod.daemon:
            self._daemon_pods[pod.workload] = pod
        if pod.needs.unmodelled:
            self.unmodelled[pod.workload] = pod.needs
        if pod.owner and pod.owner.kind not in _MODELLED_OWNERS and not is_task(pod):
            self.foreign.add(pod.workload)

    def _updated(self, old: PodFact, new: PodFact, at: Instant) -> None:
        if old.annotations != new.annotations:
            self._edits.append((at, EditPod(PodRef.of(new), annotations=new.annotations)))
        if old.owner != new.owner or old.workload != new.workload:  # it was adopted or orphaned
            self._ended(old, old, at)
            self.pod_changed(None, new, at)
        if old.ready == new.ready or not (owner := self.owners.get(new.workload)):
            return
        owner.readiness(new, new.ready)
        node, ready = self._state.nodes.get(new.node), find_condition(new.conditions, "Ready")
        if new.ready:
            self._recover(new, at)
        elif node and node.fact.ready and not (ready and ready.reason == "PodCompleted"):
            self._relapsed.add(new.uid)
            self._edits.append((at, EditPod(PodRef.of(new), ready=False)))

    def _recover(self, pod: PodFact, at: Instant) -> None:
        if pod.uid in self._relapsed:
            self._relapsed.remove(pod.uid)
            self._edits.append((at, EditPod(PodRef.of(pod), ready=True)))

    def _ended(self, old: PodFact, last: PodFact, at: Instant) -> None:
        displaced = self._state.stored.pods.displaced.get(old.uid)
        # A plain delete on a draining node is most often its owner's doing.
        disrupted = displaced is not None and displaced.row.method != "deleted"
        if displaced and displaced.row.actor != names.DRAINLOG:
            self._disruptions.append((displaced.row, PodRef.of(old)))
        self._recover(old, at)
        if is_task(old):
            self.tasks.ended(last, at, disrupted)
        elif owner := self.owners.get(old.workload):
            owner.ended(old, at, disrupted)

    def changes(self, end: Instant, simulated: Callable[[PodDisruptionRow], bool]) -> Iterator[Timed]:
        """`simulated` says whether a disruption belongs to a drain that the simulation decides for itself."""
        timings, pods = self.timings, self._state.of(PodFact)
        for pod in pods.values():
            timings.close(self._state, pod, end, gone=False)
        for at, fact, present in self._daemon_sets:
            key = workload_key("DaemonSet", fact.namespace, fact.name)
            yield at, Want(self._daemon_spec(fact, key)) if present else Unwant(key)
        for owner in self.owners.values():
            yield from owner.changes(timings, end, self._declared.get(owner.workload, []))
        for pod in self._present:
            yield self._start, AddPod(replace(pod, uid=carried(pod)), timings.traits(pod.workload, revision_of(pod)))
        yield from self.tasks.changes(timings, pods, self._start, end)
        yield from self._edits
        for row, ref in self._disruptions:
            if row.method in _REPEATED and row.actor != names.DRAINLOG and not simulated(row):
                yield max(row.at, self._start), EndPod(ref, _REPEATED[row.method], row.grace_seconds)

    def _daemon_spec(self, fact: DaemonSetFact, key: str) -> WorkloadSpec:
        sample = self._daemon_pods.get(key) or PodFact("", "", fact.namespace, 0)
        template = replace(sample, node="", labels=fact.labels, needs=fact.needs)
        traits = self.timings.traits(key)
        return WorkloadSpec("DaemonSet", fact.namespace, fact.name, fact.uid, template, traits, repr(fact.needs))


def _is_replica(pod: PodFact) -> bool:
    return not (is_task(pod) or pod.daemon or pod.mirror)
