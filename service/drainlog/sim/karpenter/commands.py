"""Finds Karpenter's next command: empty nodes, else the most candidates that can go together, else a single one.

It leaves out the pools' weights and limits, preferences, and spot-for-spot exchanges, which are off by default.
"""

from collections import Counter
from collections.abc import Collection, Iterable, Mapping, Sequence
from fractions import Fraction
from typing import NamedTuple

from drainlog.manifests.windows import window_state
from drainlog.model import names
from drainlog.model.facts import NodeFact, PodFact
from drainlog.model.policy import Consolidation, Offering, Reason, Settings
from drainlog.model.units import Instant, Price
from drainlog.planner.cost import ONE, SPOT, disruption_of
from drainlog.rules.pods.protection import do_not_disrupt, exempt_at_start, node_protection
from drainlog.scheduling.new_nodes import add_machine
from drainlog.scheduling.packing import Packer, largest_first
from drainlog.sim.world import World
from drainlog.state.policies import price_of
from drainlog.state.queue import Context

MAX_TOGETHER = 100
_BYTES_LIKE_A_MILLICORE = 2**33 // 1000  # 8 GiB cost about as much as a core


class Pool(NamedTuple):
    """A NodePool that Karpenter consolidates. Its settings' offerings are complete, and are all that it can buy."""

    labels: Mapping[str, str]  # that its nodes have
    settings: Settings

    def has(self, node: NodeFact) -> bool:
        return self.labels.items() <= node.labels.items()


class Candidate(NamedTuple):
    node: NodeFact
    pool: int
    price: Price
    pods: list[PodFact]
    disruption: int

    @property
    def empty(self) -> bool:
        return self.disruption == ONE


class Command(NamedTuple):
    nodes: tuple[str, ...]
    reason: Reason
    offering: Offering | None = None


