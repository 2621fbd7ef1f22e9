"""Which machines to launch for the pods that fit nowhere else."""

import re
from bisect import bisect_right
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from heapq import heapify, heappop, heappush
from itertools import accumulate
from typing import NamedTuple, TypeVar

from drainlog.model import names
from drainlog.model.decisions import Blocker, Evidence, Replacement
from drainlog.model.facts import NodeClaimFact, PodFact
from drainlog.model.policy import Offering, Provider
from drainlog.model.units import Resources
from drainlog.rules.placement import reservations
from drainlog.rules.placement.availability import Shortages, unavailable, why_not_launched
from drainlog.rules.placement.launchable import offerings_for, twin_of
from drainlog.rules.placement.reservations import open_drains
from drainlog.rules.reasons.due import waits_its_turn
from drainlog.scheduling.destinations import Destinations
from drainlog.scheduling.followers import within_reach
from drainlog.scheduling.new_nodes import add_machine
from drainlog.scheduling.packing import Packer
from drainlog.scheduling.placing import Packing
from drainlog.scheduling.snapshot import ClusterSnapshot
from drainlog.state.cluster import State
from drainlog.state.node_pods import successor
from drainlog.state.policies import Policy
from drainlog.state.records import Drain, Node

MAX_REPLACEMENTS = 8  # for one drain
MAX_KEY_CHARS = 63
_UID_CHARS = 6
_SIZES = ("cpu", "memory")

T = TypeVar("T")
Launched = tuple[Packing, tuple[Replacement, ...]]


def launch_key(state: State, node: Node, index: int) -> str:
    """Names a replacement with a DNS label. Its UID part tells apart clusters that share a provider, and new logs."""
    uid = re.sub("[^a-z0-9]", "", node.uid.lower())[-_UID_CHARS:] or "0"
    suffix = f"-{state.stored.position + 1}-{index}-{uid}"
    stem = re.sub("[^a-z0-9]+", "-", (node.policy.node_pool or node.policy.name).lower()).strip("-") or "node"
    return stem[: MAX_KEY_CHARS - len(suffix)].rstrip("-") + suffix


def in_flight(state: State) -> list[Replacement]:
    return [
        r for _, drain in open_drains(state) for r in drain.machines.replacements if not state.replacement_ready(r.key)
    ]


def too_many_launches(provider: Provider, flying: int, more: int) -> Blocker | None:
    """Holds back launches beyond the provider's limit. A drain that needs more than the limit by itself goes alone."""
    limit = provider.capabilities.launches_in_flight
    if not (flying and more) or flying + more <= limit:
        return None
    return Blocker("launches-in-flight", figures={"inFlight": flying, "limit": limit})


def requests_for(state: State, drain: Drain, key: str) -> Resources:
    """Adds up the requests of the pods that are expected on a replacement."""
    total: Counter[str] = Counter()
    for move in drain.pods.moves:
        if move.to == key and (pod := state.of(PodFact).get(move.uid)):
            total.update(successor(pod, state.index.workloads).needs.requests, pods=1)
    return dict(sorted(total.items()))


def devices_for(state: State, drain: Drain, key: str) -> list[str]:
    """Lists the extended resources that the pods which are expected on a replacement request."""
    return [resource for resource, amount in requests_for(state, drain, key).items() if amount and "/" in resource]


def lost_launch(state: State, drain: Drain) -> Evidence | None:
    """Finds a replacement whose NodeClaim was deleted, as Karpenter does when the cloud has no such machine."""
    for replacement in drain.machines.replacements:
        if (launch := state.stored.machines.launches.get(replacement.key)) and launch.lost:
            return {"nodeClaim": replacement.key, "message": why_not_launched(state, replacement.key)}
    return None


