"""States a small pool's problem pod by pod. Such a tight plan holds only if each pod is steered to its node."""

from collections import Counter, defaultdict
from collections.abc import Hashable, Sequence
from heapq import nlargest

from msgspec.structs import replace

from drainlog.model import names
from drainlog.model.facts import NodeFact, PodFact
from drainlog.planner.cost import Candidate
from drainlog.planner.offers import Offer, room_on
from drainlog.planner.pool import Pool, Proposal, keeps_apart, keeps_its_zone, kind_of
from drainlog.planner.solver import Load, Problem, Room, solve
from drainlog.rules.placement.launches import MAX_REPLACEMENTS

MAX_NODES = 100
MAX_FLOWS = 10_000  # pairs of a kind of pod and a node that takes it
MAX_OUTSIDE = 30  # of other pools' nodes: the roomiest


def propose(pool: Pool, offers: Sequence[Offer]) -> Proposal:
    """Each of `offers` stands for one machine that may be bought."""
    snapshot = pool.plan.snapshot
    free = {node.name: room_on(snapshot, node) for node in pool.homes}
    own = [node for node in pool.homes if pool.has(node)]
    if len(own) > MAX_NODES:
        return Proposal()
    others = nlargest(MAX_OUTSIDE, (n for n in pool.homes if not pool.has(n)), key=lambda n: free[n.name].get("cpu", 0))
    bins = [*(offer.sample for offer in offers), *own, *others]

    kinds = defaultdict[tuple[str | None, Hashable], list[tuple[int, PodFact]]](list)
    for index, node in enumerate(pool.nodes):
        for pod, zone in _zones(pool, node, bins):
            kinds[zone, kind_of(pod)].append((index, pod))
    loads = [_load(pool, pods, zone, bins) for (zone, _), pods in kinds.items()]
    if sum(len(load.bins) for load in loads) > MAX_FLOWS:
        return Proposal()

    apart = {pod.workload: 1 for (_, pod), *_ in kinds.values() if keeps_apart(pod)}
    nothing = {resource: 0 for load in loads for resource in load.size}
    rooms = [Room([n], nothing, {}, {n: offer.room | apart}) for n, offer in enumerate(offers)]
    for index, home in enumerate(bins[len(offers) :], len(offers)):
        room = nothing | free[home.name] | apart
        rooms.append(Room([index], room, {pool.index[home.name]: room} if home.name in pool.index else {}, {}))
    rooms.append(pool.headroom(range(len(offers) + len(own)), dict(enumerate(offers))))
    prices = pool.prices(offers)
    if not (found := solve(Problem(pool.gains, prices, 1, MAX_REPLACEMENTS, loads, rooms, whole_loads=True))):
        return Proposal()

    homes: dict[str, str | int] = {}
    for index, (pods, load) in enumerate(zip(kinds.values(), loads, strict=True)):
        places = (to for to in load.bins for _ in range(found.arrivals[index, to]))
        for (_, pod), to in zip((each for each in pods if each[0] in found.going), places, strict=False):
            homes[pod.uid] = found.machines.index(to) if to in found.machines else bins[to].name
    return pool.proposal(found, offers)._replace(homes=homes)


def _zones(pool: Pool, node: Candidate, bins: Sequence[NodeFact]) -> list[tuple[PodFact, str | None]]:
    """Gives each pod that spreads the zone that it would go to if its node alone went: its own, where it may."""
    snapshot, found = pool.plan.snapshot, list[tuple[PodFact, str | None]]()
    own = node.fact.labels.get(names.ZONE)
    with snapshot.trial():
        for pod in node.pods:
            snapshot.remove(pod)
        for pod in node.pods:
            zone = own if keeps_its_zone(pod) else None
            if zone and pod.needs.spread:
                filters = snapshot.filter_for(pod)
                fitting = (
                    n for n in bins if n is not node.fact and n.name in snapshot.nodes and not filters.refusal(n)
                )
                if not filters.neighbour_refusal(node.fact):
                    snapshot.move(pod, node.name)
                elif home := min(fitting, key=lambda n: n.labels.get(names.ZONE) != own, default=None):
                    snapshot.move(pod, home.name)
                    zone = home.labels.get(names.ZONE)
            found.append((pod, zone))
    return found


def _load(pool: Pool, pods: list[tuple[int, PodFact]], zone: str | None, bins: Sequence[NodeFact]) -> Load:
    (_, pod), snapshot = pods[0], pool.plan.snapshot
    with snapshot.trial():
        snapshot.remove(pod)
        takers = []
        if zone:  # whether its spread allows that is known already
            others = tuple(spread for spread in pod.needs.spread if spread.topology != names.ZONE)
            filters = snapshot.filter_for(replace(pod, needs=replace(pod.needs, spread=others)))
            takers = [to for to, n in enumerate(bins) if n.labels.get(names.ZONE) == zone and not filters.refusal(n)]
        if not takers:
            filters = snapshot.filter_for(pod)
            takers = [to for to, node in enumerate(bins) if not filters.refusal(node)]
    size = {**pod.needs.requests, "pods": 1} | ({pod.workload: 1} if keeps_apart(pod) else {})
    return Load(size, Counter(index for index, _ in pods), takers)
