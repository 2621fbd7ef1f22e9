"""The baseline: consolidation one greedy command at a time, the way Karpenter describes its own.

Every 10 s it tries empty nodes, then the longest prefix of its candidates that can go together, then single
nodes. A command places pods first-fit, buys at most one machine, and is checked again after 15 s. It has
`consolidateAfter` (for destinations too), budgets, PDBs and `Balanced`; no soft taint, grace period or back-off.
"""

from collections.abc import Iterator, Sequence
from fractions import Fraction
from typing import NamedTuple

from msgspec.structs import replace

from drainlog.model import names
from drainlog.model.facts import Fact, NodeFact, PdbFact, PodFact
from drainlog.model.policy import Consolidation, Offering
from drainlog.model.scheduling import Taint, selects
from drainlog.model.units import SECOND, Duration, Instant, Price
from drainlog.rules.placement.offerings import offerings_of
from drainlog.scheduling.offerings import add_machine
from drainlog.scheduling.packing import Packer, largest_first
from drainlog.sim.world import World
from drainlog.state.policies import price_of

IDLE, VALIDATION, POLL = 10 * SECOND, 15 * SECOND, SECOND
MAX_TOGETHER = 100
_TAINT = Taint(names.KARPENTER_TAINT, "NoSchedule")


class Candidate(NamedTuple):
    node: NodeFact
    price: Price
    pods: list[PodFact]

    @property
    def disruption(self) -> int:
        return 1 + len(self.pods)


class Command(NamedTuple):
    nodes: tuple[str, ...]
    offering: Offering | None = None


