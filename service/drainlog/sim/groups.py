"""The simulated groups of machines, which stand in for MachineDeployments and Auto Scaling groups."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import partial

from msgspec.structs import replace

from drainlog.manifests.values import duration, finite
from drainlog.model import names
from drainlog.model.facts import Fact, NodeFact, PolicyFact
from drainlog.model.policy import Offering
from drainlog.model.units import SECOND, Duration, Instant, format_price
from drainlog.rules.placement.launchable import like_for_like, twin_of
from drainlog.sim.cluster import Cluster
from drainlog.sim.machines import Machines
from drainlog.sim.pdbs import Pdbs
from drainlog.sim.scenario import GroupSpec
from drainlog.state.records import Node

DRAIN_INTERVAL: Duration = 20 * SECOND  # between Cluster API's rounds of evictions


@dataclass(eq=False)
class MachineGroup:
    spec: GroupSpec
    model: NodeFact  # its first node, as that was when it joined
    size: int = 0
    machines: dict[str, "Machine"] = field(default_factory=dict)  # those that count towards the size, by node UID

    @property
    def full(self) -> bool:
        return self.spec.maximum is not None and self.size >= self.spec.maximum


@dataclass(eq=False)
class Machine:
    group: MachineGroup
    node: NodeFact  # as it was born
    asked_at: Instant = 0
    going: bool = False


class Groups:
    """Keeps each group at its size. A node that others add or delete makes its group larger or smaller."""

    def __init__(self, cluster: Cluster, machines: Machines, pdbs: Pdbs) -> None:
        self._cluster, self._machines, self._pdbs = cluster, machines, pdbs
        self.specs: tuple[GroupSpec, ...] = ()
        self.by_name: dict[str, MachineGroup] = {}
        self._by_uid: dict[str, Machine] = {}
        self._outside: dict[str, NodeFact] = {}  # nodes in no group, by UID
        self._to_file: dict[str, NodeFact] = {}
        self._short: dict[MachineGroup, None] = {}
        self._start = cluster.clock.now
        cluster.watchers.append(self._observe)

    def _observe(self, old: Fact | None, new: Fact | None) -> None:
        if isinstance(new, NodeFact) and new.uid not in self._by_uid:
            self._outside[new.uid] = self._to_file[new.uid] = new
        elif isinstance(old, NodeFact) and new is None:
            self._outside.pop(old.uid, None)
            self._to_file.pop(old.uid, None)
            if machine := self._by_uid.get(old.uid):
                self._forget(machine)
        elif isinstance(new, PolicyFact):
            self._to_file = dict(self._outside)

    def _forget(self, machine: Machine) -> None:
        del self._by_uid[machine.node.uid]
        if machine.group.machines.pop(machine.node.uid, None) and not machine.going:
            machine.group.size -= 1
        machine.going = True
        self._short[machine.group] = None

    def reconcile(self) -> None:
        self._file()
        if self._machines.launch_time is not None:
            short, self._short = self._short, {}
            for group in short:
                while len(group.machines) < group.size and not self.suspended(group):
                    self._boot(group)

    def suspended(self, group: MachineGroup) -> bool:
        after = duration(group.spec.suspended_after)
        return after is not None and self._cluster.clock.now >= self._start + after

    def _file(self) -> None:
        to_file, self._to_file = self._to_file, {}
        for uid, node in to_file.items():
            if spec := self._spec_for(node):
                group = self.by_name.setdefault(spec.name, MachineGroup(spec, node))
                group.machines[uid] = self._by_uid[uid] = Machine(group, node)
                group.size += 1
                del self._outside[uid]

    def _spec_for(self, node: NodeFact) -> GroupSpec | None:
        if self.specs:
            return next((spec for spec in self.specs if spec.match_labels.items() <= node.labels.items()), None)
        policy = self._cluster.policies.governing(node.labels)
        if not policy.settings.grouped:
            return None
        parts = policy.name, node.labels.get(names.INSTANCE_TYPE), node.labels.get(names.ZONE)
        return GroupSpec("/".join(filter(None, parts)))

    def machine_of(self, node_uid: str) -> Machine | None:
        self._file()
        return self._by_uid.get(node_uid)

    def template(self, group: MachineGroup) -> Offering:
        """What its next machine will be. Its owner is taken to have updated it to the policy's `desiredNode`."""
        model = Node(group.model, self._cluster.policies.governing(group.model.labels))
        offering = twin_of(model) or like_for_like(model)
        return replace(offering, labels=offering.labels | group.spec.template_labels)

    def with_room(self) -> Iterator[MachineGroup]:
        return (group for group in self.by_name.values() if not (group.full or self.suspended(group)))

    def grow(self, group: MachineGroup, key: str = "") -> Machine:
        group.size += 1
        return self._boot(group, key)

    def _boot(self, group: MachineGroup, key: str = "") -> Machine:
        cluster, offering = self._cluster, self.template(group)
        stem = cluster.policies.governing(group.model.labels).name or "node"
        node = self._machines.blueprint(offering, cluster.new_name(NodeFact, stem))
        if names.HOURLY_PRICE in group.model.annotations and offering.price is not None:
            node = replace(node, annotations={names.HOURLY_PRICE: format_price(offering.price)})
        machine = group.machines[node.uid] = self._by_uid[node.uid] = Machine(group, node, cluster.clock.now)
        self._machines.launch(key or node.name, node)
        return machine

    def remove(self, machine: Machine, shrink: bool) -> None:
        """Removes a machine that is not going yet. Unless the group shrinks, it is replaced once it has gone."""
        group, machine.going = machine.group, True
        if shrink and group.size > group.spec.minimum:
            group.size -= 1
            del group.machines[machine.node.uid]
        self._stop(machine)

    def _stop(self, machine: Machine) -> None:
        if delay := finite(machine.group.spec.terminate_time):
            self._cluster.clock.after(delay, partial(self._switch_off, machine))
        else:
            self._switch_off(machine)

    def _switch_off(self, machine: Machine) -> None:
        if self._by_uid.get(machine.node.uid) is not machine:
            return
        if node := self._cluster.of(NodeFact).get(machine.node.uid):
            self._machines.terminate(node)
        else:
            self._machines.booting = {k: n for k, n in self._machines.booting.items() if n is not machine.node}
            self._forget(machine)

    def delete(self, machine: Machine) -> None:
        """Deletes a machine as someone else would. Cluster API cordons and drains its node first."""
        if machine.going:
            return
        machine.going, node = True, self._cluster.of(NodeFact)[machine.node.uid]
        provider = self._cluster.policies.governing(node.labels).settings.provider
        if provider and provider.capabilities.drainer:
            self._cluster.put(replace(node, unschedulable=True))
            self._drain(machine)
        else:
            self._stop(machine)

    def _drain(self, machine: Machine) -> None:
        if self._by_uid.get(machine.node.uid) is not machine:
            return
        pods = [pod for pod in self._cluster.pods_on(machine.node.name) if not (pod.daemon or pod.mirror)]
        for pod in pods:
            if pod.deleted is None:
                self._pdbs.evict(pod)
        if pods:
            self._cluster.clock.after(DRAIN_INTERVAL, partial(self._drain, machine))
        else:
            self._stop(machine)
