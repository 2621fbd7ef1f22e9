"""Finds the simulated node or pod that stands for a recorded one, and repeats on it what was done to that."""

from collections.abc import Mapping

from msgspec.structs import replace

from drainlog.model.facts import NodeFact, PodFact
from drainlog.sim.whatif.script import PodRef, carried
from drainlog.sim.world import World
from drainlog.state.objects import with_condition


class Twins:
    def __init__(self, world: World, launched: set[str]) -> None:
        self._world = world
        self._cluster = world.cluster
        self._launched = launched
        self._nodes: dict[str, str] = {}  # the simulated UID by the recorded one, like the next
        self._pods: dict[str, str] = {}

    def node(self, recorded: NodeFact) -> NodeFact | None:
        """For a node that a policy launched, the one of the same pool that the simulation launched nearest in time."""
        nodes, governing = self._cluster.of(NodeFact), self._cluster.policies.governing
        if recorded.uid not in self._launched:
            return nodes.get(recorded.uid)
        if recorded.uid not in self._nodes:
            taken, pool = set(self._nodes.values()), governing(recorded.labels).uid
            launched = (nodes.get(node.uid) for node in self._world.machines.launched.values())
            free = (n for n in launched if n and n.uid not in taken and governing(n.labels).uid == pool)
            twin = min(free, key=lambda n: (abs(n.created - recorded.created), n.name != recorded.name), default=None)
            if twin is None:
                return None
            self._nodes[recorded.uid] = twin.uid
        return nodes.get(self._nodes[recorded.uid])

    def pod(self, recorded: PodRef) -> PodFact | None:
        """The same pod if it is still there; otherwise one of its workload, best on a node of the same name."""
        pods, owners = self._cluster.of(PodFact), self._world.owners
        same = pods.get(self._pods.get(recorded.uid, carried(recorded)))
        if same and same.active:
            return same
        workload = owners.workloads.get(owners.aliases.get(recorded.workload, recorded.workload))
        siblings = (pod for pod in workload.pods.values() if pod.active and pod.node) if workload else ()
        twin = min(siblings, key=lambda pod: (pod.name != recorded.name, pod.node != recorded.node), default=None)
        if twin:
            self._pods[recorded.uid] = twin.uid
        return twin


def edited(node: NodeFact, old: NodeFact, new: NodeFact) -> NodeFact:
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
