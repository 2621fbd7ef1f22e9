"""Karpenter's loop: it looks for a command, checks it again after a wait, and looks on while that is carried out."""

from collections.abc import Iterator, Sequence
from functools import partial

from msgspec.structs import replace

from drainlog.model import names
from drainlog.model.facts import Fact, KubeEventFact, NodeClaimFact, NodeFact, PodFact, find_condition
from drainlog.model.policy import Reason
from drainlog.model.scheduling import Taint
from drainlog.model.units import SECOND, Duration, Instant
from drainlog.rules.pods.evictions import tier
from drainlog.rules.pods.protection import do_not_disrupt
from drainlog.sim.karpenter.commands import Command, Pool, Search
from drainlog.sim.world import World
from drainlog.state.cluster import STUCK_AFTER
from drainlog.state.queue import Context

IDLE, VALIDATION, POLL = 10 * SECOND, 15 * SECOND, SECOND
_EVENT_LINGERS = 60 * SECOND
_TAINT = Taint(names.KARPENTER_TAINT, "NoSchedule")


class Consolidator:
    """Runs on the world's timers. It enforces no terminationGracePeriod: a simulated drainlog guards its drains."""

    def __init__(self, world: World) -> None:
        self._world, self._cluster = world, world.cluster
        self._pools: Sequence[Pool] = ()
        self._lifetimes: dict[str, Duration] = {}  # by NodePool
        self._running = False
        self._pod_events: dict[str, Instant] = {}  # by node name
        self._searched: tuple[int | None, Instant | None] = None, None  # the version that gave nothing, and until when
        for pod in world.cluster.of(PodFact).values():
            self._observe(None, pod)
        world.cluster.watchers += self._observe, self._node_changed

    def set_pools(self, pools: Sequence[Pool]) -> None:
        self._pools, self._searched = pools, (None, None)
        if pools and not self._running:
            self._running = True
            self._world.clock.after(POLL, partial(self._run, self._loop()))

    def _run(self, task: Iterator[Duration]) -> None:
        """A task yields how long it sleeps."""
        if (delay := next(task, None)) is not None:
            self._world.clock.after(delay, partial(self._run, task))

    def _observe(self, old: Fact | None, new: Fact | None) -> None:
        pod, at = new or old, self._world.clock.now
        if not isinstance(pod, PodFact) or not pod.node or pod.daemon:
            return
        if old is None:  # it may have been there since long before the start
            bound = find_condition(pod.conditions, "PodScheduled")
            at = min(at, (bound and bound.since) or pod.created)
        elif isinstance(old, PodFact) and (old.node, old.active) == (pod.node, pod.active and new is not None):
            return
        self._pod_events[pod.node] = max(at, self._pod_events.get(pod.node, at))

    def _loop(self) -> Iterator[Duration]:
        while self._pools:
            ctx, (version, until) = Context(self._world.clock.now), self._searched
            if version == self._cluster.version and (until is None or ctx.now < until):
                yield IDLE
            elif (found := self._search(ctx).next_command()) is None:
                self._searched = self._cluster.version, ctx.wake
                yield IDLE
            else:
                yield VALIDATION
                if command := self._search(Context(self._world.clock.now)).validated(found):
                    self._run(self._carry_out(command))
                yield POLL
        self._running = False

    def _search(self, ctx: Context) -> Search:
        return Search(self._world, self._pools, self._pod_events, ctx)

    def _carry_out(self, command: Command) -> Iterator[Duration]:
        cluster, machines = self._cluster, self._world.machines
        nodes = [cluster.snapshot.nodes[name] for name in command.nodes]
        for node in nodes:
            cluster.put(replace(node, taints=(*node.taints, _TAINT)))
        if command.offering:
            machine = machines.blueprint(command.offering, cluster.new_name(NodeFact, "replacement"))
            machines.launch(machine.name, machine)
            while machine.name in machines.booting:
                yield POLL
        for node in nodes:
            self._run(self._announced(node, command.reason))

    def _announced(self, node: NodeFact, reason: str) -> Iterator[Duration]:
        """Drains a node under an Event that says why, since a grace period can depend on that."""
        said = "DisruptionTerminating", f"Disrupting Node: {reason}", self._world.clock.api_now
        event = KubeEventFact(self._cluster.new_uid("event"), node.name, "Node", node.uid, names.KARPENTER, *said)
        self._cluster.put(event)
        yield from self._drain(node.uid)
        yield _EVENT_LINGERS
        self._cluster.remove(event)

    def _drain(self, uid: str) -> Iterator[Duration]:
        cluster, clock, began = self._cluster, self._world.clock, self._world.clock.now
        while node := cluster.of(NodeFact).get(uid):
            if node.deleted is None:
                cluster.put(replace(node, deleted=clock.api_now))
            waiting = [
                pod
                for pod in cluster.pods_on(node.name)
                if not (pod.terminal or pod.tolerates_drain)
                and (pod.deleted is None or clock.api_now < pod.deleted + STUCK_AFTER)
            ]
            if not waiting:
                self._world.machines.terminate(node)
                return
            first = min(map(tier, waiting))
            for pod in waiting:
                if pod.active and tier(pod) == first and not do_not_disrupt(pod, Context(clock.now)):
                    self._world.pdbs.evict(pod)
            yield min(IDLE, max(POLL, (clock.now - began) // 4))  # refused evictions back off

    def set_lifetimes(self, lifetimes: dict[str, Duration]) -> None:
        """Unlike drainlog's, its expiry keeps to no budget and makes no room first."""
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
            self._cluster.after(left, node, self._expire)

    def _expire(self, node: NodeFact) -> None:
        if node.deleted is None and self._time_left(node) == 0:
            self._run(self._carry_out(Command((node.name,), Reason.EXPIRED, None)))
