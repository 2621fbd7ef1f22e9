"""Follows what each pool has left through the steps of a plan, so that none takes its headroom or its last nodes."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

from drainlog.model import names
from drainlog.model.decisions import Blocker
from drainlog.model.facts import NodeFact, PodFact
from drainlog.model.policy import Offering
from drainlog.planner.cost import Candidate
from drainlog.planner.inputs import NodeInput, PlanInput
from drainlog.rules.consolidation.headroom import shortage
from drainlog.scheduling.headroom import Machine, PoolUsage, Usage
from drainlog.scheduling.snapshot import ClusterSnapshot
from drainlog.state.limits import LimitKind
from drainlog.state.policies import Policy


class Left(NamedTuple):
    usage: Usage
    nodes: Counter[str]  # Ready ones, by zone. It is never changed


class Spare:
    def __init__(self, given: PlanInput, snapshot: ClusterSnapshot) -> None:
        self._given, self._snapshot = given, snapshot
        self._at_first: dict[str, PoolUsage] = {}
        self.left: dict[str, Left] = {}  # by policy UID, after the steps so far

    def of(self, policy: Policy) -> Left:
        if policy.uid not in self.left:
            given = self._given
            own = [node for node in given.nodes.values() if node.policy.uid == policy.uid]
            active = [(node.fact, [pod for pod in node.pods if pod.active]) for node in own]
            usage = self._at_first[policy.uid] = PoolUsage(active, self._snapshot.spend)
            asked = (key for key, pool in given.launching.items() if pool.uid == policy.uid and not usage.adds(key))
            coming = [self._snapshot.nodes[key] for key in asked if key in self._snapshot.nodes]
            movers = self._by_pool((node for node in given.nodes.values() if node.draining), given.bound_for)
            gone = (node.fact.name for node in own if node.draining)
            left = usage.after(usage.total, gone, movers[policy.uid], self._with_pods(coming))
            nodes = [node.fact for node in own if node.fact.ready and not node.draining] + coming
            self.left[policy.uid] = Left(left, _by_zone(nodes))
        return self.left[policy.uid]

    def below_minimum(self, nodes: Sequence[Candidate], machines: Sequence[Offering]) -> Blocker | None:
        settings = nodes[0].policy.settings
        if not (settings.min_nodes or settings.min_nodes_per_zone):
            return None
        before = self.of(nodes[0].policy).nodes
        after = before + Counter(machine.zone for machine in machines) - _by_zone(node.fact for node in nodes)
        if after.total() < min(settings.min_nodes, before.total()):
            figures = {"minimum": settings.min_nodes, "left": after.total(), "poolSize": before.total()}
            return Blocker("min-nodes", LimitKind.MIN_NODES.value, figures={**figures})
        for zone in sorted(before):
            if after[zone] < min(settings.min_nodes_per_zone, before[zone]):
                figures = {"minimum": settings.min_nodes_per_zone, "left": after[zone]}
                return Blocker("min-nodes", LimitKind.MIN_NODES_PER_ZONE.value, figures={**figures, "zone": zone})
        return None

    def take(
        self, nodes: Sequence[Candidate], homes: Mapping[str, str], machines: Sequence[NodeFact], begun: bool
    ) -> Blocker | None:
        """Counts a step whose pods have been placed, or refuses it. One that has `begun` was judged as a whole."""
        policy = nodes[0].policy
        arrivals = self._by_pool((self._given.nodes[node.name] for node in nodes), homes)
        pools = {policy.uid: policy} | {p.uid: p for to in homes.values() if (p := self._given.pool_of(to))}
        after = {}
        for uid, pool in pools.items():
            if pool.consolidates:
                had = self.of(pool)
                gone, new = ([node.fact for node in nodes], machines) if uid == policy.uid else ([], [])
                usage = self._at_first[uid].after(
                    had.usage, (n.name for n in gone), arrivals[uid], self._with_pods(new)
                )
                after[uid] = Left(usage, had.nodes + _by_zone(new) - _by_zone(gone))
                if not begun and (blocker := shortage(had.usage, usage, pool.settings.headroom)):
                    return blocker
        self.left |= after
        return None

    def _by_pool(self, nodes: Iterable[NodeInput], homes: Mapping[str, str]) -> dict[str, list[PodFact]]:
        """Sorts the nodes' pods by the UID of the policy that they are bound for."""
        found = defaultdict[str, list[PodFact]](list)
        for node in nodes:
            for pod in node.movers:
                found[(self._given.pool_of(homes.get(pod.uid, "")) or node.policy).uid].append(pod)
        return found

    def _with_pods(self, machines: Iterable[NodeFact]) -> list[Machine]:
        return [(each, self._snapshot.pods_on(each.name)) for each in machines]


def _by_zone(nodes: Iterable[NodeFact]) -> Counter[str]:
    return Counter(node.labels.get(names.ZONE, "") for node in nodes)