class Greedy:
    """For a world with one policy, whose pods have no priority or deletion cost."""

    def __init__(self, world: World) -> None:
        self.world, self._cluster = world, world.cluster
        [self._policy] = (policy for policy in world.cluster.policies.by_uid.values() if policy.uid)
        self._offerings = sorted(offerings_of(self._policy), key=lambda offering: offering.price or 0)
        self._pod_event: dict[str, Instant] = {}
        self._life, self._wake = self._live(), world.clock.now
        world.cluster.watchers.append(self._observe)

    def advance_to(self, instant: Instant) -> None:
        clock = self.world.clock
        self.world.settle()
        while clock.now < instant:
            if self._wake <= clock.now:
                self._wake = clock.now + next(self._life)
                self.world.settle()
            clock.now = min(at for at in (instant, clock.next_timer, self._wake) if at is not None)
            self.world.settle()

    def _observe(self, old: Fact | None, new: Fact | None) -> None:
        if isinstance(new, PodFact) and new.node and not new.daemon:
            before = (old.node, old.active) if isinstance(old, PodFact) else None
            if before != (new.node, new.active):
                self._pod_event[new.node] = self.world.clock.now

    def _live(self) -> Iterator[Duration]:
        """Yields how long it sleeps."""
        searched = None
        while True:
            view = self._cluster.version, len(self._quiet())
            command = None if view == searched else self._search()
            if command is None:
                searched = view
                yield IDLE
                continue
            yield VALIDATION
            if self._still_holds(command):
                yield from self._carry_out(command)

    def _quiet(self) -> list[NodeFact]:
        since = self.world.clock.now - (self._policy.settings.consolidate_after or 0)
        nodes = sorted(self._cluster.snapshot.nodes.items())
        return [node for name, node in nodes if self._pod_event.get(name, node.created) <= since]

    def _candidate(self, node: NodeFact) -> Candidate:
        pods = [pod for pod in self._cluster.pods_on(node.name) if pod.reschedulable]
        return Candidate(node, price_of(node, self._policy.settings) or 0, pods)

    def _candidates(self) -> list[Candidate]:
        if self._cluster.pods_on("") or self.world.machines.booting:
            return []
        spent = [pdb for pdb in self._cluster.of(PdbFact).values() if pdb.allowed <= 0]
        free = [
            candidate
            for candidate in map(self._candidate, self._quiet())
            if not any(selects(pdb.selector, pod.labels) for pdb in spent for pod in candidate.pods)
        ]
        return sorted(free, key=lambda candidate: Fraction(-candidate.price, candidate.disruption))

    def _search(self) -> Command | None:
        budget = min(budget.nodes.of(len(self._cluster.snapshot.nodes)) for budget in self._policy.settings.budgets)
        candidates = self._candidates()
        if empty := [candidate.node.name for candidate in candidates if not candidate.pods]:
            return Command(tuple(empty[:budget]))
        best, low, high = None, 2, min(budget, len(candidates), MAX_TOGETHER)
        while low <= high:
            middle = (low + high) // 2
            if command := self._simulate(candidates[:middle]):
                best, low = command, middle + 1
            else:
                high = middle - 1
        return best or next(filter(None, (self._simulate([candidate]) for candidate in candidates)), None)

    def _still_holds(self, command: Command) -> bool:
        going = [candidate for candidate in self._candidates() if candidate.node.name in command.nodes]
        if len(going) < len(command.nodes):
            return False
        empty = command.offering is None and not any(candidate.pods for candidate in going)
        return empty or self._simulate(going) == command

    def _simulate(self, going: Sequence[Candidate]) -> Command | None:
        snapshot, gone = self._cluster.snapshot, tuple(sorted(candidate.node.name for candidate in going))
        pods = largest_first(pod for candidate in going for pod in candidate.pods)
        with snapshot.trial():
            for pod in pods:
                snapshot.remove(pod)
            left = Packer(snapshot, [node for node in self._quiet() if node.name not in gone]).pack(pods).left
            offering = self._cheapest(left, going) if left else None
        if left and offering is None:
            return None
        return Command(gone, offering) if self._balanced(going, offering) else None

    def _cheapest(self, pods: list[PodFact], going: Sequence[Candidate]) -> Offering | None:
        snapshot, ceiling = self._cluster.snapshot, sum(candidate.price for candidate in going)
        needed = {name: sum(pod.needs.requests[name] for pod in pods) for name in ("cpu", "memory")}
        for offering in self._offerings:
            if (offering.price or 0) >= ceiling:
                break
            if any(offering.allocatable[name] < amount for name, amount in needed.items()):
                continue
            with snapshot.trial():
                machine = add_machine(snapshot, offering, "(new)")
                if not Packer(snapshot, [machine]).pack(pods, all_or_none=True).left:
                    same = any(c.node.labels[names.INSTANCE_TYPE] == offering.instance_type for c in going)
                    return None if same else offering
        return None

    def _balanced(self, going: Sequence[Candidate], offering: Offering | None) -> bool:
        if self._policy.settings.consolidation_policy is not Consolidation.BALANCED:
            return True
        pool = [self._candidate(node) for node in self._cluster.snapshot.nodes.values()]
        saving = sum(c.price for c in going) - (offering.price or 0 if offering else 0)
        pain = Fraction(sum(c.disruption for c in going), sum(c.disruption for c in pool))
        return 2 * Fraction(saving, sum(c.price for c in pool)) >= pain

    def _carry_out(self, command: Command) -> Iterator[Duration]:
        cluster, machines = self._cluster, self.world.machines
        for name in command.nodes:
            cluster.put(replace(cluster.snapshot.nodes[name], taints=(_TAINT,)))
        if command.offering:
            machine = machines.blueprint(command.offering, cluster.new_name(NodeFact, "replacement"))
            machines.launch(machine.name, machine)
            while machine.name in machines.booting:
                yield POLL
        draining = list(command.nodes)
        while draining:
            for name in list(draining):
                pods = [pod for pod in cluster.pods_on(name) if not pod.daemon]
                for pod in pods:
                    if pod.active:
                        self.world.pdbs.evict(pod)
                if not pods:
                    machines.terminate(cluster.snapshot.nodes[name])
                    draining.remove(name)
            yield POLL