def pool_usage(state: State, pool: str) -> Counter[str]:
    """Adds up what counts against a NodePool's limits: each machine once, be it a claim, a node or a launch."""
    used: Counter[str] = Counter()
    claims = {c.name: c for c in state.of(NodeClaimFact).values() if c.labels.get(names.NODE_POOL) == pool}
    counted = {name for name, claim in claims.items() if claim.capacity}
    for name in counted:
        used.update(claims[name].capacity, nodes=1)
    for node in state.nodes.values():
        if node.fact.labels.get(names.NODE_POOL) == pool and not (node.claim and node.claim.name in counted):
            used.update(node.fact.allocatable, nodes=1)
    for launch in in_flight(state):
        arrived = launch.key in counted or state.destination(launch.key) in state.nodes
        if launch.offering.labels.get(names.NODE_POOL) == pool and not arrived:
            used.update(launch.offering.allocatable, nodes=1)
    return used


def over_limits(policy: Policy, used: Counter[str], offerings: Sequence[Offering]) -> Blocker | None:
    limits = policy.template.limits if policy.template else {}
    for resource, limit in sorted(limits.items()):
        wanted = sum(1 if resource == "nodes" else o.allocatable.get(resource, 0) for o in offerings)
        if wanted and used[resource] + wanted > limit:
            figures: Evidence = {"resource": resource, "limit": limit, "used": used[resource], "wanted": wanted}
            return Blocker("limits", policy.node_pool, figures=figures)
    return None


def pack_without_launch(state: State, homes: Destinations, pods: list[PodFact]) -> Packing | Blocker:
    """Places all the pods on nodes that exist. The snapshot is left as it was."""

    def pack(pods: list[PodFact]) -> Packing | Blocker:
        with homes.trial():
            packing = homes.pack(pods, all_or_none=True)
            return homes.why_not(packing.left[0]) if packing.left else packing

    return _again_within_reach(state, pods, pack)


def moving_twice(state: State, packing: Packing) -> set[str]:
    """Finds the pods that were placed on nodes which drainlog is to drain as well."""
    homes = ((uid, state.nodes.get(name)) for uid, name in packing.placed.items())
    return {uid for uid, home in homes if home and reservations.to_be_drained(state, home)}


def earlier_replacement(state: State, node: Node) -> Replacement | None:
    """Finds the machine that came for the node's last, cancelled drain, if it still serves."""
    for earlier in node.last_drain.machines.replacements[:1] if node.last_drain else ():
        machine = state.nodes.get(state.destination(earlier.key))
        if machine and state.replacement_ready(earlier.key) and not (waits_its_turn(state, machine) or machine.drain):
            return earlier
    return None


def _again_within_reach(
    state: State, pods: list[PodFact], place: Callable[[list[PodFact]], T | Blocker]
) -> T | Blocker:
    """Tries a second time if pods were placed out of their followers' reach. The first try explains a lack of room."""
    found = place(pods)
    if isinstance(found, Blocker) and (confined := within_reach(state.snapshot, pods)):
        again = place(confined)
        if not isinstance(again, Blocker) or again.kind in ("limits", "sold-out", "static-pool"):
            return again
    return found


