"""States a pool's problem in sums: the room of nodes that are alike is added up, and pods flow like a liquid.

It is small whatever the pool's size, and only says which nodes are likely to be spare. Placing their pods tells.
"""

from collections import defaultdict
from collections.abc import Hashable, Iterable
from functools import cache

from msgspec.structs import replace

from drainlog.model import names
from drainlog.model.facts import NodeFact, PodFact
from drainlog.model.units import Resources
from drainlog.planner.offers import Offer, room_on
from drainlog.planner.pool import Pool, keeps_its_zone, kind_of
from drainlog.planner.solver import Amounts, Load, Problem, Room
from drainlog.rules.placement.launches import MAX_REPLACEMENTS
from drainlog.scheduling.shapes import shape_key

WHOLE_NODES = 150  # in a larger pool, rounding a few costs little
STRETCH = 0.15  # by how much a node's arrivals may differ from the mean pod, at a slack of 1
_SHARED = ("cpu", "memory")
_LARGE_PERCENTILES = (100, 90, 70)
_OF_ONE_NODE = ("resources", "host-port", "attach-limit", "nominated")  # refusals that say nothing of its like


class Sums:
    def __init__(self, pool: Pool) -> None:
        self._pool, self._snapshot = pool, pool.plan.snapshot
        pods = [pod for node in pool.nodes for pod in node.pods]
        self._mean = {name: sum(n.size[name] for n in pool.nodes) / (len(pods) or 1) for name in (*_SHARED, "pods")}
        # A large pod needs its room in one piece, so room and pods are also counted in pieces of a few large sizes.
        sizes = {name: sorted(pod.needs.requests.get(name, 0) for pod in pods) or [0] for name in _SHARED}
        large = (
            (name, each[(len(each) - 1) * rank // 100]) for name, each in sizes.items() for rank in _LARGE_PERCENTILES
        )
        self._pieces = {f"{name}/{size}": (name, size) for name, size in large if size}

        bins = defaultdict[tuple[Hashable, bool], tuple[list[NodeFact], list[int]]](lambda: ([], []))
        for node in pool.homes:
            bins[pool.plan.ranking.class_of(node), pool.has(node)][0].append(node)
        for index, offer in enumerate(pool.offers):
            bins[pool.plan.ranking.class_of(offer.sample), True][1].append(index)
        self._bins = list(bins.values())
        self._samples = [nodes[0] if nodes else pool.offers[machines[0]].sample for nodes, machines in self._bins]
        self._takers: dict[Hashable, tuple[int, ...]] = {}
        self._own = [index for index, (_, own) in enumerate(bins) if own]
        self._free = {node.name: room_on(self._snapshot, node) for node in pool.homes}
        self._loads = self._loads_of_nodes()

    def problem(self, slack: float, offers: Iterable[Offer]) -> Problem:
        """`slack` is the mean pods' worth that stays unused on each node. With none, this relaxes the true problem."""
        pool, wanted = self._pool, {id(offer) for offer in offers}
        resources = {name for load in self._loads for name in load.size}
        rooms = []
        for index, (nodes, machines) in enumerate(self._bins):
            usable = {node.name: self._usable(self._free[node.name], slack) for node in nodes}
            total = {name: sum(each.get(name, 0) for each in usable.values()) for name in sorted(resources)}
            parts = {pool.index[name]: room for name, room in usable.items() if name in pool.index}
            more = {n: self._usable(pool.offers[n].room, slack) for n in machines if id(pool.offers[n]) in wanted}
            rooms.append(Room([index], total, parts, more))
        prices, most = pool.prices(pool.offers), max(len(pool.nodes), MAX_REPLACEMENTS)
        rooms.append(pool.headroom(self._own, {n: o for n, o in enumerate(pool.offers) if id(o) in wanted}))
        return Problem(pool.gains, prices, most, most, self._loads, rooms, whole_nodes=len(pool.nodes) <= WHOLE_NODES)

    def _usable(self, free: Resources, slack: float) -> Amounts:
        """Counts each of CPU, memory and places for pods only as far as the other two can serve it."""
        if not free.get("pods"):
            return {}
        usable: dict[str, float] = {**free, **self._in_pieces(free)}
        if slack:
            pods = {name: free.get(name, 0) / mean for name, mean in self._mean.items() if mean}
            most = min(pods.values(), default=0) * (1 + STRETCH / slack)
            for name, count in pods.items():
                usable[name] = max(0, min(count, most) - (slack if name in _SHARED else 0)) * self._mean[name]
        return usable

    def _in_pieces(self, amounts: Resources) -> Resources:
        return {piece: amounts.get(name, 0) // size for piece, (name, size) in self._pieces.items()}

    def _loads_of_nodes(self) -> list[Load]:
        @cache
        def in_zone(bins: tuple[int, ...], zone: str | None) -> tuple[int, ...]:
            return tuple(each for each in bins if self._samples[each].labels.get(names.ZONE) == zone) or bins

        units = defaultdict[tuple[tuple[int, ...], str], dict[int, int]](dict)  # by bins and resource, then node
        known: dict[Hashable, list[tuple[dict[int, int], int]]] = {}  # what one such pod adds to which of those
        for index, node in enumerate(self._pool.nodes):
            self._pool.plan.pause()
            zone = node.fact.labels.get(names.ZONE)
            for pod in node.pods:
                if (parts := known.get(key := (zone, kind_of(pod)))) is None:
                    bins = in_zone(self._bins_for(pod), zone) if keeps_its_zone(pod) else self._bins_for(pod)
                    size = {"pods": 1, **pod.needs.requests, **self._in_pieces(pod.needs.requests)}
                    parts = known[key] = [(units[bins, name], amount) for name, amount in size.items() if amount]
                for by_node, amount in parts:
                    by_node[index] = by_node.get(index, 0) + amount
        loads = []
        for (bins, resource), amounts_by_node in units.items():
            unit = max(amounts_by_node.values())  # so that the solver sees numbers of one order
            loads.append(Load({resource: unit}, {n: amount / unit for n, amount in amounts_by_node.items()}, bins))
        return loads

    def _bins_for(self, pod: PodFact) -> tuple[int, ...]:
        """Gives the bins whose labels and taints take the pod. Few pods differ in that."""
        needs = pod.needs
        claims = needs.claims and (pod.namespace, needs.claims)
        if (key := (shape_key(needs), claims, needs.unmodelled, needs.scheduler, needs.pinned)) not in self._takers:
            alone = replace(pod, needs=replace(needs, requests={}, spread=(), affinity=(), anti_affinity=()))
            filters = self._snapshot.filter_for(alone)
            refusals = enumerate(filters.obstacle or filters.local_refusal(sample) for sample in self._samples)
            self._takers[key] = tuple(index for index, why in refusals if not why or why.kind in _OF_ONE_NODE)
        return self._takers[key]
