"""The nodes of one policy, by name, sorted into what budgets count."""

from typing import TypeVar

from drainlog.model.decisions import Phase
from drainlog.model.facts import find_condition
from drainlog.scheduling.headroom import PoolUsage
from drainlog.state.limits import limits_of
from drainlog.state.policies import Policy
from drainlog.state.queue import Level
from drainlog.state.records import Node

T = TypeVar("T", str, tuple[str, ...])


def _put(table: dict[str, T], name: str, value: T) -> bool:
    """Stores a value that is not empty, and says whether that was a change."""
    changed = table.pop(name, value[:0]) != value
    if value:
        table[name] = value
    return changed


class Pool:
    def __init__(self, policy: Policy) -> None:
        self.policy = policy
        self.limits = limits_of(policy.settings)
        self.key = (Level.POOL, policy.name, policy.uid)
        self.members: set[str] = set()
        self.counted: set[str] = set()
        self.unavailable: set[str] = set()
        self.disrupted: set[str] = set()
        self.emptying: set[str] = set()  # disrupted, and not resting at Drained
        self.proposed: set[str] = set()
        self.going: set[str] = set()  # proposed, and not unavailable yet
        self.sick: set[str] = set()
        self.maintained: set[str] = set()  # due for maintenance, or in it
        self.keeping: set[str] = set()  # a cancelled drain of theirs may have left a replacement
        self.contested: set[str] = set()  # two policies select them
        self._asked: dict[str, tuple[str, ...]] = {}  # by node: the keys of the replacements that it has asked for
        self._came_as: dict[str, str] = {}  # by counted node: its own key
        self._size: int | None = None
        self.usage: tuple[int, PoolUsage] | None = None  # as of that room version

    @property
    def size(self) -> int:
        """What shares are taken of. A node and its replacement are one, or each launch would widen the budget."""
        if self._size is None:
            asked = {key for keys in self._asked.values() for key in keys}
            self._size = len(self.counted) - (sum(key in asked for key in self._came_as.values()) if asked else 0)
        return self._size

    def file(self, node: Node, member: bool = True) -> bool:
        """Puts the node in the right sets, and says whether that changed any."""
        # Nothing ends a drain by cordon that someone has forgotten, so it must not hold a place for ever.
        drain = node.drain if node.drain and (node.drain.own or not node.drain.by_cordon) else None
        phase = drain.phase if drain else None
        disrupted = member and (node.deleting or phase not in (None, Phase.PROPOSED))
        counted = member and node.initialized
        unavailable = disrupted or (counted and not node.fact.ready)
        asked = (*node.kept, *(r.key for r in drain.machines.replacements)) if drain else node.kept
        changed = _put(self._asked, node.name, asked if counted else ())
        changed |= _put(self._came_as, node.name, node.launched_as if counted else "")
        for names, belongs in (
            (self.members, member),
            (self.counted, counted),
            (self.unavailable, unavailable),
            (self.disrupted, disrupted),
            (self.emptying, disrupted and phase is not Phase.DRAINED),
            (self.proposed, member and phase is Phase.PROPOSED),
            (self.going, member and phase is Phase.PROPOSED and not unavailable),
            (self.maintained, member and node.in_maintenance),
            (self.keeping, member and bool(node.kept) and not disrupted),
            (self.contested, member and node.policy.mode_source == "conflict"),
            (self.sick, member and self._is_sick(node)),
        ):
            if belongs != (node.name in names):
                names.symmetric_difference_update((node.name,))
                changed = True
        if changed:
            self._size = None
        return changed

    def _is_sick(self, node: Node) -> bool:
        return any(
            (condition := find_condition(node.fact.conditions, repair.condition)) and condition.status == repair.status
            for repair in self.policy.settings.repair
        )
