"""Runs a script in the simulator, under the recorded policies or with others in their place."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial

from msgspec.structs import replace

from drainlog.model import names
from drainlog.model.facts import Fact, NodeFact, PodFact, PolicyFact, PolicyFileFact
from drainlog.model.inputs import Removed
from drainlog.model.policy import Mode, Offering
from drainlog.model.units import MINUTE, Duration, Instant
from drainlog.sim.karpenter.consolidation import Consolidator
from drainlog.sim.simulation import Simulation
from drainlog.sim.whatif import script as changes
from drainlog.sim.whatif.roles import Roles
from drainlog.sim.whatif.tally import Tally
from drainlog.sim.workloads import WorkloadSpec
from drainlog.sim.world import World
from drainlog.state.objects import with_condition

STRIDE: Duration = 10 * MINUTE  # between two reports of progress, at which the simulation's own log is let go


class Player:
    def __init__(self, script: changes.Script, given: Sequence[PolicyFileFact], prices: Sequence[Offering]) -> None:
        self._script, self._given, self._prices = script, given, prices
        self._world = world = World(script.start, 0, script.launch_time, script.autoscale)
        self._cluster, world.steering = world.cluster, script.steering
        if world.autoscaler:
            world.autoscaler.stand_ins = script.shapes
        self._simulation = Simulation(world, Mode.MANAGE)
        self._karpenter = Consolidator(world)
        self._node_twins: dict[str, str] = {}  # the simulated UID that stands for a recorded one, like the next
        self._pod_twins: dict[str, str] = {}
        self._policies: dict[str, PolicyFact] = {}
        self._queued: dict[str, WorkloadSpec] = {}  # Jobs that wait for another, by key
        self._successors: dict[str, str] = {}
        self.tally = Tally(script.start)
        self.unrepeated = 0  # changes to nodes that this simulation did not have
        self._cluster.watchers.append(self._observe)

    def play(self, on_progress: Callable[[Instant], None]) -> None:
        for at, change in self._script.changes:
            self._advance(at, on_progress)
            self._make(change)
        self._world.settle()
        self._advance(self._script.end, on_progress)
        self._simulation.react()
        self._collect()

    def _advance(self, to: Instant, on_progress: Callable[[Instant], None]) -> None:
        clock = self._world.clock
        while clock.now < to:
            self._simulation.advance_to(min(to, clock.now + STRIDE))
            self._collect()
            on_progress(clock.now)

    def _collect(self) -> None:
        for batch in self._simulation.controller.log:
            self.tally.take(batch.rows, batch.entries[0].at if batch.entries else self._world.clock.now)
        self._simulation.controller.log.clear()
        self._simulation.api.requests.clear()

    def _observe(self, old: Fact | None, new: Fact | None) -> None:
        self.tally.changed(old, new, self._world.clock.now)
        if isinstance(new, PodFact) and new.phase == "Succeeded":
            self._world.clock.after(0, partial(self._forget, new))

    def _forget(self, finished: PodFact) -> None:
        self._make(Removed(finished.KIND, finished.uid))
        self._make(changes.Unwant(finished.workload))
        if successor := self._queued.pop(self._successors.pop(finished.workload, ""), None):
            self._world.owners.apply(successor)

    def _make(self, change: changes.Change) -> None:
        cluster, owners = self._cluster, self._world.owners
        match change:
            case Fact():
                cluster.put(change)
            case Removed() if fact := cluster.facts[change.kind].get(change.uid):
                cluster.remove(fact)
            case changes.Want(spec, after=after) if after:
                self._queued[spec.key], self._successors[after] = spec, spec.key
            case changes.Want(spec, alias):
                if alias and alias != spec.key:
                    owners.aliases[alias] = spec.key
                owners.apply(spec)
            case changes.Unwant(key) if key in owners.workloads:
                owners.delete(key)
            case changes.Unwant(key):
                self._queued.pop(key, None)
            case changes.AddPod():
                self._add_pod(change)
            case changes.EditPod(recorded, annotations, ready) if pod := self._twin_pod(recorded):
                if ready is not None and pod.phase == "Running":
                    pod = cluster.conditioned(pod, "Ready", str(ready))
                cluster.put(pod if annotations is None else replace(pod, annotations=annotations))
            case changes.EndPod(recorded, disruption, grace) if pod := self._twin_pod(recorded):
                cluster.delete_pod(pod, grace, disruption)
            case changes.EditNode(old, new):
                self._edit_node(old, new)
            case changes.EditClaim():
                self._edit_claim(change)
            case changes.SetPolicies():
                self._set_policies(change)

    def _add_pod(self, change: changes.AddPod) -> None:
        (pod, traits), cluster = change, self._cluster
        if namesake := cluster.named(PodFact, pod.subject()):
            cluster.remove(namesake)
        if pod.node and self._world.clock.now > self._script.start and not cluster.named(NodeFact, pod.node):
            pod = replace(pod, node="", phase="Pending", started=None, conditions=())
        if pod.node and pod.phase == "Pending" and traits.start_after == 0:
            traits = replace(traits, start_after=1)  # or the kubelet would take it to be stuck there
        if pod.deleted is not None and traits.stop_after is not None:
            pod = replace(pod, deleted=max(pod.deleted, self._world.clock.now))
        cluster.put(pod, traits)
        if pod.active or not pod.owner or pod.owner.kind != "Job":
            self._world.owners.adopt(pod)

    def _edit_node(self, old: NodeFact | None, new: NodeFact | None) -> None:
        if old is None:
            assert new
            if namesake := self._cluster.named(NodeFact, new.name):
                self._world.machines.terminate(namesake)
            self._cluster.put(new)
        elif (twin := self._twin_node(old)) is None:
            self.unrepeated += 1
        elif new is None:
            self._world.machines.terminate(twin)
        else:
            self._cluster.put(_edited(twin, old, new))

    def _edit_claim(self, change: changes.EditClaim) -> None:
        recorded, claim = change
        launched = recorded.uid in self._script.launched
        if launched and not (claim.deleted or claim.conditions):
            return
        if twin := self._twin_node(recorded):
            if launched:
                self._cluster.put(replace(twin, labels=twin.labels | {names.INITIALIZED: "true"}))
                claim = replace(claim, node=twin.name, provider_id=twin.provider_id, created=twin.created)
            self._cluster.put(claim)

    def _set_policies(self, change: changes.SetPolicies) -> None:
        roles = Roles(change, self._given, self._script.shapes)
        wanted = {fact.uid: fact for fact in roles.drainlogs_policies()}
        for uid, fact in self._policies.items():
            if uid not in wanted:
                self._cluster.remove(fact)
        for uid, fact in wanted.items():
            if fact != self._policies.get(uid):
                self._cluster.put(fact)
        self._policies = wanted
        self._karpenter.set_lifetimes(roles.karpenters_lifetimes())
        self._karpenter.set_pools(roles.karpenters_pools(self._prices))

    def _twin_node(self, recorded: NodeFact) -> NodeFact | None:
        """For a node that a policy launched, the one of the same pool that the simulation launched nearest in time."""
        nodes, governing = self._cluster.of(NodeFact), self._cluster.policies.governing
        if recorded.uid not in self._script.launched:
            return nodes.get(recorded.uid)
        if recorded.uid not in self._node_twins:
            taken, pool = set(self._node_twins.values()), governing(recorded.labels).uid
            launched = (nodes.get(node.uid) for node in self._world.machines.launched.values())
            free = (n for n in launched if n and n.uid not in taken and governing(n.labels).uid == pool)
            twin = min(free, key=lambda n: (abs(n.created - recorded.created), n.name != recorded.name), default=None)
            if twin is None:
                return None
            self._node_twins[recorded.uid] = twin.uid
        return nodes.get(self._node_twins[recorded.uid])

    def _twin_pod(self, recorded: changes.PodRef) -> PodFact | None:
        """The same pod if it is still there; otherwise one of its workload, best on a node of the same name."""
        pods, owners = self._cluster.of(PodFact), self._world.owners
        same = pods.get(self._pod_twins.get(recorded.uid, changes.carried(recorded)))
        if same and same.active:
            return same
        workload = owners.workloads.get(owners.aliases.get(recorded.workload, recorded.workload))
        siblings = (pod for pod in workload.pods.values() if pod.active and pod.node) if workload else ()
        twin = min(siblings, key=lambda pod: (pod.name != recorded.name, pod.node != recorded.node), default=None)
        if twin:
            self._pod_twins[recorded.uid] = twin.uid
        return twin


def _edited(node: NodeFact, old: NodeFact, new: NodeFact) -> NodeFact:
    """The node, with the difference between `old` and `new` made to it."""
    conditions = node.conditions
    for condition in old.conditions:
        if all(condition.type != kept.type for kept in new.conditions):
            conditions = with_condition(conditions, replace(condition, status=""))
    for condition in new.conditions:
        if condition not in old.conditions:
            conditions = with_condition(conditions, condition)
    taints = [taint for taint in node.taints if taint in new.taints or taint not in old.taints]
    taints += [taint for taint in new.taints if taint not in old.taints and taint not in taints]
    plain = ("deleted", "finalizers", "unschedulable", "allocatable", "kubelet_version", "provider_id")
    return replace(
        node,
        labels=_patched(node.labels, old.labels, new.labels),
        annotations=_patched(node.annotations, old.annotations, new.annotations),
        taints=tuple(taints),
        conditions=conditions,
        **{name: getattr(new, name) for name in plain if getattr(old, name) != getattr(new, name)},
    )


def _patched(entries: Mapping[str, str], old: Mapping[str, str], new: Mapping[str, str]) -> dict[str, str]:
    kept = {key: value for key, value in entries.items() if key in new or key not in old}
    return kept | {key: value for key, value in new.items() if old.get(key) != value}
