"""Gives pods that fit nowhere a node of the cheapest offering that takes them, or of a group that has room."""

from msgspec.structs import replace

from drainlog.model import names
from drainlog.model.facts import Fact, NodeFact, PodFact, PolicyFact
from drainlog.model.policy import Offering
from drainlog.model.units import format_price
from drainlog.rules.placement.launchable import offerings_of
from drainlog.sim.cluster import Cluster
from drainlog.sim.groups import Groups, MachineGroup
from drainlog.sim.machines import Machines
from drainlog.sim.scheduler import Scheduler
from drainlog.state.policies import Policy

MAX_NODES = 5000  # as many as Kubernetes supports; it launches none past that


class Autoscaler:
    def __init__(self, cluster: Cluster, scheduler: Scheduler, machines: Machines, groups: Groups) -> None:
        self._groups = groups
        self._cluster = cluster
        self._scheduler = scheduler
        self._machines = machines
        self.launches = 0
        self.stand_ins: list[Offering] = []  # for nodes whose policy has no offerings, or that have no policy
        self._promised: dict[str, str] = {}  # by pod UID: a booting node's name, or "" if no offering takes it
        cluster.watchers.append(self._observe)

    def _observe(self, old: Fact | None, new: Fact | None) -> None:
        if isinstance(new or old, PolicyFact | NodeFact):
            self._promised = {uid: node for uid, node in self._promised.items() if node}

    def reconcile(self) -> None:
        waiting = self._scheduler.unschedulable
        if not waiting or self._machines.launch_time is None:
            return
        cluster, booting = self._cluster, {node.name: node for node in self._machines.booting.values()}
        self._promised = {uid: to for uid, to in self._promised.items() if uid in waiting and (not to or to in booting)}
        if len(self._promised) == len(waiting):
            return
        # The snapshot is lent the nodes that are still to come, so that pods can be judged against them.
        with cluster.snapshot.trial():
            for coming in booting.values():
                self._lend(coming)
            pods = cluster.of(PodFact)
            for uid, to in self._promised.items():
                if to:
                    self._place(pods[uid], to)
            for pod in [pods[uid] for uid in waiting if uid not in self._promised]:
                judge = cluster.snapshot.filter_for(pod, lenient=True)
                node = next((node for node in booting.values() if judge.refusal(node) is None), None)
                if node is None and len(cluster.snapshot.nodes) < MAX_NODES and (node := self._launch_for(pod)):
                    booting[node.name] = node
                    self._lend(node)
                self._promised[pod.uid] = node.name if node else ""
                if node:
                    self._place(pod, node.name)

    def _launch_for(self, pod: PodFact) -> NodeFact | None:
        cluster, machines = self._cluster, self._machines
        if pod.daemon or "schedulingGates" in pod.needs.unmodelled:
            return None
        offers: list[tuple[Offering, Policy, MachineGroup | None]] = [
            (self._groups.template(group), cluster.policies.governing(group.model.labels), group)
            for group in self._groups.with_room()
        ]
        ungrouped = (policy for policy in cluster.policies.by_uid.values() if not policy.settings.grouped)
        offers += [(offering, policy, None) for policy in ungrouped for offering in offerings_of(policy)]
        offers += [
            (offering, policy, None)
            for offering in self.stand_ins
            if not (policy := cluster.policies.governing(offering.labels)).settings.offerings
        ]
        for offering, policy, group in sorted(offers, key=lambda offer: (offer[0].price is None, offer[0].price or 0)):
            if not machines.in_stock(offering):
                continue
            with cluster.snapshot.trial():
                self._lend(trial := machines.blueprint(offering, "(trial)"))
                refusal = cluster.snapshot.filter_for(pod, lenient=True).refusal(trial)
            if refusal is None:
                self.launches += 1
                if group:
                    return self._groups.grow(group).node
                node = machines.blueprint(offering, cluster.new_name(NodeFact, f"{policy.name or 'node'}-auto"))
                if not policy.settings.offerings and offering.price is not None:
                    node = replace(node, annotations={names.HOURLY_PRICE: format_price(offering.price)})
                machines.launch(node.name, node)
                return node
        return None

    def _lend(self, node: NodeFact) -> None:
        snapshot = self._cluster.snapshot
        snapshot.add(node)
        for d in snapshot.daemons_for(node):
            pod = PodFact(f"{d.uid}/{node.name}", d.name, d.namespace, node.created, labels=d.labels, needs=d.needs)
            self._place(pod, node.name)

    def _place(self, pod: PodFact, node: str) -> None:
        self._cluster.snapshot.add(replace(pod, uid=f"promised/{pod.uid}", node=node))
