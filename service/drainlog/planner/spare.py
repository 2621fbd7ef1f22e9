"""Follows what each pool has free through the steps of a plan, so that none eats into its headroom."""

from collections.abc import Iterable, Mapping, Sequence

from drainlog.model.decisions import Blocker, Move
from drainlog.model.facts import NodeFact, PodFact
from drainlog.planner.cost import Candidate
from drainlog.planner.inputs import PlanInput
from drainlog.rules.consolidation.headroom import shortage
from drainlog.scheduling.headroom import PoolUsage, Usage, requests_of, total, usage_of
from drainlog.scheduling.snapshot import ClusterSnapshot
from drainlog.state.policies import Policy


class Spare:
    def __init__(self, given: PlanInput, snapshot: ClusterSnapshot) -> None:
        self._given, self._snapshot = given, snapshot
        self._at_first: dict[str, PoolUsage] = {}
        self.usage: dict[str, Usage] = {}  # by policy UID, after the steps so far

    def of(self, policy: Policy) -> Usage:
        if policy.uid not in self.usage:
            nodes = [node for node in self._given.nodes.values() if node.policy.uid == policy.uid]
            active = [(node.fact, [pod for pod in node.pods if pod.active]) for node in nodes]
            usage = self._at_first[policy.uid] = PoolUsage(active)
            leaving = [node for node in nodes if node.draining]
            coming = (self._snapshot.nodes[each.key] for each in self._given.arriving if each.key not in usage.nodes)
            movers = self._staying(policy, (pod for node in leaving for pod in node.movers), self._given.bound_for)
            staying = usage.without(node.fact.name for node in leaving)
            self.usage[policy.uid] = total((staying, movers, *self._machines(policy, coming if leaving else ())))
        return self.usage[policy.uid]

    def after(self, nodes: Sequence[Candidate], moves: Iterable[Move], machines: Iterable[NodeFact]) -> Usage | Blocker:
        """Gives the pool's usage after a step whose pods have been placed, or refuses the step."""
        policy = nodes[0].policy
        before, parts = self.of(policy), self._at_first[policy.uid].nodes
        stay = self._staying(policy, (pod for node in nodes for pod in node.pods), {m.uid: m.to for m in moves})
        gone = total(parts.get(node.name, Usage()) for node in nodes)
        less = Usage(*(tuple(-amount for amount in amounts) for amounts in gone))
        after = total((before, less, stay, *self._machines(policy, machines)))
        return shortage(before, after, policy.settings.headroom) or after

    def _staying(self, policy: Policy, pods: Iterable[PodFact], homes: Mapping[str, str]) -> Usage:
        """Adds up the pods, but for those that are bound for another pool."""
        bound = ((pod, self._given.nodes.get(homes.get(pod.uid, ""))) for pod in pods)
        return Usage(requests=requests_of(pod for pod, home in bound if not home or home.policy.uid == policy.uid))

    def _machines(self, policy: Policy, machines: Iterable[NodeFact]) -> list[Usage]:
        shapes, pods_on = self._at_first[policy.uid].shapes, self._snapshot.pods_on
        return [usage_of(each, (pod for pod in pods_on(each.name) if pod.daemon), shapes) for each in machines]