class Launcher(NamedTuple):
    """Chooses machines for one node's pods, within what is in stock and what its NodePool's limits leave."""

    state: State
    node: Node
    used: Counter[str]
    short: Shortages
    must_go: bool = False  # pods for which no machine can be found are left out

    def replace_one(self) -> Replacement | Blocker:
        """Gives the node's replacement under `OneForOne`."""
        state, node = self.state, self.node
        if earlier := earlier_replacement(state, node):
            return earlier
        if not (provider := state.provider(node)).can_launch:
            return Blocker("cannot-launch", provider.type)
        if (twin := twin_of(node)) is None:
            return Blocker("no-twin", node.fact.labels.get(names.INSTANCE_TYPE, ""))
        return self._obstacle(twin, ()) or Replacement(launch_key(state, node, 0), twin)

    def launch_for(
        self, homes: Destinations, pods: list[PodFact], given: Sequence[Replacement] = ()
    ) -> Launched | Blocker:
        """Adds machines to those given until all the pods fit. The snapshot is left as it was.

        A node that waits its own turn takes a pod only if no machine can be launched for that pod.
        """

        def attempt(shun: bool) -> Launched | Blocker:
            strict = self._replace(must_go=False)
            found = _again_within_reach(self.state, pods, lambda pods: strict._add(homes, pods, list(given), shun))
            if self.must_go and isinstance(found, Blocker) and found.kind == "no-room":
                return self._add(homes, pods, list(given), shun)
            return found

        found = attempt(shun=False)
        if isinstance(found, Blocker) or not moving_twice(self.state, found[0]):
            return found
        return found if isinstance(once := attempt(shun=True), Blocker) else once

    def _obstacle(self, offering: Offering, chosen: Sequence[Replacement]) -> Blocker | None:
        policy, together = self.node.policy, [*(r.offering for r in chosen), offering]
        return unavailable(self.state, policy, offering, self.short) or over_limits(policy, self.used, together)

    def _add(
        self, homes: Destinations, pods: list[PodFact], chosen: list[Replacement], shun: bool
    ) -> Launched | Blocker:
        state = self.state
        while True:
            # The scheduler prefers an empty machine for any pod, so those that had a place are placed again.
            with homes.trial():
                for each in chosen:
                    if state.replacement_ready(each.key):
                        homes.open(state.nodes[state.destination(each.key)].fact)
                    else:
                        homes.open(add_machine(homes.snapshot, each.offering, each.key))
                placed, left = so_far = homes.pack(pods)
                if shun and (twice := moving_twice(state, so_far)):
                    again = [pod for pod in pods if pod.uid in twice]
                    for pod in again:
                        homes.take_back(pod)
                    placed, left = {uid: to for uid, to in placed.items() if uid not in twice}, again + left
                if not left:
                    return Packing(placed, left), tuple(chosen)
                key, slots = launch_key(state, self.node, len(chosen)), MAX_REPLACEMENTS - len(chosen)
                helped = [pod for pod in left if not homes.snapshot.filter_for(pod).obstacle] if slots else []
                limited = None
                worth_trying = helped and (self.must_go or helped[0] is left[0])
                offerings = list(offerings_for(self.node)) if worth_trying else []
                for offering in _ranked(homes.snapshot, offerings, key, helped, slots):
                    if (obstacle := self._obstacle(offering, chosen)) is None:
                        chosen.append(Replacement(key, offering))
                        break
                    limited = limited or obstacle
                else:
                    return limited or ((so_far, tuple(chosen)) if self.must_go else homes.why_not(left[0]))


def _ranked(
    snapshot: ClusterSnapshot, offerings: Sequence[Offering], key: str, pods: list[PodFact], slots: int
) -> Iterator[Offering]:
    """Gives the offerings that take any of the pods, by the cost of placing all the pods on machines of that type.

    Each is ranked by its size first, and the pods are packed only onto those that then come up.
    """

    def rank(index: int, taken: int, packed: bool) -> tuple[int, bool, list[int], int, int, bool]:
        offering, count = offerings[index], -(-len(pods) // taken)
        size = [count * offering.allocatable.get(resource, 0) for resource in _SIZES]
        # With no price, the smallest is taken for the cheapest.
        cost = size if offering.price is None else [count * offering.price]
        return max(count, slots), offering.price is None, cost, count, index, packed

    sums = {r: list(accumulate(sorted(pod.needs.requests.get(r, 0) for pod in pods))) for r in _SIZES}
    most = (min(bisect_right(sums[r], offering.allocatable.get(r, 0)) for r in _SIZES) for offering in offerings)
    heapify(ranks := [rank(index, taken, False) for index, taken in enumerate(most) if taken])
    while ranks:
        *_, index, packed = heappop(ranks)
        if packed:
            yield offerings[index]
            continue
        with snapshot.trial():
            taken = len(Packer(snapshot, [add_machine(snapshot, offerings[index], key)]).pack(pods).placed)
        if taken:
            heappush(ranks, rank(index, taken, True))