class Search:
    """One look at the cluster. Afterwards `ctx.wake` is when the same cluster might give another answer."""

    def __init__(self, world: World, pools: Sequence[Pool], pod_events: Mapping[str, Instant], ctx: Context) -> None:
        self._cluster, self._snapshot, self._pools, self._ctx = world.cluster, world.cluster.snapshot, pools, ctx
        nodes = [node for _, node in sorted(self._snapshot.nodes.items())]
        self._pdbs = world.pdbs.index
        self._booting = list(world.machines.booting.values())
        self._leaving = {node.name for node in nodes if node.closed or node.deleted is not None}
        self._staying = [node for node in nodes if node.name not in self._leaving]
        pool_of = {node.name: index for index, pool in enumerate(pools) for node in nodes if pool.has(node)}
        members = [(node, pool_of[node.name]) for node in nodes if node.name in pool_of]
        offerings = [offering for pool in pools for offering in pool.settings.offerings]
        # Karpenter knows every price. Where the log lacks some, sizes rank the machines better than zeros would.
        self._by_size = any(offering.price is None for offering in offerings) or any(
            price_of(node, pools[index].settings) is None for node, index in members
        )
        self._offerings = sorted(offerings, key=self._price)
        self._members = [self._candidate(node, index) for node, index in members]
        self._busy = {
            node.name
            for node, index in members
            if not ctx.reached(pod_events.get(node.name, node.created) + (pools[index].settings.consolidate_after or 0))
        }
        homeless = (pod for name in ("", *sorted(self._leaving)) for pod in self._cluster.pods_on(name))
        self._homeless = largest_first(pod for pod in homeless if pod.reschedulable)
        self._candidates = self._eligible()

    def next_command(self) -> Command | None:
        if empty := self._within_budgets((each for each in self._candidates if each.empty), Reason.EMPTY):
            return Command(_names(empty), Reason.EMPTY)
        underused = self._underused()
        first = self._within_budgets(underused, Reason.UNDERUTILIZED)[:MAX_TOGETHER]
        best, low, high = None, 2, len(first)
        while low <= high:
            middle = (low + high) // 2
            if command := self._try(first[:middle]):
                best, low = command, middle + 1
            else:
                high = middle - 1
        open_pools = self._allowed(Reason.UNDERUTILIZED)
        return best or next(filter(None, (self._try([each]) for each in underused if open_pools[each.pool] > 0)), None)

    def validated(self, command: Command) -> Command | None:
        """What is left of an earlier command. Empty nodes go each for itself, and others all or none."""
        empty = command.reason is Reason.EMPTY
        still = [each for each in self._candidates if each.empty] if empty else self._underused()
        going = self._within_budgets((each for each in still if each.node.name in command.nodes), command.reason)
        if empty:
            return Command(_names(going), Reason.EMPTY) if going else None
        return command if len(going) == len(command.nodes) and self._try(going) == command else None

    def _price(self, offering: Offering) -> Price:
        return _size(offering.allocatable) if self._by_size else offering.price or 0

    def _candidate(self, node: NodeFact, pool: int) -> Candidate:
        pods = [pod for pod in self._cluster.pods_on(node.name) if pod.reschedulable]
        price = _size(node.allocatable) if self._by_size else price_of(node, self._pools[pool].settings) or 0
        return Candidate(node, pool, price, pods, ONE + sum(map(disruption_of, pods)))

    def _eligible(self) -> list[Candidate]:
        """Lists the nodes that nothing protects, the dearest for its disruption first."""
        with self._snapshot.trial():
            nominated = set(self._place_homeless(()).values())
        closed = self._leaving | self._busy | nominated
        free = [
            each
            for each in self._members
            if each.node.name not in closed and self._pools[each.pool].settings.consolidate_after is not None
            if not each.node.starting_up and not node_protection(each.node)
            if not any(self._blocks(pod) for pod in self._cluster.pods_on(each.node.name))
        ]
        return sorted(free, key=lambda each: Fraction(-each.price, each.disruption))

    def _blocks(self, pod: PodFact) -> bool:
        if not pod.active:
            return False
        if do_not_disrupt(pod, self._ctx):
            return True
        own = [] if pod.tolerates_drain else self._pdbs.selecting(pod)
        return len(own) > 1 or (bool(own) and own[0].allowed <= 0 and not exempt_at_start(pod, own))

    def _underused(self) -> list[Candidate]:
        return [
            each
            for each in self._candidates
            if not each.empty and self._pools[each.pool].settings.consolidation_policy is not Consolidation.WHEN_EMPTY
        ]

    def _allowed(self, reason: Reason) -> dict[int, int]:
        """How many more nodes of each pool may be disrupted."""
        sizes = Counter(each.pool for each in self._members)
        out = Counter(each.pool for each in self._members if each.node.name in self._leaving or not each.node.ready)
        allowed = {}
        for index, size in sizes.items():
            limits = [size]
            for budget in self._pools[index].settings.budgets:
                active, until = window_state(budget.window, self._ctx.now) if budget.window else (True, None)
                if until is not None:
                    self._ctx.reached(until)
                if active and budget.covers(reason):
                    limits.append(budget.nodes.of(size))
            allowed[index] = min(limits) - out[index]
        return allowed

    def _within_budgets(self, candidates: Iterable[Candidate], reason: Reason) -> list[Candidate]:
        allowed, taken = self._allowed(reason), []
        for each in candidates:
            if allowed[each.pool] > 0:
                allowed[each.pool] -= 1
                taken.append(each)
        return taken

    def _place_homeless(self, gone: Collection[str]) -> dict[str, str]:
        """Gives room to pending pods and those of leaving nodes. They may use any node, even one that still boots."""
        if not self._homeless:
            return {}
        for pod in self._homeless:
            self._snapshot.remove(pod)
        homes = [node for node in self._staying if node.name not in gone] + self._add_booting()
        return Packer(self._snapshot, homes).pack(self._homeless).placed

    def _add_booting(self) -> list[NodeFact]:
        return [
            self._snapshot.nodes.get(node.name) or add_machine(self._snapshot, _shape(node), node.name)
            for node in self._booting
        ]

    def _try(self, going: Sequence[Candidate]) -> Command | None:
        snapshot, gone = self._snapshot, _names(going)
        pods = largest_first(pod for each in going for pod in each.pods)
        with snapshot.trial():
            for pod in pods:
                snapshot.remove(pod)
            placed = self._place_homeless(gone)
            quiet = [node for node in self._staying if node.name not in self._busy and node.name not in gone]
            left = Packer(snapshot, quiet).pack(pods).left
            if left and self._booting and Packer(snapshot, self._add_booting()).pack(left).placed:
                return None  # it counts on no node that is not yet initialized
            left += [pod for pod in self._homeless if pod.node and pod.uid not in placed]
            offering = self._replacement(left, going) if left else None
        if left and offering is None:
            return None
        return Command(gone, Reason.UNDERUTILIZED, offering) if self._balanced(going, offering) else None

    def _replacement(self, pods: list[PodFact], going: Sequence[Candidate]) -> Offering | None:
        """The cheapest machine that takes all these pods, if it is worth having."""
        snapshot, ceiling = self._snapshot, sum(each.price for each in going)
        needed = {name: sum(pod.needs.requests.get(name, 0) for pod in pods) for name in ("cpu", "memory")}
        all_spot = all(each.node.labels.get(names.CAPACITY_TYPE) == SPOT for each in going)
        for offering in self._offerings:
            if (price := self._price(offering)) >= ceiling:
                break
            if any(offering.allocatable.get(name, 0) < amount for name, amount in needed.items()):
                continue
            with snapshot.trial():
                if Packer(snapshot, [add_machine(snapshot, offering, "(new)")]).pack(pods, all_or_none=True).left:
                    continue
            alike = (each for each in going if each.node.labels.get(names.INSTANCE_TYPE) == offering.instance_type)
            could_stay = len(going) > 1 and any(each.price <= price for each in alike)
            return None if could_stay or (all_spot and offering.capacity_type == SPOT) else offering
        return None

    def _balanced(self, going: Sequence[Candidate], offering: Offering | None) -> bool:
        """Whether each Balanced pool saves a share of its price that is at least half its share of the disruption."""
        price = sum(each.price for each in going)
        saved = 1 - Fraction(self._price(offering), price) if offering else Fraction(1)
        for index in {each.pool for each in going}:
            if self._pools[index].settings.consolidation_policy is Consolidation.BALANCED:
                own, pool = ([each for each in nodes if each.pool == index] for nodes in (going, self._members))
                pain = Fraction(sum(each.disruption for each in own), sum(each.disruption for each in pool))
                if 2 * saved * sum(each.price for each in own) < pain * sum(each.price for each in pool):
                    return False
        return True


def _shape(node: NodeFact) -> Offering:
    return Offering("", node.allocatable, capacity_type="", labels=node.labels, taints=node.taints)


def _names(candidates: Iterable[Candidate]) -> tuple[str, ...]:
    return tuple(sorted(each.node.name for each in candidates))


def _size(allocatable: Mapping[str, int]) -> Price:
    return allocatable.get("cpu", 0) + allocatable.get("memory", 0) // _BYTES_LIKE_A_MILLICORE
