"""The nodes of one policy, by name, sorted into what budgets count."""

from drainlog.model.decisions import Phase
from drainlog.model.facts import find_condition
from drainlog.state.limits import limits_of
from drainlog.state.policies import Policy
from drainlog.state.queue import Level
from drainlog.state.records import Node


class Pool:
    def __init__(self, policy: Policy) -> None:
        self.policy = policy
        self.limits = limits_of(policy.settings)
        self.key = (Level.POOL, policy.name, policy.uid)
        self.members: set[str] = set()
        self.counted: set[str] = set()
        self.unavailable: set[str] = set()
        self.disrupted: set[str] = set()
        self.proposed: set[str] = set()
        self.going: set[str] = set()  # proposed, and not unavailable yet
        self.sick: set[str] = set()

    def file(self, node: Node, member: bool = True) -> bool:
        """Puts the node in the right sets, and says whether that changed any."""
        # Nothing ends a drain by cordon that someone has forgotten, so it must not hold a place for ever.
        drain = node.drain if node.drain and (node.drain.own or not node.drain.by_cordon) else None
        phase = drain.phase if drain else None
        disrupted = member and (node.deleting or phase not in (None, Phase.PROPOSED))
        counted = member and node.initialized
        unavailable = disrupted or (counted and not node.fact.ready)
        changed = False
        for names, belongs in (
            (self.members, member),
            (self.counted, counted),
            (self.unavailable, unavailable),
            (self.disrupted, disrupted),
            (self.proposed, member and phase is Phase.PROPOSED),
            (self.going, member and phase is Phase.PROPOSED and not unavailable),
            (self.sick, member and self._is_sick(node)),
        ):
            if belongs != (node.name in names):
                names.symmetric_difference_update((node.name,))
                changed = True
        return changed

    def _is_sick(self, node: Node) -> bool:
        return any(
            (condition := find_condition(node.fact.conditions, repair.condition)) and condition.status == repair.status
            for repair in self.policy.settings.repair
        )
