"""Karpenter's expiry, beside its consolidation. Unlike drainlog's, it keeps to no budget and makes no room first."""

from functools import partial

from drainlog.model import names
from drainlog.model.facts import Fact, NodeClaimFact, NodeFact
from drainlog.model.policy import Reason
from drainlog.model.units import Duration
from drainlog.sim.karpenter.commands import Command
from drainlog.sim.karpenter.consolidation import Consolidator
from drainlog.sim.world import World


class Karpenter(Consolidator):
    def __init__(self, world: World) -> None:
        super().__init__(world)
        self._lifetimes: dict[str, Duration] = {}  # by NodePool
        world.cluster.watchers.append(self._node_changed)

    def set_lifetimes(self, lifetimes: dict[str, Duration]) -> None:
        self._lifetimes = lifetimes
        for node in self._cluster.of(NodeFact).values():
            self._await_expiry(node)

    def _node_changed(self, old: Fact | None, new: Fact | None) -> None:
        if isinstance(new, NodeFact) and not (isinstance(old, NodeFact) and old.labels == new.labels):
            self._await_expiry(new)
        elif isinstance(new, NodeClaimFact) and old is None and (node := self._cluster.named(NodeFact, new.node)):
            self._await_expiry(node)

    def _time_left(self, node: NodeFact) -> Duration | None:
        lifetime = self._lifetimes.get(node.labels.get(names.NODE_POOL, ""))
        born = min([node.created, *(claim.created for claim in self._cluster.claims_of(node))])
        return None if lifetime is None else max(0, born + lifetime - self._world.clock.api_now)

    def _await_expiry(self, node: NodeFact) -> None:
        if (left := self._time_left(node)) is not None:
            self._world.clock.after(left, partial(self._expire, node.uid))

    def _expire(self, uid: str) -> None:
        node = self._cluster.of(NodeFact).get(uid)
        if node and node.deleted is None and self._time_left(node) == 0:
            self._run(self._carry_out(Command((node.name,), Reason.EXPIRED, None)))
