"""The simulated provider."""

from msgspec.structs import replace

from drainlog.model import names
from drainlog.model.facts import CsiNodeFact, KubeEventFact, NodeClaimFact, NodeFact
from drainlog.model.policy import Offering
from drainlog.model.units import SECOND, Duration
from drainlog.scheduling.new_nodes import node_from
from drainlog.sim.cluster import Cluster
from drainlog.sim.scenario import SoldOut

_REFUSAL_TIME: Duration = 2 * SECOND


class Machines:
    def __init__(self, cluster: Cluster, launch_time: Duration | None) -> None:
        self._cluster = cluster
        self.launch_time = launch_time  # None: launches fail
        self.sold_out: tuple[SoldOut, ...] = ()
        self.launched: dict[str, NodeFact] = {}  # by key, as it was asked for
        self.booting: dict[str, NodeFact] = {}  # by key

    def blueprint(self, offering: Offering, name: str) -> NodeFact:
        """The node that the offering would give."""
        cluster = self._cluster
        node = node_from(offering, name, cluster.clock.api_now, cluster.snapshot.zone_labels(offering.zone))
        desired = cluster.policies.governing(node.labels).settings.desired_node
        return replace(
            node,
            uid=f"sim-node-{name}",
            provider_id=f"sim://{name}",
            kubelet_version=desired.kubelet_version if desired else "",
        )

    def in_stock(self, offering: Offering) -> bool:
        return not any(
            sold.instance_type == offering.instance_type
            and sold.zone in ("", offering.zone)
            and sold.capacity_type in ("", offering.capacity_type)
            for sold in self.sold_out
        )

    def fail(self, key: str) -> None:
        """Does as Karpenter does when the cloud has no such machine: it deletes the claim, and an Event says why."""
        cluster = self._cluster
        claim = NodeClaimFact(f"sim-claim-{key}", key, cluster.clock.api_now, labels={names.LAUNCH: key})
        if claim.uid in cluster.of(NodeClaimFact):
            return

        def give_up() -> None:
            said = names.NO_CAPACITY_EVENT, "the scenario has it sold out", cluster.clock.api_now
            cluster.put(KubeEventFact(f"sim-event-{key}", key, "NodeClaim", claim.uid, names.KARPENTER, *said))
            if current := cluster.of(NodeClaimFact).get(claim.uid):
                cluster.remove(current)

        cluster.put(claim)
        cluster.clock.after(_REFUSAL_TIME, give_up)

    def launch(self, key: str, node: NodeFact) -> None:
        assert self.launch_time is not None
        self.launched[key] = self.booting[key] = node
        self._cluster.clock.after(self.launch_time, lambda: self._register(key))

    def _register(self, key: str) -> None:
        cluster = self._cluster
        if (node := self.booting.pop(key, None)) and cluster.named(NodeFact, node.name) is None:
            if limits := cluster.snapshot.attach_limits_like(node):
                cluster.put(CsiNodeFact(f"sim-csinode-{node.name}", node.name, limits))
            cluster.put(
                cluster.conditioned(replace(node, created=cluster.clock.api_now, conditions=()), "Ready", "True")
            )

    def discard(self, key: str) -> None:
        self.booting.pop(key, None)
        if key in self.launched and (node := self._cluster.of(NodeFact).get(self.launched[key].uid)):
            self.terminate(node)

    def terminate(self, node: NodeFact) -> None:
        self._cluster.remove(node)
        for claim in self._cluster.claims_of(node):
            self._cluster.remove(claim)
